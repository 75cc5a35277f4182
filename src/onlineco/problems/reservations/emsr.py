"""Expected marginal revenue by period (EMSR), on a pick-up forecast: what revenue managers use.

For each period it takes the stays that comparable past periods still received at this lead, and scales
their rates to this period's so far. The k-th room left costs the mean of their k-th best rates. With kinds,
each pool is priced so, and a room costs the most of its pools' prices.

Where cancellations pay fees, two more rules know of them. One goes by what a request is expected to pay and
to use. The other takes every non-refundable request that fits, and leaves those out of its count.
"""

import math
from typing import NamedTuple

import numpy as np

from onlineco.kit import njit

from .periods import Requests
from .replays import Log, Replay, enter, first_free
from .risk import facts_of

EMSR = "expected marginal revenue (EMSR)"
_NON_REFUNDABLE = 0.9  # the share of its value that a request is expected to pay if it is cancelled
_RECENT, _YEAR_AGO, _YEAR_WEIGHT = 6, 3, 2.0  # comparable periods, a cycle apart
_PRIOR = 5.0  # usual requests, at the comparable period's own mean rate
_MOST_ENTRIES = 4_000_000  # requests × periods; with more, only every few periods have a price of their own


class History(NamedTuple):
    """An entry for each request in each of its periods, by period and then in the order of arrival."""

    periods: np.ndarray  # those with entries
    starts: np.ndarray  # of each period's entries, and then their number
    row: np.ndarray  # in the replay; negative for the training rows before it
    booked: np.ndarray
    rate: np.ndarray
    units: np.ndarray
    came: np.ndarray
    dearest_first: np.ndarray  # the same entries, in that order within each period
    counts: np.ndarray  # [pool, entry]: whether it is demand of that pool
    asked: np.ndarray  # [pool, entries + 1]: running sums of units
    offered: np.ndarray  # and of units · rate


class Terms(NamedTuple):
    """Times are in periods."""

    stride: int
    cycle: int
    year: int
    earliest: float  # nothing is known of the periods before it
    prior: float
    pools: np.ndarray  # [pool, kind]: 1 if it has those rooms
    priced_in: np.ndarray  # see `Kinds`


def by_emsr(replay: Replay) -> dict[str, np.ndarray]:
    """By rule. The training rows that start before the replay are the first comparable periods."""
    problem, requests, kinds = replay.problem, replay.requests, replay.problem.kinds
    known, came, rows = requests, ~replay.outcomes.is_cancelled, np.arange(len(replay.rows))
    if problem.rows is not None:
        trained = problem.requests(problem.rows.T)
        is_earlier = trained.first < requests.first.min()
        known = Requests(*map(np.append, trained.taking(is_earlier), requests))
        came = np.append(~problem.outcomes(problem.rows).is_cancelled[is_earlier], came)
        rows = np.arange(-is_earlier.sum(), len(rows))
    stride = math.ceil(known.length.sum() / _MOST_ENTRIES)
    cycle, year = (
        max(round(x / stride), 1) * stride for x in (problem.calendar.cycle, problem.calendar.year)
    )
    terms = Terms(
        stride,
        cycle,
        year,
        float(known.first.min()),
        _PRIOR * problem.usual_quantity * replay.units.scale,
        np.array([[1.0 * (kind in own) for kind in kinds.all] for own in kinds.choices]),
        np.array(kinds.priced_in),
    )
    history = _history(replay, known, came, rows, stride)
    return {
        name: _serve(replay.log, counted, history, terms, requests.booked, rates, replay.is_wanted)
        for name, (rates, counted) in _views(replay).items()
    }


def _views(replay: Replay) -> dict[str, tuple[np.ndarray, Log]]:
    """By rule: the rates that it holds against its prices, and the log with the units that it counts."""
    problem, log, rates = replay.problem, replay.log, replay.requests.rate
    if not problem.cancelling.usual.fee:
        return {EMSR: (rates, log)}
    traits = problem.logged(replay.rows.T).traits
    doubt = problem.cancelling.of_each(facts_of(replay.requests, problem.traits or (), traits))
    comes, is_sure = (1 - doubt.chance).clip(min=1e-6), doubt.fee >= _NON_REFUNDABLE
    found = {
        EMSR: (rates, log),
        "EMSR on expected pay and use": (rates * doubt.paid / comes, log._replace(units=log.units * comes)),
    }
    if is_sure.any():
        sure = np.where(is_sure, np.inf, rates), log._replace(units=log.units * ~is_sure)
        found["EMSR that takes all non-refundable requests"] = sure
    return found


def _history(replay: Replay, known: Requests, came: np.ndarray, rows: np.ndarray, stride: int) -> History:
    first, stop = (np.ceil(x / stride).astype(np.int64) for x in (known.first, known.stop))
    own = np.repeat(np.arange(len(rows)), stop - first)
    period = stride * (np.arange(len(own)) + np.repeat(stop - (stop - first).cumsum(), stop - first))
    order = np.lexsort((known.booked[own], period))
    own, period = own[order], period[order]
    periods, starts = np.unique(period, return_index=True)
    kinds, rate, units = replay.problem.kinds, known.rate[own], replay.units.of(known.quantity)[own]
    counts = np.ascontiguousarray(kinds.is_confined[:, known.kind[own].astype(int)])
    sums = (np.pad((counts * x).cumsum(axis=1), ((0, 0), (1, 0))) for x in (units, units * rate))
    return History(
        periods, np.append(starts, len(own)), rows[own], known.booked[own], rate, units, came[own],
        np.lexsort((-rate, period)), counts, *sums,
    )  # fmt: skip


@njit()
def _serve(
    log: Log,
    counted: Log,
    history: History,
    terms: Terms,
    booked: np.ndarray,
    rates: np.ndarray,
    wanted: np.ndarray,
) -> np.ndarray:
    used, given = np.zeros((len(log.rooms), len(log.events))), np.full(len(wanted), -1)
    expected, freed = used.copy(), 0
    for row in range(len(wanted)):
        rank = first_free(log, used, row) if wanted[row] else -1
        if rank >= 0 and rates[row] >= _mean_price(log, history, terms, expected, row, rank, booked[row]):
            given[row] = log.choices[log.kind[row], rank]
        enter(counted, expected, given, row, freed)
        freed = enter(log, used, given, row, freed)
    return given


@njit()
def _mean_price(
    log: Log, history: History, terms: Terms, used: np.ndarray, row: int, rank: int, now: float
) -> float:
    """Over the row's periods. A request for several rooms goes by the middle one."""
    total, count = 0.0, 0
    for event in range(log.first[row], log.stop[row]):
        start = math.ceil(log.events[event] / terms.stride) * terms.stride
        for period in range(start, int(log.events[event + 1]), terms.stride):
            dearest = 0.0
            for pool in range(len(log.rooms)):
                if terms.priced_in[log.kind[row], rank, pool]:
                    left = -0.5 * log.units[row]
                    for kind in range(len(log.rooms)):
                        left += terms.pools[pool, kind] * (log.rooms[kind] - used[kind, event])
                    dearest = max(dearest, _price(history, terms, pool, period, left, row, now))
            total, count = total + dearest, count + 1
    return total / max(count, 1)


@njit()
def _price(
    history: History, terms: Terms, pool: int, period: int, left: float, row: int, now: float
) -> float:
    """Only periods that are over can be compared with."""
    start, stop = _entries(history, period)
    seen = start + np.searchsorted(history.booked[start:stop], now)
    while history.row[seen] < row and seen < stop - 1 and history.booked[seen] == now:
        seen += 1
    asked = history.asked[pool, seen] - history.asked[pool, start]
    offered = history.offered[pool, seen] - history.offered[pool, start]
    latest = period - terms.cycle * (int(period - now) // terms.cycle + 1)
    total = weights = 0.0
    for k in range(_RECENT + _YEAR_AGO):
        is_recent = k < _RECENT
        other = (
            latest - k * terms.cycle if is_recent else period - terms.year + (k - _RECENT - 1) * terms.cycle
        )
        if terms.earliest <= other < now:
            weight = 1.0 if is_recent else _YEAR_WEIGHT
            then = other - (period - now)
            total += weight * _marginal(history, terms, pool, other, then, left, asked, offered)
            weights += weight
    return total / max(weights, 1.0)


@njit()
def _marginal(
    history: History,
    terms: Terms,
    pool: int,
    period: int,
    then: float,
    left: float,
    asked: float,
    offered: float,
) -> float:
    """The rate at which a past period's later stays fill what is `left`, scaled to today's offers."""
    start, stop = _entries(history, period)
    later = start + np.searchsorted(history.booked[start:stop], then)
    if history.asked[pool, stop] - history.asked[pool, later] <= left:
        return 0.0
    for entry in history.dearest_first[start:stop]:
        if entry >= later and history.came[entry] and history.counts[pool, entry]:
            left -= history.units[entry]
            if left < 0:
                usual = history.offered[pool, stop] - history.offered[pool, start]
                usual /= history.asked[pool, stop] - history.asked[pool, start]
                prior = terms.prior * usual
                its_mean = (history.offered[pool, later] - history.offered[pool, start] + prior) / (
                    history.asked[pool, later] - history.asked[pool, start] + terms.prior
                )
                own_mean = (offered + prior) / (asked + terms.prior)
                return history.rate[entry] * own_mean / its_mean if its_mean > 0 else 0.0
    return 0.0


@njit()
def _entries(history: History, period: int) -> tuple[int, int]:
    place = np.searchsorted(history.periods, period)
    if place == len(history.periods) or history.periods[place] != period:
        return 0, 0
    return history.starts[place], history.starts[place + 1]
