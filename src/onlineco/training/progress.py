"""How far a run has got: all that a checkpoint must hold, and its file."""

import io
import zipfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from onlineco.core.errors import UserError
from onlineco.core.files import write_atomically
from onlineco.storage import records


@dataclass
class Progress:
    """Plain numbers, lists and tensors, so that it loads with `weights_only=True`."""

    stage: int = 0
    iteration: int = 0  # updates done in the stage
    theta: Tensor | None = None  # None until the stage starts
    average: Tensor | None = None  # of the stage's θ so far, with npg.average
    best: Tensor | None = None  # these three are the `Selector`'s
    leader: Tensor | None = None
    idle_checks: int = 0
    previous_theta: Tensor | None = None  # the result of the stage before
    rows: list[records.Row] = field(default_factory=list)
    seconds: dict[str, float] = field(default_factory=lambda: {"warmup": 0.0, "final": 0.0})
    steps: dict[str, int] = field(default_factory=lambda: {"warmup": 0, "final": 0})  # if counted
    engine: str | None = None  # and its device, as last used
    reach: int | None = None  # of the branches, if they are cut
    is_skipped: bool = False  # the final phase, since the warm-up found that it would not pay
    is_out_of_time: bool = False  # the stage has had its share of `seconds`
    # The stage's running diagnostics, and the iterations that they have yet to take in.
    err_sum: float = 0.0
    err_weight: float = 0.0
    bound: dict[str, float] = field(default_factory=dict)
    thetas: list[Tensor] = field(default_factory=list)
    directions: list[Tensor] = field(default_factory=list)

    @property
    def result(self) -> Tensor:
        """What the stage would end with now, but for the `Selector`."""
        assert self.theta is not None
        return self.theta if self.average is None else self.average

    def next_stage(self) -> "Progress":
        return Progress(
            self.stage + 1,
            previous_theta=self.result,
            rows=self.rows,
            seconds=self.seconds,
            steps=self.steps,
            engine=self.engine,
        )


def save(path: Path, settings: dict[str, Any], progress: Progress) -> None:
    content = io.BytesIO()
    torch.save(
        {"format": records.FORMATS[records.CHECKPOINT], "settings": settings, "progress": vars(progress)},
        content,
    )
    write_atomically(path, content.getvalue())


def load(path: Path) -> tuple[dict[str, Any], Progress]:
    """Onto the CPU, so that a busy GPU is not taken for a damaged file."""
    try:
        with zipfile.ZipFile(path) as archive:
            if archive.testzip():  # torch.load does not look at the checksums
                raise zipfile.BadZipFile("a checksum is wrong")
        content = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:
        raise UserError(
            f"{path} is damaged ({type(error).__name__}), and nothing was changed; "
            "restore it from a copy, or train in another folder"
        ) from None
    content = records.upgraded(records.CHECKPOINT, path, content)
    return content["settings"], Progress(**content["progress"])
