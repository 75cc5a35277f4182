"""Algorithm 1 on one stage."""

import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from onlineco.compiler.engine import Engine
from onlineco.compiler.faults import Outgrown
from onlineco.compiler.named import UncheckedFaults
from onlineco.core.devices import Array, copy_of, on_device, to_host
from onlineco.core.errors import UserError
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
    """While it `goes_on`, a loop calls `draw`, updates θ in place, and calls `record`."""

    def __init__(self, plan: Plan, progress: Progress, engine: Engine, watchers: Sequence[Watcher]) -> None:
        self.plan, self.engine, self.watchers = plan, engine, watchers
        self.settings, self.stage = plan.settings, plan.stages[progress.stage]
        self.clock, self.faults = time.perf_counter(), UncheckedFaults()

        previous = None if progress.previous_theta is None else to_host(progress.previous_theta)
        if progress.theta is None:
            progress.theta = plan.first_theta(self.stage, previous)
        self.sampling = plan.sampling(self.stage, previous)
        self.measurer = Measurer(self.settings, self.stage, engine, self.sampling)
        self._go_on_from(progress.with_arrays(lambda x: on_device(x, engine.device)))

    def _go_on_from(self, progress: Progress) -> None:
        self.progress = progress
        self.played: Any = 0  # steps since the last tally; on a GPU, a sum that stays there
        self.stopping = Stopping(self.plan, progress, self.engine)
        self.keeper = (
            Keeper(self.stage, self.sampling, progress, self.engine) if self.stage.task.limits else None
        )
        self._source: Any = None
        self._checked = progress.with_arrays(copy_of)

    @property
    def source(self) -> Callable[..., Batch]:
        self._source = self._source or self.plan.source(self.stage, self.sampling, self.engine, self.progress)
        return self._source

    @property
    def goes_on(self) -> bool:
        return self.stopping.goes_on

    def run(self, loop: Callable[["StageRun"], None]) -> None:
        """Afterwards it has its `theta`, and a `closing_step` and a `closing_row` for that."""
        for watcher in self.watchers:
            watcher.begin(self)
        self._train(loop)
        for watcher in self.watchers:
            watcher.trained(self)
        self.theta = self.stopping.kept()
        if self.keeper and self.stage is self.plan.final:
            self.theta = self._within_limits(self.keeper, self.theta)
        # That row stays out of the last checkpoint, so a longer run has just its own rows.
        g = 0 * self.theta
        if self.measurer.needs_directions:
            _, g = self.updated(self.theta, self.source(self.progress.iteration, self.theta))
        row = self.measurer.take(
            self.progress.with_arrays(copy_of), self.progress.iteration, self.theta, g, True
        )
        assert row
        self.closing_step, self.closing_row = Step(self.theta, g), row
        for watcher in self.watchers:
            watcher.end(self)

    def _train(self, loop: Callable[["StageRun"], None]) -> None:
        """A GPU tells of a full list only at a tally. The iterations since the last are then done again."""
        try:
            try:
                if self.goes_on:
                    loop(self)
                self.tally()
            except UserError:
                self.faults.check()  # such a fault would be the cause
                raise
        except Outgrown:
            self._go_on_from(self._checked)
            self._train(loop)

    def draw(self, theta: Array) -> Batch:
        with self.faults:
            return self.source(self.progress.iteration, theta)

    def updated(self, theta: Array, batch: Batch) -> tuple[Array, Array]:
        """θ_{t+1} and g_t."""
        rule, batch = self.plan.recipe.step_rule, self.keeper.paced(batch) if self.keeper else batch
        age = self.progress.iteration - self.progress.since
        return update(theta, batch, age, self.stage.basis, rule, self.engine)

    def record(self, batch: Batch, step: Step) -> None:
        progress, iteration = self.progress, self.progress.iteration
        progress.iteration += 1
        if self.settings.npg.average:
            progress.average = averaged(progress.result, progress.theta, iteration - progress.since)
        if batch.played is not None:
            self.played = self.played + batch.played
        row = self.measurer.take(progress, iteration, *step, iteration % self.settings.log.every == 0)
        if self.keeper:
            self.keeper.after_step()
        self.stopping.after_step()
        if row:
            self.tally()
            self.keep(row)
        for watcher in self.watchers:
            watcher.after_step(self, step, row)

    def keep(self, row: Row) -> None:
        self.progress.rows.append(row)
        for watcher in self.watchers:
            watcher.note(row)

    def tally(self) -> None:
        """Brings `progress` up to date, so that it can be shown or stored."""
        self.faults.check()
        progress, now = self.progress, time.perf_counter()
        check_finite(progress.theta)
        if isinstance(self._source, CutSource | TwinSource):
            progress.reach, progress.memory = self._source.reach, self._source.memory
        progress.seconds[self.stage.phase] += now - self.clock
        progress.steps[self.stage.phase] += int(self.played)
        self.clock, self.played, self._checked = now, 0, progress.with_arrays(copy_of)

    def _within_limits(self, keeper: Keeper, theta: Array) -> Array:
        return keeper.settled(
            theta,
            lambda number: self.source(self.progress.iteration + number, theta),
            lambda batch: self.updated(theta, batch)[1],
            self.stopping.end,
        )


def in_plain_loop(run: StageRun) -> None:
    """Lightning takes longer to import than the fast recipe takes to train."""
    while run.goes_on:
        theta = copy_of(run.progress.theta)
        batch = run.draw(theta)
        run.progress.theta[:], g = run.updated(theta, batch)
        run.record(batch, Step(theta, g))
