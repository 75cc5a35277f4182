"""The nearest point that has no negative entry, in the metric of a Fisher matrix."""

import numpy as np
from scipy import optimize

from onlineco.core.devices import Array, is_on_host, library_of

_RIDGE = 0.01  # of F's mean eigenvalue, which makes F a metric even where a batch says nothing
_PULL, _ROUNDS = 0.2, 400  # ADMM's ρ, and enough of its rounds for that ridge


def nearest_never_negative(point: Array, fisher: Array) -> Array:
    metric = fisher / fisher.diagonal().mean().clip(min=1e-300) + _RIDGE * _identity(fisher)
    return exactly(point, metric) if is_on_host(point) else in_rounds(point, metric)


def exactly(point: np.ndarray, metric: np.ndarray) -> np.ndarray:
    root = np.linalg.cholesky(metric).T
    return optimize.nnls(root, root @ point)[0]


def in_rounds(point: Array, metric: Array) -> Array:
    """By ADMM, on tensors. It looks at no result on the way, so a GPU never waits for the host."""
    inverse = library_of(metric).linalg.inv_ex(metric + _PULL * _identity(metric)).inverse
    fixed, found, excess = inverse @ (metric @ point), point.clip(min=0), 0 * point
    for _ in range(_ROUNDS):
        free = fixed + _PULL * (inverse @ (found - excess)) + excess
        found, excess = free.clip(min=0), free.clip(max=0)
    return found


def _identity(like: Array) -> Array:
    return library_of(like).eye(len(like), dtype=like.dtype, device=like.device)
