"""The optimum of a finite problem, and a table of its best actions."""

from typing import NamedTuple

import numpy as np

from onlineco.contract.task import Task
from onlineco.exact.limits import Limits, Unsolvable
from onlineco.exact.model import Model
from onlineco.exact.values import optimal_value


class Solution(NamedTuple):
    value: float
    states: int
    exceeds_observe: bool  # whether the policy looks at a part of the state that `observe` leaves out
    table: np.ndarray | None  # as `models.exact_table` reads it


def solve(task: Task, limits: Limits, with_table: bool = True) -> Solution:
    if task.endless or task.lacks_arrivals:
        raise Unsolvable("its arrivals come from a table")
    model = Model(task, limits)
    changes = _Changes(model) if with_table else None
    value = optimal_value(model, changes.note if changes else None)
    return Solution(
        value, model.states.count, model.sight.exceeds_observe, changes.table() if changes else None
    )


class _Changes:
    """A situation's best action changes at few steps, so only those are kept."""

    def __init__(self, model: Model) -> None:
        self.situations, self.limits = model.situations, model.limits
        self.later: np.ndarray | None = None  # the actions of the step after
        self.found: list[np.ndarray] = []  # each has a row of situations, one of steps and one of actions
        self.count = 0

    def note(self, t: int, actions: np.ndarray) -> None:
        if self.later is None:
            self.later = actions
        known = self.later[: len(actions)]
        self._keep(np.flatnonzero(known != actions), t + 1)
        known[:] = actions

    def table(self) -> np.ndarray:
        self._keep(np.arange(self.situations.count), 0)
        situations, steps, actions = np.hstack(self.found)
        columns = np.vstack([self.situations.states[:, situations], steps, actions])
        return np.ascontiguousarray(columns[:, np.lexsort(columns[-2::-1])].T)

    def _keep(self, situations: np.ndarray, step: int) -> None:
        assert self.later is not None
        self.count += len(situations)
        self.limits.hold(self.count, self.situations.width)
        self.found.append(np.stack([situations, np.full(len(situations), step), self.later[situations]]))
