import os
import subprocess
import sys
import time

import pytest
import torch
from helpers import BRIEF, COMMAND, ROOT, onlineco, rows_of, theta_of

from onlineco.policies.records import MODES


def test_multirun_runs_the_eight_modes_as_they_run_alone(train, tmp_path):
    settings = ("+experiment=sp_classical", *BRIEF)
    options = ("--experiments", "sp_classical", "--jobs", "1", "--out", tmp_path / "sweep", *BRIEF)
    done = subprocess.run(
        [ROOT / "multirun.sh", *options],
        env=os.environ | {"PYTHON": sys.executable},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert (tmp_path / "sweep" / "report" / "sp_classical.reg.png").exists()
    folders = {path.parent.name.split("-")[1]: path.parent for path in tmp_path.glob("sweep/*/summary.json")}
    assert sorted(folders) == sorted(MODES)
    train(*settings, "mode=naive_samp_reg")
    assert theta_of(folders["naive_samp_reg"]) == theta_of(tmp_path / "run")
    assert rows_of(folders["naive_samp_reg"]) == rows_of(tmp_path / "run")


@pytest.mark.parametrize(
    "launcher", [(), ("hydra/launcher=joblib", "hydra.launcher.n_jobs=2")], ids=["serial", "joblib"]
)
def test_failed_jobs_are_all_shown_and_stop_no_other(train, tmp_path, launcher):
    done = onlineco("train", "-m", *BRIEF, "env.n=0,-5,12", *launcher, f"hydra.sweep.dir={tmp_path}/sweep")
    assert done.returncode == 1
    assert "2 of the sweep's jobs failed" in done.stderr
    assert "not 0" in done.stderr and "not -5" in done.stderr
    assert "Traceback" not in done.stderr
    (finished,) = tmp_path.glob("sweep/*/summary.json")
    train("env.n=12")
    assert theta_of(finished.parent) == theta_of(tmp_path / "run")


def test_a_sweep_over_the_length_gives_each_job_a_folder(tmp_path):
    done = onlineco(
        "train",
        "-m",
        "env.n=5",
        "iterations.warmup=1",
        "iterations.final=1,2",
        f"hydra.sweep.dir={tmp_path}/März (1)",
    )
    assert done.returncode == 0, done.stderr
    assert sorted(path.parent.name for path in tmp_path.glob("März (1)/*/summary.json")) == [
        f"env.n=5,iterations.final={k},iterations.warmup=1" for k in (1, 2)
    ]


def test_launches_in_the_same_second_get_separate_folders(tmp_path):
    launches = [subprocess.Popen([*COMMAND, "train", *BRIEF, "env.n=5"], cwd=tmp_path) for _ in range(2)]
    assert [launch.wait(200) for launch in launches] == [0, 0]
    assert len(list(tmp_path.glob("outputs/*/summary.json"))) == 2


def test_a_bad_key_is_one_line_on_the_command_line(tmp_path):
    done = onlineco("train", "npg.rate=1", cwd=tmp_path)
    assert done.returncode == 1
    assert done.stderr.startswith("error: npg.rate is not a setting")
    assert done.stderr.count("\n") == 1


def test_a_stopped_parallel_sweep_saves_its_running_jobs_and_starts_no_more(tmp_path):
    long = (*BRIEF, "env.n=5", "mode=direct", "iterations.final=300000", "checkpoint.seconds=1000")
    launcher = ("hydra/launcher=joblib", "hydra.launcher.n_jobs=2", f"hydra.sweep.dir={tmp_path}")
    with subprocess.Popen([*COMMAND, "train", "-m", *long, "seed=0,1,2,3", *launcher]) as sweep:
        deadline = time.monotonic() + 200
        while sum(bool(rows_of(path.parent)) for path in tmp_path.glob("*/metrics.csv")) < 2:
            if sweep.poll() is not None or time.monotonic() > deadline:
                break
            time.sleep(0.05)
        sweep.terminate()
        assert sweep.wait(200) == 143
    saved = [torch.load(path)["progress"]["iteration"] for path in tmp_path.glob("*/checkpoint.pt")]
    assert len(saved) == 2
    assert min(saved) > 0
