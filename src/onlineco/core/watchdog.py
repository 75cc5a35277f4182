"""Stops a user's Python that does not end."""

import ctypes
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from onlineco.core.errors import UserError
from onlineco.core.user_code import blame

PATIENCE = 60.0  # seconds

_steps = [0]


class _Endless(BaseException):
    """No `except Exception` of the user's catches it."""


def note_progress() -> None:
    _steps[0] += 1


@contextmanager
def ending(name: str) -> Iterator[None]:
    """Within it, progress must be noted at least once in `PATIENCE`."""
    watched, is_over = ctypes.c_ulong(threading.get_ident()), threading.Event()

    def watch() -> None:
        steps = _steps[0]
        while not is_over.wait(PATIENCE):
            if steps == _steps[0]:
                ctypes.pythonapi.PyThreadState_SetAsyncExc(watched, ctypes.py_object(_Endless))
            steps = _steps[0]

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    except _Endless as stop:
        error = UserError(f"this did not end within {PATIENCE:g} seconds").with_traceback(stop.__traceback__)
        raise UserError(blame(error, name)) from None
    finally:
        is_over.set()
