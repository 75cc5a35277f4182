"""From the user's times to whole periods."""

import re
from datetime import datetime, timedelta
from typing import Any, NamedTuple

import numpy as np

from onlineco.kit import SettingError

MAX_LENGTH = 10_000  # periods, of one request
_SECONDS = {"second": 1, "minute": 60, "hour": 3600, "day": 86_400, "week": 604_800}
_SHORT = {"s": "second", "sec": "second", "min": "minute", "h": "hour", "d": "day", "night": "day"}
_NUDGE = 1e-7  # of a period, so that rounding cannot move a time that lies on an edge
_EPOCH, _MONDAY = datetime(1970, 1, 1), 4 * 86_400
_YEAR_1, _YEAR_9999 = -6.2e10, 2.5e11  # in seconds since 1970
_TWO_CENTURIES, _LEAST_UNIX_TIME = 6.3e9, 1e8
_MOST_NOTED_LATE = 0.25  # of the rows


class Logged(NamedTuple):
    """A request's inputs, or a column for each. An absent one is NaN.

    Only a table's rows have the last two, and a policy never sees them.
    """

    booked: Any
    start: Any
    length: Any
    value: Any
    quantity: Any
    kind: Any = 0.0
    traits: Any = ()
    cancelled: Any = np.nan
    fee: Any = np.nan

    @property
    def arrives(self) -> Any:
        return np.fmin(self.booked, self.start)

    @property
    def begins(self) -> Any:
        """Without a start, a request starts on arrival."""
        return np.where(np.isnan(self.start), self.booked, self.start)


class Requests(NamedTuple):
    """Numbers, or a column for each. Times are whole periods."""

    booked: Any
    first: Any
    stop: Any  # the first period that it no longer holds
    value: Any
    quantity: Any
    kind: Any  # that it asks for

    @property
    def length(self) -> Any:
        return self.stop - self.first

    @property
    def volume(self) -> Any:
        return self.length * self.quantity

    @property
    def rate(self) -> Any:
        """Its value for one unit in one period."""
        return self.value / self.volume

    def taking(self, chosen: Any) -> "Requests":
        return Requests(*(column[chosen] for column in self))


class Calendar:
    """Without a `unit`, lengths count periods. With one they are durations, and hold all that they touch."""

    def __init__(self, period: str, unit: str | None, dated: bool) -> None:
        self.period, self.dated, self.counts_periods = _seconds("period", period), dated, unit is None
        self.unit = self.period if unit is None else _seconds("unit", unit)
        self.origin = _MONDAY if dated and self.period % _SECONDS["week"] == 0 else 0

    def requests(self, logged: Logged) -> Requests:
        """One that is logged after its start was booked at its start."""
        start, ratio = self.in_periods(logged.begins), self.unit / self.period
        first = np.floor(start + _NUDGE)
        stop = np.ceil((first if self.counts_periods else start) + logged.length * ratio - _NUDGE)
        quantity = np.where(np.isnan(logged.quantity), 1.0, logged.quantity)[()]
        booked, kind = self.period_at(logged.arrives), logged.kind + 0 * quantity
        return Requests(booked, first, np.maximum(stop, first + 1), logged.value, quantity, kind)

    def in_periods(self, time: Any) -> Any:
        return time * (self.unit / self.period) - self.origin / self.period

    def period_at(self, time: Any) -> Any:
        return np.floor(self.in_periods(time) + _NUDGE)

    @property
    def cycle(self) -> int:
        """The periods after which demand repeats itself: a day's if they are shorter, or else a week's."""
        seconds = _SECONDS["day" if self.period < _SECONDS["day"] else "week"]
        return seconds // self.period if seconds % self.period == 0 else 1

    @property
    def year(self) -> int:
        """The periods in 52 weeks."""
        return max(round(52 * _SECONDS["week"] / self.period), 1)

    @property
    def has_whole_days(self) -> bool:
        return self.period % _SECONDS["day"] == 0

    def start_of(self, values: Any) -> Any:
        """From a request's inputs, or from a table's columns."""
        return Logged(*values[:5]).begins

    def length_between(self, start: Any, end: Any) -> Any:
        """A stay that counts days leaves its last one to the next guest. Others hold all they touch."""
        if not self.counts_periods:
            return np.round((end - start) * self.unit, 3) / self.unit
        if self.period == _SECONDS["day"]:
            return np.floor(end + _NUDGE) - np.floor(start + _NUDGE)
        origin = self.origin / self.period
        return np.maximum(np.ceil(end - origin - _NUDGE) - np.floor(start - origin + _NUDGE), 0)

    def in_words(self, periods: int) -> str:
        name = max((x for x in _SECONDS if self.period % _SECONDS[x] == 0), key=_SECONDS.__getitem__)
        count = periods * self.period // _SECONDS[name]
        return f"1 {name}" if count == 1 else f"{count:,} {name}s"

    def label(self, period: int) -> str:
        if not self.dated:
            return str(period)
        moment = _EPOCH + timedelta(seconds=period * self.period + self.origin)
        return moment.date().isoformat() if self.has_whole_days else moment.isoformat()

    def period_of(self, label: Any) -> int:
        """Raises a ValueError for what is no label."""
        if not self.dated:
            return int(label)
        moment = datetime.fromisoformat(str(label))
        if moment.tzinfo and not self.has_whole_days:  # the calendar keeps one clock, which the state names
            raise ValueError(label)
        return int(((moment.replace(tzinfo=None) - _EPOCH).total_seconds() - self.origin) // self.period)


def _seconds(key: str, text: Any) -> int:
    found = re.fullmatch(r"([1-9]\d*)?\s*([a-z]+?)s?", str(text).strip().casefold())
    if not found or (name := _SHORT.get(found[2], found[2])) not in _SECONDS:
        raise SettingError(
            f"{key} must be one of {', '.join(_SECONDS)}, or several as in 15min, not {text!r}"
        )
    return int(found[1] or 1) * _SECONDS[name]


def faults(problem: Any, logged: Logged, request: Requests) -> list[tuple[Any, str]]:
    """Each possible fault: whether the request has it, or each of a column of them, and what to say."""
    seconds = request.stop * problem.calendar.period
    return [
        (np.isnan(request.first), "a request needs a start; name its column with data.columns.start"),
        (
            problem.books_ahead and np.isnan(logged.booked + logged.start),
            "a request needs booked and start, as in training",
        ),
        (request.quantity == 0, "quantity must be above 0"),
        (
            # Not by less than a period, since one of the two may be a date without its time of day.
            logged.cancelled is not np.nan and problem.calendar.period_at(logged.cancelled) < request.booked,
            "cancelled lies before the booking; leave it empty for a request that was not cancelled",
        ),
        (
            logged.cancelled is not np.nan and _is_no_cancellation(problem.calendar, logged, request),
            "cancelled lies at or after the request's end; the column of data.columns.cancelled must be "
            "empty for a request that took place",
        ),
        (
            request.stop - request.first > MAX_LENGTH,
            f"length is over the limit of {MAX_LENGTH:,} periods; see env.unit",
        ),
        (problem.dated and (seconds < _YEAR_1) | (seconds > _YEAR_9999), "start is not a date"),
        (
            not problem.dated
            and (seconds > _TWO_CENTURIES) & (np.fmax(logged.booked, logged.start) > _LEAST_UNIX_TIME),
            "start looks like a Unix time, or a date without separators; write it as 2024-01-05 14:30",
        ),
    ]


def _is_no_cancellation(calendar: Any, logged: Logged, request: Requests) -> Any:
    """A no-show may be noted afterwards, but neither a year later nor for much of a log."""
    late = calendar.period_at(logged.cancelled) - request.stop
    return late >= (0 if np.mean(late >= 0) > _MOST_NOTED_LATE else calendar.year)
