"""The exact analysis of the Secretary Problem, and the paper's theorems."""

import itertools
import math
from fractions import Fraction

import numpy as np
import pytest
import torch
from helpers import EXACT_CASES, EXPERIMENTS, answers, basis_of, experiment_settings, rows_of
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

from onlineco.learning.measuring import ln_kappa_of_matrices
from onlineco.problems import Secretary
from onlineco.problems.secretary import theorem7
from onlineco.problems.secretary.analysis import SecretaryAnalysis, Visitation
from onlineco.problems.secretary.series import threshold_logits


def analysis_of(problem, kind="polynomial", degree=None, reg=0.0):
    return SecretaryAnalysis(problem.record_series(), basis_of(problem, kind, degree), reg)


@pytest.mark.parametrize("case", EXACT_CASES, ids=lambda case: f"n={case['n']}, λ={case['lambda']}")
def test_high_precision_values(case):
    n, theta = case["n"], np.array(case["theta"])
    analysis = analysis_of(Secretary(n=n), degree=case["d0"], reg=case["lambda"])
    series, logits, star = analysis.series, analysis.basis.logits(theta), analysis.series.optimal_logits()
    assert series.value(logits) == pytest.approx(case["value"], abs=1e-12)
    assert series.value(logits, case["lambda"]) == pytest.approx(case["regularised_value"], abs=1e-12)
    assert analysis.err(theta, np.array(case["g"]), star) == pytest.approx(case["err"], abs=1e-10)
    for name, exact in case["samplers"].items():
        fixed = {"on_policy": None, "naive": np.zeros((n, 2))}
        sampler = fixed[name] if name in fixed else threshold_logits(n, int(name.rpartition("_")[2]))
        sampling = analysis.sampling(theta, sampler)
        fisher, gradient = analysis.fisher_and_gradient(theta, sampling)
        assert analysis.ln_kappa(theta, Visitation.of(star), sampling) == pytest.approx(
            exact["ln_kappa"], abs=1e-6
        )
        np.testing.assert_allclose(gradient, exact["gradient"], atol=1e-12)
        if "fisher" in exact:
            np.testing.assert_allclose(fisher, exact["fisher"], atol=1e-12)


def test_published_optima():
    published = ["1", "1/2", "1/2", "11/24", "13/30", "77/180", "29/70", "459/1120"]  # OEIS A226243
    for n, fraction in enumerate(published, 1):
        assert answers(Secretary(n=n)).optimum().value == pytest.approx(float(Fraction(fraction)), abs=1e-14)
    assert Secretary(n=1000).record_series().optimal_skip() == 368
    assert answers(Secretary(n=1000)).optimum().value == pytest.approx(0.368195617, abs=1e-9)


@pytest.mark.parametrize("n", range(1, 8))
def test_the_optimum_against_all_permutations(n):
    """Every rule of the form "take a record at these steps", on every order of the candidates."""
    orders = np.array(list(itertools.permutations(range(n))))
    records = orders == np.maximum.accumulate(orders, axis=1)
    best = 0
    for steps in itertools.product([False, True], repeat=n):
        takes = records & steps
        best = max(best, (takes.any(axis=1) & (takes.argmax(axis=1) == orders.argmax(axis=1))).mean())
    assert answers(Secretary(n=n)).optimum().value == pytest.approx(best, abs=1e-14)


@pytest.mark.parametrize("phase", ["warmup", "final"])
@pytest.mark.parametrize("name", [name for name in EXPERIMENTS if name.startswith("sp")])
def test_the_experiments_optima(name, phase):
    problem, expected = Secretary(**experiment_settings(name, phase)), EXPERIMENTS[name][phase]
    assert answers(problem).optimum().value == pytest.approx(expected["optimal_value"], abs=1e-12)
    assert problem.record_series().optimal_skip() == expected["optimal_skip"]


def test_the_loss_against_all_instances():
    """Definition 2 as written: each instance has its own advantage."""
    probs, reg, n = [1, 0.6, 0.3, 0.45], 0.3, 4
    analysis = analysis_of(Secretary(n=n, record_probs=probs), degree=2, reg=reg)
    theta, g, other = np.random.default_rng(0).normal(size=(3, 4))
    loss = 0
    for records in itertools.product([1], *[[0, 1]] * (n - 1)):
        weight = math.prod(p if x else 1 - p for p, x in zip(probs, records))
        phi = [np.array([1, (i + 1) / n, x, x * (i + 1) / n]) for i, x in enumerate(records)]
        value = 0
        for i in reversed(range(n)):
            p, wins = expit(theta @ phi[i]), records[i] and not any(records[i + 1 :])
            q = [value - reg * math.log(1 - p), wins - reg * math.log(p)]
            value = (1 - p) * q[0] + p * q[1]
            reach = math.prod(expit(-other @ earlier) for earlier in phi[:i])
            loss += sum(weight * reach / 2 * (q[a] - value - (a - p) * g @ phi[i]) ** 2 for a in (0, 1))
    assert analysis.loss(theta, g, Visitation.grafted(analysis.basis.logits(other))) == pytest.approx(
        loss, rel=1e-12
    )


def test_the_regularised_optimum_is_stationary_and_lemma_15s_identity_holds():
    analysis = analysis_of(Secretary(n=7, instance_seed=2), "one_hot", reg=0.2)
    series, star = analysis.series, analysis.series.optimal_logits(0.2)
    np.testing.assert_allclose(analysis.advantages(star.T.ravel()), 0, atol=1e-12)
    theta = np.random.default_rng(0).normal(size=14)
    gap = series.value(star, 0.2) - series.value(analysis.basis.logits(theta), 0.2)
    assert gap + 0.2 * analysis.potential(theta, star) == pytest.approx(analysis.err(theta, 0 * theta, star))


@given(
    st.lists(st.floats(1e-4, 1 - 1e-4) | st.sampled_from([0.0, 1.0]), min_size=1, max_size=30),
    st.floats(0, 1),
    st.integers(0, 2**32),
    st.sampled_from([0.1, 3, 300]),
)
def test_theorem_7(later_probs, q, seed, scale):
    probs = [1.0, *later_probs]
    n, analysis = len(probs), analysis_of(Secretary(n=len(probs), record_probs=probs), "one_hot")
    skip, star = analysis.series.optimal_skip(), Visitation.of(analysis.series.optimal_logits())
    theta = scale * np.random.default_rng(seed).normal(size=2 * n)
    for ln_k, sampler in (
        (theorem7.ln_k_curl(probs, skip, int(n * q)), threshold_logits(n, int(n * q))),
        (theorem7.ln_k_naive(probs, skip), np.zeros((n, 2))),
    ):
        assert analysis.ln_kappa(0 * theta, star, Visitation.grafted(sampler)) == pytest.approx(
            ln_k, abs=1e-9
        )
        assert analysis.ln_kappa(theta, star, Visitation.grafted(sampler)) <= ln_k + math.log(2) + 1e-9


def test_theorem_7s_cases():
    classical, failure = (theorem7.compare(case, 2000, 0.3) for case in ("classical", "failure"))
    assert classical.ln_kappa_curl == pytest.approx(math.log(736 / 600))
    assert classical.ln_kappa_naive == pytest.approx(1999 * math.log(2) + math.log(736 / 1999))
    assert failure.ln_kappa_curl > 2000 * math.log(2) > failure.ln_kappa_naive


def test_counter_example_the_classical_threshold_is_not_the_floor_of_n_over_e():
    series = Secretary(n=100).record_series()
    assert series.value(threshold_logits(100, 37)) > series.value(threshold_logits(100, int(100 / math.e)))


def test_kappa_of_matrices():
    sampler = np.diag([1.0, 1e-30, 0.0])
    assert ln_kappa_of_matrices(np.diag([2.0, 1.0, 0.0]), sampler)[0] == pytest.approx(math.log(1e30))
    assert ln_kappa_of_matrices(np.diag([2.0, 1.0, 1e-20]), sampler)[0] == math.inf
    assert ln_kappa_of_matrices(np.eye(2), np.ones((2, 2)))[0] == math.inf


@pytest.mark.parametrize("mode", ["direct", "naive_samp_reg", "fix_samp_curl", "curl_reg"])
def test_theorem_6_along_a_run(train, tmp_path, mode):
    """A small radius keeps the first bound well below the trivial 1."""
    train(
        f"mode={mode}", "env.n=6", "warmup.n=4", "features.kind=one_hot", "npg.solver=exact", "npg.radius=1",
        "npg.batch_size=200", "iterations.final=150", "log.every=10", "log.bound=true",
    )  # fmt: skip
    rows = [
        {key: float(row[key]) for key in ("min_gap", "bound_by_err", "bound")}
        for row in rows_of(tmp_path / "run")
    ]
    for row in rows:
        assert 0 <= row["min_gap"] <= row["bound_by_err"] <= row["bound"] < math.inf
    assert rows[-1]["bound_by_err"] < 0.5
    assert torch.load(tmp_path / "run" / "checkpoint.pt", weights_only=True)["progress"]["diagnostics"][
        "bound"
    ]


def test_in_the_failure_case_the_curriculum_has_the_larger_kappa(train, tmp_path):
    def first_ln_kappa(mode, *overrides):
        train("+experiment=sp_failure", f"mode={mode}", "iterations.final=0", *overrides, folder=mode)
        return float(rows_of(tmp_path / mode)[-1]["ln_kappa"])

    learned = first_ln_kappa("fix_samp_curl", "iterations.warmup=1000", "npg.batch_size=100")
    assert learned > first_ln_kappa("naive_samp") > 0
