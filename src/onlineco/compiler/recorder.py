"""Turns branch-free Python into a trace, by running it once on symbols.

What an operator means for flags, whole numbers and reals is settled here, once for all back ends. As
in Python, a flag counts as 0 or 1, and a plain number takes the precision of the symbol that it meets.
"""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, Self

import numpy as np

from onlineco import ops
from onlineco.compiler.faults import Faults, Replay
from onlineco.compiler.symbol import Symbol
from onlineco.compiler.trace import (
    COMPARISONS,
    KINDS,
    POOLS,
    Box,
    Kind,
    Loop,
    Node,
    Statement,
    Trace,
    hoisted,
    is_float,
    reads,
    replace_reads,
    with_copies,
    without_dead_code,
)
from onlineco.core.errors import UserError
from onlineco.ops.arrays import Array, tracer

Symbols = tuple[Symbol, ...]

_BITWISE = ("&", "|", "^", "<<", ">>")
MAX_ARRAY = 100_000
TOO_LARGE = "a whole number needs over 64 bits; use a real, or take a remainder sooner"
_RARE = 1e-3  # a chance for which a uniform number's 24 bits are too few


class ChangingTable(NamedTuple):
    """Stands for the one table that a kernel is given anew at each call."""

    shape: tuple[int, ...]
    start: int = 0  # within that table, for a part of it


class OpenLoop(NamedTuple):
    counter: Symbol
    notes: dict[Any, Any]  # for whoever needs something of their own in each pass
    afterwards: list[Callable[[], Any]]  # to do once it is closed
    level: tuple[list[Statement], list[int]]  # its block and its scopes


class Recorder:
    """Use it as a context, within which `ops.array` and `ops.fold` record too."""

    def __init__(self, fast_math: bool, is_watched: bool = False, replay: Replay | None = None) -> None:
        self.fast_math, self.replay = fast_math, replay
        self.is_watched = is_watched  # whether a path that Python has yet to take is a fault
        self.listeners: list[Callable[..., None]] = []
        self.whole: Kind = "int32" if fast_math else "int64"
        self.real: Kind = "float32" if fast_math else "float64"
        self.block: list[Statement] = []
        self.constants: list[Statement] = []
        # A pool starts with its constants, so that their places do not depend on any table's size.
        self.numbers: dict[str, list[Any]] = {name: [] for name in POOLS if name != "table"}
        self.arrays: dict[str, list[tuple[int, np.ndarray]]] = {name: [] for name in self.numbers}
        self.known: dict[Any, Symbol] = {}  # results to use again, while their scope is open
        self.tables: dict[Any, tuple[Any, str, Kind, Any, list[Symbol]]] = {}
        self.memos: dict[Any, Any] = {}  # for whoever works something out once for a trace
        self.ids, self.scopes, self.notes = itertools.count(1), [0], 0
        self.argument_count = 0
        self._tokens: list[Any] = []
        self.loops: list[OpenLoop] = []
        self.dials: list[tuple[np.ndarray, ChangingTable]] = []
        self.changing_size = 0  # of the changing table, so far
        self.faults = Faults(self)
        self.boxes: list[Box] = [self.faults.first]

    def __enter__(self) -> Self:
        self._tokens.append(tracer.set(self))
        return self

    def __exit__(self, *exception: object) -> None:
        tracer.reset(self._tokens.pop())

    def argument(self, kind: Kind, size: int = 0, varying: bool = True, index: int | None = None) -> Any:
        """The trace's next one, unless it is an earlier one's `index`."""
        if index is None:
            index, self.argument_count = self.argument_count, self.argument_count + 1
        symbol = self._node("argument", (), kind, varying, index, size=size)
        self.constants.append(symbol.node)
        symbol.scope = 0
        return Array(symbol) if size else symbol

    def finish(self, outputs: Iterable[Any], with_faults: bool = False) -> Trace:
        faults = tuple(fault for _, fault in self.faults.possible.values()) if with_faults else ()
        nodes = tuple(stored(output).node for output in outputs)
        if faults:
            nodes += (self.cast(self.faults.first.value, "float32").node,)
        for pool, arrays in self.arrays.items():
            end = len(self.numbers[pool])
            for place, array in arrays:  # `place` is that of the constant which says where the array starts
                self.numbers["ints"][place], end = end, end + array.size
        with np.errstate(over="ignore"):
            pools = {  # padded, so that none is empty
                name: np.concatenate(
                    [np.array(self.numbers[name], POOLS[name]), *(x.ravel() for _, x in arrays), [0]],
                    dtype=POOLS[name],
                )
                for name, arrays in self.arrays.items()
            }
        statements = with_copies(
            without_dead_code(self.constants + self.block, set(nodes)), nodes, (), self.ids
        )
        return Trace(statements, nodes, pools, self.fast_math, self.notes, faults, tuple(self.listeners))

    def dial(self, numbers: np.ndarray) -> ChangingTable:
        """For an array that changes in place. A `NamedKernel` reads it anew at each call."""
        if not any(known is numbers for known, _ in self.dials):
            self.dials.append((numbers, ChangingTable(numbers.shape, self.changing_size)))
            self.changing_size += numbers.size
        return next(table for known, table in self.dials if known is numbers)

    def filled(self, size: int, value: Any) -> Symbol:
        if not 1 <= size <= MAX_ARRAY:
            raise UserError(f"an array must have from 1 to {MAX_ARRAY:,} entries, not {size:,}")
        value = self.cast(value)
        return self._emit("fill", (value,), value.kind, size, size=size)

    def unaffected(self, function: Callable[[Any], Sequence[Any]]) -> list[Any]:
        """The results of a function of a whole number, with None for those that depend on it."""
        first, argument = len(self.block), self._node("carried", (), self.whole, True)
        fault, replay, self.replay = self.faults.first.value, self.replay, None
        results, affected = [self.cast(x) for x in function(argument)], {argument.node}
        self.faults.first.value, self.replay = fault, replay
        for statement in self.block[first:]:
            if affected.intersection(reads(statement)):
                affected.update(statement.carried if isinstance(statement, Loop) else [statement])
        return [None if stored(x).node in affected else x for x in results]

    def note(self, plane: Any, planes: int, value: Any) -> None:
        """Write to one of `planes` further outputs, from within a loop."""
        if self.replay:
            return
        self.notes = max(self.notes, planes)
        group = self.argument("int32", varying=False, index=1)
        self._emit("note", (self.cast(plane, "int32"), group, self.cast(value, "float32")), "float32")

    def tell(self, listener: Callable[..., None], *values: Any) -> None:
        """In a replay, it is called with those values whenever the lane comes here."""
        self.listeners.append(listener)
        told = (self.faults.guard(), *(stored(self.cast(x)) for x in values))
        self._emit("tell", told, "bool", len(self.listeners) - 1)

    def apply(self, operation: str, *operands: Any) -> Symbol:
        x = operands[0]
        match operation:
            case "cast":
                return self.cast(*operands)
            case "real":
                return self.cast(x, self.real)
            case "whole":
                return self._floor(x) if is_float(x.kind) else self.cast(x, self.whole)
            case "get":
                return self._emit("get", (x, self.cast(operands[1], "int32")), x.kind)
            case "put":
                entry = self.cast(operands[1], "int32"), self.cast(operands[2], x.kind)
                return self._emit("put", (x, *entry), x.kind, size=x.size)
            case "lookup":
                return self._lookup(*operands)
            case "where":
                kind = self.common_kind(operands[1:])
                choices = (self.cast(each, kind) for each in operands[1:])
                return self._emit("where", (self.cast(ops.flag(x), "bool"), *choices), kind)
            case "/" | "//" | "%":
                return self._divided(operation, *operands)
            case "rough_sqrt":
                return self._emit("sqrt", (x,), x.kind, "rough")
            case "exp" | "log" | "sqrt" | "floor":
                x = x if is_float(x.kind) else self.cast(x, self.real)
                return self._emit(operation, (x,), x.kind)
        return self._binary(operation, *operands)

    def common_kind(self, values: Iterable[Any]) -> Kind:
        strong: Kind = "bool"
        weak: Kind = "bool"
        for x in values:
            x = x.storage if isinstance(x, Array) else x
            if not isinstance(x, Symbol):
                weak = _wider(weak, self._plain_kind(x))
            elif x.kind != strong:
                strong = _wider(strong, x.kind)
        return weak if strong == "bool" or (is_float(weak) and not is_float(strong)) else strong

    def cast(self, value: Any, kind: Kind | None = None) -> Any:
        """`value` as a symbol of that kind, or else of its own."""
        if isinstance(value, Array):
            value = value if isinstance(value.storage, Symbol) else ops.array(value.storage)
            return value if kind is None or kind == value.storage.kind else self._converted(value, kind)
        if not isinstance(value, Symbol):
            own = self._plain_kind(value)
            return self._constant(value, kind or own)
        return value if kind in (None, value.kind) else self._emit("convert", (value,), kind or value.kind)

    def repeat(
        self,
        start: Any,
        stop: Any,
        body: Callable[..., Sequence[Any]],
        carry: Sequence[Any],
        may_stop: bool = True,
    ) -> tuple[Any, ...]:
        """`carry = body(counter, carry)` for each counter from `start`.

        An entry that widens is traced again.
        """
        with self.faults.of_a_loop():
            return self._repeat(start, stop, body, carry, may_stop)

    def _repeat(
        self, start: Any, stop: Any, body: Callable[..., Sequence[Any]], carry: Sequence[Any], may_stop: bool
    ) -> tuple[Any, ...]:
        bounds = self.cast(start, "int32").node, self.cast(stop, "int32").node
        boxes, boxed = list(self.boxes), [box.value for box in self.boxes]
        initial = [stored(self.cast(value)) for value in (*carry, *boxed)]
        carried = [self._node("carried", (), x.kind, True, size=x.size) for x in initial]
        given = tuple(Array(x) if x.size else x for x in carried)
        with self._in_loop() as (loop, block):
            for box, value in zip(boxes, given[len(carry) :]):
                box.value = value
            results = (
                *body(self.cast(loop.counter, self.whole), given[: len(carry)]),
                *(x.value for x in boxes),
            )
            kinds = [self.common_kind(pair) for pair in zip(given, results, strict=True)]
            updated = [stored(self.cast(x, kind)) for x, kind in zip(results, kinds)]

        if any(x.size != y.size for x, y in zip(carried, updated)):
            raise UserError("an array must keep its length from step to step")
        if kinds != [x.kind for x in carried]:
            widened = [self.cast(x, kind) for x, kind in zip((*carry, *boxed), kinds)]
            for box, value in zip(boxes, widened[len(carry) :]):
                box.value = value
            return self._repeat(start, stop, body, widened[: len(carry)], may_stop)
        kept, idle = list(range(len(carry))), {}
        for place, box in enumerate(boxes, start=len(carry)):
            if updated[place].node is carried[place].node:
                idle[carried[place].node] = initial[place].node
            else:
                box.value = given[place]
                kept.append(place)
        nodes = [tuple(each[place].node for place in kept) for each in (carried, initial, updated)]
        whole = Loop(*bounds, loop.counter.node, nodes[0], nodes[1], block, nodes[2], may_stop)
        if idle:
            replace_reads([whole], idle)
        self.block += [whole] if stop is True else [*hoisted(whole), whole]  # one pass may be passed over
        for action in loop.afterwards:
            action()
        return given[: len(carry)]

    @contextmanager
    def _in_loop(self) -> Iterator[tuple[OpenLoop, list[Statement]]]:
        """It leaves no mark on the recorder, so that a loop can be given up."""
        outer, boxed = self.block, {box: box.value for box in self.boxes}
        self.block = []
        self.scopes.append(next(self.ids))
        level = self.block, list(self.scopes)
        self.loops.append(OpenLoop(self._node("counter", (), "int32", False), {}, [], level))
        try:
            yield self.loops[-1], self.block
        finally:
            del self.scopes[-1], self.loops[-1]
            self.block, self.boxes = outer, list(boxed)
            for box, value in boxed.items():
                box.value = value

    @contextmanager
    def back_in(self, loop: OpenLoop) -> Iterator[None]:
        """Records into a loop's own body, ahead of the loops that are open within it."""
        inner = self.block, self.scopes
        self.block, self.scopes = loop.level
        try:
            yield
        finally:
            self.block, self.scopes = inner

    def _converted(self, array: Array, kind: Kind) -> Array:
        if (node := array.storage.node).operation == "fill":
            return Array(self.filled(len(array), self.cast(Symbol(self, node.operands[0]), kind)))
        empty = Array(self.filled(len(array), self.cast(False, kind)))
        return ops.fold(
            lambda i, so_far: so_far.set_inside(i, self.cast(array.inside(i), kind)), empty, len(array)
        )

    def _binary(self, operation: str, a: Any, b: Any) -> Symbol:
        kind = self.common_kind((a, b))
        if operation in _BITWISE and is_float(kind):
            raise UserError(
                f"{operation} joins flags or whole numbers, not reals; put each comparison in brackets"
            )
        if operation in ("+", "*"):
            for x, y in ((a, b), (b, a)):
                if operation == "*" and isinstance(x, Symbol) and x.kind == "bool":
                    return self.apply("where", x, self.cast(y, kind), False)
                if not isinstance(x, Symbol) and x == (operation == "*") and kind != "bool":
                    return self.cast(y, kind)  # 0 + y or 1 * y
        if kind == "bool" and operation not in ("&", "|", "^", "==", "!="):
            kind = self.whole
        if operation in COMPARISONS[:4]:
            a, b = _finer_if_rare(a, b), _finer_if_rare(b, a)
        if operation in ("<<", ">>"):
            b = b & (31 if kind == "int32" else 63)  # back ends disagree on longer shifts
        if operation in ("&", "<<", ">>", "multiply_high") and not isinstance(b, Symbol):
            b = self._constant(b, kind, literal=True)
        operands = self.cast(a, kind), self.cast(b, kind)
        return self._emit(operation, operands, "bool" if operation in COMPARISONS else kind)

    def _divided(self, operation: str, a: Any, b: Any) -> Symbol:
        kind = self.common_kind((a, b, 0))
        real = kind if is_float(kind) else self.real
        if operation == "/" and real == "float32" and not isinstance(b, Symbol) and b:
            return self._binary("*", self.cast(a, real), 1 / b)
        quotient = self._emit("/", (self.cast(a, real), self.cast(b, real)), real)
        if operation == "/":
            return quotient
        if kind == "float64":
            whole, rest = self._real_divmod(self.cast(a, kind), self.cast(b, kind))
        else:
            if kind == "int64":
                whole = self._whole_quotient(self.cast(a, kind), b)
            else:
                whole = self.apply("floor" if real == kind else "whole", quotient)
            rest = a - whole * b
        return whole if operation == "//" else rest

    def _whole_quotient(self, a: Symbol, b: Any) -> Symbol:
        """Back ends divide only numbers that are not negative, since they round the others differently."""
        if not isinstance(b, Symbol) and b > 0 and int(b).bit_count() == 1:
            return a >> (int(b).bit_length() - 1)
        a, b = ops.where(b < 0, -a, a), self.cast(ops.maximum(abs(b), 1), a.kind)
        sign = a >> 63
        return self._emit("//", (a ^ sign, b), a.kind) ^ sign

    def _real_divmod(self, a: Symbol, b: Symbol) -> Symbols:
        """From the exact remainder, as in Python, where 1 // 0.1 is 9."""
        rest = self._emit("fmod", (a, b), a.kind)
        is_across = (rest != 0) & ((rest < 0) != (b < 0))
        return self.apply("floor", (a - rest) / b + 0.5) - is_across, ops.where(is_across, rest + b, rest)

    def _floor(self, x: Symbol) -> Symbol:
        # Back ends disagree on what does not fit, and on NaN.
        limit = 2.0**30 if self.fast_math else 2.0**63 - 1024
        return self.cast(self.apply("floor", ops.minimum(ops.maximum(x, -limit), limit)), self.whole)

    def _lookup(self, table: Any, row: Any, column: Any) -> Symbol:
        table, pool, kind, start, ends = self._placed(table)
        width = math.prod(table.shape[1:])
        if column is None and width > 1:
            raise UserError(f"ops.lookup needs a column for a table of shape {table.shape}")

        def clamped(index: Any, last: Symbol) -> Symbol:
            whole = self.cast(ops.floor(index))
            return self.cast(ops.minimum(ops.maximum(whole, 0), last), "int32")

        position = clamped(row, ends[0])
        if width > 1:
            position = self._emit("*", (position, self._constant(width, "int32", literal=True)), "int32")
        if isinstance(column, Symbol):
            position, column = position + clamped(column, ends[-1] if width > 1 else self.cast(0)), 0
        elif not 0 <= (column := column or 0) < width or column % 1:
            raise UserError(f"ops.lookup cannot read column {column} of a table of shape {table.shape}")
        entry = self._emit("load", (start + position,), POOLS[pool], pool, int(column))
        return entry != 0 if kind == "bool" else self.cast(entry, kind)

    def _placed(self, table: Any) -> tuple[Any, str, Kind, Any, list[Symbol]]:
        """A table, its pool, its entries' kind, its start in the pool, and its last row and column."""
        if not isinstance(table, ChangingTable):
            table = np.asarray(table)
            if table.dtype.kind not in "biuf" or table.ndim not in (1, 2) or not table.size:
                raise UserError("ops.lookup needs an array or a list of numbers, in one or two dimensions")
        is_short = isinstance(table, np.ndarray) and table.size <= 4096  # and so perhaps made at each call
        key = (table.dtype, table.shape, table.tobytes()) if is_short else id(table)
        if key not in self.tables:
            kind: Kind
            start: Any
            if isinstance(table, ChangingTable):
                pool = "table"
                kind = "float32"
                start = table.start and self._constant(table.start, "int32", shared=False)
            else:
                kind = self._plain_kind(table.max())
                # 32 bits are quicker to gather.
                is_small = not is_float(kind) and np.abs(table.astype(float)).max() <= 2**24
                is_single = table.dtype == np.float32 or kind == "float32" or is_small
                pool = "singles" if is_single else "doubles" if is_float(kind) else "ints"
                self.arrays[pool].append((len(self.numbers["ints"]), table))
                start = self._constant(0, "int32", shared=False)
            ends = [self._constant(size - 1, self.whole, shared=False) for size in table.shape]
            self.tables[key] = table, pool, kind, start, ends
        return self.tables[key]

    def _constant(self, value: Any, kind: Kind, literal: bool = False, shared: bool = True) -> Symbol:
        """0, a whole −1, flags and bit patterns go into the text, for a compiler to use; the rest is data.

        Equal numbers share a symbol, so that repeated work is seen as the same. A table's size and place
        are not `shared`, or every chance equality among them would need a kernel of its own.
        """
        is_basic = value is True or value == 0 or (value == -1 and not is_float(kind))
        literal = literal or kind == "bool" or (shared and is_basic)
        key, known = (value, kind, literal, shared), self.known
        if key not in known or not shared:
            if literal:
                nodes = [self._node("literal", (), kind, False, int(value))]
            else:
                pool = {"float32": "singles", "float64": "doubles"}.get(kind, "ints")
                self.numbers[pool].append(float(value) if is_float(kind) else int(value))
                nodes = [self._node("load", (), POOLS[pool], False, pool, len(self.numbers[pool]) - 1)]
                if kind != POOLS[pool]:
                    nodes.append(self._node("convert", (nodes[0],), kind, False))
            self.constants += [each.node for each in nodes]
            nodes[-1].scope = 0
            known[key] = nodes[-1]
        return known[key]

    def _plain_kind(self, value: Any) -> Kind:
        if isinstance(value, (bool, np.bool_)):
            return "bool"
        if isinstance(value, (int, np.integer)) and abs(int(value)) < 2 ** (32 if self.fast_math else 63):
            return self.whole
        if isinstance(value, int | np.integer):
            self.faults.doubt(not self.fast_math, TOO_LARGE)
        if isinstance(value, (int, float, np.integer, np.floating)):
            return self.real
        if isinstance(value, np.ndarray) and not value.ndim:
            raise UserError("expected a number, not an array without dimensions; use float() on it")
        raise UserError(f"expected a number, not {type(value).__name__}; read arrays with ops.lookup")

    def _emit(
        self, operation: str, operands: Symbols, kind: Kind, *detail: int | str, size: int = 0
    ) -> Symbol:
        nodes, is_varying = [], size > 0
        for x in operands:
            if x.scope not in self.scopes:
                raise UserError("a value from inside ops.fold is used after it; return it from the step")
            nodes.append(x.node)
            is_varying = is_varying or x.node.varying
        found = self.known.get(key := (operation, kind, detail, *nodes))
        if found is None or found.scope not in self.scopes:
            self.block.append(Node(next(self.ids), operation, tuple(nodes), kind, is_varying, detail, size))
            found = self.known[key] = Symbol(self, self.block[-1])  # type: ignore[arg-type]
        return found

    def _node(
        self, operation: str, operands: Symbols, kind: Kind, varying: bool, *detail: int | str, size: int = 0
    ) -> Symbol:
        nodes = tuple(operand.node for operand in operands)
        varying = varying or any(node.varying for node in nodes)
        return Symbol(self, Node(next(self.ids), operation, nodes, kind, varying, detail, size))


def stored(value: Any) -> Any:
    return value.storage if isinstance(value, Array) else value


def _finer_if_rare(x: Any, other: Any) -> Any:
    is_rare = not isinstance(other, Symbol) and 0 < min(other, 1 - other) < _RARE
    return x.finer() if is_rare and getattr(x, "finer", None) else x


def _wider(a: Kind, b: Kind) -> Kind:
    return a if KINDS.index(a) > KINDS.index(b) else b
