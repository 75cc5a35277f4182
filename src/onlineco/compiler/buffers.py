"""Lets back ends change arrays in place, by copying one only where its old entries are still needed."""

import itertools
from collections.abc import Iterable, Iterator

from onlineco.compiler.trace import Loop, Node, Statement, reads, walk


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
