"""Sizes and loads as whole levels, and the count of bins at each."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from onlineco import kit, ops
from onlineco.ops import Lanes

MAX_LEVELS = 1000
_NOWHERE = -1  # an index at which `set` changes nothing


class Item(NamedTuple):
    size: Lanes  # in levels


class Bins(NamedTuple):
    """The list lets a policy pass over the many levels that have no bin."""

    counts: ops.Array  # of the bins at each level, neither empty nor full
    listed: ops.Array  # level 0, then in any order those that have a bin with room for an item
    places: ops.Array  # of each level in that list
    length: Lanes  # of that list

    def without_one_at(self, level: Lanes) -> "Bins":
        """If that was the level's last bin, the list's last level takes its place."""
        is_emptied = (level > 0) & (self.counts[level] == 1)
        last, place = self.listed[self.length - 1], self.places[level]
        return Bins(
            self.counts.add(level, ops.where(level > 0, -1, 0)),
            self.listed.set(ops.where(is_emptied, place, _NOWHERE), last),
            self.places.set(ops.where(is_emptied, last, _NOWHERE), place),
            self.length - is_emptied,
        )

    def with_one_at(self, level: Lanes, is_counted: Lanes, has_room: Lanes) -> "Bins":
        is_new = has_room & (self.counts[level] == 0)
        return Bins(
            self.counts.add(level, ops.where(is_counted, 1, 0)),
            self.listed.set(ops.where(is_new, self.length, _NOWHERE), level),
            self.places.set(ops.where(is_new, level, _NOWHERE), self.length),
            self.length + is_new,
        )


class Sizes(NamedTuple):
    """Those that can arrive, in the user's units."""

    sizes: np.ndarray
    weights: np.ndarray


def given_sizes(
    rows: np.ndarray | None, sizes: Sequence[float] | None, weights: Sequence[float] | None
) -> Sizes | None:
    """None if they are uniform."""
    if rows is not None:
        return Sizes(*np.unique(rows[:, 0], return_counts=True))
    if sizes is None and weights is None:
        return None
    chances = np.array(weights or np.ones(len(sizes or ())), dtype=np.float64)
    amounts = np.array(sizes or range(1, len(chances) + 1), dtype=np.float64)
    return Sizes(amounts[chances > 0], chances[chances > 0])


@dataclass(frozen=True, eq=False)
class Ruler:
    """Between the user's units and levels. In between are the exact units of `ops.add_amount`."""

    capacity: float
    given: Sizes | None
    min_size: float | None
    max_size: float | None
    resolution: float | None

    @cached_property
    def room(self) -> int:
        """Of an empty bin, in exact units."""
        return int(kit.in_units(self.capacity, kit.amount_scale(self.capacity), "down"))

    @cached_property
    def step(self) -> int:
        """A level, in exact units. If the sizes share no step that is coarse enough, it is a round one."""
        if self.resolution:
            amounts = [self.resolution]
        elif self.given:
            amounts = self.given.sizes.tolist()
        else:
            finest = 1 if self.capacity >= 2 else self.capacity / 100
            amounts = [x for x in (self.min_size, self.max_size, self.capacity, finest) if x]
        shared = int(np.gcd.reduce(self.in_units(amounts).astype(np.int64)))
        round_steps = (digit * 10**power for power, digit in itertools.product(range(16), (1, 2, 5)))
        return next(step for step in (shared, *round_steps) if step and self.room // step <= MAX_LEVELS)

    @cached_property
    def levels(self) -> int:
        return max(1, self.room // self.step)

    @cached_property
    def smallest(self) -> int:
        """That a policy expects, in levels. It forgets a bin with less room."""
        return int(self.in_levels(self.min_size)) if self.min_size else self.least_drawn

    @cached_property
    def least_drawn(self) -> int:
        """In levels. It is below `smallest` only on a table that a policy was not trained on."""
        return int(self.in_levels(self.given.sizes.min() if self.given else self.min_size or 0))

    @cached_property
    def items(self) -> kit.Categories:
        """Over the sizes in levels, from the least."""
        if self.given:
            return kit.Categories(
                np.bincount(self.in_levels(self.given.sizes) - self.least_drawn, self.given.weights)
            )
        return kit.Categories(np.ones(self.in_levels(self.max_size or self.capacity) - self.least_drawn + 1))

    def in_units(self, sizes: Any) -> Any:
        return kit.in_units(np.asarray(sizes), kit.amount_scale(self.capacity), "up")

    def in_levels(self, sizes: Any) -> Any:
        """Rounded up. An item that needs more than the last whole level has a bin to itself."""
        return np.clip(-(-self.in_units(sizes) // self.step), 1, self.levels).astype(np.int64)

    def real(self, levels: Any) -> Any:
        return levels * self.step / kit.amount_scale(self.capacity)
