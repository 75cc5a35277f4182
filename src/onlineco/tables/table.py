"""Where a table's columns are, and what each cell of text means."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from onlineco.core.errors import UserError
from onlineco.tables import dates
from onlineco.tables.headings import Header, fault, place_of
from onlineco.tables.numbers import MISSING, BadCell, NumberReader

Value = float | str | datetime | timedelta


class Column(NamedTuple):
    name: str  # of the input that it feeds
    heading: str
    non_negative: bool = False
    is_flag: bool = False
    is_time: bool = False  # it may hold dates
    is_length: bool = False  # it may hold durations
    is_optional: bool = False
    is_label: bool = False
    may_be_empty: bool = False

    @property
    def is_amount(self) -> bool:
        return not (self.is_time or self.is_label)


class Found(NamedTuple):
    column: Column
    place: int
    sign: int


class Table:
    """`found` has those of the columns that are there, by name."""

    def __init__(
        self,
        header: Header,
        source: str,
        columns: Sequence[Column],
        numbers: NumberReader,
        date_reader: dates.DateReader,
    ) -> None:
        self.header, self.source, self.numbers, self.dates = header, source, numbers, date_reader
        self.has_times = any(column.is_time for column in columns)
        self.found: dict[str, Found] = {}
        for column in columns:
            place, sign = place_of(header, source, column.heading)
            if sign < 0 and (column.non_negative or not column.is_amount):
                raise UserError(
                    f"{source}: {column.heading} asks for a column's negative, but it must not be negative"
                )
            if place is not None:
                self.found[column.name] = Found(column, place, sign)

    @property
    def settled(self) -> Any:
        """What the cells so far have shown about the table's spelling."""
        return self.numbers.marks, self.numbers.units, self.dates.orders

    @settled.setter
    def settled(self, earlier: Any) -> None:
        self.numbers.marks, self.numbers.units, self.dates.orders = earlier

    def values(self, row: int, cells: list[str], chosen: Sequence[Found], compact: bool) -> dict[str, Value]:
        """Of one row, for a stream. With `compact`, 20240131 is a date."""
        if len(self.numbers.marks) > 1:
            self.numbers.learn_mark([cells[x.place] for x in chosen if x.column.is_amount])
        if self.has_times:
            self.dates.learn_order([cells[x.place].strip() for x in chosen if x.column.is_time])
        found = {}
        for column, place, sign in chosen:
            cell = cells[place].strip()
            is_date = column.is_time and self.holds_dates([cell], compact)
            value: Any = self.value(row, column, cell, is_date)
            found[column.name] = -value if sign < 0 else value
        return found

    def value(self, row: int, column: Column, cell: str, is_date: bool) -> Value:
        if column.is_label:
            return cell
        try:
            if is_date:
                return self.dates.moment(cell)
            if column.is_length and ":" in cell:
                return dates.duration(cell)
            value = self.numbers.number(column.name, cell, column.is_flag)
            if value < 0 and column.non_negative:
                raise BadCell(f"is {cell}, but must not be negative")
            if column.is_flag and value not in (0, 1):
                raise BadCell(f"must be true or false, not {cell}")
        except BadCell as fault:
            hint = "; data.skip_missing=true skips such rows" if cell.casefold() in MISSING else ""
            raise self.fault(row, f"{column.heading} {fault}{hint}") from None
        return value

    def holds_dates(self, cells: list[str], compact: bool) -> bool:
        """Going by its first cells."""
        if dates.ISO.match(cells[0]) or (compact and all(map(dates.COMPACT.match, cells))):
            return True
        return not self.numbers.is_number(cells[0])

    def fault(self, row: int, message: object) -> UserError:
        return fault(self.source, row, message)
