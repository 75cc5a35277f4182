"""A table for a problem without episodes. It is one long run, which is scored in blocks of time."""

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

_MOST_BLOCKS = 20


class OneRun(Source):
    @classmethod
    def read(cls, task: Task, settings: DataSource, frame: Any, to_split: bool) -> Self:
        """The rows are put in the order of their arrival, and their times are when they fall due."""
        if settings.episodes or settings.group:
            raise UserError(f"data.episodes and data.group do not apply: {task.name} has one long run")
        rows = settings.read(task, frame)
        if settings.trained.times is None:  # the faults depend on it
            task = Task(replace(task.problem, dated=rows.has_dates))  # type: ignore[call-arg]
        assert task.endless
        if fault := task.endless.first_fault(rows.values):
            place, cause = fault
            raise UserError(f"{settings.file}, row {rows.numbers[place]}: {cause}")
        arrivals, dues = task.endless.moments(rows.values)
        rows = rows._replace(times=dues * task.inputs.time_unit).taking(np.argsort(arrivals, kind="stable"))
        return cls(task, settings, rows)

    def replay(self, lineup: Lineup, fitted: Task) -> Replayed:
        assert fitted.endless
        endless, values = fitted.endless, self.rows.values
        decisions = {name: self._decisions(x, fitted) for name, x in lineup.entrants.items()}
        for name, problem in endless.restrained().items() if lineup.learned else ():
            decisions[f"{LEARNED}, {name}"] = self._decisions(lineup.entrants[LEARNED], Task(problem))
        decisions |= endless.simple_decisions(values)
        accounts = {name: endless.account(values, answers) for name, answers in decisions.items()}
        earned, first = {name: x.earned for name, x in accounts.items()}, next(iter(decisions))

        _, dues = endless.moments(values)
        count = int(np.clip(np.ptp(dues) // endless.shortest_block(values), 1, _MOST_BLOCKS))
        blocks = np.minimum((dues - dues.min()) / (np.ptp(dues) or 1) * count, count - 1).astype(int)
        unit, times = ("date", dues * fitted.inputs.time_unit) if self.rows.has_dates else ("time", dues)
        best, notes = fitted.answers.hindsight(values), [*self.rows.notes, *fitted.inputs.caveats()]
        return Replayed(
            description=f"{len(dues):,} rows in one run, in {counted(count, 'block')} of time",
            totals={name: np.bincount(blocks, own, count) for name, own in earned.items()},
            are_blocks=True,
            hindsight=[] if best is None else [best],
            notes=[*(x for x in notes if x.startswith("Warning")), *accounts[first].notes],
            timeline=Timeline(
                unit,
                times,
                np.ones(len(dues)),
                decisions[first].astype(bool),
                earned,
                accounts[first].was_full,
            ),
            figures={name: x.figures for name, x in accounts.items() if x.figures} or None,
            assumptions=endless.assumptions(values) or None,
        )

    def _decisions(self, saved: Entrant, fitted: Task) -> np.ndarray:
        if not isinstance(saved, SavedPolicy):
            raise UserError(
                f"a log of {fitted.name} is replayed by trained policies, not by hand-written rules"
            )
        # Without the rows, as when it is at work. It then has no training episodes to prepare.
        fitted = Task(replace(own_task(saved, fitted).problem, rows=None))  # type: ignore[call-arg]
        assert fitted.endless
        ledger: Any = fitted.endless.ledger(saved.view(fitted))
        freed_before = fitted.endless.freed_before(self.rows.values).tolist()
        known = self.rows.values[:, : len(fitted.inputs.input_names)]  # a policy sees no more of a row
        found, receipts = [], defaultdict[int, list[Any]](list)
        for row, values in enumerate(known.tolist()):
            for receipt in receipts.pop(row, ()):
                ledger.give_back(receipt)
            try:
                found.append(ledger.decide(tuple(values), None))
            except UserError as error:
                raise UserError(f"row {self.rows.numbers[row]}: {error}") from None
            if found[-1] and freed_before[row] < len(known):
                receipts[freed_before[row]].append(ledger.receipt)
        return np.array(found, dtype=object if str in map(type, found) else None)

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
