"""All the cells of a table at once, as Arrow's columns of text."""

import contextlib
import itertools
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from onlineco.core.errors import UserError
from onlineco.data import formats, suspects
from onlineco.data.numbers import MAX_MAGNITUDE, MISSING
from onlineco.data.table import Column, Table

_SAMPLED = 500  # rows at the top, and as many again from all over
_CHUNK = 500  # rows at a time: more would keep the garbage collector busy


class Cells:
    """`columns` has one for each heading, and `rows` the numbers that a spreadsheet would show."""

    def __init__(self, table: Table, text: str) -> None:
        self.table = table
        self.rows, cells = _regular_cells(table, text) or _any_cells(table)
        self.columns = [pc.utf8_trim_whitespace(column) for column in cells]
        self.keep(np.any([_lengths(column) > 0 for column in self.columns], axis=0))
        formats.check_rows(table.source, len(self.rows))

    def keep(self, kept: np.ndarray) -> None:
        if not kept.all():
            self.rows, self.columns = self.rows[kept], [column.filter(kept) for column in self.columns]

    def skip_missing(self, places: Sequence[int]) -> int:
        """How many rows that removed."""
        marks = pa.array(sorted(MISSING))
        missing = np.any([pc.is_in(pc.utf8_lower(self.columns[place]), marks) for place in places], axis=0)
        self.keep(~missing)
        return int(missing.sum())

    def sample(self, place: int) -> list[str]:
        count = len(self.rows)
        chosen = np.union1d(np.arange(min(count, _SAMPLED)), np.linspace(0, count - 1, _SAMPLED).astype(int))
        return [self.columns[place][k].as_py() for k in chosen.tolist()]

    def labels(self, place: int) -> tuple[np.ndarray, list[str]]:
        """Each row's index among the column's distinct cells, and those in the order of their first rows."""
        encoded = self.columns[place].dictionary_encode()
        return _view(encoded.indices, np.int32), encoded.dictionary.to_pylist()

    def learn(self, place: int, holds_dates: bool) -> None:
        """Any cell may settle how the whole table spells its numbers or its dates."""
        table, content = self.table, _content(self.columns[place])
        if holds_dates:
            if self._iso_seconds(place) is None:
                table.dates.learn_order(self.labels(place)[1])
        elif len(table.numbers.marks) > 1 and (b"." in content or b"," in content):
            table.numbers.learn_mark(cell.as_py() for cell in self.columns[place])

    def values(self, place: int, column: Column, holds_dates: bool) -> np.ndarray:
        if holds_dates and column.time_unit and (seconds := self._iso_seconds(place)) is not None:
            return seconds / column.time_unit
        if not holds_dates and (plain := self._plain_numbers(place, column)) is not None:
            return plain
        codes, cells = self.labels(place)
        rows = self.rows[np.unique(codes, return_index=True)[1]].tolist()
        return np.array([self.table.value(row, column, x, holds_dates) for row, x in zip(rows, cells)])[codes]

    def may_be_totals(self) -> dict[int, bool]:
        """Rows that say so (True), or that lack the label of the row above (False)."""
        is_labelled = _lengths(self.columns[0]) > 0
        found = dict.fromkeys((1 + np.flatnonzero(is_labelled[:-1] & ~is_labelled[1:])).tolist(), False)
        for place, column in enumerate(self.columns):
            if suspects.mentions_total(_content(column)):
                codes, cells = self.labels(place)
                says_so = np.array([bool(suspects.TOTAL.search(cell)) for cell in cells])
                found |= dict.fromkeys(np.flatnonzero(says_so[codes]).tolist(), True)
        return found

    def _iso_seconds(self, place: int) -> np.ndarray | None:
        with contextlib.suppress(pa.ArrowInvalid):
            self.columns[place][:1].cast(pa.timestamp("us"))  # a cast goes on to the end after a failure
            return _view(self.columns[place].cast(pa.timestamp("us")), np.int64) / 1e6
        return None

    def _plain_numbers(self, place: int, column: Column) -> np.ndarray | None:
        """If no cell needs a closer look."""
        cells, marks = self.columns[place], self.table.numbers.marks
        unsettled = "." if self.table.numbers.commas_separate else ""
        mark = min(marks) if len(marks) == 1 else unsettled
        if column.is_flag or _content(cells).translate(None, f"0123456789eE+-{mark}".encode()):
            return None
        with contextlib.suppress(pa.ArrowInvalid):
            pointed = pc.replace_substring(cells, ",", ".") if mark == "," else cells
            values = _view(pointed.cast(pa.float64()), np.float64)
            if (
                (0 if column.non_negative else -MAX_MAGNITUDE)
                <= values.min()
                <= values.max()
                <= MAX_MAGNITUDE
            ):
                return values
        return None


def _regular_cells(table: Table, text: str) -> tuple[np.ndarray, list[Any]] | None:
    """Arrow is many times quicker, but takes only rows of one width, and would pass over a stray quote."""
    header, line = table.header, re.compile(r"[^\r\n]*(\r\n?|\n|$)")
    start = next(itertools.islice(line.finditer(text), header.lines - 1, None)).end()
    body, delimiter = text[start:].encode(), re.escape(header.delimiter)
    cell = rf'("([^"]|"")*"|[^"{delimiter}\r\n]*)'
    if b'"' in body and not pc.match_substring_regex(body, rf"^({cell}[{delimiter}\r\n])*{cell}$").as_py():
        return None
    names = [str(place) for place in range(len(header.cells))]
    try:
        found = csv.read_csv(
            pa.BufferReader(body),
            csv.ReadOptions(column_names=names, use_threads=False),
            csv.ParseOptions(
                delimiter=header.delimiter, newlines_in_values=b'"' in body, ignore_empty_lines=False
            ),
            csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
        )
    except pa.ArrowInvalid:
        return None
    return header.row + 1 + np.arange(len(found)), [column.combine_chunks() for column in found.columns]


def _any_cells(table: Table) -> tuple[np.ndarray, list[Any]]:
    rows, source = list[int](), iter(table)
    columns = [[pa.array([], pa.string())] for _ in table.header.cells]
    while chunk := list(itertools.islice(source, _CHUNK)):
        numbers, cells = zip(*chunk)
        for fault in (each for each in cells if isinstance(each, UserError)):
            raise fault
        rows += numbers
        formats.check_rows(table.source, len(rows))
        for column, part in zip(columns, zip(*cells)):
            column.append(pa.array(part, pa.string()))
    return np.array(rows, dtype=np.int64), [pa.concat_arrays(parts) for parts in columns]


def _view(array: Any, kind: type) -> np.ndarray:
    """Arrow's own `to_numpy` imports pandas, which takes longer than reading a million rows."""
    return np.frombuffer(array.buffers()[1], kind, len(array)) if len(array) else np.empty(0, kind)


def _lengths(column: Any) -> np.ndarray:
    return _view(pc.binary_length(column), np.int32)


def _content(column: Any) -> bytes:
    """All its cells, end to end."""
    return column.buffers()[2][: int(_lengths(column).sum())].to_pybytes()
