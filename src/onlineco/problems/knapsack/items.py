"""Where a knapsack's items come from: two independent histograms (App. D.2), or a table's rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from onlineco import ops
from onlineco.kit import (
    Draw,
    amount_scale,
    in_units,
)
from onlineco.ops import Lanes

MAX_BINS = 1000
_FEW_BINS = 32  # up to here, comparing with every edge beats a search that reads a table per lane


class Item(NamedTuple):
    size: Lanes
    value: Lanes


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

    @property
    def mean(self) -> float:
        return float(self.chances @ (np.arange(len(self.chances)) + 0.5)) / len(self.chances)

    def on_grid(self, spacing: float, count: int, rounding: Literal["up", "down", "mean"]) -> np.ndarray:
        """The chance of each multiple of `spacing`, where the last takes all beyond. "mean" keeps
        the mean.
        """
        x, bins = np.arange(count) * spacing, len(self.chances)
        below = np.interp(x, np.arange(bins + 1) / bins, self.edges)
        if rounding == "mean":  # the distribution function's mean over each cell
            index = np.minimum(x * bins, bins).astype(np.int64)
            whole_bins = np.append(0, np.cumsum(self.edges[1:] + self.edges[:-1])) / (2 * bins)
            integral = whole_bins[index] + (x - index / bins) * (self.edges[index] + below) / 2
            below = np.diff(integral) / spacing
        else:
            below = below[:-1] if rounding == "up" else below[1:]
        return np.diff(below, prepend=0, append=1).clip(0)


@dataclass(frozen=True)
class IndependentItems:
    sizes: Histogram
    values: Histogram

    largest = (1.0, 1.0)

    def draw(self, draw: Draw) -> Item:
        return Item(self.sizes.draw(draw), self.values.draw(draw))

    def fingerprint(self) -> bytes:
        return self.sizes.chances.tobytes() + b"/" + self.values.chances.tobytes()


@dataclass(frozen=True)
class TableItems:
    """Whole rows are drawn, since real sizes and values are correlated."""

    rows: np.ndarray

    def draw(self, draw: Draw) -> Item:
        row = ops.floor(draw() * len(self.rows))
        return Item(ops.lookup(self.rows, row, 0), ops.lookup(self.rows, row, 1))

    @property
    def largest(self) -> tuple[float, float]:
        return tuple(self.rows.max(axis=0).tolist())

    def fingerprint(self) -> bytes:
        return self.rows.tobytes()


Items = IndependentItems | TableItems


def spent_units(sizes: Any, budget: float) -> tuple[Any, float]:
    """Sizes and their budget as whole numbers, in the arithmetic of `ops.add_amount`."""
    scale = amount_scale(budget)
    return in_units(sizes, scale, "up"), float(in_units(budget, scale, "down"))


def gained_units(values: Any, target: float) -> tuple[Any, float]:
    scale = amount_scale(target)
    return in_units(values, scale, "down"), float(in_units(target, scale, "up"))


def share(part: Lanes, whole: Lanes) -> Lanes:
    return ops.minimum(part / ops.maximum(whole, 1e-7), 1.0)


def balance(a: Lanes, b: Lanes) -> Lanes:
    """The ratio a / b, pressed into [−1, 1] with 0 for equality."""
    return (a - b) / (ops.maximum(a, 0.0) + ops.maximum(b, 0.0) + 1e-6)
