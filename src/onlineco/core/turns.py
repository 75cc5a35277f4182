"""Several choices in one step, which are made in turn.

Their values lie end to end as the problem's options, so a menu, a score and a softmax each serve one choice
at a time. An *action* has the place of each choice's value in its own list.
"""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from onlineco import ops
from onlineco.core.rules import Values
from onlineco.ops import Lanes


class Partway(NamedTuple):
    """It stands for the arrival while one choice is made."""

    arrival: Values
    choice: Lanes
    chosen: Values  # an action, with 0 from this choice on


@dataclass(frozen=True)
class Turns:
    sizes: tuple[int, ...]

    def __len__(self) -> int:
        return len(self.sizes)

    @property
    def combinations(self) -> int:
        return math.prod(self.sizes)

    @cached_property
    def starts(self) -> list[int]:
        """Each choice's first option."""
        return [0, *itertools.accumulate(self.sizes[:-1])]

    @cached_property
    def owners(self) -> list[int]:
        """Each option's choice."""
        return [choice for choice, size in enumerate(self.sizes) for _ in range(size)]

    def partway(self, arrival: Values, choice: Lanes, action: Values) -> Partway:
        return Partway(arrival, choice, tuple(ops.where(k < choice, x, 0) for k, x in enumerate(action)))

    def option(self, choice: Lanes, action: Values) -> Lanes:
        return entry(self.starts, choice) + entry(action, choice)

    def taking(self, action: Values, choice: Lanes, option: Lanes) -> Values:
        """Where nothing was eligible the option is −1, and the first value is taken."""
        place = ops.maximum(option - entry(self.starts, choice), 0)
        return tuple(ops.where(choice == k, place, x) for k, x in enumerate(action))

    def chosen(self, arrival: Values, choose: Callable[[Partway], Lanes]) -> Values:
        def turn(choice: Lanes, action: Values) -> Values:
            return self.taking(action, choice, choose(Partway(arrival, choice, action)))

        return ops.fold(turn, (0,) * len(self), len(self))

    def parting(self, arrival: Values, actions: Values) -> tuple[Partway, Values]:
        """The first choice at which two actions differ, and their options there."""
        choice: Any = len(self) - 1
        for k, (one, other) in reversed(list(enumerate(zip(*actions)))):
            choice = ops.where(one != other, k, choice)
        return self.partway(arrival, choice, actions[0]), tuple(self.option(choice, x) for x in actions)

    def as_action(self, given: Any) -> Values:
        """From an action, or from its number among all of them, in which the last choice counts least."""
        if isinstance(given, tuple | list):
            return tuple(given)
        number, places = ops.maximum(given, 0), list[Lanes]()
        for size in reversed(self.sizes):
            number, places = number // size, [number % size, *places]
        return tuple(places)


def entry(entries: Any, place: Lanes) -> Any:
    """Of a few numbers or arrays."""
    if not isinstance(place, ops.Symbolic):
        return entries[place]
    if all(isinstance(x, int | float) for x in entries):
        return ops.lookup(entries, place)
    found = entries[0]
    for k, x in enumerate(entries[1:], start=1):
        found = ops.where(place == k, x, found)
    return found
