"""A whole run. Its settings are checked before any framework is loaded."""

import dataclasses
import functools
import logging
import time
from pathlib import Path
from typing import Any

from onlineco.compiler.engine import Engine
from onlineco.contract.task import Task
from onlineco.core.console import logging_to_console
from onlineco.core.errors import UserError
from onlineco.core.nested import assign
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
_PROBE_KEY = Key(0, Purpose.CURRICULUM)


def run(job: Job, path: Path, in_sweep: bool = False) -> tuple[dict[str, Any], SavedPolicy]:
    """Train in the folder `path`, or continue there. Returns the summary and the policy."""
    started, settings = time.perf_counter(), validated(Settings, job.config)
    with logging_to_console(f"[{path.name}] " if in_sweep else "", settings.quiet):
        if stored := _stored_settings(path):
            job = _with_former_defaults(job, upgrades.former_defaults(stored, job.typed))
            settings = validated(Settings, job.config)

        plan = make_plan(settings, job, functools.partial(_at_random, settings))
        plan.identity["release"] = stored["release"] if stored else upgrades.RELEASE
        engine = _engine_for(plan)
        is_exact = plan.final.task.exact_model(plan.final.basis) is not None
        warnings = [
            *_lost_warmup(plan, is_new=not stored),
            *idle_settings(settings, job.typed, plan.final.task, is_exact, engine.name),
        ]
        for line in (*plan.notes, *(f"Warning: {warning}" for warning in warnings)):
            log.warning(line)

        from onlineco.training.session import train_in

        plan = dataclasses.replace(plan, seconds_spent=time.perf_counter() - started)
        summary, policy = train_in(path, plan, engine, job, bar=not in_sweep)
        if in_sweep or settings.quiet:
            log.info(f"value {terminal.number(summary['value'])}")
            for line in summary["verdict"]:
                log.warning(f"Warning: {line}")
        else:
            terminal.show_summary(summary, path if job.is_kept else None)
    return summary, policy


def _with_former_defaults(job: Job, former: dict[str, Any]) -> Job:
    fields = {key.removeprefix("env."): value for key, value in former.items() if key.startswith("env.")}
    known = {key: value for key, value in fields.items() if hasattr(job.problem, key)}
    problem = dataclasses.replace(job.problem, **known) if job.problem and known else job.problem
    return job._replace(config=assign(job.config, former), problem=problem)


def _stored_settings(path: Path) -> dict[str, Any] | None:
    if (path / records.SUMMARY).exists():
        return read_summary(path)["settings"]
    if (path / records.CHECKPOINT).exists():
        from onlineco.training import progress

        return progress.load(path / records.CHECKPOINT)[0]
    return None


def _engine_for(plan: Plan) -> Engine:
    from onlineco.compiler.engines import Workload, make_engine
    from onlineco.learning.sampling import traced

    def workload() -> Workload:
        steps = sum(
            x.iterations * x.samples_per_iteration * x.task.n for x in plan.stages if not x.is_optional
        )
        played = next(x for x in reversed(plan.stages) if not x.is_optional)
        return Workload(
            traced(Evaluation(played.task, played.basis, _PROBE_KEY)).trace, steps, played.task.options
        )

    settings = plan.settings
    return make_engine(settings.engine, settings.device, settings.threads, workload)


def _at_random(settings: Settings, task: Task, basis: Basis) -> AtRandom:
    """On the CPU, since a GPU would take longer to compile it."""
    from onlineco.compiler.engines import make_engine
    from onlineco.learning.sampling import Simulator

    engine = make_engine("torch" if settings.engine == "torch" else "numba", "cpu")
    probe = Evaluation(task, basis, _PROBE_KEY, basis.naive())
    results = Simulator(engine, probe, _PROBE_EPISODES).results()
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
