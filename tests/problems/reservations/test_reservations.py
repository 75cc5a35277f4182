import collections
import itertools
import json
from datetime import date, timedelta
from fractions import Fraction

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from helpers import answers, basis_of, learn
from hypothesis import given
from hypothesis import strategies as st

import onlineco
from onlineco import UserError
from onlineco.contract.task import Task
from onlineco.kit import Bound
from onlineco.policies.features import FeatureSet
from onlineco.policies.saved import SavedPolicy
from onlineco.problems import Reservations
from onlineco.problems.reservations.replays import Replay

BRIEF = {
    "iterations.warmup": 0,
    "iterations.final": 3,
    "log.episodes": 1,
    "log.final_episodes": 1,
    "device": "cpu",
}
HOLDOUT = {"data.holdout": "2024-03-01"}


def made_up_log(seed, days=90, per_day=4):
    random, count = np.random.default_rng(seed), days * per_day
    start = pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(days, size=count), "D")
    length = random.integers(1, 5, count)
    log = pd.DataFrame(
        {"booked": start - pd.to_timedelta(random.integers(20, size=count), "D"), "start": start}
    )
    log = log.assign(length=length, value=(length * random.choice([200, 450, 900], count) * 1.01).round(2))
    return log.sort_values("booked", kind="stable", ignore_index=True)


def fit(data, **settings):
    return learn(Reservations(capacity=5), data, settings=BRIEF | HOLDOUT | settings)


def with_prices(problem, seed=None):
    """Without a seed, it accepts all that fits."""
    size = basis_of(problem, "tailored", None).size
    theta = np.zeros(size) if seed is None else np.random.default_rng(seed).normal(0.2, 0.3, size)
    theta[0] = 1
    return onlineco.Policy(SavedPolicy(theta, FeatureSet("tailored", None), Task(problem)))


@pytest.fixture(scope="module")
def usual():
    return fit(made_up_log(0))


REQUESTS = st.lists(
    st.tuples(
        st.integers(0, 6), st.integers(1, 4), st.integers(1, 50), st.sampled_from(["0.1", "0.2", "0.3"])
    ),
    min_size=1,
    max_size=9,
)


def fits(requests, capacity):
    used = collections.Counter()
    for start, length, _, quantity in requests:
        used.update(dict.fromkeys(range(start, start + length), Fraction(quantity)))
    return max(used.values(), default=0) <= capacity


@given(REQUESTS, st.booleans())
def test_first_come_and_hindsight_against_plain_enumeration(requests, are_equal):
    requests = [(*x[:3], "0.1" if are_equal else x[3]) for x in requests]
    problem, taken = Reservations(capacity=0.3), []
    rows = np.array([(0, *map(float, x)) for x in requests])
    for request in requests:
        taken.append(fits([*itertools.compress(requests, taken), request], Fraction("0.3")))
    policy = with_prices(problem)
    assert (
        Replay(problem, rows).above_floor(problem.floors["first come, first served"]) >= 0
    ).tolist() == taken
    assert [policy.decide(*row) for row in rows] == taken

    subsets = (list(itertools.compress(requests, x)) for x in itertools.product((0, 1), repeat=len(requests)))
    best = max(sum(x[2] for x in subset) for subset in subsets if fits(subset, Fraction("0.3")))
    found = answers(problem).hindsight(rows)
    assert found >= best - 1e-9 if isinstance(found, Bound) and not are_equal else found == best


@given(REQUESTS, st.integers(0, 99), st.sampled_from([None, "polynomial"]), st.sampled_from([None, 30]))
def test_no_period_is_overbooked_and_the_price_is_where_the_decision_turns(requests, seed, pricing, least):
    problem = Reservations(capacity=0.5, mean_rate=60.0, usual_quantity=0.2, pricing=pricing, min_rate=least)
    policy, taken = with_prices(problem, seed), []
    for start, length, value, quantity in requests:
        request = {"start": start, "length": length, "quantity": float(quantity)}
        price = policy.price(value=0, **request)
        taken.append(policy.decide(value=value, **request))
        assert price >= (least or 0) * length * float(quantity) * (1 - 1e-12)
        assert taken[-1] == (value >= price) or value == pytest.approx(price, rel=1e-12)
    assert fits(itertools.compress(requests, taken), Fraction("0.5"))


def test_held_out_rows_never_change_theta(usual):
    log, other = made_up_log(0), made_up_log(1, days=120)
    mixed = pd.concat([log[log.start < "2024-03-01"], other[other.start >= "2024-03-01"]])
    changed = fit(mixed.sort_values("booked", kind="stable"))
    assert changed.theta.tolist() == usual.theta.tolist() and changed.problem == usual.problem
    assert changed.summary["held_out"]["scores"] != usual.summary["held_out"]["scores"]


def test_later_rows_never_change_an_earlier_decision(usual):
    log = made_up_log(2)
    usual.reset()
    earned = np.cumsum([row["value"] * usual.decide(**row) for row in log.to_dict("records")])
    for count in (60, 200, len(log)):
        assert onlineco.evaluate(usual, data=log[:count])["learned"].mean == pytest.approx(earned[count - 1])


def as_people_save_it(log, path):
    text = log.assign(
        booked=log.booked.dt.strftime("%d.%m.%Y"),
        start=log.start.dt.strftime("%d %b %Y"),
        value=[f"{x:,.2f} €".translate(str.maketrans(",.", ".,")) for x in log.value],
    )
    text = text.rename(columns={"length": "Len\ngth"}).to_csv(sep=";", index=False, lineterminator="\r\n")
    path.write_bytes(f"Bookings; all rooms\r\n\r\n{text}".encode("utf-8-sig"))


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("log.csv", lambda log, path: log.to_csv(path, date_format="%m/%d/%Y")),
        ("log.csv.gz", lambda log, path: log[::-1].to_csv(path, index=False)),
        ("log.parquet", lambda log, path: log.assign(tags=[[1]] * len(log)).to_parquet(path)),
        ("log.xlsx", lambda log, path: log.to_excel(path, startrow=2)),
        ("März (1).csv", as_people_save_it),
        (None, lambda log, path: pa.table(log)),
    ],
)
def test_every_format_and_spelling_gives_the_same_theta(usual, tmp_path, name, write):
    frame = write(made_up_log(0), tmp_path / str(name))
    policy = fit(tmp_path / name if name else frame)
    assert policy.theta.tolist() == usual.theta.tolist() and np.any(policy.theta)
    assert policy.summary["held_out"] == usual.summary["held_out"]


def test_it_learns_to_keep_rooms_for_dear_requests():
    policy = fit(made_up_log(3, days=300), **{"iterations.final": 20, "data.holdout": 0.5})
    learned, first_come, floor, emsr, hindsight = policy.summary["held_out"]["scores"]
    assert first_come["verdict"] == "better" and first_come["gain_low"] > 0.1 * first_come["mean"]
    assert first_come["mean"] < floor["mean"] < learned["mean"] < hindsight["mean"]
    assert policy.theta.min() > -1e-12
    assert first_come["mean"] < emsr["mean"] < hindsight["mean"]


def test_the_state_takes_the_true_occupancy_and_a_cancellation():
    policy = with_prices(Reservations(capacity=2, dated=True))
    stay = {"booked": date(2017, 1, 3), "start": "2017-03-01", "length": 2, "value": 240.0}
    assert policy.decide(**stay) and policy.state["used"] == {"2017-03-01": 1, "2017-03-02": 1}
    policy.state = {"used": {"2017-03-02": 2}}
    assert policy.price(**stay) == np.inf and not policy.decide(**stay)
    state = json.loads(json.dumps(policy.state))
    state["used"]["2017-03-02"] -= 1
    policy.state = state
    assert policy.decide(**stay)
    with pytest.raises(UserError, match="not a period like"):
        policy.state = {"used": {"March": 1}}


def test_durations_hold_every_period_that_they_touch():
    policy = with_prices(Reservations(capacity=1, period="15min", unit="minute", dated=True))
    assert policy.decide(start="2022-04-12 19:27", length=18, value=1)
    assert list(policy.state["used"]) == ["2022-04-12T19:15:00", "2022-04-12T19:30:00"]
    assert [policy.decide(start=f"2022-04-12 19:{x}", length=5, value=1) for x in (44, 45)] == [False, True]


def test_a_policy_runs_without_end_and_never_books_what_it_has_forgotten():
    policy, first = with_prices(Reservations(capacity=1, dated=True)), date(2000, 1, 1)
    assert all(policy.decide(start=first + timedelta(100 * k), length=100, value=1) for k in range(100))
    assert len(policy.state["used"]) < 4200
    with pytest.raises(UserError, match="where the books end"):
        policy.decide(start=first, length=1, value=1)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda log: log.drop(columns=["booked", "start"]), "row 2: a request needs a start"),
        (lambda log: log.assign(length=log.length * 86_400), "row 2: length is over the limit"),
        (lambda log: log.assign(booked=3), "both be dates, or both numbers"),
        (lambda log: log.assign(booked="01/02/2023"), "row 2: booked is '01/02/2023'.*data.dates"),
        (lambda log: log.assign(value=0), "no request"),
        (lambda log: log[log.start < "2024-02-01"], "holds out 0"),
    ],
)
def test_a_log_that_cannot_be_used_is_refused_with_the_cause(change, message):
    with pytest.raises(UserError, match=message):
        fit(change(made_up_log(0)))


def test_arrivals_far_from_the_training_rows_bring_a_warning(usual):
    log = made_up_log(4)
    assert not any("far outside" in note for note in onlineco.evaluate(usual, data=log).notes)
    for factor in (100, 0.01):
        notes = onlineco.evaluate(usual, data=log.assign(value=log.value * factor)).notes
        assert any("the value for a unit" in note and "far outside" in note for note in notes)
