"""A table for a problem with episodes. Each of its groups is one, or else each run of n rows."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from onlineco.compiler.named import NamedKernel, NamedProgram
from onlineco.compiler.numba_engine import NumbaEngine
from onlineco.contract.results import Bound
from onlineco.contract.task import Player, Task
from onlineco.core.rng import Key, Purpose
from onlineco.data.source import DataSource
from onlineco.learning.episodes import Replay, measures_in
from onlineco.serving.lineup import Lineup
from onlineco.sources.base import Replayed, Source, Timeline, check_groups

MAX_HINDSIGHT_RUNS = 2000
_FULL_EFFORTS = 50  # that all the runs share


class Runs(Source):
    @classmethod
    def read(cls, task: Task, settings: DataSource, frame: Any, to_split: bool) -> Self:
        rows = settings.read(task, frame, needs_times=to_split and settings.holds_out_by_date)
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
