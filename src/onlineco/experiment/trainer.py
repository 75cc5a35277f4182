"""A whole run, in memory: each stage in turn, and then the summary."""

import logging
import platform
from collections.abc import Callable, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

from threadpoolctl import threadpool_limits

from onlineco.compiler.engine import Engine
from onlineco.compiler.numba_engine import free_cores
from onlineco.core.errors import validated
from onlineco.evaluation import ceiling
from onlineco.evaluation.lineup import LEARNED, Lineup
from onlineco.evaluation.playable import in_python_if_need_be
from onlineco.evaluation.scoring import on_table
from onlineco.experiment.closing import closings
from onlineco.experiment.display import Display
from onlineco.experiment.opening import understood
from onlineco.experiment.verdict import verdict_on
from onlineco.experiment.warnings import idle_settings
from onlineco.learning.learner import StageRun, Watcher, in_plain_loop, train
from onlineco.learning.plan import Plan
from onlineco.learning.planner import engine_for, make_plan
from onlineco.learning.progress import Progress
from onlineco.learning.settings import Job, Settings
from onlineco.policies import records
from onlineco.policies.saved import SavedPolicy
from onlineco.report import terminal
from onlineco.report.terminal import logging_to_console

log = logging.getLogger(__name__)


class Result(NamedTuple):
    policy: SavedPolicy
    summary: dict[str, Any]  # as summary.json is read
    history: list[records.Row]  # as metrics.csv is read


def run(job: Job) -> Result:
    """It writes no file."""
    settings = validated(Settings, job.config)

    def attempt(obstacle: str | None) -> Result:
        plan, engine = prepared(job._replace(obstacle=obstacle), settings, is_new=True)
        return summed_up(trained(plan, engine, Progress(), [Display(has_bar=True)]))

    with logging_to_console("", settings.quiet):
        result = in_python_if_need_be(attempt)
        announce(result.summary, is_brief=settings.quiet)
    return result


def prepared(job: Job, settings: Settings, is_new: bool) -> tuple[Plan, Engine]:
    plan = make_plan(job, settings)
    engine = engine_for(plan)
    warnings = idle_settings(plan, job.typed, engine.name, is_new)
    for line in (*plan.notes, *(f"Warning: {warning}" for warning in warnings)):
        log.warning(line)
    return plan, engine


def trained(
    plan: Plan,
    engine: Engine,
    progress: Progress,
    watchers: Sequence[Watcher] = (),
    loop: Callable[[StageRun], None] = in_plain_loop,
    place: str = "",
) -> StageRun:
    """Says what it is about to do, and trains from `progress` on. Returns the final stage's run."""
    settings = plan.settings
    former, progress.engine = progress.engine, f"{engine.name} on {engine.device}"
    log.info(
        f"{settings.name} is solved exactly, so it needs no training{place}."
        if plan.exact
        else f"{settings.name}, mode {settings.mode}, seed {settings.seed}: "
        f"engine {progress.engine}, {plan.final.basis.size} features{place}"
    )
    for line in understood(plan):
        log.info(line)
    if former not in (None, progress.engine):
        log.warning(f"Warning: until now this run used engine {former}, which rounds differently.")
    if settings.sampler.uses_curriculum and settings.curriculum.kind == "random_threshold":
        log.info(f"The sampler skips {plan.sampler_skip()} candidates.")
    if progress.theta is not None:
        log.info(f"Continuing from {plan.stages[progress.stage].phase} iteration {progress.iteration}.")
    # Threaded linear algebra rounds differently, and would crowd the shards.
    for_tensors = (settings.threads or free_cores()) if engine.name == "torch" else 1
    with threadpool_limits({"blas": 1, "openmp": for_tensors}):
        return train(plan, engine, progress, watchers, loop)


def summed_up(last: StageRun) -> Result:
    plan, settings, task, (learned, closing) = last.plan, last.settings, last.stage.task, closings(last)
    saved, value, reference, top = closing.policy, closing.value, closing.reference, ceiling.ceiling_of(task)
    estimates = {"the learned policy": value} | ({"the reference rule": reference} if reference else {})
    held_out = None
    if plan.held_out and len(plan.held_out.rows.values):
        held_out = on_table(Lineup({LEARNED: saved}, saved.aim), task, plan.held_out).as_json()
    summary: dict[str, Any] = {
        "experiment": str(settings.name),
        "mode": settings.mode,
        "seed": settings.seed,
        "engine": last.engine.name,
        "device": last.engine.device,
        "measure": settings.aim.measure(task),
        "source": saved.source,
        "learned_value": None if saved.table else learned.value.value,
        "value": value.value,
        "value_stderr": value.stderr,
        "measures": closing.measures,
        "reference_value": reference and reference.value,
        "reference": next(iter(task.baselines()), None),
        **ceiling.summary_keys(task, top, value.value, estimates),
        **{key: last.closing_row.get(key) for key in ("ln_kappa", "kappa_limited", "avg_err")},
        "verdict": verdict_on(closing),
        "held_out": held_out,
        "iterations": last.progress.iteration,
        "samples": last.progress.samples,
        "steps": last.progress.steps if any(last.progress.steps.values()) else None,
        "seconds": last.progress.seconds,
        "versions": {"python": platform.python_version()}
        | {name: metadata.version(name) for name in ("onlineco", "torch", "lightning", "numba")},
        "settings": plan.identity,
        "recipe": plan.recipe.as_json(),
    }
    history = records.as_read(last.progress.rows, plan.bound_columns)
    return Result(saved, records.as_stored(records.SUMMARY, summary), history)


def announce(summary: dict[str, Any], is_brief: bool, folder: Path | None = None) -> None:
    if not is_brief:
        terminal.show_summary(summary, folder)
        return
    log.info(f"value {terminal.number(summary['value'])}")
    for line in summary["verdict"]:
        log.warning(f"Warning: {line}")
