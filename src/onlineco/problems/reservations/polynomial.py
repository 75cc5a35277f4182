"""What depends on the way of pricing. `polynomial` has release 2's."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from .books import Books, Entry, Market, followed
from .forecast import remoteness
from .kinds import Units
from .periods import Requests
from .prices import LEAD_TERMS, Ask, Blocks, Pricing, Rising, Standing
from .scenes import Episode, Event, Scenes

_MOST_DEMAND = 4.0  # times the capacity
_FADING = 0.7  # of each further term, so that the damping holds the wiggles back most


class Scheme:
    """Prices that rise with the bookings, over a forecast of the demand."""

    has_forecast = True  # of demand and of cancellations

    def __init__(self, problem: Any) -> None:
        self.problem = problem

    def pricing(self, units: Units) -> Pricing:
        return Rising(self.problem.kinds, units.rooms, self.problem.books_ahead, self.problem.may_overbook)

    def scenes(self) -> Any:
        return Scenes(self.problem)

    def market(self) -> Market:
        return Market(self.problem)


class PolynomialScheme(Scheme):
    has_forecast = False

    def pricing(self, units: Units) -> Pricing:
        return Polynomial(units.rooms[0])

    def scenes(self) -> Any:
        return Resamples(self.problem)

    def market(self) -> Market:
        return PolynomialMarket(self.problem)


class Polynomial:
    """An outlook has the remoteness and the two amounts."""

    usual_terms, has_guide_rates, is_rising = 5, False, False

    def __init__(self, room: float) -> None:
        self.room, self.names = room, ["the period's mean rate", "that times its demand"]

    def blocks(self, outlook: Sequence[Any], standing: Standing, ask: Ask, most: Any) -> Blocks:
        share = 1 - most(1 - (standing.used[0] + 0.5 * ask.units) * (1 / self.room), 0.0)
        return [(outlook[1], share), (outlook[2], share)]

    def lead_terms(self, remote: Any) -> list[Any]:
        return self.scarcity_terms(remote, LEAD_TERMS)

    def scarcity_terms(self, scarcity: Any, count: int) -> list[Any]:
        """Legendre's, on [0, 1]."""
        terms = [1.0, 2 * scarcity - 1]
        for k in range(1, count - 1):
            terms.append(((2 * k + 1) * terms[1] * terms[k] - k * terms[k - 1]) * (1 / (k + 1)))
        return [term * (math.sqrt(2 * k + 1) * _FADING**k) for k, term in enumerate(terms)]


def amounts(problem: Any, capacity: float, asked: Any, offered: Any, going: Any) -> tuple[Any, Any]:
    """A prior at the going rate steadies the mean. It is stronger where nothing is booked ahead."""
    prior = problem.usual_quantity * (8 if problem.books_ahead else 100)
    mean, demand = (offered + prior * going) / (asked + prior), asked * (1 / capacity)
    return mean, mean * (demand + (demand > _MOST_DEMAND) * (_MOST_DEMAND - demand))


class PolynomialMarket(Market):
    def outlooks(self, books: Books, request: Requests, entries: list[Entry]) -> Iterator[list[float]]:
        for period, entry in enumerate(entries, int(request.first)):
            so_far = amounts(self.problem, self.kinds.total, entry.asked, entry.offered, books.going)
            yield [remoteness(period - request.booked, self.problem.reach), *so_far]


class Resamples:
    """Its training episodes: each window's requests, drawn with replacement."""

    def __init__(self, problem: Any) -> None:
        self.problem, self.windows, self.busiest = problem, problem.windows, problem.windows.busiest
        going = itertools.accumulate(self.windows.rates[:-1].tolist(), followed, initial=1.0)
        self.going = np.fromiter(going, np.float64)

    def episodes(self, forecast: Any, n: int, share: float) -> list[Episode]:
        random, found = np.random.default_rng(1), []
        for origin in self.windows.origins:
            members = self.windows.members(origin)
            rows = np.sort(random.choice(members, min(n, random.poisson(len(members) * share))))
            found.append(self._episode(rows, origin, share * self.problem.capacity))
        return found

    def _episode(self, rows: np.ndarray, origin: float, capacity: float) -> Episode:
        windows, requests = self.windows, self.windows.requests.taking(rows)
        (first, stop), rates = windows.places(rows, origin), windows.rates[rows]
        holds = windows.holds(first, stop)
        own = holds * requests.quantity[:, None]
        asked, offered = (x.cumsum(axis=0) - x for x in (own, own * rates[:, None]))
        leads = np.maximum(windows.periods(origin) - requests.booked[:, None], 0)
        outlooks = (
            remoteness(leads, self.problem.reach, np.minimum),
            *amounts(self.problem, capacity, asked, offered, self.going[rows, None]),
        )
        found = Event(
            first=first,
            length=stop - first,
            units=requests.quantity,
            kind=0,
            rate=rates,
            is_wanted=self.problem.wants(requests),
            outlook=0,
            expected=rates,
            counted=0.0,
            chance=0.0,
            pending=0.0,
            pays=rates,
            slot=-1,
            gives_back=False,
        )
        return Episode(found, np.full(len(rows), -1), np.stack([x[holds] for x in outlooks], axis=1))
