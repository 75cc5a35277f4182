"""Trains one stage, and records it as it goes."""

import copy
import logging
import tempfile
import time
import warnings
from typing import Any

import lightning
from lightning.pytorch.plugins.environments import LightningEnvironment
from torch import Tensor

from onlineco.compiler.engine import Engine
from onlineco.learning.solvers import SOLVERS
from onlineco.learning.update import StepRule, averaged, update
from onlineco.storage.records import Row
from onlineco.training.display import Display
from onlineco.training.folder import RunFolder
from onlineco.training.measuring import Measurer, check_finite
from onlineco.training.module import NaturalPolicyGradient, Rollouts
from onlineco.training.plan import Plan
from onlineco.training.progress import Progress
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
        self.played: Any = 0  # steps since the last checkpoint; on a GPU, a sum that stays there

        previous = None if progress.previous_theta is None else progress.previous_theta.cpu().numpy()
        theta = (
            plan.first_theta(self.stage, previous) if progress.theta is None else progress.theta.cpu().numpy()
        )
        sampling = plan.sampling(self.stage, previous)
        npg, solver = self.settings.npg, plan.parts.solver
        rule = StepRule(
            SOLVERS[solver] if isinstance(solver, str) else solver,
            npg.lr,
            npg.radius,
            npg.damping,
            npg.half_life,
        )
        self.module = NaturalPolicyGradient(self.stage.basis, engine, rule, theta, progress.iteration)
        progress.thetas, progress.directions = (
            [x.to(engine.device) for x in each] for each in (progress.thetas, progress.directions)
        )
        self.rollouts = Rollouts(
            plan.parts.estimator.source(engine, sampling, self.stage.batch_size), self.module
        )
        self.measurer = Measurer(self.settings, self.stage, engine, sampling)

    def run(self, bar: bool) -> None:
        module, stage, device = self.module, self.stage, self.module.engine.device
        reference = self.measurer.reference_value(self.settings.log.episodes)
        self.display = Display(stage, module.iteration, reference and reference.value, bar, self._advice())
        with self.display, warnings.catch_warnings(), tempfile.TemporaryDirectory() as empty:
            warnings.filterwarnings("ignore", module="lightning")  # about optimisers, workers and GPUs
            if module.iteration < stage.iterations:
                lightning.Trainer(
                    accelerator=device.type,
                    devices=1,
                    max_epochs=stage.iterations - module.iteration,
                    barebones=True,
                    default_root_dir=empty,  # under Slurm, it loads any checkpoint that it finds there
                    callbacks=[self],
                    plugins=[LightningEnvironment()],  # or it would take over a Slurm job's signals
                ).fit(module, datamodule=self.rollouts)
            module.to(device)
            self.save()
            if self.progress.average is not None:
                module.theta.copy_(self.progress.average)
            self.closing_row = self._close()

    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        self.signals.arm()  # Lightning has just installed a SIGTERM handler that exits with 0

    def on_train_batch_end(
        self, trainer: Any, pl_module: Any, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        iteration = self.module.iteration - 1
        if self.settings.npg.average:
            so_far = self.module.theta if self.progress.average is None else self.progress.average
            self.progress.average = averaged(so_far.to(self.module.theta), self.module.theta, iteration)
        if batch.played is not None:
            self.played = self.played + batch.played
        is_logged = iteration % self.settings.log.every == 0
        if row := self.measurer.take(self.progress, iteration, outputs["theta"], outputs["g"], is_logged):
            self.progress.rows.append(row)
            self.folder.log(row)
        if row or iteration % max(1, min(100, self.stage.iterations // 50)) == 0:
            self._show(iteration, row, outputs["g"])
        if self.signals.pending or time.perf_counter() - self.saved_at >= self.settings.checkpoint.seconds:
            self.save()
        self.rollouts.draw_ahead()

    def save(self) -> None:
        check_finite(self.module.theta)  # or it would replace a sound checkpoint
        progress, now = self.progress, time.perf_counter()
        progress.iteration, progress.theta = self.module.iteration, self.module.theta.clone()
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

    def _advice(self) -> str:
        """What to change if this stage sees no reward."""
        if not self.settings.sampler.uses_curriculum:
            return "mode=curl, which adds a warm-up"
        if self.settings.curriculum.kind == "auto":
            return "a larger iterations.warmup, or curriculum=single_step with an easy warmup.*"
        warmup = "an easier warmup.*" if self.stage.phase == "warmup" else "a warmup.* more like the target"
        return f"{warmup}, curriculum=auto or +recipe=fast"

    def _show(self, iteration: int, row: Row | None, g: Tensor) -> None:
        # A curriculum's sampler can lead to rewards long before the learner earns any by itself.
        is_led = self.stage is self.plan.final and self.settings.sampler.states == "curriculum"
        self.display.show(iteration, row, sampler_rewarded=bool(row and is_led and g.any()))

    def _close(self) -> Row:
        """The row for θ_T. It stays out of the last checkpoint, so a longer run has just its own rows."""
        module, stage = self.module, self.stage
        _, g = update(
            module.theta, next(iter(self.rollouts)), module.iteration, stage.basis, module.rule, module.engine
        )
        row = self.measurer.take(copy.copy(self.progress), stage.iterations, module.theta, g, log=True)
        assert row
        self._show(stage.iterations, row, g)
        # Within the warm-up, the next stage's first row has the same number of samples.
        following = self.plan.stages[self.progress.stage + 1 :]
        if not following or following[0].phase != stage.phase:
            self.progress.rows.append(row)
            self.folder.log(row)
        return row
