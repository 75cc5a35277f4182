"""Algorithm 1's update, as a pure function. It alone decides how far θ moves."""

from typing import Any

import numpy as np

from onlineco.compiler.engine import Engine
from onlineco.core.devices import Array, is_known_false
from onlineco.learning.recipe import Step
from onlineco.learning.solvers import Solver
from onlineco.learning.tangent import Solve, Tangent
from onlineco.learning.unit_features import unit_features
from onlineco.models.basis import Basis
from onlineco.models.batch import Batch
from onlineco.models.learned import LearnedBasis


@np.errstate(all="ignore")  # a run looks at θ itself, and says why it is no longer finite
def update(
    theta: Array, batch: Batch, age: int, basis: Basis, solver: Solver, step: Step, engine: Engine
) -> tuple[Array, Array]:
    """θ_{t+1} and g_t, from θ_t and a batch that was drawn with it (lines 12 to 15). `age` is t."""
    if is_known_false(batch.slope.any()):  # no reward
        return theta, np.zeros_like(theta)
    local = linearised(basis, theta, batch, age, step, engine)
    fisher, gradient = solver.prepare(*local.statistics(batch), batch)
    length = step.length(age)
    g = local.direction(
        lambda f, pull: solver.solve(f, pull, step.radius, step.damping), fisher, gradient, length
    )
    return local.theta + length * g, g


def averaged(average: Array, theta: Array, age: int) -> Array:
    """Takes in the θ of that iteration. The weights grow as its cube, so the last third or so counts."""
    return average + 4 / (age + 4) * (theta - average)


def linearised(
    basis: Basis, theta: Array, batch: Batch, age: int, step: Step, engine: Engine
) -> "Linear | Tangent":
    """The policy near `theta`, as a log-linear one."""
    if isinstance(basis, LearnedBasis):
        return Tangent(theta, unit_features(engine, basis.variable_count, basis.hidden), batch, age, step)
    return Linear(basis, theta, engine)


class Linear:
    """A policy that is log-linear already."""

    def __init__(self, basis: Basis, theta: Array, engine: Engine) -> None:
        self.basis, self.theta, self.engine = basis, theta, engine

    def statistics(self, batch: Batch) -> tuple[Any, Array]:
        return self.basis.statistics(batch, self.engine)

    def direction(self, solve: Solve, fisher: Any, gradient: Array, length: float) -> Array:
        g = solve(fisher, gradient)
        if not self.basis.is_never_negative:
            return g
        from onlineco.learning.projection import nearest_never_negative  # here, since SciPy is slow to import

        # Clipping would keep the rises that a fall was to offset.
        return (nearest_never_negative(self.theta + length * g, fisher) - self.theta) / length
