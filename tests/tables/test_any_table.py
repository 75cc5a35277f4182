import io
import itertools
import sys
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from helpers import KEY, Sound, assert_mean_is, learn, theta_of

import onlineco
from onlineco import Problem, UserError, kit
from onlineco.cli import main
from onlineco.contract.task import Task
from onlineco.evaluation.episodes import Evaluation
from onlineco.evaluation.simulator import Simulator
from onlineco.evaluation.sources import fed
from onlineco.policies.features import fixed_basis
from onlineco.problems import DecisionKnapsack, Knapsack

QUICK = {
    "iterations.warmup": 10,
    "iterations.final": 30,
    "log.episodes": 1,
    "log.final_episodes": 1,
    "device": "cpu",
}
QUICK |= {"log.diagnostics": False}


@dataclass(frozen=True, kw_only=True)
class Sale(Problem):
    """It has no `arrive`."""

    inputs = ("offer",)

    def observe(self, t, state, arrival):
        return (arrival.offer / 100,)

    def step(self, state, arrival, accept):
        return state, accept * arrival.offer, accept

    def baselines(self):
        return {"first offer": lambda t, state, arrival: True}


@dataclass(frozen=True, kw_only=True)
class Rises(Sound):
    """An arrival is the rise over the row before."""

    inputs = ("price",)

    class Inputs(kit.Inputs):
        def perceive(self, memory, values):
            return values[0], (0.0 if memory is None else values[0] - memory,)

    def step(self, state, arrival, accept):
        return state, accept * arrival[0], False


PRICES = np.array([1.0, 2, 4, 8, 16, 32])[:, None]


@pytest.mark.parametrize(
    ("kind", "edges", "totals"),
    [
        ("windows", None, [3, 6, 12, 24]),
        ("groups", [0, 1, 4, 6], [0, 6, 16]),
        ("rows", None, [last - first for first in PRICES[:, 0] for last in PRICES[:, 0]]),
    ],
)
def test_episodes_are_windows_groups_or_resampled_rows(engine, kind, edges, totals):
    task = fed(Task(Rises(n=3)), PRICES, edges and np.array(edges), kind, trained=False)
    basis = fixed_basis(task, "polynomial", 2)
    program = Evaluation(task, basis, KEY, basis.policy(np.array([50.0, 0, 0, 0])))
    found = Simulator(engine, program, 20_000).totals()
    assert set(found) == set(totals)
    assert_mean_is(np.abs(found)[:, None], np.abs(totals).mean())


@pytest.fixture
def days(tmp_path):
    random = np.random.default_rng(0)
    moments = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.sort(random.integers(200 * 24, size=1600)), "h")
    log = pd.DataFrame({"when": moments, "Bid (€)": random.integers(1, 100, len(moments))})
    log.to_csv(tmp_path / "days.csv", index=False)
    return log


def test_a_problem_of_ones_own_trains_is_scored_and_decides_by_the_day(days, tmp_path, capsys, monkeypatch):
    target = f"{__file__}:Sale"
    table = [f"data.file={tmp_path / 'days.csv'}", "data.columns.offer=Bid (€)", "data.group=when"]
    settings = ["env=custom", f"env._target_={target}", "+recipe=fast", *table, "data.holdout=2024-06-01"]
    with pytest.raises(UserError, match="the longest group has"):
        onlineco.train(*settings, "env.n=5", folder=tmp_path / "run")
    summary = onlineco.train(
        *settings, "env.n=20", *(f"{k}={v}" for k, v in QUICK.items()), folder=tmp_path / "run"
    )
    learned, _, first = summary["held_out"]["scores"]
    held = days[days.when >= "2024-06-01"]
    assert first["mean"] == pytest.approx(held.groupby(held.when.dt.date)["Bid (€)"].first().mean())
    assert first["verdict"] == "better" and summary["optimal_value"] is None

    capsys.readouterr()
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(held.to_csv(index=False).encode())))
    main(["decide", str(tmp_path / "run"), "--problem", target])
    taken = held[pd.read_csv(io.StringIO(capsys.readouterr().out)).decision.to_numpy() == "accept"]
    assert taken.when.dt.date.is_unique
    assert taken["Bid (€)"].sum() / held.when.dt.date.nunique() == pytest.approx(learned["mean"])


def test_held_out_rows_never_change_theta(days):
    settings = QUICK | {"data.columns.offer": "Bid (€)", "data.episodes": "windows", "iterations.final": 3}
    changed = days.copy()
    changed.loc[1280:, "Bid (€)"] *= 7
    first, second = (learn(Sale(n=8), log, settings=settings) for log in (days, changed))
    assert first.theta.tolist() == second.theta.tolist() and first.theta.any()
    assert "far outside" in second.summary["held_out"]["notes"][-1]
    with pytest.raises(UserError, match="no arrivals of its own"):
        learn(Sale(n=8))


def test_several_budgets_against_a_recursion():
    kinds, budgets, n = [(1, 3, 5), (3, 1, 5), (2, 2, 9), (1, 1, 1)], (8, 7), 8
    values = dict.fromkeys(itertools.product(range(9), range(8)), 0.0)
    for _ in range(n):
        values = {
            (a, b): np.mean([max(kept, gain + values.get((a - x, b - y), -np.inf)) for x, y, gain in kinds])
            for (a, b), kept in values.items()
        }
    log = pd.DataFrame(kinds * 10, columns=["hours", "staff, senior", "value"])
    settings = QUICK | {
        "data.size": ["hours", "staff, senior"],
        "data.holdout": 0,
        "log.final_episodes": 200_000,
        "iterations.final": 200,
        "iterations.patience": 99,
    }
    policy = learn(Knapsack(n=n, budget=budgets), log, settings=settings)
    assert (
        0.99 * values[budgets]
        < policy.summary["value"]
        < 1.005 * values[budgets]
        < policy.summary["upper_bound"]
    )
    assert policy.summary["optimal_value"] == pytest.approx(values[budgets])
    policy.state = {"state": [0, 6, 0]}
    assert not policy.decide(size=[1, 3], value=5) and policy.price(size=[1, 3], value=5) == np.inf
    with pytest.raises(UserError, match="one budget"):
        DecisionKnapsack(n=3, budget=[1, 2], target=1, instance_seed=3)


@pytest.mark.parametrize(
    "settings",
    [
        "env=decision_knapsack env.budget=[300,200] env.target=150 data.size=[A,B] data.value=C",
        "env=adwords env.advertisers=3 env.budgets=[100,90,80] env.target=230 data.columns.bid=[A,B,C]",
        "env=secretary data.score=-A data.episodes=rows",
        "env=knapsack env.budget=100 data.size=A data.value=B data.group=lot",
        "env=bin_packing data.size=A data.episodes=windows",
    ],
)
def test_built_in_problems_on_columns(train, tmp_path, capsys, settings):
    log = pd.DataFrame(np.random.default_rng(0).integers(1, 90, (400, 3)), columns=["A", "B", "C"])
    log.assign(lot=np.arange(400) * 2 // 11).to_csv(tmp_path / "log.csv")
    summary = train(
        "+recipe=fast",
        "env.n=6",
        f"data.file={tmp_path / 'log.csv'}",
        "log.diagnostics=false",
        *settings.split(),
    )
    assert any(theta_of(tmp_path / "run")) and sum(summary["held_out"]["timeline"]["offered"]) > 70
    main(["evaluate", str(tmp_path / "run")])
    assert "learned" in capsys.readouterr().out
