"""A table's arrivals, and how they were read. A policy keeps the latter, and holds later inputs to it."""

from collections.abc import Iterable, Iterator
from difflib import get_close_matches
from typing import Any, Literal, NamedTuple

import numpy as np

from onlineco.contract.parts import Inputs
from onlineco.core.errors import Checked
from onlineco.tables.dates import DAY, ORDERS, Clock, Order
from onlineco.tables.numbers import BadCell

_MOST_WARNINGS = 20
LENGTH, END = "length", "end"  # of a reservation, which has the one or the other
CANCELLED, FEE = LATER = "cancelled", "fee"  # what a log knows only afterwards, and a policy never sees
_NUMPY_UNITS = {"hour": "h", "day": "D", "week": "W", "month": "M", "year": "Y"}
_THURSDAY = 3 * 86_400  # on which NumPy's weeks begin, in seconds after Monday


class Reading(Checked):
    inputs: list[str] = []  # the optional ones that it had
    times: Literal["dates", "numbers"] | None = None
    offsets: bool = False
    zone: str | None = None
    dates: list[Order] = list(ORDERS)  # those that it left possible
    decimal: Literal["point", "comma"] | None = None
    percent: dict[str, bool] = {}  # by input
    labels: dict[str, list[str]] = {}  # by input, unless it had very many
    usual: list[dict[str, str]] = []  # the commonest labels of a whole row

    def clock(self, inputs: Inputs, zone: str | None) -> Clock:
        by_date = inputs.calendar.has_whole_days if inputs.calendar else inputs.time_unit % DAY == 0
        return Clock(by_date, zone or self.zone, self.offsets)

    def check_times(self, are_dates: bool) -> None:
        if self.times == ("numbers" if are_dates else "dates"):
            raise BadCell(f"is a {'date' if are_dates else 'number'}, but training's times were {self.times}")


class Novelty:
    """Notices labels that the training table did not have."""

    def __init__(self, trained: Reading) -> None:
        self.trained, self.warnings_left = trained.labels, _MOST_WARNINGS
        self.known = {name: {x.casefold() for x in own} for name, own in trained.labels.items()}

    def warnings(self, labels: Iterable[tuple[str, str]]) -> Iterator[str]:
        """Once for each, of pairs of an input and its label."""
        for name, label in labels:
            if name in self.known and label.casefold() not in self.known[name] and self.warnings_left:
                self.known[name].add(label.casefold())
                self.warnings_left -= 1
                hint = "".join(
                    f" Did you mean {x!r}?" for x in get_close_matches(label, self.trained[name], 1)
                )
                yield f"Warning: {name} is {label[:60]!r}, which training never saw.{hint}"


class Rows(NamedTuple):
    values: np.ndarray  # [rows, columns] of float64
    notes: list[str]  # on what was done to them
    numbers: np.ndarray  # of each row, as a spreadsheet shows it
    groups: np.ndarray | None = None  # a label for each row; equal ones are adjacent
    times: np.ndarray | None = None  # in seconds since 1970, if a date is to part the rows
    reading: Reading | None = None

    @property
    def has_dates(self) -> bool:
        """Among the values."""
        return self.reading is not None and self.reading.times == "dates"

    def taking(self, chosen: Any) -> "Rows":
        fields = {name: x[chosen] for name, x in self._asdict().items() if isinstance(x, np.ndarray)}
        return self._replace(**fields)

    @property
    def edges(self) -> np.ndarray | None:
        """The first row of each group, and then the number of rows."""
        if self.groups is None:
            return None
        return np.flatnonzero(np.concatenate([[True], self.groups[1:] != self.groups[:-1], [True]]))


def calendar_group(seconds: Any, per: str | None) -> Any:
    """The number of the hour, day (the default), week, month or year."""
    whole = np.floor(seconds + 1e-3 + _THURSDAY * (per == "week")).astype(np.int64).astype("datetime64[s]")
    return whole.astype(f"datetime64[{_NUMPY_UNITS[per or 'day']}]").astype(np.int64)
