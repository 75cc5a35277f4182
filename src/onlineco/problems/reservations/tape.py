"""Training episodes as tables that a kernel reads: a row for each request and for each cancellation."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from onlineco.ops import Lanes

from .capacity import Units


class Event(NamedTuple):
    """A request or, if it `gives_back`, its cancellation. Rates are over the mean rate."""

    first: Lanes  # among the window's places
    length: Lanes
    units: Lanes  # 0 once the episode is over
    kind: Lanes
    rate: Lanes
    is_wanted: Lanes  # whether it is a request, and pays at least `min_rate`
    outlook: Lanes  # the row of its first place, among the `outlooks`
    expected: Lanes  # the rate that it is expected to pay
    counted: Lanes  # the demand that it counts for
    chance: Lanes  # that it is cancelled
    pending: Lanes  # see `Risk.still_to_come`
    # The policy sees none of these.
    pays: Lanes  # the rate that it does pay
    slot: Lanes  # where the books remember its kind until it is cancelled; −1 if it never is
    gives_back: Lanes


class Episode(NamedTuple):
    """Its requests, in their order. `outlooks` has a row for each place that each of them holds."""

    requests: Event  # but for `units`, which are still quantities, and the three that `Tape` fills in
    freed_before: np.ndarray  # as in `Outcomes`, but −1 for a request that is not cancelled
    outlooks: np.ndarray

    def taking(self, is_kept: np.ndarray) -> "Episode":
        place = np.append(0, is_kept.cumsum())
        return Episode(
            Event(*(x[is_kept] if np.ndim(x) else x for x in self.requests)),
            np.where(self.freed_before < 0, -1, place[self.freed_before])[is_kept],
            self.outlooks[np.repeat(is_kept, self.requests.length)],
        )


class Tape(NamedTuple):
    events: np.ndarray  # [episodes · n, the fields of an `Event`]
    outlooks: np.ndarray
    slots: int


def recorded(episodes: Sequence[Episode], n: int, units: Units) -> Tape:
    padding = Event._make([0.0] * len(Event._fields))._replace(slot=-1.0)
    events, passed = np.tile(padding, (len(episodes), n, 1)), 0
    for own, episode in zip(events, episodes):
        requests = episode.requests
        rows, gives_back, slots = _in_turn(episode.freed_before)
        found = Event(*(x[rows] if np.ndim(x) else x for x in requests))._replace(
            units=units.of(requests.units)[rows],
            is_wanted=np.broadcast_to(requests.is_wanted, len(requests.first))[rows] & ~gives_back,
            outlook=(passed + requests.length.cumsum() - requests.length)[rows],
            slot=slots,
            gives_back=gives_back,
        )
        own[: len(rows)] = np.stack(np.broadcast_arrays(*found), axis=1)[:n]
        passed += len(episode.outlooks)
    flat = events.reshape(-1, len(Event._fields))
    outlooks = np.vstack([*(x.outlooks for x in episodes), np.zeros((1, episodes[0].outlooks.shape[1]))])
    return Tape(flat, outlooks, int(Event(*flat.T).slot.max()) + 1)


def _in_turn(freed_before: np.ndarray) -> tuple[Any, Any, Any]:
    """For each event: its request, whether it is a cancellation, and its slot. Slots are used again."""
    count = len(freed_before)
    freed = np.flatnonzero((freed_before >= 0) & (freed_before < count))
    order = np.argsort(np.append(np.arange(count), freed_before[freed] - 0.5), kind="stable")
    rows, gives_back = np.append(np.arange(count), freed)[order], order >= count
    slots, spare, opened = np.full(count, -1), list[int](), 0
    for event in np.flatnonzero(freed_before[rows] >= 0):
        row = rows[event]
        if gives_back[event]:
            spare.append(slots[row])
        elif spare:
            slots[row] = spare.pop()
        else:
            slots[row], opened = opened, opened + 1
    return rows, gives_back, slots[rows]
