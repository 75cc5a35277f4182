"""The Secretary Problem in closed form, when candidate i is a record with chance P_i, independently.

A policy is an array of accept logits [..., n, 2], for a non-record and a record; ±inf is allowed.
"""

from typing import Any

import numpy as np
from scipy.special import entr, expit, log_expit


def threshold_logits(n: int, skip: int) -> np.ndarray:
    """Reject the first `skip` candidates, then take the first record."""
    logits = np.full((n, 2), -np.inf)
    logits[skip:, 1] = np.inf
    return logits


def entropy(logits: np.ndarray) -> np.ndarray:
    return entr(expit(logits)) + entr(expit(-logits))


class RecordSeries:
    def __init__(self, record_probs: Any) -> None:
        self.probs = np.asarray(record_probs, dtype=np.float64)
        self.n = len(self.probs)
        self.arrivals = np.stack([1 - self.probs, self.probs], axis=1)
        self.last = np.append(np.cumprod(1 - self.probs[:0:-1])[::-1], 1.0)  # no record follows step t
        self.prize = np.stack([np.zeros(self.n), self.last], axis=1)  # for accepting

    def values(self, logits: np.ndarray, reg: float = 0.0) -> np.ndarray:
        """[..., n + 1]: the regularised value of reaching each step. Entry 0 is V^{π,λ}."""
        earned = expit(logits) * self.prize + (reg * entropy(logits) if reg else 0)
        return solve_backwards(self.mean(earned), self.mean(expit(-logits)))

    def value(self, logits: np.ndarray, reg: float = 0.0) -> float:
        return float(self.values(logits, reg)[0])

    def mean(self, by_record: np.ndarray) -> np.ndarray:
        """[..., n, 2] → [..., n]: the mean over whether the candidate is a record."""
        return by_record[..., 0] * self.arrivals[:, 0] + by_record[..., 1] * self.probs

    def gaps(self, logits: np.ndarray, reg: float = 0.0) -> np.ndarray:
        """[..., n, 2]: Q(accept) − Q(reject), without this step's own entropy term."""
        return self.prize - self.values(logits, reg)[..., 1:, None]

    def log_visits(self, logits: np.ndarray) -> np.ndarray:
        """[n, 2]: ln d^π(s) of Definition 1. Logarithms, because a naive sampler's 2⁻ⁱ underflows."""
        with np.errstate(divide="ignore"):
            log_arrivals = np.log(self.arrivals)
        passes = np.logaddexp.reduce(log_arrivals + log_expit(-logits), axis=1)
        return np.append(0, np.cumsum(passes[:-1]))[:, None] + log_arrivals

    def optimal_skip(self) -> int:
        """Dynamic programming: going backwards, take a record while that is no worse than waiting."""
        waiting = 0.0
        for t in reversed(range(self.n)):
            if self.last[t] < waiting:
                return t + 1
            waiting += self.probs[t] * (self.last[t] - waiting)
        return 0

    def optimal_logits(self, reg: float = 0.0) -> np.ndarray:
        """π*_λ: a threshold at λ = 0, and the soft Bellman equation's solution above it."""
        if reg == 0:
            return threshold_logits(self.n, self.optimal_skip())
        logits, waiting = np.empty((self.n, 2)), 0.0
        for t in reversed(range(self.n)):
            logits[t] = (self.prize[t] - waiting) / reg
            waiting += reg * self.arrivals[t] @ np.logaddexp(0, logits[t])
        return logits


def solve_backwards(earned: np.ndarray, passed: np.ndarray) -> np.ndarray:
    """[..., n] → [..., n + 1]: x_t = earned_t + passed_t · x_{t+1}, with x_n = 0."""
    earned, passed = np.moveaxis(earned, -1, 0), np.moveaxis(passed, -1, 0)
    x = np.zeros((len(earned) + 1, *earned.shape[1:]))
    for t in reversed(range(len(earned))):
        x[t] = earned[t] + passed[t] * x[t + 1]
    return np.moveaxis(x, 0, -1)
