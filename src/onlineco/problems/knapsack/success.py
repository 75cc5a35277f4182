"""OKD's best chance of success, by a dynamic programme over (step, budget left, target left)."""

from collections.abc import Iterator

import numba
import numpy as np

from onlineco import ops
from onlineco.contract.problem import Optimum
from onlineco.core import cache
from onlineco.core.rules import Deterministic, Rule, Values
from onlineco.ops import Lanes
from onlineco.problems.knapsack.items import Items
from onlineco.problems.knapsack.total_value import Axis

_MAX_WORK = 4e10  # steps × states × items on the grid
_MAX_POLICY_ENTRIES = 3e7
_RESOLUTIONS = (96, 64, 48, 40, 32, 28, 24, 20, 16, 14, 12, 10)
_SETTLED = 1e-6  # a chance this close to 0 or 1 is left as it is


def success_optimum(items: Items, n: int, budget: float, target: float) -> Optimum | None:
    """Two grids, extrapolated to a spacing of 0 from an error that is quadratic in it.

    The error estimate is the size of that correction. None if no fine enough grid is affordable.
    """

    def grid(resolution: float) -> list[Axis]:
        return [Axis.of(*each, resolution) for each in zip((budget, target), items.means, items.largest)]

    for resolution in _RESOLUTIONS:
        fine, coarse = grid(resolution), grid(resolution / 2)
        work = n * np.prod([float(axis.nodes) * axis.item_nodes for axis in fine])
        if work <= _MAX_WORK and max(n, 4) * coarse[0].nodes * coarse[1].nodes <= _MAX_POLICY_ENTRIES:
            break
    else:
        return None

    def values() -> list[float]:
        return [
            [float(table[-1, -1]) for table in _backwards(items, n, *axes)][-1] for axes in (fine, coarse)
        ]

    on_fine, on_coarse = cache.remember(
        "okd-1", items.fingerprint() + repr((n, fine, coarse)).encode(), values
    )
    return Optimum(
        value=min(max(on_fine + (on_fine - on_coarse) / 3, 0.0), 1.0),
        error=abs(on_fine - on_coarse) / 3,
        method="discretised dynamic programme",
        policy=lambda: _policy(items, n, budget, target, *coarse),
    )


def _backwards(items: Items, n: int, sizes: Axis, values: Axis) -> Iterator[np.ndarray]:
    """The chance of success from each (budget, target) node with 0, 1, ..., n items to come."""
    shape = sizes.item_nodes, values.item_nodes
    chances = items.on_grid((sizes.spacing, values.spacing), shape).astype(np.float32)
    # The first columns stand for a target that is already reached.
    table = np.zeros((sizes.nodes, values.item_nodes + values.nodes), dtype=np.float32)
    table[:, : values.item_nodes] = 1
    yield table[:, values.item_nodes :]
    for _ in range(n):
        table = _one_more_item(table, chances)
        yield table[:, values.item_nodes :]


@numba.njit(cache=True, fastmath=True)
def _one_more_item(table: np.ndarray, chances: np.ndarray) -> np.ndarray:
    reach = chances.shape[1]
    result = table.copy()
    for left in range(len(table)):
        low = max(reach, (table[left] > 1 - _SETTLED).sum())
        high = min(table.shape[1], (table[left] > _SETTLED).sum() + reach)
        rejected = table[left, low:high]
        gain = np.zeros(len(rejected), dtype=np.float32)
        for size in range(min(left + 1, len(chances))):
            for value in range(reach):
                chance, accepted = chances[size, value], table[left - size, low - value : high - value]
                if chance > 0:
                    for k in range(len(gain)):
                        gain[k] += chance * max(accepted[k] - rejected[k], np.float32(0))
        for k in range(len(gain)):
            result[left, low + k] += gain[k]
    return result


def _policy(items: Items, n: int, budget: float, target: float, sizes: Axis, values: Axis) -> Rule:
    tables = np.empty((n, sizes.nodes, values.nodes), dtype=np.float32)
    for to_come, table in enumerate(_backwards(items, n - 1, sizes, values)):
        tables[n - 1 - to_come] = table
    flat = tables.ravel()

    def chance(t: Lanes, left: Lanes, needed: Lanes) -> Lanes:
        (row, down), (column, across) = sizes.locate(left), values.locate(needed)
        corner = (t * sizes.nodes + row) * values.nodes + column
        return sum(
            row_share * column_share * ops.lookup(flat, corner + i * values.nodes + j)
            for i, row_share in enumerate((1 - down, down))
            for j, column_share in enumerate((1 - across, across))
        )

    def decide(t: Lanes, state: Values, arrival: Values) -> Lanes:
        left, needed, (size, value) = budget - state[0], target - state[1], arrival
        better = chance(t, left - size, needed - value) > chance(t, left, needed)
        return (size <= left) & ((value >= needed) | better)

    return Deterministic(decide)
