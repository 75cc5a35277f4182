"""Algorithm 2 over lanes: reach step h, and estimate the advantages there. Every engine runs this text."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from onlineco import ops
from onlineco.compiler.engine import Grid
from onlineco.contract.draws import Draw
from onlineco.contract.dynamics import Dynamics
from onlineco.contract.problem import Problem
from onlineco.core.rng import Key, Stream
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
        return self.outputs(Visit(self, grid, table, ops.floor(grid.group)))

    def outputs(self, visit: "Visit") -> list[Lanes]:
        at, learner = visit.at, visit.learner
        chances = learner.chances(*at)
        weights: Sequence[Lanes] = self.actor(visit.dynamics, learner).chances(*at)
        advantages: Sequence[Lanes] = [0.0] * len(weights)
        outputs = [x for option in self.basis.variables(*at) for x in option]
        if self.estimator:
            decision = Decision(
                chances,
                weights,
                learner.entropy(*at),
                visit.uniforms,
                self.reg,
                self.entropy_clip,
                visit.returns,
            )
            weights, advantages = self.estimator.estimate(decision)

        outputs += curvature(weights, chances)
        outputs += _mean_score([w * a for w, a in zip(weights, advantages)], chances)
        if self.actions == "sampler":
            outputs += [*_mean_score(weights, chances), dot(weights, advantages)]
        return [ops.where(visit.reached.alive > 0, 1.0 * output, 0.0) for output in outputs]

    def actor(self, dynamics: Dynamics, learner: Rule) -> Rule:
        actors = {"learner": learner, "uniform": self.basis.naive(), "sampler": self.sampler or learner}
        return dynamics.obeying(actors[self.actions])


class Visit:
    """An episode that has followed the sampler to step h, and met the arrival there."""

    def __init__(self, program: Sampling, grid: Grid, table: Any, h: Lanes) -> None:
        self.program, self.grid, self.dynamics = program, grid, Dynamics(program.problem)
        self.learner = self.dynamics.obeying(program.basis.rule(table))
        words, self.reached = self._reach(h)
        draw = Draw(words)
        self.at = h, self.reached.state, self.dynamics.arrive(h, self.reached.state, draw)
        self.uniforms = self._uniforms(draw.stream)
        self.words, self.steps = draw.words, self.reached.steps

    def _reach(self, h: Lanes) -> tuple[Values, Episode]:
        words, first = begin(self.grid, self.dynamics, self.program.key)
        sampler = self.program.sampler or self.learner
        words, (reached,) = play(self.grid, self.dynamics, sampler, words, (first,), 0, h)
        return words, reached

    def _uniforms(self, stream: Stream) -> Values:
        """Leaves `stream` where the continuations take it up."""
        return stream(), stream(), stream()

    def returns(self, *actions: Any) -> list[Lanes]:
        return [total / self.program.problem.reward_scale for total in self._totals(actions, 0.0)]

    def _totals(self, actions: Sequence[Any], so_far: Lanes) -> list[Lanes]:
        draws, alive = [Draw(self.words) for _ in actions], self.reached.alive
        steps = (self.dynamics.act(*self.at, action, draw) for action, draw in zip(actions, draws))
        rests = tuple(
            Episode(ops.where(done, 0.0, alive), so_far + ops.where(alive > 0, reward, 0.0), after, alive)
            for after, reward, done in steps
        )
        _, ends = play(
            self.grid,
            self.dynamics,
            self.learner,
            draws[0].words,
            rests,
            self.at[0] + 1,
            self.program.problem.n,
            self.program.reg,
        )
        self.steps = self.reached.steps + sum(end.steps for end in ends)
        return [end.total for end in ends]


def _others(values: Any, k: int) -> Lanes:
    """Adding up the rest keeps the digits that 1 − values[k] would lose."""
    return sum(value for a, value in enumerate(values) if a != k)


def _mean_score(weights: Any, chances: Values) -> list[Lanes]:
    """Σ_a weight_a ([a = k] − π_k), for each option k."""
    options = range(1, len(chances))
    return [weights[k] * _others(chances, k) - _others(weights, k) * chances[k] for k in options]


def curvature(weights: Sequence[Lanes], chances: Values) -> list[Lanes]:
    """Σ_a weight_a ([a = j] − π_j)([a = k] − π_k), for weights that sum to 1."""
    options = range(1, len(chances))
    return [
        weights[k] * _others(chances, k) ** 2 + _others(weights, k) * chances[k] ** 2
        if j == k
        else chances[j] * chances[k] - weights[j] * chances[k] - chances[j] * weights[k]
        for j in options
        for k in options
    ]
