"""A whole CSV file, as Arrow's columns of text."""

import itertools
import re
from collections.abc import Collection, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from onlineco.core.errors import UserError
from onlineco.data import grid
from onlineco.data.grid import Block
from onlineco.data.headings import Header, find_header
from onlineco.data.lines import rows_of

_LINE = re.compile(r"[^\r\n]*(\r\n?|\n)|[^\r\n]+")
_LINES_PER_ROW = 3  # at most, on average: some are blank, and a cell may have several
_LONG_LINE = 1_000_000
_CHUNK = 500  # rows at a time: more would keep the garbage collector busy


class Text:
    def __init__(self, text: str, source: str) -> None:
        self.text, self.source = text, source
        self.line_count = text.count("\n") + text.count("\r") - text.count("\r\n")
        grid.check_rows(source, self.line_count, _LINES_PER_ROW)
        for start in range(0, len(text) - _LONG_LINE, _LONG_LINE):
            if all(text.find(mark, start, start + _LONG_LINE) < 0 for mark in "\r\n"):
                raise UserError(f"{source} has a line of over {_LONG_LINE:,} characters, which is too long")

    def header(self, headings: Sequence[str]) -> Header:
        return find_header(self._lines(), self.source, headings)[0]

    def block(self, header: Header, used: Collection[int]) -> Block:
        places = grid.with_others(used, range(len(header.cells)), self.line_count)
        return self._regular(header, places) or self._irregular(header, places)

    def _lines(self) -> Iterator[str]:
        return (line.group() for line in _LINE.finditer(self.text))

    def _regular(self, header: Header, places: list[int]) -> Block | None:
        """Arrow is far quicker, but takes only rows of one width, and would pass over a stray quote."""
        start = sum(map(len, itertools.islice(self._lines(), header.lines)))
        body, delimiter = self.text[start:].encode(), re.escape(header.delimiter)
        cell = rf'("([^"]|"")*"|[^"{delimiter}\r\n]*)'
        if (
            b'"' in body
            and not pc.match_substring_regex(body, rf"^({cell}[{delimiter}\r\n])*{cell}$").as_py()
        ):
            return None
        names = [str(place) for place in places]
        try:
            found = csv.read_csv(
                pa.BufferReader(body),
                csv.ReadOptions(column_names=list(map(str, range(len(header.cells)))), use_threads=False),
                csv.ParseOptions(
                    delimiter=header.delimiter, newlines_in_values=b'"' in body, ignore_empty_lines=False
                ),
                csv.ConvertOptions(
                    column_types=dict.fromkeys(names, pa.string()), include_columns=names, check_utf8=False
                ),
            )
        except pa.ArrowInvalid:
            return None
        return Block(header.row + 1 + np.arange(len(found)), dict(zip(places, found.columns)))

    def _irregular(self, header: Header, places: list[int]) -> Block:
        source = rows_of(itertools.islice(self._lines(), header.lines, None), header, self.source)
        rows, parts = list[int](), {place: list[pa.Array]() for place in places}
        while chunk := list(itertools.islice(source, _CHUNK)):
            numbers, cells = zip(*chunk)
            for fault in (each for each in cells if isinstance(each, UserError)):
                raise fault
            rows += numbers
            grid.check_rows(self.source, len(rows))
            for place in places:
                parts[place].append(pa.array([row[place] for row in cells], pa.string()))
        columns = {place: pa.chunked_array(parts[place], pa.string()) for place in places}
        return Block(np.array(rows, dtype=np.int64), columns)
