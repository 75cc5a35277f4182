"""Dates, times and durations as people write them, and one scale for them all."""

import contextlib
import functools
import re
from collections.abc import Iterable, Sequence
from datetime import date, datetime, timedelta, timezone
from typing import Literal
from zoneinfo import ZoneInfo

from onlineco.tables.numbers import BadCell

DAY = 86_400.0
LOOKS_LIKE = re.compile(r"\d{1,4}([-/.]) ?\d{1,2}\1 ?\d{1,4}|\d{4}-\d\d$|.*[A-Za-z]{3}.*\d\d")
ISO = re.compile(r"\d{4}-\d\d-")
COMPACT = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])$")
Order = Literal["day_first", "month_first", "year_first"]
YEAR_LAST: tuple[Order, ...] = ("day_first", "month_first")
ORDERS: tuple[Order, ...] = (*YEAR_LAST, "year_first")

_IN_DOUBT = re.compile(r"(?:[A-Za-z]+,? )?(\d\d?)([-/. ]) ?(\d\d?)\2 ?(\d{4}|\d\d)(?!\d)")
_CLOCK = re.compile(r"(.*?)[ T,]+(\d\d?):(\d\d)(?::(\d\d(?:\.\d+)?))?")
_OFFSET = re.compile(
    r"(.*:\d\d(?:\.\d+)?(?: ?[AaPp][Mm])?(?: [A-Z]{3,5})??(?: \d{4})?) ?"  # any zone's name and year
    r"(?:Z|UTC|GMT|(?=[+-]))(?:([+-])(\d\d?):?(\d\d)?)?"
    r"( \d{4})?(?: [A-Z]{3,5}| ?\([^()]*\)| ?\[[^][]*\])?"  # or with those after the offset
)
_DURATION = re.compile(r"(?:(\d{1,6}) days?,? )?(\d{1,6}):([0-5]\d):([0-5]\d(?:\.\d+)?)")
_ENOUGH_DATES = 5  # to judge by how close together they lie
LOCAL = "local"
_EPOCH = datetime(1970, 1, 1)
_ANY_WINTER = datetime(2020, 1, 1)


class DateReader:
    """For one table, which has one order of day, month and year. `orders` are those still possible."""

    def __init__(self, orders: Sequence[str] = ORDERS) -> None:
        self.orders = tuple(orders)

    def learn_order(self, cells: Iterable[str]) -> None:
        """A date such as 13/01/2024 settles what 01/02/2024 means."""
        if len(self.orders) == 1:
            return
        written = {found.group(1, 3, 4) for found in map(_IN_DOUBT.match, cells) if found}
        if not written:
            return
        days = {order: [x for parts in written if (x := _day(parts, order))] for order in self.orders}
        most = max(map(len, days.values()))
        spans = {order: max(x) - min(x) for order, x in days.items() if x and len(x) == most}
        # Days that are taken for years scatter a log over decades.
        if most >= _ENOUGH_DATES and spans.get("year_first", timedelta()) > 2 * min(spans.values()):
            del spans["year_first"]
        self.orders = tuple(spans) or self.orders

    def moment(self, cell: str) -> datetime:
        try:
            return datetime.fromisoformat(cell)
        except ValueError:
            return self._spelt_otherwise(cell)

    def _spelt_otherwise(self, cell: str) -> datetime:
        day, clock, zone = cell, timedelta(), None
        if (found := _OFFSET.fullmatch(day)) and int(found[3] or 0) < 23:
            offset = timedelta(hours=int(found[3] or 0), minutes=int(found[4] or 0))
            day, zone = found[1] + (found[5] or ""), timezone(-offset if found[2] == "-" else offset)
        # Many rows share a day, and reading that is the slow part.
        if (found := _CLOCK.fullmatch(day)) and int(found[2]) < 24 and int(found[3]) < 60:
            day = found[1]
            clock = timedelta(0, 3600 * int(found[2]) + 60 * int(found[3]) + float(found[4] or 0))
        readings = {order: x for order in self.orders if (x := _read(day, order))}
        if not readings:
            is_settled = len(self.orders) == 1 and _IN_DOUBT.match(day)
            hint = f" with the {self.orders[0].replace('_', ' ')}" if is_settled else ""
            raise BadCell(f"is {cell!r}, which is not a date{hint}" if cell else "is empty")
        if len(meanings := sorted(set(readings.values()))) > 1:
            raise BadCell(
                f"is {cell!r}, which could mean {' or '.join(f'{x:%d %B %Y}' for x in meanings)}; "
                f"set data.dates to {' or '.join(readings)}"
            )
        return (meanings[0] + clock).replace(tzinfo=zone)


def are_dates(cells: list[str]) -> bool:
    return all(map(LOOKS_LIKE.match, cells)) or all(map(COMPACT.match, cells))


def duration(cell: str) -> timedelta:
    """1:30 alone could be hours or minutes."""
    if not (found := _DURATION.fullmatch(cell)):
        raise BadCell(f"is {cell!r}, which is neither a number nor a duration of the form h:mm:ss")
    days, hours, minutes, seconds = (float(part or 0) for part in found.groups())
    return timedelta(days=days, hours=hours, minutes=minutes, seconds=seconds)


def _day(parts: Sequence[str], order: str) -> date | None:
    first, second, third = parts
    if order == "year_first":
        year, month, day = first, second, third
    else:
        year, month, day = (third, second, first) if order == "day_first" else (third, first, second)
    with contextlib.suppress(ValueError):
        century = 0 if len(year) == 4 else 1900 if int(year) >= 70 else 2000
        return date(century + int(year), int(month), int(day))
    return None


@functools.lru_cache(2**16)
def _read(text: str, order: str) -> datetime | None:
    from dateutil import parser

    in_doubt = _IN_DOUBT.match(text)
    if in_doubt and not _day(in_doubt.group(1, 3, 4), order):
        return None  # dateutil would try another order without a word
    how = {"dayfirst": order == "day_first", "yearfirst": order == "year_first"} if in_doubt else {}
    try:
        first, second = (
            parser.parse(text, default=default, tzinfos=lambda name, offset: offset or None, **how)
            for default in (datetime(2000, 1, 1), datetime(2004, 3, 1))
        )
    except (ValueError, OverflowError):
        return None
    # They differ if the year or the month is missing. An offset that got this far is in no known form.
    return first if first == second and not first.tzinfo else None


class Clock:
    """With `by_date`, a time counts as its own clock reads, so that a night is its local date.

    Otherwise the first time fixes the `setting`: `LOCAL` if it has no offset, and else that offset in
    seconds. Later times are converted to it, so they are instants. A `zone` supplies missing offsets.
    """

    def __init__(self, by_date: bool, zone: str | None = None, needs_offsets: bool = False) -> None:
        self.by_date, self.zone, self.needs_offsets = by_date, zone and ZoneInfo(zone), needs_offsets
        self.setting: int | str | None = None

    def seconds(self, moment: datetime) -> float:
        """Since 1970."""
        if self.by_date:
            return _as_it_reads(moment.astimezone(self.zone) if self.zone and moment.tzinfo else moment)
        offset = moment.utcoffset()
        if offset is None and (not self.zone or self.setting == LOCAL):
            if self.needs_offsets or self.has_offsets:
                raise BadCell(f"is {moment}, with no offset, but earlier times had one; set data.zone")
            self.setting = LOCAL
            return _as_it_reads(moment)
        if self.setting == LOCAL:
            advice = "set the state's utc_offset to their offset" if self.zone else "set data.zone"
            raise BadCell(f"is {moment}, but earlier times had no offset; {advice}")
        if offset is None:
            offset = self._offset_in_zone(moment)
        if self.setting is None:
            self.setting = int((self._standard_offset() if self.zone else offset).total_seconds())
        return _as_it_reads(moment) - offset.total_seconds() + float(self.setting)

    def local(self, moment: datetime) -> datetime:
        """The inverse of `seconds`: as the user's own clocks show it, with its offset if that is known."""
        if self.by_date or not isinstance(self.setting, int):
            return moment
        instant = moment.replace(tzinfo=timezone(timedelta(seconds=self.setting)))
        return instant.astimezone(self.zone) if self.zone else instant

    @property
    def has_offsets(self) -> bool:
        return self.setting not in (None, LOCAL)

    @property
    def takes_local_times_as_they_read(self) -> bool:
        return self.by_date or not self.zone

    def _offset_in_zone(self, moment: datetime) -> timedelta:
        first, second = (moment.replace(tzinfo=self.zone or None, fold=x).utcoffset() for x in (0, 1))
        if first is None or first != second:
            raise BadCell(f"is {moment}, which the clocks of {self.zone} skip or repeat; add its offset")
        return first

    def _standard_offset(self) -> timedelta:
        moment = _ANY_WINTER.replace(tzinfo=self.zone or None)
        return (moment.utcoffset() or timedelta()) - (moment.dst() or timedelta())


def _as_it_reads(moment: datetime) -> float:
    return ((moment.replace(tzinfo=None) if moment.tzinfo else moment) - _EPOCH).total_seconds()
