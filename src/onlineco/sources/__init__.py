"""A table as the source of a problem's arrivals: it is read, split, fed to training, and replayed."""

from pathlib import Path
from typing import Any

import numpy as np

from onlineco.contract.task import Task
from onlineco.data.rows import Rows
from onlineco.data.source import DataSource
from onlineco.sources.base import Source
from onlineco.sources.runs import Runs


def read_source(task: Task, settings: DataSource, frame: Any = None, to_split: bool = False) -> Source:
    """From `data.file` or, in its place, a data frame."""
    table: Any = task.table
    return (table.one_run if task.is_endless else Runs).read(task, settings, frame, to_split)


def read_to_score(task: Task, settings: DataSource, frame: Any = None) -> Source:
    """The file may also be in a format of the problem's own, which then says what n is."""
    own = task.table.read_runs(Path(str(settings.file))) if frame is None else None
    if own is None:
        return read_source(task, settings, frame)
    problem, values = own
    return Runs(Task(problem), settings, Rows(values, [], np.arange(len(values))))
