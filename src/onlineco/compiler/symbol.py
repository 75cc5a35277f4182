"""Python's operators on a value that is being traced."""

import math
from collections.abc import Callable
from numbers import Real
from typing import Any, NoReturn

from onlineco import ops
from onlineco.compiler.trace import Kind, Node, is_float
from onlineco.core.errors import Uncompilable

_MULTIPLIED_OUT = 64  # the largest power


def _binary(operation: str, reflected: bool = False) -> Callable[["Symbol", Any], "Symbol"]:
    def method(self: "Symbol", other: Any) -> "Symbol":
        if isinstance(other, ops.Array):
            return NotImplemented
        return self.apply(operation, other, self) if reflected else self.apply(operation, self, other)

    return method


class Symbol(ops.Symbolic):
    __array_ufunc__ = None  # so that NumPy's scalars defer to the operators below
    is_numpys = False  # whether Python would hold one of NumPy's scalars here
    finer: Callable[[], "Symbol"] | None = None  # of a uniform number: the same, with more digits

    def __init__(self, recorder: Any, node: Node) -> None:
        self.recorder, self.node = recorder, node
        self.kind: Kind = node.kind
        self.size, self.scope = node.size, recorder.scopes[-1]

    def apply(self, operation: str, *operands: Any) -> "Symbol":
        return self.recorder.apply(operation, *operands)

    __add__, __radd__ = _binary("+"), _binary("+", True)
    __sub__, __rsub__ = _binary("-"), _binary("-", True)
    __mul__, __rmul__ = _binary("*"), _binary("*", True)
    __truediv__, __rtruediv__ = _binary("/"), _binary("/", True)
    __floordiv__, __rfloordiv__ = _binary("//"), _binary("//", True)
    __mod__, __rmod__ = _binary("%"), _binary("%", True)
    __and__ = __rand__ = _binary("&")
    __or__ = __ror__ = _binary("|")
    __xor__ = __rxor__ = _binary("^")
    __lshift__, __rlshift__ = _binary("<<"), _binary("<<", True)
    __rshift__, __rrshift__ = _binary(">>"), _binary(">>", True)
    __lt__, __le__, __gt__, __ge__ = _binary("<"), _binary("<="), _binary(">"), _binary(">=")
    __eq__, __ne__ = _binary("=="), _binary("!=")  # type: ignore[assignment]

    def __pos__(self) -> "Symbol":
        return 0 + self

    def __neg__(self) -> "Symbol":
        return -1 * self

    def __abs__(self) -> "Symbol":
        return ops.where(self < 0, -self, self)

    def __floor__(self) -> "Symbol":
        return ops.floor(self)

    def __ceil__(self) -> "Symbol":
        return -ops.floor(-self)

    def __invert__(self) -> "Symbol":
        return self ^ (True if self.kind == "bool" else -1)

    def __pow__(self, exponent: Any) -> Any:
        if not isinstance(exponent, Real) or abs(float(exponent)) > _MULTIPLIED_OUT or exponent % 1:
            return (
                ops.sqrt(self) if isinstance(exponent, Real) and exponent == 0.5 else _power(self, exponent)
            )
        base = self if isinstance(exponent, int) and exponent >= 0 else ops.real(self)
        product = math.prod([base] * abs(math.floor(exponent)), start=self.apply("cast", True, base.kind))
        return 1 / product if exponent < 0 else product

    def __rpow__(self, base: Any) -> Any:
        return _power(base, self)

    def __bool__(self) -> NoReturn:
        raise Uncompilable("a value that differs between episodes steers code that is not compiled")

    def __float__(self) -> NoReturn:
        raise Uncompilable("a value that differs between episodes is given to code that is not compiled")

    __index__ = __float__

    def __round__(self, digits: int | None = None) -> NoReturn:
        self.__float__()


def _power(base: Any, exponent: Any) -> Any:
    if isinstance(exponent, Symbol) and not is_float(exponent.kind):
        return _by_squaring(base, exponent, 20)
    size = ops.where(exponent == 0, 1.0, ops.exp(exponent * ops.log(abs(base))))
    if isinstance(exponent, Symbol):
        is_whole = (exponent == ops.floor(exponent)) & (abs(exponent) < _MULTIPLIED_OUT)
        size = ops.where(is_whole, _by_squaring(abs(base), ops.floor(exponent), 6), size)
    if not isinstance(base, Symbol) and base >= 0:
        return size
    half = exponent / 2 - ops.floor(exponent / 2)
    return size * ops.where(base < 0, ops.where(half == 0, 1.0, ops.where(half == 0.5, -1.0, math.nan)), 1.0)


def _by_squaring(base: Any, count: Any, bits: int) -> Any:
    """So that 2**t is exact."""
    result, square = 1, ops.real(base)
    for bit in range(bits):
        result = result * ops.where(abs(count) & (1 << bit), square, 1)
        square = square * square
    return ops.where(count < 0, 1 / result, result)
