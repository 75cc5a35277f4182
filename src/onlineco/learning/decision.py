"""What an estimator is given: one sampled state, and a way to play on from it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from onlineco import ops
from onlineco.core.rules import DECLINE, Values, surprise
from onlineco.ops import Lanes


@dataclass(frozen=True)
class Decision:
    """Lists over the actions start with declining."""

    chances: Values  # the learner's
    weights: Sequence[Lanes]  # the chances under which the Fisher matrix and the gradient are to be averaged
    entropy: Lanes  # the learner's
    uniforms: Values  # three fresh numbers
    reg: float  # λ
    entropy_clip: float  # U
    returns: Callable[..., list[Lanes]]  # for each action given: take it, follow the learner, and add up

    def bonus(self, chance: Lanes) -> Lanes:
        """The entropy term of an action that the learner takes with this chance."""
        return self.reg * ops.minimum(surprise(chance), self.entropy_clip)

    def every_return(self) -> Sequence[Lanes]:
        """`returns` for every action, on the same random numbers."""
        if len(self.chances) == 2:
            return self.returns(DECLINE, 0)
        # In a loop, or the code would grow with the square of the options.
        return list(ops.tabulate(len(self.chances), lambda place: self.returns(place - 1)[0]))


class Estimating(Protocol):
    lanes_to_fill: int

    def estimate(self, decision: Decision) -> tuple[Sequence[Lanes], Sequence[Lanes]]: ...


def dot(a: Any, b: Any) -> Lanes:
    return sum(x * y for x, y in zip(a, b))
