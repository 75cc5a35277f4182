"""A run's folder: who may write to it, what it already holds, and its logs."""

import os
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout

from onlineco.core.errors import UserError
from onlineco.core.files import write_atomically
from onlineco.core.nested import assign
from onlineco.storage import records
from onlineco.storage.summary import read_summary
from onlineco.training import progress as checkpoints
from onlineco.training.job import FREE_KEYS
from onlineco.training.progress import Progress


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


class Record:
    """Of a run that is not kept. Its folder gets the results alone, and is then deleted."""

    board: Any = None

    def __init__(self, path: Path) -> None:
        self.path = path

    def finished(self) -> dict[str, Any] | None:
        return None

    def restore(self) -> Progress:
        return Progress()

    def save(self, progress: Progress) -> None:
        pass

    @contextmanager
    def writing(self, progress: Progress, columns: tuple[str, ...]) -> Iterator[None]:
        self.columns = columns
        write_atomically(
            self.path / records.METRICS, records.metrics_text(progress.rows, columns, True).encode()
        )
        with (self.path / records.METRICS).open("ab") as self.metrics:
            yield

    def log(self, row: records.Row) -> None:
        self.metrics.write(records.metrics_text([row], self.columns, header=False).encode())
        self.metrics.flush()

    def on_interruption(self, place: str) -> str:
        return f"Interrupted at {place}. Nothing is saved, since `fit` was given no folder."


class RunFolder(Record):
    """`given` holds the keys of `identity` that the config has. Release 1 stored no others."""

    def __init__(self, path: Path, identity: dict[str, Any], given: Collection[str]) -> None:
        super().__init__(path)
        self.identity, self.given = identity, given

    def finished(self) -> dict[str, Any] | None:
        """The summary, if this very run is complete."""
        if not (self.path / records.SUMMARY).exists():
            return None
        summary = read_summary(self.path)
        self._check_same(summary["settings"])
        return (
            summary if summary["settings"]["iterations.final"] == self.identity["iterations.final"] else None
        )

    def restore(self) -> Progress:
        if (self.path / records.CHECKPOINT).exists():
            stored, progress = checkpoints.load(self.path / records.CHECKPOINT)
            self._check_same(stored)
            return progress
        for name in (records.SUMMARY, records.POLICY, records.METRICS):
            if (self.path / name).exists():
                raise UserError(f"{self.path} holds a {name} but no {records.CHECKPOINT} to continue from")
        return Progress()

    def save(self, progress: Progress) -> None:
        checkpoints.save(self.path / records.CHECKPOINT, self.identity, progress)

    @contextmanager
    def writing(self, progress: Progress, columns: tuple[str, ...]) -> Iterator[None]:
        """Rewrite the logs from the checkpoint, which drops whatever a killed run wrote after it."""
        from onlineco.training.board import Board  # here, since TensorBoard is slow to import

        self.save(progress)
        (self.path / records.CONFIG).parent.mkdir(exist_ok=True)
        config = assign(
            {}, {key: value for key, value in self.identity.items() if " " not in key and key != "release"}
        )
        write_atomically(
            self.path / records.CONFIG, yaml.safe_dump(config, sort_keys=False, allow_unicode=True).encode()
        )
        for name in (records.SUMMARY, records.FAILURE):
            (self.path / name).unlink(missing_ok=True)
        with super().writing(progress, columns), Board(self.path, progress.rows) as self.board:
            yield
            os.fsync(self.metrics.fileno())

    def log(self, row: records.Row) -> None:
        super().log(row)
        self.board.add_row(row)

    def on_interruption(self, place: str) -> str:
        return (
            f"Interrupted, and saved at {place}. "
            f"To continue, repeat the command with the same folder: {self.path}"
        )

    def _check_same(self, stored: dict[str, Any]) -> None:
        for key in {**stored, **self.identity}:
            old: Any = records.strict(stored.get(key))
            new = self.identity.get(key)
            is_free = key in FREE_KEYS and not (key == "iterations.final" and new < old)
            is_unknown = key not in stored and _was_not_stored(key, self.given, stored["release"])
            if old != new and not (is_free or is_unknown):
                difference = f"with {key}={old!s:.60}, not {new!s:.60}"
                if key.endswith((" code", " contents")):
                    difference = f"that began before the {' of '.join(key.split()[::-1])} changed"
                raise UserError(f"{self.path} holds a run {difference}; choose another folder")


def _was_not_stored(key: str, given: Collection[str], release: int) -> bool:
    if key == "data.columns.cancelled contents":  # earlier releases did not read that column
        return release <= 2
    return key not in given and key.startswith("env") and release == 1
