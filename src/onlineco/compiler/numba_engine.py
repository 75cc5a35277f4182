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

from onlineco.compiler import jit, lane_arrays, simd, vector_math
from onlineco.compiler.engine import Kernel
from onlineco.compiler.trace import POOLS, Trace
from onlineco.compiler.workers import JOB, Workers

_SCALARS = ("lanes", "groups", "iteration")
_POINTERS = {name: simd.TYPES[kind] for name, kind in (POOLS | {"out": "float32"}).items()}
_LOWERING_VERSION = hashlib.sha256(
    b"".join(Path(str(module.__file__)).read_bytes() for module in (simd, lane_arrays, vector_math))
).hexdigest()[:8]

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


def _jit(recorded: Trace, lanes: int) -> Any:
    """A job for the workers, whose arguments are _SCALARS and then _POINTERS."""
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
            _compiled[name] = jit.cfunc(JOB)(function)
    return _compiled[name]


def _block_player(recorded: Trace, width: int) -> Any:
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
        self.workers = Workers(threads)

    def compile(self, trace: Trace, groups: int, lanes: int) -> Kernel:
        job, pools = _jit(trace, lanes), trace.pools.values()
        out = np.empty((len(trace.outputs) + trace.notes, groups, lanes), dtype=np.float32)
        result, addresses = torch.from_numpy(out), [x.ctypes.data for x in (*pools, out)]

        def kernel(iteration: int, table: Any, wait: bool = True) -> Tensor:
            table = table.astype(np.float32, order="C")
            if trace.notes:
                self.wait()
                out[len(trace.outputs) :] = 0
            self.workers.start(
                job,
                groups,
                lanes,
                groups,
                iteration,
                *addresses[:-1],
                table,
                addresses[-1],
                owner=(pools, out),
            )
            if wait:
                self.wait()
            return result

        return kernel

    def wait(self) -> None:
        self.workers.finish()
