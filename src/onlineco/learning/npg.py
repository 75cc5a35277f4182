"""Algorithm 1's update and its solvers, as pure functions. The update alone decides how far θ moves."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from onlineco.compiler.engine import Engine
from onlineco.core.devices import (
    Array,
    beside,
    cast,
    copy_of,
    is_known_false,
    is_on_host,
    library_of,
    to_host,
    with_tensors,
)
from onlineco.core.errors import UserError
from onlineco.learning.recipe import Step
from onlineco.learning.tabled import Tabled
from onlineco.learning.tangent import Solve, Tangent, unit_features
from onlineco.policies.amounts import AT_AN_END, AmountsBasis
from onlineco.policies.basis import Basis, Batch
from onlineco.policies.learned import LearnedBasis

_TINY = 1e-100
_FEW_FEATURES = 400  # up to here, a whole run's solving takes less time than importing SciPy
_ROUNDING = 1e-10
_RESIDUAL, _MAX_PRODUCTS = 1e-3, 300  # of conjugate gradients; the gradient's own noise is far larger


def dense(fisher: Any, gradient: Array, batch: Batch) -> tuple[Array, Array]:
    return beside(fisher.toarray(), gradient) if _is_sparse(fisher) else fisher, gradient


class Solver(NamedTuple):
    """`prepare` puts a batch's F and ∇ into the form that `solve` takes with the radius and the damping."""

    solve: Callable[[Any, Array, float, float], Array]
    prepare: Callable[[Any, Array, Batch], tuple[Any, Array]] = dense


@np.errstate(all="ignore")  # a run looks at θ itself, and says why it is no longer finite
def update(
    theta: Array, batch: Batch, age: int, basis: Basis, solver: Solver, step: Step, engine: Engine
) -> tuple[Array, Array]:
    """θ_{t+1} and g_t, from θ_t and a batch that was drawn with it (lines 12 to 15). `age` is t."""
    if isinstance(basis, AmountsBasis):
        return _update_each(theta, batch, age, basis, solver, step, engine)
    if is_known_false(batch.slope.any()):  # no reward
        return theta, np.zeros_like(theta)
    local = linearised(basis, theta, batch, age, step, engine)
    fisher, gradient = solver.prepare(*local.statistics(batch), batch)
    length = step.length(age)
    g = local.direction(
        lambda f, pull: solver.solve(f, pull, step.radius, step.damping), fisher, gradient, length
    )
    return local.theta + length * g, g


def _update_each(
    theta: Array, batch: Batch, age: int, basis: AmountsBasis, solver: Solver, step: Step, engine: Engine
) -> tuple[Array, Array]:
    """Each network by itself."""
    xp, found = library_of(theta), []
    for number, (own, weights, part) in enumerate(basis.parts(theta, batch)):
        if own is basis.listed:
            found.append(update(weights, part, age, own, solver, step, engine))
        else:
            moving = part._replace(curvature=part.curvature * (part.curvature > 2 * AT_AN_END))
            is_stuck = moving.weights.sum() < step.alert * (part.weights > 0).sum()
            fine = step if batch.focus is None else step.focused(batch.focus[number])
            moved, g = update(weights, moving, age, own, solver, fine._replace(shrink=0.0), engine)
            found.append((_kept_alert(copy_of(moved), basis.listed.hidden, is_stuck, age, fine), g))
    thetas, directions = zip(*found)
    return xp.concat(thetas), xp.concat(directions)


def _kept_alert(theta: Array, units: int, is_stuck: Array, age: int, step: Step) -> Array:
    """Draws an amount out of regions in which noise changes nothing, and so teaches nothing.

    It may ask for more than there is, or be stuck far beyond an end of its range in nearly all states.
    """
    linear, (strength, end) = theta[:-units].reshape(-1, units + 1)[:, -1], step.pull
    linear[-1] -= strength * step.length(age) * max(1 - age / end, 0)
    linear *= 1 - step.shrink * is_stuck
    theta[-units:] *= 1 - step.shrink * is_stuck
    return theta


def averaged(average: Array, theta: Array, age: int) -> Array:
    """Takes in the θ of that iteration. The weights grow as its cube, so the last third or so counts."""
    return average + 4 / (age + 4) * (theta - average)


def linearised(
    basis: Basis, theta: Array, batch: Batch, age: int, step: Step, engine: Engine
) -> "Linear | Tangent | Tabled":
    """The policy near `theta`, as a log-linear one."""
    if isinstance(basis, LearnedBasis) and basis.cells:
        return Tabled(basis, theta, batch, age, step, engine)
    if isinstance(basis, LearnedBasis):
        return Tangent(theta, unit_features(engine, basis.variable_count, basis.hidden), batch, age, step)
    return Linear(basis, theta, engine)


class Linear:
    """A policy that is log-linear already."""

    def __init__(self, basis: Basis, theta: Array, engine: Engine) -> None:
        self.basis, self.theta, self.engine = basis, theta, engine

    def statistics(self, batch: Batch) -> tuple[Any, Array]:
        return self.basis.statistics(batch, self.engine)

    def direction(self, solve: Solve, fisher: Any, gradient: Array, length: float) -> Array:
        g = solve(fisher, gradient)
        if not self.basis.is_never_negative:
            return g
        from onlineco.learning.projection import nearest_never_negative  # here, since SciPy is slow to import

        # Clipping would keep the rises that a fall was to offset.
        return (nearest_never_negative(self.theta + length * g, fisher) - self.theta) / length


def solve_damped(fisher: Array, gradient: Array, radius: float, damping: float) -> Array:
    """Solve (F + damping·I) g = ∇, and shorten g to the radius."""
    g = _by_cholesky(fisher, gradient, damping)
    return g * (radius / _length(g).clip(min=radius))


def solve_kl(fisher: Any, gradient: Array, radius: float, damping: float) -> Array:
    """The damped direction, at the length where gᵀFg = 1. It takes SciPy's sparse matrices too.

    Its `Solver` gives it F as the mean over undecided states, so their logits move by about 1 in all, however
    many features there are. The damping is relative to F's mean eigenvalue.
    """
    relative = fisher / (fisher.diagonal().mean() + _TINY)
    gradient = gradient / _length(gradient).clip(min=_TINY)
    if _is_sparse(fisher):
        found = _by_conjugate_gradients(relative, to_host(gradient), damping)
        g, length = beside(found, gradient), beside(np.array(found @ (fisher @ found)), gradient)
    else:
        if is_on_host(fisher) and len(fisher) <= _FEW_FEATURES:
            g = np.linalg.solve(relative + damping * np.eye(len(fisher)), gradient)
        else:
            g = _by_cholesky(relative, gradient, damping)
        length = g @ fisher @ g
    return g / library_of(g).maximum(length.clip(min=_TINY) ** 0.5, _length(g) / radius)


def _by_cholesky(fisher: Array, gradient: Array, damping: float) -> Array:
    if is_on_host(fisher):
        from scipy.linalg import lapack

        matrix = fisher.copy()
        matrix.ravel()[:: len(matrix) + 1] += damping
        _, g, failed = lapack.dposv(matrix.T, gradient, lower=True, overwrite_a=True)
        if failed:
            raise UserError(f"npg.damping={damping:g} is too small for features this large; raise it")
        return g
    # No step of this waits for a GPU, so a failure gives NaN, which the next look at θ finds.
    linalg, damped = library_of(fisher).linalg, fisher.clone()
    damped.diagonal().add_(damping)
    factor, failed = linalg.cholesky_ex(damped.T)  # LAPACK's own layout saves a transposing copy
    half = linalg.solve_triangular(factor, gradient[:, None], upper=False)
    return linalg.solve_triangular(factor.T, half, upper=True)[:, 0].masked_fill_(failed > 0, math.nan)


def _by_conjugate_gradients(fisher: Any, gradient: np.ndarray, damping: float) -> np.ndarray:
    from scipy import sparse

    damped = (fisher + damping * sparse.eye_array(len(gradient))).tocsr()
    scaling = sparse.diags_array(1 / damped.diagonal())
    return sparse.linalg.cg(damped, gradient, rtol=_RESIDUAL, maxiter=_MAX_PRODUCTS, M=scaling)[0]


def solve_exact(fisher: Array, gradient: Array, radius: float, damping: float = 0.0) -> Array:
    """Algorithm 1, line 14: the least-norm minimiser of gᵀFg − 2gᵀ∇ over ‖g‖ ≤ radius, undamped."""
    xp = library_of(fisher)
    values, vectors = xp.linalg.eigh(fisher)
    pull = vectors.T @ gradient
    # What rounding leaves in F's null space is not signal, in F or in ∇.
    rounding = len(values) * xp.finfo(fisher.dtype).eps
    null = values <= rounding * values[-1]
    keep = (pull != 0) & ~(null & (abs(pull) <= rounding**0.5 * _length(pull)))
    values, pull, vectors = xp.where(null, 0.0, values)[keep], pull[keep], vectors[:, keep]
    if not len(values):
        return xp.zeros_like(gradient)

    # g(μ) = (F + μI)⁻¹∇. Newton's method on 1/‖g(μ)‖ climbs to the multiplier from any lower bound.
    multiplier = (abs(pull) / radius - values).max().clip(min=0)
    for _ in range(100):
        g = pull / (values + multiplier)
        length = _length(g)
        if length <= radius * (1 + 1e-13):
            break
        multiplier = multiplier + (length / radius - 1) / ((g / length) ** 2 / (values + multiplier)).sum()
    return vectors @ g * (radius / length.clip(min=radius))


def _length(x: Array) -> Array:
    return (x @ x) ** 0.5


def _is_sparse(fisher: Any) -> bool:
    return hasattr(fisher, "toarray")


def _over_undecided_states(fisher: Any, gradient: Array, batch: Batch) -> tuple[Any, Array]:
    weights = library_of(gradient).amax(batch.weights, axis=0)
    weight = cast(weights, "float64").mean().clip(min=_TINY)
    # Returns can cancel exactly, and the solver would stretch the rounding that is left to a full step.
    is_signal = _length(gradient) > _ROUNDING * abs(batch.slope).mean()
    return fisher / (float(weight) if _is_sparse(fisher) else weight), gradient * is_signal


SOLVERS = {
    "damped": Solver(solve_damped),
    "exact": Solver(solve_exact),
    "kl": Solver(solve_kl, _over_undecided_states),
}


def solver_of(given: Any, features: int) -> Solver:
    """From a built-in one's name, or the user's own function."""
    if given != "kl" or features > _FEW_FEATURES:
        import scipy.linalg  # noqa: F401  (now, so that a run's limit on threads covers it)
    return SOLVERS[given] if isinstance(given, str) else Solver(with_tensors(given))
