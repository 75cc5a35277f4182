"""How noisy a batch's gradient is, in the metric in which a step is taken."""

import math

from onlineco.compiler.engine import Engine
from onlineco.core.devices import Array, library_of
from onlineco.learning.solvers import dense
from onlineco.models.basis import Basis
from onlineco.models.batch import Batch

_STANDS_OUT = 4.0  # standard deviations
_RIDGE = 0.1  # of F's mean eigenvalue. It leaves few directions, in which a signal shows sooner.


def is_reviewed(iteration: int) -> bool:
    """Whether a reach is measured again: at 8, 16, 32, and so on."""
    return iteration >= 8 and iteration.bit_count() == 1


class Gauge:
    """Its metric is the damped inverse of that batch's F."""

    def __init__(self, basis: Basis, theta: Array, batch: Batch, iteration: int, engine: Engine) -> None:
        self.local = basis.linearised(theta, batch, iteration, engine)
        fisher, _ = self._dense(batch)
        xp, ridge = library_of(fisher), _RIDGE * fisher.diagonal().mean().clip(min=1e-100)
        self.metric = xp.linalg.inv(fisher + xp.diag(ridge * xp.ones_like(fisher[0])))

    def stands_out(self, batch: Batch, slope: Array) -> bool:
        """Whether this part of the batch's slope adds to the gradient.

        If its true mean is 0, its squared length has the mean tr(A) and the variance 2 tr(A²).
        """
        noise, mean = self._noise(batch, slope)
        excess = mean @ self.metric @ mean - noise.trace()
        return bool(excess > _STANDS_OUT * (2 * (noise * noise.T).sum()) ** 0.5)

    def variance(self, batch: Batch) -> float:
        return float(self._noise(batch, batch.slope)[0].trace())

    def _noise(self, batch: Batch, slope: Array) -> tuple[Array, Array]:
        # With this curvature, the "Fisher matrix" is the spread of what each state adds to the gradient.
        spread, mean = self._dense(batch._replace(slope=slope, curvature=slope[:, None] * slope[None]))
        return self.metric @ spread / math.prod(slope.shape[1:]), mean

    def _dense(self, batch: Batch) -> tuple[Array, Array]:
        fisher, gradient = self.local.statistics(batch)
        return dense(fisher, gradient, batch)
