"""The optimum for a table's rows.

It is exact when the amounts share a step that is coarse enough. Otherwise they are rounded to a coarser
step, once against the player and once in their favour, and the truth lies between the two results.
"""

import itertools
import math
from collections import deque
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from onlineco import ops
from onlineco.kit import Observer, Optimum, Values, remember
from onlineco.ops import Lanes

from . import recursions
from .items import gained_units, spent_units

# Each takes a few seconds: in steps × states × distinct items, when exact and for one side of a bracket.
_TOTAL_WORK, _SUCCESS_WORK = (3e8, 6e7), (1e10, 3e9)
_CALL_COST = 1000  # of NumPy, in states
_MAX_STATES, _MAX_POLICY_ENTRIES = 1e7, 3e7
_FEWEST_CELLS = 8
_ROUNDING = 1e-12  # of float64, as a share of a result


class Axis(NamedTuple):
    """Amounts and their limit in whole units, counted in cells of `step` units."""

    amounts: np.ndarray
    limit: int
    step: int

    def cells(self, up: bool) -> np.ndarray:
        return -(-self.amounts // self.step) if up else self.amounts // self.step

    def coarser(self) -> Iterator["Axis"]:
        """Only round steps, since most of a table's amounts may lie on one."""
        for power, digits in itertools.product(range(16), (1, 2, 2.5, 4, 5)):
            if self.step < (step := int(digits * 10**power)) <= self.limit / _FEWEST_CELLS:
                yield self._replace(step=step)


def _axis(amounts: np.ndarray, limit: float, counted: np.ndarray) -> Axis:
    whole = np.minimum(amounts, limit).astype(np.int64)
    return Axis(whole, int(limit), int(np.gcd.reduce(whole[counted])) or int(limit))


def _size_axis(rows: np.ndarray, n: int, budget: float) -> tuple[np.ndarray, Axis]:
    """The rows that can fit, and their sizes. Room for more than n of the largest is of no use."""
    sizes, room = spent_units(rows[:, 0], budget)
    fits = sizes <= room
    return rows[fits], _axis(sizes[fits], max(1, min(room, n * sizes[fits].max(initial=0))), fits[fits])


def _room_left(used: Lanes, size: Lanes, budget: float, axis: Axis) -> tuple[Lanes, Lanes]:
    """In cells, before and after taking an item."""
    (used, room), (size, _) = spent_units(used, budget), spent_units(size, budget)
    return tuple(
        ops.minimum(ops.floor(x / axis.step), axis.limit // axis.step)
        for x in (room - used, room - used - size)
    )


def _result(low: float, high: float, is_exact: bool, policy: Callable[[], Observer] | None) -> Optimum:
    if is_exact:
        return Optimum(low, 0.0, "exact dynamic programme", policy)
    method = "dynamic programmes on amounts rounded up and down"
    return Optimum((low + high) / 2, (high - low) / 2 + _ROUNDING * high, method, policy)


def total_value_optimum(rows: np.ndarray, n: int, budget: float) -> Optimum | None:
    usable, finest = _size_axis(rows, n, budget)

    def is_affordable(axis: Axis) -> bool:
        states = axis.limit // axis.step + 1
        work = n * (states + _CALL_COST) * len(np.unique(axis.cells(up=True)))
        return states <= _MAX_STATES and work <= _TOTAL_WORK[axis is not finest]

    axis = next(filter(is_affordable, (finest, *finest.coarser())), None)
    if axis is None:
        return None
    cells, chances = axis.limit // axis.step, np.full(len(usable), 1 / len(rows))

    def tables(up: bool, steps: int) -> Iterator[np.ndarray]:
        return recursions.total_values(axis.cells(up), usable[:, 1], chances, cells, steps)

    def policy() -> Observer:
        table = np.array(list(tables(True, n - 1))[::-1])

        def decide(t: Lanes, state: Values, arrival: Values) -> Lanes:
            (used, *_), (size, value) = state, arrival
            before, after = _room_left(used, size, budget, axis)
            return (after >= 0) & (value + ops.lookup(table, t, after) >= ops.lookup(table, t, before))

        return decide

    sides = (True,) if axis is finest else (True, False)
    key = rows.tobytes() + repr((n, float(budget), axis.step)).encode()
    found = remember("knapsack-table-1", key, lambda: [deque(tables(up, n), 1)[0][-1] for up in sides])
    return _result(found[0], found[-1], axis is finest, policy if n * cells <= _MAX_POLICY_ENTRIES else None)


def success_optimum(rows: np.ndarray, n: int, budget: float, target: float) -> Optimum | None:
    usable, finest_sizes = _size_axis(rows, n, budget)
    gains, goal = gained_units(usable[:, 1], target)
    finest = finest_sizes, _axis(gains, goal, gains < goal)

    def shape(sizes: Axis, values: Axis) -> tuple[int, int]:
        return sizes.limit // sizes.step + 1, -(-values.limit // values.step)

    def items(sizes: Axis, values: Axis, lenient: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Distinct items and their chances. `lenient` rounds in the player's favour."""
        needed = shape(sizes, values)[1]
        gain = np.where(values.amounts >= values.limit, needed, values.cells(up=lenient))
        pairs, counts = np.unique(sizes.cells(up=not lenient) * (needed + 1) + gain, return_counts=True)
        return pairs // (needed + 1), pairs % (needed + 1), counts / len(rows)

    def is_affordable(axes: tuple[Axis, ...]) -> bool:
        states = math.prod(shape(*axes))
        return (
            states <= _MAX_STATES
            and n * states * len(items(axes[0], axes[1], False)[0]) <= _SUCCESS_WORK[axes is not finest]
        )

    def blur(axes: tuple[Axis, ...]) -> float:
        """A cell against a typical item, on the axes that round."""
        return sum(x.step / max(float(np.median(x.amounts)), 1) for x, y in zip(axes, finest) if x is not y)

    choices = itertools.product(*((each, *each.coarser()) for each in finest))
    small = (axes for axes in choices if math.prod(shape(*axes)) <= _MAX_STATES)
    axes = finest if is_affordable(finest) else next(filter(is_affordable, sorted(small, key=blur)), None)
    if axes is None:
        return None
    (sizes, values), (room, needed) = axes, shape(*axes)

    def tables(lenient: bool, steps: int) -> Iterator[np.ndarray]:
        return recursions.success_chances(*items(sizes, values, lenient), (room, needed), steps)

    def policy() -> Observer:
        table = np.concatenate(list(tables(False, n - 1))[::-1])

        def decide(t: Lanes, state: Values, arrival: Values) -> Lanes:
            (used, gained, *_), (size, value) = state, arrival
            before, after = _room_left(used, size, budget, sizes)
            (gained, _), (value, _) = gained_units(gained, target), gained_units(value, target)
            lacking = goal - gained
            still = lacking - value
            wait, take = (
                ops.lookup(table, t * room + x, (y - 1) / values.step)
                for x, y in ((before, lacking), (after, still))
            )
            return (after >= 0) & ((still <= 0) | (take > wait))

        return decide

    sides = (False,) if axes is finest else (False, True)
    key = rows.tobytes() + repr((n, float(budget), float(target), sizes.step, values.step)).encode()
    found = remember(
        "okd-table-1", key, lambda: [min(1.0, deque(tables(lenient, n), 1)[0][-1, -1]) for lenient in sides]
    )
    return _result(
        found[0], found[-1], axes is finest, policy if n * room * needed <= _MAX_POLICY_ENTRIES else None
    )
