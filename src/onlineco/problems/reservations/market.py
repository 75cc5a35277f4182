"""What a policy at work makes of the requests so far. Training's `scenes` work out the same in bulk."""

import functools
from collections.abc import Iterator
from typing import Any

from .books import Books, Entry
from .forecast import Tally, expected, remoteness, signals
from .periods import Requests
from .windows import HIGHEST_RATE

MOST_LEADS = 4096  # whose tables are remembered
_MEMORY = 200  # requests, of the going rate


def followed(going: float, rate: float) -> float:
    return going + (rate - going) / _MEMORY


class Market:
    def __init__(self, problem: Any) -> None:
        self.problem, self.kinds, self.forecast = problem, problem.kinds, problem.forecasting
        by_lead = functools.lru_cache(MOST_LEADS)
        self.usual_at = by_lead(lambda remote: self.forecast.usual(remote).tolist())
        self.weights_at = by_lead(lambda remote: self.forecast.interpolated(remote).tolist())

    def outlooks(self, books: Books, request: Requests, entries: list[Entry]) -> Iterator[list[float]]:
        """For each of the request's periods, as the problem's pricing reads them."""
        problem, forecast = self.problem, self.forecast
        recent = forecast.recent(books.stretches, request.booked)
        for period, entry in enumerate(entries, int(request.first)):
            remote = remoteness(period - request.booked, problem.reach)
            outlook, usual = [remote], self.usual_at(remote)[forecast.phase(period)]
            for pool, weights in enumerate(self.weights_at(remote)):
                demand, rate = expected(weights, signals(usual, entry.tallies[pool], recent[pool]))
                outlook += demand / self.kinds.pool_sizes[pool], rate
            yield outlook

    def note(self, books: Books, request: Requests, chance: float, is_booked: bool) -> None:
        """As demand, whatever the answer. `chance` is that of its cancellation."""
        problem, forecast = self.problem, self.forecast
        rate = min(request.rate / problem.mean_rate, HIGHEST_RATE)
        books.going, books.latest = followed(books.going, rate), int(request.booked)
        entries = list(map(books.open, range(int(request.first), int(request.stop))))
        for entry in entries:
            entry.asked += request.quantity
            entry.offered += request.quantity * rate
        if not (problem.scheme.has_forecast and problem.wants(request)):
            return
        demand, rate = forecast.counted(request.quantity, rate, chance)
        recent = books.stretches.setdefault(forecast.stretch_of(request.first), [Tally()] * self.kinds.count)
        for pool, size in enumerate(self.kinds.pool_sizes):
            own = demand if pool in self.kinds.confined_to[int(request.kind)] else 0.0
            recent[pool] = recent[pool].after(own, rate, forecast.stretch_prior)
            for entry in entries:
                entry.tallies[pool] = entry.tallies[pool].after(own, rate, forecast.prior)
                mean = entry.tallies[pool].mean(forecast.prior)
                entry.guides[pool] = entry.guides[pool].after(mean, own / size, is_booked)
