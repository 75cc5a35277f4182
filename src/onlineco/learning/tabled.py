"""A learned score with a table, near one θ.

The table's entries are too many for a dense Fisher matrix. So each is first fitted to the batch by itself,
and that fit enters the network's step as one more variable. A sample sees the fit to the other half of the
lanes, which cannot explain its own noise. So the table moves only by what the network cannot express.
"""

from typing import Any

import numpy as np

from onlineco.compiler.engine import Engine
from onlineco.core.devices import Array, beside, cast, library_of, to_host
from onlineco.learning.recipe import Step
from onlineco.learning.tangent import Solve, Tangent, unit_features
from onlineco.policies.basis import Batch
from onlineco.policies.learned import LearnedBasis


class Tabled:
    def __init__(
        self, basis: LearnedBasis, theta: Array, batch: Batch, age: int, step: Step, engine: Engine
    ) -> None:
        assert basis.cells
        self.xp, self.basis, self.step = library_of(theta), basis, step
        # The flags of a text are many, and the table tells them apart already. Their weights stay 0.
        ignored = basis.cells.flags if len(basis.cells.flags) > basis.most_flagged else []
        self.rows = beside(np.delete(np.arange(len(basis.all_names) + 1), ignored), theta)
        self.fits = beside(_fits(batch, basis.cells.entries, step.prior), theta)
        network, self.table = theta[: basis.coupled_size], theta[basis.coupled_size :]
        weights = network[: -basis.hidden].reshape(-1, basis.hidden + 1)[self.rows]
        own = self.xp.concat([weights[:-1].ravel(), 0 * weights[-1], weights[-1], network[-basis.hidden :]])
        features = unit_features(engine, len(self.rows), basis.hidden)
        self.tangent = Tangent(own, features, self._with_fits(batch), age, step, linear=1)
        self.theta = self._whole(self.tangent.theta, self.table)

    def statistics(self, batch: Batch) -> tuple[Array, Array]:
        return self.tangent.statistics(self._with_fits(batch))

    def direction(self, solve: Solve, fisher: Any, gradient: Array, length: float) -> Array:
        g = self.tangent.direction(solve, fisher, gradient, length)
        return self._whole(g, -self.step.shrink * length * self.table)

    def _with_fits(self, batch: Batch) -> Batch:
        entries = cast(batch.variables[:, -1:], "int64")
        fits = self.fits[beside(1 - _halves(batch), entries), entries]
        return batch._replace(variables=self.xp.concat([batch.variables[:, self.rows[:-1]], fits], axis=1))

    def _whole(self, own: Array, table: Array) -> Array:
        """From the tangent's θ or direction. Its weight on the fit goes into the table."""
        hidden = self.basis.hidden
        weights = own[:-hidden].reshape(-1, hidden + 1)
        whole = beside(np.zeros((len(self.basis.all_names) + 1, hidden + 1)), own)
        whole[self.rows] = self.xp.vstack([weights[:-2], weights[-1]])
        return self.xp.concat(
            [whole.ravel(), own[-hidden:], table + weights[-2, -1] * self.fits.mean(axis=0)]
        )


def _halves(batch: Batch) -> np.ndarray:
    lanes = batch.slope.shape[-1]
    return np.arange(lanes) * 2 // lanes


def _fits(batch: Batch, entries: int, prior: float) -> np.ndarray:
    """[2, entries]: the mean gain of each entry in each half, as if it also had `prior` samples of 0."""
    xp = library_of(batch.slope)
    places, weights, slope = to_host(xp.stack([batch.variables[:, -1], batch.weights, batch.slope]))
    places = (places.astype(np.int64) + entries * _halves(batch)).ravel()
    pulls, totals = (np.bincount(places, x.ravel(), 2 * entries) for x in (slope, weights))
    usual = totals.sum() / max(np.count_nonzero(weights), 1)
    return (pulls / (totals + prior * usual + 1e-30)).reshape(2, entries).astype(np.float32)
