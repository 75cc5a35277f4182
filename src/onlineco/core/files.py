"""Writing that a crash or a full disk cannot leave half done."""

import contextlib
import errno
import glob
import os
import shutil
import threading
from pathlib import Path

from onlineco.core.errors import UserError

_IF_MOUNTED = "; if it is mounted into a container by itself, mount its folder instead"


def write_atomically(path: Path, content: bytes) -> None:
    """A link still leads to the file afterwards, and the file keeps its permissions and its owner."""
    target = Path(os.path.realpath(path))
    if target.exists() and not (target.is_file() or target.is_dir()):
        raise UserError(f"cannot write {path}: it is a pipe or a device, and not a file")
    partial = target.with_name(f".{target.name}.{os.getpid()}-{threading.get_ident()}.partial")
    try:
        with partial.open("wb") as file:
            if target.exists():
                copy_access(target, partial)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
        _sync_folder(target.parent)
    except OSError as error:
        advice = _IF_MOUNTED if error.errno == errno.EBUSY else ""
        raise UserError(
            f"cannot write {path}: {error.strerror}{advice}. Any earlier version is intact"
        ) from None
    finally:
        with contextlib.suppress(OSError):  # on a read-only mount, even for a file that is not there
            partial.unlink()


def copy_access(source: Path, target: Path) -> None:
    """The permissions and, as far as this process may hand those out, the group and the owner."""
    status = source.stat()
    for owner, group in ((-1, status.st_gid), (status.st_uid, -1)):
        with contextlib.suppress(PermissionError, AttributeError):  # Windows has no owners
            os.chown(target, owner, group)
    shutil.copymode(source, target)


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
