"""Whole runs on a GPU, or on a pretend one that counts the waits; and when `device=auto` takes one."""

import functools
import logging
import sys
from dataclasses import dataclass

import lightning
import numpy as np
import pytest
import torch
from helpers import ROOT, SMALL_KNAPSACK, learn, theta_of
from lightning.pytorch.strategies import SingleDeviceStrategy
from pretend_device import CUDA, PretendDevice, PretendEngine
from samples import Server, Truck, TwoQueues
from supply import Kiosks, Regulator

import onlineco
from onlineco.compiler import engines, gpu
from onlineco.core.devices import to_host
from onlineco.evaluation import scoring
from onlineco.learning import learner, planner
from onlineco.learning.learner import StageRun
from onlineco.ops import lanes

pytestmark = pytest.mark.usefixtures("untaught", "short_search")

ADWORDS = ("+recipe=fast", "env=adwords", "env.n=6", "env.advertisers=3", "env.target=2")
NETWORK = ("+recipe=fast", "env=network", "env.n=20", "env.legs=2", "env.products=6")
NEVER_WAITING = [
    ("env.n=20", "mode=fix_samp_curl_reg"),
    SMALL_KNAPSACK,
    ("+recipe=fast", *SMALL_KNAPSACK[:-1], "iterations.check_every=7"),
    (*ADWORDS, "log.diagnostics=false", "features.kind=tailored"),
    ("env=reservations", "env.capacity=2", f"data.file={ROOT / 'tests' / 'data' / 'stays.csv'}"),
]
PICKING = NEVER_WAITING[2:4]
LONGER = ("iterations.final=9", "log.every=6")
BRIEF = {"mode": "direct", "iterations.final": 12, "log.episodes": 16, "log.final_episodes": 64}
PLAIN_ITERATIONS = (1, 2, 3, 4, 5, 6, 7, 9, 10, 11)  # without a row, a check or a review


@pytest.fixture
def pretend(monkeypatch):
    """An engine on a pretend device. Its `waits` are by the phase and the iteration."""
    memory, trainer, record = PretendDevice(), lightning.Trainer, StageRun.record
    engine = PretendEngine(memory)
    engine.waits = {}

    def noting(run, *arguments):
        record(run, *arguments)
        engine.waits[run.stage.phase, run.progress.iteration - 1], memory.waits = memory.waits, []

    def made(name, device, *others):
        return engines.make_engine(name, device, *others) if device == "cpu" else engine

    monkeypatch.setattr(lanes, "_copies", {})  # those of another test's device
    monkeypatch.setattr(planner, "make_engine", made)
    monkeypatch.setattr(scoring, "make_engine", made)
    monkeypatch.setattr(lightning, "Trainer", lambda **given: trainer(**given | {"accelerator": "cpu"}))
    monkeypatch.setattr(SingleDeviceStrategy, "model_to_device", lambda self: self.model.to(CUDA))
    monkeypatch.setattr(StageRun, "record", noting)
    with memory:
        yield engine


def test_the_pretend_device_notices_mixing_and_waiting():
    with PretendDevice() as memory:
        there = torch.ones(3, device=CUDA)[1:] * 2
        with pytest.raises(RuntimeError, match="mixes"):
            there + torch.ones(2)
        with pytest.raises(TypeError, match="NumPy"):
            there.numpy()
        torch.ones(2).pin_memory().to(CUDA, non_blocking=True)
        assert not memory.waits
        assert there.sum() > 0 and there.cpu().is_cpu and memory.waits == ["__bool__", "copy"]
        (
            torch.where(there > 0),
            there[there > 0],
            there[there.argmax()],
            torch.ones(2).to(CUDA, non_blocking=True),
        )
        assert memory.waits[2:] == ["where", "__getitem__", "__getitem__", "copy"]


@pytest.mark.parametrize("settings", [*NEVER_WAITING, NETWORK])
def test_a_whole_run_on_a_pretend_device(train, tmp_path, pretend, settings):
    train(*settings, *LONGER, "device=cuda", "iterations.final=2")
    assert train(*settings, *LONGER, "device=cuda")["device"] == "cuda"  # from its checkpoint
    assert pretend.waits["final", 6]  # a logged row
    if settings != NETWORK:  # whose sparse features are summed on the host
        assert [pretend.waits["final", k] for k in (3, 4, 5, 7, 8)] == [[]] * 5
    if settings not in PICKING:
        train(*settings, *LONGER, folder="cpu")
        assert theta_of(tmp_path / "run") == pytest.approx(theta_of(tmp_path / "cpu"), rel=0.05, abs=0.05)


@pytest.mark.parametrize("settings", [*PICKING, ADWORDS])
def test_each_update_from_picked_states_is_the_cpus(train, pretend, monkeypatch, settings):
    """One by one, since over a run a single state that is picked otherwise can change all that follows."""
    update, errors, cpu = learner.update, [], engines.make_engine("numba")

    def compared(theta, batch, age, basis, solver, step, engine):
        on_host = batch._make(to_host(x) if torch.is_tensor(x) else x for x in batch)
        expected, _ = update(to_host(theta), on_host, age, basis, solver, step, cpu)
        found = update(theta, batch, age, basis, solver, step, engine)
        errors.append(abs(to_host(found[0]) - expected).max() / abs(expected).max())
        return found

    monkeypatch.setattr(learner, "update", compared)
    train(*settings, "device=cuda", "iterations.final=12")
    assert len(errors) >= 12 and max(errors) < 1e-3


@dataclass(frozen=True, kw_only=True)
class Collector(onlineco.Problem):
    """It keeps its right guesses, so only a trained policy makes the list long."""

    most: int = 99

    def start(self, draw):
        return []

    def arrive(self, t, kept, draw):
        return (draw.chance(0.5),)

    def observe(self, t, kept, coin):
        return coin

    def step(self, kept, coin, accept):
        if accept == coin[0]:
            kept.append(1.0)
        assert len(kept) <= self.most
        return kept, len(kept) / self.n, False


def fit(problem, device="cuda", **settings):
    return learn(problem, quiet=True, settings=BRIEF | {"device": device} | settings)


@pytest.mark.parametrize(
    ("problem", "settings", "most"),
    [
        pytest.param(Collector(n=8), {}, 0, id="code that can fault"),
        pytest.param(Collector(n=8), {"features.kind": "polynomial"}, 0, id="the same with polynomials"),
        pytest.param(Server(n=64), {}, 0, id="cut branches"),
        pytest.param(TwoQueues(n=64), {}, 0, id="branches that end in a value"),
        pytest.param(Server(n=64), {"npg.estimator": "twins"}, 0, id="twins"),
        pytest.param(Regulator(n=64), {}, 0, id="an amount"),
        pytest.param(Kiosks(n=2), {}, 0, id="a vector of amounts from 0"),
        pytest.param(Truck(n=4), {"at_most": {"lost": 0.5}}, 1, id="several choices and a limit"),
    ],
)
def test_an_iteration_waits_only_for_the_price_of_a_limit(pretend, problem, settings, most):
    assert np.isfinite(fit(problem, **settings).theta).all()
    assert {len(pretend.waits["final", k]) for k in PLAIN_ITERATIONS} == {most}


def test_iterations_whose_lists_overflowed_unseen_are_done_again(pretend, monkeypatch):
    starts, go_on_from = [], StageRun._go_on_from
    settings = {"features.kind": "polynomial", "features.degree": 2, "npg.batch_size": 8}
    on_cpu = fit(Collector(n=36), "cpu", **settings)
    monkeypatch.setattr(
        StageRun, "_go_on_from", lambda run, x: starts.append(x.iteration) or go_on_from(run, x)
    )
    on_gpu = fit(Collector(n=36), **settings)
    assert len(starts) > 1
    assert on_gpu.theta == pytest.approx(on_cpu.theta, rel=1e-3, abs=1e-3)
    assert [row["iteration"] for row in on_gpu.history] == [row["iteration"] for row in on_cpu.history]


def test_a_fault_that_stayed_on_the_device_stops_the_run_before_it_is_stored(pretend, tmp_path):
    settings = BRIEF | {"device": "cuda", "checkpoint.seconds": 0, "log.episodes": 1}
    with pytest.raises(onlineco.UserError, match=r"test_devices.py, line \d+: AssertionError"):
        learn(Collector(n=40, most=36), folder=tmp_path, settings=settings)
    assert torch.load(tmp_path / "checkpoint.pt")["progress"]["iteration"] < 12


@pytest.mark.parametrize(
    ("problem", "settings"),
    [(Collector(n=8), {}), (TwoQueues(n=64), {}), (Server(n=64), {"npg.estimator": "twins"})],
    ids=["branches", "a value", "twins"],
)
def test_the_fast_recipe_and_scoring_fill_the_chip(pretend, monkeypatch, problem, settings):
    monkeypatch.setattr(scoring, "usual_episodes", lambda task: 1)
    pretend.lanes_to_fill = 2048 if problem.long_run else 2**15
    nulls = {"log.episodes": None, "log.final_episodes": None, "iterations.final": 2}
    onlineco.evaluate(fit(problem, **settings | nulls))
    # φ is taken of some states for the scales, and a search for late effects plays a few.
    assert sum(lanes >= pretend.lanes_to_fill for lanes in pretend.launched) > 4
    assert {lanes for lanes in pretend.launched if lanes < pretend.lanes_to_fill} <= {250, 2000}


def test_given_sizes_stay_on_a_gpu(pretend, train):
    pretend.lanes_to_fill = 2**15
    assert train("env.n=20", "device=cuda")["samples"]["final"] == 3 * 20 * 16
    assert max(pretend.launched) == 20 * 16


def test_a_run_from_a_gpu_keeps_its_batches_on_a_cpu(pretend, train, monkeypatch):
    pretend.lanes_to_fill, settings = (
        2**16,
        ("+recipe=fast", "env.n=20", "npg.batch_size=null", "device=auto"),
    )
    first = train(*settings, "iterations.final=1")["samples"]["final"]
    monkeypatch.setattr(planner, "make_engine", lambda *_: engines.make_engine("numba"))
    assert first >= 3 * 2**16 and train(*settings, "iterations.final=2")["samples"]["final"] == 2 * first


@pytest.fixture
def with_a_gpu(monkeypatch):
    """Makes `device=auto` find a GPU, whose trial is the CPU's after `spoil`."""
    monkeypatch.setattr(engines, "_has_driver", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)

    def install(spoil):
        trial, cpu = gpu._trial, gpu.TorchEngine("cpu")
        monkeypatch.setattr(gpu, "_engine", lambda _: "the GPU's")
        monkeypatch.setattr(gpu, "_trial", lambda x: spoil(trial(cpu)) if x == "the GPU's" else trial(x))

    gpu.trusted_engine.cache_clear()
    yield install
    gpu.trusted_engine.cache_clear()


@pytest.mark.parametrize(
    ("spoil", "reason"), [(lambda x: 1.01 * x, "disagree"), (lambda x: 1 / 0, "ZeroDivisionError")]
)
def test_a_device_that_fails_its_trial_gives_way_to_the_cpu(with_a_gpu, caplog, spoil, reason):
    with_a_gpu(spoil)
    with caplog.at_level(logging.WARNING):
        assert engines.make_engine().name == "numba"
    assert reason in caplog.text and "so the CPU takes over" in caplog.text


def test_without_nvidias_bindings_auto_takes_the_cpu_and_cuda_says_why(with_a_gpu, monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, "onlineco.compiler.nvrtc", None)
    monkeypatch.delattr("onlineco.compiler.nvrtc", raising=False)
    assert engines.make_engine().name == "numba" and "ModuleNotFoundError" in caplog.text
    with pytest.raises(onlineco.UserError, match="cuda-bindings"):
        engines.make_engine("auto", "cuda")


@pytest.mark.parametrize(
    ("settings", "is_taken"),
    [
        (("iterations.final=3",), False),
        (("iterations.final=1000000", "env.n=5"), False),  # each launch would cost more than its batch
        (("iterations.final=1000000", "env.n=100", "npg.batch_size=8", "threads=8"), False),
        (("iterations.final=1000", "env.n=100", "npg.batch_size=10000"), True),
    ],
)
def test_auto_takes_a_sound_device_only_where_it_should_pay(
    with_a_gpu, train, monkeypatch, settings, is_taken
):
    def chosen(plan):
        raise StopIteration(planner.engine_for(plan))

    with_a_gpu(lambda x: x)
    monkeypatch.setattr("onlineco.experiment.trainer.engine_for", chosen)
    with pytest.raises(StopIteration) as stop:
        train("device=auto", *settings)
    assert (stop.value.value == "the GPU's") == is_taken


def test_the_trial_passes_on_nvrtcs_own_code():
    on_cpu = gpu._trial(gpu.TorchEngine("cpu"))
    assert np.allclose(gpu._trial(engines.make_engine("nvrtc")), on_cpu, rtol=1e-4)


@pytest.mark.gpu
@pytest.mark.parametrize(
    "settings", [*NEVER_WAITING, ADWORDS, NETWORK, ("+recipe=fast", "env=bin_packing", "env.n=20")]
)
def test_a_run_on_the_gpu_matches_the_cpu(train, settings):
    run = functools.partial(train, *settings, "log.final_episodes=65536")
    on_gpu, on_cpu = run("device=cuda", folder="gpu"), run()
    assert on_gpu["engine"] == "nvrtc"
    assert on_gpu["value"] == pytest.approx(on_cpu["value"], rel=0.03, abs=0.02)
