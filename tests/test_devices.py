import functools

import lightning
import pytest
import torch
from helpers import ROOT, SMALL_KNAPSACK, theta_of
from lightning.pytorch.strategies import SingleDeviceStrategy
from pretend_device import CUDA, PretendDevice, PretendEngine

from onlineco.ops import lanes
from onlineco.training import planner
from onlineco.training.stage_run import StageRun

pytestmark = pytest.mark.usefixtures("no_pictures")

# Settings, and whether an iteration may wait: sparse features are solved on the host.
RUNS = [
    (("env.n=20", "mode=fix_samp_curl_reg"), False),
    (SMALL_KNAPSACK, False),
    (("+recipe=fast", *SMALL_KNAPSACK[:-1], "iterations.check_every=7"), False),
    (
        (
            "+recipe=fast",
            "env=adwords",
            "env.n=6",
            "env.advertisers=3",
            "env.target=2",
            "log.diagnostics=false",
            "features.kind=tailored",
        ),
        False,
    ),
    (("+recipe=fast", "env=adwords", "env.n=6", "env.advertisers=3", "env.target=2"), True),
    (("+recipe=fast", "env=network", "env.n=20", "env.legs=2", "env.products=6"), True),
    (("env=reservations", "env.capacity=2", f"data.file={ROOT / 'tests' / 'data' / 'stays.csv'}"), False),
]
LONGER = ("iterations.final=9", "log.every=6")


def test_the_pretend_device_notices_mixing_and_waiting():
    with PretendDevice() as memory:
        there = torch.ones(3, device=CUDA)[1:] * 2
        with pytest.raises(RuntimeError, match="mixes"):
            there + torch.ones(2)
        with pytest.raises(TypeError, match="NumPy"):
            there.numpy()
        assert not memory.waits
        assert there.sum() > 0 and there.cpu().is_cpu and memory.waits == ["__bool__", "copy"]


@pytest.mark.parametrize(("settings", "may_wait"), RUNS)
def test_a_whole_run_on_a_pretend_device(train, tmp_path, monkeypatch, settings, may_wait):
    train(*settings, *LONGER, folder="cpu")
    memory, waits, trainer, hook = PretendDevice(), {}, lightning.Trainer, StageRun.record

    def noting(run, *arguments):
        hook(run, *arguments)
        waits[run.stage.phase, run.progress.iteration - 1], memory.waits = memory.waits, []

    monkeypatch.setattr(lanes, "_copies", {})  # those of another test's device
    monkeypatch.setattr(planner, "make_engine", lambda *_: PretendEngine(memory))
    monkeypatch.setattr(lightning, "Trainer", lambda **given: trainer(**given | {"accelerator": "cpu"}))
    monkeypatch.setattr(SingleDeviceStrategy, "model_to_device", lambda self: self.model.to(CUDA))
    monkeypatch.setattr(StageRun, "record", noting)
    with memory:
        train(*settings, *LONGER, "iterations.final=2")
        assert train(*settings, *LONGER)["device"] == "cuda"  # from its checkpoint
    assert waits["final", 6]  # a logged row
    assert may_wait or [waits["final", k] for k in (3, 4, 5, 7, 8)] == [[]] * 5
    assert theta_of(tmp_path / "run") == pytest.approx(theta_of(tmp_path / "cpu"), rel=0.05, abs=0.05)


@pytest.mark.gpu
@pytest.mark.parametrize(
    "settings", [*(run[0] for run in RUNS), ("+recipe=fast", "env=bin_packing", "env.n=20")]
)
def test_a_run_on_the_gpu_uses_triton_and_matches_the_cpu(train, settings):
    run = functools.partial(train, *settings, "log.final_episodes=65536")
    on_gpu, on_cpu = run("device=cuda", folder="gpu"), run()
    assert on_gpu["engine"] == "triton"
    assert on_gpu["value"] == pytest.approx(on_cpu["value"], rel=0.03, abs=0.02)
