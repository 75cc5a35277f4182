"""The engines of a GPU, and whether one can be trusted. Importing this loads PyTorch."""

import functools
import logging
from typing import Any

import numpy as np
import torch

from onlineco import ops
from onlineco.compiler.cuda_engine import CudaEngine
from onlineco.compiler.engine import Engine, Grid, record
from onlineco.compiler.torch_engine import TorchEngine
from onlineco.core.devices import cast, library_of, on_device, to_host
from onlineco.core.errors import UserError
from onlineco.core.rng import Key, Purpose, Stream, starting_words
from onlineco.ops import Lanes

log = logging.getLogger(__name__)


def demanded_engine(name: str) -> Engine:
    """For `device=cuda`."""
    if not torch.cuda.is_available():
        raise UserError("device=cuda, but PyTorch finds no GPU here; use device=cpu")
    try:
        return _engine(name)
    except (ImportError, RuntimeError) as error:
        raise UserError(
            f"engine=nvrtc cannot start ({_first_line(error)}); it needs an NVIDIA GPU and the package "
            "cuda-bindings, but engine=torch does not"
        ) from None


@functools.cache
def trusted_engine(name: str) -> Engine | None:
    """For `device=auto`. None unless there is a GPU that agrees with the CPU on a small trial."""
    if not torch.cuda.is_available():
        return None
    try:
        found = _trial(engine := _engine(name))
    except Exception as error:  # drivers and compilers fail in ways of their own
        log.warning(f"Warning: the GPU failed a small trial ({_first_line(error)}), so the CPU takes over.")
        return None
    if not np.allclose(found, _trial(TorchEngine("cpu")), rtol=1e-4):
        log.warning("Warning: the GPU and the CPU disagree on a small trial, so the CPU takes over.")
        return None
    return engine


def _engine(name: str) -> Engine:
    if name == "torch":
        return TorchEngine("cuda")
    from onlineco.compiler import nvrtc

    nvrtc.version()  # the first call looks for the library
    return CudaEngine("cuda", nvrtc.load)


def _first_line(error: Exception) -> str:
    return f"{type(error).__name__}: {error}".splitlines()[0]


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
