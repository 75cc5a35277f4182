"""Numba's decorators, with a cache on disk that may be damaged or impossible to write."""

import contextlib
from collections.abc import Callable
from typing import Any

import numba
from numba.core import caching, ccallback, sigutils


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


def _cached(compiled: Any, function: Callable[..., Any]) -> Any:
    with contextlib.suppress(RuntimeError):  # no folder can be written
        compiled._cache = _ForgivingCache(function)
    return compiled


def njit(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    return lambda function: _cached(numba.njit(**options)(function), function)


def cfunc(signature: Any) -> Callable[[Callable[..., Any]], Any]:
    def decorate(function: Callable[..., Any]) -> Any:
        compiled = _cached(
            ccallback.CFunc(function, sigutils.normalize_signature(signature), {}, {}), function
        )
        compiled.compile()
        return compiled

    return decorate
