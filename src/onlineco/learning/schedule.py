"""When a stage ends, with which policy, and whether another follows."""

import copy
import logging
import math
from dataclasses import replace

import numpy as np

from onlineco.compiler.engine import Engine
from onlineco.core import clock
from onlineco.core.devices import Array, copy_of, to_host
from onlineco.core.rng import Key, Purpose
from onlineco.evaluation.episodes import Evaluation
from onlineco.evaluation.scores import paired_gain
from onlineco.evaluation.simulator import FEWEST_EPISODES, Simulator
from onlineco.learning.measuring import check_finite
from onlineco.learning.plan import Plan, Stage
from onlineco.learning.progress import Progress, Standing

log = logging.getLogger(__name__)

_JUDGING_WORK, _MOST_JUDGED = 2**24, 4096  # for each policy, to tell whether a stage has paid


class Stopping:
    """A stage ends at its limit, at its deadline, or once `patience` checks in a row find no gain.

    All the checks play the same episodes, which training never sees. An exact value takes their place. The
    *leader* is the last policy that brought a gain. A later one has had more samples, so it is kept unless
    it is clearly worse than the leader.
    """

    def __init__(self, plan: Plan, progress: Progress, engine: Engine) -> None:
        self.plan, self.progress, self.state, self.engine = plan, progress, progress.standing, engine
        stage, rule = self.stage, self.rule = plan.stages[progress.stage], plan.recipe.schedule
        seconds = self._seconds_for(stage)
        self.end = self.deadline = clock.now() + seconds
        if plan.settings.seconds and stage.task.limits and stage is plan.final:
            self.deadline -= plan.recipe.limits.time_share * max(seconds, 0)
        self.limit = 0 if self.state.is_skipped else stage.iterations
        self.every, self.patience, self.least_gain = rule.check_every, rule.patience, rule.least_gain
        if stage is not plan.final:  # a warm-up whose policy may be the result gets all of its iterations
            self.every = None if plan.final.is_optional else rule.warmup_check_every
            self.patience, self.least_gain = 1, rule.least_warmup_gain
        if stage.task.limits or not self.limit:  # the reward falls while the prices rise
            self.every = None
        self.state.is_out_of_time |= seconds <= 0 < self.limit
        self.is_outgrown = False  # then `growth` takes over
        self._key, self._model = Key(plan.settings.seed, Purpose.SELECTION), None
        self._leaders_totals: np.ndarray | None = None
        self._times: list[float] = []  # of the last few checks
        if self.every:
            self._model = stage.task.exact_model(stage.basis)
            if not self._model:
                program = Evaluation(stage.task, stage.basis, self._key, None, rule.checks_deployed)
                episodes = int(self.every * plan.size(stage).episodes / rule.trained_per_checked)
                self._simulator = Simulator(engine, program, engine.enough(episodes))
            if (
                (stage.is_optional or progress.teacher or (progress.stage and plan.taught_stage))
                and self.state.leader is None
                and self.goes_on
            ):
                self._check(self.state)  # its first policy may beat all later ones

    @property
    def goes_on(self) -> bool:
        has_settled = self.every and self.state.idle_checks >= self.patience
        is_ended = has_settled or self.state.is_out_of_time or self.is_outgrown
        return self.progress.iteration < self.limit and not is_ended

    def after_step(self) -> None:
        if self.every and self.progress.iteration % self.every == 0:
            self._check(self.state)
            self.is_outgrown = self._should_grow(self.every)
        self.state.is_out_of_time = clock.now() >= self.deadline

    def kept(self) -> Array:
        """A last check stays out of the checkpoint, so that a longer run would check as if never cut."""
        if not self.every or self.state.best is None or self.stage is not self.plan.final:
            return self.progress.result
        closing = copy.copy(self.state)
        if self.progress.iteration % self.every:
            self._check(closing)
        return closing.best

    def following(self) -> Progress:
        """The next stage, or the end if more of them would not pay or there is no time for them."""
        is_late = self._seconds_for(self.plan.final) <= 0
        result = self.progress.result if is_late else self._result_unless_growing_pays()
        if result is None:
            return self.progress.next_stage()
        last, skipped = len(self.plan.stages) - 1, Standing(is_skipped=True, is_out_of_time=is_late)
        return replace(self.progress.next_stage(), stage=last, previous_theta=result, standing=skipped)

    def _seconds_for(self, stage: Stage) -> float:
        """Its share of what is left of `seconds`."""
        plan = self.plan
        left = plan.budget.left(self.progress) - plan.closing_seconds
        if stage is plan.final:
            return left
        sharing = 1 + sum(not each.is_optional for each in plan.stages[plan.stages.index(stage) + 1 : -1])
        return left / sharing * (1 if plan.final.is_optional else self.rule.warmup_share)

    def _should_grow(self, every: int) -> bool:
        """Once a size has given its most, if a larger one has time, and one of the last two gained."""
        rule, self._times = self.plan.recipe.growth, [*self._times[-2:], clock.now()]
        if not (self.plan.grows and self.stage is self.plan.final and self.goes_on) or len(self._times) < 2:
            return False
        is_ripe = self.state.idle_checks >= rule.ripe[0] or self.progress.age >= rule.ripe[1]
        has_time = self.deadline - self._times[-1] > rule.worth_growing * np.diff(self._times).min() / every
        fruitless = sum(size["since"] >= self.state.gained_at for size in self.progress.sizes)
        return bool(is_ripe and has_time and fruitless < 2)

    def _check(self, state: Standing) -> None:
        check_finite(theta := self.progress.result)
        totals, gain, error = self._totals(theta), math.inf, 0.0
        if state.leader is not None:
            if self._leaders_totals is None:  # after a restart
                self._leaders_totals = self._totals(state.leader)
            gain, error = paired_gain(totals, self._leaders_totals)
        is_searching = gain == 0 and not totals.any()  # for its first reward
        has_gained = gain > max(error, self.least_gain * abs(totals.mean()))
        state.idle_checks = 0 if has_gained or is_searching else state.idle_checks + 1
        if gain >= -self.rule.clearly * error:
            state.best = copy_of(theta)
        state.values = [*state.values, float(totals.mean())]
        if not state.idle_checks:
            state.leader, state.gained_at, self._leaders_totals = state.best, self.progress.iteration, totals

    def _totals(self, theta: Array) -> np.ndarray:
        return np.array([self._model.value(to_host(theta))]) if self._model else self._simulator.totals(theta)

    def _result_unless_growing_pays(self) -> Array | None:
        plan, ended, rule = self.plan, self.progress, self.plan.recipe.curriculum
        following = plan.stages[ended.stage + 1]
        if not (following.is_optional and rule.work and ended.previous_theta is not None):
            return None
        # The full size or, if that is too large, the largest stage that can be played a few times.
        affordable = [each for each in plan.stages if each.task.work * FEWEST_EPISODES <= _JUDGING_WORK]
        judge = max([*affordable, following], key=lambda each: each.task.work)
        episodes = self.engine.enough(
            plan.budget.episodes(
                judge.task, min(_JUDGING_WORK // judge.task.work, _MOST_JUDGED), self.rule.probing_share
            )
        )
        simulator = Simulator(
            self.engine, Evaluation(judge.task, judge.basis, self._key, None, True), episodes
        )
        before, after = (
            simulator.totals(judge.basis.adopt(to_host(x))) for x in (ended.previous_theta, ended.result)
        )
        gain, error = paired_gain(after, before)
        worth = rule.worth_a_stage * abs(after.mean()) * following.task.work / rule.work
        if gain > max(self.rule.clearly * error, worth):
            return None
        log.info(
            f"The last stage changed the value at n = {judge.task.n} by {gain:+.3g}, "
            f"to {after.mean():.6g}. A larger one would not pay, so training ends here."
        )
        return ended.result if gain >= -self.rule.clearly * error else ended.previous_theta
