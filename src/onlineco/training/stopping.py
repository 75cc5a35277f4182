"""When a stage ends, with which policy, and whether another follows."""

import copy
import logging
import math
import time
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from onlineco.compiler.engine import Engine
from onlineco.core.devices import Array, copy_of, to_host
from onlineco.core.rng import Key, Purpose
from onlineco.learning.episodes import Evaluation
from onlineco.learning.sampling import FEWEST_EPISODES, Simulator
from onlineco.training.measuring import check_finite
from onlineco.training.plan import Plan, Stage
from onlineco.training.progress import Progress

log = logging.getLogger(__name__)

_WARMUP_SHARE = 0.4  # of `seconds`, at most
_SETTLING_SHARE = 0.3  # of what is left, for the search that keeps the limits
_LEAST_GAIN, _LEAST_WARMUP_GAIN = 1e-4, 3e-3  # of the value; the next stage redoes a warm-up's finer points
_TRAINED_PER_CHECKED = 12  # episodes
_CLEARLY = 2  # standard errors
_JUDGING_WORK, _MOST_JUDGED = 2**24, 4096  # for each policy, to tell whether a stage has paid
_WORTH_A_STAGE = 1e-3  # the share of the value that a stage of `curriculum.work` must promise
_RIPE_CHECKS, _RIPE_ITERATIONS = 2, 150  # without a gain, or in all, after which a size has given its most
_WORTH_GROWING = 180  # present iterations that must still fit, since the next take about three times as long


class _Checks(NamedTuple):
    """A stage ends after `patience` checks in a row that gain less than `least_gain`."""

    every: int
    patience: int
    least_gain: float


def seconds_for(plan: Plan, stage: Stage, progress: Progress) -> float:
    """Its share of what is left of `seconds`."""
    if plan.settings.seconds is None:
        return math.inf
    left = plan.settings.seconds - plan.seconds_spent - sum(progress.seconds.values())
    if stage is plan.final:
        return left
    sharing = 1 + sum(not each.is_optional for each in plan.stages[plan.stages.index(stage) + 1 : -1])
    return left / sharing if plan.final.is_optional else _WARMUP_SHARE * left / sharing


class Stopping:
    """A stage ends at its limit, at its deadline, or once its checks find no more gain.

    All the checks play the same episodes, which training never sees. An exact value takes their place. The
    *leader* is the last policy that brought a gain. A later one has had more samples, so it is kept unless
    it is clearly worse than the leader.
    """

    def __init__(self, plan: Plan, progress: Progress, engine: Engine) -> None:
        self.plan, self.progress, self.engine = plan, progress, engine
        self.stage = plan.stages[progress.stage]
        seconds = seconds_for(plan, self.stage, progress)
        self.end = time.perf_counter() + seconds
        self.deadline = self.end - _SETTLING_SHARE * max(seconds, 0) if self._settles else self.end
        self.limit = 0 if progress.is_skipped else self.stage.iterations
        self.checks = self._checks() if self.limit else None
        self._key, self._model = Key(plan.settings.seed, Purpose.SELECTION), None
        self._leaders_totals: np.ndarray | None = None
        self._times: list[float] = []  # of the last few checks
        self.is_outgrown = False  # then `growth` takes over
        if self.checks:
            task, basis = self.stage.task, self.stage.basis
            episodes = int(self.checks.every * self.stage.episodes_per_iteration / _TRAINED_PER_CHECKED)
            self._model = task.exact_model(basis)
            if not self._model:
                program = Evaluation(task, basis, self._key, None, basis.advice.check_deployed)
                self._simulator = Simulator(engine, program, engine.enough(episodes))
            if self.stage.is_optional and progress.leader is None and self.goes_on:
                self._check(progress)  # its first policy may beat all later ones

    @property
    def _settles(self) -> bool:
        return bool(self.plan.settings.seconds and self.stage.task.limits) and self.stage is self.plan.final

    @property
    def goes_on(self) -> bool:
        progress = self.progress
        has_settled = self.checks is not None and progress.idle_checks >= self.checks.patience
        return progress.iteration < self.limit and not (
            has_settled or progress.is_out_of_time or self.is_outgrown
        )

    def after_step(self) -> None:
        if self.checks and self.progress.iteration % self.checks.every == 0:
            self._check(self.progress)
            self.is_outgrown = self._should_grow(self.checks.every)
        self.progress.is_out_of_time = time.perf_counter() >= self.deadline

    def _should_grow(self, every: int) -> bool:
        """Once a size has given its most, if a larger one has time, and one of the last two gained."""
        progress, self._times = self.progress, [*self._times[-2:], time.perf_counter()]
        if not (self.plan.grows and self.stage is self.plan.final and self.goes_on) or len(self._times) < 2:
            return False
        is_ripe = (
            progress.idle_checks >= _RIPE_CHECKS or progress.iteration - progress.since >= _RIPE_ITERATIONS
        )
        has_time = self.deadline - self._times[-1] > _WORTH_GROWING * np.diff(self._times).min() / every
        fruitless = sum(size["since"] >= progress.gained_at for size in progress.sizes)
        return bool(is_ripe and has_time and fruitless < 2)

    def kept(self) -> Array:
        """A last check stays out of the checkpoint, so that a longer run would check as if never cut."""
        if not self.checks or self.progress.best is None or self.stage is not self.plan.final:
            return self.progress.result
        closing = copy.copy(self.progress)
        if closing.iteration % self.checks.every:
            self._check(closing)
        return closing.best

    def following(self) -> Progress:
        """The next stage, or the end if more of them would not pay or there is no time for them."""
        plan, ended = self.plan, self.progress
        is_late = seconds_for(plan, plan.final, ended) <= 0
        result = ended.result if is_late else self._result_unless_growing_pays()
        if result is None:
            return ended.next_stage()
        last = len(plan.stages) - 1
        return replace(
            ended.next_stage(), stage=last, previous_theta=result, is_skipped=True, is_out_of_time=is_late
        )

    def _checks(self) -> _Checks | None:
        """A warm-up whose policy may be the run's result gets all of its iterations."""
        given = self.plan.settings.iterations
        if self.stage.task.limits:  # the reward falls while the prices rise
            return None
        if self.stage is self.plan.final:
            return _Checks(given.check_every, given.patience, _LEAST_GAIN) if given.check_every else None
        if given.warmup_check_every and not self.plan.final.is_optional:
            return _Checks(given.warmup_check_every, 1, _LEAST_WARMUP_GAIN)
        return None

    def _check(self, progress: Progress) -> None:
        assert self.checks
        check_finite(progress.result)
        totals, gain, error = self._totals(progress.result), math.inf, 0.0
        if progress.leader is not None:
            if self._leaders_totals is None:  # after a restart
                self._leaders_totals = self._totals(progress.leader)
            gain, error = _paired(totals, self._leaders_totals)
        is_searching = gain == 0 and not totals.any()  # for its first reward
        has_gained = gain > max(error, self.checks.least_gain * abs(totals.mean()))
        progress.idle_checks = 0 if has_gained or is_searching else progress.idle_checks + 1
        if gain >= -_CLEARLY * error:
            progress.best = copy_of(progress.result)
        if not progress.idle_checks:
            progress.leader, self._leaders_totals = progress.best, totals
            progress.gained_at = progress.iteration

    def _totals(self, theta: Array) -> np.ndarray:
        return np.array([self._model.value(to_host(theta))]) if self._model else self._simulator.totals(theta)

    def _result_unless_growing_pays(self) -> Array | None:
        plan, ended = self.plan, self.progress
        following, limit = plan.stages[ended.stage + 1], plan.settings.affordable_work
        if not (following.is_optional and limit and ended.previous_theta is not None):
            return None
        # The full size or, if that is too large, the largest stage that can be played a few times.
        affordable = [each for each in plan.stages if each.task.work * FEWEST_EPISODES <= _JUDGING_WORK]
        judge = max([*affordable, following], key=lambda each: each.task.work)
        program = Evaluation(judge.task, judge.basis, self._key, is_deployed=True)
        simulator = Simulator(
            self.engine, program, self.engine.enough(min(_JUDGING_WORK // judge.task.work, _MOST_JUDGED))
        )
        before, after = (
            simulator.totals(judge.basis.adopt(to_host(theta)))
            for theta in (ended.previous_theta, ended.result)
        )
        gain, error = _paired(after, before)
        if gain > max(_CLEARLY * error, _WORTH_A_STAGE * abs(after.mean()) * following.task.work / limit):
            return None
        log.info(
            f"The last stage changed the value at n = {judge.task.n} by {gain:+.3g}, "
            f"to {after.mean():.6g}. A larger one would not pay, so training ends here."
        )
        return ended.result if gain >= -_CLEARLY * error else ended.previous_theta


def _paired(totals: np.ndarray, others: np.ndarray) -> tuple[float, float]:
    """The mean gain on the same episodes, and its standard error."""
    gains = totals - others
    return float(gains.mean()), float(gains.std()) / math.sqrt(len(gains))
