"""Ids, cancellations, what a state belongs to, its journal, and reported outcomes."""

import json
import sys
from dataclasses import dataclass

import numpy as np
import pytest
from helpers import ROOT, Sound, learn, two_legs, untrained

import onlineco
from onlineco import UserError, solve
from onlineco.problems import AdWords, BinPacking, Knapsack, Reservations, Secretary
from onlineco.serving.state_file import StateFile

sys.path.append(str(ROOT / "examples" / "gallery"))
from lost_sales import LostSales
from pricing import Pricing

STAY = {"start": "2025-07-04", "length": 1, "value": 300}


def rooms(**fields):
    return untrained(Reservations(**{"capacity": 1, "dated": True} | fields))


def test_a_stream_repeats_and_cancels_across_a_restart(stream, tmp_path):
    header, options = "id,start,length,value,cancel", ("--state", tmp_path / "state.json", "--keep-going")
    assert stream(rooms(), [header, "a,2025-07-04,1,300,", "b,2025-07-04,1,300,"], *options) == [
        "accept",
        "reject",
    ]
    rows = {
        "a,2025-07-04,1,300,": "accept",
        "a,2025-07-05,1,300,": "error",
        "z,,,,yes": "error",
        "a,,,,yes": "cancelled",
        "c,2025-07-04,1,300,no": "accept",
        "a,,,,true": "cancelled",
        ",2025-07-04,1,300,": "reject",
    }
    assert stream(rooms(), [header, *rows], *options) == list(rows.values())
    assert json.loads((tmp_path / "state.json").read_text())["state"]["used"] == {"2025-07-04": 1}


def test_a_repeat_has_its_first_price(stream):
    rows = [f"{key},2025-07-04,1,300" for key in (7, 8, 7)]
    first, sold_out, again = stream(rooms(), ["id,start,length,value", *rows], "--price")
    assert first == again != "accept," and sold_out == "reject,"


def test_a_known_id_with_other_inputs_is_refused(stream):
    rows = ["id,start,length,value", "7,2025-07-04,1,300", *["7,2025-07-05,1,300"] * 2, "8,2025-07-05,1,300"]
    assert stream(rooms(), rows, "--keep-going") == ["accept", "error", "error", "accept"]


def test_a_refused_or_repeated_row_starts_no_group(stream):
    policy = untrained(BinPacking(n=5, capacity=2))
    rows = {"1,a,2": "0", "2,b,3": "error", "3,a,2": "1", "4,b,2": "0", "1,a,2 ": "0", "5,b,2": "1"}
    assert stream(policy, ["id,lot,size", *rows], "data.group=lot", "--keep-going") == list(rows.values())


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (Reservations(capacity=1, period="week", unit="day"), Reservations(capacity=1), "period = 1 week"),
        (two_legs([1, 1]), two_legs(), r"capacities = \[1, 1\], but the policy has \[2, 2\]"),
        (BinPacking(n=5, capacity=100), BinPacking(n=5, capacity=50, resolution=0.5), "capacity = 100"),
        (Pricing(n=9, stock=5), Pricing(n=9, stock=3), r"start = \[5\]"),
        (Knapsack(n=5, budget=1), two_legs(), "problem = Knapsack"),
    ],
)
def test_a_state_is_refused_by_what_it_does_not_belong_to(old, new, message):
    with pytest.raises(UserError, match=message):
        untrained(new).state = untrained(old).state


@pytest.mark.parametrize(
    ("problem", "change", "message"),
    [
        (two_legs(), {"state": {"left": [-1, 2]}}, r"left\[0\] must be a whole number from 0 to 2"),
        (two_legs(), {"state": {"left": [50, 50]}}, "from 0 to 2, not 50"),
        (two_legs(), {"state": {"left": [1, 0.5]}}, r"left\[1\]"),
        (two_legs(), {"state": None}, "state must be a tuple"),
        (two_legs(), {"by_id": {"7": {}}}, "by_id.7.request needs a value"),
        (Knapsack(n=5, budget=1), {"state": [-1]}, "from 0"),
        (AdWords(n=5, advertisers=2, target=1), {"state": [1, 1.5]}, "from 0 to 1"),
        (Secretary(n=5), {"memory": "x"}, "memory must be a number"),
        (BinPacking(n=5, capacity=9), {"memory": "x"}, "memory must be a list"),
        (BinPacking(n=5, capacity=9), {"memory": [4]}, "counts must be those of the levels"),
    ],
)
def test_a_state_that_cannot_be_true_is_refused(problem, change, message):
    policy = untrained(problem)
    before = policy.state
    with pytest.raises(UserError, match=message):
        policy.state = change
    assert policy.state == before


def test_an_exact_policy_sells_a_cancelled_seat_again():
    policy = solve(two_legs([1, 1]))
    assert policy.decide(id=1, product=2, period=7) and not policy.decide(id=2, product=2)
    assert policy.cancel(1) and not policy.cancel(2) and policy.decide(id=3, product=2)


def test_a_subclass_with_other_dynamics_says_that_it_cannot_cancel():
    @dataclass(frozen=True, kw_only=True)
    class Leaky(Knapsack):
        def step(self, state, arrival, accept):
            return (state[0] / 2 + accept * arrival[0],), accept * arrival[1], False

    policy = untrained(Leaky(n=5, budget=9))
    assert policy.decide(id=1, size=1, value=1)
    with pytest.raises(UserError, match="Leaky needs `Holdings`"):
        policy.cancel(1)


@pytest.fixture
def killed(tmp_path):
    """A long calendar, whose last two decisions are only in the journal."""
    policy = rooms()
    (kept := StateFile(tmp_path / "state.json", policy._desk)).open()
    for start, length in (("2020-01-01", 500), ("2025-07-04", 1), ("2025-07-05", 1)):
        with kept.held():
            policy.decide(start=start, length=length, value=300)
    assert len(kept.journal.read_text()) < len(kept.path.read_text()) / 20
    return kept


def test_a_journal_is_taken_into_its_file(killed, stream):
    assert stream(rooms(), ["start,length,value", "2025-07-05,1,300"], "--state", killed.path) == ["reject"]
    assert len(json.loads(killed.path.read_text())["state"]["used"]) == 502 and not killed.journal.exists()


def test_a_file_is_refused_without_its_journal_or_if_edited_behind_it(killed, stream):
    killed.path.write_text(killed.path.read_text().replace('"decided": 1', '"decided": 7'))
    with pytest.raises(SystemExit, match="holds later decisions"):
        stream(rooms(), ["start,length,value"], "--state", killed.path)
    killed.journal.unlink()
    with pytest.raises(SystemExit, match=r"latest decisions are in state\.json\.journal"):
        stream(rooms(), ["start,length,value"], "--state", killed.path)


def test_reported_sales_alone_use_up_the_stock(caplog):
    policy = solve(Pricing(n=30, stock=2))
    for sold, left in [(False, 2)] * 12 + [(True, 1), (False, 1), (True, 0)]:
        assert policy.decide() is not None
        policy.state = json.loads(json.dumps(policy.state))
        policy.report(sold=sold)
        assert policy.state["state"] == left
    assert policy.decide() is None and not caplog.text
    for outcome, message in (({"sold": 2}, "true or false"), ({"bought": 1}, "its outcomes are sold")):
        with pytest.raises(UserError, match=message):
            policy.report(**outcome)


def test_an_outcome_is_not_invented_unless_that_is_asked_for():
    policy = untrained(Pricing(n=30, stock=9), seed=0)
    policy.decide()
    policy.state = {"state": 9}
    policy.decide()
    before = policy.state
    with pytest.raises(UserError, match="not known; report sold"):
        policy.decide()
    assert policy.state == before
    policy.simulate = True
    assert [policy.decide() for _ in range(20)] and policy.state["state"] < 9


@pytest.mark.parametrize("is_compiled", [True, False])
def test_only_a_draw_that_was_made_must_be_reported(is_compiled):
    @dataclass(frozen=True, kw_only=True)
    class Fragile(onlineco.Problem):
        inputs = ("offer",)

        def start(self, draw):
            return 3

        def arrive(self, t, left, draw):
            return draw()

        def step(self, left, offer, accept, draw):
            if accept and draw.chance(1e-6):
                left -= 1
            return left, accept * offer * (is_compiled or len(str(left).zfill(2))), False

    policy = learn(Fragile(n=9), quiet=True, settings={"mode": "direct", "iterations.final": 0})
    assert [policy.record(x, offer=1) for x in (False, False, True)] == [False, False, True]
    with pytest.raises(UserError, match=r"name its draws with `draw\.outcome`"):
        policy.decide(offer=1)


def test_a_drawn_start_must_be_assigned_if_the_policy_sees_it():
    @dataclass(frozen=True, kw_only=True)
    class Stocked(onlineco.Problem):
        is_seen: bool

        def start(self, draw):
            return draw.integer(1, 9)

        def observe(self, t, stock, arrival):
            return stock * self.is_seen

        def step(self, stock, arrival, accept):
            return stock, accept * (stock - 5), False

    untrained(Stocked(n=2, is_seen=False)).decide()
    policy = untrained(Stocked(n=2, is_seen=True))
    for _ in range(2):
        with pytest.raises(UserError, match="`start` draws"):
            policy.decide()
        policy.state = json.loads(json.dumps(policy.state))
        with pytest.raises(UserError, match="`start` draws"):
            policy.decide()
        policy.state = {"step": 0, "state": 4}
        policy.decide(), policy.decide()


def test_a_draw_that_changes_only_the_reward_needs_no_report(caplog):
    @dataclass(frozen=True, kw_only=True)
    class Noisy(Sound):
        inputs = ("offer",)

        def step(self, state, arrival, accept, draw):
            return state, accept * draw(), False

    policy = untrained(Noisy(n=5))
    policy.decide(1), policy.decide(1)
    assert not caplog.text


def test_a_stream_reports_the_demand(stream, tmp_path):
    problem, own = LostSales(n=9, lead=2), f"{ROOT / 'examples' / 'gallery' / 'lost_sales.py'}:LostSales"
    rows, options = ["id,demand", "1,", ",3", "2,", ",9"], ("--problem", own, "--state", tmp_path / "s.json")
    first, noted, second, _ = stream(untrained(problem), rows, *options)
    # The command counts options from 1. Of 4 on hand and 4 due, 3 are sold, and then all 5.
    assert noted == "noted"
    assert json.loads((tmp_path / "s.json").read_text())["state"]["state"] == [
        int(first) - 1,
        int(second) - 1,
    ]


def test_chances_take_a_batch_of_arrays():
    policy, left = solve(two_legs()), np.array([[2, 2], [0, 2], [1, 1]])
    one_by_one = [policy.chances(9, {"left": own}, [2]) for own in left]
    np.testing.assert_array_equal(policy.chances(9, {"left": left}, [2]), one_by_one)
    assert one_by_one[0].tolist() != one_by_one[1].tolist()


def test_a_network_says_at_once_that_it_has_no_prices(stream):
    with pytest.raises(SystemExit, match="Network has no prices"):
        stream(untrained(two_legs()), ["product", "0"], "--price", "--keep-going")
