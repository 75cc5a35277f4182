import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from onlineco.learning import npg


@st.composite
def systems(draw, in_range=True):
    """F of any rank, with ∇ in its range, as Algorithm 1 makes them."""
    random = np.random.default_rng(draw(st.integers(0, 2**32)))
    size, rank = draw(st.integers(1, 8)), draw(st.integers(0, 10))
    scores = random.normal(size=(rank, size)) * 10.0 ** draw(st.integers(-3, 2))
    gradient = scores.T @ random.normal(size=rank) if in_range else random.normal(size=size)
    return torch.tensor(scores.T @ scores), torch.tensor(gradient), 10 ** draw(st.floats(-2, 3))


@given(st.one_of(systems(), systems(in_range=False)))
def test_the_exact_solver_meets_the_optimality_conditions(system):
    fisher, gradient, radius = system
    g = npg.solve_exact(*system)
    residual, tolerance = gradient - fisher @ g, 1e-8 * (gradient.norm() + fisher.norm() * g.norm())
    assert g.norm() <= radius * (1 + 1e-12)
    if g.norm() < radius * (1 - 1e-9):
        assert residual.norm() <= tolerance
    else:  # ∇ − Fg = μg for some μ ≥ 0
        assert (residual - residual.norm() * g / radius).norm() <= tolerance


@given(systems())
def test_the_exact_solver_takes_the_least_norm(system):
    fisher, gradient, _ = system
    expected = np.linalg.pinv(fisher.numpy(), rtol=1e-12, hermitian=True) @ gradient.numpy()
    np.testing.assert_allclose(npg.solve_exact(fisher, gradient, 1e9), expected, rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize("solve", [npg.solve_damped, npg._solve_damped_on_device])
@given(system=systems())
def test_the_damped_solver(solve, system):
    fisher, gradient, radius = system
    g = np.linalg.solve(fisher.numpy() + 1e-3 * np.eye(len(gradient)), gradient.numpy())
    g *= radius / max(radius, np.linalg.norm(g))
    np.testing.assert_allclose(solve(*system, 1e-3), g, rtol=1e-5, atol=1e-6 * np.linalg.norm(g))


@given(systems())
def test_the_normalised_step_ignores_the_scale_of_rewards_and_of_certainty(system):
    fisher, gradient, radius = system
    g = npg.solve_normalised(fisher, gradient, radius, 0.01)
    assert g.norm() <= radius * (1 + 1e-12)
    assert g @ gradient >= 0
    torch.testing.assert_close(npg.solve_normalised(fisher * 1e-7, gradient * 1e5, radius, 0.01), g)


def test_an_empty_batch_gives_a_zero_step():
    nothing = torch.zeros(3, 3, dtype=torch.float64), torch.zeros(3, dtype=torch.float64), 10.0
    for g in (
        npg.solve_exact(*nothing),
        npg.solve_damped(*nothing, 1e-6),
        npg.solve_normalised(*nothing, 1e-6),
    ):
        assert g.tolist() == [0, 0, 0]
