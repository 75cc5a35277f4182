"""Numba's decorator, with a cache on disk that may be damaged or impossible to write."""

import contextlib
from collections.abc import Callable
from typing import Any

import numba
from numba.core import caching


class _ForgivingCache(caching.FunctionCache):
    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            return super().load_overload(signature, context)
        except Exception:  # unpickling a damaged entry can raise anything
            with contextlib.suppress(OSError):
                self.flush()
            return None

    def save_overload(self, signature: Any, result: Any) -> None:
        with contextlib.suppress(OSError):
            super().save_overload(signature, result)


def njit(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    def decorate(function: Callable[..., Any]) -> Any:
        compiled = numba.njit(**options)(function)
        with contextlib.suppress(RuntimeError):  # no folder can be written
            compiled._cache = _ForgivingCache(function)
        return compiled

    return decorate
