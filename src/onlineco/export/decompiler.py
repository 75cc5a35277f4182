"""A trace as a function that a person can follow. `compiler.scalar` writes one that only a machine reads."""

import ast
from collections import Counter
from collections.abc import Iterator, Sequence

from onlineco.compiler.buffers import homes
from onlineco.compiler.scalar import in_python_syntax
from onlineco.compiler.trace import (
    Loop,
    Node,
    Statement,
    Trace,
    extreme_in,
    is_float,
    walk,
    without_dead_code,
)

_LONGEST = 80  # characters of an expression that may become part of another
_SAFE = {
    "exp": "safe_exp",
    "log": "safe_log",
    "sqrt": "safe_sqrt",
    "fmod": "safe_fmod",
    "floor": "safe_floor",
}
_IN_PLACE = ("put", "fill", "copy")


class Decompiler:
    """`lines` compute the `results`, from arguments with these names and from `tables`.

    The trace is changed. Whole numbers wrap around at 64 bits only if it `wraps`, as a hash needs.
    """

    def __init__(self, trace: Trace, name: str, arguments: Sequence[str], wraps: bool = False) -> None:
        self.trace, self.name, self.arguments, self.wraps = trace, name, arguments, wraps
        for node in walk(trace.statements):
            if isinstance(node, Node) and (extreme := extreme_in(node)):
                node.operation, node.operands = extreme, node.operands[1:]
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

    def _may_wrap(self, node: Node) -> bool:
        """Code that counts bits multiplies by a huge number, and relies on that too."""
        is_huge = any(abs(self._constant(x) or 0) > 2**53 for x in node.operands)
        return not is_float(node.kind) and (self.wraps or is_huge)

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
            case "+" | "-" | "*" | "<<" if self._may_wrap(node):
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
