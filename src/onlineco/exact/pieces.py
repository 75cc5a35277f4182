"""Cuts the range of continuous draws into boxes, within each of which the code takes the same path.

A *turn* is a comparison or a rounding of a value that follows a draw. Until a path turns, each value on it
rises or falls with just one draw. So if two opposite corners of a box make the same turns, all of it does.
"""

from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import numpy as np

from onlineco.compiler.interpreter import Interpreter, Known
from onlineco.compiler.trace import COMPARISONS, Loop, Node, Trace, is_float, walk
from onlineco.exact.limits import Limits, Unsolvable, work_of

_HALVINGS = 40
_EDGE = 2.0**-_HALVINGS  # left out at each end, where a quantile is infinite
_MIXER = 0x5851F42D4C957F2D

Paths = Callable[[np.ndarray, np.ndarray], np.ndarray]  # from cases and shares [draws, cases], a hash of each


class Boxes(NamedTuple):
    cases: np.ndarray
    low: np.ndarray  # [draws, boxes], as shares of each draw's distribution
    high: np.ndarray

    def taking(self, kept: np.ndarray) -> "Boxes":
        return Boxes(self.cases[kept], self.low[:, kept], self.high[:, kept])


def following(trace: Trace, draws: Collection[Node]) -> set[Node]:
    """The reals that vary continuously with a draw."""
    found, count = set(draws), 0
    while count < len(found):  # a loop hands values back to its start
        count = len(found)
        for each in walk(trace.statements):
            if isinstance(each, Loop):
                triples = zip(each.carried, each.initial, each.updated)
                found.update(carried for carried, *sources in triples if found.intersection(sources))
            elif is_float(each.kind) and each.operation != "floor" and found.intersection(each.operands):
                found.add(each)
    return found


class PathFinder(Interpreter):
    """After a call, `path` is a hash of each lane's turns."""

    def __init__(self, trace: Trace, continuous: set[Node], limits: Limits) -> None:
        self.continuous, self.limits, self.path = continuous, limits, np.zeros(0, dtype=np.int64)
        super().__init__(trace)

    def __call__(self, shape: tuple[int, ...], *arguments: Any) -> list[Any]:
        self.path = np.zeros(shape, dtype=np.int64)
        return super().__call__(shape, *arguments)

    def _pass(self, loop: Loop) -> Callable[[Known], list[Any]]:
        """A lane that has left a loop takes no turns, or its hash would depend on the other lanes."""
        body = super()._pass(loop)

        def counted(known: Known) -> list[Any]:
            self.limits.expect(work_of(self.path.size, self.operations))  # the loop may never end
            return body(known)

        def masked(known: Known) -> list[Any]:
            before, is_going = self.path, known[loop.carried[0]] > 0
            found = counted(known)
            self.path = np.where(is_going, self.path, before)
            return found

        return masked if loop.may_stop and self.continuous else counted

    def _node(self, node: Node) -> Callable[..., Any]:
        compute, follows = super()._node(node), [x in self.continuous for x in node.operands]
        if sum(follows) > 1 and node.operation not in ("where", "put"):
            raise Unsolvable("it combines or compares two continuous draws, or one with itself")
        is_turn = node.operation in (*COMPARISONS, "floor") and any(follows)
        has_pole = node.operation in ("/", "log", "sqrt") and follows[-1]

        def noting(*operands: Any) -> Any:
            result = compute(*operands)
            turn = result if is_turn else operands[-1] > 0
            self.path = self.path * _MIXER + turn.astype(np.int64)
            return result

        return noting if is_turn or has_pole else compute


def boxes_of(paths: Paths, count: int, draws: int) -> Boxes:
    """For each of `count` cases, in order."""
    waiting = Boxes(np.arange(count), np.full((draws, count), _EDGE), np.full((draws, count), 1 - _EDGE))
    finished = []
    while True:
        is_whole = paths(waiting.cases, waiting.low) == paths(waiting.cases, waiting.high)
        finished.append(waiting.taking(is_whole))
        if is_whole.all():
            found = _joined(finished)
            return found.taking(np.argsort(found.cases, kind="stable"))
        waiting = _halves(paths, waiting.taking(~is_whole))


def _halves(paths: Paths, boxes: Boxes) -> Boxes:
    """Each box is cut along one draw: at a turn, or else between two."""
    cases, low, high = boxes

    def moved(corner: np.ndarray, draw: Any, share: np.ndarray) -> np.ndarray:
        return np.where(np.arange(len(corner))[:, None] == draw, share, corner)

    first, each = paths(cases, low), np.arange(len(cases))
    far_paths = np.array([paths(cases, moved(low, draw, high[draw])) for draw in range(len(low))])
    draw = (far_paths != first).argmax(axis=0)
    last, below, above = far_paths[draw, each], low[draw, each], high[draw, each]
    for _ in range(_HALVINGS):
        middle = (below + above) / 2
        path = paths(cases, moved(low, draw, middle))
        below, above = np.where(path == last, below, middle), np.where(path == first, above, middle)
    return _joined([Boxes(cases, low, moved(high, draw, below)), Boxes(cases, moved(low, draw, above), high)])


def _joined(parts: list[Boxes]) -> Boxes:
    return Boxes(*(np.concatenate(fields, axis=-1) for fields in zip(*parts)))
