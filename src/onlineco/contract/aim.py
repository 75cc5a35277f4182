"""What a policy is for, where that is not just the mean reward."""

import dataclasses
from collections.abc import Mapping
from numbers import Real
from typing import Any, NamedTuple

from onlineco.contract.problem import Problem
from onlineco.contract.target import Target
from onlineco.contract.task import Task
from onlineco.core.errors import UserError, check_number

_HIGHEST_DISCOUNT = 0.9999  # in the long run, where a score then takes 138,000 steps


class Aim(NamedTuple):
    target: float | None = None
    discount: float | None = None
    at_most: Mapping[str, float] | None = None

    def task(self, problem: Problem) -> Task:
        task = Task(problem, None, None, self._discount(Task(problem)), self._limits())
        if task.is_environment and task.limits:
            task = dataclasses.replace(task, problem=problem.measuring(task.limits))  # type: ignore[attr-defined]
        if self.target is None:
            return task
        check_number("target", self.target, -1e15, 1e15)
        if task.is_environment:
            raise UserError(
                "a policy for a target must see the total so far, which an environment does not show"
            )
        if task.is_endless or task.long_run:
            raise UserError(f"a target is for the total of an episode, and {task.name} has no episodes")
        return Task(Target(inner=problem, target=self.target, discount=task.discount), limits=task.limits)

    def problem_of(self, task: Task) -> Problem:
        """The one that `task` was given, as it has since been fitted on a table."""
        problem: Any = task.problem
        return problem if self.target is None else problem.inner

    def measure(self, task: Task) -> str:
        """What a value is: summary.json's `measure`."""
        if self.target is not None:
            return "chance"
        return "discounted total" if task.discount else "per step" if task.long_run else "total"

    def _discount(self, task: Task) -> float | None:
        if self.discount is None or self.discount == 1:
            return None
        highest = _HIGHEST_DISCOUNT if task.long_run else 1
        if not (isinstance(self.discount, Real) and 0 < self.discount <= highest):
            raise UserError(f"discount must be above 0 and at most {highest}, not {self.discount!r:.60}")
        if task.is_endless:
            raise UserError(f"{task.name} goes by its table's dates and not by steps, so it has no discount")
        return float(self.discount)

    def _limits(self) -> dict[str, float]:
        if not isinstance(self.at_most, Mapping | None):
            raise UserError('at_most must be a dictionary by the names of measures, as in {"lost": 0.25}')
        for name, limit in (self.at_most or {}).items():
            check_number(f"at_most.{name}", limit, -1e15, 1e15)
        return {name: float(limit) for name, limit in (self.at_most or {}).items()}
