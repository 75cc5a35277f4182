"""Sparse features that add up over resources.

An option touches a few *cells*, such as "leg 3 with 12 seats left", each with a weight. Its logit is the
weighted sum of those cells' prices. A price is piecewise linear in the time and in whatever else tells
cells apart, so θ folds into a table of prices, which a rollout reads and a person can too.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from onlineco import ops
from onlineco.compiler.engine import Engine
from onlineco.core.devices import Array, beside, to_host
from onlineco.core.errors import UserError
from onlineco.core.options import Choices
from onlineco.core.rules import Values
from onlineco.ops import Lanes
from onlineco.policies.basis import Batch, Sums, check_size, mean_over
from onlineco.policies.logits import LogitBasis

MAX_SPARSE_FEATURES = 100_000
_DENSE_MATRIX = 1500  # features; up to here, Cholesky on the whole Fisher matrix beats an iterative solve
_STATES_PER_FEATURE = 8  # in a piece, or clearing its matrix would take longer than filling it
_ROWS_PER_KNOT = 16  # of the table: steps that are closer in time than this share a row


def knots(positions: Any, count: int) -> Any:
    """Sparse [positions, count]: linear interpolation between knots at 0, 1, ..., count − 1."""
    from scipy import sparse

    positions = np.clip(positions, 0, count - 1)
    below = np.minimum(positions.astype(np.int64), max(count - 2, 0))
    weights = np.stack([below + 1 - positions, positions - below], axis=1).ravel()
    columns = np.stack([below, np.minimum(below + 1, count - 1)], axis=1).ravel()
    return sparse.csr_array((weights, (np.arange(len(weights)) // 2, columns)), shape=(len(positions), count))


@dataclass(frozen=True, eq=False)
class PriceBasis(LogitBasis):
    """φ = (the time's two knots) ⊗ Σ weight · cells[cell].

    `observe` gives an option's `terms` pairs of (weight, cell). `clock` [n] is each step's position among
    the time's knots, which lie at 0, 1, ... up to its largest. `cells` is a sparse [cells, features].
    """

    observe: Callable[..., Any]
    terms: int
    clock: np.ndarray
    cells: Any
    choices: Choices = Choices()  # noqa: RUF009
    cell_names: Sequence[str] = ()

    is_sparse = True

    def __post_init__(self) -> None:
        check_size(0, len(self._rows[0]) * self.cells.shape[0])
        if self.size > MAX_SPARSE_FEATURES:
            raise UserError(
                f"this problem has {self.size:,} sparse features; the limit is {MAX_SPARSE_FEATURES:,}"
            )

    @cached_property
    def times(self) -> int:
        return round(self.clock.max()) + 1

    @cached_property
    def _rows(self) -> tuple[np.ndarray, np.ndarray]:
        """The weights of the time's knots in each row of the table, and each step's row."""
        positions, row = np.unique(np.round(self.clock * _ROWS_PER_KNOT), return_inverse=True)
        return knots(positions / _ROWS_PER_KNOT, self.times).toarray(), row

    @property
    def size(self) -> int:
        return self.times * self.cells.shape[1]

    @property
    def variable_count(self) -> int:
        return 2 * self.terms

    @property
    def names(self) -> list[str]:
        cells = self.cell_names or [f"feature {k}" for k in range(self.cells.shape[1])]
        return [f"{name}, time knot {k}" for k in range(self.times) for name in cells]

    def as_variables(self, observed: Any) -> Values:
        if len(observed) != self.terms:
            raise UserError(f"a price basis of {self.terms} terms was given {len(observed)}")
        return tuple(x for pair in observed for x in pair)

    def logit(self, table: Any, t: Lanes, variables: Values) -> Lanes:
        row = ops.lookup(self._rows[1], t)
        return sum(
            weight * ops.lookup(table, row, cell) for weight, cell in zip(variables[::2], variables[1::2])
        )

    def fold(self, theta: Any) -> Any:
        return beside(self._rows[0] @ (self.cells @ to_host(theta).reshape(self.times, -1).T).T, theta)

    def prices(self, theta: np.ndarray, t: int) -> np.ndarray:
        """Of every cell, at step t."""
        return self.fold(theta)[self._rows[1][t]]

    def adopt(self, theta: np.ndarray) -> np.ndarray:
        """A clock that reaches further than θ has been goes on with θ's last prices."""
        if len(theta) % self.cells.shape[1]:
            return theta
        by_time = theta.reshape(-1, self.cells.shape[1])
        return by_time[np.minimum(np.arange(self.times), len(by_time) - 1)].ravel()

    def sparse_features(self, t: np.ndarray, variables: np.ndarray) -> Any:
        """φ as [samples, size], from steps [samples] and variables [V, samples]."""
        from scipy import sparse

        count, (cells, width) = len(t), self.cells.shape
        weights = variables[::2].T.ravel()
        places = variables[1::2].T.ravel().astype(np.int32).clip(0, cells - 1)
        touched = sparse.csr_array(
            (weights, places, np.arange(count + 1) * (len(variables) // 2)), shape=(count, cells)
        )
        summed, clock = (touched @ self.cells).tocoo(), self._rows[0][self._rows[1][t]]
        below = np.minimum((clock > 0).argmax(axis=1), max(self.times - 2, 0))[summed.row]
        parts = [
            (summed.data * clock[summed.row, below + k], summed.row, (below + k) * width + summed.col)
            for k in range(min(2, self.times))
        ]
        data, rows, columns = map(np.concatenate, zip(*parts))
        return sparse.csr_array((data, (rows, columns)), shape=(count, self.size))

    def statistics(self, batch: Batch, engine: Engine) -> tuple[Any, Array]:
        """On the host, whatever the device."""
        variables, curvature, slope = map(to_host, batch.samples)
        on_host = Batch(variables, curvature, slope, to_host(batch.steps))
        sums = self._dense_sums if self.size <= _DENSE_MATRIX else self._sparse_sums
        fisher, gradient = mean_over(on_host, sums, engine, _STATES_PER_FEATURE * self.size, self.size)
        return beside(fisher, batch.slope) if isinstance(fisher, np.ndarray) else fisher, beside(
            gradient, batch.slope
        )

    def _dense_sums(self, piece: Batch) -> Sums:
        from onlineco.policies.price_sums import of_prices  # here, since Numba is slow to import

        cells, clock = self.cells, self._rows[0][self._rows[1][piece.steps]]
        arrays = map(np.ascontiguousarray, piece.samples)
        return of_prices((cells.indptr, cells.indices, cells.data), cells.shape[1], clock, *arrays)

    def _sparse_sums(self, piece: Batch) -> Sums:
        variables, curvature, slope = (part.astype(np.float64) for part in piece.flattened())
        t, options = np.repeat(piece.steps, piece.slope.shape[-1]), range(len(slope))
        kept = np.flatnonzero(curvature.any(axis=(0, 1)) | slope.any(axis=0))
        phi = [self.sparse_features(t[kept], each[:, kept]) for each in variables]
        fisher = sum(phi[j].T @ sum(phi[k] * curvature[j, k, kept, None] for k in options) for j in options)
        return fisher, sum(slope[k, kept] @ phi[k] for k in options)
