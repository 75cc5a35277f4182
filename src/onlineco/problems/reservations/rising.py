"""The pricing that never falls as rooms fill.

Each block's amount and scarcity rise with the bookings and with the forecast. Its polynomials are Bernstein's
in the remoteness, and their running sums in the scarcity, so with θ ≥ 0 a price rises with both.
"""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from .kinds import Kinds
from .prices import LEAD_TERMS, Ask, Blocks, Standing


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
