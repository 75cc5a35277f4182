"""A recorded program: the list of operations that every back end runs.

Numbers and arrays that the program met are its data, not part of its text. So one compiled kernel
serves every n, budget, series and seed.

float64 operations are IEEE 754's, each rounded by itself, and so give the same bits on every back end;
only exp and log may differ in the last place. float32 operations may be fused or approximated.
"""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

Kind = Literal["bool", "int32", "int64", "float32", "float64"]
KINDS: tuple[Kind, ...] = ("bool", "int32", "int64", "float32", "float64")  # each widens to the later ones
COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")

# What "load" reads: a trace's own three arrays, and the one that changes from call to call.
POOLS: dict[str, Kind] = {"ints": "int64", "singles": "float32", "doubles": "float64", "table": "float32"}


@dataclass(eq=False)
class Node:
    """One operation. A result that is not `varying` is the same in all lanes of a group."""

    id: int
    operation: str
    operands: tuple["Node", ...]
    kind: Kind
    varying: bool
    detail: tuple[int | str, ...] = ()
    size: int = 0  # of an array in each lane; 0 for a number

    def __repr__(self) -> str:
        return f"{self.id}={self.operation}{[x.id for x in self.operands]}{self.kind}{self.detail}{self.size}"


@dataclass(eq=False)
class Loop:
    """`for counter in range(start, stop)`."""

    start: Node
    stop: Node
    counter: Node
    carried: tuple[Node, ...]  # they hold `initial`, then `updated` after each pass, and outlive the loop
    initial: tuple[Node, ...]
    body: list["Statement"]
    updated: tuple[Node, ...]
    may_stop: bool  # once the first carried value is 0 in all lanes


Statement = Node | Loop


class Fault(NamedTuple):
    """What may go wrong in a lane. After its `remedy`, a new trace gets further."""

    error: Exception
    remedy: Callable[[], None] | None = None


class Trace(NamedTuple):
    statements: list[Statement]
    outputs: tuple[Node, ...]
    pools: dict[str, np.ndarray]  # all of POOLS but the last
    fast_math: bool
    notes: int = 0  # planes after the outputs, which "note" writes; 0 where it has not
    faults: tuple[Fault, ...] = ()  # if any, the last output is each lane's first one, counted from 1

    def fingerprint(self) -> str:
        return hashlib.sha256(repr((self.statements, self.outputs)).encode()).hexdigest()[:20]


def is_float(kind: str) -> bool:
    return kind.startswith("float")


def extreme_in(node: Node) -> str | None:
    """ "min" or "max", if it is a `where` that picks that of its two arms."""
    if node.operation != "where":
        return None
    test, *arms = node.operands
    if test.operation not in COMPARISONS[:4] or set(test.operands) != set(arms):
        return None
    return "min" if ("<" in test.operation) == (test.operands[0] is arms[0]) else "max"


def reads(statement: Statement) -> Iterator[Node]:
    """The values that a statement needs, among them those that a loop makes for itself."""
    if isinstance(statement, Node):
        yield from statement.operands
    else:
        yield from (statement.start, statement.stop, *statement.initial, *statement.updated)
        for inner in statement.body:
            yield from reads(inner)


def walk(statements: list[Statement]) -> Iterator[Statement]:
    for statement in statements:
        yield statement
        if isinstance(statement, Loop):
            yield from walk(statement.body)


def replace_reads(statements: list[Statement], others: dict[Node, Node]) -> None:
    def replaced(nodes: tuple[Node, ...]) -> tuple[Node, ...]:
        return tuple(others.get(node, node) for node in nodes)

    for each in walk(statements):
        if isinstance(each, Node):
            each.operands = replaced(each.operands)
        else:
            each.initial, each.updated = replaced(each.initial), replaced(each.updated)


def without_dead_code(statements: list[Statement], needed: set[Node]) -> list[Statement]:
    kept: list[Statement] = []
    for statement in reversed(statements):
        results = statement.carried if isinstance(statement, Loop) else (statement,)
        if needed.intersection(results) or any(
            isinstance(x, Node) and x.operation == "note" for x in walk([statement])
        ):
            if isinstance(statement, Loop):
                statement.body = without_dead_code(statement.body, set(statement.updated))
            kept.append(statement)
            needed.update(reads(statement))
    return kept[::-1]
