"""Fits a `Risk` on the training rows: a logistic regression, with one weight for each level of a factor."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import sparse, special

from .cancellations import Outcomes
from .periods import Requests
from .risk import LEAD, LENGTH, Factor, Risk

MOST_LABELS = 50  # of a trait; the rarer ones count as average
_RANGES = {LEAD: 10, LENGTH: 4}
_RIDGE = 2.0  # it holds a weight near 0 until a level has some ten rows
_NEWTON_STEPS = 12
_LEADS = (0, 0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9)  # quantiles, at which `pending` is measured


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
