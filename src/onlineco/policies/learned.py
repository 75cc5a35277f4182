"""A score that learns its own features: c + w·x + v·act(Wx + b), over the variables x of an option.

θ is a matrix with a row for each variable and one for the constant 1, and a column for each hidden unit
and one for the linear part. v follows it. The weights are those of the variables as the problem gives
them, so a policy needs no scales of its own; `tangent` scales them anew for each update.
Where some variables are mere names, the score also has a table, with a weight for each of their `cells` and
each option. The table ends θ, and an option's entry in it is the last of that option's variables.

A kernel takes the units a block at a time, so its code does not grow with their number.
"""

from __future__ import annotations

import contextvars
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from onlineco import ops
from onlineco.compiler.recorder import ChangingTable
from onlineco.contract.dynamics import names_of, parts_of, spread_out
from onlineco.contract.signatures import by_option
from onlineco.core.options import Choices, OfOption
from onlineco.core.rules import Rule, Values
from onlineco.ops import Lanes
from onlineco.ops.arrays import OneHot, tracer
from onlineco.ops.lanes import rough_sqrt
from onlineco.policies.basis import check_size
from onlineco.policies.cells import Cells
from onlineco.policies.logits import LogitBasis

HIDDEN_UNITS = 16
CLOCK_NAMES = ("share of the steps left", "1 / sqrt(steps left)")
_SHARE_PER_SCORE = 0.03  # so a step of the usual length in the logits suits an amount too
_LARGEST = 1e30
_FAR = 2.0**12  # the square root of what float32 can tell apart
_UNROLLED = 4  # variables; more go through a loop, so that the code does not grow with them


class Levels(NamedTuple):
    """The few and evenly spaced values of one observed variable. Each gets a flag."""

    variable: int
    lowest: float
    stride: float
    values: int

    def flags(self, x: Lanes) -> ops.Array:
        place = ops.floor((x - self.lowest) / self.stride + 0.5)
        return ops.tabulate(self.values, lambda k: place == k)


class Scale(NamedTuple):
    """The policy sees (x − origin) · factor of an observed variable, held from `low` to `high`."""

    variable: int
    origin: float
    factor: float
    low: float = -_LARGEST
    high: float = _LARGEST

    def of(self, x: Lanes) -> Lanes:
        return ops.minimum(ops.maximum((x - self.origin) * self.factor, self.low), self.high)


def scales_for(samples: np.ndarray | None) -> tuple[Scale, ...]:
    """For the variables whose differences float32 would lose, given some values [..., variables]."""
    if samples is None:
        return ()
    rows, found = samples.reshape(-1, samples.shape[-1]), []
    for place, (low, spread) in enumerate(zip(rows.min(axis=0).tolist(), np.ptp(rows, axis=0).tolist())):
        origin = low if abs(low) > (_FAR * spread or _FAR**2) else 0.0
        factor = 1.0 if not spread or 1 / _FAR < spread < _FAR**2 else 2.0 ** -round(math.log2(spread))
        found += [Scale(place, origin, factor)] if origin or factor != 1 else []
    return tuple(found)


@dataclass(frozen=True, eq=False)
class LearnedBasis(LogitBasis):
    """`lengths` has an entry for each thing that `observe` gives: an array's length, or 0 for a number.

    Without a `horizon` there is no clock.
    """

    observe: Callable[..., Any]
    choices: Choices
    variable_names: Sequence[str]
    lengths: tuple[int, ...]
    horizon: int | None
    hidden: int = HIDDEN_UNITS
    names_options: bool = False  # whether the score also sees which option it is for
    levels: tuple[Levels, ...] = ()
    scales: tuple[Scale, ...] = ()  # with any, `lengths` has no arrays
    cells: Cells | None = None

    family = "learned"
    most_flagged = 12  # options

    def __post_init__(self) -> None:
        check_size(self.coupled_size)

    @property
    def variable_count(self) -> int:
        return len(self.all_names) + bool(self.cells)

    @property
    def coupled_size(self) -> int:
        return (len(self.all_names) + 1) * (self.hidden + 1) + self.hidden

    @property
    def size(self) -> int:
        return self.coupled_size + (self.cells.entries if self.cells else 0)

    @property
    def names(self) -> list[str]:
        units = [f"unit {k + 1}" for k in range(self.hidden)]
        inner = [f"{name}, into {to}" for name in (*self.all_names, "1") for to in (*units, "the score")]
        entries = np.ndindex(self.cells.total, self.cells.shape[1]) if self.cells else ()
        return [*inner, *units, *(f"cell {cell}, option {option}" for cell, option in entries)]

    def variables_by_option(self, t: Lanes, state: Values, arrival: Values) -> OfOption:
        """Arrays stay arrays."""
        observed = by_option(self.observe)(t, state, arrival)
        clock = (
            ()
            if self.horizon is None
            else ((self.horizon - t) / self.horizon, 1 / ops.sqrt(self.horizon - t))
        )

        def variables(option: Lanes) -> Values:
            parts = parts_of(observed(option))
            numbers = list(spread_out(parts) if self.levels or self.scales or self.cells else ())
            for scale in self.scales:
                numbers[scale.variable], parts = scale.of(numbers[scale.variable]), numbers
            flags = (each.flags(numbers[each.variable]) for each in self.levels)
            entry = [self.cells.entry([*numbers, *clock], option)] if self.cells else []
            return *parts, *self.identity(option).values(), *clock, *flags, *entry

        return variables

    def fold(self, theta: Any) -> Any:
        """A matrix for each block, one below the other, with v as a last row. The table follows."""
        places = ops.like(self._places, theta)
        return theta[places] * (places >= 0)

    def rule(self, table: Any) -> Rule:
        if self.options == 1:
            return super().rule(table)
        return self.softmax(lambda *at: self.logits(table, *at), is_costly=True)

    def logits(self, table: Any, t: Lanes, state: Values, arrival: Values, first: Lanes = 0) -> OfOption:
        """Its table begins at the row `first`. What does not depend on the option is added up just once."""
        variables = self.variables_by_option(t, state, arrival)
        shared = variables(0) if self.options == 1 else tracer.get().unaffected(variables)
        if isinstance(table, np.ndarray):  # so that a stored policy plays as it did in training
            table = table.astype(np.float32)
        rows, columns = len(self.all_names) + 2, table.shape[1]
        by_entry = _flat_from(table, self._blocks * rows)

        def tabled(option: Lanes) -> Lanes:
            if not self.cells:
                return ops.single(tracer.get().cast(0.0))
            return ops.single(ops.lookup(by_entry, variables(option)[-1]))

        def common(block: Lanes) -> Values:
            return self._added(
                table, first + block * rows, _row(table, first + (block + 1) * rows - 2), shared
            )

        def score(block: Lanes, sums: Values, own: Sequence[Any]) -> Lanes:
            *inputs, found = self._added(table, first + block * rows, sums, own)
            for unit_input, weight in zip(inputs, _row(table, first + (block + 1) * rows - 1)):
                found = found + weight * activation(unit_input)[0]
            return found

        def own(option: Lanes) -> list[Any]:
            return [x if known is None else None for x, known in zip(variables(option), shared)]

        if self._blocks == 1:
            sums = common(0)
            return lambda option: score(0, sums, own(option)) + (tabled(option) if self.cells else 0)

        def keep(block: Lanes, kept: ops.Array) -> ops.Array:
            for column, x in enumerate(common(block)):
                kept = kept.set_inside(block * columns + column, x)
            return kept

        kept = ops.fold(keep, ops.array([False] * self._blocks * columns), self._blocks)

        def logit(option: Lanes) -> Lanes:
            def add(block: Lanes, total: Lanes) -> Lanes:
                sums = tuple(kept.inside(block * columns + column) for column in range(columns))
                return total + score(block, sums, parts)

            parts = own(option)
            return ops.fold(add, tabled(option), self._blocks)

        return logit

    def adopt(self, theta: np.ndarray) -> np.ndarray:
        """Where observed arrays had other lengths, their weights are spread over the new entries."""
        rows, spare = divmod(len(theta) - self.hidden, self.hidden + 1)
        entries = sum(self.lengths)
        former_entries = entries + rows - (len(self.all_names) + 1)
        if len(theta) == self.size or spare or not entries or former_entries <= 0:
            return theta
        if any(length * former_entries % entries for length in self.lengths):  # they grew unevenly
            return theta
        weights, found = theta[: -self.hidden].reshape(rows, -1), []
        for length in self.lengths:
            former = length * former_entries // entries or 1
            found.append(_spread_over(weights[:former], length or 1))
            weights = weights[former:]
        return np.append(np.vstack([*found, weights]), theta[-self.hidden :])

    def widened(self, smaller: LearnedBasis, theta: np.ndarray, factor: float = 1.0) -> np.ndarray:
        """The θ that gives the scores that it gave with fewer units and flags, times that factor."""
        theta, table = np.split(theta, [smaller.coupled_size])
        former, observed = theta[: -smaller.hidden].reshape(-1, smaller.hidden + 1), len(self.variable_names)
        named = len(self._identity_names) - len(smaller._identity_names)
        flagged = self.variable_count - smaller.variable_count - named
        weights = np.insert(former, [observed] * named + [len(former) - 1] * flagged, 0.0, axis=0)
        added = self.hidden - smaller.hidden
        weights = np.insert(weights, [smaller.hidden] * added, 0.0, axis=1)
        weights[:, -1] *= factor
        return np.concatenate(
            [weights.ravel(), factor * theta[-smaller.hidden :], np.zeros(added), factor * table]
        )

    def softened(self, theta: np.ndarray, factor: float) -> np.ndarray:
        return self.widened(self, theta, factor)

    @cached_property
    def _identity_names(self) -> list[str]:
        return names_of(self._first_identity) if self._first_identity else []

    @cached_property
    def all_names(self) -> list[str]:
        flags = (
            f"{self.variable_names[each.variable]} is {each.lowest + k * each.stride:g}"
            for each in self.levels
            for k in range(each.values)
        )
        clock = () if self.horizon is None else CLOCK_NAMES
        return [*self.variable_names, *self._identity_names, *clock, *flags]

    def identity(self, option: Lanes) -> dict[str, Lanes]:
        """A few options may be mere names. Many are likelier to be in some order."""
        if self.choices.listing:
            return self.choices.listing.identity(option)
        if not self.names_options:
            return {}
        flagged = range(1, self.options - 1) if self.options <= self.most_flagged else ()
        return {"option": option} | {f"option is {k}": option == k for k in flagged}

    @cached_property
    def _first_identity(self) -> dict[str, Any]:
        return contextvars.Context().run(self.identity, 0)  # outside any trace

    @cached_property
    def part_sizes(self) -> list[int]:
        """How many variables each thing has that `variables_by_option` gives."""
        own = [len(x) if isinstance(x, ops.Array) else 1 for x in self._first_identity.values()]
        clock = [1] * len(CLOCK_NAMES) * (self.horizon is not None)
        return [*(length or 1 for length in self.lengths), *own, *clock, *(x.values for x in self.levels)]

    @property
    def _blocks(self) -> int:
        return -(-self.hidden // HIDDEN_UNITS)

    @cached_property
    def _places(self) -> np.ndarray:
        """In θ, of the table's entries; −1 is for a 0. Only the first block has the linear part."""
        places = np.append(np.arange(self.coupled_size), -1).reshape(-1, self.hidden + 1)
        width = -(-self.hidden // self._blocks)
        units = np.pad(places[:, :-1], ((0, 0), (0, -self.hidden % self._blocks)), constant_values=-1)
        found = np.full((self._blocks, len(places), width + 1), -1)
        found[..., :-1] = units.reshape(len(places), self._blocks, width).swapaxes(0, 1)
        found[0, :, -1] = places[:, -1]
        table = np.arange(self.coupled_size, self.size)
        table = np.pad(table, (0, -len(table) % (width + 1)), constant_values=-1)
        return np.append(found, table).reshape(-1, width + 1)

    def _added(self, table: Any, first: Lanes, sums: Values, parts: Sequence[Any]) -> Values:
        """`sums` of the units and the score, plus each part times its rows, which start at `first`.

        A part of None is left out.
        """
        numbers, rows, row = [], [], 0
        for part, length in zip(parts, self.part_sizes):
            if isinstance(part, OneHot):
                weights = _row(table, first + row + part.place)
                sums = _plus(sums, ops.single(tracer.get().cast(part.value)), weights)
            elif isinstance(part, ops.Array):
                sums = _added_in_loop(table, sums, part, first, np.arange(row, row + length))
            elif part is not None:
                numbers.append(ops.single(part))
                rows.append(row)
            row += length
        if len(numbers) > _UNROLLED:
            return _added_in_loop(table, sums, ops.array(numbers), first, np.array(rows))
        for number, row in zip(numbers, rows):
            sums = _plus(sums, number, _row(table, first + row))
        return sums


def _flat_from(table: Any, row: int) -> Any:
    if isinstance(table, np.ndarray):
        return table[row:].ravel()
    rows, columns = table.shape
    return ChangingTable(((rows - row) * columns,), table.start + row * columns)


def _row(table: Any, row: Lanes) -> Values:
    place = tracer.get().cast(row)
    return tuple(ops.single(ops.lookup(table, place, column)) for column in range(table.shape[1]))


def _plus(sums: Values, x: Lanes, weights: Values) -> Values:
    return tuple(total + weight * x for total, weight in zip(sums, weights))


def _added_in_loop(table: Any, sums: Values, entries: ops.Array, first: Lanes, rows: np.ndarray) -> Values:
    def add(k: Lanes, so_far: Values) -> Values:
        return _plus(so_far, ops.single(entries.inside(k)), _row(table, first + ops.lookup(rows, k)))

    return ops.fold(add, sums, len(entries))


def _spread_over(weights: np.ndarray, count: int) -> np.ndarray:
    """`count` rows with the same sum. Each takes its share of the rows that lie where it does."""
    running = np.vstack([0 * weights[:1], weights.cumsum(axis=0)])
    edges, places = np.linspace(0, len(weights), count + 1), np.arange(len(weights) + 1)
    return np.diff([np.interp(edges, places, column) for column in running.T]).T


def share_for(score: Any) -> Any:
    """Of an amount's range."""
    return 0.5 + _SHARE_PER_SCORE * score


def scores_of(theta: Any, units: int, variables: Any) -> Any:
    """[variables, ...] → [...], outside a kernel."""
    weights = theta[:-units].reshape(-1, units + 1)
    z = weights[:-1].T @ variables.reshape(len(variables), -1) + weights[-1][:, None]
    return (z[-1] + theta[-units:] @ activation(z[:-1])[0]).reshape(variables.shape[1:])


def activation(z: Any) -> tuple[Any, Any]:
    """A smooth max(z, 0), and its slope."""
    root = rough_sqrt(z * z + 1)
    value = 0.5 * (z + root)
    return value, value / root
