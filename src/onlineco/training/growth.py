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
from onlineco.learning.episodes import Evaluation
from onlineco.learning.sampling import FEWEST_EPISODES, Simulator
from onlineco.models.batch import Batch
from onlineco.models.learned import LearnedBasis, Levels
from onlineco.training.plan import Plan
from onlineco.training.planner import restaged
from onlineco.training.progress import Progress
from onlineco.training.stage_run import StageRun

log = logging.getLogger(__name__)

Size = dict[str, Any]

_FEWEST_ITERATIONS = 60  # that must fit into the time
_FEWEST_UNITS, _MOST_FEATURES = 2, 1500  # beyond that, solving for a step takes most of the time
_FEWEST_LEVELS, _MOST_LEVELS, _MOST_FLAGS = 3, 12, 48
_REOPENED = 0.2  # times the scores, since a firm policy never samples where new features would help
_SOLVES = 3  # in an iteration, about, and as slow as a product of two Fisher matrices
_TIMED_SIDE, _TIMINGS = 384, 4  # of a matrix; of each piece of work


def sized(plan: Plan, sizes: list[Size]) -> Plan:
    """`plan` as it has grown. Its count of samples runs on."""
    usual = plan
    for size in sizes:
        spent = plan.final.samples(size["since"])
        plan = restaged(usual, usual.recipe.features.changed(size["features"]), size["batch"])
        earlier = spent - size["since"] * plan.final.samples_per_iteration
        plan = replace(plan, stages=[*plan.stages[:-1], replace(plan.final, earlier_samples=earlier)])
    return plan


def first_sizes(plan: Plan, engine: Engine) -> list[Size]:
    """None, if the usual size leaves time for enough iterations."""
    if not plan.grows:
        return []
    allowed = (plan.settings.seconds or 0) / _FEWEST_ITERATIONS
    seconds_of, sizes = _timer(plan, engine), list[Size]()
    while (seconds := seconds_of(now := sized(plan, sizes))) > allowed:
        last = _last(sizes)
        smaller = [last | {"batch": last["batch"] / 2}]
        if units := _units(now, 0.5):
            smaller.append(last | {"features": {"degree": units}})
        best = min(smaller, key=lambda size: seconds_of(sized(plan, [size])))
        if seconds_of(sized(plan, [best])) >= seconds:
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
        size = 0 if stage.basis.is_sparse else stage.basis.size
        algebra = size**2 * (stage.states + _SOLVES * size)
        return per_episode * stage.episodes_per_iteration + per_product * algebra

    return seconds_of


def _seconds_of(work: Callable[[], Any]) -> float:
    """The least of several, since one hitch would leave the whole run too small."""
    return min(timeit.repeat(work, number=1, repeat=_TIMINGS))


def grown(usual: Plan, run: StageRun) -> Progress:
    """The same policy, with twice the batch. It first gains flags, and later twice the units."""
    progress, last = run.progress, _last(run.progress.sizes)
    features = last["features"] | _richer(run)
    size = {"since": progress.iteration, "batch": last["batch"] * 2, "features": features}
    try:
        stage = sized(usual, [size]).final
    except UserError:  # the batch has reached its limit
        stage = sized(usual, [size := size | {"batch": last["batch"]}]).final
    log.info(f"It goes on with {stage.basis.size:,} features, and {stage.states:,} states in a batch.")

    def widened(theta: Any, factor: float = 1.0) -> Any:
        basis: Any = stage.basis
        is_same = theta is None or len(theta) == basis.size
        return theta if is_same else basis.widened(run.stage.basis, to_host(theta), factor)

    return replace(
        progress,
        sizes=[*progress.sizes, size],
        theta=widened(progress.result, _REOPENED),
        average=None,
        best=widened(progress.best),
        leader=widened(progress.leader),
        thetas=list(map(widened, progress.thetas)),
        directions=list(map(widened, progress.directions)),
        idle_checks=0,
    )


def _last(sizes: list[Size]) -> Size:
    return sizes[-1] if sizes else {"since": 0, "batch": 1.0, "features": {}}


def _richer(run: StageRun) -> dict[str, Any]:
    basis, task = run.stage.basis, run.stage.task
    if not isinstance(basis, LearnedBasis):
        return {}
    if not (run.progress.since or task.obstacle):
        names = run.plan.may_name_options and 1 < task.options <= basis.most_flagged
        flags = {
            "names_options": basis.names_options or names,
            "levels": _levels(run.source(run.progress.iteration, run.progress.theta), basis),
        }
        richer = run.plan.recipe.features.changed(flags).basis(task)
        if basis.size < richer.size <= _MOST_FEATURES:
            return flags
    units = _units(run.plan, 2)
    return {"degree": units} if units and 2 * basis.size <= _MOST_FEATURES else {}


def _units(plan: Plan, factor: float) -> int | None:
    """That many times as many, if they may change."""
    basis = plan.final.basis
    if not isinstance(basis, LearnedBasis) or plan.settings.features.degree or plan.saved:
        return None
    return max(int(basis.hidden * factor), _FEWEST_UNITS)


def _levels(batch: Batch, basis: LearnedBasis) -> list[list[float]]:
    """Of the observed variables that take a few evenly spaced values in the batch."""
    variables, counts = (
        to_host(batch.flattened()[0]),
        to_host(batch.weights).reshape(len(batch.slope), -1) != 0,
    )
    found = []
    for place in range(len(basis.variable_names)):
        values = np.unique(variables[:, place][counts]).astype(float)
        if len(values) < _FEWEST_LEVELS:
            continue
        strides = (values - values[0]) / np.diff(values).min()
        if (count := round(strides[-1]) + 1) <= _MOST_LEVELS and np.allclose(
            strides, strides.round(), atol=0.01
        ):
            found.append(Levels(place, float(values[0]), float(np.ptp(values)) / (count - 1), count))
    return list(map(list, found)) if sum(each.values for each in found) <= _MOST_FLAGS else []
