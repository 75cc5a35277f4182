"""From states to situations, which are states with their arrivals."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from onlineco.exact.numbering import Numbering
from onlineco.exact.outcomes import Outcomes
from onlineco.exact.rows import Growing, matrix, stacked


class Dependent:
    """Arrivals whose chances depend on the state."""

    def __init__(self, outcomes: Outcomes, situations: Numbering) -> None:
        self.outcomes, self.situations, self.reads_time = outcomes, situations, outcomes.reads_time
        self.rows = Growing(self._rows, self.reads_time)

    def chances(self, steps: int) -> list[Any]:
        """For each step, a matrix [states, situations]."""
        return self.rows.joined(lambda blocks: stacked(blocks, self.situations.count), steps)

    def _rows(self, t: int, states: np.ndarray) -> Iterator[Any]:
        start = 0
        for chunk in self.outcomes(t, states):
            situations = np.vstack([states[:, start + chunk.cases], chunk.results["arrival"]])
            yield matrix(chunk, self.situations.number(situations), self.situations.count)
            start += chunk.length


class _Alike(NamedTuple):
    """A matrix [states, situations] in which every row has the same chances."""

    columns: np.ndarray  # [states, arrivals]
    chances: np.ndarray  # [arrivals]

    @property
    def nnz(self) -> int:
        return self.columns.size

    def __matmul__(self, values: np.ndarray) -> np.ndarray:
        return values[self.columns[:, : len(self.chances)]] @ self.chances


class Independent:
    """Arrivals that are the same in every state. Each state is paired with all that can come at any step."""

    reads_time = False

    def __init__(self, outcomes: Outcomes, situations: Numbering, state_size: int, steps: int) -> None:
        self.situations, self.rows = situations, Growing(self._rows, reads_time=False)
        self.arrivals, self._chances = Numbering(situations.width - state_size, outcomes.limits), []
        times = np.arange(steps if outcomes.reads_time else 1)
        for chunk in outcomes(times, np.zeros((state_size, len(times)))):
            numbers = self.arrivals.number(chunk.results["arrival"])
            self._chances.extend(matrix(chunk, numbers, self.arrivals.count).toarray())

    def chances(self, steps: int) -> list[Any]:
        (columns,) = self.rows.joined(np.vstack, 1)
        return [_Alike(columns, chances) for chances in self._chances] * (steps // len(self._chances))

    def _rows(self, t: int, states: np.ndarray) -> Iterator[np.ndarray]:
        count, situations = states.shape[1], self.situations
        situations.limits.hold(situations.count + count * self.arrivals.count, situations.width)
        pairs = np.vstack([states.repeat(self.arrivals.count, axis=1), np.tile(self.arrivals.states, count)])
        yield situations.append(pairs).reshape(count, -1)
