"""A log of reservations is one long run, which is scored in blocks of time."""

from collections import defaultdict
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np

from onlineco.contract.task import Task
from onlineco.core.errors import UserError, counted
from onlineco.evaluation.lineup import LEARNED, Entrant, Lineup, own_task
from onlineco.evaluation.sources import Replayed, Source, Timeline
from onlineco.policies.saved import SavedPolicy
from onlineco.tables.arrivals import read_arrivals
from onlineco.tables.source import DataSource

from .emsr import by_emsr
from .ledger import Ledger
from .periods import faults
from .replays import Replay

_MOST_BLOCKS = 20


class OneRun(Source):
    @classmethod
    def read(cls, task: Task, settings: DataSource, frame: Any, to_split: bool) -> Self:
        """The rows are put in the order of their arrival, and their times are when they begin."""
        if settings.episodes or settings.group:
            raise UserError(f"data.episodes and data.group do not apply: {task.name} has one long run")
        rows = read_arrivals(settings, task, frame)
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


class Account(NamedTuple):
    earned: np.ndarray  # by each row
    was_full: np.ndarray  # whether each was refused for want of room
    figures: dict[str, float]  # for the owner's page, by their headings
    notes: list[str]


def account(replay: Replay, given: np.ndarray) -> Account:
    """Occupancy and rates are over the periods from the first start to the last."""
    problem, requests, is_cancelled = replay.problem, replay.requests, replay.outcomes.is_cancelled
    worth = replay.outcomes.pays
    is_taken, stays = given >= 0, (given >= 0) & ~is_cancelled
    was_full = replay.found_full(given) & ~is_taken
    costs, turned_away, (most, period) = _turned_away(replay, given, stays)
    end = requests.first.max() + 1
    held = (requests.stop.clip(max=end) - requests.first) * requests.quantity * stays
    sold, revenue = held.sum(), held @ requests.rate
    available = problem.kinds.total * (end - requests.first.min())
    figures = {
        "occupancy, %": 100 * max(sold - turned_away, 0.0) / available,
        "average rate": revenue / sold if sold else 0.0,
        "revenue per room": revenue / available,
        "accepted": is_taken.sum(),
        "refused as full": was_full.sum(),
        "refused as too cheap": (~is_taken & ~was_full).sum(),
    }
    if problem.upgrades:
        figures["upgraded"] = (is_taken & (given != requests.kind)).sum()
    if is_cancelled.any():
        figures["cancelled"] = (is_taken & is_cancelled).sum()
    if worth[is_cancelled].any():
        figures["fees"] = worth @ (is_taken & is_cancelled)
    if problem.may_overbook:
        figures |= {"rooms short": turned_away, "cost of turning away": costs.sum()}
    return Account(
        is_taken * worth - costs,
        was_full,
        {name: x.item() if isinstance(x, np.generic) else x for name, x in figures.items()},
        [f"The worst overbooking was on {problem.calendar.label(period)}, by {most:g}."] if most else [],
    )


def _turned_away(replay: Replay, given: np.ndarray, stays: np.ndarray) -> tuple[np.ndarray, float, Any]:
    """Each row's share of what the guests above a kind's capacity cost, and their units times periods.

    Also the most units at once, with their period.
    """
    log = replay.log
    scale = replay.units.scale
    costs = np.zeros(len(given))
    excess = np.zeros(len(replay.log.events))
    lengths = np.diff(log.events, append=log.events[-1])

    def in_each_period(amounts: np.ndarray) -> np.ndarray:
        changes = np.zeros(len(log.events), amounts.dtype)
        np.add.at(changes, log.first, amounts)
        np.subtract.at(changes, log.stop, amounts)
        return changes.cumsum()

    for kind, room in enumerate(log.rooms if replay.problem.may_overbook else ()):
        units = np.where(stays & (given == kind), log.units, 0.0)
        guests = in_each_period(units.astype(np.int64))  # whole numbers, so that the sums are exact
        short, present = np.maximum(guests - room, 0) * lengths / scale, np.maximum(guests, 1)
        mean_rates = in_each_period(units * replay.requests.rate) / present
        so_far = np.append(0, (short * replay.problem.cost_of_turning_away(mean_rates) / present).cumsum())
        costs += units * (so_far[log.stop] - so_far[log.first])
        excess += np.maximum(guests - room, 0) / scale
    return costs, float(excess @ lengths), (excess.max(), int(log.events[excess.argmax()]))


def assumptions(problem: Any, rows: np.ndarray) -> list[str]:
    period, unit = problem.calendar.in_words(1), problem.resource or "unit"
    found = [
        _on_capacity(problem),
        "The log holds all the demand. If it has only the bookings that you accepted, demand is understated.",
        "Each request is taken at its own price or refused. Nobody comes back with another.",
        "The replay begins with an empty calendar.",
        _on_cancellations(problem, rows),
        _on_overbooking(problem, unit, period),
        f"Rates and revenues are for one {unit} and {period}. They count only bookings that took place, "
        "between the first start and the last.",
        f"The flat floor accepts whatever pays that much for one {unit} and {period}. It was the best floor "
        "on the training rows.",
        "EMSR is what revenue managers use. It accepts a request that pays more than its place earned from "
        "later requests, in comparable past periods.",
    ]
    if problem.min_rate:
        found.append(f"No rule accepts less than {problem.min_rate:g} for one {unit} and {period}.")
    return found


def _on_capacity(problem: Any) -> str:
    kinds = problem.kinds
    if not kinds.names:
        unit = problem.resource or "unit"
        return f"The capacity is {kinds.total:g} throughout, and any {unit} suits any request."
    sizes = ", ".join(f"{size:g} of {name}" for name, size in zip(kinds.names, kinds.capacities))
    upgrades = "; ".join(
        f"{name} to {' or '.join(kinds.names[kind] for kind in own[1:])}"
        for name, own in zip(kinds.names, kinds.choices)
        if own[1:]
    )
    return f"The capacity is {sizes}. " + (
        f"These upgrades are free: {upgrades}." if upgrades else "Nobody is upgraded."
    )


def _on_cancellations(problem: Any, rows: np.ndarray) -> str:
    outcomes = problem.outcomes(rows)
    if not outcomes.is_cancelled.any():
        return "No booking is cancelled, and everybody comes."
    pays = "their fee" if outcomes.pays[outcomes.is_cancelled].any() else "nothing"
    seen = ", ".join(["how far ahead it is", "its length", *(problem.traits or ())])
    foresight = f"judges a request's risk by {seen}" if problem.risk else "expects no cancellations"
    return (
        f"{outcomes.is_cancelled.mean():.0%} of these requests are cancelled or do not come. They give their "
        f"places back at that time, and pay {pays}. The learned rule {foresight}."
    )


def _on_overbooking(problem: Any, unit: str, period: str) -> str:
    if not problem.may_overbook:
        return "No rule ever books more than the capacity."
    costs = [f"{problem.turn_away_cost:g}"] if problem.turn_away_cost is not None else []
    if problem.turn_away_rates is not None:
        costs.append(f"{problem.turn_away_rates:g} times that period's mean rate")
    return (
        f"The learned rule may overbook. Each {unit} that it is short of for {period} costs "
        f"{' plus '.join(costs)}, and the customer still pays. The other rules and hindsight never overbook."
    )
