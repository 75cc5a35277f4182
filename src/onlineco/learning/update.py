"""Algorithm 1's update, as a pure function."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from onlineco.compiler.engine import Engine
from onlineco.learning.solvers import Solver
from onlineco.models.basis import Basis, Batch


class StepRule(NamedTuple):
    solver: Solver
    lr: float  # η
    radius: float  # G
    damping: float
    half_life: float | None = None

    def solve(self, fisher: Any, gradient: Tensor) -> Tensor:
        return self.solver.solve(fisher, gradient, self.radius, self.damping)


def update(
    theta: Tensor, batch: Batch, iteration: int, basis: Basis, rule: StepRule, engine: Engine
) -> tuple[Tensor, Tensor]:
    """θ_{t+1} and g_t, from θ_t and a batch that was drawn with it (lines 12 to 15)."""
    if batch.slope.is_cpu and not batch.slope.numpy().any():  # no reward; a GPU would have to wait to know
        return theta, torch.zeros_like(theta)
    local = basis.linearised(theta, batch, iteration)
    fisher, gradient = rule.solver.prepare(*local.statistics(batch, engine), batch)
    step = rule.lr / (1 + iteration / rule.half_life) if rule.half_life else rule.lr
    g = local.direction(rule.solve, fisher, gradient, step)
    return local.theta.add(g, alpha=step), g


def averaged(average: Tensor, theta: Tensor, iteration: int) -> Tensor:
    """Takes in the θ of that iteration. The weights grow as its cube, so the last third or so counts."""
    return average.lerp(theta, 4 / (iteration + 4))
