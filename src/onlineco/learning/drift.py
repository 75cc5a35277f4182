"""Whether a long run settles under a policy, from its mean reward over stretches that double."""

from typing import Any

import numpy as np

from onlineco import ops
from onlineco.compiler.engine import Engine, Grid
from onlineco.compiler.named import NamedKernel, NamedProgram, Results
from onlineco.core.devices import Array, to_host
from onlineco.core.rng import Purpose
from onlineco.learning.episodes import Playing, begin, play, repeat_while
from onlineco.learning.programs import Sampling
from onlineco.ops import Lanes

_FIRST, _STRETCHES, _RUNS = 256, 4, 32
_STEADY = 1.5  # where a queue grows for ever, the reward falls twice as far in each stretch as in the last


class Drift:
    def __init__(self, engine: Engine, program: Sampling) -> None:
        self.program, inputs = program, {"policy": program.basis.table_shape}
        self.kernel = NamedKernel(
            engine, NamedProgram(self._run, inputs, {"mean": _STRETCHES}, program.task.fast_math), 1, _RUNS
        )

    def is_unstable(self, iteration: int, theta: Array) -> bool:
        means = to_host(self.kernel(iteration, policy=self.program.basis.fold(theta))["mean"])[:, 0]
        earlier, later = -np.diff(means.astype(float), axis=0)[-2:]
        return later.mean() > max(_STEADY * earlier.mean(), 3 * later.std() / _RUNS**0.5)

    def _run(self, grid: Grid, policy: Any) -> Results:
        program = self.program

        def stretch(number: Lanes, now: Playing) -> Playing:
            stop = _FIRST << number
            start = ops.where(number == 0, 0, stop >> 1)
            afresh = now._replace(episodes=tuple(episode.afresh() for episode in now.episodes))
            later = play(grid, program.task, program.learner(policy), afresh, start, stop, now=start)
            grid.note("mean", number, later.episodes[0].total / (stop - start))
            return later

        first = begin(grid, program.task, program.key._replace(purpose=Purpose.SAMPLER_STATES))
        repeat_while(grid, lambda now: 1.0, stretch, first, 0, _STRETCHES)
        return {}
