"""A run's progress in checkpoint.pt, where its arrays are tensors."""

import io
import zipfile
from dataclasses import is_dataclass
from pathlib import Path
from typing import Any

import torch

from onlineco.core.errors import UserError
from onlineco.core.files import write_atomically
from onlineco.learning.progress import Progress
from onlineco.policies import records


def save(path: Path, settings: dict[str, Any], progress: Progress) -> None:
    content = io.BytesIO()
    parts = vars(progress.with_arrays(lambda x: torch.as_tensor(x).cpu().clone()))
    stored = {name: vars(x) if is_dataclass(x) else x for name, x in parts.items()}
    torch.save(
        {"format": records.FORMATS[records.CHECKPOINT], "settings": settings, "progress": stored}, content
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
    return content["settings"], Progress.of(content["progress"]).with_arrays(torch.Tensor.numpy)
