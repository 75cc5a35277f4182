"""The log's windows as they might have been: with less or more demand, and with lower or higher rates.

More demand is borrowed from a window some cycles away. So training meets growth, inflation and
changes in the price of booking early before the policy does.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from .forecast import Forecast, Tally, expected, hats, remoteness, running, signals
from .risk import facts_of
from .tape import Episode, Event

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
