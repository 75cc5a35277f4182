"""The GPU's engine: a batch of episodes is one launch of a kernel in CUDA C."""

import ctypes
from collections.abc import Callable
from typing import Any

from onlineco.compiler.cuda_text import BLOCK, CudaText
from onlineco.compiler.engine import Engine, Kernel
from onlineco.compiler.trace import Trace
from onlineco.core.devices import Array, Device, cast, is_on_host, library_of, on_device

MOST_SCRATCH_BYTES = 2**31
_LANES_TO_FILL = 2**15  # an H100 holds about as many threads of such kernels
# Of the kernel's parameters: its six arrays, the iteration and the lanes, the episodes and the threads.
PARAMETER_TYPES = (*[ctypes.c_void_p] * 6, *[ctypes.c_int] * 2, *[ctypes.c_longlong] * 2)

Launch = Callable[[int, tuple[int, ...]], None]  # of the number of blocks, and the kernel's parameters


class CudaEngine(Engine):
    """`load` builds a text, for a GPU (see `nvrtc`) or for the CPU (see `cuda_on_host`)."""

    name = "nvrtc"

    def __init__(self, device: Device, load: Callable[[str], Launch]) -> None:
        self.device, self._load = device, load
        if device == "cuda":
            self.lanes_to_fill = _LANES_TO_FILL

    def compile(self, trace: Trace, groups: int, lanes: int) -> Kernel:
        source, episodes = CudaText(trace), groups * lanes
        launch, pools = self._load(source.text), [on_device(x, self.device) for x in trace.pools.values()]
        # Where scratch memory would run out, there are fewer threads, and each plays several episodes.
        threads = max(1, min(episodes, MOST_SCRATCH_BYTES // max(source.scratch_bytes, 1)))

        def kernel(iteration: int, table: Any) -> Array:
            table = cast(on_device(table, self.device), "float32").ravel()
            xp, shape = library_of(table), (len(trace.outputs) + trace.notes, groups, lanes)
            out = (xp.zeros if trace.notes else xp.empty)(shape, dtype=xp.float32, device=table.device)
            scratch = xp.empty(threads * source.scratch_bytes // 8, dtype=xp.int64, device=table.device)
            addresses = map(_address, (*pools, table, out, scratch))
            launch(
                -(-threads // BLOCK), (*addresses, int(iteration), int(lanes), int(episodes), int(threads))
            )
            return out

        return kernel


def _address(array: Array) -> int:
    return array.ctypes.data if is_on_host(array) else array.data_ptr()
