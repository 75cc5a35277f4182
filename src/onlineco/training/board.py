"""A run's curves, picture and settings, for TensorBoard."""

from pathlib import Path
from typing import Any, Self

import numpy as np
from torch.utils.tensorboard import SummaryWriter
from torch.utils.tensorboard.summary import hparams

from onlineco.storage.records import Row

_NOT_CURVES = ("phase", "iteration", "samples", "reward_stderr", "n")
_SUFFIX = ".onlineco"


class Board:
    """Replaces the folder's events with one file that starts with `rows`, so no step appears twice."""

    def __init__(self, folder: Path, rows: list[Row]) -> None:
        for earlier in folder.glob(f"events.out.tfevents.*{_SUFFIX}"):
            earlier.unlink()
        # With `purge_step`, a TensorBoard that is watching starts over too.
        self.writer = SummaryWriter(str(folder), purge_step=0, flush_secs=2, filename_suffix=_SUFFIX)
        for row in rows:
            self.add_row(row)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.writer.close()

    def add_row(self, row: Row) -> None:
        scalars = {f"{row['phase']}/{key}": value for key, value in row.items() if key not in _NOT_CURVES}
        self.add_scalars(scalars, row["samples"])

    def add_scalars(self, scalars: dict[str, float], step: int) -> None:
        for tag, value in scalars.items():
            self.writer.add_scalar(tag, value, step)

    def add_image(self, tag: str, pixels: np.ndarray, step: int) -> None:
        self.writer.add_image(tag, pixels, step, dataformats="HWC")

    def add_hparams(self, settings: dict[str, Any]) -> None:
        """Into this file.

        `SummaryWriter.add_hparams` would start another run, and fix the table's columns.
        """
        plain = {key: value for key, value in settings.items() if isinstance(value, str | int | float)}
        _, session_start, _ = hparams(plain, {})
        assert self.writer.file_writer
        self.writer.file_writer.add_summary(session_start)
