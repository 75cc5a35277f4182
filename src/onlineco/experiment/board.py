"""A run's curves, picture and settings, for TensorBoard."""

from pathlib import Path
from typing import Any, Self

from torch.utils.tensorboard import SummaryWriter
from torch.utils.tensorboard.summary import hparams

from onlineco.evaluation.ceiling import ceiling_of
from onlineco.policies.records import Row
from onlineco.policies.saved import SavedPolicy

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
        self._add_scalars(scalars, row["samples"])

    def _add_scalars(self, scalars: dict[str, float], step: int) -> None:
        for tag, value in scalars.items():
            self.writer.add_scalar(tag, value, step)

    def add_end(self, summary: dict[str, Any], policy: SavedPolicy) -> None:
        from onlineco.report import pictures  # here, since Matplotlib takes a second to import

        # TensorBoard's table opens with the first few names in the alphabet, hence "_" and "end".
        leading = {f"_{key}": summary[key] for key in ("experiment", "mode", "seed")}
        others = {key: value for key, value in summary["settings"].items() if key not in ("name", "seed")}
        self._add_hparams(leading | others)
        step = summary["samples"]["final"]
        self._add_scalars(
            {f"end/{key}": summary[key] for key in ("value", "gap") if summary[key] is not None}, step
        )
        if not policy.task.obstacle:
            pixels = pictures.pixels(policy, ceiling_of(policy.task))
            self.writer.add_image("policy", pixels, step, dataformats="HWC")

    def _add_hparams(self, settings: dict[str, Any]) -> None:
        """Into this file.

        `SummaryWriter.add_hparams` would start another run, and fix the table's columns.
        """
        plain = {key: value for key, value in settings.items() if isinstance(value, str | int | float)}
        _, session_start, _ = hparams(plain, {})
        assert self.writer.file_writer
        self.writer.file_writer.add_summary(session_start)
