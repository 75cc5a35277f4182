"""A table as the source of a problem's arrivals: it is read, split, fed to training, and replayed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from onlineco.compiler.engine import NamedKernel, NamedProgram
from onlineco.compiler.numba_engine import NumbaEngine
from onlineco.contract.feeds import Feed
from onlineco.contract.parts import Bound
from onlineco.contract.task import Player, Task
from onlineco.core.errors import UserError
from onlineco.core.rng import Key, Purpose
from onlineco.evaluation.episodes import Replay, measures_in
from onlineco.evaluation.lineup import Lineup
from onlineco.tables.reading import Rows
from onlineco.tables.source import DataSource

MAX_HINDSIGHT_RUNS = 2000
_FULL_EFFORTS = 50  # that all the runs share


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


class Runs(Source):
    @classmethod
    def read(cls, task: Task, settings: DataSource, frame: Any, to_split: bool) -> Self:
        from onlineco.tables.arrivals import read_arrivals  # here, since Arrow is slow to import

        rows = read_arrivals(settings, task, frame, needs_times=to_split and settings.holds_out_by_date)
        if rows.edges is not None:  # a held-out group too must be refused before training
            check_groups(task, rows.edges)
        return cls(task, settings, rows)

    @property
    def fewest_rows(self) -> int:
        return self.task.n if self.rows.groups is None else 1

    def replay(self, lineup: Lineup, fitted: Task) -> Replayed:
        task, values, are_groups = fitted.unfed(), self.rows.values, self.rows.groups is not None
        edges = np.arange(0, len(values) + 1, task.n) if self.rows.edges is None else self.rows.edges
        runs, lengths = np.split(values, edges[1:])[:-1], np.diff(edges)
        arrivals, totals, actions, measures = task.table.arrivals(runs), {}, {}, {}
        for name, player in lineup.players(task).items():
            totals[name], actions[name], measures[name] = replay(player, arrivals, lengths)
        if not task.discount:
            totals |= {name: x for name, x in task.table.simple_totals(runs).items() if name in totals}

        has_remarks = lineup.learned and (lengths == task.n).all()  # they speak of the learned policy
        notes = task.table.remarks(np.stack(runs), totals, actions) if has_remarks else []
        hindsight, on_hindsight = _hindsight(task, runs)
        notes = [*notes, *on_hindsight]
        if spare := len(values) - edges[-1]:
            notes.append(f"The last {spare} rows do not fill a run, and are not scored.")
        what = f"groups of up to {lengths.max()} rows" if are_groups else f"runs of {task.n} consecutive rows"
        numbers, accepted = 1 + np.arange(len(runs)), (next(iter(actions.values())) >= 0).sum(axis=1)
        timeline = Timeline("group" if are_groups else "run", numbers, lengths, accepted, totals)
        return Replayed(f"{len(runs):,} {what}", totals, False, hindsight, notes, timeline, measures=measures)

    def _held_out(self) -> np.ndarray:
        """Whole groups, or whole runs if a share is held out."""
        settings, edges, count = self.settings, self.rows.edges, len(self.rows.values)
        if settings.holds_out_by_date:
            is_late = settings.reaches_holdout(self.rows)
            if edges is None:
                return is_late
            return np.repeat(np.logical_or.reduceat(is_late, edges[:-1]), np.diff(edges))
        if edges is None:
            return np.arange(count) >= count - settings.held_out_of(count) // self.task.n * self.task.n
        groups = len(edges) - 1
        return np.arange(count) >= edges[groups - settings.held_out_of(groups)]


def replay(
    player: Player, arrivals: tuple[np.ndarray, ...], lengths: np.ndarray
) -> tuple[np.ndarray, np.ndarray, dict[str, np.ndarray]]:
    """Each run's total, the action at each [run, step], and the measures, in `decide`'s arithmetic."""
    program = Replay(player.task, Key(0, Purpose.SCORING), player.rule, arrivals, lengths)
    kernel = NamedKernel(NumbaEngine(), NamedProgram(program, {}, {"action": player.task.n}), 1, len(lengths))
    results = {name: planes[:, 0].astype(np.float64) for name, planes in kernel(0).items()}
    measures = {name: x.sum(axis=0) for name, x in measures_in(results).items()}
    return results["total"].sum(axis=0), results["action"].T.astype(np.int64) - 1, measures


def _hindsight(task: Task, runs: Sequence[np.ndarray]) -> tuple[list[float], list[str]]:
    """And notes on it."""
    if task.discount:
        return [], []
    last, notes = runs[-MAX_HINDSIGHT_RUNS:], []
    found: list[Any] = [task.answers.hindsight(run, min(1.0, _FULL_EFFORTS / len(last))) for run in last]
    if None in found:
        return [], []
    if bounds := sum(isinstance(value, Bound) for value in found):
        notes.append(f"For {bounds:,} of the runs, hindsight is an upper bound rather than the optimum.")
    if len(last) < len(runs):
        notes.append(f"Hindsight is that of the last {len(last):,} runs.")
    return found, notes


def read_source(task: Task, settings: DataSource, frame: Any = None, to_split: bool = False) -> Source:
    """From `data.file` or, in its place, a data frame."""
    table: Any = task.table
    return (table.one_run if task.is_endless else Runs).read(task, settings, frame, to_split)


def read_to_score(task: Task, settings: DataSource, frame: Any = None) -> Source:
    """The file may also be in a format of the problem's own, which then says what n is."""
    own = task.table.read_runs(Path(str(settings.file))) if frame is None else None
    if own is None:
        return read_source(task, settings, frame)
    problem, values = own
    return Runs(Task(problem), settings, Rows(values, [], np.arange(len(values))))
