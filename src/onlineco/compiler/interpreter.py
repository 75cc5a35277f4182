"""Runs a trace one operation at a time, on NumPy's arrays or PyTorch's."""

import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from onlineco import ops
from onlineco.compiler.faults import Outgrown, raise_first
from onlineco.compiler.recorder import Recorder, stored
from onlineco.compiler.trace import Kind, Loop, Node, Statement, Trace, reads

OPERATORS: dict[str, Callable[..., Any]] = {
    "+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv,
    "&": operator.and_, "|": operator.or_, "^": operator.xor, "<<": operator.lshift, ">>": operator.rshift,
    "<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge, "==": operator.eq,
    "!=": operator.ne, "//": operator.floordiv, "multiply_high": ops.multiply_high,
}  # fmt: skip

Known = dict[Node, Any]


class Interpreter:
    """`library` is numpy or torch. Both hold int32 in 64 bits, where random words are masked."""

    def __init__(self, trace: Trace, library: Any = np, device: Any = "cpu") -> None:
        self.trace, self.library, self.device = trace, library, device
        self.pools = {name: library.asarray(pool, device=device) for name, pool in trace.pools.items()}
        self.arguments: Sequence[Any] = ()
        self.shape: tuple[int, ...] = ()  # of the lanes at work; an array is [size, *shape]
        self.notes: Any = None
        self.operations = 0  # of the last call
        self.run = self._block(trace.statements, trace.outputs)

    def __call__(self, shape: tuple[int, ...], *arguments: Any) -> list[Any]:
        self.shape, self.arguments, self.operations = shape, arguments, 0
        with np.errstate(all="ignore"):  # an ended episode plays on, and may divide by 0
            return self.run({})

    def _block(self, statements: list[Statement], results: Sequence[Node]) -> Callable[[Known], list[Any]]:
        steps, needed = [], set(results)
        for statement in reversed(statements):
            last_read = set(reads(statement)) - needed
            needed |= last_read
            action = self._loop(statement) if isinstance(statement, Loop) else self._node(statement)
            steps.append((statement, action, tuple(last_read)))
        steps.reverse()

        def run(known: Known) -> list[Any]:
            self.operations += len(steps)
            for statement, action, last_read in steps:
                if isinstance(statement, Node):
                    known[statement] = action(*[known[x] for x in statement.operands])
                else:
                    action(known)
                for node in last_read:
                    known.pop(node, None)
            return [known[node] for node in results]

        return run

    def _node(self, node: Node) -> Callable[..., Any]:
        library, dtype = self.library, getattr(self.library, node.kind.replace("int32", "int64"))
        match node.operation, node.detail:
            case "argument", (int(index),) if node.size:
                return lambda: self._spread(self.arguments[index], node.size)
            case (("fill" | "copy"), _):
                return lambda x: self._spread(x, node.size)
            case "get", _:
                return lambda array, index: array[self._entries(index)]
            case "put", _:
                return self._put
            case "note", _:
                return self._note
            case "argument", (int(index),):
                return lambda: self.arguments[index]
            case "literal", (value,):
                constant = library.asarray(value, dtype=dtype, device=self.device)[()]
                return lambda: constant
            case "load", (str(pool), int(offset)) if node.operands:
                return lambda position: self.pools[pool][offset:].take(position)
            case "load", (str(pool), int(offset)):
                constant = self.pools[pool][offset]
                return lambda: constant
            case "convert", _:
                return lambda x: library.asarray(x, dtype=dtype)
        return OPERATORS.get(node.operation) or getattr(library, node.operation)

    def _spread(self, value: Any, size: int = 0) -> Any:
        """A copy with an entry for every lane."""
        shape = (size, *self.shape) if size else self.shape
        return self.library.asarray(self.library.broadcast_to(value, shape), copy=True)

    def _entries(self, index: Any) -> tuple[Any, ...]:
        ranges = (self.library.arange(length, device=self.device) for length in self.shape)
        return index, *(x.reshape(-1, *[1] * (len(self.shape) - 1 - axis)) for axis, x in enumerate(ranges))

    def _put(self, array: Any, index: Any, value: Any) -> Any:
        array[self._entries(index)] = value
        return array

    def _note(self, plane: Any, group: Any, value: Any) -> None:
        self.notes[plane, group, self._entries(plane)[-1]] = value

    def _pass(self, loop: Loop) -> Callable[[Known], list[Any]]:
        return self._block(loop.body, loop.updated)

    def _loop(self, loop: Loop) -> Callable[[Known], None]:
        body, needed = self._pass(loop), set(reads(loop))
        may_look = loop.may_stop and str(self.device) == "cpu"  # a GPU would have to wait

        def run(known: Known) -> None:
            outer, shape = {node: known[node] for node in needed if node in known}, self.shape
            carry = [known[x] if x.size else self._spread(known[x]) for x in loop.initial]
            starts, stops = (np.ravel(known[x].tolist()) for x in (loop.start, loop.stop))
            if by_group := max(len(starts), len(stops)) > 1:
                starts, stops = np.broadcast_arrays(starts, stops)
            for t in range(starts.min(), stops.max()):
                if may_look and not carry[0].any():
                    break
                inner, parts = dict(outer), carry
                if by_group:  # bounds grow with the group, so the groups that play step t are adjacent
                    playing = slice(np.searchsorted(stops, t, "right"), np.searchsorted(starts, t, "right"))
                    if playing.start >= playing.stop:
                        continue
                    self.shape = (int(playing.stop - playing.start), shape[1])
                    inner = {
                        node: x[..., playing, :] if x.ndim and x.shape[-2] > 1 else x
                        for node, x in outer.items()
                    }
                    parts = [x[..., playing, :] for x in carry]
                inner[loop.counter] = self.library.full((), t, device=self.device)[()]
                inner.update(
                    (node, x if node.size else self._spread(x)[()]) for node, x in zip(loop.carried, parts)
                )
                for part, new in zip(parts, body(inner)):
                    if new is not part:
                        part[...] = new
            self.shape = shape
            known.update(zip(loop.carried, carry))

        return run


class OnNumPy:
    """`function` as the engines understand it, for NumPy arrays and plain numbers.

    Its arguments and results are numbers, `ops.Array`s or nested tuples of them. It is traced once for each
    combination of flags, whole numbers and reals that it is given, and for each `version`.
    """

    def __init__(self, function: Callable[..., Any], version: Callable[[], Any] = lambda: None) -> None:
        self.function, self.version = function, version
        self.traced: dict[Any, tuple[Interpreter, Any]] = {}

    def __call__(self, *arguments: Any) -> Any:
        try:
            return self._called(arguments)
        except Outgrown:
            self.traced.clear()
            return self(*arguments)

    def _called(self, arguments: tuple[Any, ...]) -> Any:
        sizes = [len(x) if isinstance(x, ops.Array) else 0 for x in leaves(arguments)]
        values = [np.asarray(stored(x)) for x in leaves(arguments)]
        forms = tuple((_KINDS[x.dtype.kind], size) for x, size in zip(values, sizes))
        if (key := (forms, self.version())) not in self.traced:
            with Recorder(fast_math=False) as recorder:
                symbols = (recorder.argument(*form) for form in forms)
                results = self.function(*shaped_like(arguments, symbols))
                self.traced[key] = (
                    Interpreter(
                        recorder.finish([recorder.cast(x) for x in leaves(results)], with_faults=True)
                    ),
                    results,
                )
        interpreter, results = self.traced[key]
        shape = np.broadcast_shapes(*(x.shape[1:] if size else x.shape for x, size in zip(values, sizes)))
        values = [
            x.reshape(size, *[1] * (len(shape) + 1 - x.ndim), *x.shape[1:]) if size else x
            for x, size in zip(values, sizes)
        ]
        found = interpreter(shape, *(x.astype(kind, copy=False)[()] for x, (kind, _) in zip(values, forms)))
        if interpreter.trace.faults:
            raise_first(interpreter.trace.faults, found[-1])
        return shaped_like(
            results, (ops.Array(x) if node.size else x for x, node in zip(found, interpreter.trace.outputs))
        )


_KINDS: dict[str, Kind] = {"b": "bool", "i": "int64", "u": "int64", "f": "float64"}


def arguments_like(recorder: Recorder, examples: Any) -> Any:
    """In the form of those nested symbols."""
    return shaped_like(examples, (recorder.argument(x.kind, x.size) for x in map(stored, leaves(examples))))


def leaves(nested: Any) -> Iterator[Any]:
    if isinstance(nested, tuple):
        for each in nested:
            yield from leaves(each)
    else:
        yield nested


def shaped_like(nested: Any, values: Iterator[Any]) -> Any:
    """The inverse of `leaves`. Named tuples keep their names."""
    if not isinstance(nested, tuple):
        return next(values)
    return getattr(nested, "_make", tuple)([shaped_like(each, values) for each in nested])
