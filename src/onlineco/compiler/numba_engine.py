"""The CPU engine: each program becomes one vectorised function, cached on disk by Numba."""

import hashlib
import types
from pathlib import Path
from typing import Any

import numba
import numpy as np
import torch
from numba.extending import intrinsic
from torch import Tensor

from onlineco.compiler import simd, trace
from onlineco.compiler.crew import JOB, Crew
from onlineco.compiler.engine import Kernel, Program
from onlineco.learning import npg
from onlineco.models import moments, numba_moments
from onlineco.models.bases import Basis, PolynomialBasis, TabulatedBasis

_SCALARS = ("lanes", "groups", "iteration")
_POINTERS = {"ints": simd.INT, **dict.fromkeys(("floats", "tables", "table", "out"), simd.FLOAT)}
_LOWERING_VERSION = hashlib.sha256(Path(simd.__file__).read_bytes()).hexdigest()[:8]
_SHARES_PER_THREAD = 6  # of the statistics: enough to even out the threads, few enough to reuse buffers

_compiled: dict[str, Any] = {}
# `_jit` gives each copy of `_play_group` its own of these.
_play_block: Any = None
_play_last_block: Any = None
_width = _last_width = 0


def _play_group(group: int, words: Any) -> None:
    lanes = words[0]
    for first_lane in range(0, lanes, _width):
        # The first test is a constant, so equal widths leave one copy of the kernel.
        if _last_width < _width and lanes - first_lane <= _last_width:
            _play_last_block(words, group, first_lane)
        else:
            _play_block(words, group, first_lane)


def _jit(recorded: trace.Trace, lanes: int) -> Any:
    """A job for the crew, whose arguments are _SCALARS and then _POINTERS."""
    width, last_width = simd.block_widths(recorded, lanes)
    # Numba files its cache under a function's name, so the name must say what the code is.
    name = f"play_{recorded.fingerprint()}_{width}_{last_width}_{_LOWERING_VERSION}"
    if name not in _compiled:
        scope = globals() | {
            "_width": width,
            "_last_width": last_width,
            "_play_block": _block_player(recorded, width),
            "_play_last_block": _block_player(recorded, last_width),
        }
        function = types.FunctionType(_play_group.__code__, scope, name)
        function.__qualname__ = name
        with simd.in_written_order():
            _compiled[name] = numba.cfunc(JOB, cache=True)(function)
    return _compiled[name]


def _block_player(recorded: trace.Trace, width: int) -> Any:
    def lower(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        names = (*_SCALARS, *_POINTERS)
        words = {name: builder.load(builder.gep(operands[0], [simd.INT(k)])) for k, name in enumerate(names)}
        words |= {"group": operands[1], "first_lane": operands[2]}
        arguments = {
            name: builder.inttoptr(word, _POINTERS[name].as_pointer())
            if name in _POINTERS
            else builder.trunc(word, simd.INT)
            for name, word in words.items()
        }
        simd.Lowering(builder, arguments, width).emit(recorded)
        return context.get_dummy_value()

    @intrinsic
    def play_block(typing: Any, words: Any, group: Any, first_lane: Any) -> Any:
        return numba.void(words, numba.int64, numba.int64), lower

    return play_block


class NumbaEngine:
    """Each item of a job writes rows of its own, so the number of threads changes no bit."""

    name = "numba"
    device = torch.device("cpu")

    def __init__(self, threads: int = 1) -> None:
        self.crew = Crew(threads)

    def compile(self, program: Program, basis: Basis, groups: int, lanes: int) -> Kernel:
        recorded = trace.record(program, basis.fold(np.zeros(basis.size)).shape)
        job, data = _jit(recorded, lanes), recorded.data()
        out = np.empty((len(recorded.outputs), groups, lanes), dtype=np.float32)
        result = torch.from_numpy(out)

        def kernel(iteration: int, theta: Tensor, wait: bool = True) -> Tensor:
            table = basis.fold(theta.numpy()).astype(np.float32, order="C")
            self.crew.start(job, groups, lanes, groups, iteration, *data, table, out)
            if wait:
                self.wait()
            return result

        return kernel

    def wait(self) -> None:
        self.crew.finish()

    def statistics(self, basis: Basis, batch: npg.Batch) -> tuple[Tensor, Tensor]:
        variables, curvature, slope = (np.ascontiguousarray(part.numpy(), np.float32) for part in batch)
        if isinstance(basis, TabulatedBasis):
            fisher, gradient = numba_moments.tabulated(basis.flat, variables[0, 0], curvature[0, 0], slope[0])
        else:
            assert isinstance(basis, PolynomialBasis)
            summed = self._by_moments if basis.options == 1 else _across_options
            fisher, gradient = summed(basis, variables, curvature, slope)
        return torch.from_numpy(fisher), torch.from_numpy(gradient)

    def _by_moments(self, basis: PolynomialBasis, *batch: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        layout, (_, count, steps, lanes) = moments.layout_of(basis), batch[0].shape
        second, first = (np.empty((steps, size)) for size in layout.sizes)
        shares = 1 if self.crew.threads == 1 else _SHARES_PER_THREAD * self.crew.threads
        sizes, degrees = (shares, layout.split, count, steps, lanes), np.array(basis.degrees, dtype=np.int64)
        self.crew.start(numba_moments.per_step, shares, *sizes, degrees, *batch, second, first)
        self.wait()
        return layout.assemble(second, first, steps * lanes)


def _across_options(basis: PolynomialBasis, *batch: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    second, first = numba_moments.across_options(np.array(basis.degrees), *batch)
    clock, count = basis.clock, batch[0][0, 0].size
    fisher = np.einsum("ta,tb,tij->aibj", clock, clock, second).reshape(basis.size, basis.size)
    return fisher / count, (clock.T @ first).ravel() / count
