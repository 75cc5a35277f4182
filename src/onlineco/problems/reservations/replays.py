"""A whole log under the textbook rules, in compiled loops. None of these rules overbooks."""

from typing import Any, NamedTuple

import numpy as np

from onlineco.kit import njit

from .kinds import Units, fits
from .periods import Requests

_FLOORS = 200  # quantiles of the rates, among which the best is sought


class Log(NamedTuple):
    """Periods count only where a request starts or stops, and amounts are in `Units`."""

    events: np.ndarray  # those periods
    first: np.ndarray  # among the events
    stop: np.ndarray
    units: np.ndarray
    kind: np.ndarray
    freed_before: np.ndarray
    in_turn: np.ndarray  # the rows, by `freed_before`
    choices: np.ndarray  # [kind, rank], padded with −1
    rooms: np.ndarray


class Replay:
    """A rule's decisions are the kind that it gave to each row, or −1."""

    def __init__(self, problem: Any, rows: np.ndarray) -> None:
        self.problem, self.rows = problem, rows
        self.requests, self.outcomes = problem.requests(rows.T), problem.outcomes(rows)
        kinds, self.units = problem.kinds, Units(problem.kinds.capacities)
        self.log = Log(
            *on_events(self.requests),
            self.units.of(self.requests.quantity),
            self.requests.kind.astype(np.int64),
            self.outcomes.freed_before,
            self.outcomes.in_turn(),
            np.array([own + [-1] * (kinds.count - len(own)) for own in kinds.choices]),
            np.array(self.units.rooms),
        )
        self.is_wanted = problem.wants(self.requests)

    def above_floor(self, floor: float) -> np.ndarray:
        """First come, first served, among those that pay at least `floor` for a unit in a period."""
        return _serve(self.log, self.is_wanted & (self.requests.rate >= floor))

    def best_floor(self) -> float:
        rates = np.quantile(self.requests.rate, np.arange(_FLOORS) / _FLOORS)
        floors = sorted({0.0, *(float(f"{x:.3g}") for x in rates)})
        return max(floors, key=lambda floor: self.outcomes.pays @ (self.above_floor(floor) >= 0))

    def found_full(self, given: np.ndarray) -> np.ndarray:
        """Whether each row arrived to find no free room, under a rule that gave those kinds."""
        return _found_full(self.log, given)


def on_events(requests: Requests) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The periods in which any request starts or stops, and each request's first and stop among them."""
    events, places = np.unique(np.append(requests.first, requests.stop), return_inverse=True)
    return events, places[: len(requests.first)], places[len(requests.first) :]


_fits = njit()(fits)


@njit()
def first_free(log: Log, used: np.ndarray, row: int) -> int:
    """The rank of the first of that row's choices that has room, or −1. `used` is [kinds, events]."""
    for rank in range(len(log.rooms)):
        kind = log.choices[log.kind[row], rank]
        if kind < 0:
            break
        fullest = 0.0
        for event in range(log.first[row], log.stop[row]):
            fullest = max(fullest, used[kind, event])
        if _fits(fullest, log.units[row], log.rooms[kind]):
            return rank
    return -1


@njit()
def enter(log: Log, used: np.ndarray, given: np.ndarray, row: int, freed: int) -> int:
    """Books that row, and frees what is cancelled before the next. `freed` counts the rows that were."""
    _add(log, used, given, row, 1.0)
    while freed < len(given) and log.freed_before[log.in_turn[freed]] <= row + 1:
        _add(log, used, given, log.in_turn[freed], -1.0)
        freed += 1
    return freed


@njit()
def _add(log: Log, used: np.ndarray, given: np.ndarray, row: int, sign: float) -> None:
    if given[row] >= 0:
        for event in range(log.first[row], log.stop[row]):
            used[given[row], event] += sign * log.units[row]


@njit()
def _serve(log: Log, wanted: np.ndarray) -> np.ndarray:
    used, given = np.zeros((len(log.rooms), len(log.events))), np.full(len(wanted), -1)
    freed = 0
    for row in range(len(wanted)):
        rank = first_free(log, used, row) if wanted[row] else -1
        if rank >= 0:
            given[row] = log.choices[log.kind[row], rank]
        freed = enter(log, used, given, row, freed)
    return given


@njit()
def _found_full(log: Log, given: np.ndarray) -> np.ndarray:
    used, is_full = np.zeros((len(log.rooms), len(log.events))), np.zeros(len(given), np.bool_)
    freed = 0
    for row in range(len(given)):
        is_full[row] = first_free(log, used, row) < 0
        freed = enter(log, used, given, row, freed)
    return is_full
