"""Tells a problem's author what is wrong with it."""

import json
import logging
import re
import traceback
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from onlineco import ops
from onlineco.compiler.engine import NamedProgram
from onlineco.contract.dynamics import Dynamics
from onlineco.contract.environment import OBSTACLE
from onlineco.contract.members import check_spelling, defines, member_of
from onlineco.contract.probe import Layout, probed
from onlineco.contract.signatures import option_parameter
from onlineco.contract.task import Player, Task
from onlineco.contract.wrapper import problems_in
from onlineco.core.errors import Uncompilable, UserError, all_of
from onlineco.core.rng import Key, Purpose
from onlineco.core.user_code import is_ours, place_of
from onlineco.evaluation.episodes import Evaluation
from onlineco.evaluation.rehearsal import Rehearsal
from onlineco.language.boundary import lessons_of
from onlineco.policies import descriptions
from onlineco.policies.basis import Basis, Featureless
from onlineco.policies.features import FeatureSet

log = logging.getLogger(__name__)

Result = TypeVar("Result")

_PACKAGE = str(Path(__file__).parents[1])
_KEY = Key(0, Purpose.REWARD)
_METHODS = ("start", "arrive", "observe", "step", "eligible", "must_accept", "candidates")
_COMPILED_SECONDS = 2e-8  # for each option in a step of a small problem


class Checked(NamedTuple):
    has_twin_options: bool = False  # that look alike to a policy
    warnings: tuple[str, ...] = ()
    layout: Layout | None = None  # in the interpreter
    measure_names: tuple[str, ...] = ()
    samples: np.ndarray | None = None  # [samples, 2, variables]: what two options showed in random play
    seconds_per_step: float = 0.0  # in the interpreter


_checked: weakref.WeakKeyDictionary[Task, Checked] = weakref.WeakKeyDictionary()


def playable(task: Task, obstacle: str | None = None) -> Task:
    """The task itself, or one for the interpreter if it does not compile or is known to have an obstacle."""
    if task.is_environment:
        return replace(task, obstacle=OBSTACLE)
    try:
        if obstacle:
            raise Uncompilable(obstacle)
        check_code(task)
    except Uncompilable as error:
        if task.rows is not None:
            raise UserError(f"a problem on a table must compile; {error}") from None
        task = replace(task, obstacle=str(error).splitlines()[0])
        try:
            check_code(task)
        except UserError as mistake:
            line = str(mistake).partition(": ")[0]
            others = [UserError(x) for x in str(error).splitlines() if not x.startswith(f"{line}: ")]
            raise UserError(*all_of([mistake, *others]).args) from None
    return task


def in_python_if_need_be(work: Callable[[str | None], Result]) -> Result:
    """`work` takes an obstacle to compiling. If it meets one on its way, it starts again with that."""
    try:
        return work(None)
    except Uncompilable as error:
        obstacle = str(error).splitlines()[0]
    return work(obstacle)


def _interpreted(task: Task) -> Checked:
    layout, has_twin_options, _, measure_names, samples, seconds = probed(task)
    slower = float(f"{seconds / (_COMPILED_SECONDS * task.options):.1g}")
    warning = (
        f"{task.name} does not compile, so Python plays it, about {slower:,.0f} times more slowly. "
        f"The cause is {task.obstacle}."
    )
    return Checked(
        has_twin_options, () if task.is_environment else (warning,), layout, measure_names, samples, seconds
    )


def check_code(task: Task) -> Checked:
    """The quick part, which every run does first: that the methods compile, and to what Python means."""
    if task in _checked:
        return _checked[task]
    for problem in problems_in(task.problem):
        check_spelling(problem)
    _ = task.inputs, task.answers, task.holdings, task.picture, task.table  # each checks its members' homes
    if not defines(task.problem, "step"):
        raise UserError(f"{task.name} needs the method `step`")
    try:
        json.dumps(descriptions.describe(task.problem))
    except TypeError as error:
        raise UserError(f"{task.name}'s fields must fit in policy.json: {error}") from None
    if task.obstacle:
        _checked[task] = _interpreted(task)
        return _checked[task]
    problems = problems_in(task.problem)
    is_built_in = all(is_ours(type(problem).__module__) for problem in problems)
    if not is_built_in and (errors := list(_mistakes(task))):
        raise all_of(errors)
    names, entries = task.inputs.names, len(task.dynamics.arrival_kinds)
    if task.inputs.are_the_arrival and not task.is_endless and len(names) not in (0, entries):
        raise UserError(f"inputs has {len(names)} names, but an arrival has {entries} entries")
    if task.is_endless or not any(place_of(member_of(x, name)) for x in problems for name in _METHODS):
        return Checked()
    _check_rows(task)
    rehearsal = Rehearsal(task)
    warnings = (*_on_declining(task), *(x for problem in problems for x in lessons_of(problem).warnings))
    samples = (
        np.nan_to_num(np.array(rehearsal.samples, float), posinf=0, neginf=0) if rehearsal.samples else None
    )
    _checked[task] = Checked(rehearsal.has_twin_options, warnings, None, task.dynamics.measure_names, samples)
    return _checked[task]


def _mistakes(task: Task) -> Iterator[UserError]:
    """Of each method. Where one fails that gives the others their arguments, a stand-in does that."""
    errors: list[UserError] = []

    def tried(work: Callable[[], Any]) -> Any:
        try:
            with blamed(task):
                return work()
        except UserError as error:
            errors.append(error)

    methods, dynamics = task.methods, tried(lambda: task.dynamics)
    dynamics = dynamics or tried(
        lambda: Dynamics(methods._replace(step=lambda state, *_: (state, 0.0, False)))
    )
    if dynamics:
        tried(lambda: dynamics.names(methods.observe))
        tried(
            lambda: dynamics.probe(
                lambda *at: lambda option: ops.flag(methods.choices.menu(*at).allowed(option))
            )
        )
        for player in (tried(task.baselines) or {}).values():
            if player.task is task:
                tried(lambda: dynamics.probe(lambda *at: lambda option: player.rule.choose(*at, 0.5)))  # noqa: B023
    return iter(errors)


def _check_rows(task: Task) -> None:
    """A row for each option would be seen whole by all of them."""
    if (
        task.choices.listing
        or option_parameter(task.methods.observer)
        or not defines(task.problem, "observe")
    ):
        return
    seen = task.dynamics.probe(task.methods.observe)
    is_as_long = isinstance(seen, tuple | list) and len(seen) == task.options > 1
    if is_as_long and all(isinstance(row, tuple | list | dict) for row in seen):
        raise UserError(
            "`observe` gives a row for each option; let it take the option as a fourth parameter, "
            "or give the rows in a dictionary if every option should see them all"
        )


def _on_declining(task: Task) -> Iterator[str]:
    dynamics = task.dynamics
    if task.options > 1 and not dynamics.is_forced and not dynamics.tests_the_option():
        yield (
            "`step` never tests `option`, so it may have forgotten that −1 declines; "
            "handle that, or let `must_accept` return True"
        )


def checked_basis(task: Task, features: FeatureSet) -> Basis:
    with blamed(task):
        basis = features.basis(task)
        if not is_ours(type(basis).__module__) or not isinstance(features.kind, str):
            NamedProgram(program := Evaluation(task, basis, _KEY), program.inputs, fast_math=task.fast_math)
    return basis


def check_rule(name: str, given: Any, player: Player) -> None:
    """For a hand-written rule, which may be in a file of its own."""
    try:
        with blamed(player.task, given):
            program = Evaluation(player.task, Featureless(False), _KEY, player.rule)
            NamedProgram(program, program.inputs, fast_math=False)
    except UserError as error:
        raise type(error)(f"the rule {name!r}: {error}") from None


@contextmanager
def blamed(task: Task, *functions: Any) -> Iterator[None]:
    """Point at the line in the author's own file."""
    try:
        yield
    except Exception as error:
        if isinstance(error, UserError) and re.match(r"[^:]+, line \d+: ", str(error)):
            raise
        members = [
            x
            for kind in descriptions.classes_in(task.problem)
            for base in kind.__mro__
            if not is_ours(base.__module__)
            for x in vars(base).values()
        ]
        files = {getattr(getattr(x, "__code__", None), "co_filename", "") for x in (*members, *functions)}
        frames = [
            x
            for x in traceback.extract_tb(error.__traceback__)
            if x.filename in files and not x.filename.startswith(_PACKAGE)
        ]
        if isinstance(error, UserError) and not frames and str(error).startswith(("features.", "env.")):
            raise
        place = f"{Path(frames[-1].filename).name}, line {frames[-1].lineno}" if frames else task.name
        message = str(error) if isinstance(error, UserError) else f"{type(error).__name__}: {error}"
        raise (Uncompilable if isinstance(error, Uncompilable) else UserError)(
            f"{place}: {message}"
        ) from None
