"""Polynomials of the time and of what the policy observes (App. D).

A rollout never builds φ. All lanes share the time, so the basis first folds the time into θ, which
gives a small table with a row per step; its rule then reads the coefficients from that table.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from onlineco import ops
from onlineco.compiler.engine import Engine
from onlineco.contract.dynamics import variables_of
from onlineco.core.devices import Array, cast, library_of
from onlineco.core.options import Choices
from onlineco.core.rules import Observer, Values
from onlineco.ops import Lanes
from onlineco.policies.basis import Batch, Sums, check_size, mean_over, product_name
from onlineco.policies.logits import LogitBasis

_PIECE_ENTRIES = 2**18


def time_powers(n: int, degree: int) -> np.ndarray:
    """[n, degree]: the powers of f = i/n, with i from 1."""
    check_size(degree, n * degree)
    return np.vander(np.arange(1, n + 1) / n, degree, increasing=True)


@dataclass(frozen=True, eq=False)
class PolynomialBasis(LogitBasis):
    """Every product of a column of `clock` [n, T] and one power of each variable; last index fastest.

    Variable j appears with the exponents 0 to `degrees[j] - 1`, and a product's exponents add up to at
    most `total_degree`, if that is given.
    """

    observe: Observer
    clock: np.ndarray
    degrees: tuple[int, ...]
    choices: Choices = Choices()  # noqa: RUF009
    total_degree: int | None = None
    variable_names: Sequence[str] = ()
    clock_name: str = "time"

    def __post_init__(self) -> None:
        steps, columns = self.clock.shape
        moments = math.prod(2 * degree - 1 for degree in self.degrees) if self.total_degree is None else 0
        per_step = max(columns**2, self.width, moments if self.options == 1 else self.width**2)
        check_size(self.size, steps * per_step)

    @property
    def width(self) -> int:
        """How many products of the variables there are."""
        if self.total_degree is None:
            return math.prod(self.degrees)
        counts = np.ones(1, dtype=object)
        for degree in self.degrees:
            counts = np.convolve(counts, np.ones(degree, dtype=object))[: self.total_degree + 1]
        return int(counts.sum())

    @cached_property
    def exponents(self) -> list[tuple[int, ...]]:
        found: list[tuple[int, ...]] = [()]
        for degree in self.degrees:
            longer = ((*start, power) for start in found for power in range(degree))
            found = [each for each in longer if self.total_degree is None or sum(each) <= self.total_degree]
        return found

    @property
    def size(self) -> int:
        return self.clock.shape[1] * self.width

    @property
    def variable_count(self) -> int:
        return len(self.degrees)

    @property
    def names(self) -> list[str]:
        variables = self.variable_names or [f"x{k + 1}" for k in range(len(self.degrees))]
        products = itertools.product(range(self.clock.shape[1]), self.exponents)
        return [product_name((self.clock_name, *variables), (power, *rest)) for power, rest in products]

    def as_variables(self, observed: Any) -> Values:
        return tuple(1.0 * x for x in variables_of(observed))

    def features(self, t: Any, variables: Any) -> Any:
        products = library_of(variables).moveaxis(self._products(variables), 0, -1)
        outer = ops.like(self.clock, variables)[t][..., :, None] * products[..., None, :]
        return outer.reshape(*outer.shape[:-2], self.size)

    def _products(self, variables: Array) -> Array:
        """[V, ...] → [width, ...]."""
        xp = library_of(variables)
        if self.total_degree is None:
            return monomials(xp.ones_like(variables[0]), variables, self.degrees)
        found = xp.ones((self.width, *variables.shape[1:]), dtype=variables.dtype, device=variables.device)
        for place, (earlier, variable) in enumerate(self._factors, 1):
            xp.multiply(found[earlier], variables[variable], out=found[place])
        return found

    @cached_property
    def _factors(self) -> list[tuple[int, int]]:
        """Each product after the first is an earlier one times a variable."""
        position, found = {exponents: index for index, exponents in enumerate(self.exponents)}, []
        for exponents in self.exponents[1:]:
            variable = int(np.argmax(exponents))
            lowered = tuple(power - (k == variable) for k, power in enumerate(exponents))
            found.append((position[lowered], variable))
        return found

    def polynomial(self, coefficient: Callable[[int], Lanes], variables: Values) -> Lanes:
        """Σ coefficient·monomial in nested form, at one multiply-add per coefficient.

        The first variable is summed out first. Problems list the arrival before the state, so most of
        the work does not wait for the previous step's decision.
        """
        position = {exponents: index for index, exponents in enumerate(self.exponents)}

        def nested(later: tuple[int, ...], left: int) -> Lanes:
            level = len(variables) - 1 - len(later)
            if level < 0 or not left:
                return coefficient(position[(0,) * (level + 1) + later])
            powers = reversed(range(min(self.degrees[level], left + 1)))
            terms = (nested((power, *later), left - power) for power in powers)
            total = next(terms)
            for term in terms:
                total = total * variables[level] + term
            return total

        return nested((), sum(self.degrees) if self.total_degree is None else self.total_degree)

    def statistics(self, batch: Batch, engine: Engine) -> tuple[Array, Array]:
        return self._moments.statistics(batch, engine)

    @cached_property
    def _moments(self) -> Moments:
        if self.total_degree is None and self.options == 1:
            return PowerMoments(self.clock, self._products, self.degrees)
        return Moments(self.clock, self._products, self.width)

    def project(self, x: np.ndarray, variables: np.ndarray) -> np.ndarray:
        table = self.fold(x)
        products = self.polynomial(lambda column: table[:, column, None], tuple(variables.swapaxes(0, 1)))
        return np.broadcast_to(products, (len(variables), *variables.shape[2:]))

    def fold(self, theta: Any) -> Any:
        return ops.like(self.clock, theta) @ theta.reshape(self.clock.shape[1], -1)

    def logit(self, table: Any, t: Lanes, variables: Values) -> Lanes:
        if not isinstance(table, np.ndarray):  # the learner's own is in float32
            variables = tuple(map(ops.single, variables))
        return self.polynomial(partial(ops.lookup, table, t), variables)


def monomials(first: Array, variables: Array, degrees: tuple[int, ...]) -> Array:
    """[...] and [V, ...] → [Π degrees, ...]: `first` times every product of powers, last index fastest."""
    xp, filled = library_of(first), 1
    found = xp.empty((math.prod(degrees), *first.shape), dtype=first.dtype, device=first.device)
    found[0] = first
    for place in reversed(range(len(degrees))):
        for start in range(filled, filled * degrees[place], filled):
            xp.multiply(found[start - filled : start], variables[place], out=found[start : start + filled])
        filled *= degrees[place]
    return found


class Moments:
    """For every product of a column of `clock` and one of the `width` that `products` gives."""

    def __init__(self, clock: np.ndarray, products: Callable[[Array], Array], width: int) -> None:
        self.clock, self.products, self.size = clock, products, clock.shape[1] * width
        self.entries = 2 * width  # that a state needs, for each option
        rows, others = np.triu_indices(clock.shape[1])
        self.clock_pairs = clock[:, rows] * clock[:, others]
        pair = np.zeros((clock.shape[1],) * 2, dtype=np.int64)
        pair[rows, others] = pair[others, rows] = np.arange(len(rows))
        moment = self._places(width)
        positions = pair[:, None, :, None] * (moment.max() + 1) + moment[None, :, None, :]
        self.positions = positions.reshape(self.size, self.size)

    def statistics(self, batch: Batch, engine: Engine) -> tuple[Array, Array]:
        states = max(256, _PIECE_ENTRIES // (len(batch.slope) * self.entries))
        distinct, gradient = mean_over(batch, self._sums, engine, states, self.size)
        return distinct.take(ops.like(self.positions, distinct)), gradient.ravel()

    def _sums(self, piece: Batch) -> Sums:
        kind = "float32" if piece.signs else "float64"  # the paper's damping is too small for float32
        second, first = self._of_each_row(*(cast(x, kind) for x in piece.samples))
        pairs, clock = (cast(ops.like(x, first), kind)[piece.steps] for x in (self.clock_pairs, self.clock))
        return cast(pairs.T @ second, "float64"), cast(clock.T @ first, "float64")

    def _places(self, width: int) -> np.ndarray:
        """Where `_of_each_row` has the moment of each two products."""
        return np.arange(width**2).reshape(width, width)

    def _of_each_row(self, variables: Array, curvature: Array, slope: Array) -> tuple[Array, Array]:
        products = [self.products(own) for own in variables]
        second, first = 0, 0
        for own, weights, pull in zip(products, curvature, slope):
            mixed = weights[0] * products[0]
            for weight, other in zip(weights[1:], products[1:]):
                mixed += weight * other
            second, first = second + _over_lanes(own, mixed), first + _over_lanes(own, pull[None])
        return second, first


class PowerMoments(Moments):
    """For one option, and every product of powers."""

    def __init__(
        self, clock: np.ndarray, products: Callable[[Array], Array], degrees: tuple[int, ...]
    ) -> None:
        self.degrees, self.spans = degrees, tuple(2 * degree - 1 for degree in degrees)
        super().__init__(clock, products, math.prod(degrees))
        self.entries = 2 * math.isqrt(math.prod(self.spans))

    def _places(self, width: int) -> np.ndarray:
        exponents = np.indices(self.degrees).reshape(len(self.degrees), -1)
        moment = np.asarray(np.ravel_multi_index(tuple(exponents), self.spans))
        return moment[:, None] + moment

    def _of_each_row(self, variables: Array, curvature: Array, slope: Array) -> tuple[Array, Array]:
        (x,), half = variables, len(self.degrees) // 2

        def summed(weight: Array, degrees: tuple[int, ...]) -> Array:
            ones = library_of(weight).ones_like(weight)
            return _over_lanes(
                monomials(weight, x[:half], degrees[:half]), monomials(ones, x[half:], degrees[half:])
            )

        return summed(curvature[0, 0], self.spans), summed(slope[0], self.degrees)


def _over_lanes(left: Array, right: Array) -> Array:
    """[L, H, N] and [R, H, N] → [H, L·R]."""
    products = left.swapaxes(0, 1) @ library_of(right).moveaxis(right, 0, -1)
    return products.reshape(len(products), -1)
