"""Runs that are stopped, extended, or meet a folder that is not theirs."""

import errno
import json
import os
import signal
import subprocess
import sys
import time

import pytest
import torch
from filelock import FileLock
from helpers import BRIEF, COMMAND, SMALL_KNAPSACK, events_of, rows_of, theta_of

import onlineco
from onlineco import UserError

RUN = (*BRIEF, *SMALL_KNAPSACK, "features.degree=2", "mode=fix_samp_curl_reg", "log.every=7")
LENGTH = ("iterations.warmup=40", "iterations.final=45")

# The real command, which signals itself from inside a chosen update, so that no test depends on timing.
# Each line of input asks for a run. They are forked, which spares them the imports.
SIGNALLED = """
import json, os, sys
from onlineco import cli
from onlineco.experiment.module import NaturalPolicyGradient as Module
step, calls = Module.training_step, []
def training_step(self, batch):
    calls.append(None)
    if len(calls) == at:
        os.kill(os.getpid(), number)
    return step(self, batch)
Module.training_step = training_step
for number, at, printed, arguments in map(json.loads, sys.stdin):
    if not (child := os.fork()):
        for stream in (1, 2):
            os.dup2(os.open(printed, os.O_WRONLY | os.O_CREAT | os.O_APPEND), stream)
        sys.exit(cli.main(arguments))
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
"""


@pytest.fixture(scope="module")
def signalling():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", SIGNALLED], **pipes) as process:
        yield process


@pytest.fixture(scope="module")
def uninterrupted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("whole")
    onlineco.train(*RUN, *LENGTH, folder=folder)
    return folder


def assert_same_run(folder, expected):
    assert theta_of(folder) == theta_of(expected)
    assert rows_of(folder) == rows_of(expected)
    assert events_of(folder) == events_of(expected)
    assert len({event[:2] for event in events_of(folder)}) == len(events_of(folder))


@pytest.mark.parametrize(
    ("number", "update", "saved"),
    [
        (signal.SIGINT, 10, (0, 10)),
        (signal.SIGTERM, 40, (0, 40)),
        (signal.SIGTERM, 57, (1, 17)),
        (signal.SIGKILL, 41, (0, 40)),
        (signal.SIGKILL, 70, (0, 40)),  # its later rows are on disk, but not in the checkpoint
    ],
)
def test_a_killed_run_resumes_to_the_same_result(tmp_path, signalling, uninterrupted, number, update, saved):
    folder, printed = tmp_path / "run", tmp_path / "printed.txt"
    arguments = ["train", *RUN, *LENGTH, f"hydra.run.dir={folder}"]
    print(json.dumps([number, update, str(printed), arguments]), file=signalling.stdin, flush=True)
    assert int(signalling.stdout.readline()) == (-9 if number == signal.SIGKILL else 128 + number)
    assert "Traceback" not in printed.read_text()
    progress = torch.load(folder / "checkpoint.pt", weights_only=True)["progress"]
    assert (progress["stage"], progress["iteration"]) == saved
    onlineco.train(*RUN, *LENGTH, folder=folder)
    assert_same_run(folder, uninterrupted)


def test_slurms_pre_emption_leads_to_a_resume(tmp_path):
    """submitit's local mode requeues a job on the same signal, through the same handler, as on Slurm."""
    pytest.importorskip("submitit")
    settings = (*BRIEF, "env.n=10", "mode=direct", "iterations.final=4000")
    launcher = (
        "hydra/launcher=submitit_local",
        "hydra.launcher.timeout_min=5",
        f"hydra.sweep.dir={tmp_path}/sweep",
    )
    with subprocess.Popen([*COMMAND, "train", "-m", *settings, *launcher]) as sweep:
        try:
            deadline = time.monotonic() + 200
            while not list(tmp_path.glob("sweep/*/metrics.csv")):
                assert sweep.poll() is None and time.monotonic() < deadline
                time.sleep(0.02)
            (job,) = {path.name.split("_")[0] for path in tmp_path.glob("sweep/.submitit/*/*_log.out")}
            task = subprocess.check_output(["pgrep", "-P", job])  # the job's number is its controller's
            os.kill(int(task), signal.SIGUSR2)
            assert sweep.wait(200) == 0
        finally:
            sweep.kill()
    log = "".join(path.read_text() for path in tmp_path.glob("sweep/.submitit/*/*_log.out"))
    assert "Continuing from final iteration" in log
    onlineco.train(*settings, folder=tmp_path / "alone")
    assert_same_run(next(tmp_path.glob("sweep/*/summary.json")).parent, tmp_path / "alone")


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.name != ".lock"}


@pytest.fixture
def short(tmp_path):
    onlineco.train(*RUN, *LENGTH, "iterations.final=10", folder=tmp_path)
    return tmp_path


def test_raising_the_iterations_extends_a_finished_run(short, uninterrupted):
    onlineco.train(*RUN, *LENGTH, "threads=2", folder=short)
    assert_same_run(short, uninterrupted)


def test_a_finished_run_is_left_alone_and_other_settings_are_refused(short):
    before = snapshot(short)
    onlineco.train(*RUN, *LENGTH, "iterations.final=10", folder=short)
    for change, message in (
        ("npg.lr=0.3", "npg.lr=0.1, not 0.3"),
        ("iterations.final=9", "iterations.final=10"),
    ):
        with pytest.raises(UserError, match=message):
            onlineco.train(*RUN, *LENGTH, change, folder=short)
    with FileLock(short / ".lock"), pytest.raises(UserError, match="another process"):
        onlineco.train(*RUN, *LENGTH, folder=short)
    assert snapshot(short) == before


@pytest.mark.parametrize(
    "damage", [lambda b: b[: len(b) // 2], lambda b: b.replace(b"npg.lr", b"npg.lR"), lambda b: b""]
)
def test_a_damaged_checkpoint_destroys_nothing(short, damage):
    (short / "checkpoint.pt").write_bytes(damage((short / "checkpoint.pt").read_bytes()))
    before = snapshot(short)
    with pytest.raises(UserError, match=r"checkpoint\.pt is damaged"):
        onlineco.train(*RUN, *LENGTH, folder=short)
    assert snapshot(short) == before


@pytest.mark.parametrize("writes_before_full", [0, 2, 9])
def test_a_full_disk_destroys_nothing(short, uninterrupted, monkeypatch, writes_before_full):
    room = iter(range(writes_before_full))

    def fsync(descriptor):
        if next(room, None) is None:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patched, pytest.raises(UserError, match="No space left on device"):
        patched.setattr(os, "fsync", fsync)
        onlineco.train(*RUN, *LENGTH, "checkpoint.seconds=0", folder=short)
    assert not list(short.rglob("*.partial"))
    onlineco.train(*RUN, *LENGTH, folder=short)
    assert_same_run(short, uninterrupted)
