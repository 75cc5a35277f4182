"""What the four releases stored opens, decides alike, and can be trained on.

Each release wrote its own folders in data/, and only the table's path in policy.json was shortened. Some
state files were left by a kill, with their journals. Never regenerate any of them.
"""

import io
import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import DATA, learn, rows_of, theta_of

import onlineco
from onlineco import UserError, cli
from onlineco.core.user_code import find_target
from onlineco.learning.learner import StageRun
from onlineco.report.runs import find_runs

ENVIRONMENT = DATA / "format-4" / "environment"
STORED = [folder for folder in sorted(DATA.glob("format-[234]/*")) if folder != ENVIRONMENT]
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


@pytest.fixture
def first_thetas(monkeypatch):
    """Those at which batches are drawn."""
    thetas, draw = [], StageRun.draw
    monkeypatch.setattr(
        StageRun, "draw", lambda run, theta: thetas.append(theta.tolist()) or draw(run, theta)
    )
    return thetas


@among(STORED)
def test_a_stored_policy_decides_alike_from_a_stored_state(stored, monkeypatch, capsys, caplog):
    own = [f"--problem={file}:{name}" for file, name in OWN_CLASSES.items() if (stored / file).exists()]
    for rows, state in (("earlier", "new.json"), ("later", "state.json"), ("later", "new.json")):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(Path(f"{rows}.csv").read_bytes())))
        cli.main(["decide", "finished", "--state", state, *own])
        assert capsys.readouterr().out == Path(f"{rows}-answers.csv").read_text()
    assert "has changed" not in caplog.text


@among([folder for folder in STORED if (folder / "unfinished").exists()])
def test_a_stored_run_goes_on_from_its_theta(stored, capsys, first_thetas, change_recipes):
    change_recipes("limits", rounds=((8, 32, 1), (2, 32, 1)))
    command = (stored / "overrides.txt").read_text().split()
    (run,), _ = find_runs(stored / "finished")
    if (stored / "shelf.py").exists():  # the changelog's step for a member that belongs on a part
        with pytest.raises(UserError, match="`optimum` belongs in"):
            onlineco.train(*command, folder="unfinished")
        Path("shelf.py").write_text(Path("shelf.py").read_text().replace("def optimum", "def _optimum"))
    else:
        onlineco.train(*command, folder="finished")
        assert "already finished" in capsys.readouterr().out
    continued = goes_on(
        stored / "unfinished", lambda: onlineco.train(*command, folder="unfinished"), first_thetas
    )
    errors = np.hypot(continued["value_stderr"], run.summary["value_stderr"])
    assert continued["value"] > run.summary["value"] - 4 * errors - 0.05 * abs(run.summary["value"])


def goes_on(folder, train, first_thetas):
    progress = torch.load(folder / "checkpoint.pt")["progress"]
    summary = train()
    assert first_thetas[0] == progress["theta"].tolist() != theta_of(folder)
    rows = rows_of(folder)
    assert [float(row["reward"]) for row in rows[: len(progress["rows"])]] == [
        x["reward"] for x in progress["rows"]
    ]
    assert np.diff([int(row["samples"]) for row in rows if row["phase"] == "final"]).min() > 0
    assert train() == summary  # from today's format
    return summary


@among(sorted((DATA / "format-1-unfinished").iterdir()))
def test_release_1s_runs_go_on_from_their_theta(stored, first_thetas):
    command = (stored / "overrides.txt").read_text().split()
    goes_on(stored, lambda: onlineco.train(*command, folder="."), first_thetas)
    if "+recipe=fast" not in command:  # the paper's numbers are as they were
        expected = json.loads((stored / "theta-if-uninterrupted.json").read_text())
        assert theta_of(stored) == pytest.approx(expected, abs=0.01)


@among([ENVIRONMENT])
def test_an_environments_policy_decides_alike_and_its_run_goes_on(stored, first_thetas):
    policy = onlineco.load_policy("finished")
    for observation, mask, action in json.loads((stored / "decisions.json").read_text()):
        assert policy.decide(np.array(observation), np.array(mask)).tolist() == action
    episodes = {"npg.batch_size": 64, "log.episodes": 64, "log.final_episodes": 64}
    settings, dials = episodes | {"iterations.final": 14, "threads": 1}, find_target("own.py:Dials")()
    goes_on(
        stored / "unfinished",
        lambda: learn(dials, folder="unfinished", settings=settings).summary,
        first_thetas,
    )
