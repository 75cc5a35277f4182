"""Policies, as branch-free rules that give each action's chance.

Action 0 declines the arrival. Action k takes option k; an accept/reject problem has one option.
"""

import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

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
        taken = per_option(self.decide(t, state, arrival))
        return tuple(1.0 * flag for flag in (~any_of(taken), *taken))


@dataclass(frozen=True)
class Tabulated(Rule):
    """A rule over one yes/no observation. See `tabulate` for the columns of `table`."""

    observe: Observer
    table: Any
    logits: np.ndarray | None = None  # unclipped, for the exact analysis of a fixed policy

    @classmethod
    def of(cls, observe: Observer, logits: np.ndarray) -> "Tabulated":
        return cls(observe, tabulate(logits), logits)

    def _read(self, t: Lanes, state: Values, arrival: Values, *columns: int) -> Values:
        (seen,) = self.observe(t, state, arrival)
        entry = functools.partial(ops.lookup, self.table, t)
        return tuple(ops.where(seen, entry(column + 1), entry(column)) for column in columns)

    def chances(self, t: Lanes, state: Values, arrival: Values) -> Values:
        return self._read(t, state, arrival, 0, 2)

    def entropy(self, t: Lanes, state: Values, arrival: Values) -> Lanes:
        return self._read(t, state, arrival, 4)[0]


def tabulate(logits: Any) -> Any:
    """Logits [n, 2] → [n, 6]: the chance to decline, the chance to accept and the entropy, for no and yes."""
    logits = logits.clip(-LOGIT_LIMIT, LOGIT_LIMIT)
    odds = ops.exp(logits)
    decline = 1 / (1 + odds)
    accept = odds * decline
    columns = (decline, accept, -ops.log(decline) - accept * logits)
    if isinstance(logits, np.ndarray):
        return np.concatenate(columns, axis=1)
    import torch

    return torch.cat(columns, dim=1)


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


def sample(chances: Values, uniform: Lanes) -> Values:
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


def per_option(value: Any) -> Values:
    """Accept/reject problems speak in single values, the others in tuples."""
    return value if isinstance(value, tuple) else (value,)


def any_of(flags: Values) -> Lanes:
    return functools.reduce(operator.or_, flags)
