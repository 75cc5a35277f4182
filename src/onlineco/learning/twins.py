"""A sampler that never copies a state, for systems whose branches never meet again, and for the interpreter.

A few runs share their arrivals, and each decision is credited with what its run earned afterwards beyond the
others. So a sample costs one step. In the long run the credit fades over the horizon.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from onlineco.core.devices import Array, copy_of, library_of
from onlineco.evaluation.shards import Walked
from onlineco.learning.runs import InterpretedRuns, Runs
from onlineco.learning.sampler import Sampler, Size
from onlineco.learning.value import StateValue
from onlineco.policies.basis import TWINS, Batch

_MOST_RUNS, _FEWEST_INTERPRETED = 4096, 32


class Twins(Sampler):
    """N is the number of runs. A batch has a row for each choice of each step."""

    multiple = TWINS

    def batches(self, iteration: int, theta: Array) -> Callable[[int], Batch]:
        walked, goes_on = (
            self.runs(iteration, theta),
            (self.task.discount or 1.0) ** (1 / self.task.choices.count),
        )
        return self._credited(walked, walked.rewards, goes_on, self.task.long_run)

    @cached_property
    def runs(self) -> Runs:
        return Runs(self.engine, self.program, self.size.n, self.task.n, self.task.uncounted_steps)

    def _credited(
        self, walked: Walked, rewards: Array, goes_on: Array, is_cut: bool
    ) -> Callable[[int], Batch]:
        """Each decision, against any other draw, gains what its run then earns beyond its twins' mean."""
        self.has_horizon = isinstance(self.program.reach, int) or (is_cut and not self.task.discount)
        sets = rewards.reshape(len(rewards), -1, TWINS)
        beyond = (sets - sets.mean(axis=-1, keepdims=True)).reshape(len(sets), -1) * (2 * TWINS / (TWINS - 1))

        def cut_at(horizon: int) -> Batch:
            fading = 1 - 1 / (horizon * self.task.choices.count) if self.has_horizon else 1.0
            return self.runs.batch(walked, walked.others / 2, summed_back(beyond, goes_on * fading))

        return cut_at

    def _usual(self) -> int:
        return min(16 * max(1, round(self.recipe.batches.twin_steps / self.task.n / 16)), _MOST_RUNS)

    def _sized(self, n: int) -> Size:
        return Size(n, n * self.task.n, n, 2, n, n * self.task.n / self.task.scored_steps)


class InterpretedTwins(Twins):
    """A step is dear here, so a value of what was observed takes some noise out of the rewards.

    It also stands for what a long run would have gone on to earn or, with a discount, a truncated episode.
    """

    def batches(self, iteration: int, theta: Array) -> Callable[[int], Batch]:
        played, task = self.runs(iteration, theta, self.state.focus), self.task
        discount = 1 - 1 / played.steps.max() if task.long_run else 1.0
        discount = task.discount ** (1 / task.choices.count) if task.discount else discount
        goes_on = (discount * (np.diff(played.steps, append=0) > 0)).astype(np.float32)[:, None]
        values = self._values(played, goes_on)
        surprises = played.is_alive * (played.rewards + goes_on * np.roll(values, -1, axis=0) - values)
        return self._credited(played, surprises, goes_on, task.long_run or bool(task.choices.amounts))

    @cached_property
    def runs(self) -> InterpretedRuns:
        return InterpretedRuns(
            self.engine, self.program, self.size.n, self._length, nudging=self.recipe.nudging
        )

    def _values(self, played: Walked, goes_on: np.ndarray) -> np.ndarray:
        """[H, N]: of what was still to be earned."""
        states, is_seen = played.seen, played.is_alive | played.is_cut
        if self.task.has_clock or not (self.task.long_run or self.task.discount):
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
