"""What branch-free code may call besides Python's operators.

A *lane* is one episode among many that advance together. Problems and policies are written once,
over values that hold an entry per lane: torch tensors, NumPy arrays, or the symbols from which the
numba and triton engines compile. Each function here serves all three, and plain numbers too.
"""

import sys
import weakref
from typing import Any

import numpy as np

__all__ = ["Lanes", "exp", "floor", "log", "lookup", "maximum", "minimum", "sqrt", "where"]

Lanes = Any


class Symbolic:
    """A value that records what is done with it (see `rollout.trace`)."""

    def apply(self, operation: str, *operands: Any) -> Any:
        raise NotImplementedError


def where(condition: Lanes, yes: Lanes, no: Lanes) -> Lanes:
    """`yes` in the lanes where `condition` holds, `no` in the others."""
    if isinstance(condition, bool):
        return yes if condition else no
    return _dispatch("where", condition, yes, no)


def minimum(a: Lanes, b: Lanes) -> Lanes:
    return where(a < b, a, b)


def maximum(a: Lanes, b: Lanes) -> Lanes:
    return where(a > b, a, b)


def exp(x: Lanes) -> Lanes:
    return _dispatch("exp", x)


def log(x: Lanes) -> Lanes:
    """The natural logarithm of a positive number."""
    return _dispatch("log", x)


def sqrt(x: Lanes) -> Lanes:
    return _dispatch("sqrt", x)


def floor(x: Lanes) -> Lanes:
    """The largest whole number not above x, as an integer."""
    whole = _dispatch("floor", x)
    if isinstance(whole, Symbolic):
        return whole
    return whole.long() if _is_tensor(whole) else whole.astype(np.int64)


def lookup(table: Any, row: Lanes, column: int | None = None) -> Lanes:
    """`table[row]` or `table[row, column]` of a NumPy array. Rows past either end read that end."""
    if isinstance(row, Symbolic):
        return row.apply("lookup", table, row, column or 0)
    if _is_tensor(row):
        entries = like(table, row)
        return (entries if column is None else entries[:, column])[row.clamp(0, len(table) - 1)].float()
    return (table if column is None else table[:, column])[np.clip(row, 0, len(table) - 1)]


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
    return getattr(np, operation)(*operands)
