"""The GPU's engine, whose batch is one launch of CUDA C. A C++ compiler lets a CPU check that text."""

import ctypes
import functools
import os
import platform
import shlex
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from onlineco.compiler.cuda_text import BLOCK, FUNCTION, CudaText
from onlineco.compiler.engine import Engine, Kernel
from onlineco.compiler.trace import Trace
from onlineco.core.devices import Array, Device, cast, is_on_host, library_of, on_device
from onlineco.core.errors import UserError
from onlineco.core.files import kernel

MOST_SCRATCH_BYTES = 2**31
_LANES_TO_FILL = 2**15  # an H100 holds about as many threads of such kernels
# Of the kernel's parameters: its six arrays, the iteration and the lanes, the episodes and the threads.
PARAMETER_TYPES = (*[ctypes.c_void_p] * 6, *[ctypes.c_int] * 2, *[ctypes.c_longlong] * 2)

Launch = Callable[[int, tuple[int, ...]], None]  # of the number of blocks, and the kernel's parameters
_FLAGS = ("-O1", "-w", "-ffp-contract=off", "-shared", "-fPIC", "-x", "c++")
_CUDAS_OWN = """\
#define __global__
#define __launch_bounds__(threads)
#define __dadd_rn(a, b) ((a) + (b))
#define __dsub_rn(a, b) ((a) - (b))
#define __dmul_rn(a, b) ((a) * (b))
#define __ddiv_rn(a, b) ((a) / (b))
#define __umulhi(a, b) ((unsigned long long) (unsigned) (a) * (unsigned) (b) >> 32)
#define rsqrtf(x) (1 / sqrtf(x))
extern "C" float expf(float), logf(float), sqrtf(float), floorf(float), fmodf(float, float);
extern "C" double exp(double), log(double), sqrt(double), floor(double), fmod(double, double);
static thread_local struct { unsigned x; } blockIdx, threadIdx;
"""
_LAUNCHER = f"""
extern "C" void launch(
    unsigned blocks, long long* ints, float* singles, double* doubles, float* table, float* out,
    char* scratch, int iteration, int lanes, long long episodes, long long threads) {{
for (blockIdx.x = 0; blockIdx.x < blocks; blockIdx.x++)
    for (threadIdx.x = 0; threadIdx.x < {BLOCK}; threadIdx.x++)
        {FUNCTION}(ints, singles, doubles, table, out, scratch, iteration, lanes, episodes, threads);
}}
"""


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


@functools.cache
def load(text: str) -> Launch:
    """With the compiler that $CXX names, or else c++, and any flags in $CXXFLAGS."""
    compiler, flags = os.environ.get("CXX", "c++"), os.environ.get("CXXFLAGS", "")
    command = (*shlex.split(compiler), *_FLAGS, *shlex.split(flags))
    text = _CUDAS_OWN + text + _LAUNCHER
    binary = kernel((text, command, platform.platform()), lambda: _built(text, command))
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "kernel.so")).write_bytes(binary)
        launch = ctypes.CFUNCTYPE(None, ctypes.c_uint, *PARAMETER_TYPES)(("launch", ctypes.CDLL(str(path))))
    return lambda blocks, parameters: launch(blocks, *parameters)


def _built(text: str, command: tuple[str, ...]) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "kernel.so")
        try:
            done = subprocess.run([*command, "-", "-o", path], input=text, capture_output=True, text=True)
        except FileNotFoundError:
            raise UserError(
                f"engine=nvrtc on the CPU needs a C++ compiler, and {command[0]} was not found; "
                "name one in $CXX, or use engine=auto"
            ) from None
        if done.returncode:
            raise RuntimeError(f"{command[0]} could not build a kernel: {done.stderr}")
        return path.read_bytes()
