"""The Fisher matrix of polynomials, without building φ. The lanes of a row share their powers of the time.

With one option and every product of powers, an entry is Σ curvature · (a product of two monomials), which
depends only on the sums of their exponents. So a step needs Π(2·degree − 1) moments, and they are one small
matrix product: the monomials of the first half of the variables against those of the second.
"""

import math
from collections.abc import Callable

import numpy as np

from onlineco import ops
from onlineco.compiler.engine import Engine
from onlineco.core.devices import Array, cast, library_of
from onlineco.models.batch import Batch, Sums, mean_over

_PIECE_ENTRIES = 2**18


def monomials(first: Array, variables: Array, degrees: tuple[int, ...]) -> Array:
    """[...] and [V, ...] → [Π degrees, ...]: `first` times every product of powers, last index fastest."""
    xp, filled = library_of(first), 1
    found = xp.empty((math.prod(degrees), *first.shape), dtype=first.dtype, device=first.device)
    found[0] = first
    for place in reversed(range(len(degrees))):
        for start in range(filled, filled * degrees[place], filled):
            xp.multiply(found[start - filled : start], variables[place], out=found[start : start + filled])
        filled *= degrees[place]
    return found


class Moments:
    """For every product of a column of `clock` and one of the `width` that `products` gives."""

    def __init__(self, clock: np.ndarray, products: Callable[[Array], Array], width: int) -> None:
        self.clock, self.products, self.size = clock, products, clock.shape[1] * width
        self.entries = 2 * width  # that a state needs, for each option
        rows, others = np.triu_indices(clock.shape[1])
        self.clock_pairs = clock[:, rows] * clock[:, others]
        pair = np.zeros((clock.shape[1],) * 2, dtype=np.int64)
        pair[rows, others] = pair[others, rows] = np.arange(len(rows))
        moment = self._places(width)
        positions = pair[:, None, :, None] * (moment.max() + 1) + moment[None, :, None, :]
        self.positions = positions.reshape(self.size, self.size)

    def statistics(self, batch: Batch, engine: Engine) -> tuple[Array, Array]:
        states = max(256, _PIECE_ENTRIES // (len(batch.slope) * self.entries))
        distinct, gradient = mean_over(batch, self._sums, engine, states, self.size)
        return distinct.take(ops.like(self.positions, distinct)), gradient.ravel()

    def _sums(self, piece: Batch) -> Sums:
        second, first = self._of_each_row(*(cast(x, "float64") for x in piece.samples))
        pairs, clock = (ops.like(x, first)[piece.steps] for x in (self.clock_pairs, self.clock))
        return pairs.T @ second, clock.T @ first

    def _places(self, width: int) -> np.ndarray:
        """Where `_of_each_row` has the moment of each two products."""
        return np.arange(width**2).reshape(width, width)

    def _of_each_row(self, variables: Array, curvature: Array, slope: Array) -> tuple[Array, Array]:
        products = [self.products(own) for own in variables]
        second, first = 0, 0
        for own, weights, pull in zip(products, curvature, slope):
            mixed = weights[0] * products[0]
            for weight, other in zip(weights[1:], products[1:]):
                mixed += weight * other
            second, first = second + _over_lanes(own, mixed), first + _over_lanes(own, pull[None])
        return second, first


class PowerMoments(Moments):
    """For one option, and every product of powers."""

    def __init__(
        self, clock: np.ndarray, products: Callable[[Array], Array], degrees: tuple[int, ...]
    ) -> None:
        self.degrees, self.spans = degrees, tuple(2 * degree - 1 for degree in degrees)
        super().__init__(clock, products, math.prod(degrees))
        self.entries = 2 * math.isqrt(math.prod(self.spans))

    def _places(self, width: int) -> np.ndarray:
        exponents = np.indices(self.degrees).reshape(len(self.degrees), -1)
        moment = np.asarray(np.ravel_multi_index(tuple(exponents), self.spans))
        return moment[:, None] + moment

    def _of_each_row(self, variables: Array, curvature: Array, slope: Array) -> tuple[Array, Array]:
        (x,), half = variables, len(self.degrees) // 2

        def summed(weight: Array, degrees: tuple[int, ...]) -> Array:
            ones = library_of(weight).ones_like(weight)
            return _over_lanes(
                monomials(weight, x[:half], degrees[:half]), monomials(ones, x[half:], degrees[half:])
            )

        return summed(curvature[0, 0], self.spans), summed(slope[0], self.degrees)


def _over_lanes(left: Array, right: Array) -> Array:
    """[L, H, N] and [R, H, N] → [H, L·R]."""
    products = left.swapaxes(0, 1) @ library_of(right).moveaxis(right, 0, -1)
    return products.reshape(len(products), -1)
