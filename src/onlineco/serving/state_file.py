"""Keeps a policy's state in a file, for one process at a time.

Rewriting a large state for each answer would be slow. So changes go into a journal beside the file,
which is rewritten once the journal is as long as it is, and when the process ends.
"""

import hashlib
import json
import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from onlineco.core.errors import UserError
from onlineco.core.files import copy_access, remove_partial_copies, write_atomically
from onlineco.policies import records
from onlineco.serving.desk import Desk

log = logging.getLogger(__name__)

_SMALL = 4096  # bytes of a file that is as quick to rewrite as to add to


class StateFile:
    """`group` is the label of the group that was under way when the file was opened."""

    def __init__(self, path: Path, desk: Desk) -> None:
        self.path, self.desk, self.journal = path, desk, path.with_name(f"{path.name}.journal")
        self.group: Any = None
        self.last: str | None = None  # and the last answer before that
        self.changes = 0  # that have ever been stored
        self.room = 0  # bytes that the journal may still take
        self.is_behind = False  # whether the file needs its journal
        if path.exists():
            self._restore(records.read_json(records.STATE, path))

    def write(self, answer: str, group: Any) -> None:
        self.changes += 1
        if self.room <= 0:
            content = {"problem": self.desk.name, "last": answer, "group": group, "changes": self.changes}
            self._store(content | {"state": self.desk.state}, may_lag=True)
            return
        entry = {"change": self.changes, "last": answer, "group": group, **self.desk.last_change()._asdict()}
        try:
            with self.journal.open("ab") as file:
                self.room -= file.write(f"{json.dumps(entry)}\n".encode())
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            raise UserError(f"cannot write {self.journal}: {error.strerror}") from None

    def close(self) -> None:
        """From what is on disk, since an interruption may have left the policy between two states."""
        if self.is_behind:
            self._store(self._caught_up(records.read_json(records.STATE, self.path)), may_lag=False)

    def _restore(self, content: dict[str, Any]) -> None:
        desk = self.desk
        try:
            if content["problem"] != desk.name:
                raise UserError(f"it is the state of a {content['problem']}, not of a {desk.name}")
            needed = desk.needed_keys
            if not isinstance(content["state"], dict) or set(needed) - content["state"].keys():
                raise UserError(f"state must hold {', '.join(needed)}")
            self.is_behind, content = bool(content.get("journal")), self._caught_up(content)
            desk.assign(content["state"])
        except UserError as error:
            raise UserError(f"{self.path}: {error}") from None
        self.group, self.changes = content.get("group"), content["changes"]
        self.last = content.get("last")

    def _caught_up(self, content: dict[str, Any]) -> dict[str, Any]:
        """With the journal's later changes. A last line that was cut short was never answered."""
        state, stored = content["state"], content.get("changes", 0)
        if not content.get("journal"):
            return content | {"changes": stored}
        name, is_edited = self.journal.name, _digest(state) != content["journal"]
        try:
            entries = [json.loads(line) for line in self.journal.read_bytes().split(b"\n")[:-1]]
            for entry in (x for x in entries if x["change"] > stored):
                if is_edited:
                    raise UserError(
                        f"it was edited, but {name} holds later decisions; undo the edit, and first run "
                        "`decide` on a header alone to bring it up to date"
                    )
                if entry["change"] != content["changes"] + 1:
                    raise ValueError
                state |= entry["replaced"]
                for key, entries_there in entry["updated"].items():
                    state[key] |= entries_there
                content |= {"changes": entry["change"], "last": entry["last"], "group": entry["group"]}
        except OSError:
            raise UserError(f"its latest decisions are in {name}, which cannot be read") from None
        except UserError:
            raise
        except (ValueError, LookupError, TypeError, AttributeError):
            raise UserError(f"its latest decisions are in {name}, which is damaged or not its own") from None
        return content

    def _store(self, content: dict[str, Any], may_lag: bool) -> None:
        """A kill between any two of these steps leaves a file and a journal that add up."""
        size = len(json.dumps(content["state"]))
        lags = may_lag and size > _SMALL
        if lags and not self.is_behind:
            self._empty_journal()
        marks = {
            "format": records.FORMATS[records.STATE],
            "journal": _digest(content["state"]) if lags else None,
        }
        write_atomically(self.path, json.dumps(content | marks).encode())
        if lags:
            self._empty_journal()
        else:
            self.journal.unlink(missing_ok=True)
        self.room, self.is_behind = size if lags else 0, lags

    def _empty_journal(self) -> None:
        write_atomically(self.journal, b"")
        if self.path.exists():
            copy_access(self.path, self.journal)


def _digest(state: dict[str, Any]) -> str:
    """Whatever an editor does to spaces and to the order of keys."""
    return hashlib.sha256(json.dumps(json.loads(json.dumps(state)), sort_keys=True).encode()).hexdigest()[:16]


@contextmanager
def kept_in(path: Path, desk: Desk) -> Iterator[StateFile]:
    """The system releases the lock however the process ends."""
    path = path.expanduser().resolve()  # so that a link leads to the same lock
    if not path.parent.is_dir():
        raise UserError(f"--state: there is no folder {path.parent}")
    if path.exists() and not path.is_file():
        raise UserError(f"--state: {path} is not a file")
    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(path.with_name(f".{path.name}.lock"), timeout=0))
        except Timeout:
            raise UserError(f"another process is deciding with {path}") from None
        kept = StateFile(path, desk)
        if path.exists():  # a kill can fall between storing an answer and printing it
            log.warning(f"Continuing after {desk.decided:,} decisions; the last was {kept.last}.")
        for each in (path, kept.journal):
            remove_partial_copies(each)
        stack.callback(kept.close)
        yield kept
