"""The easier problems that a warm-up trains on (Algorithm 3, line 2)."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from onlineco.contract.aim import Target
from onlineco.contract.members import check_keys, member_of
from onlineco.contract.problem import MAX_STEPS
from onlineco.contract.task import Task
from onlineco.contract.wrapper import problems_in
from onlineco.core.errors import UserError, check_integer, section
from onlineco.learning.recipe import Curriculum

_SHORTEST = 10
_MOST_EASINGS = 30


def given_warmup(warmup: Mapping[str, Any], target: Task) -> Task:
    """`warmup.*`, where the keys left at null follow from the target problem."""
    changes = {key: value for key, value in warmup.items() if value is not None}
    with section("warmup"):
        check_keys(type(problems_in(target.problem)[-1]), changes)
        n = changes.pop("n", min(_SHORTEST, target.n))
        check_integer("n", n, 1, MAX_STEPS)
        return target.resized(n, **changes)


def multi_step(first: Task, target: Task) -> list[Task]:
    sizes = range(2 * first.n, target.n, first.n)
    if len(sizes) > 1000:
        raise UserError(f"warmup.n={first.n} makes {len(sizes):,} stages of multi_step; the limit is 1,000")
    return [first, *map(target.resized, sizes)]


class AtRandom(NamedTuple):
    """Episodes under the uniformly random policy."""

    totals: np.ndarray
    steps: np.ndarray  # that each lasted


def automatic(
    target: Task, at_random: Callable[[Task], AtRandom], rule: Curriculum, work: float | None
) -> list[Task]:
    """Start where acting at random earns rewards; raise the goal to its full share, then double n.

    With an affordable `work`, start no lower than is needed, and pursue the mean before a target. In the
    long run n is no measure of size, so only the goal is eased.
    """
    halvings = [] if target.long_run else [target.n >> k for k in range(target.n.bit_length(), 0, -1)]
    shortest = member_of(target.problem, "shortest_warmup")
    ladder = [*(target.resized(n) for n in halvings if n >= shortest), target]
    if work is not None:
        ladder = ladder[_first_needed(ladder, at_random, rule, work) :]
    first: Any = ladder[0].problem
    has_mean = isinstance(first, Target) and work is not None
    for_the_mean = [replace(ladder[0], problem=replace(first, blur=math.inf))] if has_mean else []
    return for_the_mean + _eased(ladder[0], at_random, rule) + ladder[:-1]


def is_for_the_mean(task: Task) -> bool:
    return isinstance(task.problem, Target) and task.problem.blur == math.inf


def _first_needed(
    ladder: list[Task], at_random: Callable[[Task], AtRandom], rule: Curriculum, work: float
) -> int:
    """The largest rung on which random play sees enough.

    A smaller one would only teach the policy to be sure of what is wrong at a larger size. Below a target
    that is too large there are two affordable rungs, to tell whether growing pays.
    """
    affordable = sum(task.work <= work for task in ladder)
    highest = affordable - 1 if affordable == len(ladder) else affordable - 2
    for place in range(highest, 0, -1):
        if isinstance(ladder[place].problem, Target):  # its blur serves at any size
            return place
        totals, steps = at_random(ladder[place])
        if (
            steps.mean() >= rule.seen * ladder[place].n
            and (totals != np.median(totals)).mean() >= rule.varied
        ):
            return place
    return 0


def _eased(task: Task, at_random: Callable[[Task], AtRandom], rule: Curriculum) -> list[Task]:
    """Ever harder problems that lead up to this one, from one in which acting at random earns rewards."""
    problem, found = task.problem, [task]
    if isinstance(problem, Target):
        totals = at_random(replace(task, problem=problem.inner)).totals
        return [replace(task, problem=easier) for easier in problem.blurred(totals)]
    for count in range(1, _MOST_EASINGS + 1):
        easier = member_of(problem, "relaxed")(rule.easing**count)
        if easier is None or (at_random(found[0]).totals > 0).mean() >= rule.varied:
            break
        found.insert(0, replace(task, problem=easier))
    return found[:-1]
