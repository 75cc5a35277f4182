"""Trains one stage, and records it as it goes."""

import copy
import logging
import tempfile
import time
import warnings
from functools import cached_property
from typing import Any

import lightning
import torch
from lightning.pytorch.plugins.environments import LightningEnvironment
from torch import Tensor

from onlineco.compiler.engine import Engine
from onlineco.learning.programs import Sampling
from onlineco.learning.reach import CutSource
from onlineco.learning.solvers import SOLVERS, Solver
from onlineco.learning.update import StepRule, averaged, update
from onlineco.storage.records import Row
from onlineco.training.display import FIRST_TIMED, Display
from onlineco.training.folder import RunFolder
from onlineco.training.measuring import Measurer, check_finite
from onlineco.training.module import NaturalPolicyGradient, Rollouts
from onlineco.training.plan import Plan
from onlineco.training.progress import Progress
from onlineco.training.selection import Selector
from onlineco.training.signals import Interruptions

log = logging.getLogger(__name__)
logging.getLogger("lightning.pytorch").setLevel(logging.WARNING)


class StageRun(lightning.Callback):
    """Lightning's own logger, bar and checkpoints each cost more per epoch than a secretary iteration."""

    def __init__(
        self, plan: Plan, progress: Progress, engine: Engine, folder: RunFolder, signals: Interruptions
    ) -> None:
        self.plan, self.progress, self.folder, self.signals = plan, progress, folder, signals
        self.settings, self.stage = plan.settings, plan.stages[progress.stage]
        self.clock = self.saved_at = time.perf_counter()
        self.cut: CutSource | None = None
        self.played: Any = 0  # steps since the last checkpoint; on a GPU, a sum that stays there

        previous = None if progress.previous_theta is None else progress.previous_theta.cpu().numpy()
        theta = (
            plan.first_theta(self.stage, previous) if progress.theta is None else progress.theta.cpu().numpy()
        )
        sampling = plan.sampling(self.stage, previous)
        npg, solver = self.settings.npg, plan.components.solver
        rule = StepRule(
            SOLVERS[solver] if isinstance(solver, str) else Solver(solver),
            npg.lr,
            npg.radius,
            npg.damping,
            npg.half_life,
        )
        self.module = NaturalPolicyGradient(self.stage.basis, engine, rule, theta, progress.iteration)
        progress.thetas, progress.directions = (
            [x.to(engine.device) for x in each] for each in (progress.thetas, progress.directions)
        )
        self.sampling, self.iterations = sampling, 0 if progress.is_skipped else self.stage.iterations
        self.measurer = Measurer(self.settings, self.stage, engine, sampling)
        self.check_every = (
            self.settings.iterations.check_every if self.stage is plan.final and self.iterations else None
        )
        if self.check_every:
            self.selector = Selector(self.stage, engine, self.settings.seed, self.check_every)

    @cached_property
    def rollouts(self) -> Rollouts:
        engine, estimator = self.module.engine, self.plan.components.estimator

        def source_of(program: Sampling) -> Any:
            return estimator.source(engine, program, self.stage.batch_size)

        if not self.sampling.cuts_branches:
            return Rollouts(source_of(self.sampling), self.module)
        self.cut = CutSource(engine, self.sampling, source_of, self.progress.reach)
        return Rollouts(self.cut, self.module)

    @property
    def result(self) -> Tensor:
        """What the stage would end with now, but for the selector."""
        return self.module.theta if self.progress.average is None else self.progress.average

    @property
    def has_settled(self) -> bool:
        return self.progress.idle_checks >= self.settings.iterations.patience

    def run(self, bar: bool) -> None:
        module, stage, device = self.module, self.stage, self.module.engine.device
        reference = self.measurer.reference_value(self.measurer.episodes)
        self.display = Display(self.plan, stage, module.iteration, reference and reference.value, bar)
        with self.display, warnings.catch_warnings(), tempfile.TemporaryDirectory() as empty:
            warnings.filterwarnings("ignore", module="lightning")  # about optimisers, workers and GPUs
            if module.iteration < self.iterations and not self.has_settled:
                if self.check_every and stage.is_optional and self.progress.leader is None:
                    self.selector.check(self.progress, module.theta.to(device))  # it may beat all later ones
                lightning.Trainer(
                    accelerator=device.type,
                    devices=1,
                    max_epochs=self.iterations - module.iteration,
                    barebones=True,
                    default_root_dir=empty,  # under Slurm, it loads any checkpoint that it finds there
                    callbacks=[self],
                    plugins=[LightningEnvironment()],  # or it would take over a Slurm job's signals
                ).fit(module, datamodule=self.rollouts)
            module.to(device)
            self.save()
            module.theta.copy_(self._kept())
            self.closing_row = self._close()

    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        self.signals.arm()  # Lightning has just installed a SIGTERM handler that exits with 0

    def on_train_batch_end(
        self, trainer: Any, pl_module: Any, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        iteration = self.module.iteration - 1
        if self.settings.npg.average:
            self.progress.average = averaged(self.result.to(self.module.theta), self.module.theta, iteration)
        if self.check_every and self.module.iteration % self.check_every == 0:
            check_finite(self.result)
            self.selector.check(self.progress, self.result)
            trainer.should_stop = self.has_settled
        if batch.played is not None:
            self.played = self.played + batch.played
        is_logged = iteration % self.settings.log.every == 0
        if row := self.measurer.take(self.progress, iteration, outputs["theta"], outputs["g"], is_logged):
            self.progress.rows.append(row)
            self.folder.log(row)
        if row or iteration <= FIRST_TIMED or iteration % max(1, min(100, self.stage.iterations // 50)) == 0:
            self._show(iteration, row, outputs["g"])
        if self.signals.pending or time.perf_counter() - self.saved_at >= self.settings.checkpoint.seconds:
            self.save()
        if self.module.iteration < self.iterations and not self.has_settled:
            self.rollouts.draw_ahead()

    def save(self) -> None:
        check_finite(self.module.theta)  # or it would replace a sound checkpoint
        progress, now = self.progress, time.perf_counter()
        progress.iteration, progress.theta = self.module.iteration, self.module.theta.clone()
        progress.reach = self.cut.reach if self.cut else progress.reach
        progress.seconds[self.stage.phase] += now - self.clock
        progress.steps[self.stage.phase] += int(self.played)
        self.clock, self.saved_at, self.played = now, now, 0
        interrupted = bool(self.signals.pending)
        self.folder.save(progress)
        if interrupted:
            log.warning(
                f"Interrupted, and saved at {self.stage.phase} iteration {progress.iteration}. "
                f"To continue, repeat the command with the same folder: {self.folder.path}"
            )
            self.signals.deliver()

    def _kept(self) -> Tensor:
        """A last check stays out of the checkpoint, so that a longer run would check as if never cut."""
        if not self.check_every or self.progress.best is None:
            return self.result
        closing = copy.copy(self.progress)
        if self.module.iteration % self.check_every:
            self.selector.check(closing, self.result)
        assert closing.best is not None
        return closing.best

    def _show(self, iteration: int, row: Row | None, g: Tensor) -> None:
        # A curriculum's sampler can lead to rewards long before the learner earns any by itself.
        is_led = self.stage is self.plan.final and self.settings.sampler.states == "curriculum"
        self.display.show(iteration, row, sampler_rewarded=bool(row and is_led and g.any()))

    def _close(self) -> Row:
        """The row for θ_T. It stays out of the last checkpoint, so a longer run has just its own rows."""
        module, stage = self.module, self.stage
        g = torch.zeros_like(module.theta)
        if self.measurer.needs_directions:
            batch = self.rollouts.source(module.iteration, module.theta)  # one drawn ahead had the last θ
            _, g = update(module.theta, batch, module.iteration, stage.basis, module.rule, module.engine)
        row = self.measurer.take(copy.copy(self.progress), module.iteration, module.theta, g, log=True)
        assert row
        self.display.end_at(module.iteration)
        self._show(module.iteration, row, g)
        return row

    def keep_closing_row(self) -> None:
        """At the end of a phase. Within one, the next stage's first row has the same number of samples."""
        self.progress.rows.append(self.closing_row)
        self.folder.log(self.closing_row)
