"""Holds what a caller reports or assigns against what the problem's own code could have come to.

The truth may lie beyond a model's range, as after a record demand, so that only brings a warning.
"""

import logging
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from onlineco.compiler.ranges import Range
from onlineco.contract.bounds import Bounds, bounds_at_work
from onlineco.contract.task import Task
from onlineco.core.errors import UserError

log = logging.getLogger(__name__)


class Possible:
    def __init__(self, task: Task) -> None:
        self.task, self.warned = task, set[str]()

    def check_outcomes(self, outcomes: Mapping[str, Any]) -> None:
        for name, value in outcomes.items():
            self._check(name, value, self._bounds.outcomes[name])

    def check_state(self, values: list[Any]) -> None:
        """Unless the problem checks its states itself."""
        if not self.task.holdings.has_own("checked"):
            for value, limits in zip(values, self._bounds.state):
                for end in (np.min(value), np.max(value)):
                    self._check("an entry of the state", end, limits)

    def _check(self, name: str, value: float, limits: Range) -> None:
        low, high = limits
        if value < 0 <= low:
            raise UserError(f"{name} is {value:g}, but in {self.task.name} it is never negative")
        if not low <= value <= high and name not in self.warned:
            self.warned.add(name)
            log.warning(
                f"Warning: {name} is {value:g}, but in {self.task.name} it lies from {low:g} to {high:g}."
            )

    @cached_property
    def _bounds(self) -> Bounds:
        return bounds_at_work(self.task)
