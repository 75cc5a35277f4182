"""A log of reservations is one long run, which is scored in blocks of time."""

from collections import defaultdict
from dataclasses import replace
from typing import Any, Self

import numpy as np

from onlineco.contract.task import Task
from onlineco.core.errors import UserError, counted
from onlineco.data.source import DataSource
from onlineco.serving.lineup import LEARNED, Entrant, Lineup, own_task
from onlineco.serving.saved import SavedPolicy
from onlineco.sources.base import Replayed, Source, Timeline

from .accounts import account
from .assumptions import assumptions
from .emsr import by_emsr
from .faults import faults
from .ledger import Ledger
from .replays import Replay

_MOST_BLOCKS = 20


class OneRun(Source):
    @classmethod
    def read(cls, task: Task, settings: DataSource, frame: Any, to_split: bool) -> Self:
        """The rows are put in the order of their arrival, and their times are when they begin."""
        if settings.episodes or settings.group:
            raise UserError(f"data.episodes and data.group do not apply: {task.name} has one long run")
        rows = settings.read(task, frame)
        problem: Any = task.problem
        if settings.trained.times is None:  # the faults depend on it
            problem = replace(problem, dated=rows.has_dates)
            task = Task(problem)
        log = problem.logged(rows.values.T)
        found = faults(problem, log, problem.requests(rows.values.T))
        if faulty := [(np.argmax(is_so), cause) for is_so, cause in found if np.any(is_so)]:
            place, cause = min(faulty)
            raise UserError(f"{settings.file}, row {rows.numbers[place]}: {cause}")
        rows = rows._replace(times=log.begins * task.inputs.time_unit)
        return cls(task, settings, rows.taking(np.argsort(log.arrives, kind="stable")))

    def replay(self, lineup: Lineup, fitted: Task) -> Replayed:
        problem: Any = fitted.problem
        values = self.rows.values
        replay = Replay(problem, values)
        given = {name: self._given(x, fitted, replay) for name, x in lineup.entrants.items()}
        if lineup.learned and problem.may_overbook:  # which the textbook rules never do
            restrained = Task(replace(problem, turn_away_cost=None, turn_away_rates=None))
            given[f"{LEARNED}, without overbooking"] = self._given(lineup.learned, restrained, replay)
        given |= {name: replay.above_floor(x) for name, x in problem.floors.items()} | by_emsr(replay)
        accounts = {name: account(replay, kinds) for name, kinds in given.items()}
        earned, first = {name: x.earned for name, x in accounts.items()}, next(iter(given))

        # A block is so long that what happens in one says little about the next.
        starts, calendar = problem.logged(values.T).begins, problem.calendar
        shortest = 2 * np.quantile(replay.requests.length, 0.95) * calendar.period / calendar.unit
        count = int(np.clip(np.ptp(starts) // shortest, 1, _MOST_BLOCKS))
        blocks = np.minimum((starts - starts.min()) / (np.ptp(starts) or 1) * count, count - 1).astype(int)
        unit, times = ("date", starts * calendar.unit) if self.rows.has_dates else ("time", starts)
        best, notes = fitted.answers.hindsight(values), [*self.rows.notes, *fitted.inputs.caveats()]
        return Replayed(
            description=f"{len(values):,} rows in one run, in {counted(count, 'block')} of time",
            totals={name: np.bincount(blocks, own, count) for name, own in earned.items()},
            are_blocks=True,
            hindsight=[] if best is None else [best],
            notes=[*(x for x in notes if x.startswith("Warning")), *accounts[first].notes],
            timeline=Timeline(
                unit, times, np.ones(len(values)), given[first] >= 0, earned, accounts[first].was_full
            ),
            figures={name: x.figures for name, x in accounts.items()},
            assumptions=assumptions(problem, values) or None,
        )

    def _given(self, saved: Entrant, fitted: Task, replay: Replay) -> np.ndarray:
        """The kind that a policy gives to each row, or −1."""
        if not isinstance(saved, SavedPolicy):
            raise UserError(
                f"a log of {fitted.name} is replayed by trained policies, not by hand-written rules"
            )
        # Without the rows, as when it is at work. It then has no training episodes to prepare.
        problem: Any = own_task(saved, fitted).problem
        problem = replace(problem, rows=None)
        ledger = Ledger(problem, saved.view(Task(problem)))
        freed_before = replay.outcomes.freed_before.tolist()
        known = self.rows.values[:, : len(problem.inputs)]  # a policy sees no more of a row
        given, receipts = [], defaultdict[int, list[Any]](list)
        for row, values in enumerate(known.tolist()):
            for receipt in receipts.pop(row, ()):
                ledger.give_back(receipt)
            try:
                answer = ledger.decide(tuple(values), None)
            except UserError as error:
                raise UserError(f"row {self.rows.numbers[row]}: {error}") from None
            given.append(problem.kinds.given(answer))
            if answer and freed_before[row] < len(known):
                receipts[freed_before[row]].append(ledger.receipt(answer))
        return np.array(given)

    def _held_out(self) -> np.ndarray:
        settings, times = self.settings, self.rows.times
        assert times is not None
        if not settings.holds_out_by_date:
            return times >= np.append(np.sort(times), np.inf)[len(times) - settings.held_out_of(len(times))]
        if not self.rows.has_dates:
            raise UserError(
                f"data.holdout is a date, but the times in {settings.file} are numbers; give a share"
            )
        return settings.reaches_holdout(self.rows)
