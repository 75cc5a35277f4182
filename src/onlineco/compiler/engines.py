"""Algorithm 2, written once in `programs`, and the three engines that run it."""

import importlib.util
import logging

import torch

from onlineco.compiler.engine import Engine
from onlineco.core.errors import UserError

ENGINES = ("auto", "torch", "numba", "triton")
DEVICES = ("auto", "cpu", "cuda")

log = logging.getLogger(__name__)


def make_engine(name: str = "auto", device: str = "auto", threads: int = 1) -> Engine:
    if device == "auto":
        device = "cuda" if torch.cuda.is_available() and name != "numba" else "cpu"
    if device == "cuda" and not torch.cuda.is_available():
        raise UserError("device=cuda, but PyTorch finds no GPU here; use device=cpu")
    if name == "auto":
        name = "triton" if device == "cuda" else "numba"
    if name == "triton" and importlib.util.find_spec("triton") is None:
        log.warning("Triton is not installed, so the torch engine takes over")
        name = "torch"

    if name == "numba":
        from onlineco.compiler.numba_engine import NumbaEngine

        if device != "cpu":
            raise UserError("engine=numba runs on the CPU alone; use device=cpu or engine=auto")
        return NumbaEngine(threads)
    if name == "triton":
        from onlineco.compiler.triton_engine import TritonEngine

        return TritonEngine(torch.device(device))
    from onlineco.compiler.torch_engine import TorchEngine

    return TorchEngine(torch.device(device))
