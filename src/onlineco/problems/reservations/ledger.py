"""A policy at work: the prices that training learned on its windows, on a calendar without end."""

import functools
import logging
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from onlineco.kit import PolicyView, UserError

from .books import MOST_LEADS, Books, Entry
from .inputs import trait_number
from .kinds import Units, fits
from .periods import Logged, Requests, faults
from .prices import Ask, at_lead, logit, price
from .risk import Doubt, facts_of

log = logging.getLogger(__name__)
_MOST_PERIODS, _MOST_GROUPS = 730, 6
_FAR_BELOW = 0.25  # of the mean rate


class Quote(NamedTuple):
    given: int  # the kind, or −1 if the request does not fit
    cost: float  # the sum of its periods' prices


class Ledger:
    optional_keys = Books.optional_keys
    is_over = False  # it never starts anew by itself
    outcomes: Mapping[str, str] = {}

    def __init__(self, problem: Any, learned: PolicyView) -> None:
        beta, table = learned.basis.unfolded(learned.theta)
        self.problem, self.calendar, self.kinds = problem, problem.calendar, problem.kinds
        self.units = Units(self.kinds.capacities)
        self.market = problem.scheme.market()
        self.risk = problem.cancelling
        self.beta, self.pricing = beta, problem.scheme.pricing(self.units)
        self.books, self.empty = Books(problem, self.units), Entry(self.kinds.count)
        self.terms = {"period": self.calendar.in_words(1), "times": "dates" if problem.dated else "numbers"}
        self.terms["kinds"] = self.kinds.names
        self.held: dict[str, Any] = {}  # by the last request, if it was accepted
        self.touched, self.has_warned = range(0), False
        self.table_at = functools.lru_cache(MOST_LEADS)(lambda remote: at_lead(table, remote))

    def reset(self) -> None:
        self.books = Books(self.problem, self.units)

    def decide(self, values: tuple[float, ...], uniform: float | None, step: None = None) -> bool | str:
        problem, (logged, request, doubt) = self.problem, self._request(values)
        given, cost = self.quote(request, doubt)
        rate, is_wanted = request.rate / problem.mean_rate, problem.wants(request)
        odds = logit(
            self.beta, rate * doubt.paid, request.length, cost, request.quantity / problem.usual_quantity
        )
        if not (is_wanted and odds > (0 if uniform is None else math.log(uniform / (1 - uniform) + 1e-17))):
            given = -1
        return self._entered(logged, request, doubt, given)

    def record(self, values: tuple[float, ...], answer: Any, step: None = None) -> bool | str:
        """True stands for the kind that `decide` would give or, if none has room, the one asked for."""
        logged, request, doubt = self._request(values)
        given, offered = self.kinds.given(answer), self.quote(request, doubt).given
        if answer is True:
            given = offered if offered >= 0 else int(request.kind)
        found = self._entered(logged, request, doubt, given)
        if given not in (-1, offered):
            self._notice_if_over(given)
        return found

    def _entered(self, logged: Logged, request: Requests, doubt: Doubt, given: int) -> bool | str:
        self.held = {"first": int(request.first), "stop": int(request.stop), "quantity": request.quantity}
        if given > 0 or doubt.chance:
            self.held |= {"kind": given, "chance": doubt.chance}
        self.market.note(self.books, request, doubt.chance, is_booked=given >= 0)
        self.touched = range(int(request.first), int(request.stop))
        if given >= 0:
            self._hold(given, float(self.units.of(request.quantity)), doubt.chance)
        self._notice_if_late(logged, request.length)
        self.books.forget(request.booked)
        return self.kinds.answer(given)

    def price(self, values: tuple[float, ...]) -> float:
        return self.least_value(*self._request(values)[1:])

    def least_value(self, request: Requests, doubt: Doubt) -> float:
        cost = self.quote(request, doubt).cost * request.quantity
        floor, worth = (self.problem.min_rate or 0.0) * request.volume, self.beta * doubt.paid
        if cost < 0 or worth <= 0:
            return floor if cost < 0 else math.inf
        return max(cost / worth * self.problem.mean_rate * (1 + 1e-12) + 1e-300, floor)  # a tie is declined

    def quote(self, request: Requests, doubt: Doubt) -> Quote:
        units, periods = float(self.units.of(request.quantity)), range(int(request.first), int(request.stop))
        entries = [self.books.entries.get(period, self.empty) for period in periods]
        pending, asked = float(self.risk.still_to_come(request.first - request.booked)), int(request.kind)
        if not (way := self._way(asked, entries, units, doubt.chance, pending)):
            return Quote(-1, math.inf)
        given, rank, overbooks = way
        ask, cost = Ask(units, doubt.chance, pending, self.kinds.priced_in[asked][rank], overbooks), 0.0
        for entry, outlook in zip(entries, self.market.outlooks(self.books, request, entries)):
            cost += price(self.table_at(outlook[0]), self.pricing.blocks(outlook, entry, ask, max))
        return Quote(given, cost)

    def receipt(self, answer: Any) -> Any:
        return self.held if answer else None

    def report(self, outcomes: Mapping[str, Any]) -> None:
        raise UserError("this problem has no outcomes to report")

    checked_outcomes = report

    def give_back(self, receipt: Any) -> None:
        """The request still counts as demand, as far as it was expected to come."""
        self.touched = range(receipt["first"], receipt["stop"])
        units = float(self.units.of(receipt["quantity"]))
        self._hold(receipt.get("kind", 0), -units, receipt.get("chance", 0.0))

    def price_list(self, today: float | None, labels: Sequence[Mapping[str, str]]) -> list[dict[str, Any]]:
        return price_list(self, today, labels)

    def last_change(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """The state's keys that have new values, and those that have some new entries."""
        stretch = self.problem.forecasting.stretch_of(self.touched.start)
        return self.books.trend, self.books.written(self.touched, [stretch])

    @property
    def state(self) -> dict[str, Any]:
        written = self.books.written(sorted(self.books.entries), sorted(self.books.stretches))
        filled = {name: {key: x for key, x in own.items() if x} for name, own in written.items()}
        return filled | self.books.trend

    def assign(self, changes: Mapping[str, Any]) -> None:
        books = Books(self.problem, self.units)
        books.read(self.state | dict(changes))
        self.books = books

    def take_in(self, changes: Mapping[str, Any]) -> None:
        self.books.read(changes)

    def _way(
        self, asked: int, entries: list[Entry], units: float, chance: float, pending: float
    ) -> tuple[int, int, bool] | None:
        """To serve a request: the kind, the rank of the choice that prices it, and whether it overbooks."""
        choices, rooms = self.kinds.choices[asked], self.units.rooms
        for rank, kind in enumerate(choices):
            if fits(max(x.used[kind] for x in entries), units, rooms[kind]):
                return kind, rank, False
        for kind in choices if self.problem.may_overbook else ():
            coming = max(x.used[kind] - pending * x.doubtful[kind] for x in entries)
            if units <= rooms[kind] and fits(coming, units * (1 - chance), rooms[kind]):
                return kind, self.kinds.count - 1, True
        return None

    def _hold(self, kind: int, units: float, chance: float) -> None:
        """In the `touched` periods. Negative units give back."""
        for entry in filter(None, map(self.books.entries.get, self.touched)):
            used = entry.used[kind] = max(entry.used[kind] + units, 0.0)
            entry.doubtful[kind] = min(max(entry.doubtful[kind] + units * chance, 0.0), used)

    def _notice_if_over(self, kind: int) -> None:
        used, period = max((self.books.entries[x].used[kind], x) for x in self.touched)
        if used > self.units.rooms[kind]:
            log.warning(
                f"Warning: on {self.calendar.label(period)}, {used / self.units.scale:g} are booked of "
                f"{self.kinds.capacities[kind]:g}{f' {self.kinds.names[kind]}' if self.kinds.names else ''}. "
                "The booking is kept."
            )

    def _notice_if_late(self, logged: Logged, length: int) -> None:
        if (
            not self.has_warned
            and (logged.booked - logged.start) * self.calendar.unit > (length + 1) * self.calendar.period
        ):
            self.has_warned = True
            log.warning("Warning: a request was booked after it had ended; are its times right?")

    def _request(self, values: tuple[float, ...]) -> tuple[Logged, Requests, Doubt]:
        logged, closed = self.problem.logged(values), self.books.closed_before
        request = Requests(*map(float, self.calendar.requests(logged)))
        for is_so, message in faults(self.problem, logged, request):
            if is_so:
                raise UserError(message)
        if closed is not None and request.first < closed:
            raise UserError(f"start lies before {self.calendar.label(closed)}, where the books end")
        return logged, request, self.risk.of(facts_of(request, self.problem.traits or (), logged.traits))


def price_list(ledger: Any, today: float | None, labels: Sequence[Mapping[str, str]]) -> list[dict[str, Any]]:
    """For one unit of each kind, and for each of the commonest groups of traits."""
    problem, books, kinds, traits = ledger.problem, ledger.books, ledger.kinds, ledger.problem.traits or ()
    now = books.latest if today is None else int(problem.calendar.period_at(today))
    if now is None:
        raise UserError("the state does not say when its last request came; give the time with --today")
    groups = list(dict.fromkeys(tuple(own.get(name, "") for name in traits) for own in labels or [{}]))
    stop, found = int(min(max(now + problem.reach, *books.entries, now) + 1, now + _MOST_PERIODS)), []
    for group in groups[:_MOST_GROUPS]:
        numbers = list(map(trait_number, group))
        named = [f"{x} = {y or '(empty)'}" for x, y in zip(traits, group)]
        for period, kind in ((x, y) for x in range(now, stop) for y in kinds.all):
            request = Requests(now, period, period + 1, 0.0, min(kinds.capacities[kind], 1.0), kind)
            doubt = ledger.risk.of(facts_of(request, traits, numbers))
            price = ledger.least_value(request, doubt) / request.quantity
            is_low = price < _FAR_BELOW * problem.mean_rate and not problem.min_rate
            row = {
                "start": problem.calendar.label(period),
                "kind": kinds.names[kind] if kinds.names else None,
                "booked": books.entries.get(period, ledger.empty).used[kind] / ledger.units.scale,
                "capacity": kinds.capacities[kind],
                "price": price,
                "for": ", ".join(named) or None,
                "warning": _too_low(problem) * is_low,
            }
            found.append({key: x for key, x in row.items() if x is not None})
    return found


def _too_low(problem: Any) -> str:
    rate = f"{problem.mean_rate:,.0f}" if problem.mean_rate >= 100 else f"{problem.mean_rate:.3g}"
    return (
        f"under a quarter of the mean rate of {rate}, since little demand is expected; "
        "a minimum rate would hold them up"
    )
