"""Under `seconds`, a run starts at a size that fits, and grows."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
from helpers import learn

import onlineco
from onlineco.compiler.trace import walk
from onlineco.contract.stepping import Stepper
from onlineco.contract.task import Task
from onlineco.core.rng import Key, Purpose
from onlineco.evaluation.episodes import Evaluation
from onlineco.evaluation.simulator import traced
from onlineco.learning import growth
from onlineco.learning.recipe import FAMILIES
from onlineco.policies.features import learned_basis
from onlineco.policies.learned import Levels

LUMPY = np.random.default_rng(0).choice([-1.0, 1.0], (12, 3))
QUICK = {"device": "cpu", "threads": 1, "log.episodes": 16, "log.final_episodes": 2**14}


@dataclass(frozen=True, kw_only=True)
class Lottery(onlineco.Problem):
    """A ticket's number tells which options pay, in no order."""

    options, inputs = 3, ("number",)

    def arrive(self, t, state, draw):
        return draw.integer(0, 11)

    def observe(self, t, state, number, option):
        return {"number": number, "place": option}

    def step(self, state, number, option):
        return state, LUMPY[number, option] if option >= 0 else 0.0, False


def test_more_units_and_flags_change_no_decision_and_no_code_size():
    task = Task(Lottery(n=5))
    small, flags = learned_basis(task, 5), {"names_options": True, "levels": (Levels(0, 0, 1, 12),)}
    theta, at = (
        np.random.default_rng(0).normal(size=small.size),
        (2, (), task.dynamics.arrival._make([np.arange(12)])),
    )
    sizes = []
    for units in (32, 192):
        large = replace(small, hidden=units, **flags)
        both = (
            Stepper(task, x).chances(*at)
            for x in (small.policy(theta), large.policy(large.widened(small, theta)))
        )
        np.testing.assert_allclose(*both, atol=1e-5)
        sizes.append(
            len(list(walk(traced(Evaluation(task, large, Key(0, Purpose.REWARD))).trace.statements)))
        )
    assert sizes[1] <= sizes[0] + 5


def test_a_run_grows_and_its_policy_is_stored_and_continued_so(tmp_path, monkeypatch, untaught):
    monkeypatch.setitem(
        FAMILIES, "learned", FAMILIES["learned"].changed("growth", ripe=(2, 10), most_features=400)
    )

    def fit(iterations):
        settings = QUICK | {
            "iterations.final": iterations,
            "iterations.check_every": 5,
            "iterations.patience": 99,
        }
        return learn(Lottery(n=5), seconds=10**6, folder=tmp_path, settings=settings)

    assert "number is 11, into the score" in fit(15).feature_names
    policy = fit(20)
    assert policy.summary["value"] == pytest.approx(5 * LUMPY.max(axis=1).clip(min=0).mean(), rel=0.01)
    assert np.diff([row["samples"] for row in policy.history]).min() > 0
    assert onlineco.load_policy(tmp_path, problem=Lottery).feature_names == policy.feature_names


def test_a_batch_that_would_take_too_long_is_made_smaller(monkeypatch):
    monkeypatch.setattr(growth, "_timer", lambda *given: lambda plan: plan.size(plan.final).states)
    summary = learn(Lottery(n=5), seconds=60 * 600, settings=QUICK | {"iterations.final": 1}).summary
    assert 2 * 300 < summary["samples"]["final"] < 3 * 600  # two branches for each state, and the survey
