"""Where a knapsack's items come from: two independent histograms (App. D.2), or a table's rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from onlineco import ops
from onlineco.contract.problem import Draw
from onlineco.ops import Lanes

MAX_BINS = 1000
_FEW_BINS = 32  # up to here, comparing with every edge beats a search that reads a table per lane
_QUADRATURE_POINTS = 100_000


class Histogram:
    """Equal bins on [0, 1], with chances proportional to the weights."""

    def __init__(self, weights: Sequence[float]) -> None:
        self.chances = np.array([1.0] if len(set(weights)) == 1 else weights) / max(weights)
        self.chances /= self.chances.sum()
        self.edges = np.append(0, np.cumsum(self.chances))
        self.edges[np.flatnonzero(self.chances)[-1] + 1 :] = 1

    def draw(self, draw: Draw) -> Lanes:
        bins, u = len(self.chances), draw()
        if bins == 1:
            return u
        if bins <= _FEW_BINS:
            index = sum(u >= edge for edge in self.edges[1:-1].tolist())
        else:
            index = 0 * (u < 0)
            for power in reversed(range(bins.bit_length())):
                index = index + 2**power * (u >= ops.lookup(self.edges, index + 2**power))
        return (index + draw()) / bins

    def points(self) -> tuple[np.ndarray, np.ndarray]:
        """Many evenly spaced values and their chances, which stand for the density in a sum."""
        per_bin = _QUADRATURE_POINTS // len(self.chances)
        chances = np.repeat(self.chances / per_bin, per_bin)
        return (np.arange(len(chances)) + 0.5) / len(chances), chances


@dataclass(frozen=True)
class IndependentItems:
    sizes: Histogram
    values: Histogram

    largest = (1.0, 1.0)
    whole_sizes = False

    def draw(self, draw: Draw) -> tuple[Lanes, Lanes]:
        return self.sizes.draw(draw), self.values.draw(draw)

    @cached_property
    def means(self) -> tuple[float, float]:
        return float(np.dot(*self.sizes.points())), float(np.dot(*self.values.points()))

    def on_grid(self, spacing: tuple[float, float], shape: tuple[int, int]) -> np.ndarray:
        """The chance of each (size, value) node. Rounding keeps the means; the last nodes take all beyond."""
        marginals: list[Any] = []
        for histogram, step, count in zip((self.sizes, self.values), spacing, shape):
            x, chances = histogram.points()
            marginals.append(sum(np.bincount(i, chances * w, count) for i, w in _neighbours(x / step, count)))
        return np.outer(*marginals)

    def fingerprint(self) -> bytes:
        return self.sizes.chances.tobytes() + b"/" + self.values.chances.tobytes()


@dataclass(frozen=True)
class TableItems:
    """Whole rows are drawn, since real sizes and values are correlated."""

    rows: np.ndarray

    def draw(self, draw: Draw) -> tuple[Lanes, Lanes]:
        row = ops.floor(draw() * len(self.rows))
        return ops.lookup(self.rows, row, 0), ops.lookup(self.rows, row, 1)

    @property
    def means(self) -> tuple[float, float]:
        return tuple(self.rows.mean(axis=0).tolist())

    @property
    def largest(self) -> tuple[float, float]:
        return tuple(self.rows.max(axis=0).tolist())

    @property
    def whole_sizes(self) -> bool:
        return bool((self.rows[:, 0] % 1 == 0).all())

    def on_grid(self, spacing: tuple[float, float], shape: tuple[int, int]) -> np.ndarray:
        chances = np.zeros(shape)
        for i, size_share in _neighbours(self.rows[:, 0] / spacing[0], shape[0]):
            for j, value_share in _neighbours(self.rows[:, 1] / spacing[1], shape[1]):
                np.add.at(chances, (i, j), size_share * value_share / len(self.rows))
        return chances

    def fingerprint(self) -> bytes:
        return self.rows.tobytes()


Items = IndependentItems | TableItems


def _neighbours(position: np.ndarray, count: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """The two nodes around each position, with the shares that keep its mean."""
    position = position.clip(0, count - 1)
    below = position.astype(np.int64).clip(max=count - 2)
    return [(below, below + 1 - position), (below + 1, position - below)]
