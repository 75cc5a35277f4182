"""95% intervals, and paired tests at 5%."""

import math
from typing import Any

import numpy as np


def half_width(values: np.ndarray) -> Any:
    """Of Student's interval for the mean over the first axis. Infinite for a single value."""
    from scipy import special  # here, since SciPy is slow to import

    count = len(values)
    if count < 2:
        return np.full(values.shape[1:], math.inf)[()]
    with np.errstate(invalid="ignore"):  # an infinite κ has no spread
        return special.stdtrit(count - 1, 0.975) * values.std(axis=0, ddof=1) / math.sqrt(count)


def interval(totals: np.ndarray) -> tuple[float, float, float]:
    """The mean and its interval: Wilson's for wins and losses, Student's otherwise."""
    mean = float(totals.mean())
    if _wins_or_losses(totals):
        from scipy import stats

        low, high = stats.binomtest(int(totals.sum()), len(totals)).proportion_ci(method="wilson")
        return mean, float(low), float(high)
    half = float(half_width(totals))
    return mean, mean - half, mean + half


def verdict(learned: np.ndarray, other: np.ndarray) -> str:
    """The exact sign test for wins and losses, Student's otherwise."""
    from scipy import special

    difference = learned - other
    if _wins_or_losses(learned) and _wins_or_losses(other):
        wins, losses = int((difference > 0).sum()), int((difference < 0).sum())
        clear = wins + losses > 0 and special.bdtr(min(wins, losses), wins + losses, 0.5) < 0.025
    else:
        clear = abs(difference.mean()) > half_width(difference)
    return "unclear" if not clear else "better" if difference.mean() > 0 else "worse"


def _wins_or_losses(totals: np.ndarray) -> bool:
    return bool(((totals == 0) | (totals == 1)).all())
