"""Chooses between twins and branches, by measuring which gives the clearer gradient for its work."""

import logging
from dataclasses import replace

import numpy as np

from onlineco.compiler.engine import Engine
from onlineco.contract.task import Task
from onlineco.core.rng import Key, Purpose
from onlineco.learning.estimators import Twins, Undecided
from onlineco.learning.noise import Gauge
from onlineco.learning.programs import Sampling
from onlineco.learning.reach import LATEST, can_have_a_value, delay_of
from onlineco.models.batch import Batch
from onlineco.models.rollouts import TWINS
from onlineco.training.recipe import Recipe

log = logging.getLogger(__name__)

_BRANCH_BATCH, _RUN_LENGTH = 4, 1024  # of the branches' trial
_REACH = 128  # of both trials, in the long run
_SHORT = 100  # steps. Twins save about as many times the work as a branch is long, at the most.
_CLEARER = 25  # since their steps are shorter, and branches gain more as the policy grows sure
_STEPS = 2**13  # of the twins' trial, at least
_FEATURES_PER_STEP = 8  # of a sample, whose share of F then takes as long as one option's score


def chosen_estimator(recipe: Recipe, task: Task, engine: Engine) -> str:
    """For `npg.estimator=auto`. Twins serve learned features that are trained on their own play."""
    settings = recipe.settings
    if task.obstacle:
        return "twins"
    if recipe.features.kind != "learned" or settings.sampler.states != "current" or settings.reg.coef:
        return "undecided"
    if can_have_a_value(task) if task.long_run else task.n < _SHORT:
        log.info("It trains with branches, which are too short here for twins to gain on them.")
        return "undecided"
    key = Key(settings.seed, Purpose.CURRICULUM)
    program = Sampling(task, recipe.features.basis(task), key, reach=settings.npg.reach)
    advantage = advantage_of_twins(engine, program)
    has_twins = advantage >= _CLEARER
    log.info(
        f"It trains with {'twins' if has_twins else 'branches'}. For the same work, branches had "
        f"{advantage:.3g} times the noise of twins, which take over at {_CLEARER}."
    )
    return "twins" if has_twins else "undecided"


def advantage_of_twins(engine: Engine, program: Sampling) -> float:
    """How many times as much work branches need for the same noise, under the random policy.

    Work is counted in steps and not timed, so that a run repeats.
    """
    task, theta = program.task, np.zeros(program.basis.size)
    program = replace(program, reach=_REACH if program.reach == "auto" and task.long_run else program.reach)
    twins = Twins().source(engine, program, TWINS * max(1, _STEPS // (TWINS * task.n)))(0, theta)
    length = min(task.n, _RUN_LENGTH) if task.long_run else None
    source = Undecided().source(
        engine, replace(program, estimator=Undecided(), run_length=length), _BRANCH_BATCH
    )
    branches = source(0, theta, reach=program.reach if isinstance(program.reach, int) else 0)
    if task.long_run and delay_of(source, theta, max(task.n, LATEST)):
        return 0.0  # the twins' credit would have faded by then
    gauge = Gauge(program.basis, theta, twins, 0, engine)

    def cost(batch: Batch) -> float:
        summing = batch.slope[0].size * program.basis.size / _FEATURES_PER_STEP / task.options
        return gauge.variance(batch) * (float(batch.played or 0) + summing)

    return cost(branches) / own if (own := cost(twins)) else 0.0
