"""Ways to estimate the learner's advantages in a state that the sampler has reached (Algorithm 2)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from onlineco import ops
from onlineco.core.rules import DECLINE, Values, certainty, sample, surprise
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


def dot(a: Any, b: Any) -> Lanes:
    return sum(x * y for x, y in zip(a, b))


class Estimator:
    """`estimate` is traced, so it chooses with `ops.where` and not with `if`."""

    def rollouts(self, options: int) -> int:
        """How many samples a state counts for."""
        return 1

    def estimate(self, decision: Decision) -> tuple[Sequence[Lanes], Sequence[Lanes]]:
        """For each action a weight and an advantage, whose products are unbiased for weight × A."""
        raise NotImplementedError


class Coin(Estimator):
    """Algorithm 2: one continuation, and a ±2 coin that says whether it stands for Q or for V."""

    def estimate(self, decision: Decision) -> tuple[Sequence[Lanes], Sequence[Lanes]]:
        action_draw, coin_draw, override_draw = decision.uniforms
        drawn, override = sample(decision.weights, action_draw), coin_draw < 0.5
        (total,) = decision.returns(ops.where(override, sample(decision.chances, override_draw), drawn))
        weights = certainty(drawn, len(decision.chances) - 1)
        value = total + decision.reg * decision.entropy
        action_value = total + decision.bonus(dot(weights, decision.chances))
        return weights, [ops.where(override, -2 * value, 2 * action_value)] * len(weights)


class Paired(Estimator):
    """Continues from every action on the same random numbers, and averages over the actions exactly."""

    def rollouts(self, options: int) -> int:
        return options + 1

    def estimate(self, decision: Decision) -> tuple[Sequence[Lanes], Sequence[Lanes]]:
        totals, chances = decision.every_return(), decision.chances
        # Differences first: Q − V would lose the small advantage of an almost certain action.
        return decision.weights, [
            dot(chances, [own - other for other in totals])
            + decision.bonus(chance)
            - decision.reg * decision.entropy
            for own, chance in zip(totals, chances)
        ]


ESTIMATORS = {"coin": Coin(), "paired": Paired(), "undecided": Paired(), "twins": Paired()}
