"""Objects in, objects out, and parts from outside the package."""

import json
import shutil
from pathlib import Path

import nbclient
import nbformat
import numpy as np
import pandas as pd
import pytest
from helpers import (
    EXACT_CASES,
    KEY,
    ROOT,
    SMALL_KNAPSACK,
    Sound,
    assert_mean_is,
    basis_of,
    events_of,
    learn,
    sampled_statistics,
    theta_of,
)
from helpers import onlineco as command

import onlineco
from onlineco import UserError, kit, problems
from onlineco.contract.task import Task
from onlineco.core.user_code import find_target
from onlineco.learning.sampling import Sampling
from onlineco.problems import Knapsack, Secretary

OWN = ROOT / "examples" / "own_estimator.py"
SHORT = {
    "iterations.warmup": 20,
    "iterations.final": 60,
    "npg.batch_size": 256,
    "log.final_episodes": 20_000,
    "device": "cpu",
}


def test_the_notebook_runs_in_a_real_kernel(tmp_path):
    notebook = nbformat.read(ROOT / "examples" / "house_sale.ipynb", 4)
    nbclient.NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    fitted, scores, _, picture, decisions = (cell.outputs for cell in notebook.cells if cell.get("outputs"))
    assert "\rfinal (n = 30)" in "".join(output.text for output in fitted)
    assert "learned is better" in scores[-1].data["text/plain"]
    assert "image/png" in picture[-1].data
    assert decisions[-1].data["text/plain"] == "[False, False, True]"
    assert [path.name for path in tmp_path.iterdir()] == ["house.json"]


def test_a_frame_and_its_file_give_the_same_policy(tmp_path):
    frame = pd.DataFrame(np.random.default_rng(0).integers(1, 9, (200, 2)) / 10, columns=["hours", "value"])
    frame.to_csv(tmp_path / "log.csv")
    problem, settings = Knapsack(n=8, budget=1.2), SHORT | {"data.size": "hours"}
    policy, twin = (learn(problem, data, seed=1, settings=settings) for data in (frame, tmp_path / "log.csv"))
    assert policy.theta.tolist() == twin.theta.tolist()
    assert policy.summary["value"] > 0.98 * policy.summary["optimal_value"]
    scores = onlineco.evaluate(policy, problem, frame)
    assert scores["first come, first served"].verdict == "better"
    assert onlineco.evaluate(policy)["learned"].mean == pytest.approx(
        policy.summary["optimal_value"], rel=0.02
    )

    policy.save(tmp_path / "saved.json")
    printed = json.loads(
        command("evaluate", tmp_path / "saved.json", "--data", tmp_path / "log.csv", "--json").stdout
    )
    assert printed["scores"] == scores.as_json()["scores"]
    with pytest.raises(UserError, match="data frame, which is not stored"):
        onlineco.evaluate(onlineco.load_policy(tmp_path / "saved.json"))


def test_chances_follow_from_the_named_features():
    policy = learn(
        Knapsack(n=4, budget=2),
        settings=SHORT | {"features.kind": "polynomial", "features.degree": 2, "iterations.final": 1},
    )
    values = {"time": 3 / 4, "size": 0.3, "value": 0.2, "used": 0.5 / 2}
    logit = sum(
        weight * eval(name, {}, values)
        for name, weight in zip(policy.feature_names, policy.theta, strict=True)
    )
    chances = policy.chances(2, {"used": 0.5}, {"size": np.array([0.3, 1.6]), "value": 0.2})
    np.testing.assert_allclose(chances[:, 1], [1 / (1 + np.exp(-logit)), 0])


def test_a_state_goes_through_json_and_continues_the_same_draws(tmp_path):
    learn(Knapsack(n=9, budget=2), settings=SHORT | {"iterations.final": 0}).save(tmp_path)
    first, second = (onlineco.load_policy(tmp_path, seed=5) for _ in range(2))
    for _ in range(4):
        first.decide(0.3, 0.5)
    second.state = json.loads(json.dumps(first.state))
    assert [first.decide(0.3, 0.5) for _ in range(40)] == [second.decide(0.3, 0.5) for _ in range(40)]


@pytest.mark.parametrize(
    ("package", "name", "overrides"),
    [
        ("secretary", "Secretary", ("env.n=12",)),
        ("knapsack", "DecisionKnapsack", (*SMALL_KNAPSACK, "+recipe=fast")),
    ],
)
def test_a_copy_of_a_built_in_problem_is_as_good(train, tmp_path, monkeypatch, package, name, overrides):
    shutil.copytree(
        Path(problems.__file__).parent / package,
        tmp_path / f"my_{package}",
        ignore=shutil.ignore_patterns("__pycache__"),
    )
    monkeypatch.syspath_prepend(tmp_path)
    ours, theirs = train(*overrides), train(*overrides, f"env._target_=my_{package}.{name}", folder="copy")
    assert theta_of(tmp_path / "copy") == theta_of(tmp_path / "run")
    assert ours["optimal_value"] == theirs["optimal_value"] > 0
    figures = [
        onlineco.load_policy(tmp_path / folder, problem=kind).plot()
        for folder, kind in (("run", None), ("copy", find_target(f"my_{package}.{name}")))
    ]
    assert figures[0]._repr_png_() == figures[1]._repr_png_()


def test_the_examples_estimator_is_unbiased_and_trains_by_target(engine, train):
    case, problem = EXACT_CASES[1], Secretary(n=EXACT_CASES[1]["n"])
    estimator = find_target(f"{OWN}:AgainstDeclining")()
    program = Sampling(
        Task(problem),
        basis_of(problem, "polynomial", case["d0"]),
        KEY,
        estimator=estimator,
        reg=case["lambda"],
    )
    assert_mean_is(
        sampled_statistics(engine, program, case["theta"], 40_000, 30)[:, 16:],
        np.array(case["samplers"]["on_policy"]["gradient"]),
    )
    summary = train(
        "+recipe=fast",
        "env.n=12",
        "npg.batch_size=512",
        "iterations.final=100",
        f"+npg.estimator._target_={OWN}:AgainstDeclining",
    )
    assert summary["value"] > 0.98 * summary["optimal_value"]


def straight_lines(problem, degree):
    return kit.PolynomialBasis(problem.observe, kit.time_powers(problem.n, 2), (2,))


def test_a_solver_and_a_basis_of_ones_own(train, tmp_path):
    own = (f"npg.solver={OWN}:plain_gradient", f"+features.kind._target_={__file__}:straight_lines")
    train("env.n=6", "mode=direct", "iterations.final=1", "npg.radius=3", "npg.batch_size=1000", *own)
    assert np.linalg.norm(theta_of(tmp_path / "run")) == pytest.approx(0.2 * 3)
    assert len(onlineco.load_policy(tmp_path / "run", features=straight_lines).feature_names) == 4
    with pytest.raises(UserError, match="--features"):
        onlineco.load_policy(tmp_path / "run")


class Bounded(Sound):
    def tailored_features(self, t, state, arrival):
        return {"offer": arrival[0], "wait": 1 / (self.n - t)}

    class Answers(kit.Answers):
        def upper_bound(self):
            return kit.Optimum(self.problem.n / (self.problem.n + 1), method="the largest offer")


def test_features_a_bound_and_a_picture_for_a_users_problem(tmp_path, capsys):
    policy = learn(Bounded(n=5), folder=tmp_path, settings=SHORT)
    assert policy.feature_names[:4] == ["1", "wait", "offer", "time"]
    assert policy.summary["gap"] == pytest.approx(5 / 6 - 0.7751, abs=0.01)  # the recursion v → (1 + v²)/2
    assert "of the upper bound" in capsys.readouterr().out
    assert "policy" in {tag for tag, _, _ in events_of(tmp_path)}
    assert "its arrival is continuous" in learn(Sound(n=5), settings=SHORT).summary["optimum_note"]


@pytest.mark.parametrize("seed", range(2))
def test_a_curriculum_beats_direct_training(train, seed):
    """The paper's recipe, on a target that random play almost never reaches. `direct` gets more samples."""
    common = (
        "env=decision_knapsack",
        "env.n=50",
        "env.budget=3",
        "env.target=10.2",
        "npg.batch_size=100",
        f"seed={seed}",
    )
    common += (
        "features.degree=2",
        "iterations.warmup=2000",
        "log.diagnostics=false",
        "log.final_episodes=20000",
    )
    curl = train(*common, "warmup.target=1.5", "iterations.final=1500")
    direct = train(*common, "mode=direct", "iterations.final=2000", folder="direct")
    assert sum(direct["samples"].values()) > sum(curl["samples"].values())
    assert curl["value"] > 0.5 * curl["optimal_value"] > 5 * direct["value"]
