"""logit = β · the expected value − quantity · Σ price(period), where all periods share one θ.

A period's price is a sum over a few blocks. Each is an amount, times a polynomial in how remote the period
is and in a degree of scarcity. A *pricing* says what the blocks are, and which polynomials θ multiplies.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np

from onlineco import ops
from onlineco.kit import LogitBasis, Values
from onlineco.ops import Lanes

from .forecast import GuideRate
from .kinds import Kinds

LEAD_TERMS = 4

Blocks = list[tuple[Any, Any]]  # each an amount, and a scarcity from 0 to 1


class Ask(NamedTuple):
    """What a price depends on, of the request itself."""

    units: Any
    chance: Any  # that it is cancelled
    pending: Any  # see `Risk.still_to_come`
    pools: Sequence[Any]  # 1 for each that it is priced in, and 0 for the others
    overbooks: Any


class Standing(Protocol):
    """One period's books."""

    @property
    def used(self) -> Sequence[Any]:
        """By kind, in `Units`."""

    @property
    def doubtful(self) -> Sequence[Any]:
        """By kind: Σ units · the chance to be cancelled."""

    @property
    def guides(self) -> Sequence[GuideRate]:
        """By pool."""


class Pricing(Protocol):
    names: list[str]  # of the blocks
    usual_terms: int  # of scarcity
    has_guide_rates: bool
    is_rising: bool  # whether θ is kept from being negative

    def blocks(self, outlook: Sequence[Any], standing: Standing, ask: Ask, most: Any) -> Blocks:
        """Of one period. `most` gives the larger of two numbers."""

    def lead_terms(self, remote: Any) -> list[Any]: ...

    def scarcity_terms(self, scarcity: Any, count: int) -> list[Any]: ...


def logit(beta: Any, rate: Any, length: Any, cost: Any, usual_sizes: Any) -> Any:
    """Of accepting. `cost` is the sum of the periods' prices, and the quantity is in `usual_sizes`."""
    return (beta * rate * length - cost) * usual_sizes


def at_lead(table: Sequence[Any], remote: Any) -> list[list[Any]]:
    """[blocks, powers of scarcity], from a table that also has the powers of remoteness between those."""
    centred = 2 * remote - 1
    return [[_horner(column, centred) for column in zip(*rows)] for rows in table]


def price(table: Sequence[Any], blocks: Blocks) -> Any:
    """Of one period, with the table `at_lead`."""
    return sum(amount * _horner(row, 2 * scarcity - 1) for (amount, scarcity), row in zip(blocks, table))


@dataclass(frozen=True, eq=False)
class PeriodPrices(LogitBasis):
    """`play` is the training episodes' `Play`."""

    choices: Any
    play: Any
    pricing: Pricing
    terms: int  # of scarcity

    @property
    def family(self) -> str:
        return "rising" if self.pricing.is_rising else "sparse"

    @property
    def is_never_negative(self) -> bool:  # type: ignore[override]
        return self.pricing.is_rising

    @property
    def shape(self) -> tuple[int, int, int]:
        return len(self.pricing.names), LEAD_TERMS, self.terms

    @property
    def size(self) -> int:
        return 1 + math.prod(self.shape)

    @property
    def variable_count(self) -> int:
        return self.size

    @property
    def names(self) -> list[str]:
        blocks = self.pricing.names
        return [
            "value",
            *(f"{blocks[k]}, lead term {i}, share term {j}" for k, i, j in np.ndindex(self.shape)),
        ]

    def adopt(self, theta: np.ndarray) -> np.ndarray:
        """A policy that may no longer overbook does without its last block."""
        return theta[: self.size] if len(theta) == self.size + LEAD_TERMS * self.terms else theta

    def fold(self, theta: Any) -> Any:
        return ops.like(self._to_powers, theta) @ (theta.clip(min=0) if self.is_never_negative else theta)

    def unfolded(self, theta: np.ndarray) -> tuple[float, list[Any]]:
        """β and `at_lead`'s table, as plain numbers."""
        beta, *entries = self.fold(theta)[0].tolist()
        return beta, np.reshape(entries, self.shape).tolist()

    def logits(self, table: Any, t: Lanes, state: Values, arrival: Values) -> Callable[[Lanes], Lanes]:
        beta, *entries = (ops.lookup(table, 0 * t, k) for k in range(self.size))
        powers = np.array(entries, dtype=object).reshape(self.shape).tolist()
        (cost,) = self.play.summed(
            lambda remote, blocks: [price(at_lead(powers, remote), blocks)], 1, state, arrival
        )
        rate, length = self.play.worth(arrival)
        found = logit(beta, rate, length, cost, self.play.usual_sizes(arrival))
        return lambda option: found

    def variables(self, t: Lanes, state: Values, arrival: Values) -> tuple[Values, ...]:
        """φ itself."""
        sizes, (rate, length) = self.play.usual_sizes(arrival), self.play.worth(arrival)

        def terms(remote: Lanes, blocks: Blocks) -> list[Lanes]:
            leads, found = self.pricing.lead_terms(remote), []
            for amount, scarcity in blocks:
                factors = [amount * x for x in leads], self.pricing.scarcity_terms(scarcity, self.terms)
                found += [x * y for x, y in itertools.product(*factors)]
            return found

        costs = self.play.summed(terms, self.size - 1, state, arrival)
        return ((sizes * rate * length, *(-sizes * cost for cost in costs)),)

    def features(self, t: Any, variables: Any) -> Any:
        return (
            np.moveaxis(variables, 0, -1) if isinstance(variables, np.ndarray) else variables.movedim(0, -1)
        )

    @cached_property
    def _to_powers(self) -> np.ndarray:
        """[1, size, size]: the one row lets a kernel read each entry at a fixed place."""
        leads, shares = (np.linspace(0, 1, count) for count in self.shape[1:])
        across, along = (
            np.linalg.solve(np.vander(2 * x - 1, increasing=True), np.stack(np.broadcast_arrays(*terms), 1))
            for x, terms in (
                (leads, self.pricing.lead_terms(leads)),
                (shares, self.pricing.scarcity_terms(shares, self.terms)),
            )
        )
        matrix = np.eye(self.size)
        matrix[1:, 1:] = np.kron(np.eye(self.shape[0]), np.kron(across, along))
        return matrix[None]


def _horner(coefficients: Sequence[Any], x: Any) -> Any:
    total = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        total = total * x + coefficient
    return total


class Pool(NamedTuple):
    """What a pool's period looks like. Each of these only rises as it fills."""

    rate: Any  # that is expected of the requests to come
    pressure: Any  # the demand to come against the rooms that are left: a half where they are equal
    worth: Any  # their product
    booked: Any  # shares of the pool, up to the middle of the request
    coming: Any
    guide: Any  # see `GuideRate`


class Rising:
    """An outlook has the remoteness, and for each pool the demand to come over its size, and its rate."""

    usual_terms, is_rising = 6, True

    def __init__(self, kinds: Kinds, rooms: Sequence[float], books_ahead: bool, may_overbook: bool) -> None:
        self.pools = list(zip(kinds.choices, kinds.pooled(rooms)))
        self.names = ["the demand to come", "the share that is booked"]
        # Without bookings ahead, a period's own few requests say little of its rates.
        self.has_guide_rates, self.may_overbook = books_ahead, may_overbook
        if books_ahead:
            self.names.append("the guide rate")
        if may_overbook:
            self.names.append("overbooking")

    def blocks(self, outlook: Sequence[Any], standing: Standing, ask: Ask, most: Any) -> Blocks:
        """Each number is that of the tightest pool among those that the request is priced in."""
        pool = self._pool(0, outlook, standing, ask, most)
        if len(self.pools) > 1:
            pool = Pool(*(x * ask.pools[0] for x in pool))
            for index in range(1, len(self.pools)):
                other = self._pool(index, outlook, standing, ask, most)
                pool = Pool(*(most(x, y * ask.pools[index]) for x, y in zip(pool, other)))
        stays = 1 - ask.chance  # one who cancels takes no room on the night, but blocks it until then
        found = [(stays * pool.worth, pool.pressure), (pool.rate, pool.booked)]
        if self.has_guide_rates:
            found.append((stays * pool.guide, pool.coming))
        if self.may_overbook:  # only the last tenth or so of the rooms matters
            squared = pool.coming * pool.coming
            found.append((stays * pool.rate * ask.overbooks, squared * squared))
        return found

    def lead_terms(self, remote: Any) -> list[Any]:
        return _bernstein(remote, LEAD_TERMS)

    def scarcity_terms(self, scarcity: Any, count: int) -> list[Any]:
        """1, and then steps from 0 to 1 that come ever later."""
        return list(itertools.accumulate(_bernstein(scarcity, count)[::-1]))[::-1]

    def _pool(self, index: int, outlook: Sequence[Any], standing: Standing, ask: Ask, most: Any) -> Pool:
        (kinds, size), (demand, rate) = self.pools[index], outlook[1 + 2 * index : 3 + 2 * index]
        free = 1 - (sum(standing.used[kind] for kind in kinds) + 0.5 * ask.units) * (1 / size)
        left = most(free + ask.pending * sum(standing.doubtful[kind] for kind in kinds) * (1 / size), 0.0)
        pressure = demand * demand / (demand * demand + left * left + 1e-12)
        guide = standing.guides[index].rate
        return Pool(rate, pressure, rate * pressure, 1 - most(free, 0.0), most(1 - left, 0.0), guide)


def _bernstein(x: Any, count: int) -> list[Any]:
    rising, falling = [1.0], [1.0]
    for _ in range(count - 1):
        rising.append(rising[-1] * x)
        falling.append(falling[-1] * (1 - x))
    return [math.comb(count - 1, k) * rising[k] * falling[count - 1 - k] for k in range(count)]
