"""A recorded program: the list of operations that every back end runs.

Numbers and arrays that the program met are its data, not part of its text. So one compiled kernel
serves every n, budget, series and seed.

float64 operations are IEEE 754's, each rounded by itself, and so give the same bits on every back end;
only exp and log may differ in the last place. float32 operations may be fused or approximated.
"""

import functools
import hashlib
import itertools
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np

from onlineco import ops
from onlineco.core.errors import UserError
from onlineco.ops import Lanes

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
        return statement in needed or statement.operation == "note"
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


class Outgrown(UserError):
    """A list needed more room, and now has it. What was traced before must be traced again."""


class Box:
    """A value that every loop carries by itself, if it changes there."""

    def __init__(self, value: Any) -> None:
        self.value = value


class Faults:
    """Of one trace. Only those count that happen where every guard holds."""

    def __init__(self, recorder: Any) -> None:
        self.recorder, self.first = recorder, Box(recorder.cast(0, "int32"))
        self.place = ""  # the user's file and line, while their code is traced
        self.possible: dict[Any, tuple[int, Fault]] = {}
        self.guards: list[Callable[[], Lanes] | Lanes] = []  # a function's condition changes as it is traced
        self.outside = 0  # how many of them were there before the innermost loop

    @contextmanager
    def only_if(self, condition: Callable[[], Lanes] | Lanes) -> Iterator[None]:
        self.guards.append(condition)
        try:
            yield
        finally:
            self.guards.pop()

    def guard(self, since: int = 0) -> Lanes:
        found = self.recorder.cast(True)
        for place, each in enumerate(self.guards):
            condition = each() if callable(each) else place < since or each
            found = found if condition is True else found & ops.flag(condition)
        return found

    @contextmanager
    def of_a_loop(self) -> Iterator[None]:
        """Its faults meet earlier ones and the fixed guards only afterwards, so that it can be hoisted."""
        before, outside, none = self.first.value, self.outside, self.recorder.cast(0, "int32")
        self.first.value, self.outside = none, len(self.guards)
        try:
            yield
        finally:
            own, self.first.value, self.outside = self.first.value, before, outside
        if own is not none:
            fixed = (x for x in self.guards[outside:] if not callable(x))
            counts = functools.reduce(operator.and_, map(ops.flag, fixed), before == 0)
            self.first.value = ops.where(counts, own, before)

    def code(self, text: str, remedy: Any = None, kind: type[UserError] = UserError) -> Lanes:
        key = self.place, text, remedy
        if key not in self.possible:
            error = kind(f"{self.place}: {text}" if self.place else text)
            self.possible[key] = len(self.possible) + 1, Fault(error, remedy)
        return self.recorder.cast(self.possible[key][0], "int32")

    def report(
        self, condition: Lanes, text: str, remedy: Any = None, kind: type[UserError] = UserError
    ) -> None:
        if isinstance(condition, ops.Symbolic) or condition:
            self._note(condition, self.code(text, remedy, kind))

    def settle(self, value: Any) -> None:
        """A division by zero counts once its result is used, since `ops.where` may yet discard that."""
        if getattr(value, "doubt", None) is not None:
            self._note(value.doubt != 0, value.doubt)

    def _note(self, condition: Lanes, code: Lanes) -> None:
        is_first = self.guard(self.outside) & condition & (self.first.value == 0)
        self.first.value = ops.where(is_first, code, self.first.value)


def raise_first(faults: Sequence[Fault], codes: Any) -> None:
    """`codes` has one for each lane."""
    met = [faults[int(code) - 1] for code in np.unique(codes) if code]
    for fault in sorted(met, key=lambda fault: fault.remedy is not None):
        if fault.remedy is None:
            raise type(fault.error)(*fault.error.args)
        fault.remedy()
    if met:
        raise Outgrown(*met[0].error.args)


def with_room(work: Callable[[], Result]) -> Result:
    """Does it again until every list has room. A remedy refuses once a list is too long."""
    while True:
        try:
            return work()
        except Outgrown:
            continue
