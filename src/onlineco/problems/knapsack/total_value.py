"""The best expected total value of a knapsack: online, by dynamic programming, and in hindsight."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.optimize import Bounds, LinearConstraint, milp

from onlineco import ops
from onlineco.contract.problem import Optimum
from onlineco.core import cache
from onlineco.core.rules import Deterministic, Rule, Values
from onlineco.ops import Lanes
from onlineco.problems.knapsack.items import Items

_MAX_WORK = 1e8  # steps × budget nodes × size nodes
_VALUE_NODES = 4096


class Axis(NamedTuple):
    """Node j stands for (j + offset) · spacing of what is left; the last node is the starting amount.

    With an offset of ½, an item rounded to k spacings fits exactly when k ≤ j.
    """

    spacing: float
    nodes: int
    item_nodes: int
    offset: float = 0.5

    @classmethod
    def of(cls, total: float, mean: float, largest: float, resolution: float) -> "Axis":
        """`resolution` cells for twice the mean item, and at least that many in all."""
        cells = round(resolution * max(1, total / (2 * mean)))
        spacing = total / (cells + 0.5)
        return cls(spacing, cells + 1, min(math.ceil(largest / spacing), cells + 1) + 1)

    def locate(self, left: Lanes) -> tuple[Lanes, Lanes]:
        """The node below `left`, and the way from it to the next."""
        position = left / self.spacing - self.offset
        node = ops.floor(ops.minimum(ops.maximum(position, 0.0), self.nodes - 1.5))
        return node, position - node


def total_value_optimum(items: Items, n: int, budget: float) -> Optimum | None:
    """Whole sizes need no grid. Otherwise the error is the change from a grid half as fine."""
    whole = Axis(1.0, int(budget) + 1, int(min(items.largest[0], budget + 1)) + 1, 0.0)
    if items.whole_sizes and budget >= 1 and _work(n, whole) <= _MAX_WORK:
        axes, method = [whole], "dynamic programme on whole sizes"
    else:
        pairs = (
            [Axis.of(budget, items.means[0], items.largest[0], r) for r in (resolution, resolution / 2)]
            for resolution in (256, 128, 64, 32, 16)
        )
        axes = next((pair for pair in pairs if _work(n, pair[0]) <= _MAX_WORK), [])
        method = "discretised dynamic programme"
    if not axes:
        return None

    def values() -> list[float]:
        return [[table[-1] for table in _backwards(items, n, axis)][-1] for axis in axes]

    found = cache.remember("knapsack-1", items.fingerprint() + repr((n, axes)).encode(), values)
    return Optimum(found[0], abs(found[0] - found[-1]), method, lambda: _policy(items, n, budget, axes[0]))


def _work(n: int, axis: Axis) -> float:
    return max(n, 10) * axis.nodes * axis.item_nodes


def _backwards(items: Items, n: int, axis: Axis) -> Iterator[np.ndarray]:
    """The value of each budget node with 0, 1, ..., n items to come."""
    spacing = items.largest[1] / (_VALUE_NODES - 1)
    chances = items.on_grid((axis.spacing, spacing), (axis.item_nodes, _VALUE_NODES))
    # surplus[a, c] = E[(value − c·spacing)⁺; size = a], which is linear between the nodes.
    above = chances[:, :0:-1].cumsum(axis=1)
    surplus = np.pad(spacing * above.cumsum(axis=1)[:, ::-1], ((0, 0), (0, 2)))
    sizes = np.arange(axis.item_nodes)
    after = np.arange(axis.nodes)[:, None] - sizes
    table = np.zeros(axis.nodes)
    yield table
    for _ in range(n):
        price = np.where(after >= 0, (table[:, None] - table[after.clip(0)]) / spacing, np.inf)
        price = price.clip(0, _VALUE_NODES - 1)
        node = price.astype(np.int64)
        share = price - node
        table = table + ((1 - share) * surplus[sizes, node] + share * surplus[sizes, node + 1]).sum(axis=1)
        yield table


def _policy(items: Items, n: int, budget: float, axis: Axis) -> Rule:
    table = np.concatenate(list(_backwards(items, n - 1, axis))[::-1], dtype=np.float32)

    def worth(t: Lanes, left: Lanes) -> Lanes:
        node, share = axis.locate(left)
        below, above = (ops.lookup(table, t * axis.nodes + node + k) for k in (0, 1))
        return below + share * (above - below)

    def decide(t: Lanes, state: Values, arrival: Values) -> Lanes:
        left, (size, value) = (budget if axis.offset else math.floor(budget)) - state[0], arrival
        return (size <= left) & (value + worth(t, left - size) >= worth(t, left))

    return Deterministic(decide)


def offline_value(sizes: np.ndarray, values: np.ndarray, budget: float) -> float:
    """The 0/1 knapsack's optimum, to within a millionth."""
    if sizes.sum() <= budget or not values.any():
        return float(values.sum())
    result = milp(
        -values / values.max(),
        constraints=LinearConstraint(sizes / budget, ub=1),
        integrality=np.ones(len(sizes)),
        bounds=Bounds(0, 1),
        options={"mip_rel_gap": 1e-6},
    )
    return float(values[result.x > 0.5].sum())
