"""Under `seconds`: a batch and a score that fit into the time, and that grow while there is more of it.

A *size* is a dictionary, so that a checkpoint can hold it. It has the iteration `since` which it holds, a
factor on the usual `batch`, and the fields of the `FeatureSet` that have changed.
"""

import logging
import timeit
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from onlineco.core.devices import to_host
from onlineco.core.errors import UserError
from onlineco.learning.plan import Plan
from onlineco.learning.progress import Progress
from onlineco.learning.recipe import Growth
from onlineco.learning.sampler import Sampler
from onlineco.learning.scouting import levels_of
from onlineco.policies.basis import Batch
from onlineco.policies.learned import LearnedBasis, Levels

log = logging.getLogger(__name__)

Size = dict[str, Any]

_FEWEST_UNITS = 2
_SOLVES = 3  # in an iteration, about, and as slow as a product of two Fisher matrices
_TIMED_SIDE, _TIMINGS = 384, 4  # of a matrix; since one hitch would leave the whole run too small


def first_sizes(plan: Plan) -> list[Size]:
    """None, if the usual size leaves time for enough iterations."""
    allowed = plan.budget.seconds / plan.recipe.growth.fewest_iterations
    seconds_of, sizes = _timer(plan), list[Size]()
    while (seconds := seconds_of(now := plan.sized(sizes))) > allowed:
        last = Progress(sizes=sizes).size
        smaller = [last | {"batch": last["batch"] / 2}]
        if units := _units(now, 0.5):
            smaller.append(last | {"features": {"degree": units}})
        best = min(smaller, key=lambda size: seconds_of(plan.sized([size])))
        if seconds_of(plan.sized([best])) >= seconds:
            break
        sizes = [best]
    return sizes


def _timer(plan: Plan) -> Callable[[Plan], float]:
    """Foretells the seconds of an iteration, from those of an episode and of a product of matrices."""
    timed = next(stage for stage in reversed(plan.stages) if not stage.is_optional)
    matrix = np.ones((_TIMED_SIDE, _TIMED_SIDE), np.float32)
    per_product = min(timeit.repeat(lambda: matrix @ matrix, number=1, repeat=_TIMINGS)) / _TIMED_SIDE**3

    def seconds_of(other: Plan) -> float:
        stage = other.stages[plan.stages.index(timed)]
        features, size = 0 if stage.basis.is_sparse else stage.basis.coupled_size, other.size(stage)
        playing = plan.budget.per_episode(stage.task) * size.episodes
        return playing + per_product * features**2 * (size.states + _SOLVES * features)

    return seconds_of


def grown(usual: Plan, sampler: Sampler, progress: Progress) -> Progress:
    """The same policy, with twice the batch. It first gains flags, and later twice the units."""
    last = progress.size
    features = last["features"] | _richer(usual.sized(progress.sizes), sampler, progress)
    size = {"since": progress.iteration, "batch": last["batch"] * 2, "features": features}
    try:
        plan = usual.sized([size], progress.lanes_to_fill)
        states = plan.size(plan.final).states
    except UserError:  # the batch has reached its limit
        size["batch"], states = last["batch"], sampler.size.states
    basis: Any = plan.final.basis
    log.info(f"It goes on with {basis.size:,} features, and {states:,} states in a batch.")

    def widened(theta: Any, factor: float = 1.0) -> Any:
        is_same = theta is None or len(theta) == basis.size
        return theta if is_same else basis.widened(sampler.basis, to_host(theta), factor)

    standing, waiting = progress.standing, progress.diagnostics
    return replace(
        progress,
        sizes=[*progress.sizes, size],
        theta=widened(progress.result, usual.recipe.growth.reopened),
        average=None,
        standing=replace(
            standing, best=widened(standing.best), leader=widened(standing.leader), idle_checks=0
        ),
        diagnostics=replace(
            waiting, thetas=[*map(widened, waiting.thetas)], directions=[*map(widened, waiting.directions)]
        ),
    )


def _richer(plan: Plan, sampler: Sampler, progress: Progress) -> dict[str, Any]:
    basis, task, rule = plan.final.basis, plan.final.task, plan.recipe.growth
    if not isinstance(basis, LearnedBasis):
        return {}
    if progress.age == progress.iteration and not task.obstacle:
        names = plan.settings.features.names_options is None and 1 < task.options <= basis.most_flagged
        levels = _levels(sampler(progress.iteration, progress.theta), basis, rule)
        flags = {"names_options": basis.names_options or names, "levels": levels}
        if (
            basis.coupled_size
            < plan.final.features.changed(flags).basis(task).coupled_size
            <= rule.most_features
        ):
            return flags
    units = _units(plan, 2)
    return {"degree": units} if units and 2 * basis.coupled_size <= rule.most_features else {}


def _units(plan: Plan, factor: float) -> int | None:
    """That many times as many, if they may change."""
    basis = plan.final.basis
    if (
        not isinstance(basis, LearnedBasis)
        or plan.settings.features.degree
        or plan.settings.features.units
        or plan.saved
    ):
        return None
    return max(int(basis.hidden * factor), _FEWEST_UNITS)


def _levels(batch: Batch, basis: LearnedBasis, rule: Growth) -> list[list[float]]:
    """Of the observed variables that take a few evenly spaced values in the batch."""
    variables, found = to_host(batch.flattened()[0]), []
    counts = to_host(batch.weights).reshape(len(batch.slope), -1) != 0
    for place in range(len(basis.variable_names)):
        values = np.unique(variables[:, place][counts]).astype(float)
        levels = levels_of(values) if len(values) >= rule.levels[0] else None
        if levels and levels[2] <= rule.levels[1]:
            found.append(Levels(place, *levels))
    return list(map(list, found)) if sum(each.values for each in found) <= rule.most_flags else []
