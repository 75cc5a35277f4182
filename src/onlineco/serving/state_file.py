"""Keeps a policy's state in a file, for one process at a time."""

import json
import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from onlineco.core.errors import UserError
from onlineco.core.files import remove_partial_copies, write_atomically
from onlineco.serving.policy import Decider
from onlineco.storage import records

log = logging.getLogger(__name__)


class StateFile:
    """`group` is the label of the group that is under way, if episodes are groups."""

    def __init__(self, path: Path, policy: Decider) -> None:
        self.path, self.policy, self.problem = path, policy, type(policy.problem).__name__
        self.group: Any = None
        if not path.exists():
            return
        content = records.read_json(records.STATE, path)
        try:
            if content["problem"] != self.problem:
                raise UserError(f"it is the state of a {content['problem']}, not of a {self.problem}")
            if not isinstance(content["state"], dict) or policy.state.keys() - content["state"].keys():
                raise UserError(f"state must hold {', '.join(policy.state)}")
            policy.state, self.group = content["state"], content.get("group")
        except UserError as error:
            raise UserError(f"{path}: {error}") from None
        # A kill can fall between storing an answer and printing it.
        log.warning(
            f"Continuing after {policy.state['decided']:,} decisions; the last was {content.get('last')}."
        )

    def write(self, answer: str, group: Any) -> None:
        content = {"problem": self.problem, "last": answer, "group": group, "state": self.policy.state}
        write_atomically(
            self.path, json.dumps({"format": records.FORMATS[records.STATE], **content}).encode()
        )


@contextmanager
def kept_in(path: Path, policy: Decider) -> Iterator[StateFile]:
    """The system releases the lock however the process ends."""
    path = path.expanduser().resolve()  # so that a link leads to the same lock
    if not path.parent.is_dir():
        raise UserError(f"--state: there is no folder {path.parent}")
    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(path.with_name(f".{path.name}.lock"), timeout=0))
        except Timeout:
            raise UserError(f"another process is deciding with {path}") from None
        remove_partial_copies(path)
        yield StateFile(path, policy)
