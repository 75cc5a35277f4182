"""A policy at work: a calendar without end, and the prices that training learned on its windows."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from onlineco.kit import UserError, check_number

from .capacity import Units, fits
from .faults import faults
from .periods import Logged, Requests
from .prices import logit, price
from .windows import HIGHEST_RATE, followed

_PAST_KEPT = 2000  # periods, for requests that are logged late


class Entry(NamedTuple):
    """One period's books."""

    used: float = 0.0  # in `Units`
    asked: float = 0.0
    offered: float = 0.0


_EMPTY = Entry()


class Ledger:
    def __init__(self, problem: Any, beta: float, table: list[Any]) -> None:
        self.problem, self.calendar, self.units = problem, problem.calendar, Units(problem.capacity)
        self.beta, self.table = beta, table
        self.books: dict[int, Entry] = {}
        self.going, self.closed_before, self.tidy_at = 1.0, -math.inf, 2 * _PAST_KEPT

    def decide(self, values: tuple[float, ...], uniform: float | None) -> bool:
        request, units, periods = self._request(values)
        rate, cost = (
            request.value / request.volume / self.problem.mean_rate,
            self._cost(request, units, periods),
        )
        odds = logit(self.beta, rate, len(periods), cost, request.quantity, self.problem.usual_quantity)
        accepts = odds > (0 if uniform is None else math.log(uniform / (1 - uniform) + 1e-17))
        rate = min(rate, HIGHEST_RATE)
        for period in periods:
            used, asked, offered = self.books.get(period, _EMPTY)
            self.books[period] = Entry(
                used + units if accepts else used, asked + request.quantity, offered + request.quantity * rate
            )
        self.going = followed(self.going, rate)
        if len(self.books) > self.tidy_at:
            self._forget(request.booked)
        return accepts

    def price(self, values: tuple[float, ...]) -> float:
        request, units, periods = self._request(values)
        cost = self._cost(request, units, periods) * request.quantity
        if cost < 0 or self.beta <= 0:
            return 0.0 if cost < 0 else math.inf
        return (cost / self.beta * self.problem.mean_rate) * (1 + 1e-12) + 1e-300  # a tie is declined

    @property
    def state(self) -> dict[str, Any]:
        label, rate = self.calendar.label, self.problem.mean_rate
        books = {label(period): entry for period, entry in sorted(self.books.items())}
        found: dict[str, Any] = {
            "used": {key: entry.used / self.units.scale for key, entry in books.items() if entry.used},
            "asked": {key: entry.asked for key, entry in books.items() if entry.asked},
            "offered": {key: entry.offered * rate for key, entry in books.items() if entry.offered},
        }
        closed = label(int(self.closed_before)) if math.isfinite(self.closed_before) else None
        return found | {"going_rate": self.going * rate, "closed_before": closed}

    @state.setter
    def state(self, new: dict[str, Any]) -> None:
        used, asked, offered = (self._by_period(name, new[name]) for name in Entry._fields)
        rate = self.problem.mean_rate
        check_number("going_rate", new["going_rate"], 0, math.inf)
        closed = new["closed_before"]
        self.closed_before = (
            -math.inf if closed is None else min(self._by_period("closed_before", {closed: 0}))
        )
        self.going, self.books = new["going_rate"] / rate, {}
        for period in {*used, *asked, *offered}:
            held, demand = used.get(period, 0.0), asked.get(period, 0.0)
            unseen = max(held - demand, 0.0)  # booked elsewhere, and so asked for too
            worth = offered.get(period, 0.0) / rate + unseen * self.going
            self.books[period] = Entry(float(self.units.of(held)), demand + unseen, worth)

    def _request(self, values: tuple[float, ...]) -> tuple[Requests, float, range]:
        request = Requests(*map(float, self.calendar.requests(values)))
        for is_so, message in faults(self.problem, Logged(*values), request):
            if is_so:
                raise UserError(message)
        if request.first < self.closed_before:
            raise UserError(
                f"start lies before {self.calendar.label(int(self.closed_before))}, where the books end"
            )
        units = float(self.units.of(request.quantity))
        return request, units, range(int(request.first), int(request.stop))

    def _cost(self, request: Requests, units: float, periods: range) -> float:
        """The sum of its periods' prices, or infinity if the request does not fit."""
        problem, cost = self.problem, 0.0
        for period in periods:
            used, asked, offered = self.books.get(period, _EMPTY)
            if not fits(used, units, self.units.room):
                return math.inf
            lead = math.sqrt(min((period - request.booked) / problem.reach, 1.0))
            seen = problem.market.signals(asked, offered, self.going)
            cost += price(self.table, lead, (used + units / 2) / self.units.room, seen)
        return cost

    def _forget(self, now: float) -> None:
        past = sorted(period for period in self.books if period < now)
        if len(past) > _PAST_KEPT:
            self.closed_before = past[-_PAST_KEPT]
            self.books = {period: x for period, x in self.books.items() if period >= self.closed_before}
        self.tidy_at = len(self.books) + _PAST_KEPT

    def _by_period(self, name: str, given: Any) -> dict[int, float]:
        if not isinstance(given, Mapping):
            raise UserError(f"{name} must map periods to amounts, as in {{{self.calendar.label(0)!r}: 3}}")
        found: dict[int, float] = {}
        for label, amount in given.items():
            check_number(f"{name}[{label}]", amount, 0, math.inf)
            try:
                period = self.calendar.period_of(label)
            except (ValueError, TypeError):
                raise UserError(
                    f"{name} has {label!r}, which is not a period like {self.calendar.label(0)!r}"
                ) from None
            if period in found:
                raise UserError(f"{name} has the period {self.calendar.label(period)} twice")
            found[period] = float(amount)
        return found
