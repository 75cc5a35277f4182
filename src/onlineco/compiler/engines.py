"""Chooses the engine for the settings `engine`, `device` and `threads`. Only a GPU makes it load PyTorch."""

import ctypes
import logging
from collections.abc import Callable
from typing import NamedTuple

from onlineco.compiler.engine import Engine
from onlineco.compiler.numba_engine import NumbaEngine
from onlineco.compiler.threads import free_cores
from onlineco.compiler.trace import Trace, walk
from onlineco.core.errors import UserError

log = logging.getLogger(__name__)

# Rough rates, for each statement of an episode's trace: a step on a core, and compiling a run's kernels.
_CPU_SECONDS, _COMPILING_SECONDS = 3e-11, 0.02
_GPU_START = 5.0  # seconds
_DRIVERS = ("libcuda.so.1", "libamdhip64.so", "nvcuda.dll")


class Workload(NamedTuple):
    episode: Trace
    steps: int
    options: int

    def repays_a_gpu(self, threads: int) -> bool:
        statements = sum(1 for _ in walk(self.episode.statements))
        on_cpu = _CPU_SECONDS * statements * self.steps * self.options / threads
        return on_cpu >= _GPU_START + _COMPILING_SECONDS * statements


def make_engine(
    name: str = "auto",
    device: str = "auto",
    threads: int | None = None,
    workload: Callable[[], Workload] | None = None,
) -> Engine:
    """Without `threads`, it takes the free cores."""
    threads = threads or free_cores()
    if device == "cuda" and name == "numba":
        raise UserError("engine=numba runs on the CPU alone; use device=cpu or engine=auto")
    if device == "auto" and (name == "numba" or not _has_driver()):
        device = "cpu"
    if device == "auto" and name == "auto" and workload and not workload().repays_a_gpu(threads):
        log.info("This is done on the CPU sooner than it is compiled for the GPU; device=cuda insists.")
        device = "cpu"
    if device == "cpu" and name in ("auto", "numba"):
        return NumbaEngine(threads)
    from onlineco.compiler.gpu import tensor_engine

    return tensor_engine(name, device) or NumbaEngine(threads)


def _has_driver() -> bool:
    for library in _DRIVERS:
        try:
            ctypes.CDLL(library)
        except OSError:
            continue
        return True
    return False
