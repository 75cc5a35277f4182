"""How a real request looks."""

import hashlib
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from onlineco import kit

from .periods import Calendar, Logged
from .risk import LEAD

COMMON = Logged._fields[:5]
_TAKEN = (*Logged._fields, LEAD, "end", "id", "cancel")
_SCALES = ("dated", "mean_rate", "usual_quantity", "reach")
_MOST_TRAITS = 20


class Inputs(kit.Inputs):
    non_negative = ("length", "value", "quantity")
    time_inputs = ("booked", "start")
    optional_inputs = ("booked", "start", "quantity")
    fitted_keys = (*_SCALES, "floor", "books_ahead", "pricing", "risk", "forecast")

    @property
    def label_inputs(self) -> tuple[str, ...]:  # type: ignore[override]
        return self.names[len(COMMON) :]

    def label_number(self, name: str, label: str) -> float:
        return float(self.problem.kinds.number_of(label)) if name == "kind" else trait_number(label)

    @property
    def time_unit(self) -> float:
        return self.problem.calendar.unit

    @property
    def calendar(self) -> Calendar:
        return self.problem.calendar

    def watched(self, values: Sequence[Any]) -> dict[str, Any]:
        request = self.problem.requests(values)
        return {
            "the time from booked to start": request.first - request.booked,
            "length": self.problem.logged(values).length,
            "the value for a unit and a period": request.rate,
            "quantity": request.quantity,
        }

    def caveats(self) -> list[str]:
        problem = self.problem
        if problem.rows is None:
            return []
        log, calendar = problem.logged(problem.rows.T), problem.calendar
        absent = [name for name in self.time_inputs if np.isnan(getattr(log, name)[0])]
        notes = [f"There is no column {name}, so each request starts on arrival." for name in absent]
        if late := np.count_nonzero(log.booked - log.start >= calendar.period / calendar.unit):
            notes.append(f"{late:,} requests were booked after their start, and count as booked at it.")
        return notes + _on_cancellations(problem, log)


def trait_number(label: str) -> float:
    """A digest, and so the same in every table."""
    return float(int.from_bytes(hashlib.sha256(label.casefold().encode()).digest()[:6]))


def _on_cancellations(problem: Any, log: Logged) -> list[str]:
    is_cancelled, notes = problem.outcomes(problem.rows).is_cancelled, []
    if not problem.risk:
        if problem.may_overbook or problem.traits:
            idle = "it never overbooks" if problem.may_overbook else "env.traits has no effect"
            notes.append(f"Warning: no training row was cancelled, so {idle}.")
        return notes
    for name, column in zip(problem.traits or (), log.traits):
        labels = np.unique(column, return_inverse=True)[1]
        counts, cancelled = np.bincount(labels), np.bincount(labels, is_cancelled)
        if len(counts) > len(labels) / 5:
            notes.append(f"Warning: {name} has {len(counts):,} labels, too many to learn from; group them.")
        elif np.minimum(cancelled, counts - cancelled).sum() < 0.02 * is_cancelled.sum():
            notes.append(f"Warning: {name} all but tells who cancelled. Is it really known at the booking?")
    return notes


def check_traits(traits: Any) -> None:
    if traits is None:
        return
    if not (isinstance(traits, list | tuple) and all(isinstance(name, str) and name for name in traits)):
        raise kit.SettingError(
            f"traits must list the names of columns, as in [segment,deposit], not {traits!r}"
        )
    if len(traits) > _MOST_TRAITS:
        raise kit.SettingError(f"traits has {len(traits)} columns; the limit is {_MOST_TRAITS}")
    names = [re.sub(r"[\s_-]+", "", name).casefold() for name in traits]
    for place, name in enumerate(names):
        if name in (*_TAKEN, *names[:place]):
            raise kit.SettingError(f"traits cannot have {traits[place]!r}, since that name is in use already")
