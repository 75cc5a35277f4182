"""Arrow's many types as the four that a table needs: text, numbers, times and durations."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

_TEXTS = (pa.string(), pa.large_string(), pa.string_view(), pa.null())


def plain(column: Any) -> Any:
    """One array. Text is trimmed and has no nulls, and times count microseconds."""
    if types.is_dictionary(column.type):
        chunks = column.chunks if isinstance(column, pa.ChunkedArray) else [column]
        column = pa.chunked_array(
            [plain(x.dictionary).take(x.indices) for x in chunks] or [pa.array([], "string")]
        )
    column = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    kind = column.type
    if types.is_timestamp(kind) or types.is_date(kind):
        return column.cast(pa.timestamp("us", getattr(kind, "tz", None)), safe=False)
    if types.is_duration(kind):
        return column.cast(pa.duration("us"), safe=False)
    if types.is_integer(kind) or types.is_float64(kind):
        return column
    if types.is_floating(kind) or types.is_decimal(kind):  # by their digits, so that 0.1 stays 0.1
        return column.cast(pa.string()).cast(pa.float64())
    if not (kind in _TEXTS or types.is_boolean(kind) or types.is_time(kind)):
        column = pa.array([None if x is None else str(x) for x in column.to_pylist()], pa.string())
    return pc.utf8_trim_whitespace(as_text(column))


def as_text(column: Any) -> Any:
    text = column.cast(pa.string())
    return text.fill_null("") if text.null_count else text


def labels(column: Any) -> tuple[np.ndarray, list[str]]:
    """Each row's index among the column's distinct cells, and those in the order of their first rows."""
    encoded = as_text(column).dictionary_encode()
    return np.asarray(encoded.indices), encoded.dictionary.to_pylist()


def may_hold_dates(kind: Any) -> bool:
    kind = kind.value_type if types.is_dictionary(kind) else kind
    return kind in _TEXTS or types.is_timestamp(kind) or types.is_date(kind) or types.is_integer(kind)


def size(column: Any) -> int:
    """In bytes, once any text that repeats is spelt out."""
    if not (types.is_dictionary(column.type) and column.type.value_type in (pa.string(), pa.binary())):
        is_view = "string_view" in str(column.type)  # Polars' text, for which an older Arrow has no `nbytes`
        return int(column.get_total_buffer_size() if is_view else column.nbytes)
    chunks = column.chunks if isinstance(column, pa.ChunkedArray) else [column]
    return sum(pc.sum(pc.binary_length(x.dictionary).take(x.indices)).as_py() or 0 for x in chunks)


def is_empty(column: Any) -> np.ndarray:
    if types.is_string(column.type):
        return np.asarray(pc.binary_length(column)) == 0
    return np.asarray(column.is_null(nan_is_null=True))


def mentions(text: Any, pattern: str) -> np.ndarray:
    """Whether each cell does."""
    return np.asarray(pc.match_substring_regex(text, pattern))
