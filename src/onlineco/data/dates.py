"""Dates and times as people write them. Each counts as its clock reads, whatever its time zone."""

import contextlib
import functools
import re
from collections.abc import Iterable
from datetime import datetime

from onlineco.data.numbers import BadCell

DAY = 86_400.0
LOOKS_LIKE = re.compile(r"\d{1,4}([-/.]) ?\d{1,2}\1 ?\d{1,4}|\d{4}-\d\d$|.*[A-Za-z]{3}.*\d\d")
COMPACT = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])$")

_EPOCH = datetime(1970, 1, 1)
_YEAR_LAST = re.compile(r"(?:[A-Za-z]+,? )?(\d\d?)([-/. ]) ?(\d\d?)\2 ?(\d{4}|\d\d)(?!\d)")
_CLOCK = re.compile(r"(.*?)[ T,]+(\d\d?):(\d\d)(?::(\d\d(?:\.\d+)?))?")
_ORDERS = ("day_first", "month_first")


class DateReader:
    """For one table, which has one order of day and month."""

    def __init__(self, order: str | None) -> None:
        self.order = order

    def learn_order(self, cells: Iterable[str]) -> None:
        """A date such as 13/01/2024 settles what 01/02/2024 means."""
        for found in filter(None, map(_YEAR_LAST.match, () if self.order else cells)):
            if (int(found[1]) > 12) != (int(found[3]) > 12):
                self.order = _ORDERS[int(found[3]) > 12]
                return

    def seconds(self, cell: str) -> float:
        """Since 1970."""
        with contextlib.suppress(ValueError):
            return _since_1970(datetime.fromisoformat(cell))
        # Many rows share a day, and reading that is the slow part.
        if (found := _CLOCK.fullmatch(cell)) and int(found[2]) < 24 and int(found[3]) < 60:
            day, clock = found[1], 3600 * int(found[2]) + 60 * int(found[3]) + float(found[4] or 0)
        else:
            day, clock = cell, 0.0
        readings = sorted({x for order in _ORDERS if self.order in (None, order) if (x := _read(day, order))})
        if not readings:
            hint = f" with the {self.order.replace('_', ' ')}" if self.order and _YEAR_LAST.match(day) else ""
            raise BadCell(f"is {cell!r}, which is not a date{hint}" if cell else "is empty")
        if len(readings) > 1:
            raise BadCell(
                f"is {cell!r}, which could mean {readings[0]:%d %B %Y} or {readings[1]:%d %B %Y}; "
                "set data.dates to day_first or month_first"
            )
        return _since_1970(readings[0]) + clock


def are_dates(cells: list[str]) -> bool:
    return all(map(LOOKS_LIKE.match, cells)) or all(map(COMPACT.match, cells))


def _since_1970(moment: datetime) -> float:
    return (moment.replace(tzinfo=None) - _EPOCH).total_seconds()


@functools.lru_cache(2**16)
def _read(text: str, order: str) -> datetime | None:
    from dateutil import parser

    numeric = _YEAR_LAST.match(text)
    if numeric and int(numeric[3 if order == "day_first" else 1]) > 12:
        return None  # dateutil would swap the two without a word
    try:
        first, second = (
            parser.parse(
                text, default=default, dayfirst=bool(numeric) and order == "day_first", ignoretz=True
            )
            for default in (datetime(2000, 1, 1), datetime(2004, 3, 1))
        )
    except (ValueError, OverflowError):
        return None
    return first if first == second else None  # or its year or month is missing
