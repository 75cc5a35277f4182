"""An estimator that never copies a state, for systems whose branches never meet again.

A few runs share their arrivals, and each decision is credited with what its run earned afterwards beyond the
others. So a sample costs one step. In the long run the credit fades, over a *reach*. That grows while
what a longer one adds to the gradient stands out from its own noise.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from onlineco import ops
from onlineco.compiler.engine import Engine, Grid
from onlineco.compiler.named import NamedKernel, NamedProgram, Results
from onlineco.contract.variables import spread_out
from onlineco.core.devices import Array, cast, copy_of, library_of, on_device
from onlineco.core.rng import Purpose, Stream, starting_words
from onlineco.core.rules import DECLINE, Rule, Values
from onlineco.core.turns import Partway
from onlineco.learning.episodes import Episode, Playing, begin, repeat_while
from onlineco.learning.noise import Gauge, is_reviewed
from onlineco.learning.programs import Sampling
from onlineco.models.batch import Batch, Pace
from onlineco.models.rollouts import TWINS, Rollouts
from onlineco.ops import Lanes
from onlineco.ops.arrays import only_if

PACE = Pace(0.25, shrink=0.25**2, damping=0.3)
_LEAST_REACH, _LEAST_WITH_A_VALUE = 256, 20  # steps. One batch seldom shows an effect that is weak and long.
_GROWTH = 3


class TwinSource:
    """`play` gives the rollouts of an iteration and a θ."""

    memory: Array | None = None

    def __init__(
        self, engine: Engine, program: Sampling, play: Callable[[int, Array], Rollouts], reach: int | None
    ) -> None:
        self.engine, self.basis, self.play = engine, program.basis, play
        self.is_fixed = isinstance(program.reach, int)
        self.reach = program.reach if isinstance(program.reach, int) else reach
        self.task = program.task

    def __call__(self, iteration: int, theta: Array) -> Batch:
        rollouts = self.play(iteration, theta)
        is_due = self.reach is None or is_reviewed(iteration)
        fades = self.is_fixed or (not self.task.discount and (self.task.long_run or rollouts.is_cut))
        if fades and is_due and not self.is_fixed:
            self.reach = self._measured(rollouts, iteration, theta)
        return self.batch_of(
            rollouts, self._credit(rollouts, self.reach) if fades else credit(rollouts, None)
        )

    def batch_of(self, rollouts: Rollouts, gains: Array) -> Batch:
        """F = ½ E[(φ_a − φ_b)(φ_a − φ_b)ᵀ] and ∇ = E[gain (φ_a − φ_b)], for the action a and any draw b."""
        variables, signs, others, _, steps, _, played, _ = rollouts
        curvature, slope = signs[:, None] * signs * (others / 2), signs * (others * gains)
        return Batch(variables, curvature, slope, steps, played, (1.0, -1.0)[: len(signs)], PACE)

    def _credit(self, rollouts: Rollouts, reach: Any) -> Array:
        return credit(rollouts, reach * self.task.turns)

    def _measured(self, rollouts: Rollouts, iteration: int, theta: Array) -> int:
        reach = self.reach or (_LEAST_WITH_A_VALUE if self.task.obstacle else _LEAST_REACH)
        earlier = self.batch_of(rollouts, self._credit(rollouts, reach))
        gauge = Gauge(self.basis, theta, earlier, iteration, self.engine)
        while reach < len(rollouts.rewards):
            later = self.batch_of(rollouts, self._credit(rollouts, _GROWTH * reach))
            if not gauge.stands_out(later, later.slope - earlier.slope):
                break
            reach, earlier = _GROWTH * reach, later
        return reach


def credit(rollouts: Rollouts, reach: int | None) -> Array:
    """What each run earns from each step on, beyond the mean of its twins."""
    sets = rollouts.rewards.reshape(len(rollouts.rewards), -1, TWINS)
    beyond = (sets - sets.mean(axis=-1, keepdims=True)).reshape(len(sets), -1) * (TWINS / (TWINS - 1))
    return summed_back(beyond, rollouts.goes_on * (1 - 1 / reach if reach else 1.0))


def summed_back(rewards: Array, factors: Array | float) -> Array:
    """g[t] = rewards[t] + factors[t] · g[t + 1], in strides that double."""
    found, factors, stride = copy_of(rewards), factors * library_of(rewards).ones_like(rewards), 1
    while stride < len(found):
        found[:-stride] += factors[:-stride] * found[stride:]
        factors[:-stride] = factors[:-stride] * factors[stride:]
        stride *= 2
    return found


class CompiledTwins:
    """Plays `lanes` episodes or long runs in a kernel."""

    def __init__(self, engine: Engine, program: Sampling, lanes: int) -> None:
        self.program, self.task, self.turns = program, program.task, program.task.turns
        self.uncounted, self.n = self.task.uncounted_steps, self.task.n * self.turns  # a row for each choice
        sides = min(self.task.options, 2)
        self.shapes = {
            "variables": (sides, program.basis.variable_count),
            "signs": (sides,),
            "others": (),
            "rewards": (),
        }
        notes = {name: self.n * int(np.prod(shape)) for name, shape in self.shapes.items()}
        traced = NamedProgram(self._run, {"policy": program.basis.table_shape}, notes, self.task.fast_math)
        self.kernel = NamedKernel(engine, traced, 1, lanes)
        self.steps = on_device(program.steps_for_basis(np.arange(self.n) // self.turns), engine.device)

    def __call__(self, iteration: int, theta: Array) -> Rollouts:
        found = self.kernel(iteration, policy=self.program.basis.fold(theta))
        planes = {name: found[name].reshape(*shape, self.n, -1) for name, shape in self.shapes.items()}
        goes_on = (self.task.discount or 1.0) ** (1 / self.turns)
        return Rollouts(
            **planes, steps=self.steps, goes_on=goes_on, played=cast(found["played"], "float64").sum()
        )

    def _run(self, grid: Grid, policy: Any) -> Results:
        program, task = self.program, self.task
        own = Stream(starting_words(program.key._replace(purpose=Purpose.BRANCHES), *grid[:3]))

        def advance(t: Lanes, now: Playing) -> Playing:
            (episode,) = now.episodes

            def note(choice: Lanes, name: str, plane: Lanes, value: Lanes) -> None:
                """The uncounted steps all write to the first rows."""
                row = ops.maximum(t - self.uncounted, 0) * self.turns + choice
                grid.note(name, plane * self.n + row, ops.where(episode.alive > 0, value, 0))

            rule = _Twin(program, program.learner(policy), own.branched(ops.word(t))(), note)
            with only_if(episode.alive > 0):
                step = task.dynamics.advance(t, now.words, episode.state, rule)
            note(self.turns - 1, "rewards", 0, step.reward / task.reward_scale)
            alive = ops.where(step.done, 0.0, episode.alive)
            return Playing(step.words, (Episode(alive, 0.0, step.state, episode.steps + episode.alive),))

        first = begin(grid._replace(lane=grid.lane >> (TWINS.bit_length() - 1)), task, program.key)
        stop = self.uncounted + task.n
        (ended,) = repeat_while(grid, lambda now: now.episodes[0].alive, advance, first, 0, stop).episodes
        return {"played": [ended.steps]}


@dataclass(frozen=True)
class _Twin(Rule):
    """The learner, on a random number of its own. It notes what it does."""

    program: Sampling
    learner: Any
    uniform: Lanes
    note: Callable[..., None]  # of the choice, a name, a plane and a value

    is_constrained = True

    def choose(self, t: Lanes, state: Values, arrival: Values, uniform: Lanes) -> Lanes:
        return self.program.task.choices.chosen(arrival, lambda partway: self._noted((t, state, partway)))

    def _noted(self, at: Any) -> Lanes:
        basis, note = (
            self.program.basis,
            partial(self.note, at[2].choice if isinstance(at[2], Partway) else 0),
        )
        if self.program.task.options == 1:
            declining, taking = self.learner.chances(*at)
            accepts = self.uniform < taking
            self._note_side(note, 0, ops.where(accepts, 1.0, -1.0), basis.variables(*at)[0])
            note("others", 0, ops.where(accepts, declining, taking))
            return ops.where(accepts, 0, DECLINE)
        actions, _, others = self.learner.with_runner_up(*at, self.uniform)
        variables_of = basis.variables_by_option(*at)  # type: ignore[attr-defined]
        for side, (sign, action) in enumerate(zip((1.0, -1.0), actions)):
            with only_if(counts := (action >= 0) & (others > 0)):
                variables = variables_of(ops.maximum(action, 0))
            self._note_side(note, side, sign * counts, variables)
        note("others", 0, others)
        return actions[0]

    def _note_side(self, note: Callable[..., None], side: int, sign: Lanes, variables: Values) -> None:
        note("signs", side, sign)
        for place, x in enumerate(spread_out(variables), start=side * self.program.basis.variable_count):
            note("variables", place, ops.where(sign != 0, x, 0))
