"""Python's operators on numbers. Where 64 bits would give something else, the lane gets a fault."""

import math
import operator
from typing import Any, NamedTuple

import numpy as np

from onlineco import ops
from onlineco.compiler.recorder import TOO_LARGE
from onlineco.language.forms import Rank
from onlineco.language.machine import now
from onlineco.language.packing import rank_of
from onlineco.language.sizes import ALL_BITS, REAL_BITS, bits_of, check_fits_a_real, known_to_have
from onlineco.language.values import as_numpys, both, check_wide, either, is_constant, is_numpys
from onlineco.ops import Lanes, Symbolic

COMPARISONS = operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne
_BITWISE = operator.and_, operator.or_, operator.xor
_SHIFTS = operator.lshift, operator.rshift
_DIVISIONS = operator.truediv, operator.floordiv, operator.mod
# The lowest 64 bits of their results depend on those of their operands alone.
WRAPPING = operator.add, operator.sub, operator.mul, *_BITWISE
_LARGEST = 2**ALL_BITS - 1
_MOST_MULTIPLIED, _LARGEST_EXPONENT = 64, 2**20
_WAS_WHOLE = "a real of over 53 bits is used as a whole number; for powers of two, write `1 << k`"


class Wrapped(NamedTuple):
    """A result whose higher bits may be lost. A mask may yet make that harmless."""

    value: Any
    is_cut: Lanes = False

    def whole(self) -> Any:
        now().faults.doubt(self.is_cut, TOO_LARGE)
        return self.value


def computed(operation: Any, a: Lanes, b: Lanes) -> Lanes:
    return wrapped(operation, Wrapped(a), Wrapped(b)).whole()


def wrapped(operation: Any, left: Wrapped, right: Wrapped) -> Wrapped:
    (a, is_a_cut), (b, is_b_cut) = left, right
    if not (isinstance(a, Symbolic) or isinstance(b, Symbolic)):
        with np.errstate(all="ignore"):
            return Wrapped(operation(a, b))
    for x in (x for x in (a, b) if isinstance(x, np.generic)):
        check_wide(x)
    ranks, of_numpy = {rank_of(a), rank_of(b)}, is_numpys(a) or is_numpys(b)
    if Rank.REAL in ranks or operation not in WRAPPING:
        is_a_cut, is_b_cut = is_a_cut if operation is operator.lshift else False, False
        a, b = a if is_a_cut is not False else left.whole(), right.whole()
    if ranks == {Rank.FLAG} and operation in (operator.add, operator.sub):
        found = Wrapped(_of_two_flags(operation, a, b, of_numpy))
    elif operation in COMPARISONS:
        found = Wrapped(_compared(operation, a, b))
    elif operation in _DIVISIONS:
        found = Wrapped(_divided(operation, a, b, of_numpy))
    elif operation is operator.pow:
        found = Wrapped(_power(a, b))
    elif operation in _SHIFTS:
        found = _shifted(operation, _as_whole(a), _as_whole(b))
    elif operation in _BITWISE:
        a, b = _as_whole(a), _as_whole(b)
        found = Wrapped(operation(a, b))
    elif Rank.REAL in ranks:  # as reals, since False times infinity is NaN
        found = Wrapped(operation(*(ops.real(x) if isinstance(x, Symbolic) else x for x in (a, b))))
    else:
        found = Wrapped(value := operation(a, b), _overflows(operation, a, b, value))
    is_cut = either(found.is_cut, either(is_a_cut, is_b_cut))
    if operation is operator.and_ and is_cut is not False:
        is_cut = either(both(is_a_cut, either(is_b_cut, b < 0)), both(is_b_cut, a < 0))
    return Wrapped(as_numpys(found.value) if of_numpy else found.value, is_cut)


def unary(operation: Any, x: Lanes) -> Lanes:
    if is_constant(x):
        return operation(x)
    machine, rank = now(), rank_of(x)
    if rank == Rank.FLAG and is_numpys(x):
        machine.fail_if(operation in (operator.neg, operator.pos), "TypeError: NumPy's flags have no sign")
        return as_numpys(x if operation is abs else operation(x))
    if rank == Rank.FLAG and operation is operator.invert:
        machine.lessons.warnings[f"{machine.faults.place}: in Python ~True is −2; to negate, write `not`"] = (
            None
        )
    number = _as_whole(ops.floor(x) if rank == Rank.FLAG else x) if operation is operator.invert else 0 + x
    if rank == Rank.WHOLE and operation in (operator.neg, abs) and bits_of(x) > ALL_BITS:
        machine.faults.doubt(not machine.recorder.fast_math and number < -_LARGEST, TOO_LARGE)
    found = operation(x if rank == Rank.REAL and operation is operator.neg else number)
    found = found + 0.0 * (x == 0) if rank == Rank.REAL and operation is abs else found  # which is never −0.0
    return as_numpys(found) if is_numpys(x) else found


def _of_two_flags(operation: Any, a: Lanes, b: Lanes, of_numpy: bool) -> Lanes:
    machine = now()
    if of_numpy:
        machine.fail_if(operation is operator.sub, "TypeError: NumPy's flags cannot be subtracted")
        return a | b
    machine.when(both(a, b), lambda: machine.meet(machine.site[-1], "both"))  # they may be NumPy's after all
    return operation(a, b)


def _compared(operation: Any, a: Lanes, b: Lanes) -> Lanes:
    for one, other in ((a, b), (b, a)):
        if rank_of(other) == Rank.REAL and (
            isinstance(other, Symbolic) or 2**REAL_BITS <= abs(other) < math.inf
        ):
            check_fits_a_real(one)
    return operation(a, b)


def _divided(operation: Any, a: Lanes, b: Lanes, of_numpy: bool) -> Lanes:
    machine, are_whole = now(), max(rank_of(a), rank_of(b)) < Rank.REAL
    if not (of_numpy and operation is operator.truediv):
        machine.fail_if(b == 0, "ZeroDivisionError: division by zero")
    if operation is operator.truediv:
        for x in (a, b) if are_whole else ():
            check_fits_a_real(x)
    elif not are_whole:
        _check_is_small(a)
    elif not machine.recorder.fast_math and (isinstance(b, Symbolic) or b < 0):
        machine.faults.doubt(either(a < -_LARGEST, b < -_LARGEST), TOO_LARGE)
    found = operation(a, b)
    return known_to_have(found, bits_of(b)) if are_whole and operation is operator.mod else found


def _power(base: Lanes, exponent: Lanes) -> Lanes:
    machine, are_whole = now(), max(rank_of(base), rank_of(exponent)) < Rank.REAL
    if are_whole and not isinstance(exponent, Symbolic) and 0 <= exponent <= _MOST_MULTIPLIED:
        found = 1
        for _ in range(exponent):
            found = computed(operator.mul, found, base)
        return found
    found, machine.is_rough = base**exponent, True
    if isinstance(exponent, Symbolic) or exponent != 2 or not is_numpys(base):
        machine.fail_if(~ops.flag(abs(found) < math.inf), "OverflowError: this power is not a finite real")
    if not is_constant(exponent) and rank_of(exponent) < Rank.REAL and bits_of(exponent) > 20:
        machine.faults.doubt(
            abs(1.0 * exponent) >= _LARGEST_EXPONENT, "this exponent is too large; use math.exp"
        )
    if are_whole:
        machine.fail_if(
            (is_numpys(base) or is_numpys(exponent)) and exponent < 0, "ValueError: a negative power"
        )
        _check_is_small(found)
    return found


def _shifted(operation: Any, a: Lanes, count: Lanes) -> Wrapped:
    machine = now()
    last = 31 if machine.recorder.fast_math else ALL_BITS
    machine.fail_if(count < 0, "ValueError: negative shift count")
    found = operation(a, within := ops.minimum(count, last))
    if operation is operator.rshift:
        return Wrapped(found)
    found = ops.where(count > last, 0, found)
    is_small = not isinstance(count, Symbolic) and bits_of(a) + count <= ALL_BITS
    return Wrapped(found, not (is_small or machine.recorder.fast_math) and (found >> within) != a)


def _overflows(operation: Any, a: Lanes, b: Lanes, found: Lanes) -> Lanes:
    sizes = bits_of(a), bits_of(b)
    if now().recorder.fast_math or rank_of(found) != Rank.WHOLE:
        return False
    if operation is operator.mul:
        if sum(sizes) <= ALL_BITS or Rank.FLAG in (rank_of(a), rank_of(b)):
            return False
        for one, other in ((a, b), (b, a)):
            if not isinstance(other, Symbolic):
                most = _LARGEST // max(abs(int(other)), 1)
                return (one > most) | (one < -most)
        return abs(ops.real(a) * ops.real(b)) > 0.999 * _LARGEST
    if max(sizes) < ALL_BITS:
        return False
    if operation is operator.add and not isinstance(a, Symbolic):
        a, b = b, a
    is_negative = False if rank_of(b) == Rank.FLAG else b < 0
    has_turned = found < a if operation is operator.add else found > a
    return has_turned if is_negative is False else has_turned != is_negative


def _as_whole(x: Lanes) -> Lanes:
    """One that has shared a name or a list with reals, or that is a power, is held as a real."""
    if not isinstance(x, Symbolic) or rank_of(x) < Rank.REAL:
        now().fail_if(rank_of(x) == Rank.REAL, "TypeError: a real has no bits")
        return x
    _check_is_small(x)
    now().fail_if(x != ops.floor(x), "TypeError: a real has no bits; put each comparison in brackets")
    return ops.floor(x)


def _check_is_small(x: Lanes) -> None:
    if not is_constant(x) and rank_of(x) == Rank.REAL and not now().recorder.fast_math:
        now().faults.doubt((abs(x) >= 2.0**REAL_BITS) & (abs(x) < math.inf), _WAS_WHOLE)
