"""The CPU engine: each program becomes one vectorised function, cached on disk by Numba."""

import hashlib
import types
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numba
import numpy as np
import torch
from numba.extending import intrinsic
from torch import Tensor

from onlineco import npg
from onlineco.features import Basis, PolynomialBasis, TabulatedBasis
from onlineco.rollout import moments, numba_moments, simd, trace
from onlineco.rollout.engine import Kernel, Program
from onlineco.rollout.simd import WIDTH

_POINTERS = ("ints", "floats", "tables", "table", "out")
_SCALARS = ("iteration", "group", "groups", "first_lane", "lanes")
_SIGNATURE = "void(i8, i8, i4[::1], f4[::1], f4[::1], f4[:, ::1], f4[:, :, ::1], i8)"
_LOWERING_VERSION = hashlib.sha256(Path(simd.__file__).read_bytes()).hexdigest()[:8]

_compiled: dict[str, Callable[..., None]] = {}
_play_lanes: Any = None  # `_jit` gives each copy of `_play_groups` its own


def _play_groups(
    first: int, stride: int, ints: Any, floats: Any, tables: Any, table: Any, out: Any, iteration: int
) -> None:
    _, groups, lanes = out.shape
    for group in range(first, groups, stride):
        for first_lane in range(0, lanes, WIDTH):
            _play_lanes(ints, floats, tables, table, out, iteration, group, groups, first_lane, lanes)


def _jit(recorded: trace.Trace) -> Callable[..., None]:
    def lower(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        arguments = {
            name: context.make_array(kind)(context, builder, value).data
            if name in _POINTERS
            else builder.trunc(value, simd.INT)
            for name, kind, value in zip(_POINTERS + _SCALARS, signature.args, operands)
        }
        simd.Lowering(builder, arguments).emit(recorded)
        return context.get_dummy_value()

    @intrinsic
    def play_lanes(typing, ints, floats, tables, table, out, iteration, group, groups, first, lanes):  # type: ignore[no-untyped-def]
        return numba.void(ints, floats, tables, table, out, *[numba.int64] * len(_SCALARS)), lower

    # Numba files its cache under a function's name, so the name must say what the code is.
    name = f"play_{recorded.fingerprint()}_{_LOWERING_VERSION}"
    if name not in _compiled:
        function = types.FunctionType(_play_groups.__code__, {**globals(), "_play_lanes": play_lanes}, name)
        function.__qualname__ = name
        with simd.in_written_order():
            _compiled[name] = numba.njit(_SIGNATURE, nogil=True, cache=True)(function)
    return _compiled[name]


class NumbaEngine:
    name = "numba"
    device = torch.device("cpu")

    def __init__(self, threads: int = 1) -> None:
        self.threads = threads
        self.helpers = ThreadPoolExecutor(max(1, threads - 1))

    def share(self, function: Callable[..., None], *arguments: Any) -> None:
        """Deal the groups out to the threads. Each writes its own rows, so their number changes no bit."""
        shares = [self.helpers.submit(function, k, self.threads, *arguments) for k in range(1, self.threads)]
        function(0, self.threads, *arguments)
        for share in shares:
            share.result()

    def compile(self, program: Program, basis: Basis, groups: int, lanes: int) -> Kernel:
        recorded = trace.record(program, basis.fold(np.zeros(basis.size)).shape)
        function, data = _jit(recorded), recorded.data()
        out = np.empty((len(recorded.outputs), groups, lanes), dtype=np.float32)
        result = torch.from_numpy(out)

        def kernel(iteration: int, theta: Tensor) -> Tensor:
            self.share(function, *data, basis.fold(theta.numpy()).astype(np.float32), out, iteration)
            return result

        return kernel

    def statistics(self, basis: Basis, batch: npg.Batch) -> tuple[Tensor, Tensor]:
        if len(batch.slope) > 1:
            return npg.fisher_and_gradient(basis, batch)
        variables, curvature, slope = (part.numpy() for part in batch)
        if isinstance(basis, TabulatedBasis):
            fisher, gradient = numba_moments.tabulated(basis.flat, variables[0, 0], curvature[0, 0], slope[0])
        else:
            assert isinstance(basis, PolynomialBasis)
            layout = moments.layout_of(basis)
            second, first = (np.empty((len(basis.clock), size)) for size in layout.sizes)
            arguments = basis.degrees, layout.split, variables[0], curvature[0, 0], slope[0], second, first
            self.share(numba_moments.per_step, *arguments)
            fisher, gradient = layout.assemble(second, first, slope.size)
        return torch.from_numpy(fisher), torch.from_numpy(gradient)
