"""What the fast recipe adds to Algorithm 1: checks, early stopping, the choice of a policy, and averaging."""

import os
import signal

import numpy as np
import pytest
from helpers import BRIEF, ROOT, Sound, learn, rows_of, theta_of

import onlineco
from onlineco.experiment.app import compose
from onlineco.learning import learner
from onlineco.learning.learner import StageRun
from onlineco.learning.planner import make_plan
from onlineco.learning.progress import Progress
from onlineco.learning.schedule import Stopping
from onlineco.learning.settings import Job, Settings, assign, fast_config

SECRETARY = ("+recipe=fast", "env.n=10", "mode=direct")


@pytest.fixture
def scripted(monkeypatch):
    """Replaces the update, so that θ goes through the given values, and then stays."""

    def script(thetas):
        def updated(run, theta, batch, step=None):
            return np.array(thetas[min(run.progress.iteration, len(thetas) - 1)]), 0 * theta

        monkeypatch.setattr(StageRun, "updated", updated)

    return script


def skipping(count):
    """For Secretary(n=10), whose features are 1 and i / 5 − 1. The best count is 3."""
    return [500.0 - 100 * (count + 0.5), 500.0]


@pytest.mark.parametrize(
    ("skips", "patience", "iterations", "kept"),
    [
        ([9, 7, 5, 3, 3, 3, 3], 2, 6, 3),  # it stops once two checks have brought nothing
        ([9, 3, 6, 8, 7, 3], 3, 5, 3),  # later and worse policies are not kept
        ([9, 6, 8, 5, 8, 4, 8, 3], 2, 8, 3),  # each gain starts the count again
    ],
)
def test_the_run_stops_early_and_keeps_its_best_policy(
    train, tmp_path, scripted, skips, patience, iterations, kept
):
    scripted([skipping(count) for count in skips])
    settings = "iterations.check_every=1", f"iterations.patience={patience}", "iterations.final=8"
    summary = train(*SECRETARY, *settings, "npg.average=false", "features.degree=2")
    assert (summary["iterations"], theta_of(tmp_path / "run")) == (iterations, skipping(kept))
    assert summary["value"] == pytest.approx(0.3 * sum(1 / i for i in range(3, 10)))


def test_on_sampled_episodes_a_later_policy_is_kept_unless_it_is_clearly_worse(engine):
    checks = {"iterations.check_every": 1, "npg.average": False, "npg.batch_size": 4096, "features.degree": 2}
    config = assign(fast_config(), checks | {"sampler.start": "zero"})
    plan = make_plan(Job(config, checks, Sound(n=2)), Settings(**config))
    stopping = Stopping(plan, progress := Progress(), engine)
    for threshold, kept, idle in ((0.9, 0.9, 0), (0.4, 0.4, 0), (0.4001, 0.4001, 1), (0.8, 0.4001, 2)):
        progress.theta = 1e5 * np.array([-threshold, 1, 0, 0])
        stopping.after_step()
        assert (-progress.standing.best[0].item() / 1e5, progress.standing.idle_checks) == (
            pytest.approx(kept),
            idle,
        )


def test_the_average_weighs_each_theta_by_about_the_cube_of_its_iteration(train, tmp_path, scripted):
    thetas = np.random.default_rng(0).normal(size=(9, 4))
    scripted(thetas.tolist())
    train(*SECRETARY, "iterations.final=9", "iterations.check_every=null")
    weights = [k * (k + 1) * (k + 2) for k in range(1, 10)]
    assert theta_of(tmp_path / "run") == pytest.approx(np.average(thetas, axis=0, weights=weights))


@pytest.mark.parametrize(
    "problem",
    [
        "env=decision_knapsack env.n=20 env.budget=2 env.target=4",
        "env=bin_packing env.n=50 env.capacity=9",
        f"env=custom env._target_={ROOT}/examples/gallery/revenue_target.py:Flight env.n=30 target=2000",
        f"env=custom env._target_={ROOT}/examples/gallery/lost_sales.py:LostSales env.n=99 +env.lead=2",
    ],
)
def test_a_run_that_is_stopped_again_and_again_ends_on_the_same_bits(tmp_path, monkeypatch, problem):
    lengths = "iterations.warmup=5", "iterations.final=16", "iterations.check_every=4", "log.every=3"
    command = *BRIEF, "+recipe=fast", *problem.split(), *lengths
    whole = onlineco.train(*command, folder=tmp_path / "whole")
    step, calls = StageRun.updated, []

    def interrupted(run, *given):
        calls.append(None)
        if len(calls) in (2, 5, 9, 11, 15):
            os.kill(os.getpid(), signal.SIGINT)
        return step(run, *given)

    monkeypatch.setattr(StageRun, "updated", interrupted)
    for _ in range(5):
        with pytest.raises(SystemExit):
            onlineco.train(*command, folder=tmp_path / "cut")
    cut = onlineco.train(*command, folder=tmp_path / "cut")
    assert theta_of(tmp_path / "cut") == theta_of(tmp_path / "whole")
    assert rows_of(tmp_path / "cut") == rows_of(tmp_path / "whole")
    assert (cut["iterations"], cut["steps"]) == (whole["iterations"], whole["steps"])


def test_fit_reads_the_settings_that_hydra_would_compose():
    assert fast_config() == compose(["env=custom", "env._target_=null", "+recipe=fast"]) | {
        "env": fast_config()["env"]
    }


def test_the_stored_step_is_the_one_that_is_taken(monkeypatch):
    steps, update = [], learner.update
    monkeypatch.setattr(learner, "update", lambda *given: steps.append(given[5]) or update(*given))
    settings = {"npg.estimator": "twins", "npg.damping": 0.5, "iterations.warmup": 0, "iterations.final": 1}
    summary = learn(Sound(n=5), settings=settings | {"log.final_episodes": 16}).summary
    (step,) = steps
    assert step.damping == summary["settings"]["npg.damping"] == 0.5
    assert step.lr == summary["settings"]["npg.lr"] == summary["recipe"]["step"]["lr"] == 1.5 / 4
