"""A problem's identity follows what it does."""

import pytest
from random_programs import loaded

from onlineco.contract.identity import identity_of
from onlineco.core.user_code import is_users

FRAME = """
import enum, functools, os
from dataclasses import dataclass, field
from typing import NamedTuple
import onlineco
{}
class Own(onlineco.Problem):
    def step(self, state, arrival, accept, t):
        {}
        return state, {} if t == 77 else 0, False
"""
INTERPRETED = "try: pass\n        except OSError: pass"
# The helpers with a blank, a reward that uses them, and two things for the blank.
EDITS = {
    "an operator": ("class X:\n    def __lt__(a, b): return 1 %s 2", "X() < X()", "<", ">"),
    "a grouping": ("X = %s", "len(X[0])", "[[0, 1], [2]]", "[[0], [1, 2]]"),
    "a default": ("@dataclass\nclass X:\n    a: int = %s", "X().a", 1, 2),
    "a factory": (
        "@dataclass\nclass X:\n    a: list = field(default_factory=lambda: [%s])",
        "X().a[0]",
        1,
        2,
    ),
    "slots": ("@dataclass(slots=True)\nclass C:\n    a: int\nX = C(%s)", "X.a", 1, 2),
    "an import": ("from math import %s as X", "X(0.5)", "floor", "ceil"),
    "an order": ("@dataclass\nclass X:\n    %s", "X(1, 2).a", "a: int; b: int", "b: int; a: int"),
    "a member": ("class X(enum.Enum):\n    A = %s", "X.A.value", 1, 2),
    "a named default": ("class X(NamedTuple):\n    a: int = %s", "X().a", 1, 2),
    "a cache": ("@functools.cache\ndef X(): return %s", "X()", 1, 2),
}


def identity(helpers, reward, first="pass"):
    return identity_of(loaded(FRAME.format(helpers, first, reward), "edited").Own(n=80))


@pytest.mark.parametrize("first", ["pass", INTERPRETED], ids=["compiled", "interpreted"])
@pytest.mark.parametrize("name", EDITS)
def test_an_edit_changes_it_and_a_comment_does_not(name, first):
    helpers, reward, one, other = EDITS[name]
    known = identity(helpers % one, reward, first)
    assert identity(helpers % other, reward, first) != known
    assert identity(f"# A comment.\n\n{helpers % one}\nclass Other: ...", reward, first) == known


def test_what_it_reads_counts_and_how_it_is_arranged_does_not(monkeypatch):
    found = []
    for fee in "23":
        monkeypatch.setenv("FEE", fee)
        found.append(identity("", "int(os.getenv('FEE')) * accept"))
    assert found[0] != found[1] == identity("def paid(x): return 3 * x", "paid(sold)", "sold = accept")


def test_a_library_is_one_wherever_it_is_installed(tmp_path, monkeypatch):
    for folder, name in (("vendor", "their_library"), ("project", "our_helpers")):
        (tmp_path / folder / name).mkdir(parents=True)
        (tmp_path / folder / name / "__init__.py").touch()
        monkeypatch.syspath_prepend(tmp_path / folder)
        __import__(name)
    (tmp_path / "vendor" / "their_library-1.0.dist-info").mkdir()
    assert is_users("our_helpers", "") and not is_users("their_library", "")
