"""The optimum of a finite problem, and a table of its best actions."""

from typing import NamedTuple

import numpy as np

from onlineco.compiler.faults import with_room
from onlineco.contract.task import Task
from onlineco.contract.variables import parts_of
from onlineco.core.rules import Values
from onlineco.exact.limits import Limits, Unsolvable
from onlineco.exact.model import Model
from onlineco.exact.sight import Hashing, hashed
from onlineco.exact.values import optimal_value
from onlineco.ops import Lanes


class Solution(NamedTuple):
    value: float
    states: int
    exceeds_observe: bool  # whether the policy tells situations apart that `observe` does not
    table: np.ndarray | None  # as `models.exact_table` reads it
    is_hashed: bool  # whether that has hashes in place of the situations


def solve(task: Task, limits: Limits, with_table: bool = True) -> Solution:
    if task.is_endless or task.lacks_arrivals:
        raise Unsolvable("its arrivals come from a table")
    model = with_room(lambda: Model(task, limits))
    changes, twins = _Changes(model), _Twins(model)

    def note(t: int, actions: np.ndarray) -> None:
        twins.note(actions)
        if with_table:
            changes.note(t, actions)

    value = optimal_value(model, note if with_table or len(twins.pairs[0]) else None)
    is_hashed, table = task.dynamics.has_varying_lists or bool(limits.wide.places), None
    if with_table:
        sight, keys = Hashing(model.sight), model.situations.states
        if is_hashed:
            keys = model.of_situations(lambda t, state, arrival: (sight.state(state), sight.arrival(arrival)))
        table = changes.table(keys)
    return Solution(value, model.states.count, model.sight.exceeds_observe or twins.differ, table, is_hashed)


class _Twins:
    """Arrivals in one state that look the same to a policy, and whether their best actions `differ`."""

    def __init__(self, model: Model) -> None:
        methods = model.dynamics.methods

        def look(t: Lanes, state: Values, arrival: Values) -> Values:
            observed, menu = methods.observe(t, state, arrival), methods.choices.menu(t, state, arrival)

            def add(option: Lanes, is_allowed: Lanes, so_far: Lanes) -> Lanes:
                return so_far + is_allowed * hashed((hashed((option + 1, *parts_of(observed(option)))),))

            return (menu.fold(add, hashed((menu.is_forced, state))) >> 12,)

        is_in_doubt = any(model.sight.known) and not model.sight.has_inputs
        (looks,) = np.zeros((1, 1)) if not is_in_doubt else model.of_situations(look)
        order = np.argsort(looks, kind="stable")
        (same,) = np.nonzero(np.diff(looks[order]) == 0)
        self.pairs, self.differ = (order[same], order[same + 1]), False

    def note(self, actions: np.ndarray) -> None:
        earlier, later = (x[self.pairs[1] < len(actions)] for x in self.pairs)
        self.differ = self.differ or bool((actions[earlier] != actions[later]).any())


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

    def table(self, keys: np.ndarray) -> np.ndarray:
        self._keep(np.arange(self.situations.count), 0)
        situations, steps, actions = np.hstack(self.found)
        columns = np.vstack([keys[:, situations], steps, actions])
        return np.ascontiguousarray(columns[:, np.lexsort(columns[-2::-1])].T)

    def _keep(self, situations: np.ndarray, step: int) -> None:
        assert self.later is not None
        self.count += len(situations)
        self.limits.hold(self.count, self.situations.width)
        self.found.append(np.stack([situations, np.full(len(situations), step), self.later[situations]]))
