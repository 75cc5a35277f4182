"""Keeps the best policy of a stage, and says when more iterations bring nothing."""

import math

import numpy as np
from torch import Tensor

from onlineco.compiler.engine import Engine
from onlineco.core.rng import Key, Purpose
from onlineco.learning.episodes import Evaluation
from onlineco.learning.sampling import Simulator
from onlineco.training.plan import Checks, Stage
from onlineco.training.progress import Progress

_SAMPLES_PER_EPISODE = 12  # of training, for each episode that the checks play
_STEPS_PER_SAMPLE = 32  # in the long run, about
_CLEAR_LOSS = 2  # standard errors


class Selector:
    """All candidates meet the same episodes, which training never sees. An exact value takes their place.

    The *leader* is the last policy that brought a gain. A later one has had more samples, so it is kept
    unless it is clearly worse than the leader.
    """

    def __init__(self, stage: Stage, engine: Engine, seed: int, checks: Checks) -> None:
        self.least_gain = checks.least_gain
        self.model = stage.task.exact_model(stage.basis)
        if not self.model:
            task, advice = stage.task, stage.basis.advice
            episodes = checks.every * stage.samples_per_iteration // _SAMPLES_PER_EPISODE
            if task.long_run:
                episodes = episodes * _STEPS_PER_SAMPLE // task.n
            program = Evaluation(task, stage.basis, Key(seed, Purpose.SELECTION), None, advice.check_deployed)
            self.simulator = Simulator(engine, program, max(episodes, 1))
        self.device = engine.device
        self.leaders_totals: np.ndarray | None = None

    def check(self, progress: Progress, theta: Tensor) -> None:
        totals, gain, error = self._totals(theta), math.inf, 0.0
        if progress.leader is not None:
            if self.leaders_totals is None:  # after a restart
                self.leaders_totals = self._totals(progress.leader)
            difference = totals - self.leaders_totals
            gain, error = difference.mean(), difference.std() / math.sqrt(len(totals))
        is_searching = gain == 0 and not totals.any()  # for its first reward
        has_gained = gain > max(error, self.least_gain * abs(totals.mean()))
        progress.idle_checks = 0 if has_gained or is_searching else progress.idle_checks + 1
        if gain >= -_CLEAR_LOSS * error:
            progress.best = theta.clone()
        if not progress.idle_checks:
            progress.leader, self.leaders_totals = progress.best, totals

    def _totals(self, theta: Tensor) -> np.ndarray:
        if self.model:
            return np.array([self.model.value(theta.cpu().numpy())])
        return self.simulator.totals(theta.to(self.device)).cpu().numpy()
