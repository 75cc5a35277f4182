"""Algorithm 2 and its relatives, over lanes. Every engine runs this same text."""

import functools
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from onlineco import ops
from onlineco.compiler.engine import Grid
from onlineco.contract.problem import Problem, act, first_state
from onlineco.core.rng import Key, Stream, starting_words
from onlineco.core.rules import Rule, Values, any_of, sample, surprise
from onlineco.models.bases import Basis
from onlineco.ops import Lanes

ESTIMATORS = ("coin", "paired")


class Episode(NamedTuple):
    alive: Lanes  # 1.0 or 0.0: a CPU carries numbers through a loop faster than flags
    total: Lanes  # of the regularised rewards
    words: Values  # its place in its random stream
    state: Values


def begin(grid: Grid, problem: Problem, key: Key) -> Episode:
    draw = Stream(starting_words(key, grid.iteration, grid.group, grid.lane))
    state = first_state(problem, draw)
    return Episode(1.0, 0.0, draw.words, state)


def play(
    grid: Grid,
    problem: Problem,
    rule: Rule,
    episodes: list[Episode],
    start: Lanes,
    stop: Lanes,
    reg: float = 0.0,
) -> list[Episode]:
    """Follow `rule` from step `start` to just before `stop`. An ended episode adds nothing.

    The episodes share their random numbers, so in one loop a compiler draws each arrival just once.
    """

    def advance(t: Lanes, episode: Episode) -> Episode:
        alive, total, words, state = episode
        draw = Stream(words)
        arrival = problem.arrive(t, state, draw)
        after, reward, done = act(problem, state, arrival, rule.choose(t, state, arrival, draw()))
        if reg:
            reward = reward + reg * problem.reward_scale * rule.entropy(t, state, arrival)
        return Episode(
            ops.where(done, 0.0, alive), total + ops.where(alive > 0, reward, 0.0), draw.words, after
        )

    def pack(episodes: list[Episode]) -> Values:
        own = (x for each in episodes for x in (each.alive, each.total, *each.state))
        return functools.reduce(ops.maximum, (each.alive for each in episodes)), *episodes[0].words, *own

    def unpack(carry: Values) -> list[Episode]:
        width = 2 + len(episodes[0].state)
        return [
            Episode(carry[k], carry[k + 1], carry[1:5], carry[k + 2 : k + width])
            for k in range(5, len(carry), width)
        ]

    def body(t: Lanes, carry: Values) -> Values:
        return pack([advance(t, each) for each in unpack(carry)])

    return unpack(grid.repeat(start, stop, body, pack(episodes)))


@dataclass(frozen=True)
class Evaluation:
    """Whole episodes under `rule` or, if None, the learner. The one output is the total reward."""

    problem: Problem
    basis: Basis
    key: Key
    rule: Rule | None = None

    def __call__(self, grid: Grid, table: Any) -> list[Lanes]:
        rule = self.rule or self.basis.rule(table)
        (ended,) = play(grid, self.problem, rule, [begin(grid, self.problem, self.key)], 0, self.problem.n)
        return [ended.total]


@dataclass(frozen=True)
class Sampling:
    """Algorithm 2. Group h follows the sampler to step h, where it estimates the learner's advantage.

    `coin` is the paper's estimate, from one continuation and a ±2 coin. `paired` continues from every
    action on the same random numbers, and averages over the actions exactly.

    The outputs are `npg.Batch`'s three fields, flattened. With `actions="sampler"`, the two parts of
    Definition 5 follow: the mean score's coefficient for each option, then the mean advantage.
    """

    problem: Problem
    basis: Basis
    key: Key
    sampler: Rule | None = None  # None is the learner itself
    actions: Literal["learner", "uniform", "sampler"] = "learner"  # who acts at step h
    estimator: str | None = "coin"  # None stops at step h, for when only the Fisher matrix is wanted
    reg: float = 0.0
    entropy_clip: float = 15.0

    def __call__(self, grid: Grid, table: Any) -> list[Lanes]:
        problem, h = self.problem, grid.group
        learner = self.basis.rule(table)
        sampler = self.sampler or learner

        (reached,) = play(grid, problem, sampler, [begin(grid, problem, self.key)], 0, h)
        state, draw = reached.state, Stream(reached.words)
        arrival = problem.arrive(h, state, draw)
        chances = learner.chances(h, state, arrival)
        entropy = learner.entropy(h, state, arrival)
        if self.actions == "uniform":
            weights = self.basis.naive().chances(h, state, arrival)
        else:
            weights = chances if self.actions == "learner" else sampler.chances(h, state, arrival)
        action_draw, coin_draw, override_draw = draw(), draw(), draw()

        def outcomes(*actions: Values) -> list[Lanes]:
            steps = (act(problem, state, arrival, taken) for taken in actions)
            rests = [
                Episode(ops.where(done, 0.0, reached.alive), 1.0 * reward, draw.words, after)
                for after, reward, done in steps
            ]
            ends = play(grid, problem, learner, rests, h + 1, problem.n, self.reg)
            return [end.total / problem.reward_scale for end in ends]

        def bonus(chance: Lanes) -> Lanes:
            return self.reg * ops.minimum(surprise(chance), self.entropy_clip)

        if self.estimator is None:
            advantages = [0.0] * len(weights)
        elif self.estimator == "coin":
            drawn, override = sample(weights, action_draw), coin_draw < 0.5
            taken = tuple(ops.where(override, x, y) for x, y in zip(sample(chances, override_draw), drawn))
            weights = tuple(1.0 * flag for flag in (~any_of(drawn), *drawn))
            (total,) = outcomes(taken)
            estimate = ops.where(
                override, -2 * (total + self.reg * entropy), 2 * (total + bonus(_dot(weights, chances)))
            )
            advantages = [estimate] * len(weights)
        else:
            true = grid.lane >= 0
            options = range(1, len(chances))
            totals = outcomes(*(tuple(true & (k == a) for k in options) for a in range(len(chances))))
            # Differences first: Q − V would lose the small advantage of an almost certain action.
            advantages = [
                _dot(chances, [own - other for other in totals]) + bonus(chance) - self.reg * entropy
                for own, chance in zip(totals, chances)
            ]

        outputs = [x for option in self.basis.variables(h, state, arrival) for x in option]
        outputs += _curvature(weights, chances)
        outputs += _mean_score([w * a for w, a in zip(weights, advantages)], chances)
        if self.actions == "sampler":
            outputs += [*_mean_score(weights, chances), _dot(weights, advantages)]
        return [ops.where(reached.alive > 0, 1.0 * output, 0.0) for output in outputs]


def _dot(a: Any, b: Any) -> Lanes:
    return sum(x * y for x, y in zip(a, b))


def _others(values: Any, k: int) -> Lanes:
    """Adding up the rest keeps the digits that 1 − values[k] would lose."""
    return sum(value for a, value in enumerate(values) if a != k)


def _mean_score(weights: Any, chances: Values) -> list[Lanes]:
    """Σ_a weight_a ([a = k] − π_k), for each option k."""
    options = range(1, len(chances))
    return [weights[k] * _others(chances, k) - _others(weights, k) * chances[k] for k in options]


def _curvature(weights: Values, chances: Values) -> list[Lanes]:
    """Σ_a weight_a ([a = j] − π_j)([a = k] − π_k), for weights that sum to 1."""
    options = range(1, len(chances))
    return [
        weights[k] * _others(chances, k) ** 2 + _others(weights, k) * chances[k] ** 2
        if j == k
        else chances[j] * chances[k] - weights[j] * chances[k] - chances[j] * weights[k]
        for j in options
        for k in options
    ]
