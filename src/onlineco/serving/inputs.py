"""Checks an arrival that a program hands to a policy."""

import math
from datetime import date
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np

from onlineco.contract.task import Task
from onlineco.core.errors import UserError
from onlineco.data.dates import DateReader
from onlineco.data.numbers import BadCell


class InputChecker:
    def __init__(self, task: Task, date_order: str | None) -> None:
        self.task, self.inputs, self.names = task, task.inputs, task.inputs.input_names
        self.flags, self.non_negative = task.flag_inputs, set(task.inputs.non_negative)
        self.dates = DateReader(date_order)

    def checked(self, values: tuple[Any, ...], named: dict[str, Any]) -> tuple[float, ...]:
        """In the order of `inputs`, with NaN for an optional one that is absent."""
        if named or len(values) != len(self.names) or not values:
            values = self._in_order(values, named)
        return tuple(map(self._number, self.names, values))

    def _in_order(self, values: tuple[Any, ...], named: dict[str, Any]) -> tuple[Any, ...]:
        names = self.names
        if not names and self.task.dynamics.arrival_kinds:  # an empty arrival needs no names
            raise UserError(f"{self.task.name} needs `inputs`, the names of an arrival's entries")
        pairs = list(zip(names, values))
        for name, value in named.items():
            if name not in names and isinstance(value, list | tuple | np.ndarray):  # size_1, size_2, ...
                pairs += [(f"{name}_{k + 1}", x) for k, x in enumerate(value)]
            else:
                pairs.append((name, value))
        given = dict.fromkeys(self.inputs.optional_inputs) | dict(pairs)
        if len(values) > len(names) or len(dict(pairs)) < len(pairs) or given.keys() != set(names):
            raise UserError(f"an arrival consists of {', '.join(names) or 'nothing'}")
        return tuple(given[name] for name in names)

    def _number(self, name: str, value: Any) -> float:
        if type(value) is not float:
            if value is None and name in self.inputs.optional_inputs:
                return math.nan
            if name in self.inputs.time_inputs and isinstance(value, str | date | np.datetime64):
                return self._time(name, str(value).strip())
        is_number = type(value) is float or isinstance(value, Real | Decimal | np.bool_)
        if not (is_number and math.isfinite(value)):
            raise UserError(f"{name} must be a finite number, not {value!r}")
        if value < 0 and name in self.non_negative:
            raise UserError(f"{name} must not be negative, but is {value!r}")
        if name in self.flags and value not in (0, 1):
            raise UserError(f"{name} must be true or false, not {value!r}")
        return float(value)

    def _time(self, name: str, text: str) -> float:
        try:
            self.dates.learn_order([text])
            return self.dates.seconds(text) / self.inputs.time_unit
        except BadCell as fault:
            raise UserError(f"{name} {fault}") from None
