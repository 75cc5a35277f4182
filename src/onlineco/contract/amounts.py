"""Choices that are numbers from a range. A policy speaks in *shares* of that range, from 0 to 1."""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from onlineco import ops
from onlineco.compiler.recorder import stored
from onlineco.core.errors import UserError, check_integer, counted
from onlineco.language import forms
from onlineco.language.flat import flat_class
from onlineco.language.values import OneOf, alternatives, is_number, one_of
from onlineco.ops import Lanes
from onlineco.ops.arrays import tracer

LONE = "option"  # the name of an amount that is the only choice
Columns = dict[str, ops.Array]  # each has the same number of variables for every entry, row after row

_MOST_ENTRIES, _LARGEST = 4096, 1e15


@dataclass(frozen=True, eq=False)
class Amount:
    """A choice of any number from `low` to `high` or, with a `size`, of a NumPy array of that many.

    Either end may then be a list. If it is `whole`, so are the numbers.
    """

    low: Any
    high: Any
    _: KW_ONLY
    size: int | None = None
    whole: bool = False

    def __post_init__(self) -> None:
        check_integer("an Amount's size", 1 if self.size is None else self.size, 1, _MOST_ENTRIES)
        try:
            low, high = self.ends
        except (TypeError, ValueError):
            lists = f"or lists of {self.size}" if self.size else "or lists if it has a size"
            raise UserError(f"an Amount's ends must be numbers, {lists}") from None
        shown = f"from {self.low!s:.40} to {self.high!s:.40}"
        if not (np.abs([low, high]) <= _LARGEST).all():
            raise UserError(
                f"an Amount needs a finite range, not one {shown}; give the most that makes sense"
            )
        if (low > high).any() or (low == high).all():
            raise UserError(f"an Amount {shown} leaves nothing to choose from")

    @property
    def ends(self) -> tuple[np.ndarray, np.ndarray]:
        low, high = (np.broadcast_to(np.asarray(x, float), self.size or 1) for x in (self.low, self.high))
        return (np.ceil(low), np.floor(high)) if self.whole else (low, high)

    def __str__(self) -> str:
        low, high = self.ends
        kind = "whole number" if self.whole else "amount"
        count = counted(self.size, kind) if self.size else f"any {kind}"
        return f"{count} from {low.min():.9g} to {high.max():.9g}"


class Amounts:
    """Those of a step, by name. Their *entries* lie end to end, in one array of `count` numbers."""

    def __init__(self, each: Mapping[str, Amount]) -> None:
        self.each = each
        self.low, self.high = np.hstack([x.ends for x in each.values()])
        sizes = [x.size or 1 for x in each.values()]
        self.count, self.starts = sum(sizes), dict(zip(each, np.cumsum([0, *sizes]).tolist()))
        self.span = np.where(self.high > self.low, self.high - self.low, 1.0)
        self.are_whole = np.repeat([x.whole for x in each.values()], sizes)
        self.least_noise = self.are_whole * 0.5 / self.span  # as a share; less would be lost to rounding

    def held(self, entry: Lanes, number: Lanes) -> Lanes:
        """The nearest that the entry may be."""
        if self.are_whole.any():
            number = ops.where(_at(self.are_whole, entry) != 0, (number + 0.5) // 1, number)
        return ops.minimum(ops.maximum(number, _at(self.low, entry)), _at(self.high, entry))

    def number(self, entry: Lanes, share: Lanes) -> Lanes:
        return self.held(entry, _at(self.low, entry) + _at(self.span, entry) * ops.real(share))

    def share(self, entry: Lanes, number: Lanes) -> Lanes:
        return (number - _at(self.low, entry)) / _at(self.span, entry)

    def at(self, share_of: Callable[[Lanes], Lanes]) -> ops.Array:
        return ops.tabulate(self.count, lambda entry: self.number(entry, share_of(entry)))

    def values(self, entries: Any) -> dict[str, Any]:
        """As the problem's methods get them."""
        return {name: _value(own, self.starts[name], entries) for name, own in self.each.items()}

    def entries(self, values: Mapping[str, Any], is_fact: bool = False) -> ops.Array:
        """The inverse of `values`. Each is `held`, unless it `is_fact`; then it must be so already."""
        if tracer.get() is None:
            given = np.hstack([_checked(name, own, values[name]) for name, own in self.each.items()])
            held = self.held(np.arange(self.count), given)
            for name, own in self.each.items() if is_fact else ():
                if (held != given)[self.starts[name] :][: own.size or 1].any():
                    raise UserError(f"{name} must be {own}, not {values[name]!s:.60}")
            return ops.Array(held)
        found = ops.array([0.0] * self.count)
        for name, own in self.each.items():
            found = self._entered(found, name, _traced(name, own, values[name]))
        return found

    def _entered(self, entries: ops.Array, name: str, given: ops.Array) -> ops.Array:
        def enter(k: Lanes, so_far: ops.Array) -> ops.Array:
            entry, number = self.starts[name] + k, given.inside(k)
            tracer.get().faults.report(number != number, f"a rule gave NaN for {name}")
            return so_far.set_inside(entry, self.held(entry, number))

        return ops.fold(enter, entries, len(given))

    @property
    def vectors(self) -> dict[str, int]:
        """Their sizes."""
        return {name: own.size for name, own in self.each.items() if own.size}

    def rows_in(self, observed: Any) -> dict[str, Columns]:
        """What `observe` gives under a vector's name, where each entry has a row of its own."""
        names = self.vectors.keys() & observed if isinstance(observed, Mapping) else ()
        return {name: observed[name] for name in self.each if name in names and type(observed[name]) is dict}

    def with_columns(self, observed: Any) -> Any:
        """Outside a trace, it does what `as_variables_with_rows` does within one."""
        if LONE in self.vectors and isinstance(observed, list) and isinstance(observed[0], Mapping):
            observed = {LONE: observed}
        if not isinstance(observed, Mapping):
            return observed
        return {
            name: _columns(name, x, self.vectors[name]) if name in self.vectors else x
            for name, x in observed.items()
        }

    def pooled(self, observed: Any) -> Any:
        """What all choices see: of those rows, just their mean."""
        if not (rows := self.rows_in(observed)):
            return observed
        means = {
            f"mean {column_name(name, column)}": _mean(numbers, self.vectors[name])
            for name, columns in rows.items()
            for column, numbers in columns.items()
        }
        return {name: x for name, x in observed.items() if name not in rows} | means


def _at(table: np.ndarray, entry: Lanes) -> Lanes:
    """Outside a trace, `ops.lookup` would take longer than an environment's step."""
    return ops.lookup(table, entry) if isinstance(entry, ops.Symbolic) else table[entry]


def column_name(name: str, column: str) -> str:
    return f"{name}.{column}" if column else name


def row_names(name: str, columns: Columns, size: int) -> list[str]:
    widths = {column_name(name, column): len(numbers) // size for column, numbers in columns.items()}
    return [f"{own}[{k}]" if width > 1 else own for own, width in widths.items() for k in range(width)]


def row_of(columns: Columns, size: int, entry: Lanes) -> list[Lanes]:
    widths = ((numbers, len(numbers) // size) for numbers in columns.values())
    return [numbers.inside(entry * width + k) for numbers, width in widths for k in range(width)]


def _mean(numbers: ops.Array, size: int) -> Any:
    width = len(numbers) // size

    def of_place(k: Lanes) -> Lanes:
        return ops.fold(lambda row, total: total + numbers.inside(row * width + k), 0.0, size) / size

    if tracer.get() is None:
        return numbers.storage.reshape(size, width).mean(axis=0).squeeze()
    return ops.tabulate(width, of_place) if width > 1 else of_place(0)


def _columns(name: str, given: Any, size: int) -> Columns:
    if not isinstance(given, Mapping) and np.ndim(stored(given)) and isinstance(given[0], Mapping):
        given = {column: [row[column] for row in given] for column in given[0]}
    columns = given if isinstance(given, Mapping) else {"": given}
    found = {str(column): np.ravel(stored(x)).astype(float) for column, x in columns.items()}
    if any(len(x) % size or not len(x) for x in found.values()):
        raise UserError(f"`observe` must give {size} rows under {name}, one for each of its entries")
    return {column: ops.Array(x) for column, x in found.items()}


def _value(amount: Amount, start: int, entries: Any) -> Any:
    if tracer.get() is None:
        own = np.array(stored(entries)[start : start + (amount.size or 1)], int if amount.whole else float)
        return own if amount.size else own.item()

    def number(k: Lanes) -> Lanes:
        return (ops.floor if amount.whole else ops.real)(entries.inside(start + k))

    if not amount.size:
        return number(0)
    form = forms.of_array(forms.Rank.WHOLE if amount.whole else forms.Rank.REAL, [amount.size], [amount.size])
    return flat_class(form)([ops.tabulate(amount.size, number)])


def _checked(name: str, amount: Amount, value: Any) -> np.ndarray:
    numbers = np.asarray(stored(value)) if not isinstance(value, Mapping) else np.array(None)
    shape = (amount.size,) if amount.size else ()
    if numbers.dtype.kind not in "biuf" or numbers.shape != shape or np.isnan(numbers).any():
        raise _misshapen(name, amount)
    return np.ravel(numbers).astype(float)


def _traced(name: str, amount: Amount, value: Any) -> ops.Array:
    if isinstance(value, OneOf):
        each, place = alternatives(value)
        return one_of([_traced(name, amount, x) for x in each], place)
    numbers = value if amount.size else (value,)
    is_row = isinstance(numbers, ops.Array | tuple | list | np.ndarray)
    if not is_row or len(numbers) != (amount.size or 1):
        raise _misshapen(name, amount)
    if not isinstance(numbers, ops.Array) and not all(map(is_number, numbers)):
        raise _misshapen(name, amount)
    return ops.array(numbers)


def _misshapen(name: str, amount: Amount) -> UserError:
    return UserError(f"a decision needs {f'{amount.size} numbers' if amount.size else 'a number'} for {name}")
