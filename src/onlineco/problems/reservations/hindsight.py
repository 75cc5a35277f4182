"""What a log would have earned for someone who knew it all in advance, and who never overbooks."""

import itertools
import math
from typing import Any

import numpy as np
from scipy import sparse

from onlineco.kit import Bound
from onlineco.problems.linear_programmes import maximise

from .kinds import Kinds, Units
from .periods import Requests
from .replays import on_events

_LP_REQUESTS = 40_000  # of one linear programme


def hindsight(problem: Any, rows: np.ndarray) -> float:
    """With one kind and equal quantities, the matrix of intervals makes the LP's solution whole and exact.

    It is a bound where a long log is cut into stretches, with each request's value shared among them. So it
    is with fees, which are all collected without holding a room.
    """
    requests, outcomes, kinds = problem.requests(rows.T), problem.outcomes(rows), problem.kinds
    largest = np.array([max(kinds.capacities[kind] for kind in own) for own in kinds.choices])
    may_come = (requests.quantity <= largest[requests.kind.astype(int)]) & problem.wants(requests)
    fees = math.fsum(outcomes.pays[may_come & outcomes.is_cancelled])
    stays = requests.taking(may_come & ~outcomes.is_cancelled)
    cuts = [*np.unique(np.sort(stays.first)[::_LP_REQUESTS]), math.inf]
    parts = [_within(stays, kinds, start, stop) for start, stop in itertools.pairwise(cuts)]
    if fees or len(parts) > 1:
        return Bound(math.fsum([*parts, fees]))
    return parts[0] if parts else 0.0


def _within(requests: Requests, kinds: Kinds, start: float, stop: float) -> float:
    cut = requests._replace(first=requests.first.clip(start, stop), stop=requests.stop.clip(start, stop))
    cut = cut._replace(value=cut.value * (cut.volume / requests.volume)).taking(cut.volume > 0)
    (events, first, last), scale = on_events(cut), Units(kinds.capacities)
    units, rooms = scale.of(cut.quantity), np.array(scale.rooms)
    if np.ptp(units) == 0:
        units, rooms = np.ones(len(units)), rooms // units[0]
    # A variable for each request and each kind that may serve it.
    row, kind = np.array([(k, x) for k, own in enumerate(cut.kind) for x in kinds.choices[int(own)]]).T
    count, own, sizes = len(row), np.arange(len(row)), units[row] / units.max()
    # The change in use from one event to the next has two entries for a request, however long it is.
    places = np.append(first[row], last[row]) + np.tile(kind, 2) * len(events)
    changes = sparse.csc_array(
        (np.append(sizes, -sizes), (places, np.tile(own, 2))), (len(events) * kinds.count, count)
    )
    use = sparse.block_diag(
        [sparse.eye_array(len(events), k=-1) - sparse.eye_array(len(events))] * kinds.count
    )
    blocks, most = [[changes, use]], [np.ones(count), np.repeat(rooms / units.max(), len(events))]
    limits = np.zeros(use.shape[0])
    if count > len(units):  # each request gets one kind, or is refused
        served = sparse.csc_array((np.ones(count), (row, own)))
        blocks = [[changes, use, None], [served, None, sparse.eye_array(len(units))]]
        most, limits = [*most, np.ones(len(units))], np.append(limits, np.ones(len(units)))
    usage, worth = sparse.block_array(blocks, format="csc"), cut.value.mean() or 1
    values = np.append(cut.value[row] / worth, np.zeros(usage.shape[1] - count))
    found = maximise(values, np.concatenate(most), usage, limits, are_equalities=True)
    if found is None:
        return Bound(math.fsum(cut.value))
    taken = found.amounts[:count]
    total = math.fsum(cut.value[row[taken > 0.5]])
    if np.allclose(taken, taken.round(), 0, 1e-7) and found.bound - total / worth <= found.tolerance:
        return total
    return Bound(found.bound * worth)
