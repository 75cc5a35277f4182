"""A calendar without end: what is booked and what was asked for in each period, to and from plain JSON."""

import functools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from onlineco.kit import UserError, check_number

from .forecast import GuideRate, Tally, expected, remoteness, signals
from .kinds import Units
from .periods import Requests
from .windows import HIGHEST_RATE

_PAST_KEPT = 2000  # periods, for requests that are logged late
MOST_LEADS = 4096  # whose tables are remembered
_MEMORY = 200  # requests, of the going rate


class Entry:
    """One period's books. Rates are over the mean rate."""

    __slots__ = ("asked", "doubtful", "guides", "offered", "tallies", "used")

    def __init__(self, kinds: int) -> None:
        self.used = [0.0] * kinds  # in `Units`
        self.doubtful = [0.0] * kinds  # Σ units · the chance to be cancelled
        self.asked, self.offered = 0.0, 0.0  # quantity, and Σ quantity · rate, refused requests included
        self.tallies = [Tally()] * kinds  # by pool
        self.guides = [GuideRate()] * kinds


class Books:
    """`stretches` has each pool's tally of the requests that start in each stretch of time."""

    optional_keys = ("doubtful", "demand", "guide", "recent", "latest")

    def __init__(self, problem: Any, units: Units) -> None:
        self.problem, self.calendar, self.kinds, self.units = problem, problem.calendar, problem.kinds, units
        self.entries: dict[int, Entry] = {}
        self.stretches: dict[int, list[Tally]] = {}
        self.going = 1.0  # the mean rate of the latest requests
        self.latest: int | None = None  # the period in which the last request was booked
        self.closed_before: int | None = None
        self._tidy_at = 2 * _PAST_KEPT

    def open(self, period: int) -> Entry:
        if period not in self.entries:
            self.entries[period] = Entry(self.kinds.count)
        return self.entries[period]

    def forget(self, now: float) -> None:
        """Now and then, all but the last few thousand of the past periods."""
        if len(self.entries) <= self._tidy_at:
            return
        past = sorted(period for period in self.entries if period < now)
        if len(past) > _PAST_KEPT:
            first = self.closed_before = past[-_PAST_KEPT]
            self.entries = {period: x for period, x in self.entries.items() if period >= first}
            self.stretches = dict(sorted(self.stretches.items())[-_PAST_KEPT:])
        self._tidy_at = len(self.entries) + _PAST_KEPT

    def written(self, periods: Iterable[int], stretches: Iterable[int]) -> dict[str, dict[str, Any]]:
        """The keys of the state that have something for each period."""
        label, rate, scale = self.calendar.label, self.problem.mean_rate, self.units.scale
        entries = {label(x): self.entries[x] for x in periods if x in self.entries}
        found = {
            "used": {key: self._by_kind(x.used, scale) for key, x in entries.items()},
            "asked": {key: x.asked for key, x in entries.items()},
            "offered": {key: x.offered * rate for key, x in entries.items()},
        }
        if not self.problem.scheme.has_forecast:
            return found
        return found | {
            "doubtful": {key: self._by_kind(x.doubtful, scale) for key, x in entries.items()},
            "demand": {key: _in_money(x.tallies, rate) for key, x in entries.items()},
            "guide": {key: _in_money(x.guides, rate) for key, x in entries.items()},
            "recent": {
                label(x): _in_money(self.stretches[x], rate) for x in stretches if x in self.stretches
            },
        }

    @property
    def trend(self) -> dict[str, Any]:
        """The state's other keys."""
        times = {"closed_before": self.closed_before, "latest": self.latest}
        labels = {key: None if x is None else self.calendar.label(x) for key, x in times.items()}
        return {"going_rate": self.going * self.problem.mean_rate} | labels

    def read(self, state: Mapping[str, Any]) -> None:
        """Over those periods. Rooms booked elsewhere were asked for too, at the going rate."""
        rate, count = self.problem.mean_rate, self.kinds.count
        used, doubtful = (self._by_period(state, name, self._for_kinds) for name in ("used", "doubtful"))
        asked, offered = (self._by_period(state, name, _amount) for name in ("asked", "offered"))
        demand = self._by_period(state, "demand", self._tallies)
        self.stretches |= self._by_period(state, "recent", self._tallies)
        guides = self._by_period(state, "guide", self._guides)
        self.going = _amount("going_rate", state["going_rate"]) / rate
        self.closed_before, self.latest = (
            None if state[key] is None else self._period(key, state[key])
            for key in ("closed_before", "latest")
        )
        for period in {*used, *asked, *offered, *demand}:
            entry, held = self.open(period), used.get(period, [0.0] * count)
            entry.used = [float(self.units.of(x)) for x in held]
            entry.doubtful = [
                min(x, y) * self.units.scale for x, y in zip(doubtful.get(period, [0.0] * count), held)
            ]
            entry.asked, entry.offered = asked.get(period, 0.0), offered.get(period, 0.0) / rate
            entry.tallies, entry.guides = demand.get(period, entry.tallies), guides.get(period, entry.guides)
            if period not in demand:
                self._count(entry, entry.asked, entry.offered)
            if (unseen := math.fsum(held) - entry.asked) > 1e-9 * entry.asked:
                entry.asked, entry.offered = entry.asked + unseen, entry.offered + unseen * self.going
                self._count(entry, unseen, unseen * self.going)

    def _count(self, entry: Entry, quantity: float, worth: float) -> None:
        """As demand of unknown kinds, so each pool gets its share."""
        prior = self.problem.forecasting.prior
        for pool, size in enumerate(self.kinds.pool_sizes if quantity else ()):
            tally = entry.tallies[pool].after(quantity * size / self.kinds.total, worth / quantity, prior)
            entry.tallies[pool] = tally
            entry.guides[pool] = entry.guides[pool].after(tally.mean(prior), 0.0, is_booked=True)

    def _by_kind(self, amounts: list[float], scale: float) -> Any:
        if not self.kinds.names:
            return amounts[0] / scale
        return {name: x / scale for name, x in zip(self.kinds.names, amounts) if x}

    def _for_kinds(self, key: str, given: Any) -> list[float]:
        names = self.kinds.names
        if not names:
            return [_amount(key, given)]
        if not isinstance(given, Mapping) or given.keys() - set(names):
            raise UserError(f"{key} must map kinds among {', '.join(names)} to amounts, not {given!r:.60}")
        return [_amount(f"{key}[{name}]", given.get(name, 0)) for name in names]

    def _tallies(self, key: str, given: Any) -> list[Tally]:
        return list(map(Tally._make, self._for_pools(key, given)))

    def _guides(self, key: str, given: Any) -> list[GuideRate]:
        return list(map(GuideRate._make, self._for_pools(key, given)))

    def _for_pools(self, key: str, given: Any) -> list[tuple[float, float, float]]:
        """The inverse of `_in_money`."""
        if not isinstance(given, list) or len(given) != 3 * self.kinds.count:
            raise UserError(f"{key} must list 3 numbers for each kind")
        numbers, rate = [_amount(key, x) for x in given], self.problem.mean_rate
        return [(x, y / rate, z / rate) for x, y, z in zip(numbers[::3], numbers[1::3], numbers[2::3])]

    def _by_period(
        self, state: Mapping[str, Any], name: str, read: Callable[[str, Any], Any]
    ) -> dict[int, Any]:
        given, found = state.get(name, {}), dict[int, Any]()
        if not isinstance(given, Mapping):
            raise UserError(f"{name} must map periods to amounts, as in {{{self.calendar.label(0)!r}: 3}}")
        for label, amount in given.items():
            value, period = read(f"{name}[{label}]", amount), self._period(name, label)
            if period in found:
                raise UserError(f"{name} has the period {self.calendar.label(period)} twice")
            found[period] = value
        return found

    def _period(self, name: str, label: Any) -> int:
        try:
            return self.calendar.period_of(label)
        except (ValueError, TypeError):
            raise UserError(
                f"{name} has {label!r}, which is not a period like {self.calendar.label(0)!r}"
            ) from None


def _amount(key: str, given: Any) -> float:
    check_number(key, given, 0, math.inf)
    return float(given)


def _in_money(pools: Iterable[tuple[float, float, float]], rate: float) -> list[float]:
    """Each has a demand and then two numbers in rates. A policy with another mean rate can read these."""
    return [x for demand, one, other in pools for x in (demand, one * rate, other * rate)]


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
