"""A table's arrivals, once they are read."""

from typing import Any, NamedTuple

import numpy as np

from onlineco.data.reading import Reading

_NUMPY_UNITS = {"hour": "h", "day": "D", "week": "W", "month": "M", "year": "Y"}
_THURSDAY = 3 * 86_400  # on which NumPy's weeks begin, in seconds after Monday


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
