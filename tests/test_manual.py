"""The manual is complete, its links lead somewhere, and its guide runs."""

import importlib
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT
from random_programs import loaded

import onlineco
from onlineco import kit

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def example(page, phrase):
    blocks = re.findall(r"```\w+\n(.*?)```", (ROOT / "docs" / f"{page}.md").read_text(), re.S)
    (found,) = [block for block in blocks if phrase in block]
    return found


def names_in_the_reference():
    spans = re.findall(r"`([^`\n]+)`", (ROOT / "docs" / "reference.md").read_text())
    return {re.split(r"[(\[]", span)[0] for span in spans}


@pytest.mark.parametrize("module", ["", ".kit", ".ops", ".problems", ".gym"])
def test_the_reference_has_every_public_name(module):
    assert set(importlib.import_module(f"onlineco{module}").__all__) <= names_in_the_reference()


@pytest.mark.parametrize("kind", [onlineco.Policy, kit.Problem, kit.TableProblem])
def test_the_reference_has_every_public_member(kind):
    assert {name for name in dir(kind) if not name.startswith("_")} - names_in_the_reference() == set()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]


def test_the_readmes_example_prints_what_it_says(capsys):
    code, expected = re.findall(r"```(?:python|text)\n(.*?)```", (ROOT / "README.md").read_text(), re.S)
    loaded(code, "readme")
    printed = capsys.readouterr().out
    assert printed.endswith(expected) and "Warning" not in printed


def test_the_page_on_exact_answers_runs(capsys):
    loaded(example("guide", "class Die"), "die")
    value, *scores = capsys.readouterr().out.splitlines()
    assert float(value) == pytest.approx(14 / 3) and "learned is better" in scores[2]


def test_the_workshop_keeps_its_limit(capsys, change_recipes):
    change_recipes("limits", rounds=((8, 32, 1), (2, 32, 1), (2, 32, 1), (0.5, 8, 8)))
    code = example("own-problem", "class Workshop")
    code = code.replace("evaluate(policy)", "evaluate(policy, episodes=1024)")
    loaded(code.replace("0.2})", '0.2}, settings={"iterations.final": 30})'), "workshop")
    printed = capsys.readouterr().out
    assert 0.15 < float(re.search(r"^  missing +([\d.]+)  \(", printed, re.M)[1]) < 0.202
    assert "for each unit less" in " ".join(printed.split()) and "Option(bolts=" in printed


def test_the_bakery_serves_more_kiosks(capsys):
    loaded(example("own-problem", "class Bakery"), "bakery")
    value = float(re.search(r"^learned  +([\d.]+)", capsys.readouterr().out, re.M)[1])
    assert value == pytest.approx(50 * (4 * (10 - 9 / 8) - 10), rel=0.003)  # a forecast of 9, and 1 more


def test_the_guide_runs_and_its_policy_is_near_the_optimum(tmp_path):
    text = (ROOT / "docs" / "guide.md").read_text()
    for name, code in zip(("stall.py", "learn.py"), re.findall(r"```python\n(.*?)```", text, re.S)):
        (tmp_path / name).write_text(code)
    check, decide = re.findall(r"```sh\n(.*?)```", text, re.S)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    printed = subprocess.check_output(
        ["bash", "-ec", f"{check}python learn.py\n{decide}"],
        cwd=tmp_path,
        env=os.environ | {"PATH": path},
        text=True,
    )
    values = np.zeros(11)
    for _ in range(40):  # an exponential offer of mean 3 exceeds c by 3 exp(−c / 3) on average
        values[1:] += 3 * np.exp(-np.diff(values) / 3)
    assert float(re.search(r"^learned  +([\d.]+)", printed, re.M)[1]) == pytest.approx(values[-1], rel=0.005)
    assert "2,reject" in printed and "3,accept" in printed
