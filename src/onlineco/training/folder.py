"""A run's folder: who may write to it, what it already holds, and its logs."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock, Timeout
from omegaconf import OmegaConf

from onlineco.core.errors import UserError
from onlineco.core.files import write_atomically
from onlineco.storage import records
from onlineco.training import progress as checkpoints
from onlineco.training.board import Board
from onlineco.training.progress import Progress

_FREE_KEYS = ("threads", "checkpoint.seconds", "iterations.final")  # they change no result so far


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """The system releases the lock however the process ends."""
    with ExitStack() as stack:
        path.mkdir(parents=True, exist_ok=True)
        try:
            stack.enter_context(FileLock(path / ".lock", timeout=0))
        except Timeout:
            raise UserError(f"another process is writing to {path}") from None
        yield


class RunFolder:
    def __init__(self, path: Path, identity: dict[str, Any]) -> None:
        self.path, self.identity = path, identity

    def finished(self) -> dict[str, Any] | None:
        """The summary, if this very run is complete."""
        if not (self.path / records.SUMMARY).exists():
            return None
        summary = records.read_json(records.SUMMARY, self.path / records.SUMMARY)
        self._check_same(summary["settings"])
        return (
            summary if summary["settings"]["iterations.final"] == self.identity["iterations.final"] else None
        )

    def restore(self, device: torch.device) -> Progress:
        if (self.path / records.CHECKPOINT).exists():
            stored, progress = checkpoints.load(self.path / records.CHECKPOINT, device)
            self._check_same(stored)
            return progress
        for name in (records.SUMMARY, records.POLICY, records.METRICS):
            if (self.path / name).exists():
                raise UserError(f"{self.path} holds a {name} but no {records.CHECKPOINT} to continue from")
        return Progress()

    def save(self, progress: Progress) -> None:
        checkpoints.save(self.path / records.CHECKPOINT, self.identity, progress)

    @contextmanager
    def writing(self, config: dict[str, Any], progress: Progress, columns: tuple[str, ...]) -> Iterator[None]:
        """Rewrite the logs from the checkpoint, which drops whatever a killed run wrote after it."""
        self.save(progress)
        (self.path / records.CONFIG).parent.mkdir(exist_ok=True)
        write_atomically(self.path / records.CONFIG, OmegaConf.to_yaml(config).encode())
        for name in (records.SUMMARY, records.FAILURE):
            (self.path / name).unlink(missing_ok=True)
        self.columns = columns
        write_atomically(
            self.path / records.METRICS, records.metrics_text(progress.rows, columns, True).encode()
        )
        with (
            (self.path / records.METRICS).open("ab") as self.metrics,
            Board(self.path, progress.rows) as self.board,
        ):
            yield
            os.fsync(self.metrics.fileno())

    def log(self, row: records.Row) -> None:
        self.metrics.write(records.metrics_text([row], self.columns, header=False).encode())
        self.metrics.flush()
        self.board.add_row(row)

    def _check_same(self, stored: dict[str, Any]) -> None:
        for key in {**stored, **self.identity}:
            old: Any = stored.get(key)
            new = self.identity.get(key)
            if old != new and (key not in _FREE_KEYS or (key == "iterations.final" and new < old)):
                raise UserError(
                    f"{self.path} holds a run with {key}={old!s:.60}, not {new!s:.60}; choose another folder"
                )
