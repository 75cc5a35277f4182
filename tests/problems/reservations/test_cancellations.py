"""Cancellations, overbooking and kinds: scores against a plain replay, and how such logs are read."""

import itertools
import json

import numpy as np
import pandas as pd
import pytest
from helpers import answers, untrained
from hotels import CASES, KINDS, fitted, hotel_log, inputs_of, replay, replay_policy, with_any_prices

import onlineco
from onlineco import UserError
from onlineco.contract.task import Task
from onlineco.evaluation.sources import read_source
from onlineco.kit import Bound
from onlineco.problems import Reservations
from onlineco.problems.reservations.emsr import by_emsr
from onlineco.problems.reservations.replays import Replay
from onlineco.tables.arrivals import read_arrivals
from onlineco.tables.source import DataSource

FIRST_COME, EMSR = "first come, first served", "expected marginal revenue (EMSR)"


def choices(fields, kind):
    if "upgrades" not in fields:
        return {True: fields["capacity"]}
    order = fields["upgrades"]
    return {x: fields["capacity"][x] for x in order[order.index(kind if kind in order else "other") :]}


def first_free(fields, row, held):
    nights = range(row.start, row.start + row.length)
    free = (
        x for x, size in choices(fields, row.kind).items() if all(held[x, night] < size for night in nights)
    )
    return row.value >= fields.get("min_rate", 0) * row.length and next(free, False)


@pytest.mark.parametrize("case", CASES)
def test_scores_equal_those_of_a_plain_replay(case):
    policy, log, fields = with_any_prices(case, 1), hotel_log(1, days=50, per_day=7), CASES[case]
    scores = onlineco.evaluate(policy, data=log)
    revenue, answers, oversold = replay_policy(policy, log, fields)
    assert scores["learned"].mean == pytest.approx(revenue)
    assert (oversold > 0) == ("overbooking" in case)
    assert all(x in choices(fields, kind) for x, kind in zip(answers, log.kind) if x)
    figures = scores.figures["learned"]
    assert figures["accepted"] == sum(map(bool, answers)) and figures["refused as too cheap"] > 10
    assert (figures.get("cost of turning away", 0) > 0) == ("overbooking" in case)

    revenue, answers, _ = replay(log, fields, lambda row, held: first_free(fields, row, held))
    assert scores[FIRST_COME].mean == pytest.approx(revenue)
    stays = log[np.array(answers, dtype=object).astype(bool) & log.cancelled.isna()]
    nights = pd.Series(
        [
            x.value / x.length
            for x in stays.itertuples()
            for k in range(x.length)
            if x.start + k <= log.start.max()
        ]
    )
    available, figures = 6 * (np.ptp(log.start) + 1), scores.figures[FIRST_COME]
    assert figures["occupancy, %"] == pytest.approx(100 * len(nights) / available)
    assert figures["average rate"] == pytest.approx(nights.mean())
    assert figures["revenue per room"] == pytest.approx(nights.sum() / available)
    assert figures["refused as full"] + figures["refused as too cheap"] == answers.count(False)
    assert (figures["refused as too cheap"] > 0) == ("min_rate" in fields)


def test_no_decision_depends_on_a_later_row_or_on_its_own_cancellation():
    """The product's own replay of a log that is cut short, against calls that are never told the future."""
    case = "kinds, overbooking"
    policy, log = with_any_prices(case, 2), hotel_log(2, days=40)

    def accepted(rows):
        figures = onlineco.evaluate(policy, data=rows).figures
        return figures["learned"]["accepted"]

    _, answers, _ = replay_policy(policy, log, CASES[case])
    for count in (50, 90, 91, 92, 140):
        own = log[:count].copy()
        assert accepted(own) == sum(map(bool, answers[:count]))
        was_cancelled = pd.notna(own.cancelled.iloc[-1])
        own.loc[count - 1, ["cancelled", "fee"]] = (
            (np.nan, np.nan) if was_cancelled else (own.booked.iloc[-1], 99)
        )
        assert accepted(own) == sum(map(bool, answers[:count]))


def test_held_out_cancellations_never_change_what_is_fitted_or_trained_on():
    log, task = hotel_log(3, days=40), Task(Reservations(**CASES["overbooking"]))
    changed = log.assign(cancelled=log.cancelled.where(log.start < log.start.quantile(0.8) + 1, log.start))
    sources = (read_source(task, DataSource(file="frame"), x).split() for x in (log, changed))
    (one, held_out), (other, other_held_out) = ((trained.fed().problem, held) for trained, held in sources)
    assert one == other and one.risk
    np.testing.assert_array_equal(one.play.tape.events, other.play.tape.events)
    np.testing.assert_array_equal(one.play.tape.outlooks, other.play.tape.outlooks)
    assert not np.array_equal(held_out.rows.values, other_held_out.rows.values, equal_nan=True)


def plain_emsr(log, capacity):
    """As docs/reservations.md has it, in a log of under a year."""
    nights = log.loc[log.index.repeat(log.length)].assign(rate=lambda x: x.value / x.length)
    nights = dict(list(nights.groupby(nights.start + nights.groupby(level=0).cumcount())))

    def price(row, night, left):
        own, prices = nights[night][nights[night].index < row.Index].rate, []
        for other in [x for x in range(night, -99, -7) if x < row.booked][:6]:
            if other not in nights:
                prices += [0] if other >= log.start.min() else []
                continue
            past, is_later = nights[other], nights[other].booked >= other - (night - row.booked)
            later = sorted(past[is_later & past.cancelled.isna()].rate, reverse=True) + [0] * capacity
            mean, its_mean = (
                (x.sum() + 5 * past.rate.mean()) / (len(x) + 5) for x in (own, past[~is_later].rate)
            )
            prices.append(later[left - 1] * mean / its_mean)
        return np.mean(prices or [0])

    def decide(row, held):
        left = {night: capacity - held[True, night] for night in range(row.start, row.start + row.length)}
        return min(left.values()) > 0 and bool(row.value >= sum(price(row, *x) for x in left.items()))

    return replay(log, {"capacity": capacity}, decide)[1]


def test_emsr_decides_as_a_plain_one_that_sees_no_later_row():
    log, problem = hotel_log(4, days=50, per_day=3), Reservations(capacity=3)
    rows = log.assign(quantity=1)[[*problem.inputs, "cancelled", "fee"]].to_numpy()
    replay = Replay(problem, rows)
    found, first_come = by_emsr(replay)[EMSR], replay.above_floor(problem.floors[FIRST_COME])
    assert (found >= 0).tolist() == plain_emsr(log, 3) != (first_come >= 0).tolist()
    assert by_emsr(Replay(problem, rows[:100]))[EMSR].tolist() == found[:100].tolist()


@pytest.mark.parametrize("seed", range(6))
def test_hindsight_with_kinds_and_cancellations_against_enumeration(seed):
    log, fields = (
        hotel_log(seed, days=2, per_day=4),
        KINDS | {"capacity": {"single": 1, "double": 1, "other": 1}},
    )
    log = log.assign(quantity=1, fee=np.nan, kind=log.kind.replace("suite", "other"))
    stays, best = list(log[log.cancelled.isna()].itertuples()), 0
    for given in itertools.product(*([None, *choices(fields, row.kind)] for row in stays)):
        taken = [(row, kind) for row, kind in zip(stays, given) if kind]
        nights = [(kind, row.start + k) for row, kind in taken for k in range(row.length)]
        if len(set(nights)) == len(nights):
            best = max(best, sum(row.value for row, _ in taken))
    problem = Reservations(**fields)
    rows = log.assign(kind=log.kind.map(fields["upgrades"].index))[[*problem.inputs, "cancelled", "fee"]]
    found = answers(problem).hindsight(rows.to_numpy())
    assert best - 1e-6 <= found < 1.2 * best if isinstance(found, Bound) else found == pytest.approx(best)


def test_the_risk_is_learned_from_the_traits():
    """The log's agency bookings are cancelled six times in ten, and the others once. Fees average 7.5%.

    Halfway between those in log odds lies 0.29.
    """
    problem = untrained(
        Reservations(capacity=6, traits=["channel"]), hotel_log(5, days=60, per_day=40)
    ).problem
    for channel, expected in (("agency", 0.6), ("Direct", 0.1), ("never seen", 0.29)):
        number = problem.Inputs(problem).label_number("channel", channel)
        doubts = [
            problem.cancelling.of({"channel": number, "lead": x, "length": 2, "kind": 0}) for x in range(20)
        ]
        assert np.mean(doubts, axis=0) == pytest.approx((expected, 0.075), abs=0.06)


def test_a_stream_names_the_kind_and_its_state_takes_the_true_occupancy(stream, tmp_path):
    policy = untrained(Reservations(capacity={"Twin": 1, "2": 1}, upgrades={"twin": [2]}, traits=["channel"]))
    rows = ["id,start,length,value,kind,channel,cancel", "1,5,1,9, TWIN,,", "2,5,1,9,twin,,", "3,5,1,9,2.0,,"]
    rows += ["2,,,,,,yes", "4,5,1,9,2,web,"]
    answers = stream(policy, rows, "--state", tmp_path / "state.json")
    assert answers == ["Twin", "2", "reject", "cancelled", "2"]
    policy.state = json.loads((tmp_path / "state.json").read_text())["state"]
    assert policy.state["used"] == {"5": {"Twin": 1, "2": 1}}
    policy.state = {"used": {"5": {"Twin": 1}}}
    request = {"start": 5, "length": 1, "value": 9, "channel": None, "cancelled": 5}
    assert [policy.decide(kind="twin", **request) for _ in range(2)] == ["2", False]
    with pytest.raises(UserError, match=r"kind is 'suite', but env\.capacity has Twin, 2; a kind named"):
        policy.decide(kind="suite", **request)
    with pytest.raises(UserError, match="must map kinds among Twin, 2"):
        policy.state = {"used": {"5": 1}}


def test_a_trained_policy_can_be_told_to_stop_overbooking():
    policy, log = with_any_prices("overbooking", 1), hotel_log(1, days=20, per_day=7)
    problems = policy.problem, Reservations(capacity=6, traits=["channel"])
    figures = [onlineco.evaluate(policy, x, log).figures["learned"] for x in problems]
    assert figures[0]["rooms short"] > 0 and figures[0]["accepted"] > figures[1]["accepted"] > 0


def test_a_state_goes_on_exactly_in_another_policy():
    one, other = (with_any_prices("kinds, overbooking", 3) for _ in range(2))
    requests = inputs_of(one, hotel_log(6, days=30))
    for request in requests[:70]:
        one.decide(**request)
    other.state = json.loads(json.dumps(one.state))
    for request in requests[70:]:
        assert other.price(**request) == pytest.approx(one.price(**request), rel=1e-9)
        assert other.decide(**request) == one.decide(**request)


def dated(log):
    times = {
        x: pd.Timestamp("2024-01-20") + pd.to_timedelta(log[x], "D") for x in ("booked", "start", "cancelled")
    }
    return log.assign(**times)


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("log.csv", lambda log, path: log.to_csv(path, na_rep="NULL", date_format="%d/%m/%Y")),
        ("log.csv", lambda log, path: log.to_csv(path, sep=";", decimal=",", date_format="%d.%m.%Y")),
        ("log.parquet", lambda log, path: log.astype({"kind": "category"}).to_parquet(path)),
        ("log.xlsx", lambda log, path: log.assign(channel=log.channel.str.upper()).to_excel(path)),
    ],
)
def test_every_format_gives_the_same_rows(tmp_path, name, write):
    log, task = dated(hotel_log(0, days=20)), Task(Reservations(**CASES["kinds"]))
    write(log, tmp_path / name)
    found = read_arrivals(DataSource(file=str(tmp_path / name), skip_missing=True), task)
    np.testing.assert_array_equal(found.values, read_arrivals(DataSource(file="frame"), task, log).values)
    assert np.isnan(found.values[:, -2]).tolist() == log.cancelled.isna().tolist() and not found.notes


@pytest.mark.parametrize(
    ("change", "heading"),
    [
        (lambda log: log.rename(columns={"cancelled": "Cancellation date"}), "Cancellation date"),
        (lambda log: log.assign(cancelled=log.cancelled.notna()), "cancelled"),
        (lambda log: log.assign(is_canceled=log.pop("cancelled").notna().astype(int)), "is_canceled"),
        (
            lambda log: log.assign(Status=np.where(log.pop("cancelled").isna(), "Check-Out", "No-Show")),
            "Status",
        ),
        (lambda log: log.drop(columns="cancelled").assign(cancellation_policy="strict", is_canceled=0), None),
        (lambda log: log.assign(status="cancelled or not"), None),
    ],
)
def test_cancellations_that_are_not_mapped_bring_a_warning(change, heading):
    notes = onlineco.evaluate(onlineco.Policy(fitted("plain")), data=change(hotel_log(7, days=10))).notes
    warnings = [note for note in notes if "data.columns.cancelled" in note]
    assert [note.split("'")[1] for note in warnings] == ([heading] if heading else [])


@pytest.mark.parametrize(
    ("fields", "change", "data", "message"),
    [
        (
            {},
            lambda log: log.assign(cancelled=log.booked - 3),
            {},
            "row 2: cancelled lies before the booking",
        ),
        ({}, lambda log: log.assign(gone="yes"), {"columns": {"cancelled": "gone"}}, "but not when"),
        (
            {},
            lambda log: log.drop(columns="cancelled"),
            {"columns": {"fee": "fee"}},
            "fees but no cancellations",
        ),
        ({}, lambda log: log.assign(fee=-1), {}, "row 2: fee is -1.0, but must not be negative"),
        ({"min_rate": 9999}, lambda log: log, {}, "no request in the table pays env.min_rate"),
        ({"capacity": {"single": 2}}, lambda log: log.assign(kind="loft"), {}, "row 2: kind is 'loft'"),
        ({"traits": ["deposit"]}, lambda log: log, {}, "no column 'deposit'"),
        ({"traits": ["Cancelled"]}, None, {}, "traits cannot have 'Cancelled'"),
        ({"upgrades": ["a", "b"]}, None, {}, "upgrades needs a capacity for each kind"),
        ({"capacity": {"a": 1}, "upgrades": ["a", "b"]}, None, {}, "upgrades has 'b'"),
        ({"capacity": {"=1+1": 1}}, None, {}, "cannot have a kind named"),
        ({"turn_away_cost": -1}, None, {}, "turn_away_cost must be"),
    ],
)
def test_what_cannot_be_used_is_refused_with_the_cause(fields, change, data, message):
    with pytest.raises(UserError, match=message):
        untrained(Reservations(**{"capacity": 6} | fields), change(hotel_log(0, days=5)), **data)
