"""Where results that can be recomputed are kept between runs. Losing them costs only time."""

import atexit
import contextlib
import functools
import hashlib
import json
import logging
import os
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from onlineco.core.errors import UserError
from onlineco.core.files import write_atomically

log = logging.getLogger(__name__)

_DIGEST_BYTES = 32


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
