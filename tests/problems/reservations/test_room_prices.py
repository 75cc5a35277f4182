"""Reservations' prices: how they move, and that training and a policy at work agree on them."""

import copy
import functools
from dataclasses import replace

import numpy as np
import pytest
from helpers import DATA, basis_of, untrained
from hotels import CASES, hotel_log, replay_policy, with_any_prices
from hypothesis import given, settings
from hypothesis import strategies as st

import onlineco
from onlineco import ops
from onlineco.contract.stepping import Stepper
from onlineco.contract.task import Task
from onlineco.core.rng import Key, Purpose, numpy_stream
from onlineco.problems import Reservations
from onlineco.problems.reservations.scenes import Scene

reused = functools.cache(with_any_prices)
STAY = {
    "start": st.integers(30, 33),
    "length": st.integers(1, 3),
    "kind": st.sampled_from(["single", "double", "suite"]),
    "channel": st.sampled_from(["direct", "agency"]),
}
REQUESTS = st.lists(
    st.fixed_dictionaries(
        STAY | {"booked": st.integers(0, 30), "quantity": st.sampled_from([1, 1, 0.5, 2, 100])}
    ).flatmap(
        lambda x: st.tuples(st.just(x), st.sampled_from([0, 0.01, 0.6, 0.99, 1, 50]), st.integers(1, 8))
    ),
    max_size=12,
)


def for_policy(policy, request):
    return {name: x for name, x in request.items() if name in policy.problem.inputs}


@settings(max_examples=120)
@given(
    st.sampled_from(list(CASES)), st.integers(0, 2), st.fixed_dictionaries(STAY), st.integers(0, 30), REQUESTS
)
def test_a_price_never_falls_as_rooms_fill_nor_by_a_tenth_after_refusals(case, seed, stay, today, requests):
    """Each request offers some multiple of its own price, and is repeated."""
    policy = reused(case, seed)
    policy.reset()
    asked = for_policy(policy, stay | {"booked": today, "value": 0})
    last = highest = policy.price(**asked)
    for request, multiple, times in requests:
        for own in [for_policy(policy, request)] * times:
            is_accepted = policy.decide(value=multiple * min(policy.price(value=0, **own), 1e4), **own)
            now = policy.price(**asked)
            assert now >= (last * (1 - 1e-9) if is_accepted else 0.9 * highest)
            last, highest = now, now if is_accepted else max(highest, now)


@pytest.mark.parametrize("case", CASES)
def test_a_price_rises_with_the_occupancy_that_the_state_is_given(case):
    policy, prices = with_any_prices(case, 0), []
    asked = for_policy(
        policy, {"booked": 20, "start": 30, "length": 1, "value": 0, "kind": "single", "channel": ""}
    )
    for count in range(8):
        rooms = {"single": min(count, 3), "double": np.clip(count - 3, 0, 2), "other": max(count - 5, 0)}
        policy.reset()
        policy.state = {"used": {"30": rooms if "kinds" in case else count}}
        prices.append(policy.price(**asked))
    assert prices == sorted(prices) and prices[0] < prices[5] < prices[7] == np.inf


def test_huge_enquiries_and_offers_of_1_leave_a_price_alone():
    policy = with_any_prices("plain", 0)
    night = {"booked": 20, "start": 30, "length": 1}
    assert policy.decide(value=500, **night)
    before = policy.price(value=0, **night)
    assert not any(policy.decide(value=1, quantity=x, **night) for x in [100, *[1] * 30])
    assert policy.price(value=0, **night) == pytest.approx(before, rel=0.02) and before > 20


def first_lane(entry):
    if isinstance(entry, tuple):
        return tuple(map(first_lane, entry))
    return ops.Array(entry.storage[:, 0]) if isinstance(entry, ops.Array) else 0


def played(problem, theta):
    """The first training episode under the likeliest actions, with each decision's log odds and θ·φ."""
    basis = basis_of(problem, "tailored", None)
    drawing, stepper = (
        Stepper(Task(problem), x) for x in (basis.policy(theta), basis.policy(theta).likeliest())
    )
    for t, _, state, step in stepper.play(numpy_stream(Key(3, Purpose.SCORING), 1).words):
        event = step.arrival.event._make(float(x[0]) for x in step.arrival.event)
        if not event.units:
            return
        books = first_lane(state)
        arrival = event, *(float(x[0]) for x in step.arrival[1:])
        declines, accepts = drawing.chances(t, books, arrival)
        if accepts:
            assert np.log(accepts / declines) == pytest.approx(
                theta @ basis.variables(t, books, arrival)[0], abs=1e-4
            )
        if not event.gives_back:
            yield int(arrival[1]) if step.action[0] == 0 else -1, float(step.reward[0])


@pytest.mark.parametrize("case", [*CASES, "on arrival"])
def test_a_training_episode_is_decided_and_paid_as_a_plain_replay_of_its_log(case):
    """The log fits into one window, which is played as it is."""
    log, fields = hotel_log(8, days=10, per_day=7), CASES.get(case, {"capacity": 6})
    if case == "on arrival":
        log = log.assign(booked=log.start, cancelled=log.cancelled * 0 + log.start).sort_values("start")
    saved = untrained(Reservations(**fields), log)._saved
    theta = np.append(2, abs(np.random.default_rng(0).normal(0, 0.08, len(saved.theta) - 1)))
    revenue, answers, _ = replay_policy(onlineco.Policy(replace(saved, theta=theta)), log, fields)

    problem = replace(saved.problem, n=200)
    scenes = vars(problem)["scenes"] = copy.copy(saved.problem.scenes)
    scenes.all, scenes._episodes = [Scene(np.arange(len(log)), np.zeros(len(log)), 1.0, 1.0, 1.0)] * 512, []
    given, rewards = zip(*played(problem, theta))
    assert list(map(problem.kinds.answer, given)) == answers and 10 < given.count(-1) < len(log) - 10
    assert sum(rewards) == pytest.approx(revenue)


def test_a_new_policy_takes_over_the_state_of_release_2(stream, tmp_path):
    stored = DATA / "format-2" / "reservations"
    policy = untrained(Reservations(capacity=3), stored / "log.csv")
    (tmp_path / "state.json").write_bytes((stored / "state.json").read_bytes())
    rows = ["booked,start,length,value", "2024-03-01,2024-03-08,1,500", "2024-03-01,2024-03-09,1,500"]
    assert stream(policy, rows, "--state", tmp_path / "state.json") == ["reject", "accept"]
