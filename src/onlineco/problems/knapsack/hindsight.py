"""The 0/1 knapsack, for someone who sees every item in advance, in bounded time."""

import numpy as np

from onlineco.kit import Bound

from .items import spent_units

_MAX_WORK = 3_000_000  # partial solutions for one run: a few tenths of a second
_SLACK = 1e-12  # keeps rounding in a bound from fixing an item wrongly


def best_subset(
    sizes: np.ndarray, values: np.ndarray, budget: float, effort: float = 1.0
) -> tuple[float, float]:
    """A total value that can be had, and one that cannot be beaten. They are equal unless effort ran out."""
    sizes, room = spent_units(sizes, budget)
    useful = (sizes <= room) & (values > 0)
    sizes, values = sizes[useful], values[useful]
    order = np.argsort(-values / np.maximum(sizes, 1e-9), kind="stable")
    sizes, values = sizes[order], values[order]
    greedy = np.cumsum(sizes) <= room
    if greedy.all():
        return float(values.sum()), float(values.sum())

    # At the price of the first item that does not fit, going against greed costs an item's margin.
    price = values[greedy.sum()] / sizes[greedy.sum()]
    margins = np.abs(values - price * sizes)
    spare, best = room - sizes[greedy].sum(), float(values[greedy].sum())
    bound = best + price * spare
    changes = np.where(greedy, -1, 1) * np.array([sizes, values])

    # Changes to the greedy choice, cheapest first, go into two lists in turn. These meet in the middle.
    lists, base, work = [np.zeros((3, 1)), np.zeros((3, 1))], best, 0
    for count, item in enumerate(np.argsort(margins, kind="stable")):
        allowance = bound * (1 + _SLACK) - best
        if margins[item] > allowance or best >= bound:
            break
        if work > _MAX_WORK * effort + 1000:
            return best, float(bound)
        old = lists[count % 2]
        both = np.hstack([old, old + np.append(changes[:, item], margins[item])[:, None]])
        lists[count % 2] = _undominated(both[:, both[2] <= allowance])
        partner = np.searchsorted(lists[1][0], spare - lists[0][0], side="right") - 1
        best = max(best, base + float((lists[0][1] + lists[1][1, partner])[partner >= 0].max()))
        work += lists[0].shape[1] + lists[1].shape[1] + 100
    return best, best


def _undominated(solutions: np.ndarray) -> np.ndarray:
    """Columns of (size, value, ...) by rising size, each worth more than all before it."""
    solutions = solutions[:, np.argsort(solutions[0], kind="stable")]
    return solutions[:, np.append(True, solutions[1, 1:] > np.maximum.accumulate(solutions[1])[:-1])]


def offline_value(sizes: np.ndarray, values: np.ndarray, budget: float, effort: float = 1.0) -> float:
    reached, bound = best_subset(sizes, values, budget, effort)
    return reached if reached == bound else Bound(bound)
