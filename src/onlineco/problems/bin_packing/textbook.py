"""The textbook rules on true sizes, for runs that the policy's levels would round. All are in exact units."""

from collections.abc import Callable

import numpy as np

Choice = Callable[[np.ndarray, int, int], int | None]


def bins_used(choose: Choice, sizes: list[int], room: int) -> int:
    loads, count = np.zeros(len(sizes), dtype=np.int64), 0
    for size in sizes:
        chosen = choose(loads[:count], size, room)
        if chosen is None:
            chosen, count = count, count + 1
        loads[chosen] += size
    return count


def first_fit(loads: np.ndarray, size: int, room: int) -> int | None:
    fitting = np.flatnonzero(loads <= room - size)
    return int(fitting[0]) if len(fitting) else None


def best_fit(loads: np.ndarray, size: int, room: int) -> int | None:
    fitting = np.flatnonzero(loads <= room - size)
    return int(fitting[loads[fitting].argmax()]) if len(fitting) else None


def sum_of_squares(loads: np.ndarray, size: int, room: int) -> int | None:
    """Keeps the sum of the squared counts of bins at each load least. Ties go to the fullest bin."""
    distinct, counts = np.unique(np.append(0, loads[loads < room]), return_counts=True)
    here = np.flatnonzero(distinct <= room - size)
    after = distinct[here] + size
    there = np.searchsorted(distinct, after).clip(max=len(distinct) - 1)
    growth = np.where(after < room, 2 * counts[there] * (distinct[there] == after) + 1, 0)
    growth += np.where(here > 0, 1 - 2 * counts[here], 0)
    load = distinct[here[growth == growth.min()].max(initial=0)] if len(here) else 0
    return int(np.argmax(loads == load)) if load else None


RULES: dict[str, Choice] = {"Best Fit": best_fit, "First Fit": first_fit, "Sum of Squares": sum_of_squares}
