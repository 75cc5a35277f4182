"""The estimator that branches at undecided states, against exact values and enumeration."""

import functools

import numpy as np
import pytest
from helpers import EXACT_CASES, KEY, assert_alike, assert_mean_is, basis_of, sampler_of
from scipy import sparse
from test_estimators import secretary_program

from onlineco.compiler.engines import make_engine
from onlineco.contract.task import Task
from onlineco.core.devices import on_device
from onlineco.learning import npg
from onlineco.learning.branches import Branches
from onlineco.learning.sampling import Paired, Sampling
from onlineco.policies import prices
from onlineco.problems import BinPacking, Network

NETWORK = Network(
    capacities=[2, 1],
    fares=[1, 2, 4],
    usage=[[1, 0], [0, 1], [2, 1]],
    demand=[[0.5, 0.3, 0.1], [0.3, 0.2, 0.3], [0.1, 0.2, 0.6]],
)
PACKING = BinPacking(n=4, capacity=5, size_weights=[1, 2, 2])


def estimates(engine, program, theta, batches=30, size=200):
    source, theta = sampler_of(Branches, engine, program, size), np.array(theta, dtype=float)
    results = (program.basis.statistics(source(k, theta), engine) for k in range(batches))
    return program.task.n * np.array([np.append(fisher, gradient) for fisher, gradient in results])


@pytest.mark.parametrize("sampler", ["on_policy", "naive", "threshold_skip_1"])
@pytest.mark.parametrize("case", EXACT_CASES[:2], ids=["plain", "regularised"])
def test_it_has_the_secretarys_exact_mean(engine, case, sampler):
    samples, exact = (
        estimates(engine, secretary_program(case, sampler, "undecided"), case["theta"]),
        case["samplers"][sampler],
    )
    assert_mean_is(samples[:, :16], np.ravel(exact["fisher"]))
    assert_mean_is(samples[:, 16:], np.array(exact["gradient"]))


def network_moves(t, left):
    """For each arrival its chance and its actions: a reward, the next state, and the terms of φ."""
    for product, chance in enumerate(NETWORK.demand[t]):
        uses, fare = NETWORK.usage[product], NETWORK.fares[product] * 3 / 7
        terms = [(fare, 6), *((-amount, 3 * i + left[i]) for i, amount in enumerate(uses))]
        after = tuple(x - amount for x, amount in zip(left, uses))
        yield chance, [(0, left, []), *[(fare, after, terms)] * (min(after) >= 0)]
    yield 1 - sum(NETWORK.demand[t]), [(0, left, [])]


def packing_moves(t, loads):
    for size, chance in ((1, 0.2), (2, 0.4), (3, 0.4)):
        actions = []
        for load in {0, *(x for x in loads if x + size <= 5)}:
            others = list(loads)
            if load:
                others.remove(load)
            terms = [
                (1, 25 * (load + size) + loads.count(load + size) + 1),
                (-1, 25 * load + loads.count(load)),
            ]
            actions.append((-(load == 0), tuple(sorted([*others, load + size])), terms))
        yield chance, actions


def enumerated(moves, first, basis, theta, reg, is_naive):
    """Σ_t E[score scoreᵀ] and Σ_t E[score · Q], with the learner's actions at step t."""
    n = len(basis.clock)

    def options(t, actions):
        rows = [
            np.array([x for term in terms or [(0, 0)] for x in term], dtype=float)[:, None]
            for _, _, terms in actions
        ]
        phi = np.array([basis.sparse_features(np.array([t]), row).toarray()[0] for row in rows])
        weights = np.exp(phi @ theta)
        chances = weights / weights.sum()
        return (
            phi,
            chances,
            np.array([reward + value(t + 1, after) for reward, after, _ in actions]) - reg * np.log(chances),
        )

    @functools.cache
    def value(t, state):
        return (
            sum(chance * np.dot(*options(t, actions)[1:]) for chance, actions in moves(t, state))
            if t < n
            else 0
        )

    fisher, gradient, reach = 0, 0, {first: 1.0}
    for t in range(n):
        reached, reach = reach, {}
        for state, weight in reached.items():
            for chance, actions in moves(t, state):
                phi, chances, q = options(t, actions)
                scores = phi - chances @ phi
                fisher += weight * chance * (scores.T * chances) @ scores
                gradient += weight * chance * (chances * q) @ scores
                for (_, after, _), p in zip(actions, chances):
                    reach[after] = reach.get(after, 0) + weight * chance * (
                        1 / len(actions) if is_naive else p
                    )
    return fisher, gradient


@pytest.mark.parametrize(
    ("problem", "moves", "first", "reg", "is_naive"),
    [
        (NETWORK, network_moves, (2, 1), 0.0, False),
        (NETWORK, network_moves, (2, 1), 0.2, False),
        (PACKING, packing_moves, (), 0.0, False),
        (PACKING, packing_moves, (), 0.2, False),
        (PACKING, packing_moves, (), 0.2, True),
    ],
)
def test_it_matches_enumeration(engine, problem, moves, first, reg, is_naive):
    basis = basis_of(problem, "tailored", 2)
    theta = np.random.default_rng(0).normal(size=basis.size) * 2
    program = Sampling(
        Task(problem),
        basis,
        KEY,
        basis.naive() if is_naive else None,
        estimator=Paired(),
        reg=reg,
        reuses_endings=True,
    )
    fisher, gradient = enumerated(moves, first, basis, theta, reg, is_naive)
    samples = estimates(engine, program, theta)
    assert_mean_is(samples[:, : fisher.size], fisher.ravel())
    assert_mean_is(samples[:, fisher.size :], gradient)


def test_with_a_fixed_sampler_it_plays_and_counts_both_endings(engine):
    basis = basis_of(PACKING, "tailored", 2)
    source = sampler_of(
        Branches,
        engine,
        Sampling(Task(PACKING), basis, KEY, basis.naive(), estimator=Paired(), reuses_endings=True),
        1,
    )
    batch = source(0, np.zeros(basis.size))
    assert batch.played == 32 * PACKING.n + 32 * (2 * PACKING.n - batch.steps).sum()


@pytest.mark.parametrize("problem", [NETWORK, PACKING], ids=type)
def test_the_engines_the_sparse_statistics_and_the_sparse_solve_agree(monkeypatch, problem):
    basis = basis_of(problem, "tailored", 2)
    program, theta = (
        Sampling(Task(problem), basis, KEY, estimator=Paired(), reuses_endings=True),
        np.random.default_rng(1).normal(size=basis.size),
    )
    engines = [make_engine(name) for name in ("numba", "torch", "nvrtc")]
    batch, *others = (sampler_of(Branches, x, program, 1)(3, on_device(theta, x.device)) for x in engines)
    for other in others:
        assert_alike(other, batch, atol=1e-5, rtol=1e-4)
    # 32 surveyed episodes, and 128 lanes that play one more each: the survey has the other ending.
    assert batch.played == (32 + 128) * problem.n

    fisher, gradient = basis.statistics(batch, engines[0])
    monkeypatch.setattr(prices, "_DENSE_MATRIX", 0)
    monkeypatch.setattr(npg, "_RESIDUAL", 1e-10)
    large, same = basis.statistics(batch, engines[0])
    assert sparse.issparse(large)
    assert_alike((large.toarray(), same), (fisher, gradient), rtol=1e-7, atol=1e-7)
    g = npg.solve_kl(fisher, gradient, 1e9, 0.1)
    assert g @ fisher @ g == pytest.approx(1)
    np.testing.assert_allclose(npg.solve_kl(large, gradient, 1e9, 0.1), g, rtol=1e-7, atol=1e-7)
