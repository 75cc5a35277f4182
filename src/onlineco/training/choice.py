"""Chooses between twins and branches, by measuring which gives the clearer gradient for its work."""

import logging
import math
from dataclasses import replace
from typing import Any

import numpy as np

from onlineco.compiler.engine import Engine
from onlineco.contract.task import Task
from onlineco.core.rng import Key, Purpose
from onlineco.learning.estimators import Twins, Undecided
from onlineco.learning.noise import Gauge
from onlineco.learning.programs import USUAL_RUN_LENGTH, Sampling
from onlineco.models.batch import Batch
from onlineco.training.recipe import Recipe

log = logging.getLogger(__name__)

_RUNS, _BRANCH_BATCH = 8, 4  # N for the trial of each
_CLEARER = 4  # since their steps are shorter, and branches gain more as the policy grows sure
_DOUBT = 2.0  # standard errors, which go against twins
_STEPS = 2**13  # of the twins' trial, at least
_FEATURES_PER_STEP = 8  # of a sample, whose share of F then takes as long as one option's score


def chosen_estimator(recipe: Recipe, task: Task, engine: Engine) -> str:
    """For `npg.estimator=auto`. Twins serve learned features that are trained on their own play."""
    settings = recipe.settings
    if task.obstacle:
        return "twins"
    if recipe.features.kind != "learned" or settings.sampler.states != "current" or settings.reg.coef:
        return "undecided"
    key = Key(settings.seed, Purpose.CURRICULUM)
    program = Sampling(task, recipe.features.basis(task), key, reach=settings.npg.reach)
    advantage = advantage_of_twins(engine, program)
    has_twins = advantage >= _CLEARER
    log.info(
        f"It trains with {'twins' if has_twins else 'branches'}. For the same work, twins gave "
        f"{advantage:.2g} times the signal to noise of branches, and need {_CLEARER}."
    )
    return "twins" if has_twins else "undecided"


def advantage_of_twins(engine: Engine, program: Sampling) -> float:
    """How many times as much work branches need for the same noise, under the random policy.

    Work is counted in steps and not timed, so that a run repeats.
    """
    task, theta = program.task, np.zeros(program.basis.size)
    twins = Twins().source(engine, program, _RUNS * max(1, _STEPS // (_RUNS * task.n)))
    twins_batch = twins(0, theta)
    cut = replace(program, estimator=Undecided(), run_length=USUAL_RUN_LENGTH if task.long_run else None)
    branches: Any = Undecided().source(engine, cut, _BRANCH_BATCH)
    gauge = Gauge(program.basis, theta, twins_batch, 0, engine)

    def clarity_per_work(batch: Batch, errors: float) -> float:
        clarity, error = gauge.clarity(batch, batch.slope)
        summing = batch.slope[0].size * program.basis.size / _FEATURES_PER_STEP / task.options
        return max(clarity + errors * error, 0.0) / (float(batch.played or 0) + summing)

    twins_own = clarity_per_work(twins_batch, -_DOUBT)
    branches_own = clarity_per_work(branches(0, theta, reach=twins.reach or 0), _DOUBT)
    return twins_own / branches_own if branches_own else math.inf if twins_own else 0.0
