"""The clock of `seconds`. It stands while machine code is built, so a first run learns as much as any."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

_stood = [0.0]


def now() -> float:
    return time.perf_counter() - _stood[0]


@contextmanager
def standing() -> Iterator[None]:
    before = now()
    try:
        yield
    finally:
        _stood[0] = time.perf_counter() - before
