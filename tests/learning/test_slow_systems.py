"""Systems that forget their start slowly, and choices that pay late."""

from dataclasses import dataclass

import numpy as np
import pytest
from helpers import KEY, learn
from samples import TwoQueues

import onlineco
from onlineco.contract.task import Task
from onlineco.evaluation.exact_limits import Limits
from onlineco.evaluation.playable import playable
from onlineco.evaluation.solver import solve
from onlineco.learning.along import Along
from onlineco.learning.progress import Memory
from onlineco.learning.recipe import Recipe
from onlineco.learning.sampling import Sampling
from onlineco.policies.features import learned_basis

QUICK = {"device": "cpu", "threads": 1, "log.episodes": 16, "log.final_episodes": 64}


@dataclass(frozen=True, kw_only=True)
class Queue(onlineco.Problem):
    """In the long run it holds load / (1 − load) jobs."""

    load: float

    long_run = True

    def start(self, draw):
        return 0

    def step(self, jobs, arrival, accept, draw):
        jobs = jobs + 1 if draw.chance(self.load / (1 + self.load)) else max(jobs - 1, 0)
        return jobs, -jobs, False


def scores_of(problem, **named):
    return onlineco.evaluate(lambda t, state, arrival: True, problem, episodes=1024, **named)


def test_a_slow_queue_is_played_until_it_has_forgotten_its_start():
    scores = scores_of(Queue(n=1000, load=0.95))
    assert scores["rule"].low - 0.5 < -19 < scores["rule"].high + 0.5 and scores["rule"].high < -16
    assert not any("Warning" in note for note in scores.notes)
    assert "1,024 simulated runs of 1000 steps" in scores_of(Queue(n=1000, load=0.3)).episodes


@pytest.mark.parametrize(("load", "warning"), [(1.2, "the system is unstable"), (1.0, "too few to forget")])
def test_a_queue_that_never_settles_is_called_so(load, warning):
    assert sum(warning in note for note in scores_of(Queue(n=1000, load=load)).notes) == 1


def test_a_run_warns_of_a_system_that_is_unstable():
    verdict = learn(Queue(n=500, load=1.5), settings=QUICK | {"iterations.final": 0}).summary["verdict"]
    assert verdict[0].startswith("Under the learned policy the system is unstable")


@dataclass(frozen=True, kw_only=True)
class Invest(onlineco.Problem):
    """Investing 1 brings 3x later, so the best is the integral of 3x − 1 from 1/3 to 1."""

    lag: int

    long_run = True

    def start(self, draw):
        return [0.0] * self.lag, 0

    def arrive(self, t, state, draw):
        return draw()

    def observe(self, t, state, worth):
        return {"worth": worth}

    def step(self, state, worth, accept):
        due, place = state
        reward, due[place] = due[place] - accept, 3 * worth * accept
        return (due, (place + 1) % self.lag), reward, False


@pytest.mark.parametrize("lag", [50, 300])
def test_a_payoff_is_found_however_late_it_comes(lag, untaught):
    summary = learn(Invest(n=200, lag=lag), settings=QUICK | {"iterations.final": 12}).summary
    assert summary["value"] == pytest.approx(2 / 3, rel=0.02)


def test_a_variable_far_from_0_is_no_constant():
    class Stop(onlineco.Problem):
        def arrive(self, t, state, draw):
            return draw()

        def observe(self, t, state, offer):
            return {"offer": 1e5 + offer}

        def step(self, state, offer, accept):
            return state, accept * offer, accept

    best = 0.0
    for _ in range(10):
        best = (1 + best**2) / 2
    settings = QUICK | {"iterations.final": 40, "log.final_episodes": 2**15}
    assert learn(Stop(n=10), settings=settings).summary["value"] == pytest.approx(best, rel=0.01)


def test_a_policy_that_earns_nothing_is_not_told_to_train_longer():
    class Lock(onlineco.Problem):
        def step(self, state, arrival, accept, draw):
            return state, accept * draw.chance(1e-12) * draw(), False

    (warning,) = learn(Lock(n=5), settings=QUICK | {"iterations.final": 25}).summary["verdict"]
    assert "earns exactly 0" in warning


def test_the_value_at_a_branchs_end_gives_the_exact_differences(engine):
    class Door(onlineco.Problem):
        """If half are let in, one job more costs (jobs + 1) / (0.35 − 0.3) for ever."""

        long_run = True

        def start(self, draw):
            return 0

        def step(self, jobs, arrival, accept, draw):
            event = draw()
            return jobs + accept if event < 0.6 else max(jobs - (event < 0.95), 0), -jobs, False

    task = Task(Door(n=1000))
    basis = learned_basis(task, 2)
    source = Along(engine, Sampling(task, basis, KEY), 4096, Recipe(), Memory())
    batches = [source(iteration, np.zeros(basis.size)) for iteration in range(60)][30:]
    jobs, weights, slopes = (np.ravel([x.samples[k] for x in batches]) for k in range(3))
    for is_among in (jobs < 3, jobs > 8):  # a branch of 97 steps could not exceed 97 without a value
        exact = -(weights * (jobs + 1) / 0.05)[is_among].sum()
        assert slopes[is_among].sum() == pytest.approx(exact, rel=0.1)


def test_a_queue_without_a_cap_is_soon_refused_and_one_with_a_cap_is_not():
    class Capped(Queue):
        def step(self, jobs, arrival, accept, draw):
            return (jobs + (jobs < 100) if draw.chance(0.25) else max(jobs - 1, 0)), -jobs, False

    with pytest.raises(onlineco.UserError, match="has reached 33, and nothing caps it"):
        solve(playable(Task(Queue(n=10, load=0.5))), Limits(patience=32))
    with pytest.raises(onlineco.UserError, match="has reached 129, and nothing caps it"):
        solve(playable(Task(TwoQueues(n=10))), Limits(outcomes=10**6, patience=128))
    assert solve(playable(Task(Capped(n=10, load=0))), Limits(patience=32)).value == pytest.approx(
        -0.5, rel=1e-4
    )
