"""Keeps a policy's state in a file, on which any number of processes decide as one.

Each takes the file's lock, takes in what the others have written, decides, and writes. Rewriting a large
state for each answer would be slow. So changes go into a journal beside the file, which is rewritten once
the journal is as long as it is.
"""

import contextlib
import hashlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from filelock import lock_descriptor, unlock_descriptor

from onlineco.core.errors import UserError
from onlineco.core.files import copy_access, remove_partial_copies, write_atomically
from onlineco.policies import records
from onlineco.serving.desk import Change, Desk

_SMALL = 4096  # bytes of a file that is as quick to rewrite as to add to
_HEAD = 80  # bytes at its start, which differ after every rewriting
_POLL = 0.002  # seconds


class StateFile:
    def __init__(self, path: Path, desk: Desk) -> None:
        self.path, self.desk = path.expanduser().resolve(), desk  # so that a link leads to the same lock
        if not self.path.parent.is_dir():
            raise UserError(f"there is no folder {self.path.parent} for the state")
        if self.path.exists() and not self.path.is_file():
            raise UserError(f"the state {self.path} is not a file")
        self.journal = self.path.with_name(f"{self.path.name}.journal")
        self.lock, self.process = self.path.with_name(f".{self.path.name}.lock"), os.getpid()
        self.version: Any = None  # of the file that the desk is in step with, if it is
        self.is_outdated = False  # whether the file was edited, or last written under other settings
        self.changes = 0  # that have ever been stored
        self.taken_in, self.room = 0, 0  # bytes of the journal: those read, and the most that it may have

    def open(self) -> bool:
        """Whether there was a state to go on from."""
        with self._locked():
            for each in (self.path, self.journal):
                remove_partial_copies(each)
            if not (exists := self.path.exists()):
                self._store()
            self._catch_up()
        return exists

    def look(self) -> None:
        """For a reader, who may not be allowed to write there."""
        self._catch_up()

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        """Within it the desk is up to date, and what it changes is on disk afterwards."""
        with self._locked():
            self._catch_up()
            desk, version, self.version = self.desk, self.version, None
            desk.unstored = None
            try:
                yield
            except UserError:
                self.version = None if desk.unstored else version
                raise
            if desk.unstored:
                self.changes += 1
                if desk.unstored == "all" or self.is_outdated or self.taken_in >= self.room:
                    return self._store()
                self._append()
            self.version = version

    def close(self) -> None:
        """Leaves the file whole."""
        with self._locked():
            self._catch_up()
            if self.room:
                self._store(may_lag=False)

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        """The system releases the lock however the process ends."""
        if self.process != os.getpid():  # another thread may have been deciding at the fork
            self.process, self.version = os.getpid(), None
        with contextlib.ExitStack() as stack:
            try:
                lock = stack.enter_context(self.lock.open("ab", buffering=0)).fileno()
                lock_descriptor(lock, poll_interval=_POLL)  # a `FileLock` takes longer than a decision
            except OSError as error:
                raise UserError(f"cannot lock {self.path}: {error.strerror}") from None
            stack.callback(unlock_descriptor, lock)
            yield

    def _version(self) -> tuple[Any, ...]:
        try:
            with self.path.open("rb", buffering=0) as file:
                status = os.fstat(file.fileno())
                return file.read(_HEAD), status.st_size, status.st_mtime_ns
        except OSError as error:
            raise UserError(f"cannot read {self.path}: {error.strerror}") from None

    def _catch_up(self) -> None:
        known, self.version, version = self.version, None, self._version()
        content = None if version == known else records.read_json(records.STATE, self.path)
        try:
            if content:
                self._restore(content)
            elif self.room and (change := self._journalled()):
                self.desk.take_in(change)
        except UserError as error:
            raise UserError(f"{self.path}: {error}") from None
        self.version = version

    def _restore(self, content: dict[str, Any]) -> None:
        desk, state = self.desk, content["state"]
        if content["problem"] != desk.name:
            raise UserError(f"it is the state of a {content['problem']}, not of a {desk.name}")
        if not isinstance(state, dict) or set(desk.needed_keys) - state.keys():
            raise UserError(f"state must hold {', '.join(desk.needed_keys)}")
        desk.group, desk.last = content.get("group"), content.get("last")
        self.changes, self.taken_in = content.get("changes", 0), 0
        self.room = self.path.stat().st_size if content.get("journal") else 0
        if change := self._journalled() if self.room else None:
            if _digest(state) != content["journal"]:
                raise UserError(
                    f"it was edited, but {self.journal.name} holds later decisions; undo the edit, and first "
                    "run `decide` on a header alone to bring it up to date"
                )
            state |= change.replaced | {key: state.get(key, {}) | x for key, x in change.updated.items()}
        self.is_outdated = content.get("env", {}) != desk.changed_fields
        if self.room and not change:
            self.is_outdated |= _digest(state) != content["journal"]
        desk.assign({"by_id": {}} | state)

    def _journalled(self) -> Change | None:
        """What is new there. A last line that was cut short was never answered."""
        found, name = Change({}, {}), self.journal.name
        try:
            if self.journal.stat().st_size == self.taken_in:
                return None
            with self.journal.open("rb") as file:
                file.seek(self.taken_in)
                lines = file.read().split(b"\n")[:-1]
            for entry in (x for x in map(json.loads, lines) if x["change"] > self.changes):
                if entry["change"] != self.changes + 1:
                    raise ValueError
                found.replaced.update(entry["replaced"])
                for key, entries in entry["updated"].items():
                    found.updated.setdefault(key, {}).update(entries)
                self.changes, self.desk.last, self.desk.group = entry["change"], entry["last"], entry["group"]
        except OSError:
            raise UserError(f"its latest decisions are in {name}, which cannot be read") from None
        except (ValueError, LookupError, TypeError, AttributeError):
            raise UserError(f"its latest decisions are in {name}, which is damaged or not its own") from None
        self.taken_in += sum(len(line) + 1 for line in lines)
        return found if found.replaced else None

    def _append(self) -> None:
        desk = self.desk
        entry = {"change": self.changes, "last": desk.last, "group": desk.group}
        line = f"{json.dumps(entry | desk.last_change()._asdict())}\n".encode()
        try:
            with self.journal.open("r+b") as file:
                if file.seek(0, os.SEEK_END) > self.taken_in:
                    file.truncate(file.seek(self.taken_in))
                file.write(line)
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            with contextlib.suppress(OSError):
                os.truncate(self.journal, self.taken_in)
            raise UserError(f"cannot write {self.journal}: {error.strerror}") from None
        self.taken_in += len(line)

    def _store(self, may_lag: bool = True) -> None:
        """A kill between any two of these steps leaves a file and a journal that add up."""
        desk, state, self.version = self.desk, self.desk.state, None
        lags = may_lag and len(json.dumps(state)) > _SMALL
        if lags and not self.room:
            write_atomically(self.journal, b"")
            if self.path.exists():
                copy_access(self.path, self.journal)
        head = {"changes": self.changes, "journal": _digest(state) if lags else None}
        marks = {"format": records.FORMATS[records.STATE], "problem": desk.name, "env": desk.changed_fields}
        text = json.dumps(head | marks | {"last": desk.last, "group": desk.group, "state": state}).encode()
        write_atomically(self.path, text)
        if lags:
            os.truncate(self.journal, 0)
        else:
            self.journal.unlink(missing_ok=True)
        self.version, self.taken_in, self.room = self._version(), 0, len(text) * lags
        self.is_outdated = False


def _digest(state: dict[str, Any]) -> str:
    """Whatever an editor does to spaces and to the order of keys."""
    return hashlib.sha256(json.dumps(json.loads(json.dumps(state)), sort_keys=True).encode()).hexdigest()[:16]
