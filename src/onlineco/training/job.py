"""What a run is asked to do."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from onlineco.contract.problem import Problem

FREE_KEYS = ("iterations.final", "threads", "checkpoint.seconds", "quiet")  # they change no result so far


class Job(NamedTuple):
    config: dict[str, Any]  # as composed
    typed: Mapping[str, Any]  # the keys and groups that the user gave, rather than a default
    problem: Problem | None = None  # from Python, in place of `env`
    frame: Any = None  # from Python, in place of `data.file`
    on_lightning: bool = True
    is_kept: bool = True  # whether its folder outlives it
