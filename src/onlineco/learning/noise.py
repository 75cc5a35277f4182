"""How noisy a batch's gradient is, in the metric in which a step is taken."""

import math

from onlineco.compiler.engine import Engine
from onlineco.core.devices import Array, library_of
from onlineco.learning.solvers import dense
from onlineco.models.basis import Basis
from onlineco.models.batch import Batch

_STANDS_OUT = 4.0  # standard deviations
_RIDGE = 0.1  # of F's mean eigenvalue. It leaves few directions, in which a signal shows sooner.


class Gauge:
    """Its metric is the damped inverse of that batch's F."""

    def __init__(self, basis: Basis, theta: Array, batch: Batch, iteration: int, engine: Engine) -> None:
        self.local = basis.linearised(theta, batch, iteration, engine)
        fisher, _ = self._dense(batch)
        xp, ridge = library_of(fisher), _RIDGE * fisher.diagonal().mean().clip(min=1e-100)
        self.metric = xp.linalg.inv(fisher + xp.diag(ridge * xp.ones_like(fisher[0])))

    def stands_out(self, batch: Batch, slope: Array) -> bool:
        """Whether this part of the batch's slope adds to the gradient."""
        clarity, error = self.clarity(batch, slope)
        return clarity > _STANDS_OUT * error

    def clarity(self, batch: Batch, slope: Array) -> tuple[float, float]:
        """The squared length of that gradient over that of its noise, and the error if the former is 0.

        Noise alone has a squared length with the mean tr(A) and the variance 2 tr(A²).
        """
        # With this curvature, the "Fisher matrix" is the spread of what each state adds to the gradient.
        spread, mean = self._dense(batch._replace(slope=slope, curvature=slope[:, None] * slope[None]))
        noise = self.metric @ spread / math.prod(slope.shape[1:])
        if not (size := float(noise.trace())) > 0:
            return 0.0, 0.0
        return float(mean @ self.metric @ mean) / size - 1, float(2 * (noise * noise.T).sum()) ** 0.5 / size

    def _dense(self, batch: Batch) -> tuple[Array, Array]:
        fisher, gradient = self.local.statistics(batch)
        return dense(fisher, gradient, batch)
