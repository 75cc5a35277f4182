"""A whole CSV file, as columns of text."""

import io
import itertools
from collections.abc import Collection, Iterator, Sequence

import numpy as np
import pyarrow as pa

from onlineco.core.errors import UserError
from onlineco.data import grid
from onlineco.data.grid import Block
from onlineco.data.headings import Header, find_header
from onlineco.data.lines import rows_of

_LINES_PER_ROW = 3  # at most, on average: some are blank, and a cell may have several
_CHUNK = 500  # rows at a time: more would keep the garbage collector busy


class Text:
    def __init__(self, text: str, source: str) -> None:
        self.text, self.source = text, source
        self.line_count = text.count("\n") + text.count("\r") - text.count("\r\n")
        grid.check_rows(source, self.line_count, _LINES_PER_ROW)

    def header(self, headings: Sequence[str]) -> Header:
        return find_header(self._lines(), self.source, headings)[0]

    def _lines(self) -> Iterator[str]:
        return io.StringIO(self.text, newline="")

    def block(self, header: Header, used: Collection[int]) -> Block:
        places = grid.with_others(used, range(len(header.cells)), self.line_count)
        source = rows_of(itertools.islice(self._lines(), header.lines, None), header, self.source)
        rows, parts = list[int](), {place: list[pa.Array]() for place in places}
        while chunk := list(itertools.islice(source, _CHUNK)):
            numbers, cells = zip(*chunk)
            for fault in (each for each in cells if isinstance(each, UserError)):
                raise fault
            rows += numbers
            grid.check_rows(self.source, len(rows))
            columns = list(zip(*cells))
            for place in places:
                parts[place].append(pa.array(columns[place], pa.string()))
        return Block(np.array(rows, np.int64), {x: pa.chunked_array(parts[x], pa.string()) for x in places})
