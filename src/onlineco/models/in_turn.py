"""The policy for several choices in a step: a softmax for each, given the earlier ones.

The logarithm of its chance is the sum of theirs, and so are its score and its Fisher matrix. A sample
therefore concerns one choice.
"""

from dataclasses import dataclass, replace
from typing import Any

from onlineco import ops
from onlineco.core.errors import UserError
from onlineco.core.rules import Rule, Values
from onlineco.core.turns import Turns
from onlineco.models.softmax import Pair, Softmax, spun_from
from onlineco.ops import Lanes


@dataclass(frozen=True)
class InTurn(Rule):
    each: Softmax
    turns: Turns

    is_constrained = True

    def choose(self, t: Lanes, state: Values, arrival: Values, uniform: Lanes) -> Values:
        return self.turns.chosen(arrival, lambda partway: self.each.choose(t, state, partway, uniform))

    def likeliest(self) -> Rule:
        return replace(self, each=replace(self.each, is_greedy=True))

    def chances(self, t: Lanes, state: Values, arrival: Values) -> Values:
        raise UserError("with several choices, the chances of each depend on the earlier ones")

    def with_runner_up(self, t: Lanes, state: Values, partway: Any, uniform: Lanes) -> Pair:
        return self.each.with_runner_up(t, state, partway, uniform)

    def disagreement(self, t: Lanes, state: Values, arrival: Values, taken: Values) -> Lanes:
        """The sum over the choices, each after those that were `taken`."""
        return self._weighed(t, state, arrival, taken, 0.0)[0]

    def pair(self, t: Lanes, state: Values, arrival: Values, first: Values, uniform: Lanes) -> Pair:
        """Two actions that part at one choice, which is picked in proportion to its disagreement.

        Both make the later choices anew, on the same noise, so that they differ no more than they must.
        """
        turns, spun = self.turns, spun_from(uniform)
        _, parting = self._weighed(t, state, arrival, first, spun(-1))
        partway = turns.partway(arrival, parting, first)
        pair = self.each.pair(t, state, partway, turns.option(parting, first), uniform)
        noise = spun(sum(turns.sizes))

        def completed(option: Lanes) -> Values:
            def choose(at: Any) -> Lanes:
                made = ops.where(at.choice == parting, option, turns.option(at.choice, first))
                return ops.where(at.choice > parting, self.each.choose(t, state, at, noise), made)

            return turns.chosen(arrival, choose)

        return pair._replace(actions=tuple(map(completed, pair.actions)))

    def _weighed(self, t: Lanes, state: Values, arrival: Values, taken: Values, uniform: Lanes) -> Values:
        """The sum of the disagreements, and a choice that is drawn in proportion to them."""
        spun = spun_from(uniform + 0.0 * t)

        def add(choice: Lanes, so_far: Values) -> Values:
            own = self.each.disagreement(t, state, self.turns.partway(arrival, choice, taken))
            total = so_far[0] + own
            return total, ops.where(spun(choice) * total < own, choice, so_far[1])

        return ops.fold(add, (0.0, 0), len(self.turns))
