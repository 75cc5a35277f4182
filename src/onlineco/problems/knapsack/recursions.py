"""The two Bellman recursions, for items whose sizes are whole cells. Each yields a table per item to come."""

import functools
from collections.abc import Callable, Iterator

import numpy as np

from onlineco.kit import njit


def total_values(
    sizes: np.ndarray, values: np.ndarray, chances: np.ndarray, cells: int, n: int
) -> Iterator[np.ndarray]:
    """The best expected total for 0 to `cells` of room, with 0, 1, ..., n items to come."""
    order = np.lexsort((values, sizes))
    starts = np.flatnonzero(np.diff(sizes[order], prepend=-1))
    classes = [
        (int(sizes[rows[0]]), values[rows], _tail_sums(chances[rows]), _tail_sums((chances * values)[rows]))
        for rows in np.split(order, starts[1:])
        if len(rows) and sizes[rows[0]] <= cells
    ]
    table = np.zeros(cells + 1)
    yield table
    for _ in range(n):
        later, table = table, table.copy()
        for size, ascending, chance_above, value_above in classes:
            price = later[size:] - later[: cells + 1 - size]
            first = np.searchsorted(ascending, price)
            table[size:] += value_above[first] - price * chance_above[first]
        yield table


def _tail_sums(x: np.ndarray) -> np.ndarray:
    return np.append(np.cumsum(x[::-1])[::-1], 0)


def success_chances(
    sizes: np.ndarray,
    values: np.ndarray,
    chances: np.ndarray,
    shape: tuple[int, int],
    n: int,
    settled: float = 0.0,
) -> Iterator[np.ndarray]:
    """The best chance of success, with 0, 1, ..., n items to come.

    Entry [i, j] has i cells of room, and needs more than j cells of value. A chance within `settled` of
    0 or 1 is left as it is.
    """
    reach = int(values.max(initial=0))
    table = np.zeros((shape[0], reach + shape[1]), dtype=chances.dtype)
    table[:, :reach] = 1  # the target is reached already
    yield table[:, reach:]
    for _ in range(n):
        table = _compiled()(table, sizes, values, chances, reach, settled)
        yield table[:, reach:]


@functools.cache
def _compiled() -> Callable[..., np.ndarray]:
    """At the first use, since Numba is slow to import."""
    return njit(fastmath=True)(_one_more_item)


def _one_more_item(
    table: np.ndarray, sizes: np.ndarray, values: np.ndarray, chances: np.ndarray, reach: int, settled: float
) -> np.ndarray:
    result, zero = table.copy(), table.dtype.type(0)
    for left in range(len(table)):
        low = max(reach, (table[left] >= 1 - settled).sum())
        high = min(table.shape[1], (table[left] > settled).sum() + reach)
        rejected = table[left, low:high]
        gain = np.zeros_like(rejected)
        for item in range(len(sizes)):
            if sizes[item] <= left:
                chance = chances[item]
                accepted = table[left - sizes[item], low - values[item] : high - values[item]]
                for k in range(len(gain)):
                    gain[k] += chance * max(accepted[k] - rejected[k], zero)
        for k in range(len(gain)):
            result[left, low + k] += gain[k]
    return result
