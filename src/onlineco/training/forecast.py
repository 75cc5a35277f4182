"""The time that a run has left, from the pace of this stage and from trial iterations of the last."""

import math
import time

from onlineco.core.devices import on_device, to_host
from onlineco.learning.update import update
from onlineco.training.plan import Stage
from onlineco.training.stage_run import StageRun
from onlineco.training.stopping import seconds_for

FIRST_TIMED = 3  # iterations; the very first also compiles
_WORTH_A_TRIAL = 20.0  # seconds
_TRIAL_SHARE = 0.02  # of the time


class Forecast:
    def __init__(self, run: StageRun) -> None:
        plan, stage = run.plan, run.stage
        self.plan, self.stage, self.engine, self.progress = plan, stage, run.engine, run.progress
        self.later = [each for each in plan.stages[plan.stages.index(stage) + 1 :] if not each.is_optional]
        self.ends_by = time.perf_counter() + seconds_for(plan, plan.final, run.progress)
        self.started: tuple[int, float] | None = None
        self.extra: float | None = None  # what an iteration of the last stage takes more than one of these
        self.next_trial = 0.0

    def seconds_left(self, done: int, total: int) -> float | None:
        """If every stage runs to its limit."""
        now = time.perf_counter()
        first, start = self.started = self.started or (done, now)
        if done <= first or (done == total and not self.later):
            return None
        pace = (now - start) / (done - first)
        later = self._later(pace)
        if (
            later > _WORTH_A_TRIAL
            and now >= self.next_trial
            and not self.plan.settings.iterations.check_every
        ):
            self.extra = self._iteration_of(self.later[-1]) - self._iteration_of(self.stage)
            spent, later = time.perf_counter() - now, self._later(pace)
            self.started, self.next_trial = (first, start + spent), now + min(spent / _TRIAL_SHARE, 5 + spent)
        return max(0.0, min(pace * (total - done) + later, self.ends_by - now))

    def _later(self, pace: float) -> float:
        """Without a trial, time is taken to grow with the work, although part of it is the same always."""
        own, seconds = _work(self.stage), 0.0
        for stage in self.later:
            if self.extra is None or _work(self.later[-1]) == own:
                seconds += stage.iterations * pace * _work(stage) / own
            else:
                share = (_work(stage) - own) / (_work(self.later[-1]) - own)
                seconds += stage.iterations * (pace + max(self.extra * share, 0.0))
        return seconds

    def _iteration_of(self, stage: Stage) -> float:
        """With the present policy, since episodes grow longer as it learns."""
        engine, theta, rule = self.engine, to_host(self.progress.theta), self.plan.recipe.step_rule
        trial = on_device(stage.basis.adopt(theta), engine.device)
        source = self.plan.source(stage, self.plan.sampling(stage, theta), engine, self.progress)
        least = math.inf
        for _ in range(2):
            start = time.perf_counter()
            to_host(update(trial, source(0, trial), 0, stage.basis, rule, engine)[0])
            least = min(least, time.perf_counter() - start)
        return least


def _work(stage: Stage) -> int:
    return stage.samples_per_iteration * stage.task.n
