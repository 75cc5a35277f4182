"""Gives any problem its arrivals from a table, in place of its own `arrive`."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from onlineco import ops
from onlineco.contract.draws import Draw
from onlineco.contract.endless import EndlessProblem
from onlineco.contract.problem import Problem, TableProblem
from onlineco.core.errors import UserError
from onlineco.core.rules import Values
from onlineco.ops import Lanes

_MAX_ENTRIES = 2**22
_MAX_PERCEIVED = 200_000  # rows that go through a problem's `perceive`, one by one


class Tape(NamedTuple):
    """Episodes end to end. Without `starts`, each step draws a row of its own."""

    entries: tuple[np.ndarray, ...]  # of an arrival, each with a number for every row
    starts: np.ndarray | None = None
    lengths: np.ndarray | None = None

    def choose(self, draw: Draw) -> None:
        if self.starts is not None:
            draw.episode = (ops.word(ops.floor(draw() * len(self.starts))),)

    def arrival(self, t: Lanes, draw: Draw) -> Values:
        if self.starts is None:
            row = ops.floor(draw() * len(self.entries[0]))
        else:
            row = ops.lookup(self.starts, draw.episode[0]) + t
        return tuple(ops.lookup(entry, row) for entry in self.entries)

    def ends(self, t: Lanes, draw: Draw) -> Lanes:
        return False if self.lengths is None else t + 1 >= ops.lookup(self.lengths, draw.episode[0])


@dataclasses.dataclass(frozen=True, eq=False)
class Feed:
    rows: np.ndarray
    kind: str  # of `data.episodes`
    edges: np.ndarray | None  # of the groups
    n: int  # of the target problem; a warm-up plays the same share of each group

    def tape(self, problem: Problem) -> Tape:
        rows, n = self.rows, problem.n
        if self.edges is not None:
            starts, lengths = self.edges[:-1], -(-np.diff(self.edges) * n // self.n)
        else:
            starts, lengths = np.arange(max(len(rows) - n + 1, 1)), None
        if is_direct(problem):
            columns = tuple(np.ascontiguousarray(rows.T))
            return Tape(columns) if self.kind == "rows" else Tape(columns, starts, lengths)

        # An arrival depends on those before it, so each episode is worked out by itself.
        most = max(1, (_MAX_ENTRIES // 4 if isinstance(problem, TableProblem) else _MAX_PERCEIVED) // n)
        if self.kind == "rows":
            runs = list(rows[np.random.default_rng(0).integers(len(rows), size=(min(most, 20_000), n))])
        else:
            kept = range(0, len(starts), math.ceil(len(starts) / min(most, 20_000)))
            runs = [rows[starts[k] :][: n if lengths is None else lengths[k]] for k in kept]
        entries = tuple(entry.ravel() for entry in arrivals_of(problem, runs))
        return Tape(entries, np.arange(len(runs)) * n, np.array([len(run) for run in runs]))


def on_rows(
    problem: Problem, rows: np.ndarray, edges: np.ndarray | None, kind: str | None, trained: bool = False
) -> Problem:
    """`problem` with its arrivals from `rows`. `kind` None leaves the episodes to a `TableProblem`."""
    if edges is not None:
        kind = "groups"
        check_groups(problem, edges)
    if isinstance(problem, TableProblem):
        problem = problem.with_rows(rows, trained)
        if kind is None:
            return with_feed(problem, None)
    return with_feed(problem, Feed(rows, kind or "rows", edges, problem.n))


def with_feed(problem: Problem, feed: Feed | None) -> Problem:
    return problem if problem._feed is feed else dataclasses.replace(problem, _feed=feed)


def rows_of(problem: Problem) -> np.ndarray | None:
    return (
        problem._feed.rows if problem._feed else problem.rows if isinstance(problem, TableProblem) else None
    )


def needs_table(problem: Problem) -> bool:
    has_none = isinstance(problem, EndlessProblem) or (
        type(problem).arrive is Problem.arrive and problem.input_names
    )
    return bool(has_none) and rows_of(problem) is None


def check_groups(problem: Problem, edges: np.ndarray) -> None:
    if (longest := np.diff(edges).max()) > problem.n:
        raise UserError(
            f"the longest group has {longest:,} rows, so env.n must be at least that, not {problem.n}"
        )


def is_direct(problem: Problem) -> bool:
    """Whether an arrival is just its inputs."""
    return type(problem).perceive is Problem.perceive


def arrivals_of(problem: Problem, runs: Sequence[np.ndarray]) -> tuple[np.ndarray, ...]:
    """Runs of rows → each entry of an arrival, as [runs, n]. A short run repeats its last."""

    def padded(run: np.ndarray) -> np.ndarray:
        return run[np.minimum(np.arange(problem.n), len(run) - 1)]

    if isinstance(problem, TableProblem):
        return tuple(problem.replay(np.stack(list(map(padded, runs)))))
    if not is_direct(problem):
        runs = [np.array(_perceived(problem, run), dtype=np.float64) for run in runs]
    return tuple(np.moveaxis(np.stack(list(map(padded, runs))), -1, 0))


def _perceived(problem: Problem, run: np.ndarray) -> list[Values]:
    memory, arrivals = None, []
    for values in run.tolist():
        memory, arrival = problem.perceive(memory, tuple(values))
        arrivals.append(tuple(arrival))
    return arrivals
