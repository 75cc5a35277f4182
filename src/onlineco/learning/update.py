"""Algorithm 1's update, as a pure function."""

from typing import Any, NamedTuple

import numpy as np

from onlineco.compiler.engine import Engine
from onlineco.core.devices import Array, is_known_false
from onlineco.learning.solvers import Solver
from onlineco.models.basis import Basis
from onlineco.models.batch import Batch


class StepRule(NamedTuple):
    solver: Solver
    lr: float  # η
    radius: float  # G
    damping: float
    half_life: float | None = None

    def solve(self, fisher: Any, gradient: Array) -> Array:
        return self.solver.solve(fisher, gradient, self.radius, self.damping)


@np.errstate(all="ignore")  # a run looks at θ itself, and says why it is no longer finite
def update(
    theta: Array, batch: Batch, iteration: int, basis: Basis, rule: StepRule, engine: Engine
) -> tuple[Array, Array]:
    """θ_{t+1} and g_t, from θ_t and a batch that was drawn with it (lines 12 to 15)."""
    if is_known_false(batch.slope.any()):  # no reward
        return theta, np.zeros_like(theta)
    rule = rule._replace(damping=rule.damping * batch.pace.damping)
    local = basis.linearised(theta, batch, iteration, engine)
    fisher, gradient = rule.solver.prepare(*local.statistics(batch), batch)
    step = rule.lr / (1 + iteration / rule.half_life) if rule.half_life else rule.lr
    g = local.direction(lambda *given: batch.pace.step * rule.solve(*given), fisher, gradient, step)
    return local.theta + step * g, g


def averaged(average: Array, theta: Array, iteration: int) -> Array:
    """Takes in the θ of that iteration. The weights grow as its cube, so the last third or so counts."""
    return average + 4 / (iteration + 4) * (theta - average)
