"""Bin packing's real inputs, tables, smaller versions and bounds."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from onlineco import kit
from onlineco.kit import Values

from . import files
from .levels import Bins

Choice = Callable[[np.ndarray, int, int], int | None]


class Inputs(kit.Inputs):
    non_negative = ("size",)
    distribution_keys = ("sizes", "size_weights", "min_size", "max_size")

    def perceive(self, memory: Any, values: tuple[float, ...]) -> tuple[Any, Values]:
        size, *_ = values
        if size > self.problem.capacity:
            raise kit.UserError(f"size must be at most the capacity, {self.problem.capacity:g}, not {size:g}")
        return memory, (int(self.problem.ruler.in_levels(size)),)

    def answer(self, memory: Any, arrival: Values, option: int) -> tuple[Any, int]:
        """The first bin at that level. The memory is every bin's level."""
        size, *_ = arrival
        loads = memory or []
        if option <= 0 and 0 not in loads:
            loads.append(0)
        number = loads.index(max(option, 0))
        loads[number] += size
        return loads, number

    def caveats(self) -> list[str]:
        ruler = self.problem.ruler
        if not ruler.given or not (ruler.in_units(ruler.given.sizes) % ruler.step).any():
            return []
        return [
            f"Sizes are rounded up to multiples of {ruler.real(1):g}, except for the textbook rules "
            "in a replay; see env.resolution."
        ]


class Table(kit.Table):
    def with_rows(self, rows: np.ndarray, trained: bool = False) -> Any:
        resolution = self.problem.ruler.real(1) if trained else self.problem.resolution
        fitted = replace(
            self.problem, rows=rows, resolution=resolution, **dict.fromkeys(Inputs.distribution_keys)
        )
        # A saved policy has no rows, and must find the same levels without them.
        smallest = (self.problem if trained else fitted).ruler.smallest
        return replace(fitted, resolution=fitted.ruler.real(1), min_size=fitted.ruler.real(smallest))

    def replay(self, windows: np.ndarray) -> Values:
        return (self.problem.ruler.in_levels(windows[..., 0]),)

    def simple_totals(self, runs: Sequence[np.ndarray]) -> dict[str, np.ndarray]:
        ruler = self.problem.ruler
        units = [ruler.in_units(run[:, 0]).astype(np.int64) for run in runs]
        sizes = np.concatenate(units)
        if not (
            ruler.room % ruler.step or (sizes % ruler.step).any() or sizes.min() < ruler.smallest * ruler.step
        ):
            return {}  # the levels lose nothing
        return {
            name: np.array([-float(bins_used(rule, run.tolist(), ruler.room)) for run in units])
            for name, rule in RULES.items()
        }

    def read_runs(self, path: Path) -> tuple[Any, np.ndarray] | None:
        runs = files.read_runs(path, self.problem.capacity)
        return None if runs is None else (replace(self.problem, n=runs.shape[1]), runs.reshape(-1, 1))

    def remarks(
        self, windows: np.ndarray, totals: dict[str, np.ndarray], options: dict[str, np.ndarray]
    ) -> list[str]:
        for sizes, levels, total in zip(windows[..., 0], options["learned"].tolist(), totals["learned"]):
            self._check_explicit_bins(sizes, levels, count=-total)
        least = sum(_fewest_bins(self.problem, window) for window in windows)
        excess = ", ".join(
            f"{name} {-own.sum() / least - 1:.2%}" for name, own in totals.items() if "drawing" not in name
        )
        return [
            f"Bins in excess of the sizes' total: {excess}. The policy's explicit bins were checked, "
            "and none is overfull."
        ]

    def _check_explicit_bins(self, sizes: np.ndarray, levels: list[int], count: float) -> None:
        """Puts the items into numbered bins, by their real sizes."""
        ruler, inputs, loads = self.problem.ruler, Inputs(self.problem), np.zeros(len(sizes))
        memory: Any = None
        for units, in_levels, level in zip(ruler.in_units(sizes), ruler.in_levels(sizes).tolist(), levels):
            memory, number = inputs.answer(memory, (in_levels,), level)
            loads[number] += units
        if loads.max() > ruler.room or len(memory) != count:
            raise RuntimeError("the explicit bins do not bear out the count of levels")


class Answers(kit.Answers):
    def upper_bound(self) -> kit.Optimum | None:
        problem, ruler = self.problem, self.problem.ruler
        sizes, weights = ruler.given or (ruler.real(ruler.least_drawn + np.arange(ruler.items.count)), None)
        bins = problem.n * float(np.average(sizes, weights=weights)) / problem.capacity
        return kit.Optimum(-bins, 0.0, "no room is wasted")

    def hindsight(self, window: np.ndarray, effort: float = 1.0) -> float:
        return kit.Bound(-_fewest_bins(self.problem, window))


def _fewest_bins(problem: Any, window: np.ndarray) -> int:
    """The sizes' total over the capacity, rounded up."""
    total = sum(map(int, problem.ruler.in_units(window[:, 0])))
    return -(-total // problem.ruler.room)


class Holdings(kit.Holdings):
    def terms(self) -> dict[str, Any]:
        return {"capacity": self.problem.capacity, "resolution": self.problem.ruler.real(1)}

    def checked(self, state: Any, memory: Any) -> Any:
        """The list of levels is mended, since it depends on the smallest size that a policy expects."""
        if not isinstance(memory, list | None):
            raise kit.UserError(f"memory must be a list of each bin's level, not {memory!r:.60}")
        for level in memory or ():
            kit.check_integer("each level in memory", level, 0, self.problem.levels)
        true = self._bins(memory or [], state.listed[: int(state.length)])
        if state.counts != true.counts:
            raise kit.UserError("counts must be those of the levels in memory")
        length = true.length
        is_sound = (state.length, state.listed[:length]) == (length, true.listed[:length]) and all(
            state.places[level] == true.places[level] for level in true.listed[:length]
        )
        return state if is_sound else true

    def without(self, state: Any, memory: Any, taken: Any) -> tuple[Any, Any]:
        """A bin that is emptied keeps its number, and is the next to be opened."""
        (size,), loads = taken.arrival, memory or []
        if taken.answer < len(loads):
            loads[taken.answer] = max(loads[taken.answer] - size, 0)
        return self._bins(loads, state.listed[: state.length]), loads

    def _bins(self, loads: list[int], order: list[int]) -> Bins:
        """Levels keep their `order` in the list, which breaks ties."""
        levels, counted = self.problem.levels, Counter(loads)
        counts = [counted[level] if 0 < level < levels else 0 for level in range(levels + 1)]
        roomy = [x for x in range(levels + 1 - self.problem.ruler.smallest) if counts[x]]
        ranks = {level: rank for rank, level in enumerate(order)}
        listed = [0, *sorted(roomy, key=lambda level: ranks.get(level, len(order)))]
        places = [0] * (levels + 1)
        for place, level in enumerate(listed):
            places[level] = place
        return Bins(counts, listed + [0] * (levels + 1 - len(listed)), places, len(listed))  # type: ignore[arg-type]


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
