"""Programs, compiled and ready to call: batches for the learner, and estimates of a policy's value."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from onlineco.compiler.engine import Engine, record
from onlineco.compiler.trace import Trace
from onlineco.contract.problem import is_fast
from onlineco.learning.episodes import Evaluation
from onlineco.learning.programs import Sampling
from onlineco.models.basis import Batch

_EPISODES_PER_GROUP = 512


class Estimate(NamedTuple):
    value: float
    stderr: float


class Compiled:
    """A program on an engine, as a function of the iteration and θ."""

    def __init__(self, engine: Engine, program: Evaluation | Sampling, groups: int, lanes: int) -> None:
        self.kernel, self.fold = engine.compile(traced(program), groups, lanes), program.basis.fold

    def __call__(self, iteration: int, theta: Tensor, wait: bool = True) -> Tensor:
        return self.kernel(iteration, self.fold(theta.numpy() if theta.is_cpu else theta), wait)


def traced(program: Evaluation | Sampling) -> Trace:
    return record(program, program.basis.table_shape, is_fast(program.problem))


class BatchSource:
    def __init__(self, engine: Engine, program: Sampling, lanes: int) -> None:
        self.kernel = Compiled(engine, program, program.problem.n, lanes)
        self.options = program.problem.options
        self.variables = self.options * program.basis.variable_count
        self.last: tuple[Tensor, Batch] | None = None

    def __call__(self, iteration: int, theta: Tensor, wait: bool = True) -> Batch:
        outputs = self.kernel(iteration, theta, wait)
        if self.last is None or self.last[0] is not outputs:  # the views of a reused buffer stay good
            self.last = outputs, self.unpack(outputs)
        return self.last[1]

    def unpack(self, outputs: Tensor) -> Batch:
        k, grid = self.options, outputs.shape[1:]
        slopes = self.variables + k * k
        return Batch(
            outputs[: self.variables].view(k, -1, *grid),
            outputs[self.variables : slopes].view(k, k, *grid),
            outputs[slopes : slopes + k],
        )


class Simulator:
    """Plays at least `episodes` fresh episodes for each value of `iteration`."""

    def __init__(self, engine: Engine, program: Evaluation, episodes: int) -> None:
        groups = math.ceil(episodes / _EPISODES_PER_GROUP)
        self.kernel = Compiled(engine, program, groups, _EPISODES_PER_GROUP)
        self.unused_theta = torch.zeros(program.basis.size, dtype=torch.float64, device=engine.device)
        self.reward_scale = program.problem.reward_scale

    def totals(self, theta: Tensor | None = None, iteration: int = 0) -> Tensor:
        return self.kernel(iteration, self.unused_theta if theta is None else theta).flatten().double()

    def __call__(self, theta: Tensor | None = None, iteration: int = 0) -> Estimate:
        totals = self.totals(theta, iteration).cpu().numpy()
        stderr = float(totals.std(ddof=1)) / math.sqrt(len(totals))
        # 0 would mean exact. If all episodes agree, take the error as if one had differed by a reward.
        return Estimate(float(totals.mean()), stderr or self.reward_scale / len(totals))
