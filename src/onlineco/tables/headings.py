"""Finds the header of a table and the columns that the user has named, and cuts CSV text into rows."""

import csv
import difflib
import itertools
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from onlineco.core.errors import UserError

TITLE_ROWS, _WRAPPED_LINES, _LISTED = 50, 50, 20
_DELIMITERS = ",;\t|"


class Header(NamedTuple):
    row: int  # as a spreadsheet counts them
    delimiter: str  # empty unless the table is text
    cells: list[str]
    lines: int  # that it takes, with the title above it


def find_header(lines: Iterator[str], source: str, columns: Sequence[str]) -> tuple[Header, Iterator[str]]:
    """The first row that names every column, and the lines below. Rows above it are a title."""
    closest: tuple[int, int, int, list[str]] = (0, 0, 0, [])
    passed = 0
    ahead: list[str] = []  # read already, but not yet part of a row

    def from_here() -> Iterator[str]:
        yield from ahead[:]
        for line in itertools.islice(lines, _WRAPPED_LINES - len(ahead)):
            ahead.append(line)
            yield line

    for row in range(1, TITLE_ROWS + 1):
        longest = 1
        for delimiter in _DELIMITERS:
            reader = csv.reader(from_here(), delimiter=delimiter, skipinitialspace=True, strict=True)
            try:
                cells, span = next(reader, []), reader.line_num
            except csv.Error:  # a stray quote
                cells, span = next(csv.reader([ahead[0].strip("\r\n")[:100_000]], delimiter=delimiter), []), 1
            found = [matches(cells, column) for column in columns]
            if all(places for places, _ in found):
                # A lone column shows no delimiter, so a comma in it belongs to the number.
                delimiter = delimiter if len(cells) > 1 else ";"
                header = Header(row, delimiter, cells, passed + span)
                return header, itertools.chain(ahead[span:], lines)
            longest = max(longest, span)
            closest = max(closest, (sum(bool(places) for places, _ in found), len(cells), -row, cells))
        del ahead[:longest]
        passed += longest
    if not closest[1]:
        raise UserError(f"{source} is empty")
    raise UserError(no_such_column(source, columns, -closest[2], closest[3]))


def header_among(rows: Sequence[list[str]], source: str, columns: Sequence[str]) -> Header:
    """As `find_header`, for rows that are cut into cells already."""
    if not any(map(any, rows)):
        raise UserError(f"{source} is empty")
    counts = [(sum(bool(matches(row, x)[0]) for x in columns), sum(map(bool, row))) for row in rows]
    for index, (count, _) in enumerate(counts):
        if count == len(columns):
            return Header(index + 1, "", rows[index], index + 1)
    closest = counts.index(max(counts))
    raise UserError(no_such_column(source, columns, closest + 1, rows[closest]))


def place_of(header: Header, source: str, column: str, is_needed: bool = False) -> tuple[int | None, int]:
    """And its sign, which is −1 for one that was asked for as -NAME."""
    places, sign = matches(header.cells, column)
    if len(places) > 1:
        raise UserError(f"{source}, row {header.row}: two columns are named {column!r}")
    if is_needed and not places:
        raise UserError(no_such_column(source, [column], header.row, header.cells))
    return places[0] if places else None, sign


def matches(cells: list[str], column: str) -> tuple[list[int], int]:
    places = [k for k, cell in enumerate(cells) if _name(cell) == _name(column)]
    if not places and column.startswith(("-", "−")):
        return matches(cells, column[1:])[0], -1
    return places, 1


def _name(heading: str) -> str:
    heading = unicodedata.normalize("NFC", heading).strip()
    return ("-" if heading.startswith("-") else "") + re.sub(r"[\s_-]+", "", heading).casefold()


def no_such_column(source: str, columns: Sequence[str], row: int, cells: list[str]) -> str:
    missing = [column for column in columns if not matches(cells, column)[0]]
    listed = ", ".join(f"{cell[:40]!r}" for cell in cells[:_LISTED])
    message = f"{source} has no column {' or '.join(map(repr, missing))}; row {row} has {listed}"
    if len(cells) > _LISTED:
        message += f" and {len(cells) - _LISTED} more"
    by_name = {_name(cell): cell for cell in cells}
    near = (
        difflib.get_close_matches(_name(x), by_name, 1) or [y for y in by_name if _name(x) in y]
        for x in missing
    )
    guesses = [repr(by_name[names[0]]) for names in near if names]
    return message + (f". Did you mean {' and '.join(guesses)}?" if guesses else "")


def rows_of(lines: Iterable[str], header: Header, source: str) -> Iterator[tuple[int, list[str] | UserError]]:
    """The number and the cells of every row that is not empty, or what is wrong with it."""
    reader = csv.reader(lines, delimiter=header.delimiter, skipinitialspace=True, strict=True)
    row, width = header.row, len(header.cells)
    while True:
        row += 1
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            yield row, fault(source, row, error)
            continue
        if len(cells) > width and "".join(cells[width:]).strip():
            advice = f"a cell that holds {header.delimiter!r} must be quoted"
            yield row, fault(source, row, f"{len(cells)} cells under {width} headings; {advice}")
        elif "".join(cells).strip():
            yield row, cells if len(cells) == width else (cells + [""] * width)[:width]


def decoded(lines: Iterable[str], source: str) -> Iterator[str]:
    try:
        yield from lines
    except UnicodeError as error:
        raise not_text(source, error) from None


def fault(source: str, row: int, message: object) -> UserError:
    return UserError(f"{source}, row {row}: {message}")


def not_text(source: str, error: UnicodeError) -> UserError:
    return UserError(
        f"{source} is not {getattr(error, 'encoding', 'such')} text; "
        "save it as CSV in UTF-8, or set data.encoding"
    )
