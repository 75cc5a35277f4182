"""The long run's reward for each unit of a measure."""

import itertools
from dataclasses import dataclass

import numpy as np
import pytest
from helpers import learn

import onlineco
from onlineco import UserError

FEES, HOURS = (2, 9, 20), (1, 2, 10)


@dataclass(frozen=True, kw_only=True)
class Jobs(onlineco.Problem):
    """The dearest job earns most in a step, and least in an hour."""

    gap: float = 1.0
    long_run, inputs = True, ("kind",)

    def arrive(self, t, state, draw):
        return draw.integer(0, 2)

    def step(self, state, kind, accept):
        hours = self.gap + accept * HOURS[kind]
        return state, {"reward": accept * FEES[kind], "hours": hours, "jobs": 1 * accept}, False


def ratio(accepted, gap=1.0):
    return np.dot(accepted, FEES) / (3 * gap + np.dot(accepted, HOURS))


@pytest.mark.parametrize("gap", [0.1, 0.5, 5])
def test_solve_finds_the_best_of_all_rules(gap, tmp_path):
    best = max(itertools.product((False, True), repeat=3), key=lambda x: ratio(x, gap))
    (policy := onlineco.solve(Jobs(n=100, gap=gap), per="hours")).save(tmp_path)
    assert policy.summary["value"] == pytest.approx(ratio(best, gap), rel=1e-8)
    policy = onlineco.load_policy(tmp_path, problem=Jobs)
    assert tuple(policy.decide(kind=k) for k in range(3)) == best
    assert onlineco.evaluate(policy, episodes=512)["learned"].mean == pytest.approx(
        ratio(best, gap), rel=0.02
    )


def test_the_interval_is_that_of_a_ratio_of_sums():
    """Runs of three steps, whose own ratios have another mean."""
    scores = onlineco.evaluate(lambda t, state, kind: True, Jobs(n=3), per="hours", episodes=2**15)
    truth, hours = ratio([1, 1, 1]), 1 + np.array(HOURS)
    error = np.std(FEES - truth * hours) / hours.mean() / (3 * 2**15) ** 0.5
    assert scores["rule"].mean == pytest.approx(truth, abs=5 * error)
    assert scores["rule"].high - scores["rule"].mean == pytest.approx(1.96 * error, rel=0.05)
    assert scores.measures["rule"]["jobs"].mean == pytest.approx(1 / hours.mean(), rel=0.02)


def test_the_learner_goes_for_the_ratio_and_resumes_bit_for_bit(tmp_path):
    def fit(iterations, folder):
        settings = {"iterations.final": iterations, "log.final_episodes": 64, "npg.batch_size": 8}
        return learn(
            Jobs(n=200, gap=0.1), per="hours", quiet=True, folder=tmp_path / folder, settings=settings
        )

    fit(10, "cut")
    whole = fit(20, "whole")
    assert fit(20, "cut").theta.tolist() == whole.theta.tolist()
    assert [whole.decide(kind=k) for k in range(3)] == [False, True, False]


@pytest.mark.parametrize("call", [onlineco.fit, onlineco.solve])
@pytest.mark.parametrize(
    ("problem", "more", "message"),
    [
        (Jobs(n=9, gap=0), {"per": "hours"}, "needs every way to take some"),
        (Jobs(n=9), {"per": "days"}, "days"),
        (Jobs(n=9), {"per": "hours", "discount": 0.9}, "without a discount"),
    ],
)
def test_a_ratio_that_means_nothing_is_refused(call, problem, more, message):
    with pytest.raises(UserError, match=message):
        call(problem, **more)
