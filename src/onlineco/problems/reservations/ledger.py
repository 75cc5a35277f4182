"""A policy at work: a calendar without end, and the prices that training learned on its windows."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from onlineco.kit import UserError, amount_scale, check_number, in_units

from .periods import Requests
from .prices import price
from .windows import HIGHEST_RATE, followed

if TYPE_CHECKING:
    from .problem import Reservations

_PAST_KEPT = 2000  # periods, for requests that are logged late
_BOOKS = ("used", "asked", "offered")
_EMPTY = (0.0, 0.0, 0.0)


class Ledger:
    """`books` maps a period to its `_BOOKS`. What is used is in whole units, so that sums are exact."""

    def __init__(self, problem: Reservations, beta: float, table: list[Any]) -> None:
        self.problem, self.calendar, self.scale = problem, problem.calendar, amount_scale(problem.capacity)
        self.room = float(in_units(problem.capacity, self.scale, "down"))
        self.beta, self.table = beta, table
        self.books: dict[int, tuple[float, float, float]] = {}
        self.going, self.closed_before, self.tidy_at = 1.0, -math.inf, 2 * _PAST_KEPT

    def decide(self, values: tuple[float, ...], uniform: float | None) -> bool:
        request, units, periods = self._request(values)
        problem, cost = self.problem, self._cost(request, units, periods)
        logit = (self.beta * request.value / problem.mean_rate - cost) / problem.usual_quantity
        accepts = logit > (0 if uniform is None else math.log(uniform / (1 - uniform) + 1e-17))
        rate = min(request.value / request.volume / problem.mean_rate, HIGHEST_RATE)
        for period in periods:
            used, asked, offered = self.books.get(period, _EMPTY)
            self.books[period] = (
                used + accepts * units,
                asked + request.quantity,
                offered + request.quantity * rate,
            )
        self.going = followed(self.going, rate)
        if len(self.books) > self.tidy_at:
            self._forget(request.booked)
        return accepts

    def price(self, values: tuple[float, ...]) -> float:
        cost = self._cost(*self._request(values))
        if cost < 0 or self.beta <= 0:
            return 0.0 if cost < 0 else math.inf
        return (cost / self.beta * self.problem.mean_rate) * (1 + 1e-12) + 1e-300  # a tie is declined

    @property
    def state(self) -> dict[str, Any]:
        label, books = self.calendar.label, sorted(self.books.items())
        labelled = [(label(period), (used / self.scale, *rest)) for period, (used, *rest) in books]
        found: dict[str, Any] = {
            name: {key: x[k] for key, x in labelled if x[k]} for k, name in enumerate(_BOOKS)
        }
        found["offered"] = {key: x * self.problem.mean_rate for key, x in found["offered"].items()}
        closed = label(int(self.closed_before)) if math.isfinite(self.closed_before) else None
        return found | {"going_rate": self.going * self.problem.mean_rate, "closed_before": closed}

    @state.setter
    def state(self, new: dict[str, Any]) -> None:
        (used, asked, offered), rate = (
            (self._by_period(name, new[name]) for name in _BOOKS),
            self.problem.mean_rate,
        )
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
            self.books[period] = float(in_units(held, self.scale, "up")), demand + unseen, worth

    def _request(self, values: tuple[float, ...]) -> tuple[Requests, float, range]:
        request = Requests(*map(float, self.calendar.requests(values)))
        if fault := self.problem.fault_of(values, request):
            raise UserError(fault)
        if request.first < self.closed_before:
            raise UserError(
                f"start lies before {self.calendar.label(int(self.closed_before))}, where the books end"
            )
        units = float(in_units(request.quantity, self.scale, "up"))
        return request, units, range(int(request.first), int(request.stop))

    def _cost(self, request: Requests, units: float, periods: range) -> float:
        """Infinite if the request does not fit."""
        problem, cost = self.problem, 0.0
        for period in periods:
            used, asked, offered = self.books.get(period, _EMPTY)
            if used + units > self.room:
                return math.inf
            lead = math.sqrt(min((period - request.booked) / problem.reach, 1.0))
            seen = problem.market.signals(asked, offered, self.going)
            cost += price(self.table, lead, (used + units / 2) / self.room, seen)
        return cost * request.quantity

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
