"""Learned features, the long run, targets and the ladder of sizes."""

import importlib
import itertools
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from helpers import KEY, ROOT, Sound, assert_alike, assert_mean_is, learn, rows_of, sampler_of
from samples import Server, Shelves, TwoQueues, server_value

import onlineco
from onlineco import ops
from onlineco.compiler.engine import NamedProgram
from onlineco.compiler.engines import make_engine
from onlineco.compiler.interpreter import OnNumPy
from onlineco.compiler.trace import walk
from onlineco.contract.aim import Aim
from onlineco.contract.task import Task
from onlineco.core.devices import on_device
from onlineco.evaluation.episodes import Evaluation
from onlineco.evaluation.playable import playable
from onlineco.evaluation.simulator import Simulator
from onlineco.learning.branches import Branches
from onlineco.learning.npg import SOLVERS, linearised, update
from onlineco.learning.recipe import Step
from onlineco.learning.sampler import BatchSource
from onlineco.learning.sampling import ESTIMATORS, Paired, Sampling
from onlineco.policies.basis import Batch
from onlineco.policies.features import FeatureSet, fixed_basis, learned_basis
from onlineco.policies.saved import SavedPolicy
from onlineco.problems import Network
from onlineco.report.portrait import panels_of
from onlineco.serving.policy import Decider

QUICK = {"device": "cpu", "log.episodes": 64, "log.final_episodes": 64}


def score(theta, x, hidden):
    """[variables, states] → [states], straight from the formula."""
    z = theta[:-hidden].view(-1, hidden + 1).T @ torch.vstack([x, torch.ones_like(x[0])])
    return z[-1] + theta[-hidden:] @ (z[:-1] + (z[:-1] ** 2 + 1).sqrt()) / 2


@pytest.mark.parametrize("signs", [None, (1.0, -1.0)])
def test_the_fisher_matrix_and_the_gradient_are_those_of_autograd(engine, signs):
    basis = learned_basis(Task(Shelves(n=5)), 3)
    random = torch.Generator().manual_seed(0)

    def normal(*shape):
        return torch.randn(shape, dtype=torch.float64, generator=random)

    theta, roots = normal(basis.size), normal(2, 1, 40).abs() * torch.tensor([1, -1])[:, None, None]
    variables = 2 + normal(2, basis.variable_count, 1, 40) * torch.arange(1, 6)[:, None, None]
    curvature, slope = roots[:, None] * roots[None], roots * normal(1, 40) if signs else normal(2, 1, 40)
    batch = Batch(*(x.float().numpy() for x in (variables, curvature, slope)), np.arange(1), signs=signs)
    local = linearised(basis, theta.numpy(), batch, 100, Step(), engine)
    centre, inverse_spread = torch.tensor(local.centre), torch.tensor(local.inverse_spread)

    def scores(change):
        """The update's coordinates are those of the standardised variables."""
        weights = change[:-3].view(-1, 4)
        slopes = weights[:-1] * inverse_spread[:, None]
        moved = theta + torch.cat([slopes.flatten(), weights[-1] - centre @ slopes, change[-3:]])
        return torch.stack([score(moved, own[:, 0], 3) for own in variables])

    phi = torch.autograd.functional.jacobian(scores, torch.zeros_like(theta))
    fisher = torch.einsum("jks,jsa,ksb->ab", curvature[:, :, 0], phi, phi) / 40
    gradient = torch.einsum("ks,ksa->a", slope[:, 0], phi) / 40
    assert_alike(local.statistics(batch), (fisher, gradient), rtol=1e-4, atol=1e-5)  # φ is float32


def batch_of(variables, slope):
    arrays = variables[None, :, None], np.ones((1, 1, 1, len(slope))), slope[None, None]
    return Batch(*(x.astype(np.float32) for x in arrays), np.arange(1), signs=(1.0,))


def first_update(engine, theta, variables, slope):
    """The scores of accept/reject decisions before and after a step, and where φ says that they go."""
    basis, batch = learned_basis(Task(Shelves(n=5)), 8), batch_of(variables, slope)
    later, _ = update(theta, batch, 9, basis, SOLVERS["kl"], Step(1.5, None, 1000, 1e-4), engine)
    start = linearised(basis, theta, batch, 9, Step(), engine).theta
    ends = (start, later, start + 1e-6 * (later - start))
    before, after, near = (score(torch.tensor(x), torch.tensor(variables), 8).numpy() for x in ends)
    return before, after, before + 1e6 * (near - before)


def test_a_step_ends_near_where_the_features_say(engine):
    random = np.random.default_rng(0)
    x, theta = random.normal(size=(5, 2048)), np.append(random.normal(size=54), 0.01 * np.ones(8))
    _, after, foreseen = first_update(engine, theta, x, np.sign(x[0] * x[1]))
    assert np.sqrt(np.mean((after - foreseen) ** 2)) < 0.55


def test_a_unit_that_is_linear_starts_afresh_and_no_score_changes(engine):
    x, theta = np.random.default_rng(0).normal(size=(5, 2048)), np.ones(62)
    theta[45] = 100  # the first unit's offset, far from its bend
    renewed = linearised(
        learned_basis(Task(Shelves(n=5)), 8), theta, batch_of(x, x[0]), 1, Step(), engine
    ).theta
    before, after = (score(torch.tensor(each), torch.tensor(x), 8).numpy() for each in (theta, renewed))
    assert abs(renewed[45]) < 10 and after == pytest.approx(before, abs=1e-3)


def test_a_rare_flag_is_scaled_by_its_range(engine):
    """By its deviation, it would be 45 in that state, and swamp every unit."""
    x = np.random.default_rng(0).normal(size=(5, 2048))
    x[4] = np.arange(2048) == 0
    local = linearised(
        learned_basis(Task(Shelves(n=5)), 8), np.zeros(62), batch_of(x, x[0]), 0, Step(), engine
    )
    assert 1 < local.inverse_spread[4] <= 6


def test_the_scores_keep_their_level_where_declining_is_rare(engine):
    """Two options differ in one variable. F sees only their difference, and declining leaves a faint pull."""
    x = np.random.default_rng(0).normal(size=(5, 512))
    variables = np.stack([x, x + np.eye(5)[0, :, None]])[:, :, None]
    curvature = np.array([[1.0, -1.0], [-1.0, 1.0]])[:, :, None, None] * np.ones(512)
    slope = np.array([0.1, -0.11])[:, None, None] * np.ones(512)
    batch = Batch(*(each.astype(np.float32) for each in (variables, curvature, slope)), np.arange(1))

    def sinking(**changes):
        basis, step = learned_basis(Task(Shelves(n=5)), 8), Step(1.5, None, 1e6, 1e-4, **changes)
        later, _ = update(np.zeros(62), batch, 0, basis, SOLVERS["kl"], step, engine)
        return -float(score(torch.tensor(later), torch.tensor(x), 8).mean())

    assert sinking(level=0.0) > 100 and abs(sinking()) < 15


def test_scores_that_no_sample_bears_out_shrink(engine):
    x, theta = np.ones((5, 64)), np.ones(62)
    before, after, _ = first_update(engine, theta, x, np.tile([1.0, -1.0], 32))
    assert after == pytest.approx((1 - 0.03 * 1.5**2) * before, rel=1e-4)


def test_the_reach_is_found_for_a_payoff_that_comes_late():
    class Invest(onlineco.Problem):
        long_run = True

        def start(self, draw):
            return [0.0] * 15

        def arrive(self, t, due, draw):
            return draw()

        def observe(self, t, due, worth):
            return {"worth": worth}

        def step(self, due, worth, accept):
            return [*due[1:], 3 * worth * accept], due[0] - accept, False

    summary = learn(Invest(n=1000), settings=QUICK | {"iterations.final": 10}).summary
    assert summary["value"] == pytest.approx(2 / 3, rel=0.02)  # the integral of 3x − 1 from 1/3 to 1


def test_a_stored_policy_plays_the_formula(tmp_path):
    settings = QUICK | {"iterations.final": 4, "mode": "direct"}
    learn(Shelves(n=5), settings=settings).save(tmp_path)
    policy = onlineco.load_policy(tmp_path, problem=Shelves)
    x = torch.tensor([[700.0, load, 0, 3 / 5, 3**-0.5] for load in (2, 0, 1)], dtype=torch.float64).T
    expected = torch.cat([torch.zeros(1), score(torch.tensor(policy.theta), x, 16)]).softmax(0).numpy()
    assert policy.chances(2, ([2, 0, 1],), (0.7,)) == pytest.approx(expected, abs=1e-4)
    policy.state = {"step": 2, "state": [[2, 0, 1]]}
    assert policy.decide(0.7) == [None, 0, 1, 2][expected.argmax()]


@pytest.mark.parametrize("name", ["torch", "nvrtc"])
@pytest.mark.parametrize("problem", [Shelves(n=3), Server(n=8)], ids=["options", "long run"])
def test_the_engines_draw_the_same_batch(engine, name, problem):
    task = Task(problem)
    basis = learned_basis(task, 2)
    program = Sampling(
        task, basis, KEY, estimator=ESTIMATORS["paired"], run_length=4 if task.long_run else None
    )
    theta = np.sin(np.linspace(-1, 1, basis.size)) / (1 if task.long_run else 300)
    cut = {"reach": 2} if task.long_run else {}
    ours, theirs = (
        BatchSource(each, program, 32)(0, on_device(theta, each.device), **cut)
        for each in (engine, make_engine(name))
    )
    assert abs(ours.slope).max() > 0
    assert_alike(ours.samples, theirs.samples, rtol=1e-4, atol=1e-4)


def test_the_compiled_code_grows_neither_with_the_variables_nor_with_the_options():
    def length(**fields):
        task = Task(Shelves(n=5, **fields))
        program = Evaluation(task, learned_basis(task, None), KEY)
        return len(list(walk(NamedProgram(program, program.inputs).trace.statements)))

    assert length(shelves=10_000, noise=98) == length(shelves=50, noise=10)


def test_cut_branches_give_the_gradient_of_the_long_run_value(engine):
    task = Task(Server(n=100))
    basis, theta = fixed_basis(task, "tailored", 2), np.array([-0.5, 0.4])
    source = sampler_of(Branches, engine, Sampling(task, basis, KEY, estimator=Paired(), run_length=64), 100)

    def gradients(reach):
        batches = (source.batches(k, theta)(reach) for k in range(30))
        return np.array([basis.statistics(batch, engine)[1] for batch in batches])

    def value(at):
        return server_value(*1 / (1 + np.exp(-at[0] - at[1] * np.array([1, 3]))))

    exact = np.array([(value(theta + step) - value(theta - step)) / 2e-6 for step in 1e-6 * np.eye(2)])
    assert_mean_is(gradients(30), exact)
    assert gradients(1).mean(axis=0)[0] > exact[0] + 0.02  # cut too soon, taking a job looks cheap


def test_a_long_run_is_scored_per_step_and_never_starts_again():
    policy = learn(Server(n=400), settings=QUICK | {"iterations.final": 20})
    assert onlineco.evaluate(policy, episodes=4000)["learned"].mean == pytest.approx(
        server_value(0, 1), rel=0.005
    )
    assert not [name for name in policy.feature_names if "steps left" in name]
    policy.state = {"step": 400, "state": [1]}
    assert policy.decide(pay=3) is False  # still busy, where a new episode would be free


def test_a_problem_without_an_arrival_has_a_picture_and_decides(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples" / "gallery")
    task = Task(importlib.import_module("pricing").Pricing(n=10, stock=2))
    saved = SavedPolicy(np.zeros(learned_basis(task, 1).size), FeatureSet("learned", 1), task)
    assert Decider(saved).decide() is None  # at θ = 0 all actions tie, and the first wins
    (panel,) = panels_of(saved, None)
    assert {panel.x_label, panel.y_label} == {"stock", "steps left"} and list(panel.names) == ["decline"]


def test_a_networks_forecast_for_a_target_is_near_what_the_decomposition_earns(engine):
    problem = Network(n=100, legs=4, products=16)
    task, forecast = Task(problem), problem._forecaster()
    rule = task.baselines()["decomposition by leg"].rule
    earned = Simulator(engine, Evaluation(task, learned_basis(task, 1), KEY, rule), 4096)().value
    *_, to_come = OnNumPy(forecast)(0, (ops.array(problem.network.capacities),), (0,))
    assert to_come == pytest.approx(earned, rel=0.05)


def test_a_long_run_cannot_end_or_have_a_target():
    @dataclass(frozen=True, kw_only=True)
    class Ending(Sound):
        long_run = True

    with pytest.raises(onlineco.UserError, match="done, must be False"):
        onlineco.check_problem(Ending(n=5))
    with pytest.raises(onlineco.UserError, match="has no episodes"):
        learn(Server(n=5), target=3)


@dataclass(frozen=True, kw_only=True)
class Wagers(onlineco.Problem):
    """Each wager wins 1 with chance 0.4, and otherwise loses 1. On average, none is worth taking."""

    inputs = ("anything",)

    def arrive(self, t, state, draw):
        return (0,)

    def observe(self, t, state, arrival):
        return {"nothing": 0}

    def step(self, state, arrival, accept, draw):
        return state, accept * ops.where(draw() < 0.4, 1.0, -1.0), False


def test_a_target_counts_the_final_total_alone(engine):
    task = Aim(target=1).task(Wagers(n=3))
    basis = learned_basis(task, 1)
    always = np.where(np.array(basis.names) == "1, into the score", 50.0, 0.0)
    totals = Simulator(engine, Evaluation(task, basis, KEY), 40_000).totals(always)
    assert set(totals.tolist()) == {0, 1}
    assert totals.mean() == pytest.approx(0.4**3 + 3 * 0.4**2 * 0.6, abs=0.01)


def test_a_policy_with_a_target_gambles_until_it_has_enough():
    best = 0.4 + 0.6 * 0.4**2  # win at once, or lose and then win twice
    for seed in range(10):
        policy = learn(Wagers(n=3), target=1, seed=seed, settings=QUICK | {"iterations.final": 25})
        assert onlineco.evaluate(policy, episodes=10**5)["learned"].mean == pytest.approx(best, abs=0.006)
        assert policy.decide(0) is True
        policy.state = {"state": {"inner": [], "earned": 1.0}}
        assert policy.decide(0) is False


def test_the_ladder_stops_at_a_small_size_and_the_policy_serves_the_large_one(tmp_path):
    settings = QUICK | {"curriculum.work": 100, "iterations.warmup": 30}
    policy = learn(Shelves(n=256, shelves=128), folder=tmp_path, settings=settings)
    assert max(int(row["n"]) for row in rows_of(tmp_path) if row["phase"] == "warmup") <= 64
    assert policy.summary["iterations"] == 0
    # In hindsight the better half get a shelf each, and of the others those above 0.4 share one.
    hindsight = 256 * (0.5 * 0.75 + 0.1 * 0.05)
    assert 0.95 * hindsight < onlineco.evaluate(policy, episodes=64)["learned"].mean < 1.01 * hindsight


@pytest.mark.parametrize(
    ("estimator", "mode"),
    list(itertools.product(["coin", "paired", "undecided"], ["fix_samp_curl", "naive_samp", "direct_reg"])),
)
def test_every_estimator_and_mode_learns(estimator, mode):
    settings = {"npg.estimator": estimator, "mode": mode, "iterations.warmup": 6, "iterations.final": 12}
    policy = learn(
        Sound(n=20), settings=QUICK | settings | {"npg.batch_size": 1024 if estimator == "coin" else 128}
    )
    assert onlineco.evaluate(policy, episodes=4096)["learned"].mean > 0.8  # at random 0.5, at best 0.92


@pytest.mark.parametrize(
    ("name", "build"),
    [
        ("lost_sales", lambda file: file.LostSales(n=50, lead=2)),
        ("pricing", lambda file: file.Pricing(n=10, stock=2)),
        ("matching", lambda file: file.Matching(n=6, servers=3)),
        ("revenue_target", lambda file: file.Flight(n=30, seats=10)),
        ("placement", lambda file: file.Placement(n=20, nodes=file.NODES, tasks=file.TASKS, size=3)),
        ("dual_sourcing", lambda file: file.DualSourcing(n=20)),
        ("warehouse", lambda file: file.Warehouse(n=20)),
        ("catalogue", lambda file: file.Catalogue(n=5, rows=[[2, 1.5, 4, 2], [2, 2, 4, 3], [2, 6, 4, 2]])),
    ],
)
def test_the_gallery_passes_the_checker(monkeypatch, name, build):
    monkeypatch.syspath_prepend(ROOT / "examples" / "gallery")
    advice = onlineco.check_problem(problem := build(importlib.import_module(name)))
    assert {line.partition(" ")[0] for line in advice} <= {"observe", "episodes", "without"}  # scales, inputs
    assert Task(problem).baselines() and playable(Task(problem)).obstacle is None


def test_branches_that_stay_apart_end_in_a_value_and_resume_alike(tmp_path):
    def fit(folder, iterations):
        settings = QUICK | {"iterations.final": iterations, "iterations.check_every": None}
        return learn(TwoQueues(n=5000), folder=tmp_path / folder, settings=settings)

    fit("cut", 10)
    assert torch.load(tmp_path / "cut" / "checkpoint.pt")["progress"]["memory"]["value"] is not None
    assert list(fit("cut", 14).theta) == list(fit("whole", 14).theta)
    # Serving the dearer queue first leaves it 0.42 / 0.58 jobs, of the 0.84 / 0.16 that there are in all.
    policy = learn(TwoQueues(n=5000), settings=QUICK | {"log.final_episodes": 1024})
    assert policy.summary["value"] == pytest.approx(-(0.84 / 0.16 + 2 * 0.42 / 0.58), rel=0.03)
