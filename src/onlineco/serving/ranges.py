"""Notices arrivals that lie far outside what a policy was trained on."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from onlineco import ops
from onlineco.compiler.interpreter import leaves
from onlineco.contract.parts import Inputs
from onlineco.contract.stepping import Stepper
from onlineco.contract.task import Task
from onlineco.core.rng import Key, Purpose, numpy_stream

log = logging.getLogger(__name__)

Ranges = Mapping[str, Sequence[float]]

_TAIL = 0.001  # left out at each end, so that one wild row does not widen a range
_SHARE = 0.01  # of a table's rows that must be far out for a warning
_EPISODES, _MOST_STEPS = 64, 500


def ranges_of(task: Task) -> dict[str, list[float]]:
    """Over the training rows, or else over simulated arrivals."""
    if task.rows is not None:
        columns = list(task.rows.T)
    elif not task.obstacle and task.inputs.names and task.inputs.are_the_arrival and task.n <= _MOST_STEPS:
        moments = Stepper(task).play(numpy_stream(Key(0, Purpose.SCORING), _EPISODES).words)
        columns = list(np.hstack([_entries(moment.step.arrival)[:, moment.alive] for moment in moments]))
    else:
        return {}
    return {
        name: [float(f"{end:.3g}") for end in np.quantile(1.0 * x, (_TAIL, 1 - _TAIL))]
        for name, x in task.inputs.watched(columns).items()
    }


def _entries(arrival: Any) -> np.ndarray:
    """[inputs, episodes]."""
    parts = (x.storage if isinstance(x, ops.Array) else [x] for x in leaves(arrival))
    return np.array([np.broadcast_to(x, _EPISODES) for part in parts for x in part])


class Watch:
    """Far outside is further from a range than the range is wide."""

    def __init__(self, inputs: Inputs, ranges: Ranges) -> None:
        self.inputs, self.ranges = inputs, ranges
        self.limits = {}
        for name, (low, high) in ranges.items():
            width = high - low or abs(high)
            self.limits[name] = low - width, high + width

    def look_at(self, values: Sequence[float]) -> None:
        """Warns once for each input."""
        if not self.limits:
            return
        for name, x in self.inputs.watched(values).items():
            least, most = self.limits.get(name, (x, x))
            if x < least or x > most:
                del self.limits[name]
                log.warning(self._warning(name, f"is {x:g},"))

    def warnings(self, rows: np.ndarray) -> list[str]:
        found = []
        for name, x in self.inputs.watched(list(rows.T)).items():
            if name in self.limits:
                (least, most), (low, high), middle = self.limits[name], self.ranges[name], np.median(x)
                if (far := ((x < least) | (x > most)).mean()) >= _SHARE:
                    found.append(self._warning(name, f"is, in {far:.0%} of the rows,"))
                elif not low - abs(low) / 2 <= middle <= high + abs(high) / 2:  # as after a change of unit
                    found.append(self._warning(name, f"is typically {middle:g},"))
        return found

    def _warning(self, name: str, what: str) -> str:
        low, high = self.ranges[name]
        return f"Warning: {name} {what} far outside the {low:g} to {high:g} that the policy was trained on."
