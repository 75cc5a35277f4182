"""Chooses the engine for the settings `engine`, `device` and `threads`."""

import functools
import logging
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from onlineco import ops
from onlineco.compiler.engine import Engine, Grid, record
from onlineco.compiler.torch_engine import TorchEngine
from onlineco.compiler.trace import Trace, walk
from onlineco.core.errors import UserError
from onlineco.core.rng import Key, Purpose, Stream, starting_words
from onlineco.ops import Lanes

log = logging.getLogger(__name__)

# Rough rates, for each statement of an episode's trace: a step on a core, and compiling a run's kernels.
_CPU_SECONDS, _COMPILING_SECONDS = 3e-11, 0.02
_GPU_START = 5.0  # seconds


class Workload(NamedTuple):
    episode: Trace
    steps: int
    options: int

    @property
    def statements(self) -> int:
        return sum(1 for _ in walk(self.episode.statements))


def make_engine(
    name: str = "auto", device: str = "auto", threads: int = 1, workload: Callable[[], Workload] | None = None
) -> Engine:
    if device == "cuda" and not torch.cuda.is_available():
        raise UserError("device=cuda, but PyTorch finds no GPU here; use device=cpu")
    if device == "cuda" and name == "numba":
        raise UserError("engine=numba runs on the CPU alone; use device=cpu or engine=auto")
    if device == "auto":
        has_gpu = name != "numba" and torch.cuda.is_available()
        is_chosen = has_gpu and _suits_gpu(name, threads, workload if name == "auto" else None)
        device = "cuda" if is_chosen else "cpu"
    place = torch.device(device)

    if name == "triton" or (name == "auto" and place.type == "cuda"):
        if not (fault := _why_no_triton(place)):
            from onlineco.compiler.triton_engine import TritonEngine

            return TritonEngine(place)
        name = "torch"
        log.warning(f"{fault}, so the torch engine takes over")
    if name == "torch":
        return TorchEngine(place)
    from onlineco.compiler.numba_engine import NumbaEngine

    return NumbaEngine(threads)


def _suits_gpu(name: str, threads: int, workload: Callable[[], Workload] | None) -> bool:
    if workload:
        work = workload()
        on_cpu = _CPU_SECONDS * work.statements * work.steps * work.options / threads
        compiling = _GPU_START + _COMPILING_SECONDS * work.statements
        if on_cpu < compiling:
            log.info("This is done on the CPU sooner than it is compiled for the GPU; device=cuda insists.")
            return False
    if fault := _why_no_gpu(with_triton=name != "torch"):
        log.warning(f"Warning: {fault}, so the CPU takes over.")
    return not fault


@functools.cache
def _why_no_gpu(with_triton: bool) -> str | None:
    """Even on a GPU, the torch engine is slower than numba on one core. So it is no stand-in for Triton."""
    place = torch.device("cuda")
    if with_triton and (fault := _why_no_triton(place)):
        return fault
    try:
        if with_triton:
            from onlineco.compiler.triton_engine import TritonEngine

            found = _trial(TritonEngine(place))
        else:
            found = _trial(TorchEngine(place))
    except Exception as error:  # drivers and compilers fail in ways of their own
        first_line, *_ = f"{type(error).__name__}: {error}".splitlines()
        return f"the GPU failed a small trial ({first_line})"
    if not torch.allclose(found, _trial(TorchEngine(torch.device("cpu"))), rtol=1e-4):
        return "the GPU and the CPU disagree on a small trial"
    return None


def _trial(engine: Engine) -> torch.Tensor:
    """Random numbers, a loop and a table, and then the algebra of an update."""

    def program(grid: Grid, table: Any) -> tuple[Lanes, ...]:
        def add(t: Lanes, carry: tuple[Lanes, ...]) -> tuple[Lanes, ...]:
            goes_on, total, *words = carry
            stream = Stream(tuple(words))
            return goes_on, total + ops.exp(stream()) * ops.lookup(table, t), *stream.words

        words = starting_words(Key(0, Purpose.SCORING), grid.iteration, grid.group, grid.lane)
        return grid.repeat(0, 3, add, (1.0, 0.0, *words))[1:2]

    table = torch.tensor([1.0, 2.0, 3.0], device=engine.device)
    (totals,) = engine.compile(record(program, (3,)), 2, 32)(0, table).double()
    return torch.linalg.cholesky(totals @ totals.T).cpu()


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
