"""What became of a log's requests. Training and scoring read this, but a policy never does."""

from typing import NamedTuple

import numpy as np

from .periods import Calendar, Logged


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
