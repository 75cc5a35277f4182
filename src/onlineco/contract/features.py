"""The part of a problem that says what its policy is a function of."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

from onlineco import ops
from onlineco.adapter.hooks import Part
from onlineco.adapter.signatures import by_option, methods_of, observer_of
from onlineco.contract.dynamics import Dynamics
from onlineco.core.errors import UserError
from onlineco.core.options import Choices
from onlineco.core.rules import Observer, Values
from onlineco.models.basis import MAX_FEATURES, Basis
from onlineco.models.learned import HIDDEN_UNITS, LearnedBasis
from onlineco.models.logits import named_parts, parts_of
from onlineco.models.polynomial import PolynomialBasis, time_powers
from onlineco.ops import Lanes

_USUAL_DEGREE = 3
_MOST_PRODUCTS = 200  # of the variables, where there are too many to take all products


class Features(Part):
    internal = ("dynamics", "learned", "learned_over", "forecaster", "are_tailored")

    @cached_property
    def dynamics(self) -> Dynamics:
        return Dynamics(methods_of(self.problem))

    def tailored_features(self, t: Lanes, state: Values, arrival: Values) -> Any:
        """Features by name, for `features.kind=tailored`. Each is multiplied by powers of the time."""
        return None

    def basis(self, kind: str, degree: int | None) -> Basis:
        """The features for `features.kind` and `features.degree`."""
        problem = self.problem
        if kind == "one_hot":
            raise UserError(
                f"features.kind=one_hot is for one yes/no observation, not {type(problem).__name__}"
            )
        dynamics, observe = self.dynamics, self.dynamics.methods.observer
        # The paper's accept/reject policies are free to take what can do no good.
        choices = dynamics.methods.choices if kind == "tailored" or dynamics.options > 1 else Choices()

        def polynomials(observe: Observer, time_terms: int, terms: int, total: int | None) -> Basis:
            observe = _with_identity(observe, choices)
            names = dynamics.names(by_option(observe, dynamics.options))
            clock = time_powers(problem.n, 1 if dynamics.methods.long_run else time_terms)
            return PolynomialBasis(observe, clock, (terms,) * len(names), choices, total, names)

        tailored = observer_of(self.tailored_features, dynamics.methods.choices)
        if kind == "tailored" and dynamics.probe(by_option(tailored, dynamics.options)) is not None:
            return polynomials(tailored, degree or _USUAL_DEGREE, terms=2, total=1)
        count = len(dynamics.names(by_option(_with_identity(observe, choices), dynamics.options)))
        if degree or _USUAL_DEGREE ** (count + 1) <= MAX_FEATURES:
            return polynomials(observe, degree or _USUAL_DEGREE, degree or _USUAL_DEGREE, None)
        total = next((total for total in (3, 2) if math.comb(count + total, total) <= _MOST_PRODUCTS), 1)
        return polynomials(observe, _USUAL_DEGREE, total + 1, total)

    def learned(self, hidden: int | None) -> Basis:
        """`features.kind=learned`, over what the problem observes."""
        return self.learned_over(self.dynamics.methods.observer, hidden)

    def learned_over(self, observe: Observer, hidden: int | None) -> Basis:
        problem, dynamics = self.problem, self.dynamics
        observed = by_option(observe, dynamics.choices.rows)
        parts = parts_of(dynamics.probe(observed))
        return LearnedBasis(
            observe=observe,
            choices=dynamics.methods.choices,
            variable_names=dynamics.names(observed),
            lengths=tuple(len(part) if isinstance(part, ops.Array) else 0 for part in parts),
            horizon=None if dynamics.methods.long_run else problem.n,
            hidden=hidden or HIDDEN_UNITS,
        )

    def forecaster(self) -> Observer | None:
        """For a target on an accept/reject problem: a function that gives three estimates of a planner's.

        They are the arrival's reward, what taking it costs later, and the reward to come if it is declined.
        """
        return None

    @property
    def are_tailored(self) -> bool:
        """Whether the problem has features of its own, which `features.kind=auto` then takes."""
        return self.has_own("basis", "tailored_features")

    def observation_bounds(self) -> list[tuple[float, float]] | None:
        """The least and the most of each observed variable. By default they are derived from the code."""
        return None


def _with_identity(observe: Observer, choices: Choices) -> Callable[..., Any]:
    """Powers of an amount tell its values apart, so only labels get flags."""

    def with_identity(t: Lanes, state: Values, arrival: Values, option: Lanes) -> Any:
        identity = choices.listing.identity(option)
        if choices.listing.lists[0].is_numeric:
            identity.pop("option is", None)
        return named_parts(by_option(observe, 1)(t, state, arrival)(option)) | identity

    return with_identity if choices.listing else observe
