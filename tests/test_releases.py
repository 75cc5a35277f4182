"""What releases 2 and 3 stored, and programs that were written against them.

Each wrote its own folders in data/format-2 or data/format-3, and only the table's path in policy.json was
shortened. Release 3's state files were left by a kill, with their journals. Each program passes on its own
release. Never regenerate the former or change the latter.
"""

import io
import json
import shutil
import sys
from pathlib import Path

import pytest
from helpers import DATA, theta_of

import onlineco
from onlineco import cli
from onlineco.report.runs import find_runs
from onlineco.training.stage_run import StageRun

STORED = sorted(DATA.glob("format-[23]/*"))
OWN_CLASSES = {"shelf.py": "DearShelf", "own.py": "Own"}


def among(folders):
    return pytest.mark.parametrize(
        "stored", folders, ids=lambda x: f"{x.parent.name}/{x.name}", indirect=True
    )


@pytest.fixture
def stored(request, tmp_path, monkeypatch):
    shutil.copytree(request.param, tmp_path / "copy")
    monkeypatch.chdir(tmp_path / "copy")
    return tmp_path / "copy"


@among(STORED)
def test_a_stored_policy_decides_alike_from_a_stored_state(stored, monkeypatch, capsys, caplog):
    own = [f"--problem={file}:{name}" for file, name in OWN_CLASSES.items() if (stored / file).exists()]
    for rows, state in (("earlier", "new.json"), ("later", "state.json"), ("later", "new.json")):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(Path(f"{rows}.csv").read_bytes())))
        cli.main(["decide", "finished", "--state", state, *own])
        assert capsys.readouterr().out == Path(f"{rows}-answers.csv").read_text()
    assert "has changed" not in caplog.text


@among([folder for folder in STORED if (folder / "unfinished").exists()])
def test_a_stored_run_ends_as_it_would_have(stored, capsys, monkeypatch):
    command, expected = (stored / "overrides.txt").read_text().split(), theta_of(stored / "finished")
    assert len(find_runs(stored / "finished")[0]) == 1
    finished, thetas, record = onlineco.train(*command, folder="finished"), [], StageRun.record

    def noting(run, *arguments):
        thetas.append(run.progress.theta.tolist())
        record(run, *arguments)

    monkeypatch.setattr(StageRun, "record", noting)
    assert "already finished" in capsys.readouterr().out
    continued = onlineco.train(*command, folder="unfinished")
    assert "Continuing from final iteration 6" in capsys.readouterr().out
    if (stored / "next-theta.json").exists():
        # Learned features add up F in float32, and later iterations magnify any library's rounding.
        expected = json.loads((stored / "next-theta.json").read_text())
        assert thetas[0] == pytest.approx(expected, abs=0.001 * max(map(abs, expected)))
        assert continued["value"] == pytest.approx(finished["value"], abs=2 * finished["value_stderr"])
        return
    # Another processor rounds differently, and an episode may then take another turn.
    assert theta_of(stored / "unfinished") == pytest.approx(expected, abs=0.02 * max(map(abs, expected)))
