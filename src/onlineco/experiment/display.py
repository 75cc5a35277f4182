"""What the user sees while a stage trains: a progress bar, or plain lines without a terminal."""

import collections
import logging
import sys
from datetime import timedelta

import numpy as np
from tqdm import tqdm

from onlineco.core import clock
from onlineco.learning.learner import StageRun, Update, Watcher
from onlineco.learning.plan import Plan, Stage
from onlineco.policies.records import Row
from onlineco.report.terminal import number

log = logging.getLogger(__name__)

_PLAIN_LINES = 10
_FIRST_TIMED, _TIMED = 5, 50  # iterations
_PATIENCE = 500  # iterations without reward


class Display(Watcher):
    def __init__(self, has_bar: bool) -> None:
        is_watched = sys.stdout.isatty() or type(sys.stdout).__module__.startswith("ipykernel")
        self.has_bar = has_bar and is_watched

    def begin(self, run: StageRun) -> None:
        stage, done, self.is_quiet = run.stage, run.progress.iteration, run.settings.quiet
        self.is_quiet |= bool(run.plan.exact)
        self.stage, self.total, self.samples = stage, stage.iterations, run.sampler.size.samples
        self.deadline = run.schedule.deadline
        self.times: collections.deque[float] = collections.deque(maxlen=_TIMED)
        self.reference = None if self.is_quiet else run.measurer.reference_value()
        self.title, self.status = f"{stage.phase} (n = {stage.task.n})", ""
        self.advice, self.next_line = _advice(run.plan, stage), done + _FIRST_TIMED
        self.may_stop = run.schedule.every is not None
        # A curriculum's sampler can lead to rewards long before the learner earns any by itself.
        self.is_led = stage is run.plan.final and run.settings.sampler.states == "curriculum"
        self.last_reward: int | None = done  # None once the user is warned
        self.bar = tqdm(
            desc=self.title,
            total=stage.iterations,
            initial=done,
            file=sys.stdout,
            bar_format="{desc} {bar:20} {n_fmt}/{total_fmt}{postfix}",
            disable=self.is_quiet or not self.has_bar,
        )

    def after_step(self, run: StageRun, step: Update, row: Row | None) -> None:
        done = run.progress.iteration - 1
        self.times.append(clock.now())
        if row or done <= _FIRST_TIMED or done % max(1, min(100, self.total // 50)) == 0:
            self._show(done, step, row)

    def end(self, run: StageRun) -> None:
        if (done := run.progress.iteration) < self.total:
            self.total = self.bar.total = done
            reason = "out of time" if run.progress.standing.is_out_of_time else "no further gain"
            reason = "ready to grow" if run.schedule.is_outgrown else reason
            self.title += f", {reason} at" if done else ", not trained at this size"
        self._show(done, run.closing_step, run.closing_row)
        self.bar.close()

    def _show(self, done: int, step: Update, row: Row | None) -> None:
        if row:
            # The first row is of a policy that has yet to train, and a blurred target's reward is no chance.
            if (done or not self.total) and not getattr(self.stage.task.problem, "blur", 0):
                self.status = f"reward {number(row['reward'])}" + f"  reference {number(self.reference)}" * (
                    self.reference is not None
                )
            self._watch_reward(done, row["reward"], self.is_led and bool(step.g.any()))
        if self.is_quiet:
            return
        status = self.status
        if len(self.times) > 1 and done < self.total:  # the median leaves out compiling and trials
            each = float(np.median(np.diff(self.times)))
            seconds = min(each * (self.total - done), max(self.deadline - self.times[-1], 0))
            left = timedelta(seconds=round(seconds))
            status += f"  up to {left} left" if self.may_stop else f"  {left} left"
        if not self.bar.disable:
            self.bar.set_postfix_str(status, refresh=False)
            self.bar.update(done - self.bar.n)
        elif done >= self.next_line or (row and done == self.total):
            self.next_line = done + max(self.total // _PLAIN_LINES, _PATIENCE)
            log.info(f"{self.title}  {done}/{self.total}  {status}")

    def _watch_reward(self, done: int, reward: float, sampler_rewarded: bool) -> None:
        stage = self.stage
        if self.last_reward is None:
            return
        if sampler_rewarded or abs(reward) * self.samples >= stage.task.reward_scale:
            self.last_reward = done
        elif done - self.last_reward >= max(min(_PATIENCE, stage.iterations), 50):
            log.warning(
                f"Warning: for {done - self.last_reward} iterations the policy has earned next to no reward, "
                f"so there is little to learn from. Check that the goal can be reached, "
                f"and try {self.advice}."
            )
            self.last_reward = None


def _advice(plan: Plan, stage: Stage) -> str:
    """What to change if this stage sees no reward."""
    if not plan.settings.sampler.uses_curriculum:
        return "mode=curl, which adds a warm-up"
    if plan.settings.curriculum.kind == "auto":
        return "a larger iterations.warmup, or curriculum=single_step with an easy warmup.*"
    warmup = "an easier warmup.*" if stage.phase == "warmup" else "a warmup.* more like the target"
    return f"{warmup}, curriculum=auto or +recipe=fast"
