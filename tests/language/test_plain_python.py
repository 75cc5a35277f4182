"""A problem means what the interpreter does with its methods."""

import heapq
import json
import math
import pickle
import random
import traceback
from collections import deque
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import random_programs
from helpers import KEY, learn
from scipy import stats

import onlineco
from onlineco import UserError, ops
from onlineco.compiler.engine import NamedKernel, NamedProgram
from onlineco.compiler.engines import make_engine
from onlineco.contract.draws import Draw
from onlineco.core.rng import starting_words
from onlineco.gym import ProblemEnv

QUICK = {"device": "cpu", "log.episodes": 64, "log.final_episodes": 64, "mode": "direct"}
BRIEF = QUICK | {"iterations.final": 2}
problem = dataclass(frozen=True, kw_only=True)


@problem
class Offers(onlineco.Problem):
    inputs = ("value",)

    def arrive(self, t, state, draw):
        return draw.integer(1, 6)

    def step(self, state, value, accept):
        return state, value if accept else 0, False


def always(t, state, arrival):
    return True


def mean_of(problem, episodes=64):
    return onlineco.evaluate(always, problem, episodes=episodes, device="cpu")["rule"].mean


def line_of(text):
    """Of this file, where a comment marks it."""
    lines = Path(__file__).read_text().splitlines()
    (number,) = (k for k, line in enumerate(lines, start=1) if line.endswith(f"# {text}"))
    return f"test_plain_python.py, line {number}: "


@pytest.mark.parametrize("seed", range(12))
def test_random_programs_mean_the_same_everywhere(engine, seed):
    assert random_programs.compared(
        seed, [engine, make_engine("nvrtc", "cpu"), make_engine("torch", "cpu")], (1, 3, 8)
    )


def test_plus_joins_lists():
    class Pipe(Offers):
        def start(self, draw):
            return ([5, 7],)

        def step(self, state, value, accept):
            due = state[0] + [1, 1]
            return (due[1:3],), due[0], False

    assert mean_of(Pipe(n=3)) == 5 + 7 + 1


@pytest.mark.parametrize(
    ("first", "function"),
    [
        (2**59 + 5, lambda x: x % 2),
        (-(2**62) - 3, lambda x: x // 7 % 1000),
        (1.0, lambda x: x % 0.1),
        (1.0, lambda x: x // 0.1),
        (2.0, lambda x: (-2.0) ** x),
        (2.5, lambda x: round(x) + round(x + 1) + round(x * 1.07, 2)),
        (-2.5, lambda x: int(x) + math.floor(x) * 10 + math.ceil(x) * 100),
        (0.3, lambda x: math.sin(x) + math.tanh(x) + math.log1p(x) + np.clip(x, 0.5, 1)),
        (0, lambda x: sorted([x + 3, x, x + 2], reverse=True)[x - 1]),
    ],
)
def test_arithmetic_is_pythons(first, function):
    class One(Offers):
        def start(self, draw):
            return first

        def step(self, x, value, accept):
            return x, function(x), False

    assert mean_of(One(n=1)) == pytest.approx(function(first), rel=1e-12)


def test_the_solver_keeps_all_64_bits():
    class Seats(Offers):
        def start(self, draw):
            return 0

        def arrive(self, t, taken, draw):
            return 59 * draw.integer(0, 1)

        def step(self, taken, seat, accept):
            if accept and not taken >> seat & 1:
                return taken | 1 << seat, 1, False
            return taken, 0, False

    assert onlineco.solve(Seats(n=10)).summary["value"] == pytest.approx(2 - 2 * 0.5**10)


def test_a_small_gain_shows_beside_a_large_reward():
    class Salaried(Offers):
        def step(self, state, value, accept):
            return state, 1e7 + accept * (value - 3.5) / 6, False

    rivals = {"never": lambda t, state, value: False}
    scores = onlineco.evaluate(lambda t, state, value: value > 3, Salaried(n=10), rivals=rivals)
    assert scores["never"].gain == pytest.approx(10 * (0.5 + 1.5 + 2.5) / 36, abs=0.01)


def test_a_penalty_that_is_never_paid_does_not_blunt_the_solver():
    @problem
    class Stock(onlineco.Problem):
        penalty: float
        long_run = True

        def start(self, draw):
            return 0

        def step(self, stock, arrival, order, draw):
            held = min(stock + 3 * order, 8)
            sold = min(held, draw.integer(0, 2))
            fine = self.penalty if stock + 3 * order > 8 else 0
            return held - sold, 4 * sold - 5 * order - 0.2 * held - fine, False

    mild, huge = (onlineco.solve(Stock(n=100, penalty=x)).summary["value"] for x in (100.0, 1e12))
    assert huge == pytest.approx(mild, rel=1e-8) and mild > 1


def test_a_target_is_reached_by_sums_that_only_round_below_it():
    class Even(Offers):
        def step(self, state, value, accept, t):
            return state, [0.3, -0.1, -0.2][t], False

    class Large(Offers):
        def step(self, state, value, accept):
            return state, 1e10 + value, False

    assert onlineco.solve(Even(n=3), target=0).summary["value"] == 1
    assert onlineco.solve(Large(n=1), target=1e10 + 6).summary["value"] == pytest.approx(1 / 6)


def test_an_optimum_that_sees_through_noise_is_not_called_one():
    class Signal(onlineco.Problem):
        def arrive(self, t, state, draw):
            return draw.integer(-3, 3), draw.integer(-3, 3)

        def observe(self, t, state, arrival):
            return (arrival[0] + arrival[1],)

        def step(self, state, arrival, accept):
            return state, accept * arrival[0], False

    summary = learn(Signal(n=5), settings=BRIEF).summary
    assert summary["optimal_value"] is None and summary["upper_bound"] == pytest.approx(5 * 6 / 7)


def test_options_that_look_alike_are_told_apart(tmp_path):
    class Second(Offers):
        options = 3

        def observe(self, t, state, value):
            return {"value": value}

        def step(self, state, value, option):
            return state, 1.0 if option == 1 else 0.0, False

    learn(Second(n=4), settings=QUICK | {"iterations.final": 10}).save(tmp_path)
    assert onlineco.load_policy(tmp_path, problem=Second).decide(3) == 1


def test_a_step_that_forgets_declining_gets_a_warning():
    class Dial(Offers):
        options = 21

        def step(self, state, value, option):
            return state, (option / 10 - 1) * value, False

    assert any("never tests `option`" in line for line in onlineco.check_problem(Dial(n=3)))


FEES = pd.Series([1.0, 2.0, 3.0, 4.0, 5.0, 6.0])


def test_a_changed_table_is_another_problem(tmp_path, monkeypatch):
    class Toll(Offers):
        def step(self, state, value, accept):
            return state, accept * ops.lookup(FEES, value - 1), False

    learn(Toll(n=4), folder=tmp_path, settings=BRIEF)
    monkeypatch.setitem(globals(), "FEES", FEES * 10)
    with pytest.raises(UserError, match="code of env changed"):
        learn(Toll(n=4), folder=tmp_path, settings=BRIEF)


CELL = """
import onlineco
class Cell(onlineco.Problem):
    inputs = ("value",)
    def arrive(self, t, state, draw):
        return draw()
    def step(self, state, value, accept):
        if accept:
            return state, value, True
        return state, 0, False
"""


def test_a_notebooks_cell_can_be_run_again():
    policy = learn(random_programs.loaded(CELL, "notebook").Cell(n=3), settings=BRIEF)
    again = random_programs.loaded(CELL, "notebook").Cell(n=3)
    assert onlineco.evaluate(policy, again, episodes=64)["learned"].mean > 0.4
    assert pickle.loads(pickle.dumps(policy)).decide(0.99) == policy.decide(0.99)


LAWS = {
    "poisson": (lambda draw, x: draw.poisson(3.5 * x), stats.poisson(3.5)),
    "large poisson": (lambda draw, x: draw.poisson(2000 * x), stats.poisson(2000)),
    "binomial": (lambda draw, x: draw.binomial(40, 0.8 * x), stats.binom(40, 0.8)),
    "geometric": (lambda draw, x: draw.geometric(0.2 * x), stats.geom(0.2)),
    "uniform": (lambda draw, x: draw.uniform(2, 5 * x), stats.uniform(2, 3)),
    "gamma": (lambda draw, x: draw.gamma(2.5 * x, 2), stats.gamma(2.5, scale=2)),
    "small gamma": (lambda draw, x: draw.gamma(0.4 * x), stats.gamma(0.4)),
    "lognormal": (lambda draw, x: draw.lognormal(x, 0.5), stats.lognorm(0.5, scale=math.e)),
}


def drawn(engine, function, groups):
    def program(grid):
        draw = Draw(starting_words(KEY, grid.iteration, grid.group, grid.lane))
        return {"x": function(draw, ops.real(grid.lane >= 0))}

    return NamedKernel(engine, NamedProgram(program, {}, fast_math=False), groups, 512)(0)["x"]


@pytest.mark.parametrize("name", LAWS)
def test_a_draw_has_its_distribution_whether_or_not_its_parameters_vary(engine, name):
    function, law = LAWS[name]
    points = law.ppf(np.linspace(0.001, 0.999, 50))
    for sample in drawn(engine, lambda draw, one: [function(draw, 1), function(draw, one)], 100):
        found = (sample.reshape(-1, 1) <= points).mean(axis=0)
        assert abs(found - law.cdf(points)).max() < 2 / math.sqrt(sample.size)  # Kolmogorov's 0.07%


def test_a_rare_chance_is_not_rounded_to_24_bits(engine):
    def count(draw, one):
        return [ops.fold(lambda k, hits: hits + draw.chance(1e-12), 0, 2000)]

    assert drawn(engine, count, 200).sum() == 0  # 24 bits would give about 12


def test_a_draw_in_a_loop_is_fresh_in_each_pass():
    class Runs(Offers):
        def step(self, state, value, accept, draw):
            heads = 0
            while draw.chance(0.75):
                for _ in range(value):
                    heads += draw.chance(0.5)
            return state, heads, False

    assert mean_of(Runs(n=1), 100_000) == pytest.approx(3 * 3.5 * 0.5, abs=0.1)


class Faulty(Offers):
    """Each fault waits for a rare state, so that the first episodes do not meet it."""

    def start(self, draw):
        return [0]

    def step(self, state, value, accept, draw):
        return self.go_wrong(state, draw.integer(0, 9999) == 0)


class Endless(Faulty):
    def go_wrong(self, state, is_rare):
        while is_rare:  # endless
            state[0] += 1
        return state, 0, False


class Outside(Faulty):
    def go_wrong(self, state, is_rare):
        return state, state[3 if is_rare else 0], False  # outside


class Dividing(Faulty):
    def go_wrong(self, state, is_rare):
        state[0] = 1 / (0 if is_rare else 2)  # dividing
        return state, 0, False


class Hoarding(Offers):
    long_run = True

    def start(self, draw):
        return []

    def observe(self, t, seen, value):
        return {"value": value}

    def step(self, seen, value, accept):
        seen.append(value)  # hoarding
        return seen, 0, False


@pytest.mark.parametrize(
    ("kind", "text"),
    [(Endless, "did not end"), (Outside, "IndexError"), (Dividing, "division by zero"), (Hoarding, "4,096")],
)
def test_a_fault_ends_the_run_with_its_line(kind, text):
    with pytest.raises(UserError, match=f"^{line_of(kind.__name__.lower())}.*{text}"):
        mean_of(kind(n=50), 4096)


def test_a_draw_may_first_stand_in_an_inner_loop():
    class Nested(Offers):
        def step(self, state, value, accept, draw):
            heads = 0
            for row in range(value):
                for _ in range(row):
                    heads += draw.chance(0.5)
            return state, heads, False

    assert mean_of(Nested(n=1), 50_000) == pytest.approx((0 + 1 + 3 + 6 + 10 + 15) / 12, abs=0.06)


def test_a_method_changes_only_the_list_that_a_name_stands_for():
    class Either(Offers):
        def step(self, state, value, accept):
            one, other = [1, 2], [3, 4]
            (one if value > 2 else other).pop()
            return state, sum(one) + sum(other), False

    assert onlineco.solve(Either(n=1)).summary["value"] == pytest.approx(10 - (4 * 2 + 2 * 4) / 6)


def test_the_solver_keeps_an_entry_that_only_a_fault_depends_on():
    class Idle(Offers):
        def start(self, draw):
            return 2

        def step(self, divisor, value, accept):
            return 6 // divisor, value, False

    assert onlineco.solve(Idle(n=3)).summary["value"] == pytest.approx(3 * 3.5)


def test_a_guard_protects_an_index_and_a_division():
    class Guarded(Offers):
        def step(self, state, value, accept):
            fees = [4, 0, 1]
            return state, 8 / fees[value] if value < 3 and fees[value] else 0, False

    assert onlineco.solve(Guarded(n=1)).summary["value"] == pytest.approx(8 / 6)


@pytest.mark.parametrize("seed", range(3))
def test_randomness_from_outside_is_refused(seed):
    class NoShows(Offers):
        def step(self, state, value, accept):
            return state, accept * value * (random.random() < 0.999), False  # random

    random.seed(seed)
    with pytest.raises(UserError, match=f"^{line_of('random')}.*outside `draw`"):
        learn(NoShows(n=3), settings=BRIEF)


def test_the_checker_lists_every_mistake_without_our_traceback():
    class Twice(Offers):
        def observe(self, t, state, value):
            return {"value": valeu}  # noqa: F821  # misspelt

        def step(self, state, value, accept):
            self.count = value  # assigned
            return state, random.random(), False  # drawn

    with pytest.raises(UserError) as caught:
        onlineco.check_problem(Twice(n=3))
    assert all(line_of(mark) in str(caught.value) for mark in ("misspelt", "assigned", "drawn"))
    assert len(traceback.extract_tb(caught.value.__traceback__)) <= 2


@dataclass
class Depot:
    ends: list
    recent: deque


class Hire(Offers):
    """All 12 machines may be out, which is more than a list has room for at first."""

    def start(self, draw):
        return Depot([], deque(maxlen=2))

    def arrive(self, t, depot, draw):
        return draw.integer(1, 2)

    def observe(self, t, depot, value):
        return {"value": value, "out": len(depot.ends)}

    def step(self, depot, value, accept, t):
        while depot.ends and depot.ends[0] <= t:
            heapq.heappop(depot.ends)
        if not accept or len(depot.ends) == 12:
            return depot, 0, False
        heapq.heappush(depot.ends, 20)
        depot.recent.append(value)
        return depot, value, False


def test_a_list_gets_more_room_wherever_it_is_played():
    assert mean_of(Hire(n=15), 4096) == pytest.approx(12 * 1.5, abs=0.15)
    best = onlineco.solve(Hire(n=13))
    assert best.summary["value"] == pytest.approx(13 * 1.5 - 1, abs=0.001)  # it passes over one 1
    environment = ProblemEnv(Hire(n=15))
    environment.reset(seed=0)
    assert sum(environment.step(1)[1] > 0 for _ in range(15)) == 12


def test_a_state_of_objects_is_stored_as_plain_json(tmp_path):
    onlineco.solve(Hire(n=12)).save(tmp_path)
    one, other = (onlineco.load_policy(tmp_path, problem=Hire) for _ in range(2))
    assert all(one.decide(2) for _ in range(10))
    assert one.state["state"] == {"ends": [20] * 10, "recent": [2, 2]}
    other.state = json.loads(json.dumps(one.state))
    assert other.decide(1) is True
    assert other.state["state"] == {"ends": [20] * 11, "recent": [2, 1]}
