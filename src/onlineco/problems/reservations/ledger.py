"""A policy at work: a calendar without end, and the prices that training learned on its windows."""

import logging
import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from onlineco.kit import UserError, check_number

from .capacity import Units, fits
from .faults import faults
from .periods import Logged, Requests
from .prices import logit, price
from .windows import HIGHEST_RATE, followed

log = logging.getLogger(__name__)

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
        self.terms = {"period": self.calendar.in_words(1), "times": "dates" if problem.dated else "numbers"}
        self.touched, self.quantity = range(0), 0.0  # by the last request
        self.has_warned = False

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
        self.going, self.touched, self.quantity = followed(self.going, rate), periods, request.quantity
        self._notice_if_late(Logged(*values), len(periods))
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
    def receipt(self) -> Any:
        """What the last request holds, if it was accepted."""
        return {"first": self.touched.start, "stop": self.touched.stop, "quantity": self.quantity}

    def give_back(self, receipt: Any) -> None:
        """The request still counts as demand."""
        units = float(self.units.of(receipt["quantity"]))
        self.touched = range(receipt["first"], receipt["stop"])
        for period in (x for x in self.touched if x in self.books):
            self.books[period] = self.books[period]._replace(used=max(self.books[period].used - units, 0.0))

    def last_change(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """The state's keys that have new values, and those that have some new entries."""
        return self._trend, self._amounts(period for period in self.touched if period in self.books)

    @property
    def state(self) -> dict[str, Any]:
        amounts = self._amounts(sorted(self.books))
        return {name: {key: x for key, x in own.items() if x} for name, own in amounts.items()} | self._trend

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

    def _amounts(self, periods: Iterable[int]) -> dict[str, dict[str, float]]:
        books, rate = {self.calendar.label(x): self.books[x] for x in periods}, self.problem.mean_rate
        return {
            "used": {key: entry.used / self.units.scale for key, entry in books.items()},
            "asked": {key: entry.asked for key, entry in books.items()},
            "offered": {key: entry.offered * rate for key, entry in books.items()},
        }

    @property
    def _trend(self) -> dict[str, Any]:
        closed = self.calendar.label(int(self.closed_before)) if math.isfinite(self.closed_before) else None
        return {"going_rate": self.going * self.problem.mean_rate, "closed_before": closed}

    def _notice_if_late(self, logged: Logged, length: int) -> None:
        if (
            not self.has_warned
            and (logged.booked - logged.start) * self.calendar.unit > (length + 1) * self.calendar.period
        ):
            self.has_warned = True
            log.warning("Warning: a request was booked after it had ended; are its times right?")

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
