"""Algorithm 2 over lanes: reach step h, and estimate the advantages there. Every engine runs this text."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from onlineco import ops
from onlineco.compiler.engine import Grid
from onlineco.contract.draws import Draw
from onlineco.contract.dynamics import Dynamics
from onlineco.contract.problem import Problem
from onlineco.core.rng import Key
from onlineco.core.rules import Rule, Values
from onlineco.learning.episodes import Episode, begin, play
from onlineco.learning.estimators import Coin, Decision, Estimator, dot
from onlineco.models.basis import Basis
from onlineco.ops import Lanes


@dataclass(frozen=True)
class Sampling:
    """Algorithm 2. Group h follows the sampler to step h, where it estimates the learner's advantage.

    The outputs are `Batch`'s three fields, flattened. With `actions="sampler"`, the two parts of
    Definition 5 follow: the mean score's coefficient for each option, then the mean advantage.
    """

    problem: Problem
    basis: Basis
    key: Key
    sampler: Rule | None = None  # None is the learner itself
    actions: Literal["learner", "uniform", "sampler"] = "learner"  # who acts at step h
    estimator: Estimator | None = field(default_factory=Coin)  # None if only the Fisher matrix is wanted
    reg: float = 0.0
    entropy_clip: float = 15.0

    def __call__(self, grid: Grid, table: Any) -> list[Lanes]:
        problem, dynamics, h = self.problem, Dynamics(self.problem), ops.floor(grid.group)
        learner = dynamics.obeying(self.basis.rule(table))
        sampler = self.sampler or learner
        actor = {"learner": learner, "uniform": self.basis.naive(), "sampler": sampler}[self.actions]

        words, first = begin(grid, dynamics, self.key)
        words, (reached,) = play(grid, dynamics, sampler, words, (first,), 0, h)
        draw = Draw(words)
        at = h, reached.state, dynamics.arrive(h, reached.state, draw)
        chances = learner.chances(*at)
        weights: Sequence[Lanes] = dynamics.obeying(actor).chances(*at)
        uniforms = draw.stream(), draw.stream(), draw.stream()

        def returns(*actions: Values) -> list[Lanes]:
            draws = [Draw(draw.words) for _ in actions]
            steps = (dynamics.act(*at, taken, own) for taken, own in zip(actions, draws))
            rests = tuple(
                Episode(ops.where(done, 0.0, reached.alive), reward, after) for after, reward, done in steps
            )
            _, ends = play(grid, dynamics, learner, draws[0].words, rests, h + 1, problem.n, self.reg)
            return [end.total / problem.reward_scale for end in ends]

        advantages: Sequence[Lanes] = [0.0] * len(weights)
        if self.estimator:
            decision = Decision(
                chances, weights, learner.entropy(*at), uniforms, self.reg, self.entropy_clip, returns, grid
            )
            weights, advantages = self.estimator.estimate(decision)

        outputs = [x for option in self.basis.variables(*at) for x in option]
        outputs += _curvature(weights, chances)
        outputs += _mean_score([w * a for w, a in zip(weights, advantages)], chances)
        if self.actions == "sampler":
            outputs += [*_mean_score(weights, chances), dot(weights, advantages)]
        return [ops.where(reached.alive > 0, 1.0 * output, 0.0) for output in outputs]


def _others(values: Any, k: int) -> Lanes:
    """Adding up the rest keeps the digits that 1 − values[k] would lose."""
    return sum(value for a, value in enumerate(values) if a != k)


def _mean_score(weights: Any, chances: Values) -> list[Lanes]:
    """Σ_a weight_a ([a = k] − π_k), for each option k."""
    options = range(1, len(chances))
    return [weights[k] * _others(chances, k) - _others(weights, k) * chances[k] for k in options]


def _curvature(weights: Sequence[Lanes], chances: Values) -> list[Lanes]:
    """Σ_a weight_a ([a = j] − π_j)([a = k] − π_k), for weights that sum to 1."""
    options = range(1, len(chances))
    return [
        weights[k] * _others(chances, k) ** 2 + _others(weights, k) * chances[k] ** 2
        if j == k
        else chances[j] * chances[k] - weights[j] * chances[k] - chances[j] * weights[k]
        for j in options
        for k in options
    ]
