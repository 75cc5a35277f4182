import itertools
import math
from dataclasses import replace

import numpy as np
import pytest
from helpers import EXPERIMENTS, KEY, answers, basis_of, experiment_settings, on_rows
from scipy import stats

from onlineco.contract.signatures import as_rule
from onlineco.contract.task import Task
from onlineco.core.rng import numpy_stream
from onlineco.evaluation.episodes import Evaluation
from onlineco.evaluation.simulator import Simulator
from onlineco.learning.measuring import ExactMonitor, SampledMonitor, Window
from onlineco.learning.sampling import Sampling
from onlineco.problems import DecisionKnapsack, Knapsack, Secretary
from onlineco.problems.knapsack import recursions
from onlineco.problems.knapsack.answers import offline_value
from onlineco.problems.knapsack.items import Histogram


def simulate(engine, problem, rule, episodes=200_000):
    return Simulator(
        engine, Evaluation(Task(problem), basis_of(problem, "polynomial", 1), KEY, as_rule(rule)), episodes
    )()


@pytest.mark.parametrize("phase", ["warmup", "final"])
@pytest.mark.parametrize("name", [name for name in EXPERIMENTS if name.startswith("okd")])
def test_the_experiments_optima_and_ratios(engine, name, phase):
    problem, expected = DecisionKnapsack(**experiment_settings(name, phase)), EXPERIMENTS[name][phase]
    optimum = answers(problem).optimum()
    assert optimum.value == pytest.approx(expected["optimal_value"], abs=0.003)
    assert "discretised" in optimum.method
    assert 0 < optimum.error < 0.005
    played = simulate(engine, problem, optimum.policy())
    assert played.value == pytest.approx(optimum.value, abs=4 * played.stderr)

    reference, ratio = Task(problem).baselines()["bang-per-buck"].rule, expected["bang_per_buck_ratio"]
    actions = reference.decide(0, (), (1.0, np.array([ratio - 0.03, ratio + 0.03])))
    assert actions.tolist() == [-1, 0]


def test_optima_that_can_be_worked_out_by_hand():
    assert answers(DecisionKnapsack(n=1, budget=0.5, target=0.25)).optimum().value == pytest.approx(
        0.5 * 0.75, abs=1e-4
    )
    # With room for everything, take everything: the sum of three uniform values reaches 1 with chance 5/6.
    assert answers(DecisionKnapsack(n=3, budget=3, target=1)).optimum().value == pytest.approx(
        5 / 6, abs=1e-3
    )
    assert answers(Knapsack(n=1, budget=0.4)).optimum().value == pytest.approx(0.4 * 0.5, abs=1e-4)


def test_the_optimum_on_whole_sizes_against_plain_recursion(engine):
    rows = np.array([[1, 2.0], [2, 7.5], [3, 6.0], [5, 20.0], [0, 0.5], [9, 99.0]])

    def best(to_come, left):
        if not to_come:
            return 0
        wait = best(to_come - 1, left)
        return np.mean([max(wait, v + best(to_come - 1, left - s) if s <= left else 0) for s, v in rows])

    problem = on_rows(Knapsack(n=4, budget=6.5), rows)
    optimum = answers(problem).optimum()
    played = simulate(engine, problem, optimum.policy())
    assert optimum.value == pytest.approx(best(4, 6.5), rel=1e-4)
    assert played.value == pytest.approx(best(4, 6.5), abs=4 * played.stderr)


def test_the_optimum_is_cached_and_skipped_when_too_large(monkeypatch):
    problem = DecisionKnapsack(n=2, budget=0.7, target=0.6)
    value = answers(problem).optimum().value
    monkeypatch.setattr(recursions, "success_chances", None)
    assert answers(replace(problem)).optimum().value == value
    assert answers(DecisionKnapsack(n=10_000, budget=1000, target=2500)).optimum() is None


def test_hindsight_against_all_subsets():
    subsets = np.array(list(itertools.product([0, 1], repeat=9)))
    for sizes, values in np.random.default_rng(0).random((10, 2, 9)):
        assert offline_value(sizes, values, 1.5) == pytest.approx(
            (subsets @ values)[subsets @ sizes <= 1.5].max()
        )


@pytest.mark.parametrize("weights", [[2, 2], [0, 3, 0, 1, 0], list(range(50))])
def test_histograms(weights):
    drawn = Histogram(weights).draw(numpy_stream(KEY, 50_000))
    expected = stats.rv_histogram((weights, np.linspace(0, 1, len(weights) + 1)), density=False)
    assert stats.kstest(drawn, expected.cdf).pvalue > 0.001
    assert expected.pdf(drawn).min() > 0


def test_the_sampled_diagnostics_agree_with_the_exact_ones(engine):
    """The secretary has both, which vouches for what the knapsack logs."""
    problem = Secretary(n=8)
    basis = basis_of(problem, "polynomial", 2)
    sampler = answers(problem).threshold(1)
    training = Sampling(Task(problem), basis, KEY, sampler, "uniform", reg=0.1)
    sampled = SampledMonitor(engine, training, 20_000, None, answers(problem).optimum().policy())
    exact = ExactMonitor(answers(problem).exact_model(basis, 0.1), training)
    thetas, directions = (list(x) for x in np.random.default_rng(0).normal(size=(2, 3, 4)))

    ln_kappa, limited = sampled.ln_kappa(0, thetas[0])
    assert (ln_kappa, limited) == (pytest.approx(exact.ln_kappa(0, thetas[0])[0], abs=0.1), False)
    errs = np.array([sampled.errs(Window(3 * k, thetas, directions)) for k in range(40)])
    expected = exact.errs(Window(0, thetas, directions))
    np.testing.assert_array_less(np.abs(errs.mean(axis=0) - expected), 4 * errs.std(axis=0) / math.sqrt(40))


def test_a_kappa_from_too_few_samples_is_labelled(engine):
    problem = DecisionKnapsack(n=10, budget=1, target=2)
    training = Sampling(Task(problem), basis_of(problem, "polynomial", 3), KEY)
    monitor = SampledMonitor(engine, training, 10, None, Task(problem).baselines()["bang-per-buck"].rule)
    assert monitor.ln_kappa(0, np.zeros(243)) == (math.inf, True)
