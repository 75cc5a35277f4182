"""How far a branch must be played in the long run: until the future no longer depends on the choice.

The same branches are played for ever more steps, which gives the part of the gradient that arises within
each stretch. The reach ends some way past the last stretch whose part stands out from its own noise.
It also ends well past the *onset*, where the branches' rewards first differ much, since noise can hide
what follows a delay. Near an optimum every part is small, so the reach shrinks only to where the branches
have all but met. Where they are still far apart after about a hundred steps, `along` takes over.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

from onlineco.compiler.engine import Engine
from onlineco.contract.task import Task
from onlineco.core.devices import Array
from onlineco.learning.along import AlongSource
from onlineco.learning.estimators import Undecided
from onlineco.learning.noise import Gauge, is_reviewed
from onlineco.learning.programs import USUAL_RUN_LENGTH, Sampling
from onlineco.models.batch import Batch
from onlineco.models.learned import LearnedBasis

_FIRST_LOOK, _SHORTEST = 48, 4  # steps
_MARGIN = 1.5  # since a bias that one batch hides would still add up over many
_ONSETS = 2.0  # the least reach
_FADED = 0.03  # of the largest mean square by which two branches differ in a step
_MOST_GROWTH = 4  # at one review, since a policy that has only begun may never forget
_REACHES_PER_RUN = 4
_APART = 0.3  # of that largest mean square, at the end of the longest branches
_MOST_VALUED = 64  # numbers in a state
LATEST = 4096  # steps after a choice, up to which its effect is looked for, whatever n is
_MET = 0.1  # the share of the branches that may still be apart
_FEW_STATES = 4  # as a batch size
_LONGEST_USUAL = 4 * _FIRST_LOOK  # a longer reach rests on a delay, for which no value stands in
_DOUBTED_AT = (32, 64)  # the iterations at which a value may be given up
VALUED = 0  # stands for the reach once branches end in a value


def can_have_a_value(task: Task) -> bool:
    dynamics = task.dynamics
    return task.long_run and 0 < dynamics.state_size <= _MOST_VALUED and not dynamics.has_varying_lists


def delay_of(source: Callable[..., Batch], theta: Array, longest: int) -> int:
    """A bound on when a choice pays, if its branches earn alike for a while before that. Otherwise 0.

    Only branches that meet in the end count. Others may differ by chance at any time.
    """
    steps, delay, echoes = _FIRST_LOOK // 2, 0, 0
    earlier = source(0, theta, reach=steps)
    audible = _FADED * float((earlier.slope**2).mean())
    while earlier.apart is not None and earlier.apart.mean() > _MET:
        if steps >= longest or echoes > 2 or delay == _FIRST_LOOK:
            return 0
        steps = min(2 * steps, longest)
        later = source(0, theta, reach=steps)
        if ((later.slope - earlier.slope) ** 2).mean() > audible:
            delay, echoes = steps, echoes + 1
        earlier = later
    return delay if delay > _FIRST_LOOK else 0


class CutSource:
    """Draws batches whose branches are cut at `reach`. Unless that is fixed, it is reviewed now and then."""

    def __init__(
        self,
        engine: Engine,
        program: Sampling,
        source_of: Callable[[Sampling], Any],
        states: int,
        reach: int | None,
        memory: Array | None,
    ) -> None:
        self.engine, self.program, self.basis, self.source_of = engine, program, program.basis, source_of
        self.longest = max(program.task.n, LATEST if program.task.long_run else USUAL_RUN_LENGTH)
        self.is_fixed = isinstance(program.reach, int)
        self.reach = program.reach if isinstance(program.reach, int) else reach
        self._sources: dict[int | None, Any] = {}
        self.states, self._memory = states, memory

    @property
    def memory(self) -> Array | None:
        """What `along` has learned."""
        return self._along.memory if "_along" in vars(self) else self._memory

    @cached_property
    def _along(self) -> AlongSource:
        return AlongSource(self.engine, self.program, self.states, self._memory)

    @cached_property
    def _may_end_in_a_value(self) -> bool:
        program, is_learned = self.program, isinstance(self.basis, LearnedBasis)
        is_plain = isinstance(program.estimator, Undecided) and not (program.sampler or program.reg)
        return program.reach == "auto" and is_learned and is_plain and can_have_a_value(program.task)

    def __call__(self, iteration: int, theta: Array) -> Batch:
        is_due = is_reviewed(iteration) and not self.is_fixed
        if is_due and self.reach == VALUED:
            is_due = iteration in _DOUBTED_AT and self._along.forgets_at_once
        if self.reach is None or is_due:
            self.reach = self._measured(iteration, theta)
        if self.reach == VALUED:
            return self._along(iteration, theta)
        return self._source()(iteration, theta, reach=self.reach)

    def _source(self) -> Any:
        """A run that forgets slowly also needs long to forget its start."""
        reach, length = self.reach or 1, None
        if self.program.task.long_run:
            wanted = 2 ** math.ceil(math.log2(_REACHES_PER_RUN * reach))
            length = min(max(wanted, USUAL_RUN_LENGTH), self.longest)
        if length not in self._sources:
            self._sources[length] = self.source_of(replace(self.program, run_length=length))
        return self._sources[length]

    def _measured(self, iteration: int, theta: Array) -> int:
        source, former = self._source(), self.reach or 0
        steps = last_signal = _SHORTEST
        batch = source(iteration, theta, reach=steps)
        gauge, earlier = Gauge(self.basis, theta, batch, iteration, self.engine), batch.slope
        differences = {steps: float((earlier**2).mean()) / steps}  # for each step of a stretch, by its end
        furthest = min(max(_MOST_GROWTH * former, 2 * _FIRST_LOOK), self.longest)
        if self._may_end_in_a_value and former <= _LONGEST_USUAL:
            furthest = min(furthest, 2 * _FIRST_LOOK)

        def are_apart() -> bool:
            return self._may_end_in_a_value and differences[steps] >= _APART * max(differences.values())

        while steps < min(max(2 * last_signal, former or _FIRST_LOOK, _FIRST_LOOK * are_apart()), furthest):
            length = _next_length(steps) - steps
            steps += length
            batch = source(iteration, theta, reach=steps)
            added, earlier = batch.slope - earlier, batch.slope
            if gauge.stands_out(batch, added):
                last_signal = steps
            differences[steps] = float((added**2).mean()) / length
        largest = max(differences.values())
        is_silent = differences[steps] <= _FADED * largest
        if not former and is_silent and batch.apart is not None and batch.apart.mean() > _MET:
            few = Undecided().source(self.engine, self.program, _FEW_STATES)
            if delay := delay_of(few, theta, self.longest):
                return max(delay, _LONGEST_USUAL + 1)
        if not largest:  # nothing has been seen of the choice yet
            return min(max(2 * former, steps), self.longest)
        onset = min(end for end, difference in differences.items() if difference >= largest / 2)
        faded = max(end for end, difference in differences.items() if difference >= _FADED * largest)
        if are_apart():
            return VALUED
        return min(int(max(_MARGIN * last_signal, _ONSETS * onset, min(faded, former))), self.longest)


def _next_length(steps: int) -> int:
    """4, 6, 8, 12, 16, 24, ..."""
    return steps * 3 // 2 if steps.bit_count() == 1 else steps * 4 // 3
