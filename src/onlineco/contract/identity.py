"""A digest of what a problem does, which tells whether it has been edited.

For one that compiles, that is its trace: however its code is arranged, and wherever its numbers come from.
"""

import copy
from collections.abc import Iterator
from typing import Any

import numpy as np

from onlineco.compiler.interpreter import arguments_like, leaves
from onlineco.compiler.recorder import Recorder
from onlineco.compiler.trace import Loop, Trace, reads, walk
from onlineco.contract.draws import Draw
from onlineco.contract.dynamics import parts_of
from onlineco.contract.probe import first_steps
from onlineco.contract.problem import Problem
from onlineco.contract.task import Task
from onlineco.contract.wrapper import problems_in
from onlineco.core.digests import code_digest, digest
from onlineco.core.errors import UserError
from onlineco.core.user_code import is_ours
from onlineco.language.boundary import lessons_of
from onlineco.language.flat import as_json

_NOT_PLAYED = ("resized", "relaxed", "basis", "tailored_features", "Answers", "Table")


def identity_of(problem: Problem) -> str | None:
    """None for a built-in one."""
    own = [x for x in problems_in(problem) if not is_ours(type(x).__module__)]
    return " ".join(digest(_what_it_does(x)) for x in own) or None


def _what_it_does(problem: Problem) -> list[Any]:
    task = Task(copy.copy(problem))  # whose lists have not grown yet
    lessons_of(task.problem).has_doubts = False
    if task.is_endless or task.lacks_arrivals:
        return [code_digest(type(problem))]
    try:
        traced = list(_traced(task))
    except UserError:
        return [code_digest(type(problem)), _rounded(first_steps(task))]
    others = (getattr(problem, name, None) for name in _NOT_PLAYED)
    return [*traced, *(code_digest(x) for x in others if callable(x)), task.reward_scale, task.fast_math]


def _traced(task: Task) -> Iterator[Any]:
    dynamics, choices, baselines = task.dynamics, task.choices, task.baselines()
    with Recorder(fast_math=False) as recorder:
        t, option, word = (recorder.argument(kind) for kind in ("int64", "int64", "int32"))
        state, arrival = arguments_like(recorder, (dynamics.state, dynamics.arrival))
        at, draw = (t, state, arrival), Draw((word,) * 4)
        menu = choices.menu(*at)
        results = (
            dynamics.start(draw),
            dynamics.arrive(t, state, draw),
            (menu.count, menu.candidate(option), menu.eligible(option), menu.is_forced),
            tuple(parts_of(task.methods.observe(*at)(option))),
            tuple(x.rule.choose(*at, draw()) for x in baselines.values() if x.task is task),
            dynamics.act(*at, choices.action([option + k for k in range(choices.count)]), draw),
        )
        yield from _text_of(recorder.finish(map(recorder.cast, leaves(results))))
    yield task.options, task.long_run, [as_json(x.values) for x in getattr(choices.listing, "lists", ())]
    yield dynamics.names(task.methods.observe), dynamics.measure_names, list(baselines)
    yield from (identity_of(x.task.problem) for x in baselines.values() if x.task is not task)


def _text_of(trace: Trace) -> Iterator[Any]:
    numbers: dict[Any, int] = {}

    def numbered(nodes: Any) -> list[int]:
        return [numbers.setdefault(node, len(numbers)) for node in nodes]

    for each in walk(trace.statements):
        if isinstance(each, Loop):
            yield numbered([each.counter, *each.carried, *reads(each)]), len(each.body)
        else:
            yield numbered([each, *each.operands]), each.operation, each.kind, each.detail, each.size
    yield numbered(trace.outputs), [_rounded(pool) for pool in trace.pools.values()]


def _rounded(numbers: Any) -> str:
    """A library's last digits depend on the processor."""
    numbers = np.asarray(numbers)
    if numbers.dtype.kind == "f":
        fractions, exponents = np.frexp(numbers.astype(float))
        numbers = np.ldexp(fractions.round(11), exponents)
    return digest([numbers.tobytes().hex()])
