"""The textbook rules on a whole log, and hindsight."""

import itertools
import math

import numpy as np
from scipy import sparse

from onlineco.kit import Bound, njit
from onlineco.problems.linear_programmes import maximise

from .capacity import Units, fits
from .periods import Requests

_FLOORS = 200  # quantiles of the rates, among which the best is sought
_LP_REQUESTS = 40_000  # of one linear programme


def above_floor(requests: Requests, capacity: float, floor: float) -> np.ndarray:
    """First come, first served, among those that pay at least `floor` for a unit in a period."""
    return _serve(requests.value / requests.volume >= floor, *_on_events(requests, capacity))


def best_floor(requests: Requests, capacity: float) -> float:
    rates, events = requests.value / requests.volume, _on_events(requests, capacity)
    floors = sorted({0.0, *(float(f"{x:.3g}") for x in np.quantile(rates, np.arange(_FLOORS) / _FLOORS))})
    return max(floors, key=lambda floor: requests.value @ _serve(rates >= floor, *events))


def hindsight(requests: Requests, capacity: float) -> float:
    """With equal quantities the matrix of intervals makes the LP's solution whole, and so exact.

    A long log is cut into stretches, with each request's value shared among them. That gives a bound.
    """
    requests = Requests(*(x[requests.quantity <= capacity] for x in requests))
    cuts = [*np.unique(np.sort(requests.first)[::_LP_REQUESTS]), math.inf]
    parts = [_within(requests, capacity, start, stop) for start, stop in itertools.pairwise(cuts)]
    return parts[0] if len(parts) == 1 else Bound(math.fsum(parts)) if parts else 0.0


def _within(requests: Requests, capacity: float, start: float, stop: float) -> float:
    cut = requests._replace(first=requests.first.clip(start, stop), stop=requests.stop.clip(start, stop))
    cut = Requests(
        *(x[cut.volume > 0] for x in cut._replace(value=cut.value * (cut.volume / requests.volume)))
    )
    (first, last, units, room), count = _on_events(cut, capacity), len(cut.value)
    if np.ptp(units) == 0:
        units, room = np.ones(count), room // units[0]
    # The change in use from one event to the next has two entries for a request, however long it is.
    events, own = last.max() + 1, np.arange(count)
    changes = sparse.csc_array(
        (np.append(units, -units) / units.max(), (np.append(first, last), np.append(own, own)))
    )
    use = sparse.eye_array(events, k=-1) - sparse.eye_array(events)
    scale = cut.value.mean() or 1
    found = maximise(
        np.append(cut.value / scale, np.zeros(events)),
        np.append(np.ones(count), np.full(events, room / units.max())),
        sparse.hstack([changes, use]),
        np.zeros(events),
        are_equalities=True,
    )
    if found is None:
        return Bound(math.fsum(cut.value))
    taken = found.amounts[:count]
    total = math.fsum(cut.value[taken > 0.5])
    if np.allclose(taken, taken.round(), 0, 1e-7) and found.bound - total / scale <= found.tolerance:
        return total
    return Bound(found.bound * scale)


def _on_events(requests: Requests, capacity: float) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
    """Periods count only where a request starts or stops, and amounts are whole numbers."""
    first, stop = np.split(np.unique(np.append(requests.first, requests.stop), return_inverse=True)[1], 2)
    units = Units(capacity)
    return first, stop, units.of(requests.quantity), units.room


_fits = njit()(fits)


@njit()
def _serve(
    wanted: np.ndarray, first: np.ndarray, stop: np.ndarray, units: np.ndarray, room: float
) -> np.ndarray:
    used, taken = np.zeros(2 * len(first)), wanted.copy()
    for k in np.flatnonzero(wanted):
        periods = used[first[k] : stop[k]]
        taken[k] = _fits(periods.max(), units[k], room)
        if taken[k]:
            periods += units[k]
    return taken
