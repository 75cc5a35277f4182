"""Policies, as branch-free rules that give each action's chance.

Chances start with that of declining, and one follows for each option; an accept/reject problem has one.
An action is a tuple with a flag for each option, or the option's index, which is −1 for declining.
"""

import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from onlineco import ops
from onlineco.ops import Lanes

Values = tuple[Lanes, ...]
Observer = Callable[[Lanes, Values, Values], Any]  # of (t, state, arrival)

LOGIT_LIMIT = 40.0  # chances stay above 4e-18, so their squares are still normal float32 numbers


class Rule:
    stand_in: Any = None  # a problem to play in place of the given one, for a rule that needs more state
    is_constrained = False  # whether it heeds `eligible` and `must_accept` by itself

    def chances(self, t: Lanes, state: Values, arrival: Values) -> Values:
        """π(a | s) for every action."""
        raise NotImplementedError

    def choose(self, t: Lanes, state: Values, arrival: Values, uniform: Lanes) -> Any:
        """The action."""
        return sample(self.chances(t, state, arrival), uniform)

    def entropy(self, t: Lanes, state: Values, arrival: Values) -> Lanes:
        return sum(chance * surprise(chance) for chance in self.chances(t, state, arrival))

    def likeliest(self) -> "Rule":
        """The rule that always takes this one's likeliest action; the first one wins a tie."""
        return Deterministic(lambda *at: first_best(self.chances(*at))[1:])


@dataclass(frozen=True)
class Deterministic(Rule):
    """`decide` says whether to accept or, with several options, which one (at most) to take."""

    decide: Observer
    options: int = 1
    stand_in: Any = None

    def chances(self, t: Lanes, state: Values, arrival: Values) -> Values:
        taken = as_flags(self.choose(t, state, arrival, None), self.options)
        return tuple(1.0 * flag for flag in (~any_of(taken), *taken))

    def choose(self, t: Lanes, state: Values, arrival: Values, uniform: Lanes) -> Any:
        action = self.decide(t, state, arrival)
        return flags(action) if self.options == 1 or isinstance(action, tuple | list) else action


def bounded(logit: Lanes) -> Lanes:
    return ops.minimum(ops.maximum(logit, -LOGIT_LIMIT), LOGIT_LIMIT)


def surprise(chance: Lanes) -> Lanes:
    """ln(1 / chance), kept finite at 0."""
    return -ops.log(ops.maximum(chance, 1e-30))


def sample(chances: Sequence[Lanes], uniform: Lanes) -> Values:
    """For each option, whether it is the one drawn."""
    edge = chances[1]
    passed = uniform < edge
    taken = [passed]
    for chance in chances[2:]:
        edge = edge + chance
        taken.append(~passed & (uniform < edge))
        passed = uniform < edge
    return tuple(taken)


def first_best(scores: Sequence[Lanes]) -> Values:
    """For each score, whether it is the first of the highest."""
    top = functools.reduce(ops.maximum, scores)
    found = scores[0] >= top
    flags = [found]
    for score in scores[1:]:
        flags.append(~found & (score >= top))
        found = found | flags[-1]
    return tuple(flags)


def as_rule(rule: Rule | Observer, options: int = 1) -> Rule:
    return rule if isinstance(rule, Rule) else Deterministic(rule, options)


def as_flags(action: Any, options: int) -> Values:
    return action if isinstance(action, tuple) else flags([action == k for k in range(options)])


def as_index(action: Any) -> Lanes:
    return sum((k + 1) * flag for k, flag in enumerate(action)) - 1 if isinstance(action, tuple) else action


def flags(value: Any) -> Values:
    """A flag for each option. Accept/reject problems speak in single values, the others in tuples."""
    return tuple(map(ops.flag, value if isinstance(value, tuple | list) else (value,)))


def any_of(flags: Values) -> Lanes:
    return functools.reduce(operator.or_, flags)
