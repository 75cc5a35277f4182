"""How likely a request is to be cancelled, and what it then pays, from what is known when it arrives."""

import math
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .periods import Calendar, Logged

LEAD, LENGTH, KIND = "lead", "length", "kind"


class Doubt(NamedTuple):
    """Of one request, or a column for each."""

    chance: Any = 0.0  # that it is cancelled
    fee: Any = 0.0  # the share of its value that it is then expected to pay

    @property
    def paid(self) -> Any:
        """The share of its value that it is expected to pay."""
        return 1 - self.chance * (1 - self.fee)


class Factor(NamedTuple):
    """What one thing about a request adds to the log odds of a cancellation, and to the share of a fee."""

    levels: list[float]  # in rising order: labels' numbers, or the lower ends of ranges
    are_ranges: bool
    odds: list[float]
    fees: list[float]

    def place(self, value: float) -> int:
        """Among the levels, or −1 for a label that training seldom or never saw."""
        found = bisect_right(self.levels, value) - 1
        if self.are_ranges:
            return max(found, 0)
        return found if found >= 0 and self.levels[found] == value else -1


class Risk:
    """From the problem's field `risk`. Without one, nothing is ever cancelled."""

    def __init__(self, fitted: Mapping[str, Any] | None) -> None:
        self.is_known, fitted = bool(fitted), fitted or {}
        self.usual = Doubt(*fitted.get("usual", ()))
        self.odds, self.fee = fitted.get("base", (0.0, 0.0))
        self.factors = {name: Factor(**factor) for name, factor in fitted.get("factors", {}).items()}
        self.leads, self.pending = fitted.get("leads", [0.0]), fitted.get("pending", [0.0])

    def of(self, facts: Mapping[str, float]) -> Doubt:
        if not self.is_known:
            return Doubt()
        odds, fee = self.odds, self.fee
        for name, factor in self.factors.items():
            if name in facts and (place := factor.place(facts[name])) >= 0:
                odds, fee = odds + factor.odds[place], fee + factor.fees[place]
        return Doubt(0.5 + 0.5 * math.tanh(odds / 2), min(max(fee, 0.0), 1.0))

    def of_each(self, facts: Mapping[str, np.ndarray]) -> Doubt:
        if not self.is_known:
            return Doubt(*np.zeros((2, len(facts[LEAD]))))
        rows = zip(*(column.tolist() for column in facts.values()))
        return Doubt(*np.array([self.of(dict(zip(facts, row))) for row in rows]).T)

    def still_to_come(self, lead: Any) -> Any:
        """Of the cancellations first expected of the bookings that stand, the share that is yet to happen."""
        return np.interp(lead, self.leads, self.pending) if self.is_known else 0.0 * lead


def facts_of(request: Any, names: Sequence[str], traits: Sequence[Any]) -> dict[str, Any]:
    """What the risk may depend on. The value is not among it, so that there is one least price."""
    own = {LEAD: request.first - request.booked, LENGTH: request.length, KIND: request.kind}
    return own | dict(zip(names, traits))


class Outcomes(NamedTuple):
    """For rows in the order of their arrival, had each been accepted."""

    is_cancelled: np.ndarray
    pays: np.ndarray
    freed_before: np.ndarray  # the row that first finds its rooms free again, or the number of rows

    def in_turn(self) -> np.ndarray:
        """The rows in the order in which they give their rooms back."""
        return np.argsort(self.freed_before, kind="stable")


def outcomes_of(logged: Logged, calendar: Calendar) -> Outcomes:
    """Rooms are free for the requests that arrive at the time of their cancellation or later.

    Where that time is not after the booking's own, as with two equal dates, the order within the period
    is unknown. The rooms are then free from the next period on.
    """
    arrives = np.maximum.accumulate(logged.arrives)
    cancelled = np.broadcast_to(logged.cancelled, len(arrives))
    is_cancelled, periods = ~np.isnan(cancelled), calendar.period_at(arrives)
    freed_before = np.where(
        cancelled > arrives, np.searchsorted(arrives, cancelled), np.searchsorted(periods, periods, "right")
    )
    return Outcomes(
        is_cancelled,
        np.where(is_cancelled, np.nan_to_num(logged.fee), logged.value),
        np.where(is_cancelled, freed_before, len(arrives)),
    )
