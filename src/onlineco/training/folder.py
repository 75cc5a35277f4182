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
from onlineco.core.console import logging_to_console
from onlineco.core.errors import UserError
from onlineco.core.files import write_atomically
from onlineco.core.nested import assign, flatten
from onlineco.core.validation import validated
from onlineco.serving.saved import stored_features
from onlineco.storage import records, upgrades
from onlineco.storage.summary import read_summary
from onlineco.training.display import Display
from onlineco.training.plan import Plan
from onlineco.training.progress import Progress
from onlineco.training.settings import FREE_KEYS, Job, Settings
from onlineco.training.signals import Interruptions
from onlineco.training.stage_run import StageRun, Step, Watcher, in_plain_loop
from onlineco.training.trainer import Result, announce, prepared, summed_up, train

log = logging.getLogger(__name__)


def run_in(path: Path, job: Job, in_sweep: bool = False, on_lightning: bool = True) -> Result:
    """Train in that folder, or continue there."""
    settings = validated(Settings, job.config)
    with logging_to_console(f"[{path.name}] " if in_sweep else "", settings.quiet):
        if stored := _stored_settings(path):
            job = _with_former_defaults(
                job, _chosen(stored, job) | upgrades.former_defaults(stored, job.typed)
            )
        plan, engine = prepared(job, validated(Settings, job.config), is_new=not stored)
        if stored:
            plan.identity["release"] = stored["release"]
        folder = _Folder(path, plan, dict(flatten(job.config)))
        try:
            with _locked(path):
                if not folder.is_finished():
                    folder.finish(engine, Display(has_bar=not in_sweep), on_lightning)
                result = folder.result()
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
        from onlineco.training import checkpoint  # here, since PyTorch is slow to import

        return checkpoint.load(path / records.CHECKPOINT)[0]
    return None


def _chosen(stored: dict[str, Any], job: Job) -> dict[str, Any]:
    """The estimator that the run began with is not measured again."""
    is_open = job.config["npg"]["estimator"] == "auto" and stored.get("npg.estimator") in (
        "undecided",
        "twins",
    )
    return {"npg.estimator": stored["npg.estimator"]} if is_open else {}


def _with_former_defaults(job: Job, former: dict[str, Any]) -> Job:
    fields = {key.removeprefix("env."): value for key, value in former.items() if key.startswith("env.")}
    known = {key: value for key, value in fields.items() if hasattr(job.problem, key)}
    problem = dataclasses.replace(job.problem, **known) if job.problem and known else job.problem
    return job._replace(config=assign(job.config, former), problem=problem)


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
    """`given` holds the keys of the plan's identity that the config has. Release 1 stored no others."""

    def __init__(self, path: Path, plan: Plan, given: Collection[str]) -> None:
        self.path, self.plan, self.identity, self.given = path, plan, plan.identity, given
        self.signals = Interruptions()

    def is_finished(self) -> bool:
        """Whether this very run is complete."""
        if not (self.path / records.SUMMARY).exists():
            return False
        self._check_same(stored := read_summary(self.path)["settings"])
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
            from onlineco.training import module

            loop = functools.partial(module.on_lightning, self.signals.arm)
        with self.signals, self._writing(progress):
            last = train(self.plan, engine, progress, [display, self], loop, f", in {self.path}")
            with self.signals.at_once():  # the checkpoint is saved, and an optimum may take a while
                policy, summary, _ = summed_up(last)
                policy.write(self.path / records.POLICY)
                self.board.add_end(summary, policy)
                records.write_json(records.SUMMARY, self.path / records.SUMMARY, summary)  # so it is finished

    def result(self) -> Result:
        stored = records.read_json(records.POLICY, self.path / records.POLICY)
        policy = self.plan.saved_policy(np.array(stored["theta"]), stored["ranges"])
        if policy.features.kind == "learned":  # they may have grown
            policy = dataclasses.replace(policy, features=stored_features(**stored["features"], own=None))
        return Result(policy, read_summary(self.path), records.read_metrics(self.path / records.METRICS))

    def note(self, row: records.Row) -> None:
        self.metrics.write(records.metrics_text([row], self.columns, header=False).encode())
        self.metrics.flush()
        self.board.add_row(row)

    def after_step(self, run: StageRun, step: Step, row: records.Row | None) -> None:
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
        from onlineco.training import checkpoint

        if (self.path / records.CHECKPOINT).exists():
            stored, progress = checkpoint.load(self.path / records.CHECKPOINT)
            self._check_same(stored)
            return progress
        for name in (records.SUMMARY, records.POLICY, records.METRICS):
            if (self.path / name).exists():
                raise UserError(f"{self.path} holds a {name} but no {records.CHECKPOINT} to continue from")
        return Progress()

    def _save(self, progress: Progress) -> None:
        from onlineco.training import checkpoint

        checkpoint.save(self.path / records.CHECKPOINT, self.identity, progress)
        self.saved_at = time.perf_counter()

    @contextmanager
    def _writing(self, progress: Progress) -> Iterator[None]:
        """Rewrite the logs from the checkpoint, which drops whatever a killed run wrote after it."""
        from onlineco.training.board import Board  # here, since TensorBoard is slow to import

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
            is_unknown = key not in stored and _was_not_stored(key, self.given, stored["release"])
            if old != new and not (is_free or is_unknown):
                difference = f"with {key}={old!s:.60}, not {new!s:.60}"
                if key.endswith((" code", " contents", " tables")):
                    difference = f"that began before the {' of '.join(key.split()[::-1])} changed"
                raise UserError(f"{self.path} holds a run {difference}; choose another folder")


def _was_not_stored(key: str, given: Collection[str], release: int) -> bool:
    if key == "data.columns.cancelled contents":  # earlier releases did not read that column
        return release <= 2
    if key == "env tables":
        return release <= 3
    return key not in given and key.startswith("env") and release == 1
