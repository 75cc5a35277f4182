"""The optimum for histograms, on a grid.

On a grid that is finer than the bins, rounding that keeps the means leaves an error that is quadratic
in the spacing, and two grids show its size. A coarser grid cannot see a narrow bin, so there the error
reaches out to the results of rounding every item up and down.
"""

import math
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from onlineco import ops
from onlineco.kit import Observer, Optimum, Values, remember
from onlineco.ops import Lanes

from . import recursions
from .items import Histogram, IndependentItems

_TOTAL_WORK, _SUCCESS_WORK = 1e8, 4e10  # steps × states × items on the grid
_MAX_POLICY_ENTRIES = 3e7
_VALUE_NODES = 4096
_SETTLED = 1e-6


class Axis(NamedTuple):
    """Node j stands for (j + ½) · spacing of what is left; the last node is the starting amount.

    So an item rounded to k spacings fits exactly when k ≤ j.
    """

    spacing: float
    nodes: int
    item_nodes: int
    sees_bins: bool

    @classmethod
    def of(cls, total: float, histogram: Histogram, resolution: float) -> "Axis":
        """`resolution` cells for twice the mean item, and at least that many in all."""
        cells = round(resolution * max(1, total / (2 * histogram.mean)))
        spacing = total / (cells + 0.5)
        item_nodes = min(math.ceil(1 / spacing), cells + 1) + 1
        return cls(spacing, cells + 1, item_nodes, spacing * len(histogram.chances) < 1)

    def locate(self, left: Lanes) -> tuple[Lanes, Lanes]:
        """The node below `left`, and the way from it to the next."""
        position = left / self.spacing - 0.5
        node = ops.floor(ops.minimum(ops.maximum(position, 0.0), self.nodes - 1.5))
        return node, position - node


def _extrapolated(
    name: str, items: IndependentItems, n: int, grids: list[Any], solve: Callable[..., float]
) -> tuple[float, float]:
    """The value and its error. `solve` takes a grid, and how to round the sizes and the values."""

    def compute() -> tuple[float, float]:
        fine, coarse = (solve(grid, "mean", "mean") for grid in grids)
        value, error = fine + (fine - coarse) / 3, abs(fine - coarse) / 3
        if not all(axis.sees_bins for axis in grids[1]):
            error = max(abs(value - solve(grids[0], *each)) for each in (("up", "down"), ("down", "up")))
        return value, error + n * _SETTLED * min(1, value)

    return tuple(remember(name, items.fingerprint() + repr((n, grids)).encode(), compute))


def total_value_optimum(items: IndependentItems, n: int, budget: float) -> Optimum | None:
    for resolution in (256, 128, 64, 32, 16):
        fine, coarse = (Axis.of(budget, items.sizes, r) for r in (resolution, resolution / 2))
        if max(n, 10) * fine.nodes * fine.item_nodes <= _TOTAL_WORK:
            break
    else:
        return None

    def solve(grid: list[Axis], *rounding: Any) -> float:
        return float(deque(_total_values(items, n, grid[0], *rounding), 1)[0][-1])

    def policy() -> Observer:
        table = np.array(list(_total_values(items, n - 1, fine, "mean", "mean"))[::-1], dtype=np.float32)

        def worth(t: Lanes, left: Lanes) -> Lanes:
            node, share = fine.locate(left)
            below, above = (ops.lookup(table, t, node + k) for k in (0, 1))
            return below + share * (above - below)

        def decide(t: Lanes, state: Values, arrival: Values) -> Lanes:
            (used, *_), (size, value) = state, arrival
            left = budget - used
            return (size <= left) & (value + worth(t, left - size) >= worth(t, left))

        return decide

    return Optimum(
        *_extrapolated("knapsack-2", items, n, [[fine], [coarse]], solve),
        "discretised dynamic programme",
        policy,
    )


def _total_values(items: IndependentItems, n: int, axis: Axis, *rounding: Any) -> Iterator[np.ndarray]:
    spacing = 1 / (_VALUE_NODES - 1)
    chances = items.sizes.on_grid(axis.spacing, axis.item_nodes, rounding[0])
    # surplus[c] = E[(value − c·spacing)⁺], which is linear between the nodes.
    above = items.values.on_grid(spacing, _VALUE_NODES, rounding[1])[:0:-1].cumsum()
    surplus = np.append(spacing * above.cumsum()[::-1], 0)
    after = np.arange(axis.nodes)[:, None] - np.arange(axis.item_nodes)
    table = np.zeros(axis.nodes)
    yield table
    for _ in range(n):
        price = np.where(after >= 0, table[:, None] - table[after.clip(0)], 1)
        table = table + np.interp(price, np.linspace(0, 1, _VALUE_NODES), surplus) @ chances
        yield table


def success_optimum(items: IndependentItems, n: int, budget: float, target: float) -> Optimum | None:
    for resolution in (96, 64, 48, 40, 32, 28, 24, 20, 16, 14, 12, 10):
        fine, coarse = (
            [Axis.of(budget, items.sizes, r), Axis.of(target, items.values, r)]
            for r in (resolution, resolution / 2)
        )
        work = n * math.prod(axis.nodes * axis.item_nodes for axis in fine)
        if work <= _SUCCESS_WORK and max(n, 4) * coarse[0].nodes * coarse[1].nodes <= _MAX_POLICY_ENTRIES:
            break
    else:
        return None

    def tables(steps: int, grid: list[Axis], *rounding: Any) -> Iterator[np.ndarray]:
        axes = zip((items.sizes, items.values), grid, rounding)
        chances = np.outer(*(each.on_grid(axis.spacing, axis.item_nodes, how) for each, axis, how in axes))
        found, shape = np.array(np.nonzero(chances > 1e-15)), (grid[0].nodes, grid[1].nodes)
        return recursions.success_chances(
            found[0], found[1], chances[*found].astype(np.float32), shape, steps, _SETTLED
        )

    def policy() -> Observer:
        table = np.concatenate(list(tables(n - 1, coarse, "mean", "mean"))[::-1], dtype=float)
        sizes, values = coarse

        def chance(t: Lanes, left: Lanes, needed: Lanes) -> Lanes:
            (row, down), (column, across) = sizes.locate(left), values.locate(needed)
            return sum(
                row_share * column_share * ops.lookup(table, t * sizes.nodes + row + i, column + j)
                for i, row_share in enumerate((1 - down, down))
                for j, column_share in enumerate((1 - across, across))
            )

        def decide(t: Lanes, state: Values, arrival: Values) -> Lanes:
            (used, gained, *_), (size, value) = state, arrival
            left, needed = budget - used, target - gained
            better = chance(t, left - size, needed - value) > chance(t, left, needed)
            return (size <= left) & ((value >= needed) | better)

        return decide

    value, error = _extrapolated(
        "okd-2", items, n, [fine, coarse], lambda *grid: float(deque(tables(n, *grid), 1)[0][-1, -1])
    )
    return Optimum(min(max(value, 0.0), 1.0), abs(error), "discretised dynamic programme", policy)
