"""Tables whose columns have types: Parquet files and data frames."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from onlineco.core.errors import UserError
from onlineco.data import arrays, dates, grid
from onlineco.data.grid import Block
from onlineco.data.headings import Header, header_among
from onlineco.data.labels import among_texts

_MOST_PEEKED = 200  # columns


class _Typed:
    source: str
    names: list[str]
    count: int

    def header(self, headings: Sequence[str]) -> Header:
        grid.check_rows(self.source, self.count)
        return header_among([self.names], self.source, headings)

    def block(self, header: Header, used: Collection[int]) -> Block:
        with _reading(self.source):
            others = [x for x in range(len(self.names))[:_MOST_PEEKED] if x not in used and self._tells(x)]
            columns = {x: self.column(x) for x in grid.with_others(used, others, self.count)}
            for place in used:
                grid.check_bytes(f"{self.source}'s column {self.names[place]!r}", arrays.size(columns[place]))
        kept = {
            place: x for place, x in columns.items() if arrays.size(x) <= grid.MAX_BYTES / 4 or place in used
        }
        return Block(2 + np.arange(self.count), kept)

    def column(self, place: int) -> Any:
        raise NotImplementedError

    def first_cell(self, place: int) -> Any:
        """As an array, or None if the column is not worth reading."""
        raise NotImplementedError

    def _tells(self, place: int) -> bool:
        """Whether it may hold the rows' dates or, as the first column, the word for a total."""
        first = self.first_cell(place) if self.count else None
        if first is None or not arrays.may_hold_dates(first.type):
            return False
        return place == 0 or dates.are_dates(arrays.as_text(arrays.plain(first)).to_pylist())


class Parquet(_Typed):
    def __init__(self, path: Path) -> None:
        from pyarrow import parquet

        self.source = str(path)
        with _reading(self.source):
            metadata = parquet.read_metadata(path)
            leaves = [metadata.schema.column(k).path for k in range(metadata.num_columns)]
            # As a dictionary, a long text that repeats is held once.
            self.file = parquet.ParquetFile(pa.BufferReader(path.read_bytes()), read_dictionary=leaves)
        self.schema, self.count, self.sizes = self.file.schema_arrow, metadata.num_rows, Counter[str]()
        self.names = self.schema.names
        for group in map(metadata.row_group, range(metadata.num_row_groups)):
            for chunk in map(group.column, range(group.num_columns)):
                self.sizes[chunk.path_in_schema] += chunk.total_uncompressed_size

    def column(self, place: int) -> Any:
        name = self.names[place]
        grid.check_bytes(f"{self.source}'s column {name!r}", self.sizes[name])
        return self.file.read([name]).column(0)

    def first_cell(self, place: int) -> Any:
        name = self.names[place]
        if not arrays.may_hold_dates(self.schema[place].type) or self.sizes[name] > grid.MAX_BYTES / 4:
            return None
        return next(self.file.iter_batches(1, columns=[name])).column(0)


class Pandas(_Typed):
    """An index counts as a column if it has a name that no column has, or holds dates."""

    def __init__(self, frame: Any, source: str) -> None:
        frame = frame.to_frame() if frame.ndim == 1 else frame
        levels = map(frame.index.get_level_values, range(frame.index.nlevels))
        self.series = [
            x.to_series() for x in levels if (x.name or x.dtype.kind == "M") and x.name not in frame
        ]
        self.series += [column for _, column in frame.items()]
        self.names = ["" if x.name is None else str(x.name) for x in self.series]
        self.source, self.count = source, len(frame)

    def column(self, place: int) -> Any:
        return _from_pandas(self.series[place])

    def first_cell(self, place: int) -> Any:
        return _from_pandas(self.series[place].iloc[:1])


class Arrow(_Typed):
    """Any frame with Arrow's interface, such as Polars' or DuckDB's."""

    def __init__(self, frame: Any, source: str) -> None:
        self.source, self.count, batches = source, 0, []
        with _reading(source):
            reader = pa.RecordBatchReader.from_stream(frame)
            for batch in reader:
                self.count += len(batch)
                grid.check_rows(source, self.count)
                batches.append(batch)
        self.table, self.names = pa.Table.from_batches(batches, reader.schema), reader.schema.names

    def column(self, place: int) -> Any:
        return self.table.column(place)

    def first_cell(self, place: int) -> Any:
        return self.table.column(place)[:1]


def open_frame(frame: Any, source: str) -> grid.Grid:
    return Pandas(frame, source) if hasattr(frame, "iloc") else Arrow(frame, source)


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
