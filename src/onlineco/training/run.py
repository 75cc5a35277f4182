"""A whole run: check, resume, train each stage, and sum up."""

import dataclasses
import logging
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import metadata
from pathlib import Path
from typing import Any

import torch
from threadpoolctl import threadpool_limits

from onlineco.compiler.engine import Engine
from onlineco.compiler.engines import make_engine
from onlineco.contract.problem import TableProblem
from onlineco.core.errors import UserError
from onlineco.problems.secretary import theorem6 as bound
from onlineco.report import terminal
from onlineco.serving.saved import SavedPolicy
from onlineco.storage import records
from onlineco.training.folder import RunFolder, locked
from onlineco.training.plan import Plan, make_plan
from onlineco.training.settings import Settings, parse
from onlineco.training.signals import Interruptions
from onlineco.training.stage_run import StageRun

log = logging.getLogger(__name__)


def run(config: dict[str, Any], path: Path, in_sweep: bool = False) -> dict[str, Any]:
    """Train as `config` says in the folder `path`, or continue there. Returns the summary."""
    settings = parse(Settings, config)
    prefix = f"[{path.name}] " if in_sweep else ""
    with terminal.logging_to_console(prefix):
        engine = make_engine(settings.engine, settings.device, settings.threads)
        with _threads(settings.threads if engine.name == "torch" else 1):
            plan = make_plan(settings, engine)
            try:
                with locked(path):
                    summary = _continue(
                        plan, engine, RunFolder(path, plan.identity), config, bar=not in_sweep
                    )
            except OSError as error:
                raise UserError(
                    f"cannot write to {path}: {error.strerror}. Any checkpoint there is intact"
                ) from None
        if in_sweep:
            log.info(f"value {terminal.number(summary['value'])}")
        else:
            terminal.show_summary(summary, path)
    return summary


def _continue(
    plan: Plan, engine: Engine, folder: RunFolder, config: dict[str, Any], bar: bool
) -> dict[str, Any]:
    if summary := folder.finished():
        log.info("This run is already finished.")
        return summary
    settings, progress = plan.settings, folder.restore(engine.device)
    columns = bound.COLUMNS if settings.log.bound else ()
    with Interruptions() as signals, folder.writing(config, progress, columns):
        log.info(
            f"{settings.name}, mode {settings.mode}, seed {settings.seed}: "
            f"engine {engine.name} on {engine.device}, {plan.final.basis.size} features, in {folder.path}"
        )
        if settings.sampler.uses_curriculum and settings.curriculum.kind == "random_threshold":
            log.info(f"The sampler skips {plan.sampler_skip()} candidates.")
        if progress.theta is not None:
            log.info(f"Continuing from {plan.stages[progress.stage].phase} iteration {progress.iteration}.")
        while True:
            stage_run = StageRun(plan, progress, engine, folder, signals)
            stage_run.run(bar)
            if stage_run.stage is plan.final:
                summary = _finish(stage_run, engine, folder)
                signals.deliver()
                return summary
            progress = progress.next_stage()


def _finish(last: StageRun, engine: Engine, folder: RunFolder) -> dict[str, Any]:
    # Imported here because they take a second, which a refused or finished run need not pay.
    from onlineco.evaluation import scoring
    from onlineco.report.policy_figure import policy_png

    plan, settings, problem = last.plan, last.settings, last.stage.problem
    theta = last.module.theta.cpu().numpy()
    data = None
    if settings.data.file is not None:
        data = {**dataclasses.asdict(settings.data), "file": str(Path(str(settings.data.file)).resolve())}
    saved = SavedPolicy(theta, settings.features.kind, settings.features.degree, problem, data)
    saved.write(folder.path / records.POLICY)

    value, optimum = last.measurer.value(last.module.theta, settings.log.final_episodes), problem.optimum()
    if optimum is None:
        log.info("The optimum is skipped: this problem has no dynamic programme, or it would be too large.")
    held_out = None
    if isinstance(problem, TableProblem) and plan.held_out is not None and len(plan.held_out):
        held_out = scoring.on_table(problem, last.stage.basis.policy(theta), plan.held_out).as_json()
    samples = {"warmup": 0} | {stage.phase: stage.samples(stage.iterations) for stage in plan.stages}
    summary: dict[str, Any] = {
        "experiment": str(settings.name),
        "mode": settings.mode,
        "seed": settings.seed,
        "engine": engine.name,
        "device": engine.device.type,
        "value": value.value,
        "value_stderr": value.stderr,
        "reference_value": last.measurer.reference_value(settings.log.final_episodes),
        "reference": next(iter(problem.baselines()), None),
        "optimal_value": optimum and optimum.value,
        "optimal_error": optimum and optimum.error,
        "optimal_method": optimum and optimum.method,
        "gap": optimum and optimum.value - value.value,
        **{key: last.closing_row.get(key) for key in ("ln_kappa", "kappa_limited", "avg_err")},
        "held_out": held_out,
        "samples": samples,
        "seconds": last.progress.seconds,
        "versions": {"python": platform.python_version()}
        | {name: metadata.version(name) for name in ("onlineco", "torch", "lightning", "numba")},
        "settings": plan.identity,
    }

    # TensorBoard's table opens with the first few names in the alphabet, hence "_" and "end".
    leading = {f"_{key}": summary[key] for key in ("experiment", "mode", "seed")}
    others = {key: value for key, value in plan.identity.items() if key not in ("name", "seed")}
    folder.board.add_hparams(leading | others)
    results = {f"end/{key}": summary[key] for key in ("value", "gap") if summary[key] is not None}
    folder.board.add_scalars(results, samples["final"])
    if png := policy_png(saved, optimum):
        folder.board.add_png("policy", png, samples["final"])
    records.write_json(folder.path / records.SUMMARY, summary)  # last: it marks the run as finished
    return records.read_json(records.SUMMARY, folder.path / records.SUMMARY)


@contextmanager
def _threads(count: int) -> Iterator[None]:
    """Threaded linear algebra rounds differently, and would crowd a sweep's other jobs."""
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        with threadpool_limits(count):
            yield
    finally:
        torch.set_num_threads(before)
