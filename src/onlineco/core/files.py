"""Writing that a crash or a full disk cannot leave half done."""

import contextlib
import glob
import os
import shutil
import threading
from pathlib import Path

from onlineco.core.errors import UserError


def write_atomically(path: Path, content: bytes) -> None:
    """A link still leads to the file afterwards, and the file keeps its permissions."""
    target = Path(os.path.realpath(path))
    partial = target.with_name(f".{target.name}.{os.getpid()}-{threading.get_ident()}.partial")
    try:
        with partial.open("wb") as file:
            if target.exists():
                shutil.copymode(target, partial)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
        _sync_folder(target.parent)
    except OSError as error:
        raise UserError(f"cannot write {path}: {error.strerror}. Any earlier version is intact") from None
    finally:
        partial.unlink(missing_ok=True)


def _sync_folder(folder: Path) -> None:
    """Or a power cut could undo the renaming. Not every system can do it."""
    with contextlib.suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def remove_partial_copies(path: Path) -> None:
    """Those that a kill left behind. Only for whoever holds the file's lock."""
    for partial in path.parent.glob(f".{glob.escape(path.name)}.*.partial"):
        partial.unlink()
