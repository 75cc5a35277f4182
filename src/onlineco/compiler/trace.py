"""A recorded program: the list of operations that every back end runs.

Numbers and arrays that the program met are its data, not part of its text. So one compiled kernel
serves every n, budget, series and seed.

float64 operations are IEEE 754's, each rounded by itself, and so give the same bits on every back end;
only exp and log may differ in the last place. float32 operations may be fused or approximated.
"""

import hashlib
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np

Kind = Literal["bool", "int32", "int64", "float32", "float64"]
KINDS: tuple[Kind, ...] = ("bool", "int32", "int64", "float32", "float64")  # each widens to the later ones
COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")

# What "load" reads: a trace's own three arrays, and the one that changes from call to call.
POOLS: dict[str, Kind] = {"ints": "int64", "singles": "float32", "doubles": "float64", "table": "float32"}
Result = TypeVar("Result")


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
    arm: np.ndarray | None = None  # if it only tells of a path: a flag for whether Python has yet to take it


class Trace(NamedTuple):
    statements: list[Statement]
    outputs: tuple[Node, ...]
    pools: dict[str, np.ndarray]  # all of POOLS but the last
    fast_math: bool
    notes: int = 0  # planes after the outputs, which "note" writes; 0 where it has not
    faults: tuple[Fault, ...] = ()  # if any, the last output is each lane's first one, counted from 1
    listeners: tuple[Callable[..., None], ...] = ()  # which "tell" calls, in plain Python alone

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


def reads(statement: Statement) -> Sequence[Node]:
    """The values that a statement needs, among them those that a loop makes for itself."""
    if isinstance(statement, Node):
        return statement.operands
    found = [statement.start, statement.stop, *statement.initial, *statement.updated]
    for inner in statement.body:
        found += reads(inner)
    return found


def walk(statements: list[Statement]) -> Iterator[Statement]:
    for statement in statements:
        yield statement
        if isinstance(statement, Loop):
            yield from walk(statement.body)


def replace_reads(statements: list[Statement], others: dict[Node, Node]) -> None:
    def replaced(nodes: tuple[Node, ...]) -> tuple[Node, ...]:
        return tuple(map(others.get, nodes, nodes))

    for each in walk(statements):
        if isinstance(each, Node):
            each.operands = replaced(each.operands)
        else:
            each.initial, each.updated = replaced(each.initial), replaced(each.updated)


def hoisted(whole: Loop) -> list[Statement]:
    """Takes out the inner loops that give the same in every pass, with what they need."""
    changing, fixed = set[Node](), list[Statement]()

    def sort(loop: Loop) -> None:
        changing.update((loop.counter, *loop.carried))
        for statement in loop.body:
            if changing.isdisjoint(reads(statement)) and not _has_an_effect(statement, set()):
                fixed.append(statement)
            elif isinstance(statement, Loop):
                sort(statement)
            else:
                changing.add(statement)

    if any(isinstance(statement, Loop) for statement in whole.body):
        sort(whole)
    found = without_dead_code(fixed, {x for each in fixed if isinstance(each, Loop) for x in each.carried})
    moved = set(found)
    for loop in (x for x in walk([whole] if moved else []) if isinstance(x, Loop)):
        loop.body = [statement for statement in loop.body if statement not in moved]
    return found


def without_dead_code(statements: list[Statement], needed: set[Node]) -> list[Statement]:
    kept: list[Statement] = []
    for statement in reversed(statements):
        if _has_an_effect(statement, needed):
            if isinstance(statement, Loop):
                statement.body = without_dead_code(statement.body, set(statement.updated))
            kept.append(statement)
            needed.update(reads(statement))
    return kept[::-1]


def _has_an_effect(statement: Statement, needed: set[Node]) -> bool:
    if isinstance(statement, Node):
        return statement in needed or statement.operation in ("note", "tell")
    return not needed.isdisjoint(statement.carried) or any(_has_an_effect(x, set()) for x in statement.body)


def with_copies(
    statements: list[Statement], results: Iterable[Node], own: Iterable[Node], ids: Iterator[int]
) -> list[Statement]:
    """Afterwards "put" may overwrite its array, and a loop its first arrays.

    `own` came from outside, to keep.
    """
    made = (x.carried if isinstance(x, Loop) else (x,) for x in statements)
    local, later = {*own, *itertools.chain.from_iterable(made)}, set(results)
    found: list[Statement] = []
    for statement in reversed(statements):
        copies: list[Statement] = []

        def spare(node: Node, needed: set[Node], copies: list[Statement] = copies) -> Node:
            if node.size and (node in needed or node not in local):
                copies.append(node := _copy(node, ids))
                return node
            needed.add(node)
            return node

        if isinstance(statement, Loop):
            _settle(statement, ids)
            needed = later | {x for inner in statement.body for x in reads(inner)} | set(statement.updated)
            statement.initial = tuple(spare(node, needed) for node in statement.initial)
        elif statement.operation == "put":
            statement.operands = (spare(statement.operands[0], later), *statement.operands[1:])
        for each in (statement, *copies):
            found.append(each)
            later.update(reads(each))
    return found[::-1]


def _settle(loop: Loop, ids: Iterator[int]) -> None:
    """Each pass ends by writing its arrays over the carried ones, so none may lie in another's place."""
    loop.body = with_copies(loop.body, loop.updated, loop.carried, ids)
    home, updated = homes(loop.body), list(loop.updated)
    for index, (carried, new) in enumerate(zip(loop.carried, loop.updated)):
        if home.get(new, new) is not carried and new.size and home.get(new, new) in loop.carried:
            updated[index] = _copy(new, ids)
            loop.body.append(updated[index])
    loop.updated = tuple(updated)


def homes(statements: list[Statement]) -> dict[Node, Node]:
    """For each array that takes over another's memory, the one for which that was first set aside."""
    home: dict[Node, Node] = {}
    for statement in walk(statements):
        if isinstance(statement, Loop):
            home |= {x: home.get(y, y) for x, y in zip(statement.carried, statement.initial) if x.size}
        elif statement.operation == "put":
            home[statement] = home.get(statement.operands[0], statement.operands[0])
    return home


def _copy(node: Node, ids: Iterator[int]) -> Node:
    return Node(next(ids), "copy", (node,), node.kind, True, (), node.size)


class Box:
    """A value that every loop carries by itself, if it changes there."""

    def __init__(self, value: Any) -> None:
        self.value = value
