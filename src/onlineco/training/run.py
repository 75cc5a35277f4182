"""A whole run. Its settings are checked before any framework is loaded."""

import functools
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

from onlineco.compiler.engine import Engine
from onlineco.contract.task import Task
from onlineco.core.console import logging_to_console
from onlineco.core.errors import UserError
from onlineco.core.nested import assign, flatten
from onlineco.core.rng import Key, Purpose
from onlineco.core.validation import validated
from onlineco.learning.curricula import AtRandom
from onlineco.learning.episodes import Evaluation
from onlineco.models.basis import Basis
from onlineco.report import terminal
from onlineco.serving.saved import SavedPolicy
from onlineco.storage import records, upgrades
from onlineco.storage.summary import read_summary
from onlineco.training.idle_settings import idle_settings
from onlineco.training.job import Job
from onlineco.training.plan import Plan
from onlineco.training.planner import make_plan
from onlineco.training.settings import Settings

log = logging.getLogger(__name__)

_PROBE_EPISODES = 4096


def run(
    job: Job, path: Path, in_sweep: bool = False, is_kept: bool = True
) -> tuple[dict[str, Any], SavedPolicy]:
    """Train in the folder `path`, or continue there. Returns the summary and the policy."""
    with logging_to_console(f"[{path.name}] " if in_sweep else ""):
        settings = validated(Settings, job.config)
        if stored := _stored_settings(path):
            job = job._replace(config=assign(job.config, upgrades.former_defaults(stored, job.typed)))
            settings = validated(Settings, job.config)

        @functools.cache
        def engine() -> Engine:
            from onlineco.compiler.engines import make_engine

            return make_engine(settings.engine, settings.device, settings.threads)

        plan = make_plan(settings, job, functools.partial(_at_random, engine))
        plan.identity["release"] = stored["release"] if stored else upgrades.RELEASE
        is_exact = plan.final.task.exact_model(plan.final.basis) is not None
        warnings = [
            *_lost_warmup(plan, is_new=not stored),
            *idle_settings(settings, job.typed, plan.final.task, is_exact, engine().name),
        ]
        for line in (*plan.notes, *(f"Warning: {warning}" for warning in warnings)):
            log.warning(line)

        from onlineco.training.session import train_in

        summary, policy = train_in(
            path, plan, engine(), dict(flatten(job.config)), bar=not in_sweep, is_kept=is_kept
        )
        if in_sweep:
            log.info(f"value {terminal.number(summary['value'])}")
        else:
            terminal.show_summary(summary, path if is_kept else None)
    return summary, policy


def _stored_settings(path: Path) -> dict[str, Any] | None:
    if (path / records.SUMMARY).exists():
        return read_summary(path)["settings"]
    if (path / records.CHECKPOINT).exists():
        from onlineco.training import progress

        return progress.load(path / records.CHECKPOINT)[0]
    return None


def _at_random(engine: Callable[[], Engine], task: Task, basis: Basis) -> AtRandom:
    from onlineco.learning.sampling import Simulator

    probe = Evaluation(task, basis, Key(0, Purpose.CURRICULUM), basis.naive())
    results = Simulator(engine(), probe, _PROBE_EPISODES).results()
    return AtRandom(*(results[name].flatten().double().cpu().numpy() for name in ("total", "played")))


def _lost_warmup(plan: Plan, is_new: bool) -> list[str]:
    """A mode that needs a warm-up and has none is another mode."""
    settings, stages = plan.settings, plan.stages[:-1]
    if (
        not settings.sampler.uses_curriculum
        or settings.curriculum.kind in ("saved", "random_threshold")
        or any(x.iterations for x in stages)
        or (not stages and settings.affordable_work)  # it needs none
    ):
        return []
    cause = (
        "iterations.warmup is 0"
        if stages
        else f"curriculum=auto finds no easier problem than n = {plan.final.task.n}"
    )
    if settings.sampler.states == "curriculum" and is_new and not stages:
        raise UserError(
            f"{cause}, so mode {settings.mode} would have no sampler; "
            "use curriculum=single_step with warmup.n"
        )
    return [
        f"{cause}, so mode {settings.mode} trains as "
        f"{'naive_samp' if settings.sampler.states == 'curriculum' else 'direct'} does."
    ]
