"""A planned run in its folder: resume, train each stage, and sum up."""

import logging
import platform
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from onlineco.compiler.engine import Engine
from onlineco.core.errors import UserError
from onlineco.core.nested import flatten
from onlineco.data.source import IN_MEMORY
from onlineco.evaluation import ceiling, scoring
from onlineco.evaluation.replays import on_table
from onlineco.serving.lineup import LEARNED, Lineup
from onlineco.serving.ranges import Ranges, ranges_of
from onlineco.serving.saved import SavedPolicy, measure_of
from onlineco.storage import records
from onlineco.storage.summary import read_summary
from onlineco.training.folder import Record, RunFolder, locked
from onlineco.training.job import Job
from onlineco.training.ladder import result_if_stopping
from onlineco.training.plan import Plan
from onlineco.training.progress import Progress
from onlineco.training.signals import Interruptions
from onlineco.training.stage_run import StageRun, in_plain_loop
from onlineco.training.verdict import verdict_on

log = logging.getLogger(__name__)

_CLOSING_WORK = 2**26


def train_in(
    path: Path, plan: Plan, engine: Engine, job: Job, bar: bool
) -> tuple[dict[str, Any], SavedPolicy]:
    folder = RunFolder(path, plan.identity, dict(flatten(job.config))) if job.is_kept else Record(path)
    try:
        with _threads(plan.settings.threads if engine.name == "torch" else 1), locked(path):
            summary = folder.finished()
            lost = [name for name in (records.POLICY, records.METRICS) if not (path / name).exists()]
            if summary and not lost:
                log.info("This run is already finished.")
            else:
                if summary:
                    log.info(
                        f"This run is finished, but has lost {' and '.join(lost)}; "
                        "its checkpoint will restore that."
                    )
                _continue(plan, engine, folder, job, bar)
            stored = records.read_json(records.POLICY, path / records.POLICY)
            return read_summary(path), _policy(plan, np.array(stored["theta"]), stored["ranges"])
    except OSError as error:
        raise UserError(f"cannot write to {path}: {error.strerror}. Any checkpoint there is intact") from None


def _continue(plan: Plan, engine: Engine, folder: Record, job: Job, bar: bool) -> None:
    loop = _loop_for(job)
    settings, progress, final = plan.settings, folder.restore(), plan.final
    former, progress.engine = progress.engine, f"{engine.name} on {engine.device}"
    model = final.task.exact_model(final.basis) if settings.log.bound else None
    columns = (
        model.theorem6(None, settings.npg.lr, settings.npg.radius, np.linalg.solve).columns if model else ()
    )
    with Interruptions() as signals, folder.writing(progress, columns):
        place = f", in {folder.path}" if job.is_kept else ""
        log.info(
            f"{settings.name}, mode {settings.mode}, seed {settings.seed}: "
            f"engine {progress.engine}, {final.basis.size} features{place}"
        )
        if former not in (None, progress.engine):
            log.warning(f"Warning: until now this run used engine {former}, which rounds differently.")
        if settings.sampler.uses_curriculum and settings.curriculum.kind == "random_threshold":
            log.info(f"The sampler skips {plan.sampler_skip()} candidates.")
        if progress.theta is not None:
            log.info(f"Continuing from {plan.stages[progress.stage].phase} iteration {progress.iteration}.")
        while True:
            stage_run = StageRun(plan, progress, engine, folder, signals)
            stage_run.run(loop, bar)
            if stage_run.stage is final:
                break
            progress = _following(plan, progress, engine)
            if plan.stages[progress.stage] is final:
                stage_run.keep_closing_row()
        stage_run.keep_closing_row()
        with signals.at_once():  # the checkpoint is saved, and an optimum or hindsight may take a while
            _finish(stage_run, engine, folder)


def _loop_for(job: Job) -> Callable[[StageRun], None]:
    if not job.on_lightning:
        return in_plain_loop
    from onlineco.training.module import on_lightning

    return on_lightning


def _following(plan: Plan, ended: Progress, engine: Engine) -> Progress:
    """The next stage, or the end if more of them would not pay or there is no time for them."""
    following, is_out_of_time = (
        ended.next_stage(),
        plan.seconds_for(plan.final, sum(ended.seconds.values())) <= 0,
    )
    result = ended.result if is_out_of_time else result_if_stopping(plan, ended, engine)
    if result is None:
        return following
    last = len(plan.stages) - 1
    return replace(
        following, stage=last, previous_theta=result, is_skipped=True, is_out_of_time=is_out_of_time
    )


def _policy(plan: Plan, theta: np.ndarray, ranges: Ranges) -> SavedPolicy:
    source, task, data = plan.settings.data, plan.final.task, None
    if task.rows is not None:
        file = (
            IN_MEMORY
            if source.file in (None, IN_MEMORY)
            else str(Path(str(source.file)).expanduser().resolve())
        )
        data = {**source.model_dump(), "file": file}
    reading = plan.held_out.rows.reading if plan.held_out else None
    return SavedPolicy(theta, plan.components.features, task, data, ranges, plan.settings.target, reading)


def _finish(last: StageRun, engine: Engine, folder: Record) -> None:
    plan, settings, task = last.plan, last.settings, last.stage.task
    saved = _policy(plan, last.learner.theta.cpu().numpy(), ranges_of(task))
    saved.write(folder.path / records.POLICY)

    episodes, measurer = (
        settings.log.final_episodes or scoring.usual_episodes(task, _CLOSING_WORK),
        last.measurer,
    )
    totals, reference_totals = (
        measurer.totals(last.learner.theta, episodes),
        measurer.reference_totals(episodes),
    )
    value, top = measurer.estimate(totals), ceiling.ceiling_of(task)
    reference = None if reference_totals is None else measurer.estimate(reference_totals)
    estimates = {"the learned policy": value} | ({"the reference rule": reference} if reference else {})
    held_out = None
    if plan.held_out and len(plan.held_out.rows.values):
        held_out = on_table(Lineup({LEARNED: saved}, saved.target), task, plan.held_out).as_json()
    samples = {"warmup": 0} | {row["phase"]: row["samples"] for row in last.progress.rows}
    summary: dict[str, Any] = {
        "experiment": str(settings.name),
        "mode": settings.mode,
        "seed": settings.seed,
        "engine": engine.name,
        "device": engine.device.type,
        "measure": measure_of(task, settings.target),
        "value": value.value,
        "value_stderr": value.stderr,
        "reference_value": reference and reference.value,
        "reference": next(iter(task.baselines()), None),
        **ceiling.summary_keys(task, top, value.value, estimates),
        **{key: last.closing_row.get(key) for key in ("ln_kappa", "kappa_limited", "avg_err")},
        "verdict": verdict_on(last, totals, reference_totals),
        "held_out": held_out,
        "iterations": last.learner.iteration,
        "samples": samples,
        "steps": last.progress.steps if any(last.progress.steps.values()) else None,
        "seconds": last.progress.seconds,
        "versions": {"python": platform.python_version()}
        | {name: metadata.version(name) for name in ("onlineco", "torch", "lightning", "numba")},
        "settings": plan.identity,
    }
    if folder.board:
        _show_end(folder.board, summary, saved, top)
    records.write_json(
        records.SUMMARY, folder.path / records.SUMMARY, summary
    )  # it marks the run as finished


def _show_end(board: Any, summary: dict[str, Any], saved: SavedPolicy, top: ceiling.Ceiling | None) -> None:
    from onlineco.report import pictures  # here, since Matplotlib takes a second to import

    # TensorBoard's table opens with the first few names in the alphabet, hence "_" and "end".
    leading = {f"_{key}": summary[key] for key in ("experiment", "mode", "seed")}
    others = {key: value for key, value in summary["settings"].items() if key not in ("name", "seed")}
    board.add_hparams(leading | others)
    results = {f"end/{key}": summary[key] for key in ("value", "gap") if summary[key] is not None}
    board.add_scalars(results, summary["samples"]["final"])
    board.add_image("policy", pictures.pixels(saved, top), summary["samples"]["final"])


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
