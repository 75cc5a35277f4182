"""Fits a `Forecast` on the training rows, by least squares with weights that are never negative."""

import math
from typing import Any

import numpy as np
from scipy import optimize

from .forecast import KNOTS, RECENT, Forecast, hats
from .scenes import Scenes

_SCENES, _MOST_SAMPLES = 256, 400  # and places of each
_PHASES = 24  # of a profile, at most
_SAMPLED = 8  # periods of each request
_PROFILE_PRIOR = 3  # requests in each phase, as if they were average
_PRIOR = 0.4  # usual requests, of a period's level
_PER_STRETCH = 50  # requests, at least
_QUIET = 0.25  # the quantile of recent demand that empty books count as
_DEARER = 1.5  # than 99% of the training rates: the most that one request counts for
_KEPT_REACHES = 2  # of the last stretches, which early bookings for later periods look back on
_MOST_KEPT = 100  # stretches
_SMOOTHING = 1e-3  # between neighbouring knots, so that one without samples follows the others


def fitted_forecast(scenes: Scenes) -> dict[str, Any]:
    problem = scenes.problem
    found = _scales(scenes)
    forecast = Forecast(found, problem.kinds.count, problem.calendar.cycle)
    stretches = scenes.stretches(forecast)
    times = np.unique(scenes.requests.booked)
    recent = np.array([forecast.recent(stretches, x) for x in times.tolist()])
    of_rows = recent[np.searchsorted(times, scenes.requests.booked)]
    found |= {"quiet": np.quantile(of_rows, _QUIET, axis=0).tolist(), "profile": _profile(scenes)}
    forecast = Forecast(found, problem.kinds.count, problem.calendar.cycle)
    since = max(stretches) - _KEPT_REACHES * problem.reach - RECENT * forecast.stretch
    last = [[start, list(map(list, own))] for start, own in sorted(stretches.items()) if start >= since]
    return found | {"weights": _weights(scenes, forecast).tolist(), "trained_on": last[-_MOST_KEPT:]}


def _scales(scenes: Scenes) -> dict[str, Any]:
    problem, requests, cycle = scenes.problem, scenes.requests, scenes.problem.calendar.cycle
    # The middle half, so that a few stray dates do not count.
    pace = len(requests.first) / 2 / (np.ptp(np.quantile(requests.first, (0.25, 0.75))) + 1)
    return {
        "largest": float(np.quantile(requests.quantity, 0.99)),
        "dearest": _DEARER * max(float(np.quantile(scenes.windows.rates, 0.99)), 1.0),
        "prior": _PRIOR * problem.usual_quantity,
        "stretch": cycle * math.ceil(_PER_STRETCH / pace / cycle),
        "stretch_prior": _PER_STRETCH / 5 * problem.usual_quantity,
    }


def _profile(scenes: Scenes) -> list[list[float]]:
    """[knot, phase]: the demand that is booked within that lead, over its mean for all phases."""
    requests, cycle, found = scenes.requests, scenes.problem.calendar.cycle, []
    count, shares = min(cycle, _PHASES), (np.arange(_SAMPLED) + 0.5) / _SAMPLED
    periods = requests.first[:, None] + np.floor(requests.length[:, None] * shares)
    phases, leads = (periods % cycle * count // cycle).astype(int), periods - requests.booked[:, None]
    volumes = requests.volume.clip(max=np.quantile(requests.volume, 0.99))
    weights = np.broadcast_to(volumes[:, None] / volumes.mean() / _SAMPLED, periods.shape)
    widths = np.bincount(np.arange(cycle) * count // cycle) * count / cycle
    for remote in np.linspace(0, 1, KNOTS):
        is_later = leads <= remote**2 * scenes.problem.reach
        sums = np.bincount(phases[is_later], weights[is_later], count) / widths + _PROFILE_PRIOR
        found.append((sums / sums.mean()).tolist())
    return found


def _weights(scenes: Scenes, forecast: Forecast) -> np.ndarray:
    """[pool, knot, signal]. A rate counts by the demand that offers it."""
    random, pools = np.random.default_rng(0), scenes.problem.kinds.count
    squares, pulls = np.zeros((pools, 2, 3 * KNOTS, 3 * KNOTS)), np.zeros((pools, 2, 3 * KNOTS))
    for _, sight in scenes.sights(forecast, scenes.all[:_SCENES]):
        count = len(sight.remote)
        chosen = random.permutation(count)[:_MOST_SAMPLES]
        knots, stands_for = hats(sight.remote[chosen]), count / max(len(chosen), 1)
        for pool, (seen, later) in enumerate(zip(sight.seen, sight.later)):
            columns = np.array(np.broadcast_arrays(*seen))[:, chosen].reshape(2, 3, -1)
            designs = (knots[None, :, None] * columns[:, None]).reshape(2, 3 * KNOTS, -1)
            demand, worth = later.demand[chosen], later.worth[chosen]
            for part, (weight, target) in enumerate(((1.0, demand), (demand, worth))):
                squares[pool, part] += stands_for * (designs[part] * weight) @ designs[part].T
                pulls[pool, part] += stands_for * designs[part] @ target
    found = np.array([[_never_negative(*pair) for pair in zip(*own)] for own in zip(squares, pulls)])
    return found.reshape(pools, 2, KNOTS, 3).transpose(0, 2, 1, 3).reshape(pools, KNOTS, 6)


def _never_negative(square: np.ndarray, pull: np.ndarray) -> np.ndarray:
    """The w ≥ 0 that minimises wᵀ·square·w − 2 wᵀ·pull."""
    sizes = np.sqrt(square.diagonal().reshape(KNOTS, 3).mean(axis=0))
    scale = np.tile(np.where(sizes > 0, sizes, 1.0), KNOTS)
    steps = np.kron(np.diff(np.eye(KNOTS), axis=0), np.eye(3))
    steady = square / np.outer(scale, scale) + _SMOOTHING * steps.T @ steps + 1e-8 * np.eye(len(pull))
    root = np.linalg.cholesky(steady)
    return optimize.nnls(root.T, np.linalg.solve(root, pull / scale))[0] / scale
