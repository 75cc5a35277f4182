"""Checks an arrival that a program hands to a policy."""

import math
from collections.abc import Collection
from datetime import date
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np

from onlineco.contract.problem import Problem
from onlineco.core.errors import UserError
from onlineco.data.dates import DateReader
from onlineco.data.numbers import BadCell


class Inputs:
    def __init__(self, problem: Problem, flags: Collection[str], date_order: str | None) -> None:
        self.problem, self.names, self.flags = problem, problem.input_names, flags
        self.non_negative, self.dates = set(problem.non_negative), DateReader(date_order)

    def checked(self, values: tuple[Any, ...], named: dict[str, Any]) -> tuple[float, ...]:
        """In the order of `inputs`, with NaN for an optional one that is absent."""
        if named or len(values) != len(self.names) or not values:
            values = self._in_order(values, named)
        return tuple(map(self._number, self.names, values))

    def _in_order(self, values: tuple[Any, ...], named: dict[str, Any]) -> tuple[Any, ...]:
        if not (names := self.names):
            raise UserError(
                f"{type(self.problem).__name__} needs `inputs`, the names of an arrival's entries"
            )
        pairs = list(zip(names, values))
        for name, value in named.items():
            is_list = name not in names and isinstance(
                value, list | tuple | np.ndarray
            )  # size_1, size_2, ...
            pairs += [(f"{name}_{k + 1}", x) for k, x in enumerate(value)] if is_list else [(name, value)]
        given = dict.fromkeys(self.problem.optional_inputs) | dict(pairs)
        if len(values) > len(names) or len(dict(pairs)) < len(pairs) or given.keys() != set(names):
            raise UserError(f"an arrival consists of {', '.join(names)}")
        return tuple(given[name] for name in names)

    def _number(self, name: str, value: Any) -> float:
        if type(value) is not float:
            if value is None and name in self.problem.optional_inputs:
                return math.nan
            if name in self.problem.time_inputs and isinstance(value, str | date | np.datetime64):
                return self._time(name, str(value).strip())
        if not (type(value) is float or isinstance(value, Real | Decimal | np.bool_)) or not math.isfinite(
            value
        ):
            raise UserError(f"{name} must be a finite number, not {value!r}")
        if value < 0 and name in self.non_negative:
            raise UserError(f"{name} must not be negative, but is {value!r}")
        if name in self.flags and value not in (0, 1):
            raise UserError(f"{name} must be true or false, not {value!r}")
        return float(value)

    def _time(self, name: str, text: str) -> float:
        try:
            self.dates.learn_order([text])
            return self.dates.seconds(text) / self.problem.time_unit
        except BadCell as fault:
            raise UserError(f"{name} {fault}") from None
