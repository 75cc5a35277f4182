"""Ends a warm-up, and the training with it, where a larger stage no longer pays."""

import logging
import math

import torch
from torch import Tensor

from onlineco.compiler.engine import Engine
from onlineco.core.rng import Key, Purpose
from onlineco.learning.episodes import Evaluation
from onlineco.learning.sampling import FEWEST_EPISODES, Simulator
from onlineco.training.plan import Plan
from onlineco.training.progress import Progress

log = logging.getLogger(__name__)

_JUDGING_WORK = 2**24  # for each policy
_MOST_EPISODES = 4096
_WORTH_A_STAGE = 1e-3  # the share of the value that a stage of `curriculum.work` must promise
_CLEARLY = 2  # standard errors


def result_if_stopping(plan: Plan, ended: Progress, engine: Engine) -> Tensor | None:
    """The θ to end with, if the stage that has just `ended` gained too little to go on to a dearer one."""
    following, limit = plan.stages[ended.stage + 1], plan.settings.affordable_work
    if not (following.is_optional and limit and ended.previous_theta is not None):
        return None
    # The full size or, if that is too large, the largest stage that can be played a few times.
    affordable = [each for each in plan.stages if each.task.work * FEWEST_EPISODES <= _JUDGING_WORK]
    judge = max([*affordable, following], key=lambda each: each.task.work)
    program = Evaluation(
        judge.task, judge.basis, Key(plan.settings.seed, Purpose.SELECTION), is_deployed=True
    )
    simulator = Simulator(engine, program, min(max(_JUDGING_WORK // judge.task.work, 1), _MOST_EPISODES))

    def totals(theta: Tensor) -> Tensor:
        return simulator.totals(torch.from_numpy(judge.basis.adopt(theta.cpu().numpy())).to(engine.device))

    before, after = totals(ended.previous_theta), totals(ended.result)
    gain, error = float((after - before).mean()), float((after - before).std()) / math.sqrt(len(after))
    needed = _WORTH_A_STAGE * abs(float(after.mean())) * following.task.work / limit
    if gain > max(_CLEARLY * error, needed):
        return None
    log.info(
        f"The last stage changed the value at n = {judge.task.n} by {gain:+.3g}, "
        f"to {float(after.mean()):.6g}. A larger one would not pay, so training ends here."
    )
    return ended.result if gain >= -_CLEARLY * error else ended.previous_theta
