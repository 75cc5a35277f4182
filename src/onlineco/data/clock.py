"""Puts times on one scale, whether or not they carry an offset from UTC."""

from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

from onlineco.data.numbers import BadCell

LOCAL = "local"
_EPOCH = datetime(1970, 1, 1)
_ANY_WINTER = datetime(2020, 1, 1)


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
