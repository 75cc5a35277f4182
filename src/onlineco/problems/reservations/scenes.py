"""The log's windows as they might have been: with less or more demand, and with lower or higher rates.

More demand is borrowed from a window some cycles away. So training meets growth, inflation and
changes in the price of booking early before the policy does.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from onlineco.ops import Lanes

from .forecast import Forecast, Tally, expected, hats, remoteness, running, signals
from .kinds import Units
from .risk import facts_of

_DEMAND, _RATES = 0.45, 0.1  # the logarithm of a factor: at most that for demand, and about that for rates
_TILT = 0.35  # and about that for the rates of the earliest bookings over those of the latest
_ENOUGH = 350  # requests in the busiest window; a log with more needs less variety, and keeps its own shape
_BUSIER = 1.2  # a scene has at most that many times the requests of the busiest window, or of `_ENOUGH`
_MOST_KEPT = 4000  # requests of a scene; in a busier log, each stands for several


class Scene(NamedTuple):
    rows: np.ndarray  # in the order of their arrival
    origins: np.ndarray  # of each row's own window
    demand: float  # factors
    rates: float
    tilts: np.ndarray  # a further factor for each row's rate


class Sight(NamedTuple):
    """What a scene's requests see of each place that they hold. Lists are by pool."""

    remote: np.ndarray
    seen: list[tuple[Any, ...]]  # `signals`
    means: list[np.ndarray]  # of the rates, with the request itself
    later: list[Tally]  # of the requests that are yet to come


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


class Scenes:
    def __init__(self, problem: Any) -> None:
        self.problem, self.windows = problem, problem.windows
        self.requests, logged = self.windows.requests, problem.logged(problem.rows.T)
        self.outcomes = problem.outcomes(problem.rows)
        self.doubt = problem.cancelling.of_each(facts_of(self.requests, problem.traits or (), logged.traits))
        self.is_wanted = problem.wants(self.requests)
        self.moments = _moments(self.requests.booked)
        self.most = _BUSIER * max(self.windows.busiest, _ENOUGH)
        self.kept = min(_MOST_KEPT / self.most, 1.0)
        random = np.random.default_rng(1)
        self.all = [self._scene(origin, random) for origin in self.windows.origins]
        events = (len(x.rows) + self.outcomes.is_cancelled[x.rows].sum() for x in self.all)
        self.busiest = max(math.ceil(max(events) / self.kept), 2)  # events, with all the demand
        self._episodes: list[Episode] = []

    def episodes(self, forecast: Forecast, n: int, share: float) -> list[Episode]:
        """For that share of the demand."""
        if not self._episodes:
            self._episodes = [self._episode(*pair, forecast) for pair in self.sights(forecast, self.all)]
        random = np.random.default_rng(2)
        return [x.taking(random.random(len(x.freed_before)) < share / self.kept) for x in self._episodes]

    def stretches(self, forecast: Forecast) -> dict[int, list[Tally]]:
        """Each pool's tally of the requests that start in each stretch of time."""
        requests, kinds, found = self.requests, self.problem.kinds, dict[int, list[Tally]]()
        demands, rates = self._counted(forecast, slice(None), 1.0)
        for first, kind, demand, rate in zip(
            *(x.tolist() for x in (requests.first, requests.kind, demands, rates))
        ):
            tallies = found.setdefault(forecast.stretch_of(first), [Tally()] * kinds.count)
            for pool in kinds.confined_to[int(kind)]:
                tallies[pool] = tallies[pool].after(demand, rate, forecast.stretch_prior)
        return found

    def sights(self, forecast: Forecast, scenes: list[Scene]) -> Iterator[tuple[Scene, Sight]]:
        times, places = np.unique(self.requests.booked // forecast.stretch, return_inverse=True)
        stretches = self.stretches(forecast)
        recent = np.array([forecast.recent(stretches, x * forecast.stretch) for x in times])[places]
        for scene in scenes:
            yield scene, self._sight(scene, forecast, recent[scene.rows] * (scene.demand, scene.rates))

    def _scene(self, origin: float, random: np.random.Generator) -> Scene:
        windows, cycle = self.windows, self.problem.calendar.cycle
        demand = math.exp(random.uniform(-1, 1) * _DEMAND * min(_ENOUGH / windows.busiest, 1.0) ** 2)
        demand = min(demand, self.most / max(len(windows.members(origin)), 1))
        apart = cycle * math.ceil(windows.span * windows.stride / cycle)
        shifts = (origin + apart * x for x in random.permutation([-1, 1]))
        other = next((x for x in shifts if windows.earliest <= x <= windows.latest), origin)
        rows, origins = [], []
        for own, share in ((origin, min(demand, 1.0)), (other, demand - 1)):
            members = windows.members(own)
            rows.append(members[random.random(len(members)) < share * self.kept])
            origins.append(np.full(len(rows[-1]), own))
        chosen, starts = np.concatenate(rows), np.concatenate(origins)
        order = np.argsort(self.moments[chosen] - starts, kind="stable")
        leads = (self.requests.first - self.requests.booked)[chosen[order]]
        remote = remoteness(leads, self.problem.reach, np.minimum)
        tilts = np.exp(random.normal(0, _TILT) * (remote - remote.sum() / max(len(remote), 1)))
        return Scene(chosen[order], starts[order], demand, math.exp(random.normal(0, _RATES)), tilts)

    def _counted(self, forecast: Forecast, rows: Any, factor: Any) -> tuple[np.ndarray, np.ndarray]:
        demands, rates = forecast.counted(
            self.requests.quantity[rows],
            self.windows.rates[rows] * factor,
            self.doubt.chance[rows],
            np.minimum,
        )
        return demands * self.is_wanted[rows], rates

    def _sight(self, scene: Scene, forecast: Forecast, recent: np.ndarray) -> Sight:
        windows, rows = self.windows, scene.rows
        holds = windows.holds(*windows.places(rows, scene.origins))
        request, place = np.nonzero(holds)
        periods = windows.periods(scene.origins)[holds]
        leads = np.maximum(periods - self.requests.booked[rows[request]], 0)
        remote = remoteness(leads, self.problem.reach, np.minimum)
        usual = (hats(remote) * forecast.profile[:, forecast.phase(periods).astype(int)]).sum(axis=0)
        demands, rates = self._counted(forecast, rows, scene.rates * scene.tilts)
        seen, means, later = [], [], []
        for pool, is_confined in enumerate(
            self.problem.kinds.is_confined[:, self.requests.kind[rows].astype(int)]
        ):
            tallies = running(holds * (demands * is_confined / self.kept)[:, None], rates, forecast.prior)
            before = Tally(*(x[request, place] for x in tallies))
            seen.append(signals(usual, before, tuple(recent[request, pool].T)))
            means.append(Tally(*(x[request + 1, place] for x in tallies)).mean(forecast.prior))
            later.append(Tally(*(x[-1, place] - x[request + 1, place] for x in tallies[:2])))
        return Sight(remote, seen, means, later)

    def _episode(self, scene: Scene, sight: Sight, forecast: Forecast) -> Episode:
        rows, requests, outcomes = scene.rows, self.requests.taking(scene.rows), self.outcomes
        first, stop = self.windows.places(rows, scene.origins)
        rates = self.windows.rates[rows] * scene.rates * scene.tilts
        found = Event(
            first=first,
            length=stop - first,
            units=requests.quantity,
            kind=requests.kind,
            rate=rates,
            is_wanted=self.is_wanted[rows],
            outlook=0,
            expected=rates * self.doubt.paid[rows],
            counted=self._counted(forecast, rows, scene.rates * scene.tilts)[0],
            chance=self.doubt.chance[rows],
            pending=self.problem.cancelling.still_to_come(requests.first - requests.booked),
            pays=rates * np.minimum(outcomes.pays[rows] / np.maximum(requests.value, 1e-300), 1.0),
            slot=-1,
            gives_back=False,
        )
        freed = np.append(self.moments, np.inf)[outcomes.freed_before[rows]]
        freed_before = np.searchsorted(self.moments[rows] - scene.origins, freed - scene.origins)
        pools = zip(forecast.interpolated(sight.remote), sight.seen, self.problem.kinds.pool_sizes)
        outlooks = [sight.remote]
        for weights, seen, size in pools:
            demand, rate = expected(weights, seen)
            outlooks += [demand / size, rate]
        outlooks += sight.means  # for the guide rates
        return Episode(
            found,
            np.where(outcomes.is_cancelled[rows], freed_before, -1),
            np.stack(outlooks, axis=1, dtype="f4"),
        )


def _moments(booked: np.ndarray) -> np.ndarray:
    """Times that keep the rows' order: those of one period are spread evenly over it."""
    periods = np.maximum.accumulate(booked)
    first, stop = (np.searchsorted(periods, periods, side) for side in ("left", "right"))
    return periods + (np.arange(len(periods)) - first + 0.5) / (stop - first)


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
