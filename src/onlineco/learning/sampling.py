"""Programs, compiled and ready to call: batches for the learner, and estimates of a policy's value."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from onlineco.compiler.engine import Engine
from onlineco.compiler.named import NamedKernel, NamedProgram
from onlineco.learning.episodes import Evaluation
from onlineco.learning.programs import Sampling
from onlineco.models.basis import Basis, Batch

_EPISODES_PER_GROUP, FEWEST_EPISODES = 512, 16
_WORK_OF_A_GROUP = 2**25


class Estimate(NamedTuple):
    value: float
    stderr: float


def folded(basis: Basis, theta: Tensor) -> Any:
    """The table that a kernel reads in place of θ."""
    return basis.fold(theta.numpy() if theta.is_cpu else theta)


def as_batch(results: Mapping[str, Tensor]) -> Batch:
    slope = results["slope"]
    options, groups, lanes = slope.shape
    return Batch(
        results["variables"].view(options, -1, groups, lanes),
        results["curvature"].view(options, options, groups, lanes),
        slope,
    )


def traced(program: Evaluation | Sampling) -> NamedProgram:
    fast_math = program.task.fast_math and program.basis.allows_fast_math
    return NamedProgram(program, program.inputs, fast_math=fast_math)


class Compiled:
    """A program on an engine, as a function of the iteration and θ."""

    def __init__(self, engine: Engine, program: Evaluation | Sampling, groups: int, lanes: int) -> None:
        self.basis, self.kernel = program.basis, NamedKernel(engine, traced(program), groups, lanes)

    def __call__(
        self, iteration: int, theta: Tensor, wait: bool = True, reach: int = 0
    ) -> Mapping[str, Tensor]:
        return self.kernel(iteration, wait, policy=folded(self.basis, theta), reach=[reach])


class BatchSource:
    """Algorithm 2's batches, with `lanes` states at each step."""

    def __init__(self, engine: Engine, program: Sampling, lanes: int) -> None:
        self.compiled = Compiled(engine, program, program.steps, lanes)
        # In the long run all steps are alike to a basis.
        self.steps = (
            torch.zeros(program.steps, dtype=torch.int64, device=engine.device)
            if program.task.long_run
            else None
        )
        self._results: Mapping[str, Tensor] | None = None

    def __call__(self, iteration: int, theta: Tensor, wait: bool = True, reach: int = 0) -> Batch:
        results = self.compiled(iteration, theta, wait, reach)
        if results is not self._results:  # the views of a reused buffer stay good
            self._results, self._batch = results, as_batch(results)._replace(steps=self.steps)
        return self._batch


class Simulator:
    """Plays at least `episodes` fresh episodes for each value of `iteration`."""

    def __init__(self, engine: Engine, program: Evaluation, episodes: int, lanes: int | None = None) -> None:
        is_large = program.task.long_run or program.task.work * _EPISODES_PER_GROUP > _WORK_OF_A_GROUP
        lanes = lanes or (FEWEST_EPISODES if is_large else _EPISODES_PER_GROUP)
        self.compiled = Compiled(engine, program, math.ceil(episodes / lanes), lanes)
        self.unused_theta = torch.zeros(program.basis.size, dtype=torch.float64, device=engine.device)
        self.reward_scale = program.task.reward_scale

    def totals(self, theta: Tensor | None = None, iteration: int = 0) -> Tensor:
        return self.results(theta, iteration)["total"].flatten().double()

    def results(self, theta: Tensor | None = None, iteration: int = 0) -> Mapping[str, Tensor]:
        return self.compiled(iteration, self.unused_theta if theta is None else theta)

    def __call__(self, theta: Tensor | None = None, iteration: int = 0) -> Estimate:
        return estimate_of(self.totals(theta, iteration).cpu().numpy(), self.reward_scale)


def estimate_of(totals: np.ndarray, reward_scale: float) -> Estimate:
    stderr = float(totals.std(ddof=1)) / math.sqrt(len(totals))
    # 0 would mean exact. If all episodes agree, take the error as if one had differed by a reward.
    return Estimate(float(totals.mean()), stderr or reward_scale / len(totals))
