"""The learner, from top to bottom. `train` is Algorithm 3, and a `StageRun` is Algorithm 1 on one stage."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from onlineco.compiler.engine import Engine, UncheckedFaults
from onlineco.compiler.faults import Outgrown
from onlineco.core import clock
from onlineco.core.devices import Array, copy_of, on_device, to_host
from onlineco.core.errors import UserError
from onlineco.learning import growth, starting
from onlineco.learning.horizon import VALUED
from onlineco.learning.limits import Keeper, Pacer
from onlineco.learning.measuring import Measurer, check_finite
from onlineco.learning.npg import averaged, update
from onlineco.learning.plan import Plan
from onlineco.learning.planner import on_cpu
from onlineco.learning.progress import Progress
from onlineco.learning.recipe import Step
from onlineco.learning.schedule import Stopping
from onlineco.policies.basis import Batch
from onlineco.policies.records import Row


class Update(NamedTuple):
    theta: Array  # θ_t, as it was before the step
    g: Array


def in_plain_loop(run: "StageRun") -> None:
    """Algorithm 1. Lightning's loop does the same, but takes longer to import than a fast run to train."""
    while run.schedule.goes_on:
        theta = copy_of(run.progress.theta)
        batch = run.draw(theta)
        run.progress.theta[:], g = run.updated(theta, batch)
        run.record(batch, Update(theta, g))


def train(
    plan: Plan,
    engine: Engine,
    progress: Progress,
    watchers: Sequence["Watcher"] = (),
    loop: Callable[["StageRun"], None] = in_plain_loop,
) -> "StageRun":
    """Algorithm 3, from `progress` on: each stage starts where the last has ended. Returns the final one."""
    if progress.theta is None and not progress.stage:
        started, progress.lanes_to_fill = clock.now(), engine.lanes_to_fill
        if plan.grows and not engine.lanes_to_fill:  # a smaller batch would save a GPU no time
            progress.sizes = growth.first_sizes(plan)
        progress.seconds[plan.stages[0].phase] += clock.now() - started
    while True:
        if (
            progress.theta is None
            and progress.stage == plan.taught_stage
            and not progress.standing.is_skipped
        ):
            progress = starting.started(plan.sized(progress.sizes), progress, on_cpu(plan.settings))
        sized = plan.sized(progress.sizes, progress.lanes_to_fill)
        if progress.teacher and plan.final.task.long_run and not plan.final.task.choices.amounts:
            sized = replace(sized, recipe=sized.recipe.after_a_rule().given(plan.settings.by_key))
        run = StageRun(sized, progress, engine, watchers)
        run.run(loop)
        if run.schedule.is_outgrown:
            run.tally()
            progress = growth.grown(plan, run.sampler, run.progress)
        elif run.stage is run.plan.final:
            run.keep(run.closing_row)
            return run
        else:
            progress = run.schedule.following()
            if progress.stage == len(plan.stages) - 1:  # within a phase, the next first row takes its place
                run.keep(run.closing_row)


class StageRun:
    """While its schedule goes on, a loop calls `draw`, updates θ in place, and calls `record`."""

    def __init__(self, plan: Plan, progress: Progress, engine: Engine, watchers: Sequence["Watcher"]) -> None:
        self.plan, self.engine, self.watchers = plan, engine, watchers
        self.settings, self.stage = plan.settings, plan.stages[progress.stage]
        self.clock, self.faults = clock.now(), UncheckedFaults()
        self.previous = None if progress.previous_theta is None else to_host(progress.previous_theta)
        if progress.theta is None:
            progress.theta = plan.first_theta(self.stage, self.previous)
        self._go_on_from(progress.with_arrays(lambda x: on_device(x, engine.device)))

    def _go_on_from(self, progress: Progress) -> None:
        self.progress, task = progress, self.stage.task
        self.played: Any = 0  # steps since the last tally; on a GPU, a sum that stays there
        self.sampler = self.plan.sampler(self.stage, self.engine, self.previous, progress.memory)
        self.measurer = Measurer(self.plan, self.stage, self.sampler)
        self.schedule = Stopping(self.plan, progress, self.engine)
        self.keeper = Keeper(task, self.sampler, progress, self.plan.budget) if task.limits else None
        self.pacer = Pacer(task, self.sampler) if task.per else None
        self._checked = progress.with_arrays(copy_of)

    def draw(self, theta: Array) -> Batch:
        if self.pacer:
            self.pacer.charge(theta, self.progress.iteration)
        with self.faults:
            return self.sampler(self.progress.iteration, theta)

    @property
    def step(self) -> Step:
        recipe = self.plan.recipe
        return recipe.step_with_a_value if self.progress.memory.horizon == VALUED else recipe.step

    def updated(self, theta: Array, batch: Batch, step: Step | None = None) -> tuple[Array, Array]:
        """θ_{t+1} and g_t."""
        return update(
            theta,
            batch,
            self.progress.age,
            self.stage.basis,
            self.plan.solver,
            step or self.step,
            self.engine,
        )

    def record(self, batch: Batch, step: Update) -> None:
        progress, iteration, phase = self.progress, self.progress.iteration, self.stage.phase
        if self.settings.npg.average:
            progress.average = averaged(progress.result, progress.theta, progress.age)
        is_due = iteration % self.plan.recipe.schedule.row_every == 0
        row = self.measurer.take(progress.diagnostics, iteration, progress.samples[phase], *step, is_due)
        progress.iteration += 1
        progress.samples[phase] += self.sampler.size.samples
        if batch.played is not None:
            self.played = self.played + batch.played
        if self.keeper:
            self.keeper.after_step(progress.theta, iteration)
        self.schedule.after_step()
        if row:
            self.tally()
            self.keep(row)
        for watcher in self.watchers:
            watcher.after_step(self, step, row)

    def run(self, loop: Callable[["StageRun"], None]) -> None:
        """Afterwards it has its `theta`, and a `closing_step` and a `closing_row` for that."""
        for watcher in self.watchers:
            watcher.begin(self)
        self._train(loop)
        for watcher in self.watchers:
            watcher.trained(self)
        theta, progress = self.schedule.kept(), self.progress.with_arrays(copy_of)
        if self.pacer:
            self.pacer.charge(theta, progress.iteration)
        if self.keeper and self.stage is self.plan.final:
            direction = functools.partial(self._direction, theta)
            theta = self.keeper.settled(theta, progress.iteration, direction, self.step, self.schedule.end)
        # That row stays out of the last checkpoint, so a longer run has just its own rows.
        g = 0 * theta
        if self.measurer.needs_directions:
            g = self._direction(theta, self.sampler(progress.iteration, theta), self.step)
        samples = progress.samples[self.stage.phase]
        row = self.measurer.take(progress.diagnostics, progress.iteration, samples, theta, g, True)
        assert row
        self.theta, self.closing_step, self.closing_row = theta, Update(theta, g), row
        for watcher in self.watchers:
            watcher.end(self)

    def keep(self, row: Row) -> None:
        self.progress.rows.append(row)
        self._checked.rows.append(row)
        for watcher in self.watchers:
            watcher.note(row)

    def tally(self) -> None:
        """Brings `progress` up to date, so that it can be shown or stored."""
        self.faults.check()
        progress, now = self.progress, clock.now()
        check_finite(progress.theta)
        progress.seconds[self.stage.phase] += now - self.clock
        progress.steps[self.stage.phase] += int(self.played)
        self.clock, self.played, self._checked = now, 0, progress.with_arrays(copy_of)

    def _direction(self, theta: Array, batch: Batch, step: Step) -> Array:
        return self.updated(theta, batch, step)[1]

    def _train(self, loop: Callable[["StageRun"], None]) -> None:
        """A GPU tells of a full list only at a tally. The iterations since the last are then done again."""
        try:
            try:
                if self.schedule.goes_on:
                    loop(self)
                self.tally()
            except Outgrown:
                raise
            except UserError:
                self.faults.check()  # such a fault would be the cause
                raise
        except Outgrown:
            self._go_on_from(self._checked)
            self._train(loop)


class Watcher:
    """Shows or stores a run. It changes nothing that the run computes."""

    def begin(self, run: "StageRun") -> None:
        pass

    def note(self, row: Row) -> None:
        """It belongs in metrics.csv."""

    def after_step(self, run: "StageRun", step: Update, row: Row | None) -> None:
        pass

    def trained(self, run: "StageRun") -> None:
        """The stage has taken its last step."""

    def end(self, run: "StageRun") -> None:
        """The stage has its `closing_row`."""
