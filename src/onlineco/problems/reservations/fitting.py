"""Fits the forecast of the demand, and the chance of a cancellation, on the training rows."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import optimize, sparse, special

from .forecast import KNOTS, RECENT, Forecast, hats
from .periods import Requests
from .risk import LEAD, LENGTH, Factor, Outcomes, Risk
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
MOST_LABELS = 50  # of a trait; the rarer ones count as average
_RANGES = {LEAD: 10, LENGTH: 4}
_RIDGE = 2.0  # it holds a weight near 0 until a level has some ten rows
_NEWTON_STEPS = 12
_LEADS = (0, 0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9)  # quantiles, at which `pending` is measured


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


def fitted_risk(
    requests: Requests, facts: Mapping[str, np.ndarray], outcomes: Outcomes
) -> dict[str, Any] | None:
    is_cancelled = outcomes.is_cancelled
    if not is_cancelled.any():
        return None
    factors = {name: _levels(name, column) for name, column in facts.items()}
    design = _design(factors, facts)
    odds, has_fee = _logistic(design, is_cancelled), is_cancelled & (requests.value > 0)
    shares = np.minimum(outcomes.pays[has_fee] / requests.value[has_fee], 1.0)
    fees = _ridge(design[has_fee], np.ones(len(shares)), design[has_fee].T @ shares)
    ends = np.cumsum([1, *(len(factor.levels) for factor in factors.values())])
    found: dict[str, Any] = {
        "usual": [float(is_cancelled.mean()), float(shares.mean()) if len(shares) else 0.0],
        "base": [float(odds[0]), float(fees[0])],
        "factors": {
            name: factor._replace(odds=odds[start:stop].tolist(), fees=fees[start:stop].tolist())._asdict()
            for (name, factor), start, stop in zip(factors.items(), ends, ends[1:])
        },
    }
    return found | _pending(requests, outcomes, Risk(found).of_each(facts).chance)


def _levels(name: str, column: np.ndarray) -> Factor:
    if name in _RANGES:
        shares = np.arange(_RANGES[name]) / _RANGES[name]
        return Factor(np.unique(np.quantile(column, shares, method="lower")).tolist(), True, [], [])
    labels, counts = np.unique(column, return_counts=True)
    return Factor(sorted(labels[np.argsort(-counts, kind="stable")[:MOST_LABELS]].tolist()), False, [], [])


def _design(factors: Mapping[str, Factor], facts: Mapping[str, np.ndarray]) -> Any:
    """[rows, weights]: a 1 for the base, and for each factor's level."""
    count = len(facts[LEAD])
    blocks = [sparse.csr_array(np.ones((count, 1)))]
    for name, factor in factors.items():
        places = np.array([factor.place(x) for x in facts[name].tolist()])
        rows = np.flatnonzero(places >= 0)
        blocks.append(
            sparse.csr_array((np.ones(len(rows)), (rows, places[rows])), (count, len(factor.levels)))
        )
    return sparse.hstack(blocks, format="csr")


def _logistic(design: Any, happened: np.ndarray) -> np.ndarray:
    weights = np.zeros(design.shape[1])
    for _ in range(_NEWTON_STEPS):
        odds = design @ weights
        chances = special.expit(odds)
        curvature = chances * (1 - chances)
        weights = _ridge(design, curvature, design.T @ (curvature * odds + happened - chances))
    return weights


def _ridge(design: Any, row_weights: np.ndarray, pull: np.ndarray) -> np.ndarray:
    penalty = np.append(0.01, np.full(design.shape[1] - 1, _RIDGE))  # the base is all but free
    return np.linalg.solve(
        (design.T @ sparse.diags_array(row_weights) @ design).toarray() + np.diag(penalty), pull
    )


def _pending(requests: Requests, outcomes: Outcomes, chances: np.ndarray) -> dict[str, list[float]]:
    """At the end of the period that is some lead before a stay: later cancellations, over those expected."""
    ahead = requests.first - requests.booked
    leads = np.unique(np.quantile(ahead, _LEADS, method="lower"))
    freed_in = np.append(requests.booked, np.inf)[outcomes.freed_before]
    found = []
    for lead in leads:
        stands = (ahead >= lead) & (freed_in > requests.first - lead)
        volume = requests.volume * stands
        found.append(volume @ outcomes.is_cancelled / max(volume @ chances, 1e-300))
    # A later lead is measured on fewer rows, so a dip there is noise.
    return {"leads": leads.tolist(), "pending": np.minimum(np.maximum.accumulate(found), 1.0).tolist()}
