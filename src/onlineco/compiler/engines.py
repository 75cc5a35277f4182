"""Chooses the engine for the settings `engine`, `device` and `threads`. Only a GPU makes it load PyTorch."""

import ctypes
import logging
import sys
from collections.abc import Callable
from typing import NamedTuple

from onlineco.compiler.cuda_engine import CudaEngine, load
from onlineco.compiler.engine import Engine
from onlineco.compiler.numba_engine import NumbaEngine, free_cores
from onlineco.compiler.trace import Trace, walk
from onlineco.core.errors import UserError

log = logging.getLogger(__name__)

# Rough seconds for a statement of an episode's trace: in one lane of a core, in one thread of a GPU, and to
# build a run's kernels.
_ON_A_CORE, _IN_A_THREAD, _TO_BUILD = 3e-11, 3e-9, 0.004
_TO_START, _TO_LAUNCH_A_BATCH = 5.0, 1e-3  # seconds, on a GPU


class Workload(NamedTuple):
    episode: Trace
    options: int
    steps: float  # of all its episodes
    batches: int
    steps_in_turn: float  # of one episode in each batch, which no number of threads makes quicker

    def repays_a_gpu(self, threads: int) -> bool:
        statements = sum(1 for _ in walk(self.episode.statements))
        on_cpu = _ON_A_CORE * statements * self.options * self.steps / threads
        playing = _IN_A_THREAD * statements * self.options * self.steps_in_turn
        return on_cpu >= _TO_START + _TO_BUILD * statements + _TO_LAUNCH_A_BATCH * self.batches + playing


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
    if device == "cuda":
        from onlineco.compiler.gpu import demanded_engine

        return demanded_engine(name)
    if device == "auto" and name != "numba" and _has_driver():
        if name == "auto" and workload and not workload().repays_a_gpu(threads):
            log.info("The CPU should finish this sooner than the GPU; device=cuda insists.")
        else:
            from onlineco.compiler.gpu import trusted_engine

            if engine := trusted_engine(name):
                return engine
    if name == "torch":
        from onlineco.compiler.torch_engine import TorchEngine

        return TorchEngine("cpu")
    return CudaEngine("cpu", load) if name == "nvrtc" else NumbaEngine(threads)


def _has_driver() -> bool:
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    return True
