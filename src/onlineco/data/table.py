"""Named columns of numbers from a CSV file, as people save them."""

import csv
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from onlineco.core.errors import UserError
from onlineco.data import suspects
from onlineco.data.headings import find_header, matches
from onlineco.data.numbers import MISSING, BadCell, NumberReader

MAX_ROWS = 1_000_000
_CHUNK = 500  # rows at a time: more would keep the garbage collector busy


class Column(NamedTuple):
    heading: str
    non_negative: bool = False
    is_flag: bool = False


class Rows(NamedTuple):
    values: np.ndarray  # [rows, columns] of float64
    notes: list[str]  # on what was done to them


class Table:
    """Reads lazily, so that a stream's rows can be answered as they come."""

    def __init__(
        self, lines: Iterable[str], source: str, columns: Sequence[Column], decimal: str | None = None
    ) -> None:
        self.source, self.columns = source, columns
        self.header, self.lines = find_header(
            self._decoded(lines), source, [column.heading for column in columns]
        )
        self.reader = NumberReader(decimal, self.header.delimiter == ",")
        for column, sign in zip(columns, self.header.signs):
            if sign < 0 and column.non_negative:
                raise UserError(
                    f"{source}: {column.heading} asks for a column's negative, but it must not be negative"
                )

    def __iter__(self) -> Iterator[tuple[int, list[str]]]:
        """The number and the cells of every row that is not empty."""
        reader = csv.reader(self.lines, delimiter=self.header.delimiter, skipinitialspace=True, strict=True)
        row, width = self.header.row, len(self.header.cells)
        try:
            for row, cells in enumerate(reader, self.header.row + 1):
                if len(cells) != width:
                    if "".join(cells[width:]).strip():
                        raise UserError(
                            f"{self.source}, row {row}: {len(cells)} cells under {width} headings; "
                            f"a cell that holds {self.header.delimiter!r} must be quoted"
                        )
                    cells += [""] * (width - len(cells))
                if cells[0].strip() or "".join(cells).strip():
                    yield row, cells
        except csv.Error as error:
            raise UserError(f"{self.source}, row {row + 1}: {error}") from None

    def numbers(self, row: int, cells: list[str]) -> list[float]:
        """Of one row, for a stream."""
        wanted = [cells[place] for place in self.header.places]
        self.reader.learn_mark(wanted)
        return [
            sign * self._number(row, x, cell)
            for sign, x, cell in zip(self.header.signs, self.columns, wanted)
        ]

    def optional(self, heading: str, row: int, cells: list[str]) -> dict[str, float]:
        """A row's number under a heading that the table need not have."""
        places = matches(self.header.cells, heading)[0]
        return {heading: self._number(row, Column(heading), cells[places[0]])} if places else {}

    def is_incomplete(self, cells: list[str]) -> bool:
        return any(cells[place].strip().casefold() in MISSING for place in self.header.places)

    def read(self, skip_missing: bool = False, keep_order: bool = False) -> Rows:
        numbers: list[int] = []
        texts: list[list[str]] = [[] for _ in self.columns]
        totals: dict[int, bool] = {}
        sample: list[list[str]] = []  # in which to look for dates
        skipped, rows = 0, iter(self)
        while read := list(itertools.islice(rows, _CHUNK)):
            kept = [each for each in read if not self.is_incomplete(each[1])] if skip_missing else read
            skipped, chunk = skipped + len(read) - len(kept), [cells for _, cells in kept]
            totals |= {
                len(numbers) + k: is_labelled for k, is_labelled in suspects.may_be_totals(chunk).items()
            }
            sample += chunk[-1:] if numbers else chunk
            numbers += [row for row, _ in kept]
            for text, place in zip(texts, self.header.places):
                text += [cells[place] for cells in chunk]
            if len(numbers) > MAX_ROWS:
                raise UserError(f"{self.source} has more than {MAX_ROWS:,} rows, which is the limit")
        if not numbers:
            raise UserError(f"{self.source} has no {'complete ' * bool(skipped)}rows under its header")

        values = self._values(numbers, texts)
        if total := suspects.find_total(values, totals):
            raise UserError(
                f"{self.source}, row {numbers[total[0]]}: {self.columns[total[1]].heading} is the sum of the "
                f"{total[2]}, so this looks like a total rather than an arrival; remove the row, "
                "or move it if it is one"
            )
        notes = [f"{self.source}: skipped {skipped:,} row{'s' * (skipped > 1)} with a missing cell."] * bool(
            skipped
        )
        if not keep_order and (dates := suspects.newest_first(sample, self.header.places)) is not None:
            values = values[::-1]
            notes.append(
                f"{self.source} is newest first by {self.header.cells[dates]!r}, "
                "so it is read from its last row; "
                "data.order=file keeps it as it is."
            )
        return Rows(values * self.header.signs, notes)

    def _values(self, rows: list[int], texts: list[list[str]]) -> np.ndarray:
        for cells in texts:
            self.reader.learn_mark(cells)
        found = []
        for column, cells in zip(self.columns, texts):
            values = self.reader.plain_column(cells)
            if values is None or (column.non_negative and values.min() < 0):
                values = np.array([self._number(row, column, cell) for row, cell in zip(rows, cells)])
            found.append(values)
        return np.stack(found, axis=1)

    def _number(self, row: int, column: Column, cell: str) -> float:
        try:
            value = self.reader.number(column.heading, cell := cell.strip(), column.is_flag)
            if value < 0 and column.non_negative:
                raise BadCell(f"is {cell}, but must not be negative")
        except BadCell as fault:
            hint = "; data.skip_missing=true skips such rows" * (cell.casefold() in MISSING)
            raise UserError(f"{self.source}, row {row}: {column.heading} {fault}{hint}") from None
        return value

    def _decoded(self, lines: Iterable[str]) -> Iterator[str]:
        try:
            yield from lines
        except UnicodeError as error:
            raise UserError(
                f"{self.source} is not {getattr(error, 'encoding', 'such')} text; "
                "save it as CSV in UTF-8, or set data.encoding"
            ) from None
