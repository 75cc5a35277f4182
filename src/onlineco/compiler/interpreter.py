"""Runs a trace one operation at a time, on NumPy's arrays or PyTorch's."""

import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from onlineco import ops
from onlineco.compiler.recorder import Recorder
from onlineco.compiler.trace import Kind, Loop, Node, Statement, Trace, reads

OPERATORS: dict[str, Callable[..., Any]] = {
    "+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv,
    "&": operator.and_, "|": operator.or_, "^": operator.xor, "<<": operator.lshift, ">>": operator.rshift,
    "<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge, "==": operator.eq,
    "!=": operator.ne, "multiply_high": ops.multiply_high,
}  # fmt: skip

Known = dict[Node, Any]


class Interpreter:
    """`library` is numpy or torch. Both hold int32 in 64 bits, where random words are masked."""

    def __init__(self, trace: Trace, library: Any = np, device: Any = "cpu") -> None:
        self.trace, self.library, self.device = trace, library, device
        self.pools = {name: library.asarray(pool, device=device) for name, pool in trace.pools.items()}
        self.arguments: Sequence[Any] = ()
        self.run = self._block(trace.statements, trace.outputs)

    def __call__(self, *arguments: Any) -> list[Any]:
        self.arguments = arguments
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

    def _loop(self, loop: Loop) -> Callable[[Known], None]:
        """Values are scalars or have two dimensions, [groups or 1, lanes or 1]."""
        library, body = self.library, self._block(loop.body, loop.updated)
        needed = set(reads(loop))

        def run(known: Known) -> None:
            outer = {node: known[node] for node in needed if node in known}
            grids = [x.shape for x in outer.values() if x.ndim]
            lanes = max(x.shape[-1] for x in self.arguments if x.ndim)
            shape = max((groups for groups, _ in grids), default=1), lanes
            starts, stops = (
                np.broadcast_to(np.ravel(known[x].tolist()), shape[0]) for x in (loop.start, loop.stop)
            )
            carry = [library.asarray(library.broadcast_to(known[x], shape), copy=True) for x in loop.initial]
            for t in range(starts.min(), stops.max()):
                # Bounds grow with the group, so the groups that play step t are adjacent.
                playing = slice(np.searchsorted(stops, t, "right"), np.searchsorted(starts, t, "right"))
                if playing.start >= playing.stop:
                    continue
                inner = {node: x[playing] if x.ndim and len(x) > 1 else x for node, x in outer.items()}
                inner[loop.counter] = library.full((), t, device=self.device)
                inner.update(zip(loop.carried, (library.asarray(x[playing], copy=True) for x in carry)))
                for value, new in zip(carry, body(inner)):
                    value[playing] = new
            known.update(zip(loop.carried, carry))

        return run


class OnNumPy:
    """`function` as the engines understand it, for NumPy arrays and plain numbers.

    Its arguments and results are numbers or nested tuples of them. It is traced once for each
    combination of flags, whole numbers and reals that it is given.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.traced: dict[tuple[Kind, ...], tuple[Interpreter, Any]] = {}

    def __call__(self, *arguments: Any) -> Any:
        values = [np.asarray(x) for x in leaves(arguments)]
        kinds = tuple(_KINDS[x.dtype.kind] for x in values)
        if kinds not in self.traced:
            recorder = Recorder(fast_math=False)
            symbols = (recorder.argument(index, kind) for index, kind in enumerate(kinds))
            results = self.function(*shaped_like(arguments, symbols))
            trace = recorder.finish([recorder.cast(x) for x in leaves(results)])
            self.traced[kinds] = Interpreter(trace), results
        interpreter, results = self.traced[kinds]
        found = interpreter(*(x.astype(kind, copy=False)[()] for x, kind in zip(values, kinds)))
        return shaped_like(results, iter(found))


_KINDS: dict[str, Kind] = {"b": "bool", "i": "int64", "u": "int64", "f": "float64"}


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
