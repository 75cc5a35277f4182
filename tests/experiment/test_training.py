import json
import math

import numpy as np
import pytest
import torch
from helpers import EXPERIMENTS, SMALL_KNAPSACK, basis_of, events_of, rows_of, theta_of

from onlineco import UserError
from onlineco.contract.task import Task
from onlineco.core.rng import Key, Purpose
from onlineco.experiment.module import NaturalPolicyGradient
from onlineco.learning import npg
from onlineco.learning.sampler import BatchSource
from onlineco.learning.sampling import Coin, Sampling
from onlineco.policies import records
from onlineco.policies.records import MODES
from onlineco.problems import Secretary
from onlineco.problems.secretary.analysis import SecretaryAnalysis


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("experiment", EXPERIMENTS)
def test_every_experiment_in_every_mode(train, tmp_path, experiment, mode):
    summary = train(f"+experiment={experiment}", f"mode={mode}")
    assert (summary["experiment"], summary["mode"], summary["engine"]) == (experiment, mode, "numba")
    assert summary["optimal_value"] == pytest.approx(
        EXPERIMENTS[experiment]["final"]["optimal_value"], abs=0.003
    )
    assert summary["samples"] == {"warmup": 3 * 10 * 16 * ("curl" in mode), "final": 3 * 100 * 16}
    rows = records.read_metrics(tmp_path / "run" / "metrics.csv")
    assert [row["phase"] for row in rows] == ["warmup"] * 2 * ("curl" in mode) + ["final"] * 2
    assert not np.isnan(
        [[row[key] for key in ("reward", "ln_kappa", "err", "avg_err")] for row in rows]
    ).any()
    assert np.isfinite(theta_of(tmp_path / "run")).all()


@pytest.mark.parametrize("mode", ["curl_reg", "fix_samp_curl_reg", "direct", "naive_samp_reg"])
def test_a_run_is_algorithm_3(train, tmp_path, engine, mode):
    """The same steps with no Lightning, and avg err from every iteration's err."""
    train(
        "env.n=7",
        "warmup.n=4",
        f"mode={mode}",
        "seed=3",
        "iterations.final=5",
        "log.every=4",
        "npg.solver=exact",
    )
    reg = 0.01 * mode.endswith("_reg")

    def algorithm_1(n, phase, iterations, theta, sampler):
        problem = Secretary(n=n)
        basis, errs = basis_of(problem, "polynomial", 10), []
        rule, actions = (None, "learner") if sampler is None else (basis.policy(sampler), "uniform")
        program = Sampling(Task(problem), basis, Key(3, Purpose.TRAINING, phase), rule, actions, Coin(), reg)
        analysis = SecretaryAnalysis(problem.record_series(), basis, reg)
        for t in range(iterations):
            g = npg.solve_exact(*basis.statistics(BatchSource(engine, program, 16)(t, theta), engine), 10)
            errs.append(analysis.err(theta, g, analysis.series.optimal_logits()))
            theta = theta + 0.2 * g
        return theta, errs

    zero = np.zeros(20)
    warm = algorithm_1(4, 1, 3, zero, None)[0]
    start, sampler = {"c": (warm, None), "f": (zero, warm), "d": (zero, None), "n": (zero, zero)}[mode[0]]
    theta, errs = algorithm_1(7, 0, 5, start, sampler)
    assert theta_of(tmp_path / "run") == theta.tolist()
    row = rows_of(tmp_path / "run")[-2]
    assert float(row["err"]) == pytest.approx(errs[4])
    assert float(row["avg_err"]) == pytest.approx(
        np.average(errs, weights=(1 - 0.2 * reg) ** np.arange(5)[::-1])
    )


def test_the_layer_gives_the_policys_logits():
    basis, theta = basis_of(Secretary(n=5), "polynomial", 2), np.array([1.0, -2, 3, 4])
    module = NaturalPolicyGradient(theta, update=None)
    assert module(torch.tensor(basis.cells))[1].tolist() == pytest.approx([1 - 2 * 0.4, 4 + 2 * 0.4])


def test_theta_depends_on_the_seed_but_not_on_threads_or_logging(train, tmp_path):
    variants = {
        "first": ["seed=0"],
        "again": ["seed=0"],
        "threads": ["threads=3"],
        "logged": ["log.every=1"],
        "quiet": ["log.diagnostics=false"],
        "optimum": ["log.comparator=optimum"],
        "seed": ["seed=1"],
    }
    for name, overrides in variants.items():
        train(*SMALL_KNAPSACK, *overrides, folder=name)
    *same, other = (theta_of(tmp_path / name) for name in variants)
    assert all(theta == same[0] for theta in same)
    assert other != same[0]


@pytest.mark.parametrize("solver", ["damped", "exact", "kl"])
def test_no_reward_leaves_theta_at_zero_and_warns(train, tmp_path, capsys, solver):
    train(*SMALL_KNAPSACK, "env.target=9", "mode=direct", f"npg.solver={solver}", "iterations.final=50")
    assert not any(theta_of(tmp_path / "run"))
    assert "next to no reward" in (shown := capsys.readouterr().out)
    assert "try mode=curl" in shown


def test_a_sampled_zero_is_not_called_exact(train, capsys):
    summary = train(*SMALL_KNAPSACK, "env.target=9", "+recipe=fast", "iterations.final=50")
    assert summary["value"] == 0 < summary["value_stderr"]
    assert "exact" not in (shown := capsys.readouterr().out).partition("learned policy")[2].splitlines()[0]
    assert "next to no reward" in shown and "+recipe=fast" not in shown


def test_an_infinite_kappa_reaches_every_file(train, tmp_path):
    summary = train("env.n=20", "mode=fix_samp_curl", "curriculum=random_threshold", "curriculum.threshold=0")
    assert float(summary["ln_kappa"]) == math.inf
    json.loads((tmp_path / "run" / "summary.json").read_text(), parse_constant=pytest.fail)
    assert {row["ln_kappa"] for row in rows_of(tmp_path / "run")} == {"inf"}
    assert ("final/ln_kappa", 0, math.inf) in events_of(tmp_path / "run")


def test_the_multi_step_curriculum_shares_the_warm_up(train, tmp_path):
    summary = train("env.n=40", "curriculum=multi_step", "iterations.warmup=6", "npg.estimator=paired")
    warmup = [(row["n"], row["iteration"]) for row in rows_of(tmp_path / "run") if row["phase"] == "warmup"]
    assert warmup == [("10", "0"), ("20", "2"), ("30", "4"), ("30", "6")]
    assert summary["samples"]["warmup"] == 2 * (10 + 20 + 30) * 16 * 2  # two rollouts per lane


@pytest.mark.parametrize("kind", ["polynomial", "one_hot"])
@pytest.mark.parametrize("mode", ["curl", "fix_samp_curl"])
def test_a_saved_policy_stands_in_for_the_warm_up(train, tmp_path, mode, kind):
    common = ("env.n=12", f"mode={mode}", f"features.kind={kind}")
    train(*common, "env.n=5", "mode=direct", folder="small")
    train(*common, "curriculum=saved", f"curriculum.path={tmp_path / 'small'}", "iterations.final=0")
    small, first_row = theta_of(tmp_path / "small"), rows_of(tmp_path / "run")[0]
    if kind == "one_hot":  # candidate i of 12 is treated like candidate ⌈5i/12⌉ of 5
        small = [small[5 * x + math.ceil(5 * i / 12) - 1] for x in (0, 1) for i in range(1, 13)]
    assert theta_of(tmp_path / "run") == (small if mode == "curl" else [0] * len(small))
    train(*common, "mode=naive_samp", "iterations.final=0", folder="naive")
    assert first_row["phase"] == "final"
    assert first_row["ln_kappa"] != rows_of(tmp_path / "naive")[0]["ln_kappa"]


def test_the_automatic_warm_up_starts_where_rewards_are_seen(train, tmp_path):
    hard = ("env=decision_knapsack", "env.n=45", "env.budget=2", "env.target=8", "log.episodes=4096")
    train(*hard, "mode=direct", "iterations.final=0", folder="direct")
    train(*hard, "curriculum=auto", "iterations.warmup=20")
    rows = rows_of(tmp_path / "run")
    assert float(rows_of(tmp_path / "direct")[0]["reward"]) == 0
    assert float(rows[0]["reward"]) > 0.01
    assert sorted({int(row["n"]) for row in rows}) == [11, 22, 45]


@pytest.mark.parametrize(
    "problem", [("env.n=30",), ("env=decision_knapsack", "env.n=30", "env.budget=3", "env.target=7.5")]
)
def test_the_fast_recipe_learns(train, problem):
    summary = train(
        "+recipe=fast", *problem, "iterations.warmup=150", "iterations.final=300", "log.final_episodes=100000"
    )
    assert summary["value"] > 0.95 * summary["optimal_value"]


@pytest.mark.parametrize(
    ("overrides", "named"),
    [
        ("foo=1", "foo"),
        ("+foo=1", "foo"),
        ("+npg.foo=1", "npg.foo"),
        ("+env.foo=1", "env.foo"),
        ("+warmup.foo=1", "warmup.foo"),
        ("mode=fastest", "mode"),
        ("+experiment=nope", "experiment"),
        ("experiment=sp_classical", r"\+experiment"),
        ("env.n=0", "env.n"),
        ("env.n=2.5", "env.n"),
        ("env.n=100001", "env.n"),
        ("warmup.n=0", "warmup.n"),
        ("env.n=2 env.record_probs=[1,1.5]", r"env.record_probs\[1\]"),
        ("env.n=2 env.record_probs=[1,nan]", r"env.record_probs\[1\]"),
        ("env.record_probs=[1,0.5]", "env.record_probs"),
        ("warmup.record_probs=[1,0.5]", "warmup.record_probs"),
        ("+experiment=sp_20000308 env.instance_seed=1", "env.instance_seed"),
        ("env=knapsack env.size_weights=[0,0]", "env.size_weights"),
        ("env=knapsack env.budget=-1", "env.budget"),
        ("env=decision_knapsack features.degree=6", "features.degree"),
        ("env=decision_knapsack log.bound=true", "log.bound"),
        ("env=knapsack features.kind=one_hot", "features.kind"),
        ("env=custom", "env._target_"),
        ("npg.lr=nan", "npg.lr"),
        ("npg.solver=best", "npg.solver"),
        ("npg.batch_size=1000000", "npg.batch_size"),
        ("reg.coef=-1", "reg.coef"),
        ("seed=-1", "seed"),
        ("seed=[", "seed"),
        ("curriculum=saved", "curriculum.path"),
        ("curriculum=random_threshold", "curriculum"),
        ("data.score=price", "data.file"),
        pytest.param(
            "device=cuda", "device", marks=pytest.mark.skipif(torch.cuda.is_available(), reason="has a GPU")
        ),
    ],
)
def test_bad_settings_get_one_line_before_training(train, tmp_path, overrides, named):
    with pytest.raises(UserError, match=named) as caught:
        train(*overrides.split())
    assert "\n" not in str(caught.value)
    assert not (tmp_path / "run").exists()
