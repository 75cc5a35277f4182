"""The engines that need PyTorch, and whether a GPU can be trusted."""

import functools
import logging
from typing import Any

import numpy as np
import torch

from onlineco import ops
from onlineco.compiler.engine import Engine, Grid, record
from onlineco.compiler.torch_engine import TorchEngine
from onlineco.core.devices import Device, cast, library_of, on_device, to_host
from onlineco.core.errors import UserError
from onlineco.core.rng import Key, Purpose, Stream, starting_words
from onlineco.ops import Lanes

log = logging.getLogger(__name__)


def tensor_engine(name: str, device: str) -> Engine | None:
    """None if both are "auto", and the CPU's own engine must take over."""
    if device == "cuda" and not torch.cuda.is_available():
        raise UserError("device=cuda, but PyTorch finds no GPU here; use device=cpu")
    place: Device = "cuda" if device == "cuda" or (device == "auto" and _suits_gpu(name)) else "cpu"
    if name == "auto" and place == "cpu":
        return None
    if name != "torch" and (fault := _why_no_triton(place)):
        name = "torch"
        log.warning(f"{fault}, so the torch engine takes over")
    return _engine(name, place)


def _engine(name: str, device: Device) -> Engine:
    if name == "torch":
        return TorchEngine(device)
    from onlineco.compiler.triton_engine import TritonEngine

    return TritonEngine(device)


def _suits_gpu(name: str) -> bool:
    if not torch.cuda.is_available():
        return False
    if fault := _why_no_gpu(name):
        log.warning(f"Warning: {fault}, so the CPU takes over.")
    return not fault


@functools.cache
def _why_no_gpu(name: str) -> str | None:
    """Even on a GPU, the torch engine is slower than numba on one core. So it is no stand-in for Triton."""
    if name != "torch" and (fault := _why_no_triton("cuda")):
        return fault
    try:
        found = _trial(_engine(name, "cuda"))
    except Exception as error:  # drivers and compilers fail in ways of their own
        first_line, *_ = f"{type(error).__name__}: {error}".splitlines()
        return f"the GPU failed a small trial ({first_line})"
    if not np.allclose(found, _trial(TorchEngine("cpu")), rtol=1e-4):
        return "the GPU and the CPU disagree on a small trial"
    return None


def _trial(engine: Engine) -> np.ndarray:
    """Random numbers, a loop and a table, and then the algebra of an update."""

    def program(grid: Grid, table: Any) -> tuple[Lanes, ...]:
        def add(t: Lanes, carry: tuple[Lanes, ...]) -> tuple[Lanes, ...]:
            goes_on, total, *words = carry
            stream = Stream(tuple(words))
            return goes_on, total + ops.exp(stream()) * ops.lookup(table, t), *stream.words

        words = starting_words(Key(0, Purpose.SCORING), grid.iteration, grid.group, grid.lane)
        return grid.repeat(0, 3, add, (1.0, 0.0, *words))[1:2]

    table = on_device(np.array([1.0, 2.0, 3.0]), engine.device)
    (totals,) = cast(engine.compile(record(program, (3,)), 2, 32)(0, table), "float64")
    return to_host(library_of(totals).linalg.cholesky(totals @ totals.T))


def _why_no_triton(device: Device) -> str | None:
    try:
        import triton

        if device == "cuda":
            triton.runtime.driver.active.get_current_target()  # it builds its launcher with a C compiler
    except ImportError:
        return "Triton is not installed"
    except Exception as error:
        return f"Triton cannot start ({str(error).splitlines()[0]})"
    return None
