"""Turns a trace into plain Python, for one episode. There, NumPy's overhead would be all of the time."""

import contextlib
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from onlineco import ops
from onlineco.compiler.faults import Replay, raise_first
from onlineco.compiler.interpreter import leaves, shaped_like
from onlineco.compiler.recorder import Recorder, stored
from onlineco.compiler.trace import Kind, Loop, Node, Statement, Trace, homes, is_float
from onlineco.core.watchdog import ending

_TYPES: dict[str, type] = {"bool": bool, "int32": int, "int64": int, "float32": float, "float64": float}
_KINDS: dict[type, Kind] = {bool: "bool", int: "int64", float: "float64"}
_HALF = 2**63
_FURTHER_CALLS = 200  # in a replay that has found its path, since it may take that a few times more


class OnPython:
    """`function` as the engines understand it. It is called with its arguments' `flattened` values.

    Its results come flattened too, and `results` has their form.
    """

    def __init__(self, function: Callable[..., Any], *examples: Any, replay: Replay | None = None) -> None:
        with Recorder(fast_math=False, replay=replay) as recorder:
            symbols = (_argument(recorder, x) for x in flattened(examples))
            self.results = function(*shaped_like(examples, symbols))
            self.trace = recorder.finish([recorder.cast(x) for x in leaves(self.results)], with_faults=True)
        self._run = _as_function(self.trace)

    def __call__(self, values: Sequence[Any]) -> list[Any]:
        found = self._run(values)
        if self.trace.faults and (code := found.pop()):
            raise_first(self.trace.faults, code)
        return found


class Replaying:
    """Plays one lane of a trace that was recorded for that `Replay`."""

    def __init__(self, trace: Trace, replay: Replay) -> None:
        self._run, self._replay = _as_function(trace), replay

    def __call__(self, arguments: Sequence[Any], table: Any, is_confirmed: Callable[[], bool]) -> None:
        further = itertools.count()

        def after_call() -> None:
            if is_confirmed() and next(further) > _FURTHER_CALLS:
                raise _Enough

        self._replay.after_call = after_call
        with contextlib.suppress(_Enough), ending("a replay"):
            self._run(arguments, np.asarray(table, float).data)


class _Enough(Exception):
    pass


def _as_function(trace: Trace) -> Any:
    scope: dict[str, Any] = {name: pool.data for name, pool in trace.pools.items()}
    scope |= {name: getattr(math, name) for name in ("exp", "log", "sqrt", "floor", "fmod")}
    scope |= {"single": np.float32, "in_numpy": _in_numpy, "listeners": trace.listeners}
    exec(_source(trace), scope)  # the text holds only operations and numbers
    return scope["run"]


def _argument(recorder: Recorder, example: Any) -> Any:
    if isinstance(example, list):
        return recorder.argument(_KINDS[type(example[0])], len(example))
    return recorder.argument(_KINDS[type(example)])


def flattened(nested: Any) -> list[Any]:
    """Python's numbers, and a list of them for each array."""
    return [np.asarray(stored(x)).tolist() for x in leaves(nested)]


def unflattened(example: Any, values: Sequence[Any]) -> Any:
    return shaped_like(example, (ops.Array(np.array(x)) if isinstance(x, list) else x for x in values))


def _source(trace: Trace) -> str:
    lines = [*_block(trace.statements), f"return [{', '.join(f'v{x.id}' for x in trace.outputs)}]"]
    return "def run(arguments, table=None):\n" + "".join(f" {line}\n" for line in lines)


def _block(statements: list[Statement]) -> Iterator[str]:
    for each in statements:
        if isinstance(each, Node) and (name := _fallible(each)):
            yield f"try: v{each.id} = {_expression(each)}"
            operands = ", ".join(f"v{x.id}" for x in each.operands)
            yield f"except (ArithmeticError, ValueError): v{each.id} = in_numpy({name!r}, {operands})"
            continue
        if isinstance(each, Node):
            yield f"v{each.id} = {_expression(each)}"
            if each.operation == "put":
                yield f"v{each.id}[v{each.operands[1].id}] = v{each.operands[2].id}"
            continue
        carried = ", ".join(f"v{x.id}" for x in each.carried)
        yield f"{carried} = {', '.join(f'v{x.id}' for x in each.initial)}"
        yield f"for v{each.counter.id} in range(v{each.start.id}, v{each.stop.id}):"
        if each.may_stop:
            yield f" if not v{each.carried[0].id}: break"
        yield from (f" {line}" for line in _block(each.body))
        yield f" {carried} = {', '.join(_updates(each))}"


def _fallible(node: Node) -> str | None:
    """NumPy's name for an operation on which Python may raise, as in the unused side of a `where`."""
    if node.operation in ("exp", "log", "sqrt", "floor", "fmod"):
        return node.operation
    return "divide" if node.operation == "/" else None


@np.errstate(all="ignore")
def _in_numpy(name: str, *operands: float) -> float:
    """Which gives an infinity or NaN, as the engines do."""
    return float(getattr(np, name)(*operands))


def _updates(loop: Loop) -> Iterator[str]:
    """An array that lies in other memory is copied, since the next pass may write into it."""
    home = homes([loop])
    for carried, new in zip(loop.carried, loop.updated):
        is_elsewhere = new.size and home.get(new, new) is not home[carried]
        yield f"v{new.id}[:]" if is_elsewhere else f"v{new.id}"


def _expression(node: Node) -> str:
    x = [f"v{operand.id}" for operand in node.operands]
    match node.operation:
        case "argument":  # arrays are updated in place, and the caller's must stay as they are
            return f"arguments[{node.detail[0]}][:]" if node.size else f"arguments[{node.detail[0]}]"
        case "literal":
            return repr(_TYPES[node.kind](node.detail[0]))
        case "load":
            return f"{node.detail[0]}[{' + '.join([*x, str(node.detail[1])])}]"
        case "convert":
            is_rounded = node.kind == "float32" and node.operands[0].kind == "float64"
            return f"float(single({x[0]}))" if is_rounded else f"{_TYPES[node.kind].__name__}({x[0]})"
        case "exp" | "log" | "sqrt" | "fmod":
            return f"{node.operation}({', '.join(x)})"
        case "floor":
            return f"float(floor({x[0]}))"
        case "put":
            return x[0]
        case "tell":
            return f"{x[0]} and listeners[{node.detail[0]}]({', '.join(x[1:])})"
        case "multiply_high":
            return f"({x[0]} * {x[1]} >> 32) & 0xFFFFFFFF"
        case "+" | "-" | "*" | "<<" if not is_float(node.kind):  # wraps around, as on the engines
            return f"(({x[0]} {node.operation} {x[1]}) + {_HALF} & {2 * _HALF - 1}) - {_HALF}"
    return in_python_syntax(node, x)


def in_python_syntax(node: Node, x: Sequence[str]) -> str:
    """An operation that Python writes without a call. `x` holds the text of its operands."""
    match node.operation:
        case "where":
            return f"{x[1]} if {x[0]} else {x[2]}"
        case "fill":
            return f"[{x[0]}] * {node.size}"
        case "copy":
            return f"{x[0]}[:]"
        case "get":
            return f"{x[0]}[{x[1]}]"
    return f"{x[0]} {node.operation} {x[1]}"
