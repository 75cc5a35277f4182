"""A CSV table's rows, one at a time, and what each cell means."""

import csv
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from onlineco.core.errors import UserError
from onlineco.data import dates
from onlineco.data.formats import not_text
from onlineco.data.headings import find_header, place_of
from onlineco.data.numbers import MISSING, BadCell, NumberReader


class Column(NamedTuple):
    heading: str
    non_negative: bool = False
    is_flag: bool = False
    time_unit: float | None = None  # if it may hold dates: the seconds that a 1 stands for
    is_optional: bool = False


class Table:
    """Reads lazily, so that a stream's rows can be answered as they come.

    `places` and `signs` have an entry for each of `columns`. An optional one that is absent has no place.
    """

    def __init__(
        self,
        lines: Iterable[str],
        source: str,
        columns: Sequence[Column],
        decimal: str | None = None,
        date_order: str | None = None,
    ) -> None:
        self.source, self.columns = source, columns
        needed = [column.heading for column in columns if not column.is_optional]
        self.header, self.lines = find_header(self._decoded(lines), source, needed)
        self.places, self.signs = zip(*(place_of(self.header, source, x.heading) for x in columns))
        self.numbers, self.dates = (
            NumberReader(decimal, self.header.delimiter == ","),
            dates.DateReader(date_order),
        )
        for column, sign in zip(columns, self.signs):
            if sign < 0 and column.non_negative:
                raise UserError(
                    f"{source}: {column.heading} asks for a column's negative, but it must not be negative"
                )

    def __iter__(self) -> Iterator[tuple[int, list[str] | UserError]]:
        """The number and the cells of every row that is not empty, or what is wrong with it."""
        reader = csv.reader(self.lines, delimiter=self.header.delimiter, skipinitialspace=True, strict=True)
        row, width = self.header.row, len(self.header.cells)
        while True:
            row += 1
            try:
                cells = next(reader)
            except StopIteration:
                return
            except csv.Error as error:
                yield row, self.fault(row, error)
                continue
            if len(cells) > width and "".join(cells[width:]).strip():
                advice = f"a cell that holds {self.header.delimiter!r} must be quoted"
                yield row, self.fault(row, f"{len(cells)} cells under {width} headings; {advice}")
            elif "".join(cells).strip():
                yield row, cells if len(cells) == width else (cells + [""] * width)[:width]

    def values(self, row: int, cells: list[str]) -> list[float | None]:
        """Of one row, for a stream."""
        wanted = [None if place is None else cells[place].strip() for place in self.places]
        if len(self.numbers.marks) > 1:
            self.numbers.learn_mark(
                [x for x, column in zip(wanted, self.columns) if x and not column.time_unit]
            )
        return [
            None if cell is None else sign * self.value(row, column, cell)
            for sign, column, cell in zip(self.signs, self.columns, wanted)
        ]

    def is_incomplete(self, cells: list[str]) -> bool:
        return any(place is not None and cells[place].strip().casefold() in MISSING for place in self.places)

    def value(self, row: int, column: Column, cell: str, is_date: bool | None = None) -> float:
        try:
            if column.time_unit and (is_date or (is_date is None and self.holds_dates(column, [cell]))):
                self.dates.learn_order([cell])
                return self.dates.seconds(cell) / column.time_unit
            value = self.numbers.number(column.heading, cell, column.is_flag)
            if value < 0 and column.non_negative:
                raise BadCell(f"is {cell}, but must not be negative")
            if column.is_flag and value not in (0, 1):
                raise BadCell(f"must be true or false, not {cell}")
        except BadCell as fault:
            hint = "; data.skip_missing=true skips such rows" if cell.casefold() in MISSING else ""
            raise self.fault(row, f"{column.heading} {fault}{hint}") from None
        return value

    def holds_dates(self, column: Column, cells: list[str]) -> bool:
        """Going by its first cells. 20240131 is a date, unless it could as well count seconds or hours."""
        if not column.time_unit:
            return False
        is_compact = column.time_unit >= dates.DAY and all(map(dates.COMPACT.match, cells))
        return is_compact or not self.numbers.is_number(cells[0])

    def fault(self, row: int, message: object) -> UserError:
        return UserError(f"{self.source}, row {row}: {message}")

    def _decoded(self, lines: Iterable[str]) -> Iterator[str]:
        try:
            yield from lines
        except UnicodeError as error:
            raise not_text(self.source, error) from None
