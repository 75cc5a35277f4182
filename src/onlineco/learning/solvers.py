"""From the Fisher matrix [d, d] and the gradient [d] to the direction g of Algorithm 1, as pure functions."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from scipy import sparse
from scipy.linalg import lapack
from torch import Tensor

from onlineco.core.errors import UserError
from onlineco.models.basis import Batch

_ROUNDING = 1e-10
_RESIDUAL, _MAX_PRODUCTS = 1e-3, 300  # of conjugate gradients; the gradient's own noise is far larger


def solve_damped(fisher: Tensor, gradient: Tensor, radius: float, damping: float) -> Tensor:
    """Solve (F + damping·I) g = ∇, and shorten g to the radius."""
    if fisher.is_cpu:  # at the secretary's d = 20, torch's overhead is ten times the arithmetic
        matrix = fisher.numpy().copy()
        matrix.ravel()[:: len(matrix) + 1] += damping
        _, step, failed = lapack.dposv(matrix.T, gradient.numpy(), lower=True, overwrite_a=True)
        if failed:
            raise UserError(f"npg.damping={damping:g} is too small for features this large; raise it")
        return torch.from_numpy(step * (radius / max(radius, math.sqrt(step.dot(step)))))
    return _solve_damped_on_device(fisher, gradient, radius, damping)


def _solve_damped_on_device(fisher: Tensor, gradient: Tensor, radius: float, damping: float) -> Tensor:
    """No step of this waits for a GPU, so a failure gives NaN, which the next look at θ finds."""
    damped = fisher.clone()
    damped.diagonal().add_(damping)
    factor, failed = torch.linalg.cholesky_ex(damped.T)  # LAPACK's own layout saves a transposing copy
    half = torch.linalg.solve_triangular(factor, gradient[:, None], upper=False)
    g = torch.linalg.solve_triangular(factor.T, half, upper=True)[:, 0]
    return (g * (radius / torch.linalg.vector_norm(g).clamp_(min=radius))).masked_fill_(failed > 0, torch.nan)


def solve_normalised(fisher: Tensor, gradient: Tensor, radius: float, damping: float) -> Tensor:
    """The damped direction, at the length that moves the undecided states' logits by about 1.

    Neither the rewards' size nor their rarity then matters, so one η suits every problem. The damping
    is relative to F's mean eigenvalue, which falls as the policy grows certain.
    """
    tiny = 1e-100
    relative = fisher / fisher.diagonal().mean().clamp(min=tiny)
    g = solve_damped(relative, gradient / gradient.norm().clamp(min=tiny), 1 / tiny, damping)
    return g / torch.maximum((g @ relative @ g).clamp(min=tiny).sqrt(), g.norm() / radius)


def solve_kl(fisher: Any, gradient: Tensor, radius: float, damping: float) -> Tensor:
    """The damped direction, at the length where gᵀFg = 1. It takes SciPy's sparse matrices too.

    Its `Solver` gives it F as the mean over undecided states, so their logits move by about 1 in all, however
    many features there are. The damping is relative to F's mean eigenvalue.
    """
    tiny, scale = 1e-100, fisher.diagonal().mean() + 1e-100
    gradient = gradient / gradient.norm().clamp(min=tiny)
    if isinstance(fisher, Tensor):
        g = solve_damped(fisher / scale, gradient, 1 / tiny, damping)
        length = g @ fisher @ g
    else:
        damped = (fisher / scale + damping * sparse.eye_array(len(gradient))).tocsr()
        scaling = sparse.diags_array(1 / damped.diagonal())
        found, _ = sparse.linalg.cg(
            damped, gradient.cpu().numpy(), rtol=_RESIDUAL, maxiter=_MAX_PRODUCTS, M=scaling
        )
        g, length = gradient.new_tensor(found), gradient.new_tensor(found @ (fisher @ found))
    return g / torch.maximum(length.clamp(min=tiny).sqrt(), g.norm() / radius)


def solve_exact(fisher: Tensor, gradient: Tensor, radius: float, damping: float = 0.0) -> Tensor:
    """Algorithm 1, line 14: the least-norm minimiser of gᵀFg − 2gᵀ∇ over ‖g‖ ≤ radius, undamped."""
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


def _dense(fisher: Any, gradient: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
    return fisher if isinstance(fisher, Tensor) else gradient.new_tensor(fisher.toarray()), gradient


def _over_undecided_states(fisher: Any, gradient: Tensor, batch: Batch) -> tuple[Any, Tensor]:
    weight = batch.curvature.diagonal().amax(-1).mean(dtype=torch.float64).clamp(min=1e-100)
    # Returns can cancel exactly, and the solver would stretch the rounding that is left to a full step.
    is_signal = gradient.norm() > _ROUNDING * batch.slope.abs().mean()
    return fisher / (weight if isinstance(fisher, Tensor) else float(weight)), gradient * is_signal


class Solver(NamedTuple):
    """`prepare` puts a batch's F and ∇ into the form that `solve` takes with the radius and the damping."""

    solve: Callable[[Any, Tensor, float, float], Tensor]
    prepare: Callable[[Any, Tensor, Batch], tuple[Any, Tensor]] = _dense


SOLVERS = {
    "damped": Solver(solve_damped),
    "exact": Solver(solve_exact),
    "normalised": Solver(solve_normalised),
    "kl": Solver(solve_kl, _over_undecided_states),
}
