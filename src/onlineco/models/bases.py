"""Feature maps φ, and the log-linear policies over them.

A rollout never builds φ. All lanes share the time, so a basis first folds the time into θ, which
gives a small table with a row per step; `rule` then reads its chances from that table.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from onlineco import ops
from onlineco.core.errors import UserError
from onlineco.core.rules import Observer, Rule, Tabulated, Values, bounded, per_option, softmax, tabulate
from onlineco.ops import Lanes

FEATURE_KINDS = ("polynomial", "one_hot", "tailored")
MAX_FEATURES = 4096


def check_size(size: int) -> None:
    if size > MAX_FEATURES:
        raise UserError(
            f"features.kind and features.degree give {size:,} features; the limit is {MAX_FEATURES:,}"
        )


def time_powers(n: int, degree: int) -> np.ndarray:
    """[n, degree]: the powers of f = i/n, with i from 1."""
    return np.vander(np.arange(1, n + 1) / n, degree, increasing=True)


class Basis:
    @property
    def size(self) -> int:
        raise NotImplementedError

    @property
    def variable_count(self) -> int:
        raise NotImplementedError

    def variables(self, t: Lanes, state: Values, arrival: Values) -> tuple[Values, ...]:
        """For each option, what φ depends on besides the time."""
        raise NotImplementedError

    def features(self, t: Any, variables: Any) -> Any:
        """φ as [..., size], from steps [...] and variables [V, ...]. NumPy or torch."""
        raise NotImplementedError

    def project(self, x: np.ndarray, variables: np.ndarray) -> np.ndarray:
        """x·φ as [K, H, N], for a batch's variables [K, V, H, N]."""
        raise NotImplementedError

    def fold(self, theta: Any) -> Any:
        """θ → the table that `rule` reads. NumPy or torch."""
        raise NotImplementedError

    def rule(self, table: Any) -> Rule:
        raise NotImplementedError

    def naive(self) -> Rule:
        """The uniformly random policy."""
        return self.policy(np.zeros(self.size))

    def policy(self, theta: np.ndarray) -> Rule:
        return self.rule(self.fold(theta))

    def adopt(self, theta: np.ndarray) -> np.ndarray:
        """The θ that plays here as `theta` did on the same kind of problem with another n."""
        return theta


@dataclass(frozen=True, eq=False)
class PolynomialBasis(Basis):
    """Every product of a column of `clock` [n, T] and one power of each variable; last index fastest.

    Variable j appears with the exponents 0 to `degrees[j] - 1`. If `eligible` is given, the policy
    never takes an option that it bars.
    """

    observe: Observer
    clock: np.ndarray
    degrees: tuple[int, ...]
    options: int = 1
    eligible: Observer | None = None

    def __post_init__(self) -> None:
        check_size(self.size)

    @property
    def size(self) -> int:
        return self.clock.shape[1] * math.prod(self.degrees)

    @property
    def variable_count(self) -> int:
        return len(self.degrees)

    def variables(self, t: Lanes, state: Values, arrival: Values) -> tuple[Values, ...]:
        observed = self.observe(t, state, arrival)
        return tuple(tuple(1.0 * x for x in each) for each in (observed if self.options > 1 else [observed]))

    def allowed(self, t: Lanes, state: Values, arrival: Values) -> Values:
        return per_option(self.eligible(t, state, arrival)) if self.eligible else (True,) * self.options

    def features(self, t: Any, variables: Any) -> Any:
        return monomials(ops.like(self.clock, variables)[t], variables, self.degrees)

    def project(self, x: np.ndarray, variables: np.ndarray) -> np.ndarray:
        table = self.fold(x)
        products = horner(
            lambda column: table[:, column, None], tuple(variables.swapaxes(0, 1)), self.degrees
        )
        return np.broadcast_to(products, (len(variables), *variables.shape[2:]))

    def fold(self, theta: Any) -> Any:
        return ops.like(self.clock, theta) @ theta.reshape(self.clock.shape[1], -1)

    def rule(self, table: Any) -> Rule:
        return _Polynomial(self, table)

    def naive(self) -> Rule:
        return _Naive(self)


def monomials(leading: Any, variables: Any, degrees: Sequence[int]) -> Any:
    """[..., L] and [V, ...] → [..., L·Π degrees]: `leading` times every product of powers."""
    for x, degree in zip(variables, degrees):
        powers = x[..., None] ** ops.like(_EXPONENTS, x)[:degree]
        products = leading[..., :, None] * powers[..., None, :]
        leading = products.reshape(*products.shape[:-2], products.shape[-2] * degree)
    return leading


_EXPONENTS = np.arange(2.0 * MAX_FEATURES)


def horner(coefficient: Callable[[int], Lanes], variables: Values, degrees: Sequence[int]) -> Lanes:
    """Σ coefficient·monomial in nested form, at one multiply-add per coefficient.

    The first variable is summed out first. Problems list the arrival before the state, so most of
    the work does not wait for the previous step's decision.
    """

    def nested(position: int, stride: int, level: int) -> Lanes:
        if level < 0:
            return coefficient(position)
        terms = (
            nested(position + power * stride, stride * degrees[level], level - 1)
            for power in reversed(range(degrees[level]))
        )
        total = next(terms)
        for term in terms:
            total = total * variables[level] + term
        return total

    return nested(0, 1, len(variables) - 1)


@dataclass(frozen=True)
class _Polynomial(Rule):
    basis: PolynomialBasis
    table: Any

    def logits(self, t: Lanes, state: Values, arrival: Values) -> Values:
        basis, coefficient = self.basis, partial(ops.lookup, self.table, t)
        return tuple(horner(coefficient, x, basis.degrees) for x in basis.variables(t, state, arrival))

    def chances(self, t: Lanes, state: Values, arrival: Values) -> Values:
        return softmax(self.logits(t, state, arrival), self.basis.allowed(t, state, arrival))

    # The general forms of these two are right as well, but slower for accept/reject.

    def choose(self, t: Lanes, state: Values, arrival: Values, uniform: Lanes) -> Values:
        if self.basis.options > 1:
            return super().choose(t, state, arrival, uniform)
        # u < σ(z) as σ⁻¹(u) < z: the slow logarithm then does not wait for the previous decision.
        # The polynomial goes in between, so that a CPU has work to do while it divides.
        odds = uniform / (1 - uniform) + 1e-17
        (logit,) = self.logits(t, state, arrival)
        return ((ops.log(odds) < logit) & self.basis.allowed(t, state, arrival)[0],)

    def entropy(self, t: Lanes, state: Values, arrival: Values) -> Lanes:
        if self.basis.options > 1:
            return super().entropy(t, state, arrival)
        certainty = abs(bounded(self.logits(t, state, arrival)[0]))
        odds = ops.exp(-certainty)
        entropy = ops.log(1 + odds) + certainty * odds / (1 + odds)
        return ops.where(self.basis.allowed(t, state, arrival)[0], entropy, 0.0)


@dataclass(frozen=True)
class _Naive(Rule):
    basis: PolynomialBasis

    def chances(self, t: Lanes, state: Values, arrival: Values) -> Values:
        allowed = [1.0 * ok for ok in (t >= 0, *self.basis.allowed(t, state, arrival))]
        share = 1 / sum(allowed)
        return tuple(ok * share for ok in allowed)


@dataclass(frozen=True, eq=False)
class TabulatedBasis(Basis):
    """For one yes/no observation x: φ(t, x) is `cells[t, x]`, and x = no can be barred from accepting.

    `degree` says which functions of time the features span for each x: polynomials with that many
    terms or, if None, all of them.
    """

    observe: Observer
    cells: np.ndarray
    degree: int | None
    only_yes: bool = False

    @property
    def size(self) -> int:
        return self.cells.shape[2]

    @property
    def variable_count(self) -> int:
        return 1

    @cached_property
    def flat(self) -> np.ndarray:
        return self.cells.reshape(-1, self.size)

    def variables(self, t: Lanes, state: Values, arrival: Values) -> tuple[Values, ...]:
        return (self.observe(t, state, arrival),)

    def features(self, t: Any, variables: Any) -> Any:
        return ops.like(self.cells, variables)[t, ops.floor(variables[0])]

    def project(self, x: np.ndarray, variables: np.ndarray) -> np.ndarray:
        no, yes = (self.cells @ x).T[..., None]
        return np.where(variables[:, 0] > 0, yes, no)

    def logits(self, theta: Any) -> Any:
        """[..., size] → [..., n, 2]."""
        logits = (theta @ ops.like(self.flat, theta).T).reshape(*theta.shape[:-1], -1, 2)
        if self.only_yes:
            logits[..., 0] = -math.inf
        return logits

    def fold(self, theta: Any) -> Any:
        return tabulate(self.logits(theta))

    def rule(self, table: Any) -> Rule:
        return Tabulated(self.observe, table)

    def policy(self, theta: np.ndarray) -> Rule:
        return Tabulated.of(self.observe, self.logits(theta))

    def adopt(self, theta: np.ndarray) -> np.ndarray:
        if self.degree is not None:
            return theta
        source, n = theta.reshape(2, -1), len(self.cells)
        return source[:, (np.arange(1, n + 1) * source.shape[1] - 1) // n].ravel()
