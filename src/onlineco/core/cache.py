"""Where results that can be recomputed are kept between runs."""

import hashlib
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from filelock import FileLock

from onlineco.core.files import write_atomically


def folder() -> Path:
    home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    path = Path(os.environ.get("ONLINECO_CACHE") or Path(home) / "onlineco")
    path.mkdir(parents=True, exist_ok=True)
    return path


def remember(name: str, inputs: bytes, compute: Callable[[], Any]) -> Any:
    """`compute()`'s result as JSON. Jobs that ask at the same time wait for the first."""
    path = folder() / f"{name}-{hashlib.sha256(inputs).hexdigest()[:24]}.json"
    with FileLock(path.with_suffix(".lock")):
        if not path.exists():
            write_atomically(path, json.dumps(compute()).encode())
        return json.loads(path.read_bytes())
