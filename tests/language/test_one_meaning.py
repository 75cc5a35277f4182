"""A problem means the same on every engine and in `decide`, however a person writes it."""

import io
import sys
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pytest
import random_problems
from helpers import KEY, Sound, answers, basis_of, learn
from scipy import stats

import onlineco
from onlineco import Policy, UserError, check_problem, cli, ops
from onlineco.compiler.engine import record
from onlineco.compiler.engines import make_engine
from onlineco.contract.signatures import as_rule
from onlineco.contract.stepping import Stepper
from onlineco.contract.task import Task
from onlineco.core.rng import numpy_stream
from onlineco.evaluation.episodes import Evaluation
from onlineco.evaluation.simulator import Simulator
from onlineco.kit import Answers, Draw, Optimum
from onlineco.policies.features import FeatureSet
from onlineco.policies.saved import SavedPolicy
from onlineco.problems import Knapsack, Secretary

pytestmark = pytest.mark.usefixtures("untaught")

ENGINES = ("numba", "torch", "nvrtc")
QUICK = {
    "iterations.warmup": 0,
    "iterations.final": 0,
    "mode": "direct",
    "device": "cpu",
    "log.final_episodes": 50_000,
}


def always(t, state, arrival):
    return True


def totals(problem, rule, name="numba", episodes=1):
    program = Evaluation(Task(problem), basis_of(problem, "polynomial", 1), KEY, as_rule(rule))
    return Simulator(make_engine(name), program, episodes).totals()


def eager(problem):
    return SavedPolicy(np.array([99.0]), FeatureSet("polynomial", 1), Task(problem))


@pytest.mark.parametrize("seed", range(8))
def test_random_problems_agree_with_plain_python(seed):
    assert random_problems.disagreements(seed, [make_engine(name) for name in ENGINES]) == []


class PaysAtTheEnd(Sound):
    def start(self, draw):
        return (0,)

    def step(self, state, arrival, accept):
        return (state[0] + 1,), (state[0] + 1) / self.n >= 1, False


@pytest.mark.parametrize("n", [41, 47])
def test_a_number_divided_by_itself_is_one(n):
    assert set(totals(PaysAtTheEnd(n=n), always)) == {1}


def test_exp_and_log_in_float64_at_the_edges(engine):
    x = np.array([0, -1, 1, 5e-324, 1e-310, 0.3, 2.5, 709.7, 710, -745, -800, 1e300, np.inf, -np.inf, np.nan])
    with np.errstate(all="ignore"):
        right = np.exp(x), np.log(x)

    def errors(grid, table):
        found = (f(ops.lookup(x, grid.lane)) for f in (ops.exp, ops.log))
        pairs = zip(found, (ops.lookup(each, grid.lane) for each in right))
        return [ops.where((a == b) | ((a != a) & (b != b)), 0, abs(a / b - 1)) for a, b in pairs]

    assert engine.compile(record(errors), 1, len(x))(0, np.zeros(1)).max() < 5e-16


def test_a_plain_true_is_a_rule():
    assert as_rule(always).chances(0, (), (0.5,)) == (0, 1)


@dataclass(frozen=True, kw_only=True)
class WholeStock(Sound):
    rows: int = 3

    inputs = ("free", "offer")

    def start(self, draw):
        return [self.rows]

    def arrive(self, t, state, draw):
        return draw() < 0.3, draw()

    def step(self, state, arrival, accept):
        sold = accept & arrival[0] & (state[0] > 0)
        return [state[0] - sold], sold, 0

    def baselines(self):
        return {"by stock": lambda t, state, arrival: arrival[1] > ops.lookup([0.9, 0.5, 0.2], state[0])}


def test_whole_numbers_flags_and_a_field_named_rows(tmp_path, monkeypatch, capsys):
    problem = WholeStock(n=5, rows=2)
    assert check_problem(problem) == []
    sold = np.minimum(np.arange(6), 2) @ stats.binom.pmf(np.arange(6), 5, 0.3)
    assert totals(problem, always, episodes=50_000).mean() == pytest.approx(sold, abs=0.015)
    eager(problem).write(tmp_path / "policy.json")
    policy = onlineco.load_policy(tmp_path, problem=WholeStock)
    assert policy.decide(free=True, offer=0.5) and policy.decide(np.False_, 0.5) and policy.decide(1, 0.5)
    assert policy.state["state"] == [0]
    with pytest.raises(UserError, match="free must be true or false"):
        policy.decide(0.5, 0.5)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"free,offer\nTRUE,0.5\nno,1\n")))
    cli.main(["decide", str(tmp_path), "--problem", f"{__file__}:WholeStock"])
    assert capsys.readouterr().out == "row,decision\n2,accept\n3,accept\n"


def test_seven_variables_pass_the_check_and_train():
    class Seven(Sound):
        def observe(self, t, state, arrival):
            return {f"v{k}": arrival[0] ** k for k in range(1, 8)}

    check_problem(Seven(n=5))
    settings = {"iterations.final": 40, "npg.batch_size": 256, "features.kind": "polynomial"}
    policy = learn(Seven(n=5), settings=QUICK | settings)
    best = 0.5
    for _ in range(4):
        best = (1 + best**2) / 2
    assert policy.summary["value"] > 0.99 * best
    assert len(policy.feature_names) == 3 * 120 and policy.feature_names[-1] == "time^2 * v1^3"
    with pytest.raises(SystemExit, match="the limit is 4,096"):
        cli.main(["check", f"{__file__}:WholeStock", "features.degree=17"])


class PaidSecretary(Secretary):
    def step(self, state, arrival, accept):
        return state, 5.0 * (accept & arrival[1]), accept


def test_a_subclass_with_other_dynamics_inherits_no_exact_model():
    summary = learn(PaidSecretary(n=10), settings=QUICK | {"features.kind": "polynomial"}).summary
    # At θ = 0 someone is hired with chance 1 − 2⁻¹⁰, and is the best with chance 1/10.
    assert summary["value"] == pytest.approx(0.5 * (1 - 2**-10), abs=4 * summary["value_stderr"])
    assert summary["optimal_value"] == pytest.approx(
        5 * 0.3 * sum(1 / i for i in range(3, 10))
    )  # solved anew
    assert "no optimum: PaidSecretary changes `step`" in check_problem(PaidSecretary(n=10))[0]

    class Tenths(Knapsack):
        def arrive(self, t, state, draw):
            return 0.1, 1

    assert answers(Tenths(n=3, budget=0.3)).optimum() is None
    assert set(totals(Tenths(n=4, budget=0.3), always)) == {3}
    assert answers(type("Renamed", (Secretary,), {})(n=4)).optimum().value == pytest.approx(11 / 24)


@pytest.mark.parametrize(("claimed", "shown"), [(0.4, "is unreliable"), (0.6, "83.")])
def test_an_optimum_that_is_beaten_is_called_unreliable(capsys, claimed, shown):
    claim = type("Claim", (Answers,), {"optimum": lambda self: Optimum(claimed)})
    problem = type("Claims", (Sound,), {"Answers": claim})(n=30)
    policy = learn(problem, settings=QUICK | {"features.kind": "polynomial"})
    assert shown in capsys.readouterr().out
    assert (
        (policy.summary["optimal_value"] is None)
        == ("unreliable" in onlineco.evaluate(policy).notes[-1])
        == (claimed < 0.5)
    )


def test_the_draws_have_their_distributions():
    draw = Draw(numpy_stream(KEY, 100_000).words)
    assert stats.kstest(draw.normal(2, 3), stats.norm(2, 3).cdf).pvalue > 0.001
    assert stats.kstest(draw.exponential(4), stats.expon(scale=4).cdf).pvalue > 0.001
    for weights in ([1, 0, 3], np.arange(37) % 5):
        counts, weights = (
            np.bincount(draw.categorical([weights[::-1], weights], 1), minlength=len(weights)),
            np.array(weights),
        )
        assert not counts[weights == 0].any()
        assert stats.chisquare(counts[weights > 0], 1e5 * weights[weights > 0] / weights.sum()).pvalue > 0.001


class Wallet(NamedTuple):
    money: float
    lucky: bool


class Gamble(Sound):
    inputs = ("offer",)

    def start(self, draw):
        return Wallet(money=0, lucky=False)

    def must_accept(self, t, state, arrival):
        return t == self.n - 1

    def step(self, state, arrival, accept, t, draw):
        lucky = draw.categorical([1, t]) == 1
        return state._replace(money=state.money + 0.5, lucky=lucky), accept * lucky * state.money, accept


@pytest.mark.parametrize("name", ENGINES)
def test_named_states_draws_in_the_step_and_a_forced_action(name):
    problem, never = Gamble(n=4), as_rule(lambda *_: False)
    found = totals(problem, never, name)
    assert (
        found.tolist()
        == sum(
            x.step.reward for x in Stepper(Task(problem), never).play(numpy_stream(KEY, 512).words)
        ).tolist()
    )
    assert set(found) == {0, 1.5} and found.mean() == pytest.approx(1.5 * 3 / 4, abs=0.12)


def test_a_policy_obeys_a_forced_action_and_its_state_can_be_set():
    policy = Policy(SavedPolicy(np.array([-99.0]), FeatureSet("polynomial", 1), Task(Gamble(n=4))))
    assert policy.chances(np.arange(4), {"money": 0, "lucky": False}, (0.5,))[:, 1].round(9).tolist() == [
        0,
        0,
        0,
        1,
    ]
    assert not policy.decide(0.5)
    assert policy.state["state"] == {"money": 0.5, "lucky": False}
    policy.state, policy.simulate = {"step": 3}, True
    assert policy.decide(0.5)
    with pytest.raises(UserError, match="money, lucky"):
        policy.state = {"state": {"money": 1}}
