"""Theorem 7: κ of a threshold sampler and of the naive one, with one-hot features.

Thresholds are counts of skipped candidates: ⌊np⌋ for the optimal policy and ⌊nq⌋ for the sampler.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from onlineco.kit import TabulatedBasis

from .analysis import SecretaryAnalysis, Visitation
from .problem import Secretary
from .series import threshold_logits


def ln_k_curl(record_probs: Sequence[float], optimal_skip: int, sampler_skip: int) -> float:
    """ln Π 1/(1 − P_j), over the candidates that the sampler may take and the optimum skips."""
    return float(0.0 - _log_no_record(record_probs)[sampler_skip:optimal_skip].sum())


def ln_k_naive(record_probs: Sequence[float], optimal_skip: int) -> float:
    """ln of 2^skip · max(1, max_i Π_{skip < j < i} 2(1 − P_j))."""
    products = np.cumsum(math.log(2) + _log_no_record(record_probs)[optimal_skip:-1])
    return optimal_skip * math.log(2) + float(products.max(initial=0.0))


def _log_no_record(record_probs: Sequence[float]) -> np.ndarray:
    with np.errstate(divide="ignore"):
        return np.log1p(-np.asarray(record_probs, dtype=np.float64))


def failure_series(n: int, sampler_skip: int) -> list[float]:
    """§4.2's adversary: classical until the sampler starts accepting, then almost all records."""
    almost = 1 - 2 ** -(n / (n - sampler_skip - 1) + 1)
    return [1 / i if i <= sampler_skip else almost for i in range(1, n + 1)]


CASES: dict[str, Callable[[int, int], list[float]]] = {
    "classical": lambda n, skip: [1 / i for i in range(1, n + 1)],
    "P = 1/2": lambda n, skip: [1.0] + [0.5] * (n - 1),
    "failure": failure_series,
}


class Comparison(NamedTuple):
    case: str
    n: int
    ln_k_curl: float
    ln_kappa_curl: float
    ln_k_naive: float
    ln_kappa_naive: float


def compare(case: str, n: int, q: float) -> Comparison:
    """The formulas beside κ as computed at θ = 0, for a sampler that skips ⌊nq⌋ candidates."""
    sampler_skip = min(max(math.floor(n * q + 1e-9), 1), n - 2)
    probs = CASES[case](n, sampler_skip)
    problem = Secretary(n=n, record_probs=probs)
    series = problem.record_series()
    basis = problem.basis("one_hot", None)
    assert series and isinstance(basis, TabulatedBasis)
    analysis = SecretaryAnalysis(series, basis)
    skip, theta, star = series.optimal_skip(), np.zeros(2 * n), Visitation.of(series.optimal_logits())
    curl, naive = (
        analysis.ln_kappa(theta, star, Visitation.grafted(logits))
        for logits in (threshold_logits(n, sampler_skip), np.zeros((n, 2)))
    )
    return Comparison(case, n, ln_k_curl(probs, skip, sampler_skip), curl, ln_k_naive(probs, skip), naive)
