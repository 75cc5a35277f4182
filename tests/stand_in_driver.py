"""Loads and launches a kernel through NVIDIA's real bindings, on the driver that `stand_in_driver.c` builds.

It needs a process of its own, since the bindings look for a driver just once.
"""

import ctypes
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import torch
from pretend_device import PretendDevice

from onlineco.compiler import cuda_engine, gpu, nvrtc
from onlineco.compiler.cuda_engine import CudaEngine

STREAM = 0x7F12_3456_789A
# As the kernel declares them.
PARAMETERS = [ctypes.c_uint64] * 6 + [ctypes.c_int32] * 2 + [ctypes.c_int64] * 2
CALLS = "cuInit cuDeviceGet cuDevicePrimaryCtxRetain cuCtxSetCurrent cuModuleLoadData cuModuleGetFunction"

driver, texts, seen = ctypes.CDLL(sys.argv[1]), [], []
torch.cuda.current_device = lambda: 1
torch.cuda.get_device_capability = lambda device: (9, 0)
torch.cuda.current_stream = lambda device: SimpleNamespace(cuda_stream=STREAM)


@ctypes.CFUNCTYPE(None, ctypes.c_uint, ctypes.c_uint, ctypes.c_void_p, ctypes.POINTER(ctypes.c_void_p))
def on_launch(blocks, threads, stream, parameters):
    seen.append((blocks, threads, stream))
    values = [kind.from_address(parameters[k]).value for k, kind in enumerate(PARAMETERS)]
    cuda_engine.load(texts[-1])(blocks, values)


def load_in_another_thread(text):
    texts.append(text)
    return ThreadPoolExecutor().submit(nvrtc.load, text).result()


def trial():
    nvrtc._loaded.cache_clear()
    with PretendDevice():
        return gpu._trial(CudaEngine("cuda", load_in_another_thread))


ctypes.c_void_p.in_dll(driver, "on_launch").value = ctypes.cast(on_launch, ctypes.c_void_p).value
assert trial() == pytest.approx(gpu._trial(gpu.TorchEngine("cpu")), rel=1e-5)
assert seen == [(1, 64, STREAM)]
for call in (*CALLS.split(), "cuLaunchKernel"):
    (ctypes.c_char * 64).in_dll(driver, "failing").value = call.encode()
    with pytest.raises(RuntimeError, match="CUDA_ERROR_OUT_OF_MEMORY"):
        trial()
