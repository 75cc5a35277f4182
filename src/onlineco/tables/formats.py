"""Opens a file as the kind of table that its name says, or a data frame, as Arrow's columns."""

import gzip
import io
import itertools
import math
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from onlineco.core.errors import UserError
from onlineco.tables import arrays
from onlineco.tables.grid import MAX_BYTES, Block, Grid, check_bytes, check_rows, with_others
from onlineco.tables.headings import Header, find_header, header_among, not_text, rows_of
from onlineco.tables.numbers import among_texts
from onlineco.tables.workbooks import Sheet

WORKBOOKS = (".xlsx", ".xlsm")
_PARQUET = (".parquet", ".pq")
_LINES_PER_ROW = 3  # at most, on average: some are blank, and a cell may have several
_CHUNK = 500  # rows at a time: more would keep the garbage collector busy


def open_file(path: Path, encoding: str, sheet: str | None) -> Grid:
    kind = path.suffix.casefold()
    if sheet is not None and kind not in WORKBOOKS:
        raise UserError(f"data.sheet is for a workbook, which {path} is not")
    try:
        check_bytes(path, path.stat().st_size)
        if kind in WORKBOOKS:
            return Sheet(path, sheet)
        if kind in _PARQUET:
            return open_parquet(path)
        with _unpacked(path, kind) as file:
            check_bytes(path, len(content := file.read(MAX_BYTES + 1)))
        return Text(content.decode(encoding), str(path))
    except UnicodeError as error:
        raise not_text(str(path), error) from None
    except (OSError, EOFError, zlib.error, zipfile.BadZipFile, RuntimeError) as error:
        raise UserError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from None


@contextmanager
def _unpacked(path: Path, kind: str) -> Iterator[IO[bytes] | gzip.GzipFile]:
    if kind != ".zip":
        with gzip.open(path) if kind == ".gz" else path.open("rb") as file:
            yield file
        return
    with zipfile.ZipFile(path) as archive:
        # macOS adds hidden files of its own.
        names = [x for x in archive.namelist() if not (x.endswith("/") or Path(x).name.startswith("."))]
        if len(names) != 1:
            raise UserError(f"{path} must hold one CSV file, but holds {len(names):,} files")
        with archive.open(names[0]) as member:
            yield member


class Typed(NamedTuple):
    source: str
    names: list[str]
    height: int
    column: Callable[[int], Any]  # by its place, or None if it is too large

    def header(self, headings: Sequence[str]) -> Header:
        check_rows(self.source, self.height)
        return header_among([self.names], self.source, headings)

    def block(self, header: Header, used: Collection[int]) -> Block:
        columns = {}
        for place in with_others(used, range(len(self.names)), self.height):
            with _reading(self.source):
                column = self.column(place)
            size = math.inf if column is None else arrays.size(column)
            if place in used:
                check_bytes(f"{self.source}'s column {self.names[place]!r}", size)
            if place in used or (size <= MAX_BYTES / 4 and arrays.may_hold_dates(column.type)):
                columns[place] = column
        return Block(2 + np.arange(self.height), columns)


def open_parquet(path: Path) -> Typed:
    with _reading(str(path)):
        metadata = parquet.read_metadata(path)
        leaves = [metadata.schema.column(k).path for k in range(metadata.num_columns)]
        # As a dictionary, a long text that repeats is held once.
        file = parquet.ParquetFile(pa.BufferReader(path.read_bytes()), read_dictionary=leaves)
    names, sizes = file.schema_arrow.names, Counter[str]()
    for group in map(metadata.row_group, range(metadata.num_row_groups)):
        for chunk in map(group.column, range(group.num_columns)):
            sizes[chunk.path_in_schema] += chunk.total_uncompressed_size

    def column(place: int) -> Any:
        return file.read([names[place]]).column(0) if sizes[names[place]] <= MAX_BYTES else None

    return Typed(str(path), names, metadata.num_rows, column)


def open_frame(frame: Any, source: str) -> Typed:
    """pandas' index counts as a column if it has a name that no column has, or holds dates."""
    if not hasattr(frame, "iloc"):  # it has Arrow's interface, as Polars' and DuckDB's do
        with _reading(source):
            reader, batches = pa.RecordBatchReader.from_stream(frame), []
            for batch in reader:
                batches.append(batch)
                check_rows(source, sum(map(len, batches)))
        table = pa.Table.from_batches(batches, reader.schema)
        return Typed(source, table.column_names, len(table), table.column)
    frame = frame.to_frame() if frame.ndim == 1 else frame
    levels = map(frame.index.get_level_values, range(frame.index.nlevels))
    series = [x.to_series() for x in levels if (x.name or x.dtype.kind == "M") and x.name not in frame]
    series += [column for _, column in frame.items()]
    names = ["" if x.name is None else str(x.name) for x in series]
    return Typed(source, names, len(frame), lambda place: _from_pandas(series[place]))


def _from_pandas(series: Any) -> Any:
    """A column of mixed kinds, or of one that only pandas knows, is taken as it prints."""
    try:
        found = pa.array(series, from_pandas=True)
        if not isinstance(found.type, pa.BaseExtensionType):
            return found
    except (pa.ArrowException, OverflowError, TypeError):
        pass
    return pa.array(
        ["" if is_missing else among_texts(x) for x, is_missing in zip(series, series.isna())], pa.string()
    )


@contextmanager
def _reading(source: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        raise UserError(f"cannot read {source}: {error}") from None


class Text:
    def __init__(self, text: str, source: str) -> None:
        self.text, self.source = text, source
        self.line_count = text.count("\n") + text.count("\r") - text.count("\r\n")
        check_rows(source, self.line_count, _LINES_PER_ROW)

    def header(self, headings: Sequence[str]) -> Header:
        return find_header(self._lines(), self.source, headings)[0]

    def _lines(self) -> Iterator[str]:
        return io.StringIO(self.text, newline="")

    def block(self, header: Header, used: Collection[int]) -> Block:
        places = with_others(used, range(len(header.cells)), self.line_count)
        source = rows_of(itertools.islice(self._lines(), header.lines, None), header, self.source)
        rows, parts = list[int](), {place: list[pa.Array]() for place in places}
        while chunk := list(itertools.islice(source, _CHUNK)):
            numbers, cells = zip(*chunk)
            for fault in (each for each in cells if isinstance(each, UserError)):
                raise fault
            rows += numbers
            check_rows(self.source, len(rows))
            columns = list(zip(*cells))
            for place in places:
                parts[place].append(pa.array(columns[place], pa.string()))
        return Block(np.array(rows, np.int64), {x: pa.chunked_array(parts[x], pa.string()) for x in places})
