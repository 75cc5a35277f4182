"""Checks an arrival that a program hands to a policy."""

import logging
import math
from collections.abc import Mapping
from datetime import date, datetime, timedelta
from decimal import Decimal
from enum import Enum
from numbers import Real
from typing import Any

import numpy as np

from onlineco.contract.task import Task
from onlineco.core.errors import UserError
from onlineco.tables import dates
from onlineco.tables.numbers import BadCell, as_label
from onlineco.tables.reading import END, LATER, LENGTH, Novelty, Reading

log = logging.getLogger(__name__)


class InputChecker:
    """It holds them to the `reading` of the training table. `data` has the `data.*` settings."""

    def __init__(self, task: Task, reading: Reading | None, data: Mapping[str, Any]) -> None:
        self.task, self.inputs, self.names = task, task.inputs, task.inputs.names
        self.flags, self.non_negative = task.flag_inputs, set(task.inputs.non_negative)
        self.reading = reading or Reading()
        self.times, self.length = self.inputs.time_inputs, self.inputs.calendar and LENGTH
        self.labels, self.unseen = task.labels.names, LATER if self.inputs.calendar else ()
        self.plain = set(self.names) - {*self.flags, *self.times, *self.labels}
        self.optional = set(self.inputs.optional_inputs) - set(self.reading.inputs)
        self.dates = dates.DateReader([data["dates"]] if data.get("dates") else self.reading.dates)
        self.clock = self.reading.clock(self.inputs, data.get("zone"))
        self.given_labels, self.novelty = dict[str, str](), Novelty(self.reading)

    def look_at_labels(self) -> None:
        """Those of the last arrival."""
        for warning in self.novelty.warnings(self.given_labels.items()):
            log.warning(warning)

    @property
    def settled(self) -> Any:
        """What the arrivals so far have shown about their times."""
        return self.dates.orders, self.clock.setting

    @settled.setter
    def settled(self, earlier: Any) -> None:
        self.dates.orders, self.clock.setting = earlier

    def checked(self, values: tuple[Any, ...], named: dict[str, Any]) -> tuple[float, ...]:
        """In the order of `inputs`, with NaN for an optional one that is absent."""
        for name in self.unseen:  # so that a log's row can be given whole
            named.pop(name, None)
        end = named.pop(END, None) if self.length else None
        if end is not None:
            if named.get(str(self.length)) is not None:
                raise UserError(f"give {self.length} or {END}, but not both")
            named[str(self.length)] = 0.0
        if not values and named and tuple(named) == self.names:
            values = tuple(named.values())
        elif named or len(values) != len(self.names) or not values:
            values = self._in_order(values, named)
        if self.length:
            return self._with_length(list(values), self.names.index(self.length), end)
        return tuple(map(self._number, self.names, values))

    def _with_length(self, values: list[Any], place: int, end: Any) -> tuple[float, ...]:
        """Which may be a duration, or be given by the `end`."""
        seconds = _in_seconds(str(self.length), values[place])
        if seconds is not None:
            values[place] = seconds
        numbers = list(map(self._number, self.names, values))
        if end is not None or seconds is not None:
            start = self.inputs.calendar.start_of(numbers)
            stop = self.time(END, end) if seconds is None else start + seconds / self.inputs.time_unit
            if stop < start:
                raise UserError(f"{END} lies before the start")
            numbers[place] = float(self.inputs.calendar.length_between(start, stop))
        return tuple(numbers)

    def _in_order(self, values: tuple[Any, ...], named: dict[str, Any]) -> tuple[Any, ...]:
        names = self.names
        if not names and self.task.arrival_kinds:  # an empty arrival needs no names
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
        if type(value) is float and 0 <= value < math.inf and name in self.plain:  # most are
            return value
        if name in self.labels:
            value = value.name if isinstance(value, Enum) else value
            self.given_labels[name] = label = as_label(value)
            return self.task.labels.number(name, "" if value is None else str(value).strip(), label)
        if value is None and name in self.inputs.optional_inputs:
            if name not in self.optional:
                raise UserError(f"an arrival needs {name}, as in training")
            return math.nan
        return self.time(name, value) if name in self.times else self._amount(name, value)

    def _amount(self, name: str, value: Any) -> float:
        is_number = type(value) is float or isinstance(value, Real | Decimal | np.bool_)
        if not (is_number and math.isfinite(value)):
            raise UserError(f"{name} must be a finite number, not {value!r}")
        if value < 0 and name in self.non_negative:
            raise UserError(f"{name} must not be negative, but is {value!r}")
        if name in self.flags and value not in (0, 1):
            raise UserError(f"{name} must be true or false, not {value!r}")
        return float(value)

    def time(self, name: str, value: Any) -> float:
        try:
            if not isinstance(value, str | date | np.datetime64):
                number = self._amount(name, value)
                self.reading.check_times(are_dates=False)
                return number
            if type(value) is not datetime:
                self.dates.learn_order([text := str(value).strip()])
                value = self.dates.moment(text)
            self.reading.check_times(are_dates=True)
            return self.clock.seconds(value) / self.inputs.time_unit
        except BadCell as fault:
            raise UserError(f"{name} {fault}") from None


def _in_seconds(name: str, value: Any) -> float | None:
    """If it is a duration."""
    if isinstance(value, np.timedelta64):
        return float(value / np.timedelta64(1, "s"))
    try:
        value = dates.duration(value.strip()) if isinstance(value, str) and ":" in value else value
    except BadCell as fault:
        raise UserError(f"{name} {fault}") from None
    return value.total_seconds() if isinstance(value, timedelta) else None
