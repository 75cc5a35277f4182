"""The linear programmes behind the built-in problems' bounds and bid prices."""

from typing import Any, NamedTuple

import numpy as np

_USUAL_VALUES = 2.0**-10, 2.0**30  # the solver's tolerances are absolute, and suit these
_LARGEST_VALUE = 1e15  # the solver takes 1e20 for infinity
_MOST_ITERATIONS = 400_000  # and no limit of time, which would make a result depend on the machine
_TOLERANCE, _ROUNDING = 1e-7, 1e-14


class Solution(NamedTuple):
    amounts: np.ndarray
    prices: np.ndarray  # of the constraints
    bound: float  # from the prices, so it holds however inexact they are
    tolerance: float  # a total that is this close to the bound is optimal


def maximise(
    values: np.ndarray, most: np.ndarray, usage: Any, limits: np.ndarray, are_equalities: bool = False
) -> Solution | None:
    """The largest values · x with 0 ≤ x ≤ most and usage @ x ≤ limits. None if the solver gives up."""
    from scipy import optimize  # here, since it is slow to import

    scale = _scale(values)
    constraints = {"A_eq": usage, "b_eq": limits} if are_equalities else {"A_ub": usage, "b_ub": limits}
    bounds = np.stack([np.zeros(len(most)), most], axis=1)
    found = optimize.linprog(
        -values / scale, bounds=bounds, options={"maxiter": _MOST_ITERATIONS}, **constraints
    )
    if not found.success:
        return None
    prices = -scale * (found.eqlin.marginals if are_equalities else found.ineqlin.marginals.clip(max=0))
    bound = float(prices @ limits + np.maximum(values - usage.T @ prices, 0) @ most)
    return Solution(found.x, prices, bound, _TOLERANCE * scale * len(values) + _ROUNDING * bound)


def _scale(values: np.ndarray) -> float:
    """By the median, so that one huge value does not make all the others count as 0."""
    if not (values > 0).any():
        return 1.0
    typical, (low, high) = float(np.median(values[values > 0])), _USUAL_VALUES
    return max(1.0 if low <= typical <= high else typical, float(values.max()) / _LARGEST_VALUE)
