"""What release 2 stored, and a program that was written against it.

Release 2 wrote the folders in data/format-2, and only the table's path in policy.json was shortened.
The program passes on release 2. Never regenerate the former or change the latter.
"""

import io
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import DATA, ROOT, theta_of

import onlineco
from onlineco import cli
from onlineco.report.runs import find_runs


@pytest.fixture(params=sorted((DATA / "format-2").iterdir()), ids=lambda path: path.name)
def stored(request, tmp_path, monkeypatch):
    shutil.copytree(request.param, tmp_path / "copy")
    monkeypatch.chdir(tmp_path / "copy")
    return tmp_path / "copy"


def test_a_stored_policy_decides_alike_from_a_stored_state(stored, monkeypatch, capsys, caplog):
    own = ["--problem", "shelf.py:DearShelf"] if (stored / "shelf.py").exists() else []
    for rows, state in (("earlier", "new.json"), ("later", "state.json"), ("later", "new.json")):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(Path(f"{rows}.csv").read_bytes())))
        cli.main(["decide", "finished", "--state", state, *own])
        assert capsys.readouterr().out == Path(f"{rows}-answers.csv").read_text()
    assert "has changed" not in caplog.text


def test_a_stored_run_ends_as_it_would_have(stored, capsys, no_pictures):
    command, expected = (stored / "overrides.txt").read_text().split(), theta_of(stored / "finished")
    assert len(find_runs(stored / "finished")[0]) == 1
    onlineco.train(*command, folder="finished")
    assert "already finished" in capsys.readouterr().out
    onlineco.train(*command, folder="unfinished")
    assert "Continuing from final iteration 6" in capsys.readouterr().out
    # Another processor rounds differently, and an episode may then take another turn.
    assert theta_of(stored / "unfinished") == pytest.approx(expected, abs=0.02 * max(map(abs, expected)))


def test_release_2s_program_runs_unchanged(tmp_path):
    shutil.copy(ROOT / "tests" / "release_2_program.py", tmp_path)
    done = subprocess.run(
        [sys.executable, "release_2_program.py"], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
