"""Chooses the engine for the settings `engine`, `device` and `threads`."""

import logging

import torch

from onlineco.compiler.engine import Engine
from onlineco.core.errors import UserError

log = logging.getLogger(__name__)


def make_engine(name: str = "auto", device: str = "auto", threads: int = 1) -> Engine:
    if device == "cuda" and not torch.cuda.is_available():
        raise UserError("device=cuda, but PyTorch finds no GPU here; use device=cpu")
    if device == "cuda" and name == "numba":
        raise UserError("engine=numba runs on the CPU alone; use device=cpu or engine=auto")
    place = torch.device("cuda" if device != "cpu" and torch.cuda.is_available() else "cpu")

    if name == "triton" or (name == "auto" and place.type == "cuda"):
        if not (fault := _why_no_triton(place)):
            from onlineco.compiler.triton_engine import TritonEngine

            return TritonEngine(place)
        # Even on a GPU, torch is slower than numba on one core.
        name = "numba" if name == device == "auto" else "torch"
        log.warning(f"{fault}, so the {name} engine takes over")
    if name == "torch":
        from onlineco.compiler.torch_engine import TorchEngine

        return TorchEngine(place)
    from onlineco.compiler.numba_engine import NumbaEngine

    return NumbaEngine(threads)


def _why_no_triton(device: torch.device) -> str | None:
    try:
        import triton

        if device.type == "cuda":
            triton.runtime.driver.active.get_current_target()  # it builds its launcher with a C compiler
    except ImportError:
        return "Triton is not installed"
    except Exception as error:
        return f"Triton cannot start ({str(error).splitlines()[0]})"
    return None
