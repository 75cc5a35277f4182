"""Budgets of time, forecasts, and what a run leaves out. The clock is a pretended one."""

import re
import subprocess
import sys
import time

import pytest
from helpers import learn

from onlineco.learning import learner
from onlineco.learning.npg import update
from onlineco.problems import Knapsack, Secretary


@pytest.fixture
def clock(monkeypatch):
    """An update takes a second, and a tenth more for each step of the horizon. Nothing else takes time."""
    now = [0.0]

    def slow(theta, batch, *rest):
        now[0] += 1 + len(batch.steps) / 10
        return update(theta, batch, *rest)

    monkeypatch.setattr(learner, "update", slow)
    monkeypatch.setattr(time, "perf_counter", lambda: now[0])
    return now


def test_a_budget_ends_training_and_leaves_most_of_it_to_the_final_phase(clock):
    settings = {"npg.batch_size": 16, "iterations.warmup_check_every": None, "iterations.patience": 1000}
    summary = learn(Knapsack(n=24, budget=3), seconds=200, settings=settings).summary
    assert 195 < clock[0] < 205
    assert 0.2 * 200 < summary["seconds"]["warmup"] < 0.45 * 200
    assert summary["value"] > 0.9 * summary["optimal_value"]


def test_the_first_line_foresees_the_stage(clock, train, capsys):
    train("env.n=100", "iterations.warmup=50", "iterations.final=50", "log.diagnostics=false")
    hours, minutes, seconds = map(int, re.search(r"(\d+):(\d+):(\d+) left", capsys.readouterr().out).groups())
    assert 3600 * hours + 60 * minutes + seconds == pytest.approx(45 * 2, rel=0.02)


def test_a_stage_of_the_warm_up_stops_when_it_gains_no_more():
    def warmup_samples(**settings):
        return learn(Secretary(n=20), settings=settings).summary["samples"]["warmup"]

    assert 0 < warmup_samples() < warmup_samples(**{"iterations.warmup_check_every": None}) / 2


def test_a_quiet_fit_prints_nothing_and_loads_only_what_it_uses():
    program = """
import sys, onlineco
policy = onlineco.fit(onlineco.problems.Knapsack(n=20, budget=2), quiet=True, settings={"device": "cpu"})
onlineco.evaluate(policy)
onlineco.solve(onlineco.problems.BinPacking(n=3, capacity=5))
print(*sorted(sys.modules.keys() & {"torch", "hydra", "tensorboard", "matplotlib", "pyarrow", "scipy.stats"}))
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert (done.stdout, done.stderr) == ("\n", "")
