"""Other applications, narrow terminals, broken caches, edited files and missing tools."""

import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import hydra
import pytest
import torch
from helpers import BRIEF, DATA, onlineco, theta_of

from onlineco import UserError, cli
from onlineco.compiler import engines
from onlineco.core import files
from onlineco.core.files import write_atomically
from onlineco.learning import npg
from onlineco.report.curves import three_panels
from onlineco.report.runs import find_runs, group


def test_training_inside_another_hydra_application_and_from_two_threads(train, tmp_path):
    (tmp_path / "theirs.yaml").write_text("answer: 42\n")
    with hydra.initialize_config_dir(str(tmp_path), version_base="1.3"), ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda name: train("env.n=5", "iterations.final=200", folder=name), "ab"))
        assert hydra.compose("theirs").answer == 42
    assert theta_of(tmp_path / "a") == theta_of(tmp_path / "b")


def test_a_run_with_cp1252_output_under_slurm_and_without_a_cache_folder(tmp_path):
    (tmp_path / "hpc_ckpt_1.ckpt").write_text("another project's")
    (tmp_path / "file").touch()
    environment = {
        "PYTHONIOENCODING": "cp1252",
        "SLURM_NTASKS": "1",
        "ONLINECO_CACHE": str(tmp_path / "file" / "cache"),
    }
    options = {"env": os.environ | environment, "cwd": tmp_path, "encoding": "cp1252"}
    done = onlineco("train", *BRIEF, "env=knapsack", "env.n=4", "env.budget=1", **options)
    assert done.returncode == 0, done.stderr
    assert "ln ?" in done.stdout and "cannot be written" in done.stdout
    assert "computed ?" in " ".join(onlineco("--help", **options).stdout.split())


def test_emptied_cache_entries_are_computed_again(tmp_path, monkeypatch):
    monkeypatch.setenv("ONLINECO_CACHE", str(tmp_path))
    (tmp_path / "own.py").write_text("from onlineco.kit import njit\nprint(njit()(lambda x: x + 1)(1))")
    for pattern in ("", "*.nbc", "*.nbi"):
        for path in (*tmp_path.rglob(pattern or "-"), *tmp_path.glob("*.json")):
            path.write_bytes(b"")
        assert (
            subprocess.check_output(
                [sys.executable, tmp_path / "own.py"], env=os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
            )
            == b"2\n"
        )
        assert files.remember("name", b"", lambda: pattern) == pattern  # noqa: B023
    assert list(tmp_path.rglob("*.nbi"))


@pytest.mark.parametrize(
    ("edit", "named"),
    [
        (lambda summary: summary.update(mode="fastest"), "mode must be"),
        (lambda summary: summary.update(value=None), "value must be"),
        (lambda summary: summary.pop("optimal_value"), "optimal_value needs a value"),
        (lambda summary: summary["settings"].pop("log.every"), "log.every needs a value"),
        (lambda summary: summary.update(settings=[]), "is not a summary.json"),
    ],
)
def test_an_edited_summary_is_left_out_with_its_fault(tmp_path, edit, named):
    shutil.copytree(DATA / "format-1" / "secretary", tmp_path / "run")
    summary = json.loads((tmp_path / "run" / "summary.json").read_text())
    edit(summary)
    (tmp_path / "run" / "summary.json").write_text(json.dumps(summary))
    assert named in find_runs(tmp_path)[1][0][1]


def test_an_extra_key_under_data_is_one_line(tmp_path):
    policy = json.loads((DATA / "format-1" / "secretary" / "policy.json").read_text())
    (tmp_path / "policy.json").write_text(json.dumps(policy | {"data": {"colour": "red"}}))
    with pytest.raises(SystemExit, match=r"data\.colour is not a setting"):
        cli.main(["evaluate", str(tmp_path)])


def test_an_axis_of_nearly_equal_errs_has_numbers():
    (experiment,) = group(find_runs(DATA / "format-1" / "secretary")[0])
    for row, err in zip(experiment.setups[0].runs[0].rows, (0.31, 0.38)):
        row["avg_err"] = err
    axes = three_panels(experiment, experiment.setups).axes[2]
    assert sum(axes.get_ylim()[0] <= tick <= axes.get_ylim()[1] for tick in axes.get_yticks()) >= 2


@pytest.mark.parametrize("problem", ["features.degree=2048", "env=decision_knapsack features.degree=5"])
def test_tables_that_would_fill_the_memory_are_refused(train, problem):
    with pytest.raises(UserError, match=r"env\.n and features\.degree"):
        train(*problem.split(), "env.n=100000", "npg.batch_size=1")


@pytest.mark.parametrize(("share", "expected"), [("", 6), ("2", 2), ("64", 6), ("4,2", 6)])
def test_a_job_keeps_to_its_share_of_the_cores(monkeypatch, share, expected):
    monkeypatch.setattr("joblib.cpu_count", lambda: 6)
    monkeypatch.setenv("OMP_NUM_THREADS", share)
    assert engines.make_engine("numba").threads.count == expected


def test_a_failed_cholesky_on_the_device_is_not_taken_for_a_step():
    fisher, gradient = torch.tensor([[1.0, 2], [2, 1]]).double(), torch.ones(2).double()
    assert npg.solve_damped(fisher, gradient, 10, 1e-6).isnan().all()


def test_a_bad_setting_is_refused_before_any_framework_loads(tmp_path):
    script = """
import sys
from onlineco import cli
for bad in ("npg.lr=fast", "env.n=0", "warmup.n=0", "data.file=missing.csv", "features.degree=4000"):
    try:
        cli.main(["train", bad])
    except SystemExit as error:
        print(bad.partition("=")[0] in str(error) or "missing.csv" in str(error))
print(*{"torch", "lightning", "numba", "matplotlib"} & sys.modules.keys())
"""
    assert (
        subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True).split()
        == ["True"] * 5
    )


def test_writing_follows_a_link_and_keeps_the_permissions(tmp_path):
    target, link = tmp_path / "secret.json", tmp_path / "link.json"
    target.touch(0o600)
    link.symlink_to(target)
    write_atomically(link, b"new")
    assert link.is_symlink() and target.read_bytes() == b"new" and target.stat().st_mode & 0o777 == 0o600
