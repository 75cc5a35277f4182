import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.linalg import norm

from onlineco.learning import npg, projection
from onlineco.learning.npg import update
from onlineco.learning.recipe import Step
from onlineco.policies.basis import Basis, Batch


@st.composite
def systems(draw, in_range=True):
    """F of any rank, with ∇ in its range, as Algorithm 1 makes them."""
    random = np.random.default_rng(draw(st.integers(0, 2**32)))
    size, rank = draw(st.integers(1, 8)), draw(st.integers(0, 10))
    scores = random.normal(size=(rank, size)) * 10.0 ** draw(st.integers(-3, 2))
    gradient = scores.T @ random.normal(size=rank) if in_range else random.normal(size=size)
    return scores.T @ scores, gradient, 10 ** draw(st.floats(-2, 3))


@given(st.one_of(systems(), systems(in_range=False)))
def test_the_exact_solver_meets_the_optimality_conditions(system):
    fisher, gradient, radius = system
    g = npg.solve_exact(*system)
    residual, tolerance = gradient - fisher @ g, 1e-8 * (norm(gradient) + norm(fisher) * norm(g))
    assert norm(g) <= radius * (1 + 1e-12)
    if norm(g) < radius * (1 - 1e-9):
        assert norm(residual) <= tolerance
    else:  # ∇ − Fg = μg for some μ ≥ 0
        assert norm(residual - norm(residual) * g / radius) <= tolerance


@given(systems())
def test_the_exact_solver_takes_the_least_norm(system):
    fisher, gradient, _ = system
    expected = np.linalg.pinv(fisher, rtol=1e-12, hermitian=True) @ gradient
    np.testing.assert_allclose(npg.solve_exact(fisher, gradient, 1e9), expected, rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize("kind", [np.asarray, torch.tensor])
@given(system=systems())
def test_the_damped_solver(kind, system):
    fisher, gradient, radius = system
    g = np.linalg.solve(fisher + 1e-3 * np.eye(len(gradient)), gradient)
    g *= radius / max(radius, np.linalg.norm(g))
    found = npg.solve_damped(kind(fisher), kind(gradient), radius, 1e-3)
    np.testing.assert_allclose(found, g, rtol=1e-5, atol=1e-6 * np.linalg.norm(g))


@pytest.mark.parametrize(
    ("radius", "factor"), [(10, 1 / np.sqrt(6 * 1.5**2 + 2)), (0.2, 0.2 / np.hypot(1.5, 1))]
)
def test_the_kl_step_on_a_diagonal_system(radius, factor):
    """F over its mean is (1.5, 0.5), so with a damping of 0.5 the direction is (3/2, 1/1)."""
    g = npg.solve_kl(np.diag([6.0, 2.0]), 1e5 * np.array([3.0, 1.0]), radius, 0.5)
    np.testing.assert_allclose(g, factor * np.array([1.5, 1]))


def test_an_empty_batch_gives_a_zero_step():
    nothing = np.zeros((3, 3)), np.zeros(3), 10.0
    for g in (
        npg.solve_exact(*nothing),
        npg.solve_damped(*nothing, 1e-6),
        npg.solve_kl(*nothing, 1e-6),
    ):
        assert g.tolist() == [0, 0, 0]


@pytest.mark.parametrize(("gradient", "length"), [([1e-17, -1e-17], 0), ([1e-6, 1e-6], 0.5**0.5)])
def test_returns_that_cancel_make_no_step_of_their_rounding(gradient, length):
    statistics = np.ones((2, 2)), np.array(gradient)
    basis = type("Fixed", (Basis,), {"statistics": lambda *_: statistics})()
    batch = Batch(np.zeros((1, 1, 1, 2)), np.ones((1, 1, 1, 2)), np.array([[[1.0, -1.0]]]), np.arange(1))
    _, g = update(np.zeros(2), batch, 0, basis, npg.SOLVERS["kl"], Step(lr=1), None)
    assert norm(g) == pytest.approx(length)


@pytest.mark.parametrize(
    ("project", "kind"), [(projection.exactly, np.asarray), (projection.in_rounds, torch.tensor)]
)
def test_a_projection_meets_the_conditions_of_the_nearest_point_without_negative_entries(project, kind):
    """The slope of the distance is 0 at each positive entry, and not negative at the others."""
    random = np.random.default_rng(0)
    features = random.normal(size=(200, 40)).cumsum(axis=1)  # much alike, as rising terms are
    fisher, point = features.T @ features, random.normal(0.5, 1, 40)
    metric = fisher / fisher.diagonal().mean() + 0.01 * np.eye(40)
    found = np.asarray(project(kind(point), kind(metric)))
    slope = metric @ (found - point)
    assert found.min() == 0 and (found > 0).sum() > 3 and slope.min() > -1e-6
    assert abs(slope[found > 0]).max() < 1e-6
