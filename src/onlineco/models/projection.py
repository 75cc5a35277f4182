"""The nearest point that has no negative entry, in the metric of a Fisher matrix."""

import numpy as np
import torch
from scipy import optimize
from torch import Tensor

_RIDGE = 0.01  # of F's mean eigenvalue, which makes F a metric even where a batch says nothing
_PULL, _ROUNDS = 0.2, 400  # ADMM's ρ, and enough of its rounds for that ridge


def nearest_never_negative(point: Tensor, fisher: Tensor) -> Tensor:
    identity = torch.eye(len(point), dtype=fisher.dtype, device=fisher.device)
    metric = fisher / fisher.diagonal().mean().clamp(min=1e-300) + _RIDGE * identity
    return exactly(point, metric) if point.is_cpu else in_rounds(point, metric)


def exactly(point: Tensor, metric: Tensor) -> Tensor:
    root = np.linalg.cholesky(metric.numpy()).T
    return torch.from_numpy(optimize.nnls(root, root @ point.numpy())[0])


def in_rounds(point: Tensor, metric: Tensor) -> Tensor:
    """By ADMM. It looks at no result on the way, so a GPU never waits for the host."""
    identity = torch.eye(len(point), dtype=metric.dtype, device=metric.device)
    inverse = torch.linalg.inv_ex(metric + _PULL * identity).inverse
    fixed, found, excess = inverse @ (metric @ point), point.clamp(min=0), torch.zeros_like(point)
    for _ in range(_ROUNDS):
        free = fixed + _PULL * (inverse @ (found - excess)) + excess
        found, excess = free.clamp(min=0), free.clamp(max=0)
    return found
