"""What draws Algorithm 1's batches. It has a size, a call and a state. `Sampler` itself is Algorithm 2's."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from onlineco.compiler.engine import Engine
from onlineco.core.devices import Array, on_device
from onlineco.core.errors import UserError
from onlineco.evaluation.simulator import Compiled
from onlineco.learning.focus import refocused
from onlineco.learning.horizon import Gauge, is_reviewed, measured_horizon
from onlineco.learning.progress import Memory
from onlineco.learning.recipe import Recipe
from onlineco.learning.sampling import Sampling, as_batch
from onlineco.policies.amounts import AmountsBasis
from onlineco.policies.basis import TWINS, Batch

MAX_LANES = 10**7
MOST_COMPARED = 20  # options in one state, since the code grows with their square
_MAX_BATCH_NUMBERS = 2 * 10**8
_STEPS_PER_BRANCH = 32  # in the long run, about
_ENTRIES_PER_STEP = 12  # of a state, for each option, whose prices cost about as much as a plain step


class Size(NamedTuple):
    """Of a batch."""

    n: int  # `npg.batch_size`
    states: int
    lanes: int
    options: int  # that each state has
    samples: int  # as the paper counts them
    episodes: float  # that would take about as long


class BatchSource:
    """Algorithm 2's kernel, with `lanes` states at each step."""

    def __init__(self, engine: Engine, program: Sampling, lanes: int) -> None:
        self.compiled = Compiled(engine, program, program.steps, lanes)
        self.steps = on_device(program.steps_for_basis(np.arange(program.steps)), engine.device)

    def __call__(self, iteration: int, theta: Array, reach: int = 0) -> Batch:
        return as_batch(self.compiled(iteration, theta, reach), self.steps)


class Sampler:
    """It builds no kernel until it is called. It keeps what it learns in its `state`."""

    multiple = 1  # of which N is one
    may_end_in_a_value = False

    def __init__(
        self, engine: Engine, program: Sampling, recipe: Recipe, state: Memory | None = None
    ) -> None:
        self.engine, self.recipe, self.state = engine, recipe, state or Memory()
        self.task, self.basis = program.task, program.basis
        self.program = replace(program, run_length=recipe.batches.run_length if self.task.long_run else None)
        self.has_horizon, self.size = program.cuts_branches, self._size()
        self.longest = max(
            self.task.n, recipe.horizon.latest if self.task.long_run else recipe.batches.run_length
        )
        if isinstance(program.reach, int):
            self.state.horizon = program.reach
        if isinstance(self.basis, AmountsBasis) and self.state.focus is None:
            self.state.focus = on_device(np.ones(len(self.basis.networks)), engine.device)
        self._kernels: dict[int | None, Any] = {}

    def __call__(self, iteration: int, theta: Array) -> Batch:
        cut_at = self.batches(iteration, theta)
        if self.has_horizon and not isinstance(self.program.reach, int) and self._is_due(iteration):
            self.state.horizon = measured_horizon(
                cut_at,
                self.basis,
                theta,
                partial(Gauge, iteration, self.recipe, self.engine),
                partial(self.delay, theta),
                self.state.horizon or 0,
                self.longest,
                self.may_end_in_a_value,
                self.recipe.horizon,
            )
        batch, focus = cut_at(self.state.horizon or 0), self.state.focus
        if isinstance(self.basis, AmountsBasis):
            self.state.focus = refocused(focus, self.basis, theta, batch, self.recipe.nudging)
        return batch._replace(focus=focus)

    def batches(self, iteration: int, theta: Array) -> Callable[[int], Batch]:
        """That iteration's, as a function of the horizon."""
        return lambda horizon: self._kernel()(iteration, theta, horizon)

    def delay(self, theta: Array) -> int:
        """A bound on when a choice pays, if nothing is seen of it for a long while. Otherwise 0."""
        return 0

    def _is_due(self, iteration: int) -> bool:
        return self.state.horizon is None or is_reviewed(iteration)

    def _kernel(self) -> Any:
        """A run that forgets slowly also needs long to forget its start."""
        length = self.program.run_length
        if length:
            length = min(max(2 ** math.ceil(math.log2(4 * (self.state.horizon or 1))), length), self.longest)
        if length not in self._kernels:
            self._kernels[length] = self._built(replace(self.program, run_length=length), self.size.n)
        return self._kernels[length]

    def _built(self, program: Sampling, n: int) -> Any:
        return BatchSource(self.engine, program, n)

    def _size(self) -> Size:
        rule, one = self.recipe.batches, self._sized(1)
        if one.options > MOST_COMPARED:
            raise UserError(
                f"this npg.estimator serves {MOST_COMPARED} options, not {one.options}; use +recipe=fast"
            )
        numbers = max((one.options + 3) ** 2, one.options * self.basis.variable_count)
        limit = min(MAX_LANES, _MAX_BATCH_NUMBERS // numbers)
        filling = min(rule.lanes_to_fill // one.lanes, limit // one.states) // TWINS * TWINS
        wanted = rule.factor * (rule.size or max(self._usual(), filling))
        size = self._sized(self.multiple * math.ceil(wanted / self.multiple))
        if size.states > limit:
            raise UserError(
                f"n = {self.task.n:,} and npg.batch_size make {size.states:,} states in a batch; "
                f"the limit is {limit:,}"
            )
        return size

    def _usual(self) -> int:
        """N, where `npg.batch_size` is null."""
        task, rule, steps = self.task, self.recipe.batches, self.program.steps
        cost = task.options if rule.cost == "options" else 1
        if rule.cost == "state":
            cost = max(1, task.dynamics.state_size // task.options // _ENTRIES_PER_STEP)
        n = self._affordable(steps * cost)
        # Short branches let each option afford more comparisons. Listed amounts share theirs.
        if task.long_run and not task.choices.listing:
            n = max(n, min(rule.per_option[0] * task.options, rule.per_option[1]))
        return min(n, max(rule.most_steps // steps, TWINS)) if rule.most_steps else n

    def _affordable(self, steps: int) -> int:
        return 16 * max(2, round(self.recipe.batches.visits / steps / 16))

    def _sized(self, n: int) -> Size:
        assert self.program.estimator
        states, options = n * self.program.steps, self.task.options
        samples = states * self.program.estimator.rollouts(options)
        return Size(n, states, states, options, samples, self._episodes(samples))

    def _episodes(self, samples: int) -> float:
        return samples * (_STEPS_PER_BRANCH if self.task.long_run else self.task.n) / self.task.scored_steps
