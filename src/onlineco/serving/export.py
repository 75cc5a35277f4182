"""A policy as one Python file, which needs the standard library alone."""

import ast
import contextlib
import copy
import inspect
import itertools
import pprint
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from onlineco import ops
from onlineco.compiler.engines import make_engine
from onlineco.compiler.interpreter import leaves
from onlineco.contract.amounts import LONE
from onlineco.contract.task import Task
from onlineco.core.errors import UserError
from onlineco.core.files import write_atomically
from onlineco.core.rng import Key, Purpose
from onlineco.core.rules import Rule, Values
from onlineco.evaluation.episodes import Evaluation
from onlineco.evaluation.simulator import Simulator, traced
from onlineco.language.flat import as_json
from onlineco.ops import Lanes
from onlineco.ops.arrays import tracer
from onlineco.policies.basis import Featureless
from onlineco.policies.exact_table import ExactTable
from onlineco.policies.features import HASHED
from onlineco.policies.learned import LearnedBasis
from onlineco.policies.saved import SavedPolicy
from onlineco.serving import environment_export
from onlineco.serving import export_runtime as runtime
from onlineco.serving.decompiler import WIDTH, Functions, Results, assigned

_PLAYED = 2**22  # work
_HEAD = """\
\"\"\"A decision rule, which onlineco exported. It needs Python 3.10 or later, and nothing else.

{use}
\"\"\"

from collections import namedtuple
from collections.abc import Mapping
from math import copysign, exp, floor, fmod, inf, isfinite, log, nan, prod, sqrt
from typing import Any"""

_USE = """\
Call `decide(t, state, arrival)`, where t counts the steps from 0. The state and the arrival are as the
problem's methods take them, and a dictionary may stand for an object. The caller keeps the state."""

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

_WITH_AMOUNTS = """\
numbers = iter(likeliest(*given))
    found = {name: values[int(next(numbers))] for name, values in OPTIONS.items()}
    for name, (size, is_whole) in AMOUNTS.items():
        entries = [(int if is_whole else float)(next(numbers)) for _ in range(size or 1)]
        found[name] = entries if size else entries[0]
    return """

_BY_SCORE = """\
def best(*given):
    \"\"\"The option with the highest score, or -1 if declining, which scores 0, is allowed and better.\"\"\"
    options, count, must_accept = offered(*given)
    shared = weighed(BIASES, observe(*given), WEIGHTS)
    leader, highest = -1, -inf if must_accept else 0.0
    for option in options[:count]:
        own = score(weighed(shared, observe_option(*given, option), OPTION_WEIGHTS), OUTER)
        if own > highest:
            leader, highest = option, own
    return leader"""

_BY_TABLE = """\
def best(t, *given):
    \"\"\"`TABLE` lists for each situation the steps at which its best action changes.\"\"\"
    if (key := tuple(situation(t, *given))) not in TABLE:
        raise ValueError("an exact policy has no answer here, since its problem never comes here")
    return [action for step, action in TABLE[key] if step <= t][-1]"""

_AS_TRACED = """\
def best(*given):
    return likeliest(*given)[0]"""


def export(saved: SavedPolicy, task: Task, path: Path) -> None:
    _check_unused(path)
    if task.is_environment:
        return write_atomically(path, _joined(environment_export.USE, *environment_export.parts(saved)))
    _check_exportable(task)
    task = replace(task, problem=copy.copy(task.problem))  # whose lists have room of their own
    _let_lists_grow(saved, task)
    write_atomically(path, _source(saved, task))


def _let_lists_grow(saved: SavedPolicy, task: Task) -> None:
    """A list whose length varies finds out in play how much room it needs, and then gets some to spare."""
    if not task.lacks_arrivals:
        basis, theta = saved.on(task)
        program = Evaluation(task, Featureless(False), Key(0, Purpose.SCORING), basis.policy(theta))
        work = task.work * sum(program.lengths) // task.scored_steps  # with a long run's uncounted steps
        Simulator(make_engine("numba", "cpu"), program, max(_PLAYED // work, 1)).totals()
        for remedy in dict.fromkeys(fault.remedy for fault in traced(program).trace.faults if fault.remedy):
            with contextlib.suppress(UserError):  # it is at its limit
                remedy()


def _check_unused(path: Path) -> None:
    """The simulator's own file is an easy one to name by mistake."""
    if path.is_file() and path.stat().st_size and _HEAD[:40].encode() not in path.read_bytes()[:100]:
        raise UserError(f"{path} is not an exported rule, so it is left as it is; choose another name")


def _check_exportable(task: Task) -> None:
    if task.obstacle:
        reason = "its problem does not compile"
    elif task.is_endless:
        reason = "it keeps books of its own"
    elif task.inputs.has_own("answer"):
        reason = "its answers depend on what it remembers of earlier arrivals"
    else:
        return
    raise UserError(f"a policy for {task.name} cannot be exported, since {reason}; use load_policy")


def _source(saved: SavedPolicy, task: Task) -> bytes:
    basis, theta = saved.on(task)
    is_a_network = isinstance(basis, LearnedBasis) and not basis.cells
    functions = Functions(task, is_in_turn=is_a_network)
    if task.choices.amounts:
        sources, data = with_amounts(functions, basis.policy(theta)), list[str]()
    elif is_a_network:
        sources, data = learned(functions, basis, theta)
    elif isinstance(basis, ExactTable):
        sources, data = solved(functions, basis, theta, saved.features.kind == HASHED)
    else:
        sources, data = from_trace(functions, basis.policy(theta), wraps=bool(saved.table))
    decide, options = _deciding(task, functions)
    terms = {
        "PROBLEM": type(saved.problem).__name__,
        "STEPS": None if task.long_run else task.n,
        "STATE": functions.literal("state"),
        "ARRIVAL": functions.literal("arrival"),
    }
    return _joined(_USE, terms, "\n\n\n".join([decide, *sources]), [*data, *functions.tables], options)


def _joined(use: str, terms: dict[str, Any], code: str, data: list[str], more: Sequence[str] = ()) -> bytes:
    constants = "\n".join([*(_constant(*each) for each in terms.items()), *more])
    parts = [f"{_HEAD.format(use=use)}\n\n{constants}", code, *_called_by(code), "\n".join(data)]
    return ("\n\n\n".join(filter(None, parts)) + "\n").encode()


def _deciding(task: Task, functions: Functions) -> tuple[str, list[str]]:
    """`decide`, and the constants that it needs."""
    listing, constants = task.choices.listing, []
    if amounts := task.choices.amounts:
        doc = "A named tuple, with a value for each choice." if listing.fields else "The amount."
        body = _WITH_AMOUNTS + ("Option(**found)" if listing.fields else f"found[{LONE!a}]")
        constants = [
            _constant(
                "OPTIONS", {name: _plain(own.values) for name, own in zip(listing.names, listing.lists)}
            ),
            _constant("AMOUNTS", {name: (own.size, own.whole) for name, own in amounts.each.items()}),
            *[f'Option = namedtuple("Option", {listing.fields!a})'] * bool(listing.fields),
        ]
    elif listing and listing.turns:
        doc = "A named tuple, with a value for each choice."
        body = _IN_TURN if functions.turns else _ALL_AT_ONCE
        constants = [_constant("OPTIONS", [_plain(each.values) for each in listing.lists])]
        constants.append(f'Option = namedtuple("Option", {listing.names!a})')
    elif listing:
        doc, body = "One of the `OPTIONS`.", "return OPTIONS[max(best(*given), 0)]"
        constants = [_constant("OPTIONS", _plain(listing.lists[0].values))]
    elif task.options == 1:
        doc, body = "Whether to accept.", "return best(*given) == 0"
    else:
        doc = "An option from 0, or None for none."
        body = "return None if (option := best(*given)) < 0 else option"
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
    sources = {
        name: inspect.getsource(x).rstrip() for name, x in vars(runtime).items() if inspect.isfunction(x)
    }
    needed: set[str] = set()
    while more := {name for name in sources.keys() - needed if re.search(rf"\b{name}\(", code)}:
        needed, code = needed | more, code + "".join(sources[name] for name in more)
    return [source for name, source in sources.items() if name in needed]


def learned(functions: Functions, basis: Any, theta: np.ndarray) -> tuple[list[str], list[str]]:
    """Its functions, and its data. What does not depend on the option is weighed just once."""
    task, rows = functions.task, dict[bool, list[int]]()

    def observed(are_shared: bool, t: Lanes, state: Values, arrival: Values, option: Lanes) -> Results:
        variables = basis.variables_by_option(t, state, arrival)
        shared = variables(0) if task.options == 1 else tracer.get().unaffected(variables)
        parts = shared if are_shared or task.options == 1 else variables(option)
        found, rows[are_shared], row = [], [], 0
        for part, known, size in zip(parts, shared, basis.part_sizes):
            if (known is not None) == are_shared:
                names = dict.fromkeys(basis.all_names[k] for k in (row, row + size - 1))
                found.append((part, " to ".join(map(ascii, names))))
                rows[are_shared] += range(row, row + size)
            row += size
        return found

    sources = [
        _BY_SCORE,
        functions.source("offered", "What may be chosen.", lambda *at: _offered(task, *at[:3])),
        functions.source("observe", "What the policy sees.", partial(observed, True), spreads=True),
        functions.source(
            "observe_option", "What it sees of one option.", partial(observed, False), True, True
        ),
    ]
    rounded = theta.astype(np.float32).astype(float)  # as the policy has them
    weights, outer = rounded[: -basis.hidden].reshape(-1, basis.hidden + 1), rounded[-basis.hidden :]

    def matrix(name: str, places: list[int]) -> str:
        each = (f"# {basis.all_names[k]!a}\n{assigned('', weights[k]).removeprefix(' = ')}," for k in places)
        return "\n    ".join([f"{name} = [", *"\n".join(each).splitlines()]) + "\n]"

    data = [matrix("WEIGHTS", rows[True]), matrix("OPTION_WEIGHTS", rows[False])]
    return sources, [*data, assigned("BIASES", weights[-1]), assigned("OUTER", outer.tolist())]


def _offered(task: Task, t: Lanes, state: Values, arrival: Values) -> Results:
    menu = task.choices.menu(t, state, arrival)
    is_forced = ops.flag(menu.is_forced)

    def enter(option: Lanes, is_allowed: Lanes, so_far: Values) -> Values:
        options, count = so_far
        return options.set_inside(count, option), count + is_allowed

    if menu.options == 1:  # the only option is forced even if it is not eligible
        options, count = ops.array([0]), ops.flag(menu.allowed(0)) | is_forced
    else:
        options, count = menu.fold(enter, (ops.array([0] * (menu.options + 1)), 0))
    return [
        (options, "the options"),
        (count, "how many of those count"),
        (is_forced, "whether one is a must"),
    ]


def solved(
    functions: Functions, basis: ExactTable, theta: np.ndarray, is_hashed: bool
) -> tuple[list[str], ...]:
    def situation(t: Lanes, state: Values, arrival: Values, option: Lanes) -> Results:
        parts = {"state": basis.sight.state(state), "arrival": basis.sight.arrival(arrival)}
        return [(x, f"of the {name}") for name, part in parts.items() for x in leaves(part)]

    doc = "A hash of what matters." if is_hashed else "The numbers that matter, and 0 for the others."
    source = functions.source("situation", doc, situation, spreads=True, wraps=is_hashed)
    rows = ([int(x) if x % 1 == 0 else x for x in row] for row in theta.reshape(basis.rows, -1).tolist())
    entries = (
        f"{key}: {[tuple(row[-2:]) for row in own]},"
        for key, own in itertools.groupby(rows, lambda row: tuple(row[:-2]))
    )
    return [_BY_TABLE, source], ["\n    ".join(["TABLE = {", *entries]) + "\n}"]


def with_amounts(functions: Functions, rule: Rule) -> list[str]:
    played = functions.dynamics.obeying(functions.dynamics.deployed(rule))

    def likeliest(t: Lanes, state: Values, arrival: Values, option: Any) -> Results:
        listed, amounts = played.choose(t, state, arrival, 0.0)
        places = listed if functions.task.choices.turns else ()
        return [*((x, "the place of a listed value") for x in places), (amounts, "the amounts")]

    return [functions.source("likeliest", "The policy's action.", likeliest, spreads=True)]


def from_trace(functions: Functions, rule: Rule, wraps: bool) -> tuple[list[str], list[str]]:
    played = functions.dynamics.obeying(functions.dynamics.deployed(rule))

    def likeliest(t: Lanes, state: Values, arrival: Values, option: Any) -> Results:
        number = 0
        for size, place in zip(
            functions.task.choices.sizes, leaves((played.choose(t, state, arrival, 0.0),))
        ):
            number = number * size + ops.floor(place)
        return [(number, "the number of an action, or -1")]

    return [
        _AS_TRACED,
        functions.source("likeliest", "The policy's likeliest action.", likeliest, wraps=wraps),
    ], []
