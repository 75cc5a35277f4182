"""A trace as a function that a person can follow. `compiler.scalar` writes one that only a machine reads."""

import ast
import builtins
import keyword
import re
import textwrap
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from onlineco.compiler.interpreter import arguments_like
from onlineco.compiler.recorder import Recorder, stored
from onlineco.compiler.scalar import in_python_syntax
from onlineco.compiler.trace import (
    Loop,
    Node,
    Statement,
    Trace,
    extreme_in,
    homes,
    is_float,
    walk,
    without_dead_code,
)
from onlineco.contract.task import Task
from onlineco.core.options import Partway
from onlineco.language import forms
from onlineco.language.flat import as_json, form_in
from onlineco.language.forms import Choice, Column, Fixed, Keyed, Number, Numbers, Rank, Row
from onlineco.serving import export_runtime as runtime

_LONGEST = 80  # characters of an expression that may become part of another
_SAFE = {
    "exp": "safe_exp",
    "log": "safe_log",
    "sqrt": "safe_sqrt",
    "fmod": "safe_fmod",
    "floor": "safe_floor",
}
_IN_PLACE = ("put", "fill", "copy")
WIDTH = 110
_TAKEN = re.compile(r"[vi]\d+|t|option|choice|chosen")

Results = list[tuple[Any, str]]  # each with a remark


class Decompiler:
    """`lines` compute the `results`, from arguments with these names and from `tables`.

    The trace is changed. Whole numbers wrap around at 64 bits only if it `wraps`, as a hash needs.
    """

    def __init__(self, trace: Trace, name: str, arguments: Sequence[str], wraps: bool = False) -> None:
        self.trace, self.name, self.arguments, self.wraps = trace, name, arguments, wraps
        for node in walk(trace.statements):
            if isinstance(node, Node) and (extreme := extreme_in(node)):
                node.operation, node.operands = extreme, node.operands[:0:-1]  # so NaN fares alike
        statements = without_dead_code(trace.statements, set(trace.outputs))
        self.uses = Counter(x for each in walk(statements) for x in _operands(each))
        self.uses.update(trace.outputs)
        self.written = set(homes(statements).values())
        self.known: dict[Node, str] = {}  # names and constants
        self.waiting: dict[Node, str] = {}  # expressions, for the one place that uses each
        self.tables: dict[str, list[float]] = {}
        self.names = 0
        self.lines = list(self._block(statements))
        self.results = [_tidy(self._text(x)) for x in trace.outputs]

    def _block(self, statements: list[Statement]) -> Iterator[str]:
        for each in statements:
            if isinstance(each, Loop):
                yield from self._loop(each)
            elif each.operation == "argument":
                self.known[each] = name = self.arguments[int(each.detail[0])]
                if each in self.written:
                    yield f"{name} = {name}[:]"
            elif each.operation == "put":
                array, place, value = map(self._text, each.operands)
                yield from self._named_now()
                self.known[each] = array
                yield f"{array}[{_tidy(place)}] = {_tidy(value)}"
            else:
                yield from self._node(each)

    def _node(self, node: Node) -> Iterator[str]:
        if (constant := self._constant(node)) is not None:
            self.known[node] = f"({constant})"
        elif (
            _changes_nothing(node)
            and node.operands[0] in self.known
            and node.operands[0].operation != "carried"
        ):
            self.known[node] = self.known[node.operands[0]]
        else:
            text = self._expression(node)
            if self.uses[node] == 1 and len(_tidy(text)) <= _LONGEST and node.operation not in _IN_PLACE:
                self.waiting[node] = f"({text})"
            else:
                yield f"{self._new_name(node)} = {_tidy(text)}"

    def _loop(self, loop: Loop) -> Iterator[str]:
        start, stop = (_tidy(self._text(x)) for x in (loop.start, loop.stop))
        first = [_tidy(self._text(x)) for x in loop.initial]
        yield from self._named_now()
        carried = list(map(self._new_name, loop.carried))
        yield f"{', '.join(carried)} = {', '.join(first)}"
        ends = stop if start == "0" else f"{start}, {stop}"
        yield f"for {self._new_name(loop.counter, 'i')} in range({ends}):"
        body = [f"if not {carried[0]}:", "    break"] if loop.may_stop else []
        body += self._block(loop.body)
        home, changes = homes([loop]), {}
        for name, old, new in zip(carried, loop.carried, loop.updated):
            is_elsewhere = new.size and home.get(new, new) is not home[old]
            if (text := _tidy(self._text(new)) + "[:]" * bool(is_elsewhere)) != name:
                changes[name] = text
        if changes:
            body.append(f"{', '.join(changes)} = {', '.join(changes.values())}")
        yield from (f"    {line}" for line in body or ["pass"])

    def _named_now(self) -> Iterator[str]:
        """Before an array changes, or a loop would work them out in each pass."""
        waiting, self.waiting = self.waiting, {}
        for node, text in waiting.items():
            yield f"{self._new_name(node)} = {_tidy(text)}"

    def _new_name(self, node: Node, letter: str = "v") -> str:
        self.names += 1
        self.known[node] = f"{letter}{self.names}"
        return self.known[node]

    def _text(self, node: Node) -> str:
        return self.waiting.pop(node) if node in self.waiting else self.known[node]

    def _constant(self, node: Node) -> bool | int | float | None:
        kind = float if is_float(node.kind) else bool if node.kind == "bool" else int
        if node.operation == "literal":
            return kind(node.detail[0])
        if node.operation == "load" and not node.operands:
            return kind(self.trace.pools[str(node.detail[0])][int(node.detail[1])])
        inner = self._constant(node.operands[0]) if node.operation == "convert" else None
        return None if inner is None else kind(inner)

    def _expression(self, node: Node) -> str:
        x, operation = list(map(self._text, node.operands)), node.operation
        match operation:
            case "load":
                table = f"{self.name}_{node.detail[0]}".upper()
                self.tables.setdefault(table, self.trace.pools[str(node.detail[0])].tolist())
                return f"{table}[{x[0]} + {node.detail[1]}]" if node.detail[1] else f"{table}[{x[0]}]"
            case "convert":
                return (
                    x[0] if _changes_nothing(node) else f"{'bool' if node.kind == 'bool' else 'int'}({x[0]})"
                )
            case "min" | "max" | "exp" | "log" | "sqrt" | "fmod" | "floor":
                return f"{_SAFE.get(operation, operation)}({', '.join(x)})"
            case "/" if not self._constant(node.operands[1]):
                return f"safe_divide({x[0]}, {x[1]})"
            case "^" if node.kind == "bool" and x[1] == "(True)":
                return f"not {x[0]}"
            case "&" | "|" if node.kind == "bool":
                return f"{x[0]} {'and' if operation == '&' else 'or'} {x[1]}"
            case "+" if "(0)" in x:
                return x[x[0] == "(0)"]
            case "+" | "-" | "*" | "<<" if self.wraps and not is_float(node.kind):
                return f"wrapped({x[0]} {operation} {x[1]})"
        return in_python_syntax(node, x)


def _operands(statement: Statement) -> Sequence[Node]:
    if isinstance(statement, Node):
        return statement.operands
    return statement.start, statement.stop, *statement.initial, *statement.updated


def _changes_nothing(node: Node) -> bool:
    """Python computes with a flag as with a whole number, and with that as with a real one."""
    if node.operation != "convert" or node.kind == "bool":
        return False
    return is_float(node.kind) or not is_float(node.operands[0].kind)


def _tidy(expression: str) -> str:
    """Without needless brackets."""
    return ast.unparse(ast.parse(expression, mode="eval"))


class Functions:
    """Each takes t, the numbers of the state and the arrival, any earlier choices, and perhaps an option."""

    def __init__(self, task: Task, is_in_turn: bool) -> None:
        self.task, self.dynamics = task, task.dynamics
        self.turns = task.choices.turns if is_in_turn else None
        self.forms = {"state": form_in(self.dynamics.state), "arrival": form_in(self.dynamics.arrival)}
        self.names: list[str] = []
        for whole, own in zip(self.forms, task.parameter_names):
            for name in _leaf_names(self.forms[whole], own):
                self.names.append(_identifier(name, self.names))
        self.tables: list[str] = []

    def literal(self, whole: str) -> Any:
        """For `runtime.flatten`."""
        return _literal(self.forms[whole])

    def source(
        self,
        name: str,
        doc: str,
        function: Callable[..., Results],
        with_option: bool = False,
        spreads: bool = False,
        wraps: bool = False,
    ) -> str:
        """`function` takes (t, state, arrival, option). If it `spreads`, an array gives its entries."""
        with Recorder(fast_math=False) as recorder:
            t, option, choice = (recorder.argument("int64") for _ in range(3))
            chosen = recorder.argument("int64", self.task.choices.count)
            state, arrival = arguments_like(recorder, (self.dynamics.state, self.dynamics.arrival))
            if self.turns:
                arrival = Partway(arrival, choice, tuple(chosen))
            found = function(t, state, arrival, option)
            outputs = [recorder.cast(x) for x, _ in found]
            trace = recorder.finish(outputs, with_faults=True)
        code = Decompiler(trace, name, ["t", "option", "choice", "chosen", *self.names], wraps)
        self.tables += [assigned(table, entries) for table, entries in code.tables.items()]
        lines = [f'"""{doc}"""', *code.lines]
        if trace.faults:
            lines += [
                f"if {code.results[-1]}:",
                '    raise ValueError("the problem fails on this input, or it is too large")',
            ]
        lines.append("return [")
        for text, output, (_, remark) in zip(code.results, outputs, found):
            lines.append(f"    {'*' * (spreads and stored(output).size > 0)}{text},  # {remark}")
        parameters = ["t", *self.names, *["choice", "chosen"] * bool(self.turns), *["option"] * with_option]
        head = textwrap.fill(f"def {name}({', '.join(parameters)}):", WIDTH, subsequent_indent=" " * 8)
        return "\n    ".join([head, *lines, "]"])


def assigned(name: str, entries: Sequence[Any]) -> str:
    """Of numbers, many to a line."""
    text = ", ".join(str(int(x) if x % 1 == 0 and abs(x) < 2**53 else x) for x in entries)
    lines = textwrap.wrap(text, WIDTH - 4, break_long_words=False, break_on_hyphens=False)
    return "\n    ".join([f"{name} = [", *lines]) + "\n]"


def _fields(form: Row) -> Sequence[Any] | None:
    return form.names if form.names is not None else getattr(form.kind, "_fields", None)


def _leaf_names(form: Any, name: str) -> Iterator[str]:
    match form:
        case Number() | Numbers():
            yield name
        case Row(_, parts):
            for own, part in zip(_fields(form) or (f"{name}_{k}" for k in range(len(parts))), parts):
                yield from _leaf_names(part, str(own))
        case Column(_, entry, _, length):
            yield from [f"{name}_length"] * (length is None)
            yield from _leaf_names(entry, name)
        case Choice(each):
            yield f"{name}_form"
            for one in each:
                yield from _leaf_names(one, name)


def _identifier(text: str, earlier: list[str]) -> str:
    """A user's name may be any text."""
    name = re.sub(r"[^a-z0-9]+", "_", text.lower()).strip("_")[:40]
    name = name if name.isidentifier() else f"x{name}"
    while (
        name in (*earlier, *vars(runtime), *vars(builtins))
        or keyword.iskeyword(name)
        or _TAKEN.fullmatch(name)
    ):
        name += "_"
    return name


def _literal(form: Any) -> Any:
    match form:
        case Number(rank):
            return "whole" if rank == Rank.WHOLE else "real"
        case Numbers(rank, size):
            return "list", _literal(Number(rank)), size
        case Fixed():
            return "constant", as_json(form.value)
        case Row(Keyed() as kind, (entries,)):
            return "members" if kind.is_set else "items", _literal(entries)
        case Row(_, parts):
            names, each = _fields(form), list(map(_literal, parts))
            return ("row", each) if names is None else ("fields", dict(zip(map(str, names), each)))
        case Column(_, entry, capacity, None):
            return "list up to", _literal(entry), capacity, _blank(entry)
        case Column(_, _, _, 0):
            return "empty", _blank(form)
        case Column(_, entry, _, length):
            return "list", _literal(entry), length
        case Choice(each):
            return "either", list(map(_literal, each)), list(map(_blank, each))
    return "row", []  # the entry of a list that is always empty


def _blank(form: Any) -> list[Any]:
    return [[0] * size if size else 0 for _, size in forms.leaves_in(form)]
