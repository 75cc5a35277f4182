"""Older ways to call two of the built-in problems."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from onlineco.adapter.signatures import as_action
from onlineco.core.errors import SettingError
from onlineco.core.targets import is_ours


def also_for_all_options(method: Callable[..., Any]) -> Callable[..., Any]:
    """Called without an `option`, it gives a tuple with an entry for each."""

    @functools.wraps(method)
    def wrapped(problem: Any, t: Any, state: Any, arrival: Any, option: Any = None) -> Any:
        if option is None:
            return tuple(method(problem, t, state, arrival, each) for each in range(problem.options))
        return method(problem, t, state, arrival, option)

    return wrapped


def also_with_flags(step: Callable[..., Any]) -> Callable[..., Any]:
    """In place of `option`, it takes a tuple with a flag for each."""

    @functools.wraps(step)
    def wrapped(problem: Any, state: Any, arrival: Any, accept: Any = None, option: Any = None) -> Any:
        return step(problem, state, arrival, as_action(accept, problem.options) if option is None else option)

    return wrapped


def several_budgets_give(several: type) -> Any:
    """A `__new__` for the knapsacks, by which a list of budgets makes one of that class instead."""

    def new(kind: type, *arguments: Any, **fields: Any) -> Any:
        if not is_ours(kind.__module__) or not np.ndim(fields.get("budget", 0)):
            return object.__new__(kind)
        shared = {key: fields.pop(key) for key in ("n", "budget", "target", "rows") if key in fields}
        for key, value in fields.items():
            if value is not None and value != getattr(kind, key, None):
                raise SettingError(f"{key} is for a knapsack with one budget")
        return several(**shared)

    return new
