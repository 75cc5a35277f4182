"""The policy of any basis that gives each option a logit from that option's own variables."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from onlineco import ops
from onlineco.contract.signatures import by_option
from onlineco.core.options import Choices, Masked, OfOption
from onlineco.core.rules import Rule, Values, accepting_if, bounded
from onlineco.ops import Lanes
from onlineco.policies.basis import Basis
from onlineco.policies.softmax import InTurn, Softmax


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

    def variables_by_option(self, t: Lanes, state: Values, arrival: Values) -> OfOption:
        observed = by_option(self.observe)(t, state, arrival)
        return lambda option: self.as_variables(observed(option))

    def variables(self, t: Lanes, state: Values, arrival: Values) -> tuple[Values, ...]:
        return tuple(map(self.variables_by_option(t, state, arrival), range(self.options)))

    def logits(self, table: Any, t: Lanes, state: Values, arrival: Values) -> OfOption:
        variables = self.variables_by_option(t, state, arrival)
        return lambda option: self.logit(table, t, variables(option))

    def rule(self, table: Any) -> Rule:
        logits = functools.partial(self.logits, table)
        return self.softmax(logits) if self.options > 1 else Masked(Logistic(logits), self.choices)

    def naive(self) -> Rule:
        if self.options > 1:
            return self.softmax(lambda t, state, arrival: lambda option: 0.0)
        return Masked(_FairCoin(), self.choices)

    def softmax(self, logits: Callable[..., OfOption], is_costly: bool = False) -> Rule:
        each = Softmax(self.choices, logits, is_costly=is_costly)
        return InTurn(each, self.choices.turns) if self.choices.turns else each


@dataclass(frozen=True)
class Logistic(Rule):
    """The softmax for accept/reject, in a form that is quicker."""

    logits: Callable[[Lanes, Values, Values], OfOption]

    def chances(self, t: Lanes, state: Values, arrival: Values) -> Values:
        odds = ops.exp(bounded(self.logits(t, state, arrival)(0)))
        share = 1 / (1 + odds)
        return share, odds * share

    def choose(self, t: Lanes, state: Values, arrival: Values, uniform: Lanes) -> Lanes:
        # u < σ(z) as σ⁻¹(u) < z: the slow logarithm then does not wait for the previous decision.
        # The polynomial goes in between, so that a CPU has work to do while it divides.
        odds = uniform / (1 - uniform) + 1e-17
        logit = self.logits(t, state, arrival)(0)
        return accepting_if(ops.log(odds) < logit)

    def entropy(self, t: Lanes, state: Values, arrival: Values) -> Lanes:
        certainty = abs(bounded(self.logits(t, state, arrival)(0)))
        odds = ops.exp(-certainty)
        return ops.log(1 + odds) + certainty * odds / (1 + odds)


class _FairCoin(Rule):
    def chances(self, t: Lanes, state: Values, arrival: Values) -> Values:
        return 0.5, 0.5
