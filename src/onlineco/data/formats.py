"""Every kind of table as CSV text, so that one reader gives them all the same meaning."""

import csv
import gzip
import io
import zipfile
import zlib
from pathlib import Path
from typing import Any

from onlineco.core.errors import UserError

MAX_BYTES = 100_000_000
MAX_ROWS = 1_000_000
WORKBOOKS = (".xlsx", ".xlsm")
_PARQUET = (".parquet", ".pq")
_XML_PER_BYTE = 10  # a workbook's markup, against the CSV that it holds


def is_frame(data: Any) -> bool:
    return hasattr(data, "to_csv") or hasattr(data, "__arrow_c_stream__")


def frame_text(frame: Any) -> str:
    if not hasattr(frame, "to_csv"):
        import pyarrow as pa

        return _arrow_text(pa.table(frame))
    check_rows("the data frame", len(frame))
    return frame.to_csv(index=any(frame.index.names) or frame.index.dtype.kind == "M")


def file_text(path: Path, encoding: str, sheet: str | None) -> str:
    """The file's name says what kind it is."""
    kind = path.suffix.casefold()
    if sheet is not None and kind not in WORKBOOKS:
        raise UserError(f"data.sheet is for a workbook, which {path} is not")
    try:
        _check_bytes(path, path.stat().st_size)
        if kind in WORKBOOKS:
            return _workbook_text(path, sheet)
        if kind in _PARQUET:
            return _parquet_text(path)
        with gzip.open(path) if kind == ".gz" else path.open("rb") as file:
            _check_bytes(path, len(content := file.read(MAX_BYTES + 1)))
        return content.decode(encoding)
    except UnicodeError as error:
        raise not_text(str(path), error) from None
    except (OSError, EOFError, zlib.error, zipfile.BadZipFile) as error:
        raise UserError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from None


def not_text(source: str, error: UnicodeError) -> UserError:
    return UserError(
        f"{source} is not {getattr(error, 'encoding', 'such')} text; "
        "save it as CSV in UTF-8, or set data.encoding"
    )


def check_rows(source: object, count: int) -> None:
    if count > MAX_ROWS:
        raise UserError(f"{source} has more than {MAX_ROWS:,} rows, which is the limit")


def _check_bytes(path: Path, size: int) -> None:
    if size > MAX_BYTES:
        raise UserError(f"{path} holds more than {MAX_BYTES:,} bytes, which is the limit")


def _workbook_text(path: Path, sheet: str | None) -> str:
    from python_calamine import CalamineError, CalamineWorkbook

    with zipfile.ZipFile(path) as archive:
        _check_bytes(path, sum(part.file_size for part in archive.infolist()) // _XML_PER_BYTE)
    try:
        book = CalamineWorkbook.from_path(path)
        names = [sheet] if sheet in book.sheet_names else book.sheet_names
        filled = [x for x in map(book.get_sheet_by_name, names) if x.height]
    except CalamineError as error:
        raise UserError(f"cannot read {path}: {error}") from None
    if len(filled) > 1 or (sheet is not None and sheet not in names):
        raise UserError(f"{path} has the sheets {', '.join(map(repr, names))}; name one with data.sheet")
    rows = filled[0].to_python(skip_empty_area=False) if filled else []
    csv.writer(text := io.StringIO()).writerows(
        [int(x) if isinstance(x, float) and x.is_integer() else x for x in row] for row in rows
    )
    return text.getvalue()


def _parquet_text(path: Path) -> str:
    import pyarrow as pa
    from pyarrow import parquet

    try:
        with parquet.ParquetFile(path) as file:
            check_rows(path, file.metadata.num_rows)
            return _arrow_text(file.read())
    except pa.ArrowException as error:
        raise UserError(f"cannot read {path}: {error}") from None


def _arrow_text(table: Any) -> str:
    import pyarrow as pa
    from pyarrow.csv import write_csv

    # These have no spelling, and a duration would pass for a number. Their type's name stands in.
    unwritable = pa.types.is_nested, pa.types.is_duration, pa.types.is_binary, pa.types.is_large_binary
    for place, field in enumerate(table.schema):
        if any(test(field.type) for test in unwritable):
            table = table.set_column(place, field.name, pa.repeat(str(field.type), len(table)))
    write_csv(table, content := io.BytesIO())
    return content.getvalue().decode()
