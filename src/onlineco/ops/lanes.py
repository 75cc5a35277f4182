"""Functions of single values, which serve symbols, plain numbers, NumPy arrays and tensors."""

import functools
import math
import sys
import weakref
from collections.abc import Callable
from typing import Any, Literal

import numpy as np

# A value in each of many episodes: a symbol in a kernel, and a number, an array or a tensor outside.
# They share their operators but no base class, so no narrower type would admit them all.
Lanes = Any
Rounding = Literal["up", "down"]

AMOUNT_DIGITS = 15  # every decimal of this length has a float64 of its own


class Symbolic:
    """A value that records what is done with it (see `compiler.recorder`)."""

    kind: str
    size: int  # of an array; 0 for a number

    def apply(self, operation: str, *operands: Any) -> Any:
        raise NotImplementedError


class Elementwise:
    """A collection, to each of whose entries a function applies (see `arrays.Array`)."""

    def each(self, function: Any, *operands: Any) -> Any:
        raise NotImplementedError


def _on_entries(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def wrapped(*operands: Any, **named: Any) -> Any:
        for operand in operands:
            if isinstance(operand, Elementwise):
                return operand.each(functools.partial(function, **named), *operands)
        return function(*operands, **named)

    return wrapped


@_on_entries
def where(condition: Lanes, yes: Lanes, no: Lanes) -> Lanes:
    """`yes` in the lanes where `condition` holds, `no` in the others."""
    if isinstance(condition, int | float | np.generic):
        return yes if condition else no
    return _dispatch("where", condition, yes, no)


def minimum(a: Lanes, b: Lanes) -> Lanes:
    return where(a < b, a, b)


def maximum(a: Lanes, b: Lanes) -> Lanes:
    return where(a > b, a, b)


@_on_entries
def exp(x: Lanes) -> Lanes:
    return _dispatch("exp", x)


@_on_entries
def log(x: Lanes) -> Lanes:
    """The natural logarithm of a positive number."""
    return _dispatch("log", x)


@_on_entries
def sqrt(x: Lanes) -> Lanes:
    return _dispatch("sqrt", x)


@_on_entries
def floor(x: Lanes) -> Lanes:
    """The largest whole number not above x, as an integer."""
    if isinstance(x, Symbolic):
        return x.apply("whole", x)
    return x.floor().long() if _is_tensor(x) else np.floor(1.0 * x).astype(np.int64)


def lookup(table: Any, row: Lanes, column: Lanes | None = None) -> Lanes:
    """`table[row]` or `table[row, column]` of an array or a list. Rows past either end read that end."""
    for index in (row, column):
        if isinstance(index, Symbolic):
            return index.apply("lookup", table, row, column)
    if _is_tensor(row):
        entries = like(np.asarray(table), row)
        return (entries if column is None else entries[:, column])[row.clamp(0, len(table) - 1)].float()
    table = np.asarray(table)
    indices = (row,) if column is None else (row, column)
    return table[tuple(floor(np.clip(index, 0, size - 1)) for index, size in zip(indices, table.shape))]


@_on_entries
def add_amount(total: Lanes, amount: Lanes, limit: float, rounding: Rounding = "up") -> Lanes:
    """`total + amount` as in exact decimals, so that three times 0.1 is 0.3.

    `limit` is the budget or target that the sum is to meet. Digits past its fifteenth cannot be held,
    so `amount` is rounded there: "up" for what is spent, "down" for what is gained.
    """
    if isinstance(amount, Symbolic) and amount.kind == "float32":  # the problem asked for fast_math
        return total + amount
    scale = amount_scale(limit)
    return (_dispatch("floor", total * scale + 0.5) + in_units(amount, scale, rounding)) / scale


def amount_scale(limit: float) -> float:
    """How many of `add_amount`'s units make 1. Powers of ten are exact in float64 up to the 22nd."""
    return 10.0 ** min(AMOUNT_DIGITS - math.ceil(math.log10(limit)), 22)


def in_units(amount: Lanes, scale: float, rounding: Rounding) -> Lanes:
    nearest = _dispatch("floor", amount * scale + 0.5)
    # Division rounds correctly, so it gives `amount` back just if no digit was lost.
    return nearest + (amount > nearest / scale) if rounding == "up" else nearest - (amount < nearest / scale)


def flag(x: Lanes) -> Lanes:
    """Whether x is true, in a form that ~ negates. On a plain True it would give −2."""
    if isinstance(x, Symbolic):
        return x if x.kind == "bool" else x != 0
    return np.not_equal(x, 0)


@_on_entries
def real(x: Lanes) -> Lanes:
    """x as a number of the problem's precision."""
    return x.apply("real", x) if isinstance(x, Symbolic) else 1.0 * x


def single(x: Lanes) -> Lanes:
    """x in float32, which is enough for a policy in training."""
    return x.apply("cast", x, "float32") if isinstance(x, Symbolic) else x


def double(x: Lanes) -> Lanes:
    """x in float64, even under fast_math."""
    return x.apply("cast", x, "float64") if isinstance(x, Symbolic) else 1.0 * x


def rough_sqrt(x: Lanes) -> Lanes:
    """Of a positive number. In float32 the last digit may be off, which makes it several times quicker."""
    return x.apply("rough_sqrt", x) if isinstance(x, Symbolic) else sqrt(x)


def word(x: Lanes) -> Lanes:
    """A small whole number, as 32 bits for random mixing."""
    return x.apply("cast", x, "int32") if isinstance(x, Symbolic) else x


def multiply_high(word: Lanes, factor: int) -> Lanes:
    """The upper half of the product of two unsigned 32-bit words."""
    if isinstance(word, Symbolic):
        return word.apply("multiply_high", word, factor)
    return (word * factor >> 32) & 0xFFFFFFFF


_copies: dict[tuple[int, Any], Any] = {}


def like(array: Any, other: Any) -> Any:
    """A constant NumPy array, as a tensor on `other`'s device if that is a tensor. It is copied once."""
    if not _is_tensor(other) or _is_tensor(array):
        return array
    key = (id(array), other.device)
    if key not in _copies:
        _copies[key] = sys.modules["torch"].tensor(np.ascontiguousarray(array), device=other.device)
        weakref.finalize(array, _copies.pop, key, None)
    return _copies[key]


def _is_tensor(value: Any) -> bool:
    # A saved policy decides with NumPy alone, so torch is never imported here.
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def _dispatch(operation: str, *operands: Any) -> Any:
    for operand in operands:
        if isinstance(operand, Symbolic):
            return operand.apply(operation, *operands)
        if _is_tensor(operand):
            return getattr(sys.modules["torch"], operation)(*operands)
    return getattr(np, operation)(*operands if operation == "where" else (1.0 * operands[0],))
