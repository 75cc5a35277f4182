"""Bins with the same load are alike. So the state counts the bins at each level, and an option is a level."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from onlineco import ops
from onlineco.kit import (
    Basis,
    Bound,
    Categories,
    Curves,
    Draw,
    Optimum,
    Panel,
    PolicyView,
    PriceBasis,
    SettingError,
    TableProblem,
    UserError,
    Values,
    amount_scale,
    check_integer,
    check_number,
    check_numbers,
    choices_of,
    in_units,
    knots,
)
from onlineco.ops import Lanes

from . import files
from .first_fit import FirstFit

MAX_ITEMS, MAX_LEVELS = 10_000, 1000
_LEVEL_KNOTS, _SEVERAL, _MOST_COUNTED = 21, 5, 24
_LAST_TIME_KNOT = 4  # at 240 items left; earlier decisions say too little to have prices of their own


class Bins(NamedTuple):
    counts: ops.Array  # of the bins at each level, neither empty nor full
    listed: ops.Array  # level 0, then in any order those that have a bin with room for an item
    places: ops.Array  # of each level in that list
    length: Lanes  # of that list


class Item(NamedTuple):
    size: Lanes  # in levels


@dataclass(frozen=True, kw_only=True)
class BinPacking(TableProblem):
    """Option k puts the item into a bin at level k; level 0 opens a new one.

    Sizes are a table's, or `sizes` with chances in proportion to `size_weights`. Without `sizes` those
    weights are for 1, 2, 3, ..., and with neither, sizes are uniform from `min_size` to `max_size`. A
    level is `resolution` of the user's units, by default the step that the sizes share. Sizes are
    rounded up to it.
    """

    capacity: float
    sizes: Sequence[float] | None = None
    size_weights: Sequence[float] | None = None
    min_size: float | None = None
    max_size: float | None = None
    resolution: float | None = None

    inputs = non_negative = ("size",)
    distribution_keys = ("sizes", "size_weights", "min_size", "max_size")
    shortest_warmup = 25
    fast_math = True  # levels are whole numbers

    def __post_init__(self) -> None:
        check_integer("n", self.n, 1, MAX_ITEMS)
        check_number("capacity", self.capacity, 1e-9, 1e15)
        for key in ("min_size", "max_size", "resolution"):
            if getattr(self, key) is not None:
                check_number(
                    key,
                    getattr(self, key),
                    self.capacity / MAX_LEVELS if key == "resolution" else 1e-12,
                    self.capacity,
                )
        if self.sizes is not None:
            check_numbers("sizes", self.sizes, 1e-12, self.capacity)
        if self.size_weights is not None:
            check_numbers("size_weights", self.size_weights, 0, 1e15)
            if not any(self.size_weights):
                raise SettingError("size_weights needs at least one weight above 0")
            if self.sizes is not None and len(self.sizes) != len(self.size_weights):
                raise SettingError(
                    f"size_weights has {len(self.size_weights)} entries, but sizes has {len(self.sizes)}"
                )
        if self._given is not None and self.rows is None and (self.min_size or self.max_size):
            raise SettingError("min_size and max_size have no effect beside sizes or size_weights")
        if (self.min_size or 0) > (self.max_size or self.capacity) or self.sizes == []:
            raise SettingError("sizes would be empty; min_size must not exceed max_size")
        if self._given is not None and self._given[0].max() > self.capacity:
            raise UserError(
                f"an item of size {self._given[0].max():g} does not fit a bin of capacity {self.capacity:g}"
            )

    @property
    def options(self) -> int:
        return self.levels

    @cached_property
    def levels(self) -> int:
        """That make a full bin."""
        return max(1, int(in_units(self.capacity, self._scale, "down") // self._step))

    def start(self, draw: Draw) -> Values:
        zeros = ops.array([0] * (self.levels + 1))
        return Bins(zeros, zeros, zeros, 1)

    def arrive(self, t: Lanes, state: Values, draw: Draw) -> Values:
        return Item(self._smallest + draw.categorical(self._items))

    def must_accept(self, t: Lanes, state: Values, arrival: Values) -> Lanes:
        return True

    def candidates(self, t: Lanes, state: Values, arrival: Values) -> Any:
        return state[3], state[1].inside

    def eligible(self, t: Lanes, state: Values, arrival: Values, option: Lanes = 0) -> Lanes:
        has_room = option <= self.levels - ops.maximum(arrival[0], self._smallest)
        return (option == 0) | (has_room & (state[0].inside(option) > 0))

    def observe(self, t: Lanes, state: Values, arrival: Values, option: Lanes = 0) -> Any:
        after = ops.minimum(option + arrival[0], self.levels)
        counts = (ops.minimum(state[0][level], _MOST_COUNTED) / _MOST_COUNTED for level in (option, after))
        return dict(zip(("filled", "bins here", "bins there"), (after / self.levels, *counts)))

    def step(self, state: Values, arrival: Values, option: Lanes) -> tuple[Values, Lanes, Lanes]:
        """An item that is declined, or given to a level that cannot take it, opens a new bin."""
        counts, listed, places, length = state
        level = ops.maximum(option, 0)
        level = self.eligible(0, state, arrival, level) * level
        after = level + arrival[0]

        is_emptied, last, place = (level > 0) & (counts[level] == 1), listed[length - 1], places[level]
        listed = listed.set(ops.where(is_emptied, place, -1), last)
        places = places.set(ops.where(is_emptied, last, -1), place)
        length, counts = length - is_emptied, counts.add(level, -1 * (level > 0))

        is_new = (after <= self.levels - self._smallest) & (counts[after] == 0)
        listed = listed.set(ops.where(is_new, length, -1), after)
        places = places.set(ops.where(is_new, after, -1), length)
        return (
            Bins(counts.add(after, 1 * (after < self.levels)), listed, places, length + is_new),
            -1.0 * (level == 0),
            False,
        )

    def basis(self, kind: str, degree: int | None) -> Basis:
        """A bin has a price by its level and by how many share it. Placing an item trades one for another.

        The clock counts the items left, so θ means the same at any n. Long runs meet counts that training
        seldom does, so beyond a few, all levels share one slope.
        """
        if kind != "tailored":
            return super().basis(kind, degree)
        from scipy import sparse

        count, stride = degree or _LEVEL_KNOTS, _MOST_COUNTED + 1
        by_level = knots(np.arange(1, self.levels) / self.levels * (count - 1), count)
        sharing = np.arange(stride).clip(1)
        by_count = knots(np.log(sharing) / math.log(_SEVERAL), 2)
        partly_filled = sparse.hstack(
            [sparse.kron(by_level, by_count), np.tile(sharing - 1, self.levels - 1)[:, None]]
        )
        cells = sparse.block_diag([np.zeros((stride, 0)), partly_filled, np.ones((stride, 1))], "csr")

        def terms(t: Lanes, state: Values, arrival: Values, option: Lanes) -> Values:
            counts, after = state[0], ops.minimum(option + arrival[0], self.levels)
            there, here = counts.inside(after) + 1, counts.inside(option)
            return (1.0, after * stride + ops.minimum(there, _MOST_COUNTED)), (
                -1.0,
                option * stride + ops.minimum(here, _MOST_COUNTED),
            )

        clock = (np.log1p(np.arange(self.n)[::-1] / 3) / math.log(3)).clip(max=_LAST_TIME_KNOT)
        names = [
            *(f"level knot {j}, {kind}" for j in range(count) for kind in ("one bin", "several bins")),
            "each further bin at a level",
            "a full bin",
        ]
        return PriceBasis(terms, 2, clock, cells, choices_of(self), names)

    def baselines(self) -> dict[str, Any]:
        def sum_of_squares(t: Lanes, state: Values, arrival: Values) -> Lanes:
            def score(level: Lanes) -> Lanes:
                after = level + arrival[0]
                growth = (after < self.levels) * (2 * state[0][after] + 1) + (level > 0) * (
                    1 - 2 * state[0][level]
                )
                return level - growth * (self.levels + 1)  # ties go to the fullest bin

            return choices_of(self).menu(t, state, arrival).best(score)

        return {
            "Best Fit": lambda *at: choices_of(self).menu(*at).best(lambda level: level),
            "First Fit": FirstFit(n=self.n, packing=self),
            "Sum of Squares": sum_of_squares,
        }

    def upper_bound(self) -> Optimum | None:
        sizes, weights = self._given or (self._real(self._smallest + np.arange(self._items.count)), None)
        return Optimum(
            -self.n * float(np.average(sizes, weights=weights)) / self.capacity, 0.0, "no room is wasted"
        )

    def hindsight(self, window: np.ndarray, effort: float = 1.0) -> float:
        total = sum(map(int, in_units(window[:, 0], self._scale, "up")))
        return Bound(-total // int(in_units(self.capacity, self._scale, "down")))

    def observation_bounds(self) -> list[tuple[float, float]]:
        return [(0.0, 1.0)] * 3

    def policy_picture(self, learned: PolicyView, optimal: PolicyView | None) -> list[Panel] | None:
        """What a bin is worth by its load: an item goes where it adds the most."""
        if not isinstance(learned.basis, PriceBasis) or learned.theta is None:
            return None
        loads, panels = self._real(np.arange(self.levels + 1)), list[Panel]()
        for left in sorted({min(x, self.n - 1) for x in (3, 30, 1000)}, reverse=True):
            prices = learned.basis.prices(learned.theta, self.n - 1 - left).reshape(self.levels + 1, -1)
            lines = {"the only bin with that load": prices[:, 1], "one of five": prices[:, 5]}
            panels.append(Curves(f"{left} items to come", "load", "learned price, as a logit", loads, lines))
        return panels

    def caveats(self) -> list[str]:
        if self._given is None or not (in_units(self._given[0], self._scale, "up") % self._step).any():
            return []
        return [
            f"Sizes are rounded up to multiples of {self._real(1):g}, for every rule; see env.resolution."
        ]

    def with_rows(self, rows: np.ndarray, trained: bool = False) -> Self:
        fields: dict[str, Any] = dict.fromkeys(self.distribution_keys) | {
            "resolution": self._real(1) if trained else self.resolution
        }
        fitted = replace(self, rows=rows, **fields)
        # A saved policy has no rows, and must find the same levels without them.
        return replace(fitted, resolution=fitted._real(1), min_size=fitted._real(fitted._smallest))

    def replay(self, windows: np.ndarray) -> Values:
        return (self._in_levels(windows[..., 0]),)

    def read_runs(self, path: Path) -> tuple[Self, np.ndarray] | None:
        runs = files.read_runs(path, self.capacity)
        return None if runs is None else (replace(self, n=runs.shape[1]), runs.reshape(-1, 1))

    def remarks(
        self, windows: np.ndarray, totals: dict[str, np.ndarray], options: dict[str, np.ndarray]
    ) -> list[str]:
        """Puts the policy's items into explicit bins, by their real sizes."""
        for window, levels, total in zip(windows[..., 0], options["learned"].tolist(), totals["learned"]):
            memory: Any = None
            loads = np.zeros(len(window))
            for size, in_levels, level in zip(
                in_units(window, self._scale, "up"), self._in_levels(window).tolist(), levels
            ):
                memory, number = self.answer(memory, (in_levels,), level)
                loads[number] += size
            if loads.max() > in_units(self.capacity, self._scale, "down") or len(memory) != -total:
                raise RuntimeError("the explicit bins do not bear out the count of levels")
        least = sum(map(self.hindsight, windows))
        excess = ", ".join(
            f"{name} {own.sum() / least - 1:.2%}" for name, own in totals.items() if "drawing" not in name
        )
        return [
            f"Bins in excess of the sizes' total: {excess}. The policy's explicit bins were checked, "
            "and none is overfull."
        ]

    def perceive(self, memory: Any, values: tuple[float, ...]) -> tuple[Any, Values]:
        if values[0] > self.capacity:
            raise UserError(f"size must be at most the capacity, {self.capacity:g}, not {values[0]:g}")
        return memory, (int(self._in_levels(values[0])),)

    def answer(self, memory: Any, arrival: Values, option: int) -> tuple[Any, int]:
        """The first bin at that level. The memory is every bin's level."""
        loads = memory or []
        if option <= 0:
            loads.append(0)
        number = loads.index(max(option, 0))
        loads[number] += arrival[0]
        return loads, number

    @cached_property
    def _given(self) -> tuple[np.ndarray, np.ndarray] | None:
        """The sizes that can arrive, and their weights."""
        if self.rows is not None:
            return np.unique(self.rows[:, 0], return_counts=True)
        if self.sizes is None and self.size_weights is None:
            return None
        weights = np.array(self.size_weights or np.ones(len(self.sizes or ())), dtype=np.float64)
        return np.array(self.sizes or range(1, len(weights) + 1), dtype=np.float64)[weights > 0], weights[
            weights > 0
        ]

    @property
    def _scale(self) -> float:
        return amount_scale(self.capacity)

    @cached_property
    def _step(self) -> int:
        """A level, in the units of `_scale`.

        If the sizes share no step that is coarse enough, it is a round one.
        """
        room = int(in_units(self.capacity, self._scale, "down"))
        ends = [
            x
            for x in (
                self.min_size,
                self.max_size,
                self.capacity,
                1 if self.capacity >= 2 else self.capacity / 100,
            )
            if x
        ]
        amounts = [self.resolution] if self.resolution else ends if self._given is None else self._given[0]
        shared = int(np.gcd.reduce(in_units(np.array(amounts), self._scale, "up").astype(np.int64)))
        round_steps = (digit * 10**power for power, digit in itertools.product(range(16), (1, 2, 5)))
        return next(step for step in (shared, *round_steps) if step and room // step <= MAX_LEVELS)

    def _in_levels(self, sizes: Any) -> Any:
        """An item that needs more than the last whole level has a bin to itself."""
        return np.clip(
            -(-in_units(np.asarray(sizes), self._scale, "up") // self._step), 1, self.levels
        ).astype(np.int64)

    def _real(self, levels: Any) -> Any:
        return levels * self._step / self._scale

    @cached_property
    def _smallest(self) -> int:
        return int(self._in_levels(self._given[0].min() if self._given else self.min_size or 0))

    @cached_property
    def _items(self) -> Categories:
        """Over the sizes in levels, from the smallest."""
        if self._given:
            return Categories(np.bincount(self._in_levels(self._given[0]) - self._smallest, self._given[1]))
        return Categories(np.ones(self._in_levels(self.max_size or self.capacity) - self._smallest + 1))
