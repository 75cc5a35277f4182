"""Algorithm 1's update, as a pure function."""

from typing import NamedTuple

import torch
from torch import Tensor

from onlineco.compiler.engine import Engine
from onlineco.learning.solvers import Solver, solve_kl
from onlineco.models.basis import Basis, Batch

_ROUNDING = 1e-10


class StepRule(NamedTuple):
    solver: Solver
    lr: float  # η
    radius: float  # G
    damping: float
    half_life: float | None = None


def update(
    theta: Tensor, batch: Batch, iteration: int, basis: Basis, rule: StepRule, engine: Engine
) -> tuple[Tensor, Tensor]:
    """θ_{t+1} and g_t, from θ_t and a batch that was drawn with it (lines 12 to 15)."""
    if batch.slope.is_cpu and not batch.slope.numpy().any():  # no reward; a GPU would have to wait to know
        return theta, torch.zeros_like(theta)
    fisher, gradient = basis.statistics(batch, engine)
    if rule.solver is solve_kl:
        weight = batch.curvature.diagonal().amax(-1).mean(dtype=torch.float64).clamp(min=1e-100)
        fisher = fisher / (weight if isinstance(fisher, Tensor) else float(weight))
        # Returns can cancel exactly, and the solver would stretch the rounding that is left to a full step.
        gradient = gradient * (gradient.norm() > _ROUNDING * batch.slope.abs().mean())
    elif not isinstance(fisher, Tensor):
        fisher = gradient.new_tensor(fisher.toarray())
    g = rule.solver(fisher, gradient, rule.radius, rule.damping)
    slowdown = 1 + iteration / rule.half_life if rule.half_life else 1
    return theta.add(g, alpha=rule.lr / slowdown), g


def averaged(average: Tensor, theta: Tensor, iteration: int) -> Tensor:
    """Takes in the θ of that iteration. The weights grow as its cube, so the last third or so counts."""
    return average.lerp(theta, 4 / (iteration + 4))
