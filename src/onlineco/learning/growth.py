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

from onlineco.compiler.engine import Engine
from onlineco.core.devices import to_host
from onlineco.core.errors import UserError
from onlineco.core.rng import Key, Purpose
from onlineco.evaluation.episodes import Evaluation
from onlineco.evaluation.simulator import FEWEST_EPISODES, Simulator
from onlineco.learning.plan import Plan
from onlineco.learning.progress import Progress
from onlineco.learning.recipe import Growth
from onlineco.learning.sampler import Sampler
from onlineco.policies.basis import Batch
from onlineco.policies.learned import LearnedBasis, Levels

log = logging.getLogger(__name__)

Size = dict[str, Any]

_FEWEST_UNITS = 2
_SOLVES = 3  # in an iteration, about, and as slow as a product of two Fisher matrices
_TIMED_SIDE, _TIMINGS = 384, 4  # of a matrix; of each piece of work


def first_sizes(plan: Plan, engine: Engine) -> list[Size]:
    """None, if the usual size leaves time for enough iterations."""
    allowed = (plan.settings.seconds or 0) / plan.recipe.growth.fewest_iterations
    seconds_of, sizes = _timer(plan, engine), list[Size]()
    while (seconds := seconds_of(now := plan.sized(sizes))) > allowed:
        last = _last(sizes)
        smaller = [last | {"batch": last["batch"] / 2}]
        if units := _units(now, 0.5):
            smaller.append(last | {"features": {"degree": units}})
        best = min(smaller, key=lambda size: seconds_of(plan.sized([size])))
        if seconds_of(plan.sized([best])) >= seconds:
            break
        sizes = [best]
    return sizes


def _timer(plan: Plan, engine: Engine) -> Callable[[Plan], float]:
    """Foretells the seconds of an iteration, from those of a few episodes and of a product of matrices."""
    timed = next(stage for stage in reversed(plan.stages) if not stage.is_optional)
    program = Evaluation(timed.task, timed.basis, Key(plan.settings.seed, Purpose.REWARD))
    simulator = Simulator(engine, program, FEWEST_EPISODES, FEWEST_EPISODES)
    matrix = np.ones((_TIMED_SIDE, _TIMED_SIDE), np.float32)
    per_episode = _seconds_of(simulator.totals) / FEWEST_EPISODES
    per_product = _seconds_of(lambda: matrix @ matrix) / _TIMED_SIDE**3

    def seconds_of(other: Plan) -> float:
        stage = other.stages[plan.stages.index(timed)]
        features, size = 0 if stage.basis.is_sparse else stage.basis.size, other.size(stage)
        return per_episode * size.episodes + per_product * features**2 * (size.states + _SOLVES * features)

    return seconds_of


def _seconds_of(work: Callable[[], Any]) -> float:
    """The least of several, since one hitch would leave the whole run too small."""
    return min(timeit.repeat(work, number=1, repeat=_TIMINGS))


def grown(usual: Plan, sampler: Sampler, progress: Progress) -> Progress:
    """The same policy, with twice the batch. It first gains flags, and later twice the units."""
    last = _last(progress.sizes)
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


def _last(sizes: list[Size]) -> Size:
    return sizes[-1] if sizes else {"since": 0, "batch": 1.0, "features": {}}


def _richer(plan: Plan, sampler: Sampler, progress: Progress) -> dict[str, Any]:
    basis, task, rule = plan.final.basis, plan.final.task, plan.recipe.growth
    if not isinstance(basis, LearnedBasis):
        return {}
    if progress.age == progress.iteration and not task.obstacle:
        names = plan.settings.features.names_options is None and 1 < task.options <= basis.most_flagged
        levels = _levels(sampler(progress.iteration, progress.theta), basis, rule)
        flags = {"names_options": basis.names_options or names, "levels": levels}
        if basis.size < plan.final.features.changed(flags).basis(task).size <= rule.most_features:
            return flags
    units = _units(plan, 2)
    return {"degree": units} if units and 2 * basis.size <= rule.most_features else {}


def _units(plan: Plan, factor: float) -> int | None:
    """That many times as many, if they may change."""
    basis = plan.final.basis
    if not isinstance(basis, LearnedBasis) or plan.settings.features.degree or plan.saved:
        return None
    return max(int(basis.hidden * factor), _FEWEST_UNITS)


def _levels(batch: Batch, basis: LearnedBasis, rule: Growth) -> list[list[float]]:
    """Of the observed variables that take a few evenly spaced values in the batch."""
    variables, found = to_host(batch.flattened()[0]), []
    counts = to_host(batch.weights).reshape(len(batch.slope), -1) != 0
    for place in range(len(basis.variable_names)):
        values = np.unique(variables[:, place][counts]).astype(float)
        if len(values) < rule.levels[0]:
            continue
        strides = (values - values[0]) / np.diff(values).min()
        if (count := round(strides[-1]) + 1) <= rule.levels[1] and np.allclose(
            strides, strides.round(), atol=0.01
        ):
            found.append(Levels(place, float(values[0]), float(np.ptp(values)) / (count - 1), count))
    return list(map(list, found)) if sum(each.values for each in found) <= rule.most_flags else []
