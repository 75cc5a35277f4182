"""A sampler that never copies a state, for systems whose branches never meet again, and for the interpreter.

A few runs share their arrivals, and each decision is credited with what its run earned afterwards beyond the
others. So a sample costs one step. In the long run the credit fades over the horizon.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from onlineco import ops
from onlineco.compiler.engine import Grid, NamedKernel, NamedProgram, Results
from onlineco.core.devices import Array, cast, copy_of, library_of, on_device
from onlineco.core.options import Partway
from onlineco.core.rng import Purpose, Stream, starting_words
from onlineco.core.rules import DECLINE, Rule, Values
from onlineco.evaluation.episodes import Episode, Playing, begin, repeat_while
from onlineco.evaluation.shards import Played, Workers, twinned
from onlineco.learning.sampler import Sampler, Size
from onlineco.learning.sampling import Sampling, sides
from onlineco.learning.value import StateValue
from onlineco.ops import Lanes
from onlineco.ops.arrays import only_if
from onlineco.policies.basis import TWINS, Batch, of_pairs

_MOST_RUNS, _FEWEST_INTERPRETED = 4096, 32
_SHARD, _WIDEST, _MOST_SHARDS = 16, 64, 16  # lanes, lanes, shards


class Twins(Sampler):
    """N is the number of runs. A batch has a row for each choice of each step."""

    multiple = TWINS

    def batches(self, iteration: int, theta: Array) -> Callable[[int], Batch]:
        found = self._played(iteration, policy=self.basis.fold(theta))
        variables, signs, others, rewards = (
            found[name].reshape(*shape, len(self._steps), -1) for name, shape in self._shapes.items()
        )
        played = cast(found["played"], "float64").sum()
        batch = partial(of_pairs, variables, signs, others / 2, steps=self._steps, played=played)
        return self._credited(
            batch, rewards, (self.task.discount or 1.0) ** (1 / self.task.choices.count), self.task.long_run
        )

    def _credited(
        self, batch: Callable[..., Batch], rewards: Array, goes_on: Any, is_cut: bool
    ) -> Callable[[int], Batch]:
        """Each decision, against any other draw, gains what its run then earns beyond its twins' mean."""
        self.has_horizon = isinstance(self.program.reach, int) or (is_cut and not self.task.discount)
        sets = rewards.reshape(len(rewards), -1, TWINS)
        beyond = (sets - sets.mean(axis=-1, keepdims=True)).reshape(len(sets), -1) * (2 * TWINS / (TWINS - 1))

        def cut_at(horizon: int) -> Batch:
            fading = 1 - 1 / (horizon * self.task.choices.count) if self.has_horizon else 1.0
            return batch(summed_back(beyond, goes_on * fading))

        return cut_at

    def _usual(self) -> int:
        return min(16 * max(1, round(self.recipe.batches.twin_steps / self.task.n / 16)), _MOST_RUNS)

    def _sized(self, n: int) -> Size:
        return Size(n, n * self.task.n, n, 2, n, n * self.task.n / self.task.scored_steps)

    @cached_property
    def _shapes(self) -> dict[str, tuple[int, ...]]:
        count = min(self.task.options, 2)
        return {
            "variables": (count, self.basis.variable_count),
            "signs": (count,),
            "others": (),
            "rewards": (),
        }

    @cached_property
    def _steps(self) -> Array:
        steps = np.arange(self.task.n).repeat(self.task.choices.count)
        return on_device(self.program.steps_for_basis(steps), self.engine.device)

    @cached_property
    def _played(self) -> NamedKernel:
        notes = {name: len(self._steps) * math.prod(shape) for name, shape in self._shapes.items()}
        traced = NamedProgram(self._run, {"policy": self.basis.table_shape}, notes, self.task.fast_math)
        return NamedKernel(self.engine, traced, 1, self.size.n)

    def _run(self, grid: Grid, policy: Any) -> Results:
        program, task = self.program, self.task
        own = Stream(starting_words(program.key._replace(purpose=Purpose.BRANCHES), *grid[:3]))

        def advance(t: Lanes, now: Playing) -> Playing:
            (episode,) = now.episodes

            def note(choice: Lanes, name: str, plane: Lanes, value: Lanes) -> None:
                """The uncounted steps all write to the first rows."""
                row = ops.maximum(t - task.uncounted_steps, 0) * task.choices.count + choice
                grid.note(name, plane * len(self._steps) + row, ops.where(episode.alive > 0, value, 0))

            rule = _Twin(program, program.learner(policy), own.branched(ops.word(t))(), note)
            with only_if(episode.alive > 0):
                step = task.dynamics.advance(t, now.words, episode.state, rule)
            note(task.choices.count - 1, "rewards", 0, step.reward / task.reward_scale)
            alive = ops.where(step.done, 0.0, episode.alive)
            return Playing(step.words, (Episode(alive, 0.0, step.state, episode.steps + episode.alive),))

        first = begin(grid._replace(lane=grid.lane >> (TWINS.bit_length() - 1)), task, program.key)
        stop = task.uncounted_steps + task.n
        (ended,) = repeat_while(grid, lambda now: now.episodes[0].alive, advance, first, 0, stop).episodes
        return {"played": [ended.steps]}


class InterpretedTwins(Twins):
    """It plays N episodes at the least, in shards that processes can share, and more if they end early.

    A step is dear here, so a value of what was observed takes some noise out of the rewards. It also stands
    for what a truncated episode would have gone on to earn.
    """

    _workers: Workers | None = None

    def batches(self, iteration: int, theta: Array) -> Callable[[int], Batch]:
        played, task = self._in_shards(iteration, theta), self.task
        is_cut = bool(played.is_cut.any())
        discount = 1 - 1 / played.steps.max() if is_cut else 1.0
        discount = task.discount ** (1 / task.choices.count) if task.discount else discount
        goes_on = (discount * (np.diff(played.steps, append=0) > 0)).astype(np.float32)[:, None]
        values = self._values(played, goes_on)
        surprises = played.is_alive * (played.rewards + goes_on * np.roll(values, -1, axis=0) - values)
        batch = partial(
            of_pairs, *played[:2], played.others / 2, steps=played.steps, played=played.is_alive.sum()
        )
        return self._credited(batch, surprises, goes_on, is_cut or task.long_run)

    def _in_shards(self, iteration: int, theta: np.ndarray) -> Played:
        task, runs, rule = self.task, self.size.n, self.basis.policy(theta)
        if self._workers is None or task.prices is not None:  # they would have the last iteration's
            self._workers = Workers(self.engine.cores, task)
        shards = min(2 ** math.floor(math.log2(max(runs // _SHARD, 1))), _MOST_SHARDS)
        lanes = min(TWINS * (runs // shards // TWINS), _WIDEST)
        decisions = self._length * task.choices.count * (runs // shards // lanes) * lanes * 3 // 4
        stop = self._length if task.has_clock or task.long_run else None
        names = (f"{self.program.key} {iteration} {k}" for k in range(shards))
        *planes, steps = zip(*self._workers.map(twinned, [(rule, x, lanes, decisions, stop) for x in names]))
        return Played(*(np.concatenate(x, axis=-2) for x in planes), np.concatenate(steps))  # type: ignore[call-arg]

    def _values(self, played: Played, goes_on: np.ndarray) -> np.ndarray:
        """[H, N]: of what was still to be earned."""
        states, is_seen = played.seen, played.is_alive | played.is_cut
        if self.task.has_clock:
            states = np.vstack(
                [states, np.broadcast_to(played.steps[:, None], (1, *is_seen.shape))], dtype=np.float32
            )
        rule = self.recipe.value
        units = max(min(rule.units, rule.twins_weights // len(states)), 1)
        value = StateValue(self.engine, len(states), units, rule, self.state.value)
        for _ in range(1 if value.fits or not played.is_cut.any() else rule.first_fits):
            values = is_seen * value(states)
            to_come = summed_back(played.rewards + played.is_cut * values, goes_on)
            value.fit(states[None], to_come, values, played.is_alive.astype(np.float32))
        self.state.value = value.memory
        return is_seen * value(states)

    @property
    def _length(self) -> int:
        return min(self.task.n, self.program.steps)

    def _usual(self) -> int:
        return max(
            self.recipe.batches.twin_steps // (self._length * self.task.choices.count), _FEWEST_INTERPRETED
        )


def summed_back(rewards: Array, factors: Array | float) -> Array:
    """g[t] = rewards[t] + factors[t] · g[t + 1], in strides that double."""
    found, factors, stride = copy_of(rewards), factors * library_of(rewards).ones_like(rewards), 1
    while stride < len(found):
        found[:-stride] += factors[:-stride] * found[stride:]
        factors[:-stride] = factors[:-stride] * factors[stride:]
        stride *= 2
    return found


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
        if self.program.task.options == 1:
            declining, taking = self.learner.chances(*at)
            taken = ops.where(self.uniform < taking, 0, DECLINE)
            actions, others = (taken, DECLINE - taken), ops.where(taken == 0, declining, taking)
        else:
            actions, _, others = self.learner.with_runner_up(*at, self.uniform)
        signs, variables = sides(self.program.basis, at, actions, others > 0)
        for name, planes in {"signs": signs, "variables": variables, "others": [others]}.items():
            for plane, x in enumerate(planes):
                self.note(at[2].choice if isinstance(at[2], Partway) else 0, name, plane, x)
        return actions[0]
