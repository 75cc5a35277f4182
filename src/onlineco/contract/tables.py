"""The parts that say what a problem makes of a table's rows, which have a column for each of its inputs."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from onlineco.contract.members import Part, defines, part_of
from onlineco.core.rules import Values


class Unfitted(Part):
    """A plain problem learns nothing from the rows. They take the place of its `arrive`."""

    internal = ("is_fitted", "most_replayed", "rows", "stands_in", "arrivals")

    is_fitted = False
    most_replayed = 200_000  # rows that training may put through `arrivals`

    @property
    def rows(self) -> np.ndarray | None:
        """Those that the problem's own `arrive` draws on."""
        return None

    @property
    def stands_in(self) -> bool:
        """Whether the problem has inputs but no `arrive`, so that a table must stand in for that."""
        return bool(part_of(self.problem, "Inputs").names) and not defines(self.problem, "arrive")

    def with_rows(self, rows: np.ndarray, trained: bool = False) -> Any:
        """The problem on a table. For a policy that is `trained` already, the features must not change."""
        return self.problem

    def arrivals(self, runs: Sequence[np.ndarray]) -> tuple[np.ndarray, ...]:
        """Runs of up to n rows → each entry of an arrival, as [runs, n]."""
        inputs = part_of(self.problem, "Inputs")
        if not inputs.are_the_arrival:
            runs = [_perceived(inputs, run) for run in runs]
        return tuple(np.moveaxis(_stacked(runs, self.problem.n), -1, 0))

    def simple_totals(self, runs: Sequence[np.ndarray]) -> dict[str, np.ndarray]:
        """Each run's total for any baseline that `arrivals` would put at a loss, as by rounding."""
        return {}

    def read_runs(self, path: Path) -> tuple[Any, np.ndarray] | None:
        """For a file in a format of this problem's own: the problem at its n, and its runs as rows."""
        return None

    def remarks(
        self, windows: np.ndarray, totals: dict[str, np.ndarray], options: dict[str, np.ndarray]
    ) -> list[str]:
        """Notes on a replay, from each rule's totals and the option that it took at each [episode, step]."""
        return []


class Table(Unfitted):
    """For a `TableProblem`, whose `with_rows` fits its scales and baselines."""

    is_fitted = True
    most_replayed = 2**20

    @property
    def rows(self) -> np.ndarray | None:
        return self.problem.rows

    def with_rows(self, rows: np.ndarray, trained: bool = False) -> Any:
        raise NotImplementedError

    def replay(self, windows: np.ndarray) -> Values:
        """Runs of rows [episodes, n, columns] → each entry of an arrival, as [episodes, n]."""
        return tuple(np.moveaxis(windows, -1, 0))

    def arrivals(self, runs: Sequence[np.ndarray]) -> tuple[np.ndarray, ...]:
        return tuple(self.replay(_stacked(runs, self.problem.n)))


def _stacked(runs: Sequence[np.ndarray], n: int) -> np.ndarray:
    """[runs, n, columns]. A short run repeats its last row."""
    return np.stack([run[np.minimum(np.arange(n), len(run) - 1)] for run in runs])


def _perceived(inputs: Any, run: np.ndarray) -> np.ndarray:
    memory, arrivals = None, []
    for values in run.tolist():
        memory, arrival = inputs.perceive(memory, tuple(values))
        arrivals.append(tuple(arrival))
    return np.array(arrivals, dtype=np.float64)
