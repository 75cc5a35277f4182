"""logit = β · value − quantity · Σ price(period), where all periods share one θ.

A period's price is a sum over two signals, each times a polynomial in the share of the capacity in use
and in the square root of the time still to go. The signals come from the requests for that period so
far, so prices follow the season and the market by themselves.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from onlineco import ops
from onlineco.kit import LogitBasis, PriceBasis, Values
from onlineco.ops import Lanes

SIGNALS = ("the period's mean rate", "that times its demand")
_MOST_DEMAND = 4.0  # times the capacity
_LEAD_TERMS = 4
_FADING = 0.7  # of each further term, so that the damping holds the wiggles back most


class Books(NamedTuple):
    """For each period. `asked` and `offered` count the requests that were turned away too."""

    used: Any
    asked: Any
    offered: Any  # Σ quantity · rate
    episode: Any


class Request(NamedTuple):
    """Its times count from the first period in the books, which is at the index `origin` of a ring."""

    lead: Lanes  # from its booking to that period
    first: Lanes
    stop: Lanes
    quantity: Lanes
    rate: Lanes  # its value for one unit in one period
    going: Lanes  # the mean rate of the latest requests
    origin: Lanes
    passed: Lanes  # periods that leave the books before the next request

    @property
    def length(self) -> Lanes:
        return self.stop - self.first

    def place(self, index: Lanes, width: int) -> Lanes:
        return ops.where(index < self.origin, index + width, index) - self.origin

    def holds(self, place: Lanes) -> Lanes:
        return (self.first <= place) & (place < self.stop)


class Market(NamedTuple):
    """`prior` is as if asked for at the going rate. It steadies a period that has seen few requests."""

    capacity: float
    prior: float

    def signals(self, asked: Any, offered: Any, going: Any) -> tuple[Any, Any]:
        mean, demand = (offered + self.prior * going) / (asked + self.prior), asked * (1 / self.capacity)
        return mean, mean * (demand + (demand > _MOST_DEMAND) * (_MOST_DEMAND - demand))


def logit(beta: Any, rate: Any, length: Any, cost: Any, quantity: Any, usual: float) -> Any:
    """Of accepting. `cost` is the sum of the periods' prices, and `usual` the mean quantity."""
    return (beta * rate * length - cost) * (quantity * (1 / usual))


def price(table: Sequence[Any], lead: Any, share: Any, seen: Sequence[Any]) -> Any:
    """Of one period. `table` is [signals, powers of lead, powers of share], and both are from 0 to 1."""
    lead, share = 2 * lead - 1, 2 * share - 1
    return sum(x * _horner([_horner(row, share) for row in rows], lead) for x, rows in zip(seen, table))


@dataclass(frozen=True, eq=False)
class PeriodPrices(LogitBasis):
    """`market` and `reach`, the longest lead, are a training episode's. `usual` is the mean quantity."""

    choices: Any
    market: Market
    usual: float
    reach: float
    share_terms: int

    advice = PriceBasis.advice  # most prices meet few samples here too

    @property
    def shape(self) -> tuple[int, int, int]:
        return len(SIGNALS), _LEAD_TERMS, self.share_terms

    @property
    def size(self) -> int:
        return 1 + math.prod(self.shape)

    @property
    def variable_count(self) -> int:
        return self.size

    @property
    def names(self) -> list[str]:
        return [
            "value",
            *(f"{SIGNALS[k]}, lead term {i}, share term {j}" for k, i, j in np.ndindex(self.shape)),
        ]

    def fold(self, theta: Any) -> Any:
        return ops.like(self._to_powers, theta) @ theta

    def unfolded(self, theta: np.ndarray) -> tuple[float, list[Any]]:
        """β and `price`'s table, as plain numbers."""
        beta, *entries = self.fold(theta)[0].tolist()
        return beta, np.reshape(entries, self.shape).tolist()

    def logits(self, table: Any, t: Lanes, state: Values, arrival: Values) -> Callable[[Lanes], Lanes]:
        beta, *entries = (ops.lookup(table, 0 * t, k) for k in range(self.size))
        powers = np.array(entries, dtype=object).reshape(self.shape).tolist()
        books, request = Books(*state), Request(*arrival)

        def add(period: Lanes, cost: Lanes) -> Lanes:
            is_held, lead, share, seen = self._period(period, books, request)
            return cost + ops.where(is_held, price(powers, lead, share, seen), 0.0)

        cost = ops.fold(add, 0.0, len(books.used))
        found = logit(beta, request.rate, request.length, cost, request.quantity, self.usual)
        return lambda option: found

    def variables(self, t: Lanes, state: Values, arrival: Values) -> tuple[Values, ...]:
        """φ itself."""
        books, request = Books(*state), Request(*arrival)
        units = request.quantity / self.usual

        def add(period: Lanes, sums: Values) -> Values:
            is_held, lead, share, seen = self._period(period, books, request)
            factors = (
                [-units * is_held * x for x in seen],
                _legendre(lead, _LEAD_TERMS),
                _legendre(share, self.share_terms),
            )
            return tuple(total + x * y * z for total, (x, y, z) in zip(sums, itertools.product(*factors)))

        costs = ops.fold(add, (0.0,) * (self.size - 1), len(books.used))
        return ((units * request.rate * request.length, *costs),)

    def features(self, t: Any, variables: Any) -> Any:
        return (
            np.moveaxis(variables, 0, -1) if isinstance(variables, np.ndarray) else variables.movedim(0, -1)
        )

    def _period(self, period: Lanes, books: Books, request: Request) -> tuple[Lanes, Lanes, Lanes, Values]:
        """Whether the request holds it, and the rest of `price`'s arguments."""
        used, asked, offered = (x.inside(period) for x in (books.used, books.asked, books.offered))
        place = request.place(period, len(books.used))
        return (
            request.holds(place),
            ops.sqrt(ops.minimum(ops.maximum(request.lead + place, 0.0) * (1 / self.reach), 1.0)),
            ops.minimum((used + request.quantity * 0.5) * (1 / self.market.capacity), 1.0),
            self.market.signals(asked, offered, request.going),
        )

    @cached_property
    def _to_powers(self) -> np.ndarray:
        """[1, size, size]: the one row lets a kernel read each entry at a fixed place."""
        points = (np.linspace(0, 1, count) for count in self.shape[1:])
        across, along = (
            np.linalg.solve(
                np.vander(2 * x - 1, increasing=True), np.stack(np.broadcast_arrays(*_legendre(x, len(x))), 1)
            )
            for x in points
        )
        matrix = np.eye(self.size)
        matrix[1:, 1:] = np.kron(np.eye(len(SIGNALS)), np.kron(across, along))
        return matrix[None]


def _legendre(x: Any, count: int) -> list[Any]:
    """On [0, 1]."""
    terms = [1.0, 2 * x - 1]
    for k in range(1, count - 1):
        terms.append(((2 * k + 1) * terms[1] * terms[k] - k * terms[k - 1]) * (1 / (k + 1)))
    return [term * (math.sqrt(2 * k + 1) * _FADING**k) for k, term in enumerate(terms)]


def _horner(coefficients: Sequence[Any], x: Any) -> Any:
    total = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        total = total * x + coefficient
    return total
