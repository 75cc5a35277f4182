"""The values of traced code that never change: numbers, tuples, constants, and one of several."""

import copy
import enum
import functools
import operator
import types
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from onlineco import ops
from onlineco.language.sizes import check_fits_a_real
from onlineco.ops import Lanes, Symbolic
from onlineco.ops.arrays import tracer

Result = TypeVar("Result")

FEW = 8  # entries, up to which selecting among all of them beats reading an array


class Marker(enum.Enum):
    UNSET = "a name or a key without a value"


class Traced:
    """The base of all that stands for a Python object while a function is traced."""

    def fuses_with(self) -> Any:
        """Those with the same answer can be `fused`."""
        return id(self)

    def fused(self, condition: Lanes, other: Any) -> Any:
        return self


@dataclass(frozen=True, eq=False)
class OneOf(Traced):
    """`values[index]`, where those are of kinds that no single value can stand for, such as 3 and None."""

    values: Any  # a list, or a NumPy array of rows
    index: Lanes


def is_number(value: Any) -> bool:
    return isinstance(value, Symbolic | int | float | np.number | np.bool_)


def _is_real(number: Any) -> bool:
    return number.kind.startswith("float") if isinstance(number, Symbolic) else isinstance(number, float)


def is_numpys(number: Any) -> bool:
    """Whether it is known to be one of NumPy's scalars. That is forgotten in a state or a loop."""
    return isinstance(number, np.generic) or getattr(number, "is_numpys", False)


def as_numpys(value: Any) -> Any:
    if isinstance(value, Symbolic) and not is_numpys(value):
        value = copy.copy(value)
        value.is_numpys = True
    return np.asarray(value)[()] if isinstance(value, int | float) else value


def as_pythons(number: Any) -> Any:
    """The inverse of `as_numpys`."""
    if isinstance(number, Symbolic) and is_numpys(number):
        number = copy.copy(number)
        number.is_numpys = False
    return number.item() if isinstance(number, np.generic) else number


def check_wide(table: np.ndarray | np.generic) -> None:
    """A narrower type wraps around or rounds in a way of its own."""
    recorder = tracer.get()
    if table.dtype.name not in ("bool", "int64", "float64") and not recorder.fast_math:
        recorder.faults.doubt(True, f"{table.dtype} does not compile; use astype(int) or astype(float)")


def is_constant(value: Any) -> bool:
    """Whether it is the same in all episodes, and no traced code can change it."""
    if isinstance(value, tuple):
        return all(map(is_constant, value))
    if isinstance(value, slice):
        return is_constant((value.start, value.stop, value.step))
    if isinstance(value, types.MethodType):
        return is_constant(value.__self__)
    return not isinstance(value, Symbolic | Traced | ops.Array)


def once_for_each(function: Callable[[Any], Result]) -> Callable[[Any], Result]:
    """For a function of a list, which may be a user's table that a trace reads in hundreds of places."""

    def remembering(values: Any) -> Result:
        if len(values) <= FEW:
            return function(values)
        memos, key = tracer.get().memos, (function, id(values))
        if key not in memos:
            memos[key] = function(values), values  # which keeps its id from being used again
        return memos[key][0]

    return remembering


@once_for_each
def are_constant(values: Any) -> bool:
    return all(map(is_constant, values))


def both(a: Lanes, b: Lanes) -> Lanes:
    if not isinstance(a, Symbolic):
        return b if a else False
    return operator.and_(a, b) if isinstance(b, Symbolic) else both(b, a)


def either(a: Lanes, b: Lanes) -> Lanes:
    if not isinstance(a, Symbolic):
        return True if a else b
    return operator.or_(a, b) if isinstance(b, Symbolic) else either(b, a)


def negated(flag: Lanes) -> Lanes:
    flags: Lanes = flag
    return ~flags if isinstance(flag, Symbolic) else not flag


def like(example: Any, entries: Sequence[Any]) -> tuple[Any, ...]:
    """A tuple of the same class."""
    return getattr(example, "_make", tuple)(entries)


def alternatives(value: Any) -> tuple[Any, Lanes]:
    return (value.values, value.index) if isinstance(value, OneOf) else ([value], 0)


def chosen(condition: Lanes, yes: Any, no: Any) -> Any:
    """`yes if condition else no`, for any two values."""
    if not isinstance(condition, Symbolic):
        return yes if condition else no
    if yes is no:
        return yes
    (firsts, first), (others, other) = alternatives(yes), alternatives(no)
    if firsts is others:
        return OneOf(firsts, ops.where(condition, first, other))
    firsts, merged, places = list(firsts), list(others), []
    kin: Callable[[Any], Any] = _kin if max(len(firsts), len(merged)) <= FEW else id
    known = {kin(value): place for place, value in enumerate(merged)}
    for number, value in enumerate(firsts):
        places.append(place := known.setdefault(kin(value), len(merged)))
        if place == len(merged):
            merged.append(value)
        elif merged[place] is not value:
            merged[place] = _fused(both(condition, first == number), value, merged[place])
    if len(merged) == 1:
        return merged[0]
    return OneOf(merged, ops.where(condition, one_of(places, first), other))


def one_of(values: Any, index: Lanes) -> Any:
    """`values[index]`, for an index that is in range wherever it matters."""
    if not isinstance(index, Symbolic):
        return values[index]
    if isinstance(values, np.ndarray) and values.dtype.kind in "biuf":
        check_wide(values)
        return as_numpys(ops.lookup(values, index)) if values.ndim == 1 else OneOf(values, index)
    return _reader(values)(index)


@once_for_each
def _reader(given: Any) -> Callable[[Lanes], Any]:
    values = list(given)
    if all(value is values[0] for value in values):
        return lambda index: values[0]
    are_numbers = [is_number(value) for value in values]
    if all(are_numbers) and len(values) > 3 and are_constant(values):
        table = np.array(values)
        if table.dtype.kind in "biuf" and table.tolist() == values:
            reader = one_of if all(map(is_numpys, values)) else ops.lookup
            return functools.partial(reader, table)
    if all(isinstance(value, tuple) and _kin(value) == _kin(values[0]) for value in values):
        columns = list(zip(*values))
        return lambda index: like(values[0], [one_of(column, index) for column in columns])
    if len(values) <= FEW or all(are_numbers) or any(isinstance(x, OneOf | ops.Array) for x in values):
        return functools.partial(_in_turn, values)
    if not any(are_numbers):
        return functools.partial(OneOf, values)
    other = values[are_numbers.index(False)]
    numbers = [x if is_so else False for x, is_so in zip(values, are_numbers)]
    others = [other if is_so else x for x, is_so in zip(values, are_numbers)]
    return lambda index: chosen(*(one_of(each, index) for each in (are_numbers, numbers, others)))


def _in_turn(values: list[Any], index: Lanes) -> Any:
    found = values[-1]
    for place in reversed(range(len(values) - 1)):
        found = chosen(index == place, values[place], found)
    return found


def _kin(value: Any) -> Any:
    if is_number(value):
        return "number"
    if isinstance(value, tuple | ops.Array):
        return type(value), len(value)
    if isinstance(value, Traced):
        return value.fuses_with()
    return (str, value) if isinstance(value, str) else id(value)


def _fused(condition: Lanes, yes: Any, no: Any) -> Any:
    if is_number(yes):
        is_same = is_constant((yes, no)) and type(yes) is type(no) and yes == no
        if not (is_same or (_is_real(yes) == _is_real(no))):
            check_fits_a_real(yes, condition)
            check_fits_a_real(no, negated(condition))
        found = yes if is_same else ops.where(condition, yes, no)
        return as_numpys(found) if is_numpys(yes) and is_numpys(no) else found
    if isinstance(yes, ops.Array):
        return ops.where(condition, yes, no)
    if isinstance(yes, tuple):
        return like(yes, [chosen(condition, *pair) for pair in zip(yes, no)])
    return yes.fused(condition, no) if isinstance(yes, Traced) else yes
