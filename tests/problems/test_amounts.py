"""Fits, optima and hindsight on tables, against exact fractions."""

import functools
import itertools
import json
import signal
from collections import Counter
from fractions import Fraction
from unittest import mock

import numpy as np
import pytest
from helpers import KEY, answers, basis_of, on_rows, onlineco
from hypothesis import given, settings
from hypothesis import strategies as st

from onlineco import Policy
from onlineco.compiler.engines import make_engine
from onlineco.contract.signatures import as_rule
from onlineco.contract.task import Task
from onlineco.core.devices import on_device
from onlineco.core.rng import numpy_stream
from onlineco.evaluation.episodes import Evaluation
from onlineco.evaluation.lineup import LEARNED, Lineup
from onlineco.evaluation.scoring import on_table
from onlineco.evaluation.simulator import Compiled, Simulator
from onlineco.evaluation.sources import Runs
from onlineco.kit import Bound
from onlineco.policies.features import FeatureSet
from onlineco.policies.saved import SavedPolicy
from onlineco.problems import AdWords, DecisionKnapsack, Knapsack
from onlineco.problems.knapsack import lattices
from onlineco.tables.reading import Rows
from onlineco.tables.source import DataSource


def exact(x):
    return Fraction(repr(float(x)))


def recursion(rows, n, budget, target=None):
    items = Counter((exact(size), exact(value)) for size, value in rows)

    @functools.cache
    def best(to_come, left, needed):
        if needed is not None and needed <= 0:
            return 1
        if not to_come:
            return 0
        wait, total = best(to_come - 1, left, needed), 0
        for (size, value), count in items.items():
            take = size <= left and (
                value + best(to_come - 1, left - size, None)
                if needed is None
                else best(to_come - 1, left - size, needed - value)
            )
            total += count * max(wait, take)
        return Fraction(total, len(rows))

    return float(best(n, exact(budget), target and exact(target)))


def first_come(items, budget, target=None):
    """Which items are taken, and the reward."""
    left, gained, taken = exact(budget), 0, []
    for size, value in items:
        taken.append(exact(size) <= left and not (target and gained >= exact(target)))
        left, gained = left - taken[-1] * exact(size), gained + taken[-1] * exact(value)
    return taken, float(gained >= exact(target) if target else gained)


def problem_for(rows, n, budget, target=None):
    plain = DecisionKnapsack(n=n, budget=budget, target=target) if target else Knapsack(n=n, budget=budget)
    return on_rows(plain, np.array(rows, dtype=float))


def greedy(problem):
    return SavedPolicy(np.array([99.0]), FeatureSet("polynomial", 1), Task(problem))


def greedy_scores(problem, values):
    source = Runs(Task(problem), DataSource(), Rows(values, [], np.arange(len(values))))
    return on_table(Lineup({LEARNED: greedy(problem)}), source.task, source)


@st.composite
def tables(draw):
    def column():
        unit = Fraction(draw(st.sampled_from(["1", "0.1", "0.01", "0.5", "0.07", "1000000.01", "0.000003"])))
        counts = st.one_of(st.integers(0, 9), st.integers(0, 9), st.integers(0, 4000), st.just(10**7))
        amounts = [
            unit * x for x in (draw(st.integers(1, 9)), *draw(st.lists(counts, min_size=3, max_size=3)))
        ]
        # Often an exact fit, or the least that misses one.
        limit = sum(draw(st.lists(st.sampled_from(amounts[:3]), max_size=3))) + amounts[0]
        return amounts, limit + draw(st.sampled_from([0, 0, 1, -1])) * unit / 100

    (sizes, budget), (values, target) = column(), column()
    rows = [(float(size), float(value)) for size, value in zip(sizes, values)]
    return rows, draw(st.integers(1, 4)), float(budget), draw(st.sampled_from([None, float(target)]))


@given(tables(), st.booleans())
def test_the_optimum_is_within_its_error_of_a_recursion_on_fractions(table, is_hurried):
    limits = (
        {"_TOTAL_WORK": (1, 3e4), "_SUCCESS_WORK": (1, 3e5)}
        if is_hurried
        else {"_TOTAL_WORK": (1e6, 1e6), "_SUCCESS_WORK": (1e7, 1e7)}
    )
    with mock.patch.multiple(lattices, **limits):
        optimum = answers(problem_for(*table)).optimum()
    if optimum or not is_hurried:
        assert optimum.value == pytest.approx(
            recursion(*table), abs=optimum.error + 1e-12 * optimum.value + 1e-15
        )
        assert (optimum.error == 0) == ("exact" in optimum.method) or optimum.value == 0


@settings(max_examples=25)
@given(tables())
def test_the_engines_evaluate_decide_and_hindsight_agree_on_every_fit(table):
    (rows, n, budget, target), problem, draw = table, problem_for(*table), numpy_stream(KEY, 16)
    episodes = np.array(rows)[(np.array([draw() for _ in range(2 * n)])[::2].T * len(rows)).astype(int)]
    taken, rewards = zip(*(first_come(episode, budget, target) for episode in episodes))

    program = Evaluation(Task(problem), basis_of(problem, "polynomial", 1), KEY, as_rule(lambda *_: True))
    for name in ("numba", "torch", "nvrtc"):
        engine = make_engine(name)
        found = Compiled(engine, program, 1, 16)(0, on_device(np.zeros(1), engine.device))
        assert found["total"].sum(0).flatten().tolist() == pytest.approx(rewards, rel=1e-7)
    policy = Policy(greedy(problem))
    assert [[policy.decide(*item) for item in episode] for episode in episodes] == list(taken)
    with mock.patch.object(type(problem), "baselines", lambda self: {}):
        scores = greedy_scores(problem, episodes.reshape(-1, 2))
    best = [
        max(
            first_come(episode[list(keep)], budget, target)[1]
            for keep in itertools.product([False, True], repeat=n)
        )
        for episode in episodes
    ]
    assert [scores[x].mean for x in ("learned", "hindsight optimum")] == pytest.approx(
        [np.mean(rewards), np.mean(best)], rel=1e-12
    )


@pytest.mark.parametrize(
    ("row", "n", "budget", "target", "right"),
    [
        ((0.1, 1), 3, 0.3, None, 3),
        ((0.1, 1), 10, 1, None, 10),
        ((500000001, 10), 2, 1e9, None, 10),
        ((10000000.01, 1), 10, 3e7, None, 2),
        ((1, 0.1), 10, 10, 1, 1),
    ],
)
def test_sums_that_floats_get_wrong(engine, row, n, budget, target, right):
    problem = problem_for([row], n, budget, target)
    optimum, basis = answers(problem).optimum(), basis_of(problem, "polynomial", 1)
    assert (optimum.value, optimum.error, answers(problem).hindsight(np.array([row] * n, dtype=float))) == (
        right,
        0,
        right,
    )
    assert (
        Simulator(engine, Evaluation(Task(problem), basis, KEY, as_rule(optimum.policy())), 1)().value
        == right
    )


def test_decide_is_exact_for_problems_that_train_in_float32():
    policy = Policy(greedy(Knapsack(n=4, budget=0.3)))
    assert [policy.decide(0.1, 1) for _ in range(4)] == [True, True, True, False]
    policy = Policy(greedy(AdWords(n=11, advertisers=2, target=2)))
    assert [policy.decide(0.1, 2) for _ in range(11)] == [0] * 10 + [None]


def test_digits_that_cannot_be_held_never_overspend_and_are_named():
    problem = problem_for([(0.1, 1), (0.20000000000000004, 1)], 2, 0.3)
    policy = Policy(greedy(problem))
    assert [policy.decide(*row) for row in problem.rows] == [True, False]
    assert "rounded up" in Task(problem).inputs.caveats()[0]
    assert not Task(problem_for([(0.1, 1), (0.2, 1 / 3)], 2, 0.3)).inputs.caveats()


@pytest.mark.parametrize("target", [None, 170])
def test_half_hours_are_exact_and_the_optimal_policy_earns_the_optimum(engine, target):
    table = [(0.5, 30), (1, 70), (1.5, 80), (2, 150), (9, 1e9)], 6, 3, target
    problem = problem_for(*table)
    optimum = answers(problem).optimum()
    played = Simulator(
        engine,
        Evaluation(Task(problem), basis_of(problem, "polynomial", 1), KEY, as_rule(optimum.policy())),
        10**5,
    )()
    assert (optimum.value, optimum.error) == (pytest.approx(recursion(*table), rel=1e-12), 0)
    assert played.value == pytest.approx(optimum.value, abs=4 * played.stderr)


def test_a_narrow_bin_cannot_hide_from_the_optimum():
    """Sizes within 0.100 to 0.101 and values within 0.500 to 0.501: nine fit, and cannot be worth 4.51."""
    bins = {
        key: [0] * k + [1] + [0] * (999 - k) for key, k in (("size_weights", 100), ("value_weights", 500))
    }
    total, success = (
        answers(Knapsack(n=10, budget=1, **bins)).optimum(),
        answers(DecisionKnapsack(n=10, budget=1, target=4.51, **bins)).optimum(),
    )
    assert total.value - total.error < 9 * 0.501 and total.value + total.error > 9 * 0.5005
    assert success.value <= success.error + 1e-9


@pytest.mark.parametrize("outlier", [(1e6, 50), (3, 1e9), (1e6, 1e9)])
def test_one_outlier_does_not_set_the_scales(outlier):
    rows = np.random.default_rng(0).integers(1, 9, (300, 2)).tolist()
    clean, spoilt = problem_for(rows, 10, 10), problem_for([*rows, outlier], 10, 10)
    assert (spoilt.size_scale, spoilt.value_scale) == pytest.approx(
        (clean.size_scale, clean.value_scale), rel=0.01
    )
    assert max(spoilt.observe(0, (0.0,), outlier)) == 10


def test_a_bound_stands_in_for_an_optimum_that_is_too_large():
    problem = Knapsack(n=100_000, budget=10_000)
    assert answers(problem).optimum() is None
    # Taking items with value ≥ r·size spends n/(6r²) and earns n/(3r), for r ≥ 1.
    assert 1 <= answers(problem).upper_bound().value / (1e5 / (3 * np.sqrt(1e5 / 6e4))) < 1.01


def test_hindsight_solves_values_in_proportion_to_sizes_or_says_that_it_could_not():
    sizes = np.random.default_rng(0).integers(10**6, 5 * 10**6, 400) / 100
    window, budget = np.stack([sizes, (sizes / 20).round(2)], axis=1), 250_000
    cents = (window[:26] * 100).round().astype(int)
    halves = [
        np.array(list(itertools.product([0, 1], repeat=13))) @ half for half in (cents[:13], cents[13:])
    ]
    best = max(
        value + halves[1][halves[1][:, 0] <= 100 * budget - size, 1].max()
        for size, value in halves[0]
        if size <= 100 * budget
    )
    found = answers(Knapsack(n=26, budget=budget)).hindsight(window[:26])
    assert (found, type(found)) == (pytest.approx(best / 100, abs=1e-6), float)

    window[:, 1] = sizes + 1000
    large = on_rows(Knapsack(n=400, budget=20 * budget + 0.005), window)
    assert isinstance(bound := answers(large).hindsight(window), Bound)
    count = (np.sort(sizes).cumsum() <= large.budget).sum()
    assert large.budget + 1000 * count - 1 < bound < large.budget + 1000 * (count + 1)
    assert greedy_scores(large, window)["hindsight upper bound"].mean == bound


def test_hindsight_answers_ctrl_c(train, tmp_path, monkeypatch):
    (tmp_path / "t.csv").write_text("size,value\n" + "1,2\n" * 20)
    calls = []
    monkeypatch.setattr(
        Knapsack.Answers, "hindsight", lambda *_: calls.append(0) or signal.raise_signal(signal.SIGINT)
    )
    with pytest.raises(SystemExit, match="130"):
        train("env=knapsack", "env.n=2", "mode=direct", f"data.file={tmp_path / 't.csv'}")
    assert len(calls) == 1


def test_evaluate_prints_nothing_but_its_json_and_takes_names_as_typed(tmp_path):
    greedy(Knapsack(n=3, budget=0.3)).write(tmp_path / "policy.json")
    (tmp_path / "export (1).csv").write_text("Room,Room #,2024.1,2024.10\n" + "9,0.1,7,1\n" * 3)
    done = onlineco(
        "evaluate",
        tmp_path,
        "--data",
        tmp_path / "export (1).csv",
        "data.size=Room #",
        "data.value=2024.10",
        "--json",
    )
    assert [
        score["mean"] for score in json.loads(done.stdout)["scores"] if score["rule"] != "bang-per-buck"
    ] == [3] * 4
