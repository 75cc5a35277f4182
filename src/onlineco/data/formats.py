"""Opens a file as the kind of table that its name says."""

import gzip
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from onlineco.core.errors import UserError
from onlineco.data import grid
from onlineco.data.lines import not_text

WORKBOOKS = (".xlsx", ".xlsm")
_PARQUET = (".parquet", ".pq")


def is_frame(data: Any) -> bool:
    return hasattr(data, "iloc") or hasattr(data, "__arrow_c_stream__")


def open_file(path: Path, encoding: str, sheet: str | None) -> grid.Grid:
    """Each reader is imported late, since `decide` needs none."""
    kind = path.suffix.casefold()
    if sheet is not None and kind not in WORKBOOKS:
        raise UserError(f"data.sheet is for a workbook, which {path} is not")
    try:
        grid.check_bytes(path, path.stat().st_size)
        if kind in WORKBOOKS:
            from onlineco.data.workbooks import Sheet

            return Sheet(path, sheet)
        if kind in _PARQUET:
            from onlineco.data.frames import Parquet

            return Parquet(path)
        from onlineco.data.texts import Text

        with _unpacked(path, kind) as file:
            grid.check_bytes(path, len(content := file.read(grid.MAX_BYTES + 1)))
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
