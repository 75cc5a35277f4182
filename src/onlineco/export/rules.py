"""For each kind of policy, the function `best` of an exported file, with all that it needs.

`best` takes t and the numbers of the state and the arrival. It gives an option's place, or −1 to decline.
"""

import itertools
from functools import partial
from typing import Any

import numpy as np

from onlineco import ops
from onlineco.compiler.interpreter import leaves
from onlineco.contract.task import Task
from onlineco.core.rules import Rule, Values
from onlineco.export.functions import Functions, Results, assigned
from onlineco.models.exact_table import ExactTable
from onlineco.models.learned import LearnedBasis
from onlineco.ops import Lanes
from onlineco.ops.arrays import tracer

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


def learned(functions: Functions, basis: LearnedBasis, theta: np.ndarray) -> tuple[list[str], list[str]]:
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


def traced(functions: Functions, rule: Rule) -> tuple[list[str], list[str]]:
    played = functions.dynamics.obeying(functions.dynamics.deployed(rule))

    def likeliest(t: Lanes, state: Values, arrival: Values, option: Any) -> Results:
        return [(ops.floor(played.choose(t, state, arrival, 0.0)), "an option, or -1")]

    return [_AS_TRACED, functions.source("likeliest", "The policy's likeliest action.", likeliest)], []
