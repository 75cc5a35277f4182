"""Algorithm 1's mathematics as pure functions: the Fisher matrix, the gradient and the step."""

from typing import NamedTuple

import numpy as np
import torch
from scipy.linalg import lapack
from torch import Tensor

from onlineco.core.errors import UserError
from onlineco.models.bases import Basis

SOLVERS = ("damped", "exact", "normalised")

_CHUNK_ENTRIES = 2**22


class Batch(NamedTuple):
    """Algorithm 2's samples: N lanes at each of H steps, with K options and V variables.

    The score of action a is Σ_k ([a = k] − π_k) φ_k, so a lane adds Σ_jk curvature_jk φ_j φ_kᵀ to the
    Fisher matrix and Σ_k slope_k φ_k to the gradient. An episode that ended earlier has zeros.
    """

    variables: Tensor  # [K, V, H, N]
    curvature: Tensor  # [K, K, H, N]
    slope: Tensor  # [K, H, N]


def fisher_and_gradient(basis: Basis, batch: Batch) -> tuple[Tensor, Tensor]:
    """Algorithm 1, line 12, divided by H·N: written out plainly, for any basis and any K."""
    options, steps, lanes = batch.slope.shape
    variables, curvature, slope = (part.flatten(-2) for part in batch)
    t = torch.arange(steps * lanes, device=slope.device) // lanes
    fisher = slope.new_zeros((basis.size, basis.size), dtype=torch.float64)
    gradient = fisher.new_zeros(basis.size)
    chunk = max(1, _CHUNK_ENTRIES // (options * basis.size))
    for start in range(0, steps * lanes, chunk):
        part = slice(start, start + chunk)
        phi = basis.features(t[part], variables[..., part].transpose(0, 1).double())
        phi = phi.expand(options, -1, -1)
        weighted = torch.einsum("jkl,kld->jld", curvature[..., part].double(), phi)
        fisher += phi.flatten(0, 1).T @ weighted.flatten(0, 1)
        gradient += slope[:, part].double().flatten() @ phi.flatten(0, 1)
    return fisher / (steps * lanes), gradient / (steps * lanes)


def solve_damped(fisher: Tensor, gradient: Tensor, radius: float, damping: float) -> Tensor:
    """Solve (F + damping·I) g = ∇, and shorten g to the radius."""
    if fisher.is_cpu:  # at the secretary's d = 20, torch's overhead is ten times the arithmetic
        matrix = fisher.numpy().copy()
        matrix.ravel()[:: len(matrix) + 1] += damping
        _, step, failed = lapack.dposv(matrix.T, gradient.numpy(), lower=True, overwrite_a=True)
        if failed:
            raise UserError(f"npg.damping={damping:g} is too small for features this large; raise it")
        return torch.from_numpy(step * (radius / max(radius, float(np.linalg.norm(step)))))
    return _solve_damped_on_device(fisher, gradient, radius, damping)


def _solve_damped_on_device(fisher: Tensor, gradient: Tensor, radius: float, damping: float) -> Tensor:
    """No step of this waits for a GPU."""
    damped = fisher.clone()
    damped.diagonal().add_(damping)
    factor, _ = torch.linalg.cholesky_ex(damped.T)  # LAPACK's own layout saves a transposing copy
    half = torch.linalg.solve_triangular(factor, gradient[:, None], upper=False)
    g = torch.linalg.solve_triangular(factor.T, half, upper=True)[:, 0]
    return g * (radius / torch.linalg.vector_norm(g).clamp_(min=radius))


def solve_normalised(fisher: Tensor, gradient: Tensor, radius: float, damping: float) -> Tensor:
    """The damped direction, at the length that moves the undecided states' logits by about 1.

    Neither the rewards' size nor their rarity then matters, so one η suits every problem. The damping
    is relative to F's mean eigenvalue, which falls as the policy grows certain.
    """
    tiny = 1e-100
    relative = fisher / fisher.diagonal().mean().clamp(min=tiny)
    g = solve_damped(relative, gradient / gradient.norm().clamp(min=tiny), 1 / tiny, damping)
    return g / torch.maximum((g @ relative @ g).clamp(min=tiny).sqrt(), g.norm() / radius)


def solve_exact(fisher: Tensor, gradient: Tensor, radius: float) -> Tensor:
    """Algorithm 1, line 14: the least-norm minimiser of gᵀFg − 2gᵀ∇ over ‖g‖ ≤ radius."""
    values, vectors = torch.linalg.eigh(fisher)
    pull = vectors.T @ gradient
    # What rounding leaves in F's null space is not signal, in F or in ∇.
    rounding = len(values) * torch.finfo(fisher.dtype).eps
    null = values <= rounding * values[-1]
    keep = (pull != 0) & ~(null & (pull.abs() <= rounding**0.5 * pull.norm()))
    values, pull, vectors = torch.where(null, 0.0, values)[keep], pull[keep], vectors[:, keep]
    if not len(values):
        return torch.zeros_like(gradient)

    # g(μ) = (F + μI)⁻¹∇. Newton's method on 1/‖g(μ)‖ climbs to the multiplier from any lower bound.
    multiplier = (pull.abs() / radius - values).max().clamp(min=0)
    for _ in range(100):
        g = pull / (values + multiplier)
        length = g.norm()
        if length <= radius * (1 + 1e-13):
            break
        multiplier = multiplier + (length / radius - 1) / ((g / length) ** 2 / (values + multiplier)).sum()
    return vectors @ g * (radius / length.clamp(min=radius))
