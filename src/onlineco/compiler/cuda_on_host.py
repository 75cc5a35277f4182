"""Runs a GPU's kernels on the CPU, through the system's C++ compiler, so that they can be checked."""

import ctypes
import functools
import os
import platform
import shlex
import subprocess
import tempfile
from pathlib import Path

from onlineco.compiler.cuda_engine import PARAMETER_TYPES, Launch
from onlineco.compiler.cuda_text import BLOCK, FUNCTION
from onlineco.core import cache
from onlineco.core.errors import UserError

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


@functools.cache
def load(text: str) -> Launch:
    """With the compiler that $CXX names, or else c++, and any flags in $CXXFLAGS."""
    compiler, flags = os.environ.get("CXX", "c++"), os.environ.get("CXXFLAGS", "")
    command = (*shlex.split(compiler), *_FLAGS, *shlex.split(flags))
    text = _CUDAS_OWN + text + _LAUNCHER
    binary = cache.kernel((text, command, platform.platform()), lambda: _built(text, command))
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
