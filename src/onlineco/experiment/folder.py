"""A run in a folder: who may write to it, what it already holds, its checkpoints and its logs."""

import dataclasses
import functools
import logging
import os
import time
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from filelock import FileLock, Timeout

from onlineco.compiler.engine import Engine
from onlineco.contract.identity import identity_of
from onlineco.core.errors import UserError, validated
from onlineco.core.files import write_atomically
from onlineco.evaluation.playable import in_python_if_need_be
from onlineco.experiment.display import Display
from onlineco.experiment.signals import Interruptions
from onlineco.experiment.trainer import Result, announce, prepared, summed_up, trained
from onlineco.learning.learner import StageRun, Update, Watcher, in_plain_loop
from onlineco.learning.plan import Plan
from onlineco.learning.progress import Progress
from onlineco.learning.settings import FREE_KEYS, LATE_OBSTACLE, Job, Settings, assign
from onlineco.policies import records, upgrades
from onlineco.policies.records import read_summary
from onlineco.report.terminal import logging_to_console

log = logging.getLogger(__name__)

_KEPT = (
    "features.kind",
    "features.degree",
    "data.order",
    "env.outlier_ratio",
    "env.pricing",
    "iterations.final",
)
_OF_THE_RECIPE = ("release", "npg.", "iterations.", "log.", "curriculum.")


def run_in(path: Path, job: Job, in_sweep: bool = False, on_lightning: bool = True) -> Result:
    """Train in that folder, or continue there."""
    if stored := _stored_settings(path):
        job = _as_it_began(job, stored)
    settings = validated(Settings, job.config)

    def attempt(obstacle: str | None) -> Result:
        plan, engine = prepared(job._replace(obstacle=obstacle or job.obstacle), settings, is_new=not stored)
        if stored and _first_release(stored) < upgrades.RELEASE:
            plan.identity["first release"] = _first_release(stored)
        if code := identity_of(plan.settings.aim.problem_of(plan.final.task)):
            plan.identity["env code"] = code
        folder = _Folder(path, plan, job.typed)
        with _locked(path):
            if obstacle and stored:
                raise UserError(f"{obstacle}. The run in {path} began compiled; choose another folder")
            for name in (records.CHECKPOINT, records.METRICS) if obstacle else ():  # of the first try
                (path / name).unlink(missing_ok=True)
            if not folder.is_finished():
                folder.finish(engine, Display(has_bar=not in_sweep), on_lightning)
            return folder.result()

    with logging_to_console(f"[{path.name}] " if in_sweep else "", settings.quiet):
        try:
            result = in_python_if_need_be(attempt)
        except OSError as error:
            raise UserError(
                f"cannot write to {path}: {error.strerror}. Any checkpoint there is intact"
            ) from None
        announce(result.summary, in_sweep or settings.quiet, path)
    return result


def _stored_settings(path: Path) -> dict[str, Any] | None:
    if (path / records.SUMMARY).exists():
        return read_summary(path)["settings"]
    if (path / records.CHECKPOINT).exists():
        from onlineco.experiment import checkpoint  # here, since PyTorch is slow to import

        return checkpoint.load(path / records.CHECKPOINT)[0]
    return None


def _first_release(stored: dict[str, Any]) -> int:
    return stored.get("first release", stored["release"])


def _as_it_began(job: Job, stored: dict[str, Any]) -> Job:
    """The estimator is not measured again. An earlier release's run also keeps what gives θ its meaning."""
    is_open = job.config["npg"]["estimator"] == "auto" and stored.get("npg.estimator") in (
        "undecided",
        "twins",
    )
    keys = [
        *(["npg.estimator"] if is_open else []),
        *(_KEPT if _first_release(stored) < upgrades.RELEASE else ()),
    ]
    kept = {
        key: stored[key] for key in keys if key in stored and (key not in job.typed or key == "npg.estimator")
    }
    fields = {key.removeprefix("env."): value for key, value in kept.items() if key.startswith("env.")}
    known = {key: value for key, value in fields.items() if hasattr(job.problem, key)}
    problem = dataclasses.replace(job.problem, **known) if job.problem and known else job.problem
    return job._replace(config=assign(job.config, kept), problem=problem, obstacle=stored.get(LATE_OBSTACLE))


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    """The system releases the lock however the process ends."""
    with ExitStack() as stack:
        path.mkdir(parents=True, exist_ok=True)
        try:
            stack.enter_context(FileLock(path / ".lock", timeout=0))
        except Timeout:
            raise UserError(f"another process is writing to {path}") from None
        yield


class _Folder(Watcher):
    def __init__(self, path: Path, plan: Plan, typed: Collection[str]) -> None:
        self.path, self.plan, self.identity, self.typed = path, plan, plan.identity, typed
        self.signals = Interruptions()

    def is_finished(self) -> bool:
        """Whether this very run is complete."""
        if not (self.path / records.SUMMARY).exists():
            return False
        stored = read_summary(self.path)["settings"]
        self._check_same(stored)
        if stored["iterations.final"] != self.identity["iterations.final"]:
            return False
        if lost := [name for name in (records.POLICY, records.METRICS) if not (self.path / name).exists()]:
            log.info(
                f"This run is finished, but has lost {' and '.join(lost)}; its checkpoint will restore that."
            )
            return False
        log.info("This run is already finished.")
        return True

    def finish(self, engine: Engine, display: Display, on_lightning: bool) -> None:
        progress, loop = self._restored(), in_plain_loop
        if on_lightning:
            from onlineco.experiment import module

            loop = functools.partial(module.on_lightning, self.signals.arm)
        with self.signals, self._writing(progress):
            last = trained(self.plan, engine, progress, [display, self], loop, f", in {self.path}")
            with self.signals.at_once():  # the checkpoint is saved, and an optimum may take a while
                policy, summary, _ = summed_up(last)
                policy.write(self.path / records.POLICY)
                self.board.add_end(summary, policy)
                records.write_json(records.SUMMARY, self.path / records.SUMMARY, summary)  # so it is finished

    def result(self) -> Result:
        stored = records.read_json(records.POLICY, self.path / records.POLICY)
        policy = self.plan.saved_policy(np.zeros(0), stored["ranges"])
        policy = policy.playing(stored, policy.features.own)
        return Result(policy, read_summary(self.path), records.read_metrics(self.path / records.METRICS))

    def note(self, row: records.Row) -> None:
        self.metrics.write(records.metrics_text([row], self.columns, header=False).encode())
        self.metrics.flush()
        self.board.add_row(row)

    def after_step(self, run: StageRun, step: Update, row: records.Row | None) -> None:
        if self.signals.pending or time.perf_counter() - self.saved_at >= run.settings.checkpoint.seconds:
            run.tally()
            self.trained(run)

    def trained(self, run: StageRun) -> None:
        is_interrupted = bool(self.signals.pending)
        self._save(run.progress)
        if is_interrupted:
            log.warning(
                f"Interrupted, and saved at {run.stage.phase} iteration {run.progress.iteration}. "
                f"To continue, repeat the command with the same folder: {self.path}"
            )
            self.signals.deliver()

    def _restored(self) -> Progress:
        from onlineco.experiment import checkpoint

        if (self.path / records.CHECKPOINT).exists():
            stored, progress = checkpoint.load(self.path / records.CHECKPOINT)
            self._check_same(stored)
            return progress if stored["release"] == upgrades.RELEASE else self._placed(progress)
        for name in (records.SUMMARY, records.POLICY, records.METRICS):
            if (self.path / name).exists():
                raise UserError(f"{self.path} holds a {name} but no {records.CHECKPOINT} to continue from")
        return Progress()

    def _placed(self, progress: Progress) -> Progress:
        """An earlier release's, in the stage of today's plan that is nearest to that of its last row."""
        stages = self.plan.stages
        if progress.iteration:
            row = progress.rows[-1]
            phase = row["phase"]
            distances = [
                (x.phase != phase, abs(x.task.n - row["n"]), abs(k - progress.stage))
                for k, x in enumerate(stages)
            ]
            progress.stage = distances.index(min(distances))
            since_the_row = max(
                stages[progress.stage].earlier_iterations + progress.iteration - row["iteration"], 1
            )
            plan = self.plan.sized(progress.sizes)
            progress.samples[phase] += since_the_row * plan.size(plan.stages[progress.stage]).samples
        progress.stage = min(progress.stage, len(stages) - 1)
        return progress

    def _save(self, progress: Progress) -> None:
        from onlineco.experiment import checkpoint

        checkpoint.save(self.path / records.CHECKPOINT, self.identity, progress)
        self.saved_at = time.perf_counter()

    @contextmanager
    def _writing(self, progress: Progress) -> Iterator[None]:
        """Rewrite the logs from the checkpoint, which drops whatever a killed run wrote after it."""
        from onlineco.experiment.board import Board  # here, since TensorBoard is slow to import

        self._save(progress)
        (self.path / records.CONFIG).parent.mkdir(exist_ok=True)
        config = assign(
            {}, {key: value for key, value in self.identity.items() if " " not in key and key != "release"}
        )
        write_atomically(
            self.path / records.CONFIG, yaml.safe_dump(config, sort_keys=False, allow_unicode=True).encode()
        )
        for name in (records.SUMMARY, records.FAILURE):
            (self.path / name).unlink(missing_ok=True)
        metrics, self.columns = self.path / records.METRICS, self.plan.bound_columns
        write_atomically(metrics, records.metrics_text(progress.rows, self.columns, header=True).encode())
        with metrics.open("ab") as self.metrics, Board(self.path, progress.rows) as self.board:
            yield
            os.fsync(self.metrics.fileno())

    def _check_same(self, stored: dict[str, Any]) -> None:
        for key in {**stored, **self.identity}:
            old: Any = records.strict(stored.get(key))
            new = self.identity.get(key)
            is_free = key in FREE_KEYS and not (key == "iterations.final" and new < old)
            is_open = key not in stored or (key.startswith(_OF_THE_RECIPE) and key not in self.typed)
            if old != new and not (is_free or (is_open and stored["release"] < upgrades.RELEASE)):
                difference = f"with {key}={old!s:.60}, not {new!s:.60}"
                if key.endswith((" code", " contents")):
                    difference = f"that began before the {' of '.join(key.split()[::-1])} changed"
                raise UserError(f"{self.path} holds a run {difference}; choose another folder")
