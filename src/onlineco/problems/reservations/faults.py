"""What makes a request unusable."""

from typing import Any

import numpy as np

from .periods import MAX_LENGTH, Logged, Requests

_YEAR_1, _YEAR_9999 = -6.2e10, 2.5e11  # in seconds since 1970
_TWO_CENTURIES, _LEAST_UNIX_TIME = 6.3e9, 1e8
_MOST_NOTED_LATE = 0.25  # of the rows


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
