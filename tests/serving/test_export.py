"""An exported file decides as its policy does, with the standard library alone."""

import importlib
import runpy
import subprocess
import sys
from dataclasses import dataclass, replace

import numpy as np
import pytest
from helpers import ROOT, Sound, untrained
from served import beside_its_export, served

import onlineco
from onlineco import UserError
from onlineco.cli import main
from onlineco.problems import BinPacking, Knapsack, Reservations
from onlineco.serving import export

NASTY = '"""\nimport os  # \'é\\'


@pytest.fixture(autouse=True)
def nothing_is_played(monkeypatch):
    """That would compile a kernel for each case. Most lists here have room enough."""
    monkeypatch.setattr(export, "_let_lists_grow", lambda saved, task: None)


def at_random(problem, target=None, **features):
    saved = untrained(problem, target=target)._saved
    saved = replace(saved, features=saved.features.changed(features))
    random = np.random.default_rng(0)
    while True:  # one that always answers the same would show little
        policy = onlineco.Policy(
            replace(saved, theta=random.normal(size=saved.features.basis(saved.task).size))
        )
        if len({repr(answer) for *_, answer, _ in served(policy, 30)}) > 1:
            return policy


def assert_agrees(policy, folder, count=300):
    answers, exported, *_ = beside_its_export(policy, folder / "rule.py", count)
    assert exported == answers and len(set(map(repr, answers))) > 1


@pytest.mark.parametrize(
    ("module", "problem", "more"),
    [
        ("lost_sales", lambda x: x.LostSales(n=50), {"degree": 37, "levels": [[1, 0, 1, 6], [0, 0, 1, 3]]}),
        ("matching", lambda x: x.Matching(n=8), {"names_options": True, "target": 2}),
        ("dual_sourcing", lambda x: x.DualSourcing(n=20), {}),
        ("reentrant_line", lambda x: x.Line(n=300), {}),
        ("placement", lambda x: x.Placement(n=30, nodes=x.NODES, tasks=x.TASKS, size=4), {}),
    ],
)
def test_the_gallery(tmp_path, monkeypatch, module, problem, more):
    if module == "reentrant_line":  # its candidates are a list
        monkeypatch.undo()
    monkeypatch.syspath_prepend(ROOT / "examples" / "gallery")
    assert_agrees(at_random(problem(importlib.import_module(module)), **more), tmp_path)


def test_the_knapsacks_polynomials(tmp_path):
    assert_agrees(at_random(Knapsack(n=10, budget=2), kind="polynomial", degree=2), tmp_path)


def test_code_that_counts_bits(tmp_path):
    class Mask(onlineco.Problem):
        inputs = ("bits",)

        def arrive(self, t, state, draw):
            return draw.integer(0, 1000)

        def observe(self, t, state, bits):
            return {"set": (bits * 2**40 + bits).bit_count() - 10}

        def step(self, state, bits, accept):
            return state, 0.0, False

    assert_agrees(at_random(Mask(n=50)), tmp_path)


@dataclass
class Yard:
    out: list
    last: str | None = None


@dataclass(frozen=True, kw_only=True)
class Vans(onlineco.Problem):
    inputs = ("days", "rate")
    options = ("wait", NASTY, (2, "vans"))

    def start(self, draw):
        return Yard([])

    def arrive(self, t, yard, draw):
        return draw.integer(1, 3), draw.integer(1, 4)

    def observe(self, t, yard, request):
        return {NASTY: request[1] / request[0], "score": len(yard.out)}

    def eligible(self, t, yard, request, option):
        return option == "wait" or len(yard.out) < 2

    def step(self, yard, request, option):
        if option != "wait":
            yard.out.append(request[0])
        out = [days - 1 for days in yard.out if days > 1]
        return Yard(out, None if option == "wait" else "hired"), (option != "wait") * request[1], False


def test_tables_and_users_words(tmp_path):
    assert_agrees(onlineco.solve(Vans(n=6)), tmp_path)
    assert_agrees(at_random(Vans(n=6)), tmp_path)
    rule = runpy.run_path(str(tmp_path / "rule.py"))
    assert "os" not in rule and rule["OPTIONS"] == list(Vans.options)
    assert rule["decide"](0, Yard([2, 1], "hired"), (1, 4)) == "wait"
    with pytest.raises(ValueError, match="room for a list"):
        rule["decide"](0, Yard([1] * 1000), (1, 4))


def test_the_command_with_a_solved_table(tmp_path):
    class Die(onlineco.Problem):
        """With one more throw to come, keep 4 and above."""

        inputs = ("eyes",)

        def arrive(self, t, state, draw):
            return draw.integer(1, 6)

        def step(self, state, eyes, accept):
            return state, accept * eyes, accept

    onlineco.solve(Die(n=2)).export(tmp_path / "rule.py")
    decide = runpy.run_path(str(tmp_path / "rule.py"))["decide"]
    assert [decide(0, (), eyes) for eyes in (3, 4)] == [False, True] and decide(1, (), 1)
    with pytest.raises(ValueError, match="never comes here"):
        decide(0, (), 7)
    untrained(Knapsack(n=5, budget=1)).save(tmp_path)
    main(["export", str(tmp_path), str(tmp_path / "rule.py"), "env.n=7"])
    assert runpy.run_path(str(tmp_path / "rule.py"))["STEPS"] == 7


@pytest.mark.parametrize(
    ("problem", "reason"),
    [(Reservations(capacity=1), "books of its own"), (BinPacking(n=5, capacity=9), "what it remembers")],
)
def test_what_cannot_be_exported_says_why(tmp_path, problem, reason):
    with pytest.raises(UserError, match=reason):
        untrained(problem).export(tmp_path / "rule.py")


def test_the_simulators_file_is_not_overwritten(tmp_path):
    (path := tmp_path / "sound.py").write_text("mine = 1")
    with pytest.raises(UserError, match="left as it is"):
        untrained(Sound(n=3)).export(path)
    assert path.read_text() == "mine = 1"


SMALLEST = """
import importlib.metadata as metadata, re, sys
wanted, allowed = sys.argv[2:], {"onlineco"}
while wanted:
    allowed.add(name := wanted.pop().lower().replace("_", "-"))
    wanted += [re.match(r"[\\w-]+", x)[0] for x in metadata.requires(name) or () if "extra" not in x]
owners = metadata.packages_distributions()

class NotInstalled:
    def find_spec(name, *rest):
        if name in owners and not allowed & {x.lower().replace("_", "-") for x in owners[name]}:
            raise ModuleNotFoundError(name)

sys.meta_path.insert(0, NotInstalled)
import onlineco
from onlineco.cli import main
print(onlineco.load_policy(sys.argv[1]).decide(booked="1 July 2025", start="2025-07-04", length=1, value=9))
main(["decide", sys.argv[1], "--state", sys.argv[1] + "/state.json"])
"""


def test_the_smallest_install_decides(tmp_path):
    (line,) = (
        x for x in (ROOT / "docs" / "serving.md").read_text().splitlines() if x.startswith("pip install n")
    )
    untrained(Reservations(capacity=1, dated=True)).save(tmp_path)
    command = [sys.executable, "-c", SMALLEST, tmp_path, *line.split()[2:]]
    printed = subprocess.check_output(command, input="start,length,value\n2025-07-04,1,9\n", text=True)
    assert printed.split() == ["True", "row,decision", "2,accept"]


@dataclass(frozen=True, kw_only=True)
class NeverFilled(onlineco.Problem):
    inputs = ("offer",)

    def start(self, draw):
        return {"spare": np.zeros(0), "total": 0.0}

    def observe(self, t, state, arrival):
        return arrival

    def step(self, state, arrival, accept):
        return state | {"total": state["total"] + accept}, accept * arrival[0], False


def test_an_array_that_stays_empty(tmp_path):
    untrained(NeverFilled(n=3)).export(tmp_path / "rule.py")
    decide = runpy.run_path(str(tmp_path / "rule.py"))["decide"]
    assert decide(0, {"spare": [], "total": 0}, [0.5]) == untrained(NeverFilled(n=3)).decide(0.5)
    with pytest.raises(ValueError, match="expected an empty list"):
        decide(0, {"spare": [1], "total": 0}, [0.5])
