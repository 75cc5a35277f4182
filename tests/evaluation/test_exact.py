"""`solve`, against brute force in plain Python and against dynamic programmes written by hand."""

import functools
import itertools
import math
import runpy
from dataclasses import dataclass

import numpy as np
import pytest
from helpers import ROOT, Sound
from helpers import onlineco as command

import onlineco
from onlineco import UserError, ops
from onlineco.contract.task import Task
from onlineco.evaluation.exact_limits import Limits, TooLarge
from onlineco.evaluation.solver import solve
from onlineco.problems import Knapsack, Secretary

BY_HAND = runpy.run_path(str(ROOT / "benchmarks" / "exact.py"))
STATES, KINDS, LUCKS = 4, 2, 3


@functools.cache
def tables(seed, ways):
    """Indexed by the state, the kind of arrival, the action from declining on, and a whole number drawn."""
    random, shape = np.random.default_rng(seed), (STATES, KINDS, ways + 1, LUCKS)
    return {
        "start": random.dirichlet(np.ones(STATES)),
        "kind": random.dirichlet(np.ones(KINDS), STATES),
        "allowed": random.random((STATES, KINDS, ways)) < 0.7,
        "forced": random.random(shape[:2]) < 0.3,
        "next": random.integers(STATES, size=shape),
        "reward": random.integers(-2, 5, size=shape),
        "ends": random.random(shape) < 0.1,
        "slip": random.uniform(0.1, 0.5, STATES),
    }


@dataclass(frozen=True, kw_only=True)
class Tabular(onlineco.Problem):
    """A step may slip back to state 0, so that every policy has one recurrent class."""

    seed: int
    ways: int

    @property
    def options(self):
        return self.ways

    def read(self, name, *indices):
        table, place = tables(self.seed, self.ways)[name], 0
        for index, size in zip(indices, table.shape):
            place = place * size + index
        return ops.lookup(1 * table.ravel(), place)

    def start(self, draw):
        return (draw.categorical(tables(self.seed, self.ways)["start"]),)

    def arrive(self, t, state, draw):
        return (draw.categorical(tables(self.seed, self.ways)["kind"], state[0]),)

    def observe(self, t, state, arrival, option):
        return *state, *arrival, option

    def eligible(self, t, state, arrival, option):
        return self.read("allowed", *state, *arrival, option) > 0

    def must_accept(self, t, state, arrival):
        return self.read("forced", *state, *arrival) > 0

    def step(self, state, arrival, option, t, draw):
        at = *state, *arrival, option + 1, draw.integer(1, LUCKS) - 1
        following = ops.where(draw.chance(self.read("slip", *state)), 0, self.read("next", *at))
        if self.long_run:
            return (following,), self.read("reward", *at), False
        return (following,), self.read("reward", *at) + t % 2 * option, self.read("ends", *at) > 0


@dataclass(frozen=True, kw_only=True)
class Endless(Tabular):
    long_run = True


def actions_in(given, state, kind):
    allowed, is_forced = given["allowed"][state, kind], given["forced"][state, kind]
    if is_forced and len(allowed) == 1:
        return [1]
    options = [1 + k for k, is_allowed in enumerate(allowed) if is_allowed]
    return options if options and is_forced else [0, *options]


def by_recursion(problem, worth):
    """Through every history. `worth` turns an episode's total into what is maximised."""
    given = tables(problem.seed, problem.ways)

    @functools.cache
    def value(t, state, total):
        if t == problem.n:
            return worth(total)
        return sum(
            chance * max(after(t, total, state, kind, action) for action in actions_in(given, state, kind))
            for kind, chance in enumerate(given["kind"][state])
        )

    def after(t, total, state, kind, action):
        found, slip = 0, given["slip"][state]
        for luck in range(LUCKS):
            at = state, kind, action, luck
            earned = total + given["reward"][at] + t % 2 * (action - 1)
            if given["ends"][at]:
                found += worth(earned)
            else:
                found += slip * value(t + 1, 0, earned) + (1 - slip) * value(t + 1, given["next"][at], earned)
        return found / LUCKS

    return sum(chance * value(0, state, 0) for state, chance in enumerate(given["start"]))


def by_trying_every_policy(problem):
    given, gains = tables(problem.seed, problem.ways), []
    situations = list(itertools.product(range(STATES), range(KINDS)))
    for policy in itertools.product(*(actions_in(given, *x) for x in situations)):
        moves, rewards = np.zeros((STATES, STATES)), np.zeros(STATES)
        for (state, kind), action in zip(situations, policy):
            chance, slip = given["kind"][state, kind], given["slip"][state]
            rewards[state] += chance * given["reward"][state, kind, action].mean()
            moves[state, 0] += chance * slip
            np.add.at(moves[state], given["next"][state, kind, action], chance * (1 - slip) / LUCKS)
        gains.append(np.linalg.matrix_power(moves, 1024)[0] @ rewards)
    return max(gains)


def value_of(problem, **target):
    return onlineco.solve(problem, **target).summary["value"]


def from_gallery(name):
    return runpy.run_path(str(ROOT / "examples" / "gallery" / f"{name}.py"))


@pytest.mark.parametrize("seed", range(9))
def test_random_problems_agree_with_brute_force(seed):
    problem = Tabular(n=1 + seed % 5, seed=seed, ways=1 + seed % 3)
    assert value_of(problem) == pytest.approx(by_recursion(problem, lambda total: total), abs=1e-9)
    assert value_of(problem, target=4) == pytest.approx(by_recursion(problem, lambda x: x >= 4), abs=1e-9)
    endless = Endless(n=100, seed=seed, ways=1 + seed % 2)
    assert value_of(endless) == pytest.approx(by_trying_every_policy(endless), abs=1e-7)


@pytest.mark.parametrize(
    ("problem", "target"),
    [
        (Tabular(n=6, seed=20, ways=3), None),
        (Tabular(n=6, seed=21, ways=1), 7),
        (Endless(n=50, seed=22, ways=2), None),
    ],
)
def test_the_stored_policy_earns_the_optimum(tmp_path, problem, target):
    solved = onlineco.solve(problem, target=target)
    solved.save(tmp_path / "best.json")
    policy = onlineco.load_policy(tmp_path / "best.json", problem=type(problem))
    score = onlineco.evaluate(policy, episodes=2**18)["learned"]
    assert abs(score.mean - solved.summary["value"]) < score.high - score.low < 0.03 * score.mean


def test_the_gallery_agrees_with_programmes_written_by_hand():
    module = from_gallery("pricing")
    pricing, matching = module["Pricing"](n=30), from_gallery("matching")["Matching"](n=4)
    prices = module["PRICE_STEP"] * np.arange(1, pricing.options + 1)
    assert value_of(pricing) == pytest.approx(BY_HAND["pricing"](30, pricing.stock, prices), abs=1e-7)
    assert value_of(matching) == pytest.approx(BY_HAND["matching"](4, matching.weights), abs=1e-7)
    shop = from_gallery("lost_sales")["LostSales"](n=100, lead=2)
    model = BY_HAND["Inventory"](shop.demand_over(1), shop.penalty, 2, shop.options - 1, shop.most_in_all)
    assert value_of(shop) == pytest.approx(-model.cost((4, 4)), abs=1e-5)


def test_the_secretary_skips_as_the_textbook_says():
    policy = onlineco.solve(Secretary(n=10))
    assert policy.summary["value"] == pytest.approx(0.3 * sum(1 / i for i in range(3, 10)))
    assert [policy.decide(score) for score in range(4)] == [False, False, False, True]


@dataclass(frozen=True, kw_only=True)
class Die(Sound):
    """Keep a throw, or throw again."""

    inputs = ("pips",)

    def arrive(self, t, state, draw):
        return (draw.integer(1, 6),)


def test_an_exact_policy_decides_what_its_problem_can_give_and_refuses_the_rest():
    policy = onlineco.solve(Die(n=3))
    assert policy.summary["value"] == pytest.approx(14 / 3)
    assert not policy.decide(4)  # two more throws are worth 4.25
    with pytest.raises(UserError, match="no answer to this arrival"):
        policy.decide(4.5)
    assert policy.decide(4)  # and one is worth 3.5


@dataclass(frozen=True, kw_only=True)
class Counter(Die):
    long_run = True

    def start(self, draw):
        return (0,)

    def observe(self, t, state, arrival):
        return state

    def step(self, state, arrival, accept):
        return (state[0] + arrival[0] * accept,), 1 / (1 + state[0]), False


def test_what_cannot_be_solved_is_refused_with_the_reason():
    for problem in (Sound(n=3), Knapsack(n=5, budget=1)):
        with pytest.raises(UserError, match="cannot be solved exactly, since its arrival is continuous"):
            onlineco.solve(problem)
    with pytest.raises(TooLarge, match="the limit of 100,000 outcomes"):
        solve(Task(Counter(n=10)), Limits(outcomes=10**5))
    with pytest.raises(TooLarge, match="the limit is 100 in all"):
        solve(Task(Counter(n=10)), Limits(numbers=100))


def test_long_loops_count_against_the_limit():
    @dataclass(frozen=True, kw_only=True)
    class Looping(Sound):
        turns: int

        def arrive(self, t, state, draw):
            return (ops.fold(lambda i, x: (3 * x + i) % 5, draw.integer(0, 1), self.turns),)

    assert solve(Task(Looping(n=2, turns=2)), Limits(outcomes=10**4)).value > 0
    with pytest.raises(TooLarge, match="outcomes"):
        solve(Task(Looping(n=2, turns=2000)), Limits(outcomes=10**4))


def test_the_command_prints_the_optimum_and_saves_a_policy_that_decides(tmp_path):
    path = tmp_path / "best.json"
    solved = command("solve", "onlineco.problems.Secretary", "env.n=3", "--save", path)
    assert "expected total reward is 0.5." in solved.stdout
    policy = onlineco.load_policy(path)
    assert [policy.decide(1), policy.decide(2)] == [False, True]


@dataclass(frozen=True, kw_only=True)
class Draws(Sound):
    def step(self, state, arrival, accept, draw):
        return state, draw.chance(0.3) + 10 * (draw.integer(-1, 2) == accept * 3 - 1), False


def test_chances_and_whole_numbers_are_drawn_as_they_say():
    rules = {"the lowest": lambda *_: False, "the highest": lambda *_: True}
    scores = onlineco.evaluate(Draws(n=1), rivals=rules, episodes=2**18)
    deviation = math.sqrt((0.21 + 100 * 3 / 16) / 2**18)
    assert [scores[name].mean for name in rules] == pytest.approx([2.8, 2.8], abs=4 * deviation)


@dataclass(frozen=True, kw_only=True)
class OnOffer(onlineco.Problem):
    """It has no `eligible`, so its candidates alone say what can be taken."""

    options = 4

    def arrive(self, t, state, draw):
        return draw.integer(0, 3)

    def candidates(self, t, state, offer):
        return [offer]

    def step(self, state, offer, option):
        return state, option if option >= 0 else 0, False


def test_only_candidates_can_be_taken():
    policy = onlineco.solve(OnOffer(n=5))
    assert policy.summary["value"] == pytest.approx(5 * (0 + 1 + 2 + 3) / 4)
    assert list(onlineco.fit(OnOffer(n=5), fallback=False).chances(0, (), 1))[3:] == [0, 0]
