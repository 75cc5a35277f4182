"""A `Draw` that notes its results in a trace, and one that gives them to the interpreter in turn."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from onlineco import ops
from onlineco.compiler.faults import Box
from onlineco.contract.draws import Draw
from onlineco.language.values import is_number
from onlineco.ops import Lanes
from onlineco.ops.arrays import tracer

_KINDS: dict[str, type] = {
    "chance": bool,
    **dict.fromkeys(("integer", "categorical", "poisson", "binomial", "geometric"), int),
    **dict.fromkeys(("__call__", "uniform", "normal", "lognormal", "exponential", "gamma"), float),
}
_MOST_NOTED = 2048  # in one call of a method


class Mismatch(Exception):
    pass


def _mark(name: str, parameters: tuple[Any, ...]) -> Lanes:
    """A number that tells draws apart. Weights are left out, since they may be a table's row on one side."""
    return (
        list(_KINDS).index(name) + 1.0 + sum(x for x in parameters if is_number(x) and name != "categorical")
    )


class NotingDraw(Draw):
    """`notes` has the count of the draws that the lane has really made, and their results and marks."""

    def __init__(self, words: tuple[Lanes, ...]) -> None:
        super().__init__(words)
        recorder, self.is_within = tracer.get(), False
        self.boxes = [
            Box(recorder.cast(0)),
            *(Box(ops.Array(recorder.filled(_MOST_NOTED, 0.0))) for _ in range(2)),
        ]
        recorder.boxes += self.boxes

    @property
    def notes(self) -> tuple[Any, ...]:
        count, *arrays = (box.value for box in self.boxes)
        return (count, *arrays) if count.node.operation != "literal" else (count, 0, 0)

    def array(self, size: int, entry: Callable[[Draw, Lanes], Lanes] = lambda draw, i: draw()) -> Any:
        return ops.tabulate(size, lambda i: entry(self, i))

    def noted(self, name: str, /, *parameters: Any, **named: Any) -> Lanes:
        was_within, self.is_within = self.is_within, True
        try:
            found = getattr(Draw, name)(self, *parameters, **named)
        finally:
            self.is_within = was_within
        if not was_within:
            count, *arrays = self.boxes
            is_made, place = tracer.get().faults.guard(), ops.minimum(count.value, _MOST_NOTED - 1)
            for box, value in zip(arrays, (found, _mark(name, (*parameters, *named.values())))):
                box.value = box.value.set_inside(place, value)
            count.value = count.value + is_made
        return found


class RepeatingDraw:
    def __init__(self, notes: tuple[Any, ...]) -> None:
        self.count, self.results, self.marks = notes
        self.made = 0

    def given_to(self, method: Callable[..., Any], *arguments: Any) -> Any:
        found = method(*arguments, self)
        if self.made < self.count:
            raise Mismatch("fewer draws")
        return found

    def array(self, size: int, entry: Callable[[Any, int], Any] = lambda draw, i: draw()) -> Any:
        return ops.Array(np.array([entry(self, i) for i in range(size)]))

    def outcome(self, name: str, drawn: Any) -> Any:
        return drawn

    def repeated(self, name: str, /, *parameters: Any, **named: Any) -> Any:
        place, self.made = self.made, self.made + 1
        if place >= _MOST_NOTED - 1:
            raise TooManyDraws
        mark = _mark(name, (*parameters, *named.values()))
        if place >= self.count or not math.isclose(mark, self.marks.storage[place], rel_tol=1e-8):
            raise Mismatch("another draw")
        return _KINDS[name](self.results.storage[place])


class TooManyDraws(Exception):
    """That call cannot be compared."""


def _method(general: Callable[..., Any], name: str) -> Callable[..., Any]:
    @functools.wraps(getattr(Draw, name))
    def method(draw: Any, *parameters: Any, **named: Any) -> Any:
        return general(draw, name, *parameters, **named)

    return method


for _name in _KINDS:
    setattr(NotingDraw, _name, _method(NotingDraw.noted, _name))
    setattr(RepeatingDraw, _name, _method(RepeatingDraw.repeated, _name))
