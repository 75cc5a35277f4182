import json

import numpy as np
import pytest
from helpers import PARKING, Sound, on_rows, theta_of

from onlineco import Problem, UserError, check_problem, cli, load_policy
from onlineco.contract.task import Task
from onlineco.policies import descriptions
from onlineco.policies.records import MODES
from onlineco.problems import AdWords, DecisionKnapsack, Knapsack, Secretary

Parking = descriptions.find_class(PARKING)
CUSTOM = ("env=custom", f"env._target_='{PARKING}'", "env.n=20", "+env.vacancy=0.3")
ROWS = np.random.default_rng(0).random((40, 2)) * 50
PROBLEMS = [
    Secretary(n=6),
    on_rows(Secretary(n=6), ROWS[:, :1]),
    on_rows(Knapsack(n=6, budget=60), ROWS),
    DecisionKnapsack(n=6, budget=1.5, target=1.5, instance_seed=1),
    AdWords(n=6, advertisers=3, target=2),
    Parking(n=6),
]


def test_the_example_learns_nearly_its_optimum_and_decides(train, tmp_path, capsys):
    summary = train(
        "+recipe=fast", *CUSTOM, "iterations.warmup=50", "iterations.final=400", "log.final_episodes=100000"
    )
    optimum, room = 0.0, np.linspace(0, 1, 10_001)
    for passed in range(20, 0, -1):
        optimum += 0.3 * np.maximum(passed / 20 * (1 + room) / 2 - optimum, 0).mean()
    assert 0.98 * optimum < summary["value"] < optimum + 4 * summary["value_stderr"]

    policy = load_policy(tmp_path / "run", problem=Parking)
    assert [policy.decide(free=space in (0, 19), room=0.5) for space in range(20)] == [False] * 19 + [True]
    capsys.readouterr()
    cli.main(["evaluate", str(tmp_path / "run"), "--problem", PARKING, "--json"])
    assert json.loads(capsys.readouterr().out)["scores"][-1]["verdict"] == "better"


@pytest.mark.parametrize("mode", MODES)
def test_the_example_runs_in_every_mode_alike_on_both_engines(train, tmp_path, mode):
    for engine in ("numba", "torch"):
        assert (
            train(
                *CUSTOM,
                "env.n=5",
                "warmup.n=3",
                f"mode={mode}",
                f"engine={engine}",
                "features.degree=2",
                folder=engine,
            )["engine"]
            == engine
        )
    np.testing.assert_allclose(theta_of(tmp_path / "numba"), theta_of(tmp_path / "torch"), atol=0.01)


def test_adwords_trains(train):
    summary = train(
        "env=adwords",
        "env.n=6",
        "env.advertisers=3",
        "env.target=2.3",
        "mode=direct",
        "iterations.final=400",
        "npg.batch_size=100",
        "log.final_episodes=20000",
    )
    assert summary["reference"] == "greedy"
    assert summary["value"] > 0.8 * summary["reference_value"]


def test_greedy_and_msvv():
    rules = {name: x.rule for name, x in Task(AdWords(n=3, advertisers=3, target=1)).baselines().items()}
    left, bids = np.array([0.5, 1.0, 0.6]), np.array([0.45, 0.4, 0.9])
    # MSVV weighs 0.45·(1 − e^−0.5) = 0.177 against 0.4·(1 − e^−1) = 0.253.
    assert rules["greedy"].chances(0, tuple(left), tuple(bids)) == (0, 1, 0, 0)
    assert rules["MSVV"].chances(0, tuple(left), tuple(bids)) == (0, 0, 1, 0)
    assert rules["greedy"].chances(0, tuple(left / 9), tuple(bids)) == (1, 0, 0, 0)


@pytest.mark.parametrize("problem", PROBLEMS, ids=type)
def test_the_built_in_problems_pass_the_checker(problem):
    assert check_problem(problem) == []


@pytest.mark.parametrize(
    ("methods", "message"),
    [
        ({"step": Problem.step}, "needs the method `step`"),
        ({"arrive": lambda self, t, state, draw: (draw() * np.random.random(),)}, "from outside `draw`"),
        ({"observe": lambda self, t, state, arrival: (arrival[0] / (t - 2),)}, r"line \d+: Zero.*by zero"),
        ({"observe": lambda self, t, state, arrival: (np.log(1.0 - t),)}, "NaN or infinity at step 1"),
        ({"step": lambda self, state, arrival, accept: (state, 0.0)}, "step must give 3 values"),
        ({"step": lambda self, state, arrival, accept: (arrival, 0.0, accept)}, "as `start` gives"),
        ({"step": lambda self, state, arrival, accept: (state, 0.0, 1.0)}, "done, must be"),
        (
            {"step": lambda self, state, arrival, accept: (state, accept & arrival[0], accept)},
            "TypeError.* for &",
        ),
        ({"inputs": ("a", "b")}, "inputs has 2 names"),
    ],
)
def test_the_checker_names_the_fault(methods, message):
    with pytest.raises(UserError, match=message):
        check_problem(type("Faulty", (Sound,), methods)(n=4))


def test_the_checker_advises_on_scale():
    large = type("Large", (Sound,), {"observe": lambda self, t, state, arrival: (500 * arrival[0],)})
    assert "scale them" in check_problem(large(n=4))[0]
