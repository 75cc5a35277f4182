"""The parts that say what a problem makes of a table's rows, which have a column for each of its inputs."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from onlineco.adapter.hooks import Part, defines, part_of
from onlineco.contract.results import Account, PolicyView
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
        return bool(part_of(self.problem, "Inputs").input_names) and not defines(self.problem, "arrive")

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


class Ledger(Protocol):
    """What a policy at work keeps track of. `values` are an arrival's inputs, with NaN for an absent one."""

    state: dict[str, Any]  # plain JSON

    def decide(self, values: tuple[float, ...], uniform: float | None) -> Any:
        """Draws its action if there is a `uniform`. If it refuses the arrival, nothing changes."""

    def price(self, values: tuple[float, ...]) -> float:
        """The least value at which the arrival would be accepted now."""


class Endless(Part):
    """For an `EndlessProblem`, which is scored on one long replay. Times are in the inputs' `time_unit`."""

    def first_fault(self, rows: np.ndarray) -> tuple[int, str] | None:
        """A row that cannot be used, and why."""
        return None

    def moments(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """When each row arrives, and when it falls due. Held-out rows and blocks go by the latter."""
        raise NotImplementedError

    def shortest_block(self, rows: np.ndarray) -> float:
        """A stretch of time so long that what happens in one says little about the next."""
        raise NotImplementedError

    def ledger(self, learned: PolicyView) -> Ledger:
        """An empty one."""
        raise NotImplementedError

    def simple_decisions(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        """Each textbook rule's answer to each row, as a ledger would give it."""
        raise NotImplementedError

    def restrained(self) -> dict[str, Any]:
        """By name, this problem without a freedom that the textbook rules lack. The policy plays it too."""
        return {}

    def worth(self, rows: np.ndarray) -> np.ndarray:
        """What accepting each row earns."""
        raise NotImplementedError

    def freed_before(self, rows: np.ndarray) -> np.ndarray:
        """For each row, the later one before which it is cancelled, or else the number of rows."""
        return np.full(len(rows), len(rows))

    def account(self, rows: np.ndarray, answers: np.ndarray) -> Account:
        return Account(answers * self.worth(rows))

    def assumptions(self, rows: np.ndarray) -> list[str]:
        """What a replay of these rows takes for granted, in whole sentences."""
        return []


def _stacked(runs: Sequence[np.ndarray], n: int) -> np.ndarray:
    """[runs, n, columns]. A short run repeats its last row."""
    return np.stack([run[np.minimum(np.arange(n), len(run) - 1)] for run in runs])


def _perceived(inputs: Any, run: np.ndarray) -> np.ndarray:
    memory, arrivals = None, []
    for values in run.tolist():
        memory, arrival = inputs.perceive(memory, tuple(values))
        arrivals.append(tuple(arrival))
    return np.array(arrivals, dtype=np.float64)
