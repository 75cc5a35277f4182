"""Algorithm 2 over lanes: reach step h, and estimate the advantages there. Every engine runs it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from onlineco import ops
from onlineco.compiler.engine import Grid, Results
from onlineco.contract.draws import Draw
from onlineco.contract.dynamics import spread_out
from onlineco.contract.task import Task
from onlineco.core.devices import Array
from onlineco.core.rng import Key, Stream
from onlineco.core.rules import DECLINE, Rule, Values, certainty, sample, surprise
from onlineco.evaluation.episodes import Episode, Playing, begin, play
from onlineco.ops import Lanes
from onlineco.ops.arrays import only_if
from onlineco.policies.basis import Basis, Batch


@dataclass(frozen=True)
class Decision:
    """Lists over the actions start with declining."""

    chances: Values  # the learner's
    weights: Sequence[Lanes]  # the chances under which the Fisher matrix and the gradient are to be averaged
    entropy: Lanes  # the learner's
    uniforms: Values  # three fresh numbers
    reg: float  # λ
    entropy_clip: float  # U
    returns: Callable[..., list[Lanes]]  # for each action given: take it, follow the learner, and add up

    def bonus(self, chance: Lanes) -> Lanes:
        """The entropy term of an action that the learner takes with this chance."""
        return self.reg * ops.minimum(surprise(chance), self.entropy_clip)

    def every_return(self) -> Sequence[Lanes]:
        """`returns` for every action, on the same random numbers."""
        if len(self.chances) == 2:
            return self.returns(DECLINE, 0)
        # In a loop, or the code would grow with the square of the options.
        return list(ops.tabulate(len(self.chances), lambda place: self.returns(place - 1)[0]))


def dot(a: Any, b: Any) -> Lanes:
    return sum(x * y for x, y in zip(a, b))


class Estimator:
    """`estimate` is traced, so it chooses with `ops.where` and not with `if`."""

    def rollouts(self, options: int) -> int:
        """How many samples a state counts for."""
        return 1

    def estimate(self, decision: Decision) -> tuple[Sequence[Lanes], Sequence[Lanes]]:
        """For each action a weight and an advantage, whose products are unbiased for weight × A."""
        raise NotImplementedError


class Coin(Estimator):
    """Algorithm 2: one continuation, and a ±2 coin that says whether it stands for Q or for V."""

    def estimate(self, decision: Decision) -> tuple[Sequence[Lanes], Sequence[Lanes]]:
        action_draw, coin_draw, override_draw = decision.uniforms
        drawn, override = sample(decision.weights, action_draw), coin_draw < 0.5
        (total,) = decision.returns(ops.where(override, sample(decision.chances, override_draw), drawn))
        weights = certainty(drawn, len(decision.chances) - 1)
        value = total + decision.reg * decision.entropy
        action_value = total + decision.bonus(dot(weights, decision.chances))
        return weights, [ops.where(override, -2 * value, 2 * action_value)] * len(weights)


class Paired(Estimator):
    """Continues from every action on the same random numbers, and averages over the actions exactly."""

    def rollouts(self, options: int) -> int:
        return options + 1

    def estimate(self, decision: Decision) -> tuple[Sequence[Lanes], Sequence[Lanes]]:
        totals, chances = decision.every_return(), decision.chances
        # Differences first: Q − V would lose the small advantage of an almost certain action.
        return decision.weights, [
            dot(chances, [own - other for other in totals])
            + decision.bonus(chance)
            - decision.reg * decision.entropy
            for own, chance in zip(totals, chances)
        ]


ESTIMATORS = {"coin": Coin(), "paired": Paired(), "undecided": Paired(), "twins": Paired()}


@dataclass(frozen=True)
class Sampling:
    """Algorithm 2. Group h follows the sampler to step h, where it estimates the learner's advantage.

    The results are a `Batch`'s fields. With `actions="sampler"`, the two parts of Definition 5 are added:
    the mean score's coefficient for each option, and the mean advantage.
    """

    task: Task
    basis: Basis
    key: Key
    sampler: Rule | None = None  # None is the learner itself
    actions: Literal["learner", "uniform", "sampler"] = "learner"  # who acts at step h
    estimator: Estimator | None = None  # None if only the Fisher matrix is wanted
    reg: float = 0.0
    entropy_clip: float = 15.0
    reuses_endings: bool = False  # see `revisit`
    reach: int | str | None = None  # `npg.reach`
    run_length: int | None = None  # in the long run, of the runs that the states come from

    def __call__(self, grid: Grid, policy: Any, reach: Any = None) -> Results:
        visit = Visit(self, grid, policy, self.first_step + ops.floor(grid.group), reach)
        with only_if(visit.reached.alive > 0):
            return self.results(visit)

    @property
    def steps(self) -> int:
        """How many steps the states come from."""
        return self.run_length or self.task.n

    @property
    def first_step(self) -> int:
        """A long run must first forget its start."""
        return self.steps // 4 if self.task.is_per_step else 0

    def steps_for_basis(self, steps: Any) -> Any:
        """In the long run they are all alike."""
        return 0 * steps if self.task.long_run else steps

    @property
    def inputs(self) -> dict[str, tuple[int, ...]]:
        """A kernel reads the reach at each call, since that changes while a run trains."""
        policy = {"policy": self.basis.table_shape}
        return policy | {"reach": (1,)} if self.cuts_branches else policy

    @property
    def cuts_branches(self) -> bool:
        return self.task.long_run or isinstance(self.reach, int)

    def results(self, visit: "Visit") -> Results:
        at, learner = visit.at, visit.learner
        chances = learner.chances(*at)
        weights: Sequence[Lanes] = self.actor(learner).chances(*at)
        advantages: Sequence[Lanes] = [0.0] * len(weights)
        variables = [x for option in self.basis.variables(*at) for x in option]
        if self.estimator:
            decision = Decision(
                chances=chances,
                weights=weights,
                entropy=learner.entropy(*at),
                uniforms=visit.uniforms,
                reg=self.reg,
                entropy_clip=self.entropy_clip,
                returns=visit.returns,
            )
            weights, advantages = self.estimator.estimate(decision)

        results = {
            "variables": variables,
            "curvature": curvature(weights, chances),
            "slope": _mean_score([w * a for w, a in zip(weights, advantages)], chances),
        }
        if self.actions == "sampler":
            results["mean_score"] = _mean_score(weights, chances)
            results["mean_advantage"] = [dot(weights, advantages)]
        is_alive = visit.reached.alive > 0
        return {name: [ops.where(is_alive, 1.0 * x, 0.0) for x in values] for name, values in results.items()}

    def learner(self, policy: Any) -> Rule:
        return self.task.dynamics.obeying(self.basis.rule(policy))

    def actor(self, learner: Rule) -> Rule:
        actors = {"learner": learner, "uniform": self.basis.naive(), "sampler": self.sampler or learner}
        return self.task.dynamics.obeying(actors[self.actions])


class Visit:
    """An episode that has followed the sampler to step h, and met the arrival there."""

    def __init__(self, program: Sampling, grid: Grid, policy: Any, h: Lanes, reach: Any) -> None:
        self.program, self.task, self.grid, self.h = program, program.task, grid, h
        self.stop: Lanes = self.task.n
        if reach is not None:
            cut = h + 1 + ops.floor(ops.lookup(reach, 0 * h))
            self.stop = cut if self.task.long_run else ops.minimum(cut, self.task.n)
        self.learner = program.learner(policy)
        words, (self.reached,) = self._reach()
        draw = Draw(words)
        with only_if(self.reached.alive > 0):
            self.at = h, self.reached.state, self.task.dynamics.arrive(h, self.reached.state, draw)
            self.uniforms = self._uniforms(draw.stream)
        self.words, self.steps = draw.words, self.reached.steps

    def returns(self, *actions: Any) -> list[Lanes]:
        """The learner's total after each action, in units of the reward's scale."""
        return self._returns(actions)

    def _reach(self) -> Playing:
        first = begin(self.grid, self.task, self.program.key)
        return play(self.grid, self.task, self.program.sampler or self.learner, first, 0, self.h)

    def _uniforms(self, stream: Stream) -> Values:
        """Leaves `stream` where the continuations take it up."""
        return stream(), stream(), stream()

    def _returns(self, actions: Sequence[Lanes]) -> list[Lanes]:
        return [total / self.task.reward_scale for total in self._totals(actions)]

    def _totals(
        self, actions: Sequence[Lanes], so_far: Lanes = 0.0, until_alike: bool = False
    ) -> list[Lanes]:
        alive, branches = self.reached.alive, []
        are_possible = tuple(self.task.dynamics.may_take(*self.at, action) for action in actions)
        for action, is_possible in zip(actions, are_possible):
            draw = Draw(self.words)
            with only_if(is_possible):
                state, reward, done, _ = self.task.dynamics.act(*self.at, action, draw)
            total = so_far + ops.where(alive > 0, reward, 0.0)
            branches.append(Episode(ops.where(done, 0.0, alive), total, state, steps=alive))
        playing, reg = Playing(draw.words, tuple(branches)), self.program.reg
        ended = play(
            self.grid,
            self.task,
            self.learner,
            playing,
            self.h + 1,
            self.stop,
            reg,
            None,
            until_alike,
            are_possible,
            now=self.h,
        )
        self.steps = self.reached.steps + sum(episode.steps for episode in ended.episodes)
        self.ends = [episode.state for episode in ended.episodes]
        return [episode.total for episode in ended.episodes]


def _others(values: Any, k: int) -> Lanes:
    """Adding up the rest keeps the digits that 1 − values[k] would lose."""
    return sum(value for a, value in enumerate(values) if a != k)


def _mean_score(weights: Any, chances: Values) -> list[Lanes]:
    """Σ_a weight_a ([a = k] − π_k), for each option k."""
    options = range(1, len(chances))
    return [weights[k] * _others(chances, k) - _others(weights, k) * chances[k] for k in options]


def curvature(weights: Sequence[Lanes], chances: Values) -> list[Lanes]:
    """Σ_a weight_a ([a = j] − π_j)([a = k] − π_k) for each pair of options, if the weights sum to 1."""

    def entry(j: int, k: int) -> Lanes:
        if j == k:
            return weights[k] * _others(chances, k) ** 2 + _others(weights, k) * chances[k] ** 2
        return chances[j] * chances[k] - weights[j] * chances[k] - chances[j] * weights[k]

    options = range(1, len(chances))
    return [entry(j, k) for j in options for k in options]


def as_batch(results: Mapping[str, Array], steps: Array) -> Batch:
    slope = results["slope"]
    options, groups, lanes = slope.shape
    return Batch(
        results["variables"].reshape(options, -1, groups, lanes),
        results["curvature"].reshape(options, options, groups, lanes),
        slope,
        steps,
    )


def imitation(others: Any, doubt: float) -> tuple[Any, Any]:
    """The weight and the gain of a teacher's action, until the chance of the `others` is down to `doubt`."""
    return (others > 0) * (others + doubt), (others - doubt) / (others + doubt)


def sides(basis: Any, at: Values, actions: Values, counts: Lanes) -> tuple[list[Lanes], list[Lanes]]:
    """The signs and the variables that `of_pairs` takes, for two actions. They are 0 unless it `counts`."""
    signs = [sign * (counts & (action >= 0)) for sign, action in zip((1.0, -1.0), actions)]
    if getattr(basis, "options", 1) == 1:
        own = spread_out(basis.variables(*at)[0])
        return [sum(signs)], [ops.where(counts, x, 0) for x in own]
    variables_of, variables = basis.variables_by_option(*at), []
    for sign, action in zip(signs, actions):
        with only_if(sign != 0):
            own = spread_out(variables_of(ops.maximum(action, 0)))
        variables += [ops.where(sign != 0, x, 0) for x in own]
    return signs, variables
