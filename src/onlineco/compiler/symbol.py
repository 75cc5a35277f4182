"""Python's operators on a value that is being traced."""

import math
from collections.abc import Callable
from numbers import Real
from typing import Any, NoReturn

from onlineco import ops
from onlineco.compiler.trace import Kind, Node, is_float
from onlineco.core.errors import UserError

_MULTIPLIED_OUT = 64  # the largest power


def _binary(operation: str, reflected: bool = False) -> Callable[["Symbol", Any], "Symbol"]:
    def method(self: "Symbol", other: Any) -> "Symbol":
        if isinstance(other, ops.Array):
            return NotImplemented
        return self.apply(operation, other, self) if reflected else self.apply(operation, self, other)

    return method


class Symbol(ops.Symbolic):
    __array_ufunc__ = None  # so that NumPy's scalars defer to the operators below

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
    __and__ = __rand__ = _binary("&")
    __or__ = __ror__ = _binary("|")
    __xor__ = __rxor__ = _binary("^")
    __lshift__, __rlshift__ = _binary("<<"), _binary("<<", True)
    __rshift__, __rrshift__ = _binary(">>"), _binary(">>", True)
    __lt__, __le__, __gt__, __ge__ = _binary("<"), _binary("<="), _binary(">"), _binary(">=")
    __eq__, __ne__ = _binary("=="), _binary("!=")  # type: ignore[assignment]

    def __mod__(self, other: Any) -> "Symbol":
        return self - self // other * other

    def __rmod__(self, other: Any) -> "Symbol":
        return other - other // self * self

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
        if self.kind != "bool":
            raise UserError("~ negates a flag or a comparison, not a number; write x == 0")
        return self ^ True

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
        raise UserError(
            "a value that differs between episodes cannot steer if, and, or, not, min or max; "
            "use ops.where, ops.minimum or ops.maximum, or &, | and ~ with each comparison in brackets"
        )

    def __float__(self) -> NoReturn:
        raise UserError(
            "a value that differs between episodes is not one Python number; "
            "use onlineco.ops in place of math, int and round, and ops.lookup in place of indexing"
        )

    __index__ = __float__

    def __round__(self, digits: int | None = None) -> NoReturn:
        self.__float__()


def _power(base: Any, exponent: Any) -> Any:
    if isinstance(exponent, Symbol) and not is_float(exponent.kind):
        # By squaring, so that 2**t is exact.
        result, square, count = 1.0, ops.real(base), abs(exponent)
        for bit in range(20):
            result = result * ops.where(count & (1 << bit), square, 1.0)
            square = square * square
        return ops.where(exponent < 0, 1 / result, result)
    return ops.where(exponent == 0, 1.0, ops.exp(exponent * ops.log(base)))
