"""Algorithm 1 on one stage."""

import time
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from onlineco.compiler.engine import Engine
from onlineco.core.devices import Array, copy_of, on_device, to_host
from onlineco.learning.reach import CutSource
from onlineco.learning.twins import TwinSource
from onlineco.learning.update import averaged, update
from onlineco.models.batch import Batch
from onlineco.storage.records import Row
from onlineco.training.limits import Keeper
from onlineco.training.measuring import Measurer, check_finite
from onlineco.training.plan import Plan
from onlineco.training.progress import Progress
from onlineco.training.stopping import Stopping


class Step(NamedTuple):
    theta: Array  # θ_t, as it was before the step
    g: Array


class Watcher:
    """Shows or stores a run. It changes nothing that the run computes."""

    def begin(self, run: "StageRun") -> None:
        pass

    def note(self, row: Row) -> None:
        """It belongs in metrics.csv."""

    def after_step(self, run: "StageRun", step: Step, row: Row | None) -> None:
        pass

    def trained(self, run: "StageRun") -> None:
        """The stage has taken its last step."""

    def end(self, run: "StageRun") -> None:
        """The stage has its `closing_row`."""


class StageRun:
    """While it `goes_on`, a loop calls `draw`, `step` and `record`.

    `progress.theta` changes in place, so that a LightningModule can hold it as its layer.
    """

    def __init__(self, plan: Plan, progress: Progress, engine: Engine, watchers: Sequence[Watcher]) -> None:
        self.plan, self.engine, self.watchers = plan, engine, watchers
        self.settings, self.stage = plan.settings, plan.stages[progress.stage]
        self.clock = time.perf_counter()
        self.played: Any = 0  # steps since the last tally; on a GPU, a sum that stays there

        previous = None if progress.previous_theta is None else to_host(progress.previous_theta)
        if progress.theta is None:
            progress.theta = plan.first_theta(self.stage, previous)
        self.progress = progress.with_arrays(lambda x: on_device(x, engine.device))
        self.sampling = plan.sampling(self.stage, previous)
        self.measurer = Measurer(self.settings, self.stage, engine, self.sampling)
        self.stopping = Stopping(plan, self.progress, engine)
        self.keeper = (
            Keeper(self.stage, self.sampling, self.progress, engine) if self.stage.task.limits else None
        )

    @cached_property
    def source(self) -> Callable[..., Batch]:
        return self.plan.source(self.stage, self.sampling, self.engine, self.progress)

    @property
    def goes_on(self) -> bool:
        return self.stopping.goes_on

    def run(self, loop: Callable[["StageRun"], None]) -> None:
        """Afterwards it has its `theta`, and a `closing_step` and a `closing_row` for that."""
        for watcher in self.watchers:
            watcher.begin(self)
        if self.goes_on:
            loop(self)
        self.tally()
        for watcher in self.watchers:
            watcher.trained(self)
        self.theta = self.stopping.kept()
        if self.keeper and self.stage is self.plan.final:
            self.theta = self._within_limits(self.keeper, self.theta)
        # That row stays out of the last checkpoint, so a longer run has just its own rows.
        g = 0 * self.theta
        if self.measurer.needs_directions:
            _, g = self._updated(self.theta, self.source(self.progress.iteration, self.theta))
        row = self.measurer.take(
            self.progress.with_arrays(copy_of), self.progress.iteration, self.theta, g, True
        )
        assert row
        self.closing_step, self.closing_row = Step(self.theta, g), row
        for watcher in self.watchers:
            watcher.end(self)

    def draw(self) -> Batch:
        return self.source(self.progress.iteration, self.progress.theta)

    def step(self, batch: Batch) -> Step:
        before = copy_of(self.progress.theta)
        self.progress.theta[:], g = self._updated(before, batch)
        self.progress.iteration += 1
        return Step(before, g)

    def record(self, batch: Batch, step: Step) -> None:
        progress, iteration = self.progress, self.progress.iteration - 1
        if self.settings.npg.average:
            progress.average = averaged(progress.result, progress.theta, iteration - progress.since)
        if batch.played is not None:
            self.played = self.played + batch.played
        if row := self.measurer.take(progress, iteration, *step, iteration % self.settings.log.every == 0):
            self.keep(row)
        if self.keeper:
            self.keeper.after_step()
        self.stopping.after_step()
        for watcher in self.watchers:
            watcher.after_step(self, step, row)

    def keep(self, row: Row) -> None:
        self.progress.rows.append(row)
        for watcher in self.watchers:
            watcher.note(row)

    def tally(self) -> None:
        """Brings `progress` up to date."""
        progress, now = self.progress, time.perf_counter()
        check_finite(progress.theta)
        if isinstance(source := vars(self).get("source"), CutSource | TwinSource):
            progress.reach, progress.memory = source.reach, source.memory
        progress.seconds[self.stage.phase] += now - self.clock
        progress.steps[self.stage.phase] += int(self.played)
        self.clock, self.played = now, 0

    def _within_limits(self, keeper: Keeper, theta: Array) -> Array:
        return keeper.settled(
            theta,
            lambda number: self.source(self.progress.iteration + number, theta),
            lambda batch: self._updated(theta, batch)[1],
            self.stopping.end,
        )

    def _updated(self, theta: Array, batch: Batch) -> tuple[Array, Array]:
        rule, batch = self.plan.recipe.step_rule, self.keeper.paced(batch) if self.keeper else batch
        age = self.progress.iteration - self.progress.since
        return update(theta, batch, age, self.stage.basis, rule, self.engine)


def in_plain_loop(run: StageRun) -> None:
    """Lightning takes longer to import than the fast recipe takes to train."""
    while run.goes_on:
        batch = run.draw()
        run.record(batch, run.step(batch))
