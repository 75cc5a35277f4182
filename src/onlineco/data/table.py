"""Named columns of numbers from a CSV file, as people save them."""

import csv
import itertools
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from onlineco.core.errors import UserError

MAX_BYTES, MAX_ROWS = 100_000_000, 1_000_000
_MAX_MAGNITUDE = 1e15
_HEADER_LINES = 50
_FEWEST_SUMMED = 5  # in a shorter table, the last row can be the sum of the others by chance
_DELIMITERS = ",;\t|"
_MARKS = {".": "point", ",": "comma"}
_NUMBER = {
    mark: re.compile(
        rf"[+-]?((\d+|[1-9]\d{{0,2}}([{group}]\d{{3}})+)([{mark}]\d*)?|[{mark}]\d+)([eE][+-]?\d+)?"
    )
    for mark, group in ((".", ", \xa0\u202f'’"), (",", ". \xa0\u202f'’"))
}


@dataclass(frozen=True)
class Record:
    row: int  # as a spreadsheet counts them
    cells: list[str]


class Table:
    """Reads lazily, so that a stream's rows can be answered as they come."""

    def __init__(
        self,
        lines: Iterable[str],
        source: str,
        columns: Sequence[str],
        non_negative: Collection[str] = (),
        decimal: str | None = None,
    ) -> None:
        self.source, self.columns, self.non_negative = source, columns, non_negative
        self.lines = self._decoded(lines)
        self.header_row, self.delimiter, self.header = self._find_header()
        self.places = [_names(self.header).index(_name(column)) for column in columns]
        self.marks = {mark for mark, name in _MARKS.items() if decimal in (None, name)}

    def __iter__(self) -> Iterator[Record]:
        """Every row that is not empty."""
        reader = csv.reader(self.lines, delimiter=self.delimiter, skipinitialspace=True, strict=True)
        row = self.header_row
        try:
            for row, cells in enumerate(reader, self.header_row + 1):
                if any(cell.strip() for cell in cells[len(self.header) :]):
                    raise UserError(
                        f"{self.source}, row {row}: {len(cells)} cells under {len(self.header)} headings; "
                        f"a cell that holds {self.delimiter!r} must be quoted"
                    )
                if any(cell.strip() for cell in cells):
                    yield Record(row, [cells[k].strip() if k < len(cells) else "" for k in self.places])
        except csv.Error as error:
            raise UserError(f"{self.source}, row {row + 1}: {error}") from None

    def learn_mark(self, record: Record) -> None:
        """A number such as 12,5 settles what the comma in 1,250 means."""
        for cell in record.cells:
            if len(self.marks) > 1 and (
                marks := {mark for mark in self.marks if _NUMBER[mark].fullmatch(cell)}
            ):
                self.marks = marks

    def numbers(self, record: Record) -> list[float]:
        return [self._number(record.row, column, cell) for column, cell in zip(self.columns, record.cells)]

    def _number(self, row: int, column: str, cell: str) -> float:
        # Where commas separate cells, an unquoted point is a decimal point.
        marks = {"."} if len(self.marks) > 1 and self.delimiter == "," and "," not in cell else self.marks
        readings = {
            float(re.sub(rf"[^\deE+\-{mark}]", "", cell).replace(mark, "."))
            for mark in marks
            if _NUMBER[mark].fullmatch(cell)
        }
        if not cell:
            fault = "is empty"
        elif not readings:
            fault = f"is {cell!r}, which is not a number"
            if any(pattern.fullmatch(cell) for pattern in _NUMBER.values()):
                fault += f" with a decimal {_MARKS[min(marks)]}, as the others have"
        elif len(readings) > 1:
            fault = (
                f"is {cell!r}, which could mean {min(readings):g} or {max(readings):g}; "
                "set data.decimal to point or comma"
            )
        elif abs(value := readings.pop()) > _MAX_MAGNITUDE:
            fault = f"is {cell}, past the limit of {_MAX_MAGNITUDE:g}"
        elif value < 0 and column in self.non_negative:
            fault = f"is {cell}, but must not be negative"
        else:
            return value
        raise UserError(f"{self.source}, row {row}: {column} {fault}")

    def _find_header(self) -> tuple[int, str, list[str]]:
        """The first line that names every column. It also shows the delimiter; lines above are a title."""
        wanted, closest = set(_names(self.columns)), (0, 0, 0, [""])
        for row, line in enumerate(itertools.islice(self.lines, _HEADER_LINES), 1):
            for delimiter in _DELIMITERS:
                cells = next(
                    csv.reader([line.strip("\r\n")[:100_000]], delimiter=delimiter, skipinitialspace=True), []
                )
                names = _names(cells)
                if wanted <= set(names):
                    if repeated := [column for column in self.columns if names.count(_name(column)) > 1]:
                        raise UserError(f"{self.source}, row {row}: two columns are named {repeated[0]!r}")
                    # A lone column shows no delimiter, so a comma in it belongs to the number.
                    return row, delimiter if len(cells) > 1 else ";", cells
                closest = max(closest, (len(wanted & set(names)), len(cells), -row, cells))
        _, width, row, cells = closest
        if not width:
            raise UserError(f"{self.source} is empty")
        missing = [repr(column) for column in self.columns if _name(column) not in _names(cells)]
        found = ", ".join(map(repr, cells[:30]))[:500]
        raise UserError(f"{self.source} has no column {' or '.join(missing)}; row {-row} has {found}")

    def _decoded(self, lines: Iterable[str]) -> Iterator[str]:
        try:
            yield from lines
        except UnicodeError as error:
            raise UserError(
                f"{self.source} is not {getattr(error, 'encoding', 'such')} text; "
                "save it as CSV in UTF-8, or set data.encoding"
            ) from None


def read_table(
    path: Path,
    columns: Sequence[str],
    non_negative: Collection[str] = (),
    decimal: str | None = None,
    encoding: str = "utf-8-sig",
) -> np.ndarray:
    """[rows, columns] of float64."""
    try:
        if (size := path.stat().st_size) > MAX_BYTES:
            raise UserError(f"{path} has {size:,} bytes; the limit is {MAX_BYTES:,}")
        with path.open(encoding=encoding, newline="") as file:
            table = Table(file, str(path), columns, non_negative, decimal)
            records = list(itertools.islice(table, MAX_ROWS + 1))
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from None
    if len(records) > MAX_ROWS:
        raise UserError(f"{path} has more than {MAX_ROWS:,} rows, which is the limit")
    if not records:
        raise UserError(f"{path} has no rows under its header")
    for record in records:
        table.learn_mark(record)
    rows = np.array([table.numbers(record) for record in records])
    for column, values in zip(columns, rows.T):
        if np.count_nonzero(values) > _FEWEST_SUMMED and np.isclose(values[:-1].sum(), values[-1], 1e-4, 0):
            raise UserError(
                f"{path}, row {records[-1].row}: {column} is the sum of the rows above, so this looks "
                "like a total rather than an arrival; remove the row, or move it up if it is one"
            )
    return rows


def _name(heading: str) -> str:
    return re.sub(r"[\s_-]+", "", heading).casefold()


def _names(headings: Iterable[str]) -> list[str]:
    return [_name(heading) for heading in headings]
