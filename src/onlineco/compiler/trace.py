"""Turns branch-free Python into a list of operations, by running it once on symbols.

Numbers and arrays that the code meets become the kernel's data, not part of its text. So one
compiled kernel serves every n, budget, series and seed.
"""

import hashlib
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, Literal, NoReturn

import numpy as np

from onlineco.compiler.engine import Body, Grid, Program
from onlineco.core.errors import BRANCHING, UserError
from onlineco.core.rules import Values
from onlineco.ops import Symbolic

Kind = Literal["bool", "int", "float"]
_WIDENING: tuple[Kind, ...] = ("bool", "int", "float")
_COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")


@dataclass(frozen=True, eq=False)
class Node:
    """One operation. A result that is not `varying` is the same in all lanes of a group."""

    id: int
    operation: str
    operands: tuple["Node", ...]
    kind: Kind
    varying: bool
    detail: tuple[int, ...] = ()

    def __repr__(self) -> str:
        return f"{self.id}={self.operation}{[x.id for x in self.operands]}{self.kind}{self.detail}"


@dataclass(frozen=True)
class Loop:
    """`for counter in range(start, stop)`, cut short once the first carried value is 0 in all lanes."""

    start: Node
    stop: Node
    counter: Node
    carried: tuple[Node, ...]  # they hold `initial`, then `updated` after each pass, and outlive the loop
    initial: tuple[Node, ...]
    body: list["Node | Loop"]
    updated: tuple[Node, ...]


@dataclass
class Trace:
    """A recorded program, with the numbers it reads."""

    statements: list[Node | Loop] = field(default_factory=list)
    outputs: tuple[Node, ...] = ()
    ints: list[int] = field(default_factory=list)
    floats: list[float] = field(default_factory=list)
    tables: list[np.ndarray] = field(default_factory=list)

    def fingerprint(self) -> str:
        return hashlib.sha256(repr((self.statements, self.outputs)).encode()).hexdigest()[:20]

    def data(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The kernel's arguments `ints`, `floats` and `tables`, padded so that none is empty."""
        return (
            np.array([*self.ints, 0], dtype=np.int64).astype(np.int32),
            np.array([*self.floats, 0], dtype=np.float32),
            np.concatenate([*self.tables, [0]], dtype=np.float32),
        )


@dataclass(frozen=True)
class LearnerTable:
    """Stands for the one table that changes from call to call: the current policy's."""

    shape: tuple[int, ...]


def record(program: Program, table_shape: tuple[int, ...]) -> Trace:
    recorder = _Recorder()
    iteration, group, lane = (
        recorder.emit(name, (), "int", varying=name == "lane") for name in ("iteration", "group", "lane")
    )
    outputs = program(Grid(iteration, group, lane, recorder.repeat), LearnerTable(table_shape))
    recorder.trace.outputs = tuple(recorder.convert(output, "float").node for output in outputs)
    recorder.trace.statements[:0] = recorder.constants
    return recorder.trace


def _binary(operation: str, reflected: bool = False) -> Callable[["Symbol", Any], "Symbol"]:
    def method(self: "Symbol", other: Any) -> "Symbol":
        return self.apply(operation, other, self) if reflected else self.apply(operation, self, other)

    return method


class Symbol(Symbolic):
    __array_ufunc__ = None  # so that NumPy's scalars defer to the operators below

    def __init__(self, recorder: "_Recorder", node: Node) -> None:
        self.recorder, self.node = recorder, node

    def apply(self, operation: str, *operands: Any) -> "Symbol":
        return self.recorder.apply(operation, *operands)

    __add__, __radd__ = _binary("+"), _binary("+", True)
    __sub__, __rsub__ = _binary("-"), _binary("-", True)
    __mul__, __rmul__ = _binary("*"), _binary("*", True)
    __truediv__, __rtruediv__ = _binary("/"), _binary("/", True)
    __and__ = __rand__ = _binary("&")
    __or__ = __ror__ = _binary("|")
    __xor__ = __rxor__ = _binary("^")
    __lshift__, __rshift__ = _binary("<<"), _binary(">>")
    __lt__, __le__, __gt__, __ge__ = _binary("<"), _binary("<="), _binary(">"), _binary(">=")
    __eq__, __ne__ = _binary("=="), _binary("!=")  # type: ignore[assignment]

    def __neg__(self) -> "Symbol":
        return -1 * self

    def __abs__(self) -> "Symbol":
        return self.apply("where", self < 0, -self, self)

    def __invert__(self) -> "Symbol":
        if self.node.kind != "bool":
            raise UserError("~ negates the result of a comparison, not a number")
        return self ^ True

    def __pow__(self, exponent: int) -> "Symbol":
        if not isinstance(exponent, int) or exponent < 1:
            raise UserError("** needs a whole exponent of 1 or more; see ops.sqrt, ops.exp and ops.log")
        return math.prod([self] * (exponent - 1), start=self)

    def __bool__(self) -> NoReturn:
        raise UserError(BRANCHING)

    def __float__(self) -> NoReturn:
        raise UserError(
            "a value that differs between episodes is not one Python number; "
            "use onlineco.ops in place of math, and ops.lookup in place of indexing"
        )

    __index__ = __float__


def _kind(value: Any) -> Kind:
    if isinstance(value, Symbol):
        return value.node.kind
    for kind, types in zip(_WIDENING, (bool | np.bool_, int | np.integer, float | np.floating)):
        if isinstance(value, types):
            return kind
    raise UserError(f"expected a number, not {type(value).__name__}; read arrays with ops.lookup")


class _Recorder:
    def __init__(self) -> None:
        self.trace = Trace()
        self.block = self.trace.statements
        self.constants: list[Node | Loop] = []
        self.tables: dict[int, tuple[Any, Symbol, Symbol]] = {}
        self.floats: dict[float, Symbol] = {}
        self.count = 0

    def node(self, operation: str, operands: Values, kind: Kind, varying: bool, *detail: int) -> Symbol:
        self.count += 1
        nodes = tuple(operand.node for operand in operands)
        varying = varying or any(node.varying for node in nodes)
        return Symbol(self, Node(self.count, operation, nodes, kind, varying, detail))

    def emit(
        self, operation: str, operands: Values, kind: Kind, *detail: int, varying: bool = False
    ) -> Symbol:
        symbol = self.node(operation, operands, kind, varying, *detail)
        self.block.append(symbol.node)
        return symbol

    def constant(self, value: Any, kind: Kind, literal: bool = False) -> Symbol:
        """Zero and bit patterns go into the text, where the compiler can use them; the rest is data."""
        if literal or kind == "bool" or (kind == "float" and value == 0):
            symbol = self.node("literal", (), kind, False, int(value))
        elif kind == "float" and value in self.floats:
            return self.floats[value]  # one symbol, so that the compiler sees repeated work as the same
        elif kind == "int":
            symbol = self.node("constant", (), kind, False, len(self.trace.ints))
            self.trace.ints.append(int(value))
        else:
            symbol = self.floats[value] = self.node("constant", (), kind, False, len(self.trace.floats))
            self.trace.floats.append(float(value))
        self.constants.append(symbol.node)
        return symbol

    def convert(self, value: Any, kind: Kind) -> Symbol:
        if _WIDENING.index(_kind(value)) > _WIDENING.index(kind):
            raise UserError(f"a value that must stay {kind} became {_kind(value)}")
        if not isinstance(value, Symbol):
            return self.constant(value, kind)
        return value if value.node.kind == kind else self.emit("convert", (value,), kind)

    def apply(self, operation: str, *operands: Any) -> Symbol:
        if operation == "lookup":
            return self.lookup(*operands)
        if operation == "where":
            condition, *choices = operands
            kind = _widest(choices)
            converted = (self.convert(condition, "bool"), *(self.convert(x, kind) for x in choices))
            return self.emit("where", converted, kind)
        if len(operands) == 1:
            kind = "int" if operation == "floor" else "float"
            return self.emit(operation, (self.convert(operands[0], "float"),), kind)
        return self.binary(operation, *operands)

    def binary(self, operation: str, a: Any, b: Any) -> Symbol:
        kind = "float" if operation == "/" else _widest((a, b))
        if operation in ("+", "*"):
            for x, y in ((a, b), (b, a)):
                if not isinstance(x, Symbol) and x == (operation == "*") and kind != "bool":
                    return self.convert(y, kind)  # 0 + y or 1 * y
                if operation == "*" and isinstance(x, Symbol) and _kind(x) == "bool":
                    return self.apply("where", x, self.convert(y, kind), False)
        if operation == "/" and not isinstance(b, Symbol):
            return self.binary("*", a, 1 / b)
        if kind == "bool" and operation not in ("&", "|", "^", "==", "!="):
            raise UserError(f"{operation} between two comparisons is ambiguous; multiply one by 1.0 first")
        if operation in ("&", "|", "^", "<<", ">>") and kind == "float":
            raise UserError(f"{operation} joins comparisons, not numbers; put each comparison in brackets")
        if operation in ("&", "<<", ">>", "multiply_high") and not isinstance(b, Symbol):
            b = self.constant(b, kind, literal=True)
        operands = (self.convert(a, kind), self.convert(b, kind))
        return self.emit(operation, operands, "bool" if operation in _COMPARISONS else kind)

    def lookup(self, table: Any, row: Symbol, column: int) -> Symbol:
        if _kind(row) != "int":
            raise UserError("ops.lookup needs a whole row number; see ops.floor")
        if not isinstance(table, np.ndarray | LearnerTable) or len(table.shape) not in (1, 2):
            raise UserError("ops.lookup needs a NumPy array of one or two dimensions")
        width = math.prod(table.shape[1:])
        if not 0 <= column < width or table.shape[0] == 0:
            raise UserError(f"ops.lookup cannot read column {column} of a table of shape {table.shape}")
        if id(table) not in self.tables:
            offset = 0
            if isinstance(table, np.ndarray):
                offset = sum(len(earlier) for earlier in self.trace.tables)
                self.trace.tables.append(table.ravel())
            last_row = self.constant(table.shape[0] - 1, "int")
            self.tables[id(table)] = table, self.constant(offset, "int"), last_row
        _, start, last_row = self.tables[id(table)]
        source = "table" if isinstance(table, LearnerTable) else "tables"
        return self.emit(source, (row, last_row, start), "float", width, column)

    def repeat(self, start: Any, stop: Any, body: Body, carry: Values) -> Values:
        bounds = self.convert(start, "int").node, self.convert(stop, "int").node
        initial = tuple(self.convert(value, _kind(value)).node for value in carry)
        counter = self.node("counter", (), "int", False)
        carried = tuple(self.node("carried", (), node.kind, True) for node in initial)
        outer, self.block = self.block, []
        results = zip(body(counter, carried), initial, strict=True)
        updated = tuple(self.convert(value, node.kind).node for value, node in results)
        outer.append(
            Loop(*bounds, counter.node, tuple(x.node for x in carried), initial, self.block, updated)
        )
        self.block = outer
        return carried


def _widest(values: Iterable[Any]) -> Kind:
    return max((_kind(value) for value in values), key=_WIDENING.index)
