"""The policy of any basis that gives each option a logit from that option's own variables."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from onlineco import ops
from onlineco.core.errors import UserError
from onlineco.core.options import Choices, Softmax, by_option
from onlineco.core.rules import Observer, Rule, Values, bounded
from onlineco.models.basis import Basis
from onlineco.ops import Lanes


class LogitBasis(Basis):
    observe: Callable[..., Any]
    choices: Choices

    @property
    def options(self) -> int:
        return self.choices.options

    def as_variables(self, observed: Any) -> Values:
        """What `observe` gave for one option, as a flat tuple."""
        raise NotImplementedError

    def logit(self, table: Any, t: Lanes, variables: Values) -> Lanes:
        raise NotImplementedError

    def variables_by_option(self, *at: Any) -> Callable[[Lanes], Values]:
        observed = by_option(self.observe, self.options, *at)
        return lambda option: self.as_variables(observed(option))

    def variables(self, t: Lanes, state: Values, arrival: Values) -> tuple[Values, ...]:
        return tuple(map(self.variables_by_option(t, state, arrival), range(self.options)))

    def logits(self, table: Any, t: Lanes, state: Values, arrival: Values) -> Callable[[Lanes], Lanes]:
        """As a function of the option."""
        variables = self.variables_by_option(t, state, arrival)
        return lambda option: self.logit(table, t, variables(option))

    def rule(self, table: Any) -> Rule:
        logits = functools.partial(self.logits, table)
        return Softmax(self.choices, logits) if self.options > 1 else Logistic(self.choices.eligible, logits)

    def naive(self) -> Rule:
        return (
            Softmax(self.choices, lambda *at: lambda option: 0.0)
            if self.options > 1
            else _FairCoin(self.choices.eligible)
        )


@dataclass(frozen=True)
class Logistic(Rule):
    """The softmax for accept/reject, in a form that is quicker."""

    eligible: Observer
    logits: Observer

    def chances(self, t: Lanes, state: Values, arrival: Values) -> Values:
        odds = ops.where(
            self.eligible(t, state, arrival), ops.exp(bounded(self.logits(t, state, arrival)(0))), 0.0
        )
        share = 1 / (1 + odds)
        return share, odds * share

    def choose(self, t: Lanes, state: Values, arrival: Values, uniform: Lanes) -> Values:
        # u < σ(z) as σ⁻¹(u) < z: the slow logarithm then does not wait for the previous decision.
        # The polynomial goes in between, so that a CPU has work to do while it divides.
        odds = uniform / (1 - uniform) + 1e-17
        logit = self.logits(t, state, arrival)(0)
        return ((ops.log(odds) < logit) & ops.flag(self.eligible(t, state, arrival)),)

    def entropy(self, t: Lanes, state: Values, arrival: Values) -> Lanes:
        certainty = abs(bounded(self.logits(t, state, arrival)(0)))
        odds = ops.exp(-certainty)
        entropy = ops.log(1 + odds) + certainty * odds / (1 + odds)
        return ops.where(self.eligible(t, state, arrival), entropy, 0.0)


@dataclass(frozen=True)
class _FairCoin(Rule):
    eligible: Observer

    def chances(self, t: Lanes, state: Values, arrival: Values) -> Values:
        accept = 0.5 * ops.flag(self.eligible(t, state, arrival))
        return 1 - accept, accept


def variables_of(observed: Any) -> Values:
    """What `observe` or `tailored_features` gave for one option, without its names.

    An array gives its entries.
    """
    if not isinstance(observed, tuple | list | Mapping | ops.Array):
        raise UserError("observe must give a tuple; write (x,) for a single value")
    parts = observed.values() if isinstance(observed, Mapping) else observed
    if not (
        variables := tuple(x for part in parts for x in (part if isinstance(part, ops.Array) else (part,)))
    ):
        raise UserError("observe must return at least one variable")
    return variables


def names_of(observed: Any) -> list[str]:
    names = list(observed) if isinstance(observed, Mapping) else getattr(observed, "_fields", None)
    if names is None:
        return [f"x{k + 1}" for k in range(len(variables_of(observed)))]
    parts = observed.values() if isinstance(observed, Mapping) else observed
    return [
        x
        for name, part in zip(names, parts)
        for x in ([f"{name}[{k}]" for k in range(len(part))] if isinstance(part, ops.Array) else [str(name)])
    ]
