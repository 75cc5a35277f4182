"""TensorBoard events, written at once rather than by a thread, so that a full disk is a plain error."""

import struct
import time
from pathlib import Path
from typing import Any, Self

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams.summary_v2 import hparams_pb
from tensorboard.summary.writer.record_writer import RecordWriter

from onlineco.storage.records import Row

_NOT_CURVES = ("phase", "iteration", "samples", "reward_stderr", "n")


class Board:
    """Replaces the folder's events with one file that starts with `rows`, so no step appears twice."""

    def __init__(self, folder: Path, rows: list[Row]) -> None:
        earlier = list(folder.glob("events.out.tfevents.*.onlineco"))
        self.writer = RecordWriter((folder / f"events.out.tfevents.{time.time_ns()}.onlineco").open("wb"))
        self._write(file_version="brain.Event:2")
        self._write(step=0, session_log=SessionLog(status=SessionLog.START))  # a live TensorBoard starts over
        for row in rows:
            self.add_row(row)
        for path in earlier:
            path.unlink()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.writer.close()

    def add_row(self, row: Row) -> None:
        scalars = {f"{row['phase']}/{key}": value for key, value in row.items() if key not in _NOT_CURVES}
        self.add_scalars(scalars, row["samples"])

    def add_scalars(self, scalars: dict[str, float], step: int) -> None:
        values = [Summary.Value(tag=tag, simple_value=value) for tag, value in scalars.items()]
        self._write(step=step, summary=Summary(value=values))

    def add_png(self, tag: str, png: bytes, step: int) -> None:
        width, height = struct.unpack(">II", png[16:24])
        image = Summary.Image(height=height, width=width, colorspace=4, encoded_image_string=png)
        self._write(step=step, summary=Summary(value=[Summary.Value(tag=tag, image=image)]))

    def add_hparams(self, settings: dict[str, Any]) -> None:
        plain = {key: value for key, value in settings.items() if isinstance(value, str | int | float)}
        self._write(summary=hparams_pb(plain))

    def _write(self, **fields: Any) -> None:
        self.writer.write(Event(wall_time=time.time(), **fields).SerializeToString())
        self.writer.flush()
