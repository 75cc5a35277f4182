"""Trains one stage, and records it as it goes."""

import copy
import logging
import time
from collections.abc import Callable
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from onlineco.compiler.engine import Engine
from onlineco.learning.reach import CutSource
from onlineco.learning.update import averaged
from onlineco.models.basis import Batch
from onlineco.storage.records import Row
from onlineco.training.display import Display
from onlineco.training.folder import Record
from onlineco.training.forecast import FIRST_TIMED, Forecast
from onlineco.training.learner import Learner, Step
from onlineco.training.measuring import Measurer, check_finite
from onlineco.training.plan import Plan
from onlineco.training.progress import Progress
from onlineco.training.selection import Selector
from onlineco.training.signals import Interruptions

log = logging.getLogger(__name__)


class StageRun:
    """A loop asks for `next_batch`, lets the `learner` step, and calls `record`, while the run `goes_on`."""

    def __init__(
        self, plan: Plan, progress: Progress, engine: Engine, folder: Record, signals: Interruptions
    ) -> None:
        self.plan, self.progress, self.folder, self.signals = plan, progress, folder, signals
        self.settings, self.stage = plan.settings, plan.stages[progress.stage]
        self.clock = self.saved_at = time.perf_counter()
        self.deadline = self.clock + plan.seconds_for(self.stage, sum(progress.seconds.values()))
        self.played: Any = 0  # steps since the last checkpoint; on a GPU, a sum that stays there
        self.drawn_ahead: Batch | None = None

        previous = None if progress.previous_theta is None else progress.previous_theta.cpu().numpy()
        theta = (
            plan.first_theta(self.stage, previous) if progress.theta is None else progress.theta.cpu().numpy()
        )
        self.learner = Learner(self.stage.basis, engine, plan.step_rule, theta, progress.iteration)
        progress.thetas = [x.to(engine.device) for x in progress.thetas]
        progress.directions = [x.to(engine.device) for x in progress.directions]
        self.sampling = plan.sampling(self.stage, previous)
        self.iterations = 0 if progress.is_skipped else self.stage.iterations
        self.measurer = Measurer(self.settings, self.stage, engine, self.sampling)
        self.checks = plan.checks(self.stage) if self.iterations else None
        if self.checks:
            self.selector = Selector(self.stage, engine, self.settings.seed, self.checks)

    @cached_property
    def source(self) -> Callable[..., Batch]:
        return self.plan.source(self.stage, self.sampling, self.learner.engine, self.progress.reach)

    @property
    def result(self) -> Tensor:
        """What the stage would end with now, but for the selector."""
        return self.learner.theta if self.progress.average is None else self.progress.average

    @property
    def has_settled(self) -> bool:
        return self.checks is not None and self.progress.idle_checks >= self.checks.patience

    @property
    def goes_on(self) -> bool:
        has_more = self.learner.iteration < self.iterations and not self.has_settled
        return has_more and not self.progress.is_out_of_time

    def run(self, loop: Callable[["StageRun"], None], bar: bool) -> None:
        learner = self.learner
        reference = None if self.settings.quiet else self.measurer.reference_totals(self.measurer.episodes)
        forecast = Forecast(self.plan, self.stage, learner, self.progress)
        shown = None if reference is None else float(reference.mean())
        self.display = Display(self.plan, self.stage, forecast, shown, bar)
        with self.display:
            if self.goes_on:
                if self.checks and self.stage.is_optional and self.progress.leader is None:
                    self.selector.check(self.progress, learner.theta)  # it may beat all later ones
                loop(self)
            self.save()
            learner.theta.copy_(self._kept())
            self.closing_row = self._close()

    def next_batch(self) -> Batch:
        batch = self.drawn_ahead or self.source(self.learner.iteration, self.learner.theta)
        self.learner.engine.wait()
        return batch

    def record(self, batch: Batch, step: Step) -> None:
        learner, progress = self.learner, self.progress
        iteration = learner.iteration - 1
        if self.settings.npg.average:
            progress.average = averaged(self.result.to(learner.theta), learner.theta, iteration)
        if self.checks and learner.iteration % self.checks.every == 0:
            check_finite(self.result)
            self.selector.check(progress, self.result)
        if batch.played is not None:
            self.played = self.played + batch.played
        is_logged = iteration % self.settings.log.every == 0
        if row := self.measurer.take(progress, iteration, step.theta, step.g, is_logged):
            progress.rows.append(row)
            self.folder.log(row)
        if row or iteration <= FIRST_TIMED or iteration % max(1, min(100, self.stage.iterations // 50)) == 0:
            self._show(iteration, row, step.g)
        now = time.perf_counter()
        progress.is_out_of_time = now >= self.deadline
        if self.signals.pending or now - self.saved_at >= self.settings.checkpoint.seconds:
            self.save()
        if self.goes_on:  # other threads can start on it while Lightning turns the epoch
            self.drawn_ahead = self.source(learner.iteration, learner.theta, wait=False)

    def save(self) -> None:
        check_finite(self.learner.theta)  # or it would replace a sound checkpoint
        progress, now = self.progress, time.perf_counter()
        progress.iteration, progress.theta = self.learner.iteration, self.learner.theta.clone()
        if isinstance(source := vars(self).get("source"), CutSource):
            progress.reach = source.reach
        progress.seconds[self.stage.phase] += now - self.clock
        progress.steps[self.stage.phase] += int(self.played)
        self.clock, self.saved_at, self.played = now, now, 0
        interrupted = bool(self.signals.pending)
        self.folder.save(progress)
        if interrupted:
            log.warning(self.folder.on_interruption(f"{self.stage.phase} iteration {progress.iteration}"))
            self.signals.deliver()

    def keep_closing_row(self) -> None:
        """At the end of a phase. Within one, the next stage's first row has the same number of samples."""
        self.progress.rows.append(self.closing_row)
        self.folder.log(self.closing_row)

    def _kept(self) -> Tensor:
        """A last check stays out of the checkpoint, so that a longer run would check as if never cut."""
        if not self.checks or self.progress.best is None or self.stage is not self.plan.final:
            return self.result
        closing = copy.copy(self.progress)
        if self.learner.iteration % self.checks.every:
            self.selector.check(closing, self.result)
        assert closing.best is not None
        return closing.best

    def _show(self, iteration: int, row: Row | None, g: Tensor) -> None:
        # A curriculum's sampler can lead to rewards long before the learner earns any by itself.
        is_led = self.stage is self.plan.final and self.settings.sampler.states == "curriculum"
        self.display.show(iteration, row, sampler_rewarded=bool(row and is_led and g.any()))

    def _close(self) -> Row:
        """The row for θ_T. It stays out of the last checkpoint, so a longer run has just its own rows."""
        learner = self.learner
        g = torch.zeros_like(learner.theta)
        if self.measurer.needs_directions:  # a batch that was drawn ahead had the last θ
            _, g = learner.update(learner.theta, self.source(learner.iteration, learner.theta))
        row = self.measurer.take(copy.copy(self.progress), learner.iteration, learner.theta, g, log=True)
        assert row
        self.display.end_at(learner.iteration, self.progress.is_out_of_time)
        self._show(learner.iteration, row, g)
        return row


def in_plain_loop(run: StageRun) -> None:
    """Lightning takes longer to import than the fast recipe takes to train."""
    while run.goes_on:
        batch = run.next_batch()
        run.record(batch, run.learner.step(batch))
