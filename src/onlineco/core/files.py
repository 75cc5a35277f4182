"""Writing that a crash or a full disk cannot leave half done."""

import glob
import os
from pathlib import Path

from onlineco.core.errors import UserError


def write_atomically(path: Path, content: bytes) -> None:
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise UserError(f"cannot write {path}: {error.strerror}. Any earlier version is intact") from None
    finally:
        partial.unlink(missing_ok=True)


def remove_partial_copies(path: Path) -> None:
    """Those that a kill left behind. Only for whoever holds the file's lock."""
    for partial in path.parent.glob(f".{glob.escape(path.name)}.*.partial"):
        partial.unlink()
