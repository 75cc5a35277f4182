"""Episodes that are cut from a table, to take the place of a problem's own `arrive`."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from onlineco import ops
from onlineco.contract.draws import Draw
from onlineco.contract.parts import Unfitted
from onlineco.core.rules import Values
from onlineco.ops import Lanes

_MOST_EPISODES = 20_000  # that are worked out one by one


class Tape(NamedTuple):
    """Episodes end to end. Without `starts`, each step draws a row of its own."""

    entries: tuple[np.ndarray, ...]  # of an arrival, each with a number for every row
    starts: np.ndarray | None = None
    lengths: np.ndarray | None = None

    def choose(self, draw: Draw) -> None:
        if self.starts is not None:
            draw.episode = (ops.word(ops.floor(ops.real(draw.stream()) * len(self.starts))),)

    def arrival(self, t: Lanes, draw: Draw) -> Values:
        if self.starts is None:
            row = ops.floor(draw() * len(self.entries[0]))
        else:
            row = ops.lookup(self.starts, *draw.episode) + t
        return tuple(ops.lookup(entry, row) for entry in self.entries)

    def ends(self, t: Lanes, draw: Draw) -> Lanes:
        return False if self.lengths is None else t + 1 >= ops.lookup(self.lengths, *draw.episode)


@dataclass(frozen=True, eq=False)
class Feed:
    rows: np.ndarray
    kind: str  # of `data.episodes`
    edges: np.ndarray | None  # of the groups
    n: int  # of the target problem; a warm-up plays the same share of each group

    def tape(self, n: int, table: Unfitted, rows_are_arrivals: bool) -> Tape:
        rows = self.rows
        if self.edges is not None:
            starts, lengths = self.edges[:-1], -(-np.diff(self.edges) * n // self.n)
        else:
            starts, lengths = np.arange(max(len(rows) - n + 1, 1)), None
        if rows_are_arrivals:
            columns = tuple(np.ascontiguousarray(rows.T))
            return Tape(columns) if self.kind == "rows" else Tape(columns, starts, lengths)

        # An arrival depends on those before it, so each episode is worked out by itself.
        count = min(max(1, table.most_replayed // n), _MOST_EPISODES)
        if self.kind == "rows":
            runs = list(rows[np.random.default_rng(0).integers(len(rows), size=(count, n))])
        else:
            kept = range(0, len(starts), math.ceil(len(starts) / count))
            runs = [rows[starts[k] :][: n if lengths is None else lengths[k]] for k in kept]
        entries = tuple(entry.ravel() for entry in table.arrivals(runs))
        return Tape(entries, np.arange(len(runs)) * n, np.array([len(run) for run in runs]))
