"""Policies, as branch-free rules that give each action's chance.

An action is the index of an option, or `DECLINE`. An accept/reject problem has the one option 0. A list of
chances starts with that of declining, and one follows for each option.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from onlineco import ops
from onlineco.ops import Lanes

Values = tuple[Lanes, ...]
Observer = Callable[[Lanes, Values, Values], Any]  # of (t, state, arrival)

DECLINE = -1
LOGIT_LIMIT = 40.0  # chances stay above 4e-18, so their squares are still normal float32 numbers


class Rule:
    is_constrained = False  # whether it heeds `eligible` and `must_accept` by itself

    def chances(self, t: Lanes, state: Values, arrival: Values) -> Values:
        """π(a | s) for every action."""
        raise NotImplementedError

    def choose(self, t: Lanes, state: Values, arrival: Values, uniform: Lanes) -> Lanes:
        """The action, drawn with the help of a uniform number."""
        return sample(self.chances(t, state, arrival), uniform)

    def covers(self, t: Lanes, state: Values, arrival: Values) -> Lanes:
        """Whether it has an answer here. Where it has none, it declines."""
        return True

    def entropy(self, t: Lanes, state: Values, arrival: Values) -> Lanes:
        return sum(chance * surprise(chance) for chance in self.chances(t, state, arrival))

    def likeliest(self) -> "Rule":
        """The rule that always takes this one's likeliest action; the first one wins a tie."""
        return _Likeliest(self)


@dataclass(frozen=True)
class Deterministic(Rule):
    decide: Observer  # gives the action
    options: int = 1

    def chances(self, t: Lanes, state: Values, arrival: Values) -> Values:
        return certainty(self.decide(t, state, arrival), self.options)

    def choose(self, t: Lanes, state: Values, arrival: Values, uniform: Lanes) -> Lanes:
        return self.decide(t, state, arrival)

    def likeliest(self) -> Rule:
        return self


@dataclass(frozen=True)
class _Likeliest(Rule):
    rule: Rule

    def chances(self, t: Lanes, state: Values, arrival: Values) -> Values:
        chances = self.rule.chances(t, state, arrival)
        return certainty(_first_likeliest(chances), len(chances) - 1)

    def choose(self, t: Lanes, state: Values, arrival: Values, uniform: Lanes) -> Lanes:
        return _first_likeliest(self.rule.chances(t, state, arrival))


def accepting_if(condition: Lanes) -> Lanes:
    """The action of an accept/reject problem."""
    return ops.where(condition, 0, DECLINE)


def certainty(action: Lanes, options: int) -> Values:
    """The chances of a rule that is sure to take `action`."""
    taken = [action == option for option in range(options)]
    return tuple(1.0 * ops.flag(flag) for flag in (action < 0, *taken))


def bounded(logit: Lanes) -> Lanes:
    return ops.minimum(ops.maximum(logit, -LOGIT_LIMIT), LOGIT_LIMIT)


def surprise(chance: Lanes) -> Lanes:
    """ln(1 / chance), kept finite at 0."""
    return -ops.log(ops.maximum(chance, 1e-30))


def sample(chances: Sequence[Lanes], uniform: Lanes) -> Lanes:
    """The options share [0, 1) out in their order, and what is left over declines."""
    edges = [chances[1]]
    for chance in chances[2:]:
        edges.append(edges[-1] + chance)
    action = DECLINE
    for option in reversed(range(len(edges))):
        action = ops.where(uniform < edges[option], option, action)
    return action


def _first_likeliest(chances: Values) -> Lanes:
    action, highest = DECLINE, chances[0]
    for option, chance in enumerate(chances[1:]):
        action = ops.where(chance > highest, option, action)
        highest = ops.maximum(chance, highest)
    return action
