"""Writing that a crash cannot leave half done, and the cache of what can be computed again."""

import atexit
import contextlib
import csv
import errno
import functools
import glob
import hashlib
import io
import json
import logging
import os
import shutil
import tempfile
import threading
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from onlineco.core import clock
from onlineco.core.errors import UserError

_IF_MOUNTED = "; if it is mounted into a container by itself, mount its folder instead"
log = logging.getLogger(__name__)

_DIGEST_BYTES = 32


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


def csv_line(cells: Iterable[Any]) -> str:
    """Without its end. A spreadsheet takes no text in it, such as =1+1, for a formula."""
    safe = (f"'{x}" if isinstance(x, str) and x.lstrip().startswith(tuple("=+-@")) else x for x in cells)
    csv.writer(line := io.StringIO()).writerow(safe)  # which quotes both characters of its own line end
    return line.getvalue().removesuffix("\r\n")


def folder() -> Path:
    home = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    path = Path(os.path.expanduser(os.environ.get("ONLINECO_CACHE") or f"{home}/onlineco"))  # noqa: PTH111
    try:
        path.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path).close()
    except OSError as error:
        return _stand_in(path, error.strerror)
    return path


@functools.cache
def _stand_in(path: Path, reason: str) -> Path:
    log.warning(f"Warning: the cache {path} cannot be written ({reason}); set ONLINECO_CACHE to keep one.")
    temporary = tempfile.mkdtemp(prefix="onlineco-")
    atexit.register(shutil.rmtree, temporary, ignore_errors=True)
    return Path(temporary)


def kernel(identity: tuple[Any, ...], build: Callable[[], bytes]) -> bytes:
    """Machine code. Its file starts with its digest, since damaged code would crash the process."""
    path = folder() / f"kernel-{hashlib.sha256(repr(identity).encode()).hexdigest()[:24]}.bin"
    with contextlib.suppress(OSError):
        content = path.read_bytes()
        if hashlib.sha256(content[_DIGEST_BYTES:]).digest() == content[:_DIGEST_BYTES]:
            return content[_DIGEST_BYTES:]
    with clock.standing():
        code = build()
    with contextlib.suppress(UserError):
        write_atomically(path, hashlib.sha256(code).digest() + code)
    return code


def remember(name: str, inputs: bytes, compute: Callable[[], Any]) -> Any:
    """`compute()`'s result as JSON. Jobs that ask at the same time wait for the first."""
    from filelock import FileLock  # here, since most runs remember nothing

    path = folder() / f"{name}-{hashlib.sha256(inputs).hexdigest()[:24]}.json"
    with FileLock(path.with_suffix(".lock")):
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
            return json.loads(path.read_bytes())["result"]
        text = json.dumps({"result": compute()})
        with contextlib.suppress(UserError):
            write_atomically(path, text.encode())
        return json.loads(text)["result"]
