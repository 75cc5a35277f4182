"""load_policy, decide and evaluate, and the walk from a CSV file to decisions."""

import json
import math
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import COMMAND, DATA, ROOT

from onlineco import UserError, cli, load_policy
from onlineco.contract.task import Task
from onlineco.evaluation.scores import compare
from onlineco.policies.features import FeatureSet
from onlineco.policies.saved import SavedPolicy
from onlineco.problems import AdWords, Knapsack, Secretary


@pytest.fixture
def ratio_policy(tmp_path):
    """In the table's units, it accepts when value / 100 > size / 10."""
    problem = Knapsack(n=4, budget=20, size_scale=10, value_scale=100)
    theta = np.zeros((2, 2, 2, 2))  # time, size, value, budget used
    theta[0, 0, 1, 0], theta[0, 1, 0, 0] = 1, -1
    SavedPolicy(theta.ravel(), FeatureSet("polynomial", 2), Task(problem)).write(tmp_path / "policy.json")
    return tmp_path / "policy.json"


@pytest.fixture
def threshold_policy(tmp_path):
    """It skips two of five candidates."""
    SavedPolicy(np.array([-99.0, 0, 49, 100]), FeatureSet("polynomial", 2), Task(Secretary(n=5))).write(
        tmp_path / "policy.json"
    )
    return tmp_path / "policy.json"


def evaluate(capsys, *arguments):
    cli.main(["evaluate", *map(str, arguments), "--json"])
    result = json.loads(capsys.readouterr().out)
    return {score["rule"]: score for score in result["scores"]}, result["notes"]


def test_a_knapsack_policy_keeps_to_its_budget_and_starts_over(ratio_policy):
    policy = load_policy(ratio_policy)
    items = [(5, 40), (15, 200), (6, 900), (5, 60), (20, 300)]
    assert [policy.decide(size=size, value=value) for size, value in items] == [
        False,
        True,
        False,
        True,
        True,
    ]
    for bad in (
        {"size": -1, "value": 1},
        {"size": math.nan, "value": 1},
        {"size": "1", "value": 1},
        {"size": 1},
    ):
        with pytest.raises(UserError, match="size"):
            policy.decide(**bad)


def test_a_secretary_policy_takes_one_strict_record(threshold_policy):
    policy = load_policy(threshold_policy)
    scores = [1, 5, 5, 6, 9, -3, -2, -1, 0, 1]
    assert [k for k, score in enumerate(scores) if policy.decide(score)] == [3, 7]


def test_with_a_seed_actions_are_drawn(tmp_path):
    SavedPolicy(np.array([math.log(3), 0]), FeatureSet("polynomial", 1), Task(Secretary(n=1))).write(
        tmp_path / "policy.json"
    )
    policy = load_policy(tmp_path, seed=0)
    assert np.mean([policy.decide(1) for _ in range(2000)]) == pytest.approx(0.75, abs=0.04)


def test_an_adwords_policy_names_an_advertiser_who_can_pay(tmp_path):
    theta = np.zeros((2, 2, 2))
    theta[0, 1, 0] = 5  # the highest bid
    SavedPolicy(
        theta.ravel(), FeatureSet("polynomial", 2), Task(AdWords(n=3, advertisers=2, target=2))
    ).write(tmp_path / "policy.json")
    policy = load_policy(tmp_path)
    assert [policy.decide(0.6, 0.7) for _ in range(3)] == [1, 0, None]


def test_loading_imports_no_framework(ratio_policy):
    script = "import sys, onlineco; onlineco.load_policy(sys.argv[1]).decide(1, 2); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script, ratio_policy], text=True).split()
    assert not {"lightning", "hydra", "torch", "numba"} & set(modules)


def test_decide_answers_each_row_before_the_next_arrives(ratio_policy):
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(
        [*COMMAND, "decide", ratio_policy, "data.value=fee"], text=True, bufsize=1, **pipes
    ) as process:
        for line, answer in (("Fee;Size", "row,decision"), ("200,5;15", "2,accept"), ("900;6", "3,reject")):
            print(line, file=process.stdin)
            assert process.stdout.readline() == f"{answer}\n"
        assert (
            process.communicate("1;big\n")[1]
            == "error: standard input, row 4: size is 'big', which is not a number\n"
        )
    assert process.returncode == 1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": 99}, "newer onlineco"),
        ({"theta": [1.0]}, "theta has 1 entries"),
        ({"features": {}}, "incomplete"),
        ({"problem": {"_target_": "os.system"}}, "not built in"),
    ],
)
def test_a_bad_policy_file(ratio_policy, change, message):
    ratio_policy.write_text(json.dumps(json.loads(ratio_policy.read_text()) | change))
    with pytest.raises(UserError, match=message):
        load_policy(ratio_policy)


def test_evaluate_on_another_n(threshold_policy, capsys):
    scores, _ = evaluate(capsys, threshold_policy, "env.n=9")
    exact = 4 / 9 * sum(1 / k for k in range(4, 9))  # it now skips four
    assert scores["learned"]["mean"] == pytest.approx(exact, abs=0.004)
    assert scores["optimal policy"]["verdict"] == "worse"


def test_evaluate_replays_windows_with_the_tie_rule(threshold_policy, tmp_path, capsys):
    windows = [[1, 2, 3, 3, 0], [1, 2, 2, 1, 0], [1, 2, 3, 4, 0], [0, 1, 1, 2, 2]]  # win, none, early, win
    (tmp_path / "t.csv").write_text("\n".join(map(str, ["Price", *np.ravel(windows), 7])))
    scores, notes = evaluate(capsys, threshold_policy, "--data", tmp_path / "t.csv", "data.score=price")
    assert scores["learned"]["mean"] == scores["textbook: skip 2"]["mean"] == 0.5
    assert [scores["learned"][end] for end in ("low", "high")] == pytest.approx(
        [0.15, 0.85], abs=0.001
    )  # Wilson
    assert "too few" in notes[0]
    assert "last 1 rows" in notes[1]


def test_evaluate_a_knapsack_on_a_table(ratio_policy, tmp_path, capsys):
    (tmp_path / "t.csv").write_text("size,value\n" + "5,40\n15,200\n6,900\n5,60\n" * 2)
    scores, _ = evaluate(capsys, ratio_policy, "--data", tmp_path / "t.csv")
    assert [
        scores[rule]["mean"] for rule in ("learned", "first come, first served", "hindsight optimum")
    ] == [260, 240, 1000]


def test_verdicts_are_paired():
    shared = np.random.default_rng(0).normal(100, 30, 20)
    totals = {"learned": shared, "close": shared - 1 + np.arange(20) % 2 / 10, "noisy": shared[::-1] + 1}
    assert [score.verdict for score in compare(totals, "").scores] == ["", "better", "unclear"]


def test_the_walk_through_in_the_docs(tmp_path):
    commands = "".join(re.findall(r"```sh\n(.*?)```", (ROOT / "docs" / "own-data.md").read_text(), re.S)[:4])
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    environment = {**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    done = subprocess.run(
        ["bash", "-ec", commands], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    summary = json.loads((tmp_path / "outputs" / "bookings" / "summary.json").read_text())
    verdicts = {score["rule"]: score["verdict"] for score in summary["held_out"]["scores"]}
    assert summary["value"] > 0.98 * summary["optimal_value"]
    assert verdicts["first come, first served"] == "better"
    assert "row,decision\n2,reject\n3,accept\n" in done.stdout


@pytest.mark.parametrize("run", sorted((DATA / "format-1").iterdir()), ids=lambda path: path.name)
def test_stored_runs_still_open_and_mean_the_same(run, tmp_path, capsys):
    """These folders were written by the first release. Never regenerate them."""
    from onlineco import train
    from onlineco.policies import records
    from onlineco.report.runs import find_runs

    shutil.copytree(run, tmp_path / "run")
    summary = records.read_json(records.SUMMARY, run / "summary.json")
    assert len(find_runs(tmp_path)[0]) == 1
    drawing = evaluate(capsys, run)[0]["learned, drawing its actions"]
    assert drawing["mean"] == pytest.approx(summary["value"], abs=2 * (drawing["high"] - drawing["low"]))
    overrides = (run / "overrides.txt").read_text().split()
    longer = train(*overrides, "iterations.final=101", folder=tmp_path / "run")
    assert longer["value"] == pytest.approx(summary["value"], rel=0.1)
    assert "Continuing from final iteration 100" in capsys.readouterr().out
