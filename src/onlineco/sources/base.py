"""What every source of arrivals does."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from onlineco.contract.feeds import Feed
from onlineco.contract.task import Task
from onlineco.core.errors import UserError
from onlineco.data.rows import Rows
from onlineco.data.source import DataSource
from onlineco.serving.lineup import Lineup


class Timeline(NamedTuple):
    """What happened at each of some times. Dates are in seconds since 1970."""

    unit: str
    times: np.ndarray
    offered: np.ndarray
    accepted: np.ndarray
    earned: Mapping[str, np.ndarray]  # by rule
    full: np.ndarray | None = None  # refused for want of room, where that is told apart


class Replayed(NamedTuple):
    """What each rule earned on a table's rows, in their order."""

    description: str
    totals: dict[str, np.ndarray]  # by rule: of each run, or of each block of the one run
    are_blocks: bool
    hindsight: list[float]  # of each run that has one
    notes: list[str]
    timeline: Timeline
    figures: dict[str, dict[str, float]] | None = None  # by rule
    assumptions: list[str] | None = None
    measures: dict[str, dict[str, np.ndarray]] | None = None  # by rule, and then by name


@dataclass(frozen=True)
class Source:
    task: Task
    settings: DataSource
    rows: Rows

    @classmethod
    def read(cls, task: Task, settings: DataSource, frame: Any, to_split: bool) -> Self:
        raise NotImplementedError

    def split(self) -> tuple[Self, Self]:
        """The rows to train on, and those that `data.holdout` holds out."""
        settings, is_held, least = self.settings, self._held_out(), self.fewest_rows
        count, held = len(is_held), int(is_held.sum())
        if count - held < least or (settings.holdout != 0 and held < least):
            purpose = f"on env.n={least} and hold out a run of that length" if least > 1 else "and to score"
            raise UserError(
                f"{settings.file} has {count:,} rows, of which data.holdout={settings.holdout} holds out "
                f"{held:,}: too few to train {purpose}; change the setting (0 holds out nothing)"
            )
        return replace(self, rows=self.rows.taking(~is_held)), replace(self, rows=self.rows.taking(is_held))

    def fed(self, trained: bool = False) -> Task:
        """The problem with its arrivals from these rows. A `trained` policy's features must not change."""
        return fed(self.task, self.rows.values, self.rows.edges, self.settings.episodes, trained)

    def replay(self, lineup: Lineup, fitted: Task) -> Replayed:
        """Play the lineup and the textbook rules, whose parameters are those of `fitted`."""
        raise NotImplementedError

    @property
    def fewest_rows(self) -> int:
        """That can be trained or scored on."""
        return 1

    def _held_out(self) -> np.ndarray:
        """A flag for each row."""
        raise NotImplementedError


def fed(task: Task, rows: np.ndarray, edges: np.ndarray | None, episodes: str | None, trained: bool) -> Task:
    """Unless `episodes` or groups say otherwise, a problem that is fitted on rows draws on them itself."""
    fitted = task.table.with_rows(rows, trained)
    if edges is not None:
        check_groups(task, edges)
        return replace(task, problem=fitted, feed=Feed(rows, "groups", edges, fitted.n))
    if episodes is None and task.table.is_fitted:
        return replace(task, problem=fitted, feed=None)
    return replace(task, problem=fitted, feed=Feed(rows, episodes or "rows", None, fitted.n))


def check_groups(task: Task, edges: np.ndarray) -> None:
    if (longest := np.diff(edges).max()) > task.n:
        raise UserError(
            f"the longest group has {longest:,} rows, so env.n must be at least that, not {task.n}"
        )
