"""Puts an exported file together."""

import ast
import contextlib
import copy
import inspect
import pprint
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from onlineco.compiler.engines import make_engine
from onlineco.contract.task import Task
from onlineco.core.errors import UserError
from onlineco.core.files import write_atomically
from onlineco.core.rng import Key, Purpose
from onlineco.export import rules, runtime
from onlineco.export.functions import WIDTH, Functions
from onlineco.language.flat import as_json
from onlineco.learning.episodes import Evaluation
from onlineco.learning.simulator import Simulator, traced
from onlineco.models.basis import Featureless
from onlineco.models.exact_table import ExactTable
from onlineco.models.learned import LearnedBasis
from onlineco.serving.descriptions import HASHED
from onlineco.serving.saved import SavedPolicy

_PLAYED = 2**22  # work
_HEAD = """\
\"\"\"A decision rule, which onlineco exported. It needs Python 3.10 or later, and nothing else.

Call `decide(t, state, arrival)`, where t counts the steps from 0. The state and the arrival are as the
problem's methods take them, and a dictionary may stand for an object. The caller keeps the state.
\"\"\"

from collections import namedtuple
from collections.abc import Mapping
from math import copysign, exp, floor, fmod, inf, isfinite, log, nan, sqrt
from typing import Any"""

_DECIDE = """\
def decide(t, state, arrival=()):
    \"\"\"{doc}\"\"\"
    if STEPS is not None and not 0 <= t < STEPS:
        raise ValueError(f"t must be from 0 to {{STEPS - 1}}")
    given = t, *flatten(STATE, state), *flatten(ARRIVAL, arrival)
    {body}"""

_IN_TURN = """\
chosen, first = [0] * len(OPTIONS), 0
    for choice, values in enumerate(OPTIONS):
        chosen[choice] = max(best(*given, choice, chosen) - first, 0)
        first += len(values)
    return Option(*(values[place] for values, place in zip(OPTIONS, chosen)))"""

_ALL_AT_ONCE = """\
number, found = best(*given), []
    for values in reversed(OPTIONS):
        number, place = divmod(number, len(values))
        found.insert(0, values[place])
    return Option(*found)"""


def export(saved: SavedPolicy, task: Task, path: Path) -> None:
    _check_exportable(task)
    _check_unused(path)
    task = replace(task, problem=copy.copy(task.problem))  # whose lists have room of their own
    _let_lists_grow(saved, task)
    write_atomically(path, _source(saved, task).encode())


def _let_lists_grow(saved: SavedPolicy, task: Task) -> None:
    """A list whose length varies finds out in play how much room it needs, and then gets some to spare."""
    if not task.lacks_arrivals:
        basis, theta = saved.on(task)
        program = Evaluation(task, Featureless(False), Key(0, Purpose.SCORING), basis.policy(theta))
        Simulator(make_engine("numba", "cpu"), program, max(_PLAYED // task.work, 1)).totals()
        for remedy in dict.fromkeys(fault.remedy for fault in traced(program).trace.faults if fault.remedy):
            with contextlib.suppress(UserError):  # it is at its limit
                remedy()


def _check_unused(path: Path) -> None:
    """The simulator's own file is an easy one to name by mistake."""
    if path.is_file() and path.stat().st_size and _HEAD[:40].encode() not in path.read_bytes()[:100]:
        raise UserError(f"{path} is not an exported rule, so it is left as it is; choose another name")


def _check_exportable(task: Task) -> None:
    if task.is_environment:
        reason = "its observations come from an environment"
    elif task.obstacle:
        reason = "its problem does not compile"
    elif task.is_endless:
        reason = "it keeps books of its own"
    elif task.inputs.has_own("answer"):
        reason = "its answers depend on what it remembers of earlier arrivals"
    else:
        return
    raise UserError(f"a policy for {task.name} cannot be exported, since {reason}; use load_policy")


def _source(saved: SavedPolicy, task: Task) -> str:
    basis, theta = saved.on(task)
    functions = Functions(task, is_in_turn=isinstance(basis, LearnedBasis))
    if isinstance(basis, LearnedBasis):
        sources, data = rules.learned(functions, basis, theta)
    elif isinstance(basis, ExactTable):
        sources, data = rules.solved(functions, basis, theta, saved.features.kind == HASHED)
    else:
        sources, data = rules.traced(functions, basis.policy(theta))
    decide, options = _deciding(task, functions)
    terms = {
        "PROBLEM": type(saved.problem).__name__,
        "STEPS": None if task.long_run else task.n,
        "STATE": functions.literal("state"),
        "ARRIVAL": functions.literal("arrival"),
    }
    constants = "\n".join([*(_constant(*each) for each in terms.items()), *options])
    code = "\n\n\n".join([decide, *sources])
    parts = [f"{_HEAD}\n\n{constants}", code, *_called_by(code), "\n".join([*data, *functions.tables])]
    return "\n\n\n".join(filter(None, parts)) + "\n"


def _deciding(task: Task, functions: Functions) -> tuple[str, list[str]]:
    """`decide`, and the constants that it needs."""
    listing, constants = task.choices.listing, []
    if listing and listing.turns:
        doc, body = (
            "A named tuple, with a value for each choice.",
            _IN_TURN if functions.turns else _ALL_AT_ONCE,
        )
        constants = [_constant("OPTIONS", [_plain(each.values) for each in listing.lists])]
        constants.append(f'Option = namedtuple("Option", {listing.names!a})')
    elif listing:
        doc, body = "One of the `OPTIONS`.", "return OPTIONS[max(best(*given), 0)]"
        constants = [_constant("OPTIONS", _plain(listing.lists[0].values))]
    elif task.options == 1:
        doc, body = "Whether to accept.", "return best(*given) == 0"
    else:
        doc, body = (
            "An option from 0, or None for none.",
            "return None if (option := best(*given)) < 0 else option",
        )
    return _DECIDE.format(doc=doc, body=body), constants


def _plain(values: list[Any]) -> list[Any]:
    """An object has no literal, and becomes what JSON would hold."""

    def plain(value: Any) -> Any:
        return tuple(map(plain, value)) if isinstance(value, tuple) else as_json(value)

    return list(map(plain, values))


def _constant(name: str, value: Any) -> str:
    text = pprint.pformat(value, width=WIDTH - len(name) - 3, compact=True, sort_dicts=False)
    try:
        ast.literal_eval(text)
    except (ValueError, SyntaxError):
        raise UserError(f"this policy cannot be exported, since {text:.60} has no plain form") from None
    return f"{name} = " + text.replace("\n", "\n" + " " * (len(name) + 3))


def _called_by(code: str) -> list[str]:
    """The sources of those of the runtime's functions."""
    found = []
    for name, function in vars(runtime).items():
        if inspect.isfunction(function) and re.search(rf"\b{name}\(", code):
            found.append(inspect.getsource(function).rstrip())
            code += found[-1]
    return found
