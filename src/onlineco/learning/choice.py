"""Chooses between twins and branches, by measuring which gives the clearer gradient for its work."""

import logging
from dataclasses import replace

import numpy as np

from onlineco.compiler.engine import Engine
from onlineco.learning.branches import Branches, can_have_a_value
from onlineco.learning.budget import Budget
from onlineco.learning.horizon import Gauge
from onlineco.learning.recipe import Recipe
from onlineco.learning.sampling import Sampling
from onlineco.learning.twins import Twins
from onlineco.policies.basis import TWINS, Batch

log = logging.getLogger(__name__)

_FEATURES_PER_STEP = 8  # of a sample, whose share of F then takes as long as one option's score


def has_twins(engine: Engine, program: Sampling, recipe: Recipe, budget: Budget) -> bool:
    task, rule = program.task, recipe.choice
    if can_have_a_value(task, recipe) if task.long_run else task.n < rule.short:
        log.info("It trains with branches, which are too short here for twins to gain on them.")
        return False
    trial = 2 * TWINS * recipe.batches.branches * min(task.n, rule.run_length)
    if budget.steps(task, recipe.schedule.warmup_share * budget.seconds / 4) < trial:
        log.info("It trains with twins, since `seconds` leaves no time for branches.")
        return True
    advantage = advantage_of_twins(engine, program, recipe)
    log.info(
        f"It trains with {'twins' if advantage >= rule.clearer else 'branches'}. For the same work, "
        f"branches had {advantage:.3g} times the noise of twins, which take over at {rule.clearer}."
    )
    return advantage >= rule.clearer


def advantage_of_twins(engine: Engine, program: Sampling, recipe: Recipe) -> float:
    """How many times as much work branches need for the same noise, under the random policy.

    Work is counted in steps and not timed, so that a run repeats.
    """
    task, theta, rule = program.task, np.zeros(program.basis.size), recipe.choice
    program = replace(
        program, reach=rule.horizon if task.long_run and not isinstance(program.reach, int) else program.reach
    )
    runs = TWINS * max(1, rule.twin_steps // (TWINS * task.n))
    twins = Twins(engine, program, recipe.changed("batches", size=runs))(0, theta)
    branches = Branches(
        engine, program, recipe.changed("batches", size=TWINS, run_length=min(task.n, rule.run_length))
    )
    if task.long_run and branches.delay(theta):
        return 0.0  # the twins' credit would have faded by then
    gauge = Gauge(0, recipe, engine, program.basis, theta, twins)

    def cost(batch: Batch) -> float:
        summing = batch.slope[0].size * program.basis.size / _FEATURES_PER_STEP / task.options
        return gauge.variance(batch) * (float(batch.played or 0) + summing)

    return cost(branches(0, theta)) / own if (own := cost(twins)) else 0.0
