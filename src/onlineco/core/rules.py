"""Policies, as branch-free rules that give each action's chance.

Action 0 declines the arrival. Action k takes option k; an accept/reject problem has one option.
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
    def chances(self, t: Lanes, state: Values, arrival: Values) -> Values:
        """π(a | s) for every action."""
        raise NotImplementedError

    def choose(self, t: Lanes, state: Values, arrival: Values, uniform: Lanes) -> Values:
        """For each option, whether it is taken."""
        return sample(self.chances(t, state, arrival), uniform)

    def entropy(self, t: Lanes, state: Values, arrival: Values) -> Lanes:
        return sum(chance * surprise(chance) for chance in self.chances(t, state, arrival))


@dataclass(frozen=True)
class Deterministic(Rule):
    """`decide` says whether to accept or, with several options, which one (at most) to take."""

    decide: Observer

    def chances(self, t: Lanes, state: Values, arrival: Values) -> Values:
        taken = flags(self.decide(t, state, arrival))
        return tuple(1.0 * flag for flag in (~any_of(taken), *taken))


def softmax(logits: Values, allowed: Values) -> Values:
    """The log-linear policy of §2.1, where declining has logit 0 and a barred option has chance 0."""
    if len(logits) == 1:
        weights = [1.0, ops.where(allowed[0], ops.exp(bounded(logits[0])), 0.0)]
    else:
        top = functools.reduce(ops.maximum, (ops.where(ok, z, 0.0) for z, ok in zip(logits, allowed)), 0.0)
        weights = [
            ops.where(ok, ops.exp(ops.maximum(ops.minimum(z - top, 0.0), -LOGIT_LIMIT)), 0.0)
            for z, ok in zip((0.0, *logits), (True, *allowed))
        ]
    share = 1 / sum(weights)
    return tuple(weight * share for weight in weights)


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


def most_likely(rule: Rule) -> Rule:
    """Always take the rule's likeliest action; the first one wins a tie."""

    def decide(t: Lanes, state: Values, arrival: Values) -> Values:
        chances = rule.chances(t, state, arrival)
        return first_best(chances)[1:]

    return Deterministic(decide)


def first_best(scores: Sequence[Lanes]) -> Values:
    """For each score, whether it is the first of the highest."""
    top = functools.reduce(ops.maximum, scores)
    found = scores[0] >= top
    flags = [found]
    for score in scores[1:]:
        flags.append(~found & (score >= top))
        found = found | flags[-1]
    return tuple(flags)


def as_rule(rule: Rule | Observer) -> Rule:
    return rule if isinstance(rule, Rule) else Deterministic(rule)


def flags(value: Any) -> Values:
    """A flag for each option. Accept/reject problems speak in single values, the others in tuples."""
    return tuple(map(ops.flag, value if isinstance(value, tuple | list) else (value,)))


def any_of(flags: Values) -> Lanes:
    return functools.reduce(operator.or_, flags)
