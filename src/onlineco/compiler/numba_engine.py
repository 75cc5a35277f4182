"""The CPU engine: each program becomes one vectorised function, which all threads run at once."""

import ctypes
import hashlib
from pathlib import Path
from typing import Any

import numpy as np
from llvmlite import ir

from onlineco.compiler import lane_arrays, machine_code, simd, vector_math
from onlineco.compiler.engine import Engine, Kernel
from onlineco.compiler.lane_arrays import counting
from onlineco.compiler.simd import INT
from onlineco.compiler.threads import Threads
from onlineco.compiler.trace import POOLS, Kind, Trace

_NUMBERS = ("iteration", "groups", "lanes", "share")
_ARRAYS: dict[str, Kind] = POOLS | {"out": "float32", "claimed": "int32"}
_SIGNATURE = ctypes.CFUNCTYPE(None, *[ctypes.c_int32] * len(_NUMBERS), *[ctypes.c_void_p] * len(_ARRAYS))
_SHARES = 64  # of the blocks of lanes: enough to even out the threads, few enough that they write far apart
_KEPT_BYTES = 31 * 2**20
_LOWERING = hashlib.sha256(
    b"".join(
        Path(str(file)).read_bytes()
        for file in (__file__, *(x.__file__ for x in (simd, lane_arrays, vector_math, machine_code)))
    )
).hexdigest()


class NumbaEngine(Engine):
    """Each lane writes results of its own, so the number of threads changes no bit."""

    name = "numba"

    def __init__(self, threads: int = 1) -> None:
        self.threads, self.cores = Threads(threads), threads
        # Once glibc has seen so large a block freed, it keeps smaller ones, and the shards' arrays are
        # not paged in afresh at each iteration.
        np.empty(_KEPT_BYTES, np.uint8)

    def map(self, function: Any, items: Any) -> list[Any]:
        return self.threads.map(function, items)

    def compile(self, trace: Trace, groups: int, lanes: int) -> Kernel:
        widths = simd.block_widths(trace, lanes)
        name = f"{trace.fingerprint()} {widths} {_LOWERING}"
        play = _SIGNATURE(machine_code.address_of(name, lambda: _text(trace, *widths)))
        blocks = groups * -(-lanes // widths[0])
        numbers, turns = (groups, lanes, max(1, blocks // _SHARES)), range(min(self.threads.count, blocks))
        pools = [pool.ctypes.data for pool in trace.pools.values()]

        def kernel(iteration: int, table: Any) -> np.ndarray:
            out = np.empty((len(trace.outputs) + trace.notes, groups, lanes), dtype=np.float32)
            out[len(trace.outputs) - bool(trace.faults) :] = 0
            arrays = np.ascontiguousarray(table, np.float32), out, np.zeros(1, np.int32)
            addresses = [*pools, *(x.ctypes.data for x in arrays)]
            self.map(lambda _: play(iteration, *numbers, *addresses), turns)
            return out

        return kernel


def _text(trace: Trace, width: int, last_width: int) -> str:
    """A function that claims a share of the blocks of lanes and plays them, until none is left."""
    kinds = [*[INT] * len(_NUMBERS), *(simd.TYPES[kind].as_pointer() for kind in _ARRAYS.values())]
    function = ir.Function(ir.Module(), ir.FunctionType(ir.VoidType(), kinds), machine_code.FUNCTION)
    given = dict(zip((*_NUMBERS, *_ARRAYS), function.args))
    for name in (*POOLS, "out"):
        given[name].add_attribute("noalias")
    entry, claim, share, done = (function.append_basic_block(x) for x in ("entry", "claim", "share", "done"))
    b = ir.IRBuilder(entry)
    b.branch(claim)
    b.position_at_end(claim)
    across = b.sdiv(b.add(given["lanes"], INT(width - 1)), INT(width))
    blocks = b.mul(given["groups"], across)
    first = b.atomic_rmw("add", given["claimed"], given["share"], "monotonic")
    b.cbranch(b.icmp_signed("<", first, blocks), share, done)
    b.position_at_end(share)
    stop = b.add(first, given["share"])
    with counting(b, first, b.select(b.icmp_signed("<", stop, blocks), stop, blocks)) as block:
        group, first_lane = b.sdiv(block, across), b.mul(b.srem(block, across), INT(width))
        arguments = given | {"group": group, "first_lane": first_lane}
        if last_width == width:
            simd.Lowering(b, arguments, width).emit(trace)
        else:
            is_last = b.icmp_signed("<=", b.sub(given["lanes"], first_lane), INT(last_width))
            with b.if_else(is_last) as cases:
                for case, own_width in zip(cases, (last_width, width)):
                    with case:
                        simd.Lowering(b, arguments, own_width).emit(trace)
    b.branch(claim)
    b.position_at_end(done)
    b.ret_void()
    return str(function.module)
