"""Builds and launches CUDA C, with the compiler and the bindings that PyTorch's CUDA wheels bring."""

import functools
from typing import Any

import torch
from cuda.bindings import driver, nvrtc

from onlineco.compiler.cuda_engine import PARAMETER_TYPES, Launch
from onlineco.compiler.cuda_text import BLOCK, FUNCTION
from onlineco.core.files import kernel


def version() -> tuple[int, int]:
    return tuple(_checked(nvrtc.nvrtcVersion()))


def built(text: str, architecture: str, *options: str) -> tuple[bytes, str]:
    """The binary for an architecture such as "sm_90", and the compiler's log. This needs no GPU."""
    (program,) = _checked(nvrtc.nvrtcCreateProgram(text.encode(), b"kernel.cu", 0, [], []))
    try:
        flags = [x.encode() for x in (f"--gpu-architecture={architecture}", "--disable-warnings", *options)]
        (status,) = nvrtc.nvrtcCompileProgram(program, len(flags), flags)
        log = bytearray(*_checked(nvrtc.nvrtcGetProgramLogSize(program)))
        _checked(nvrtc.nvrtcGetProgramLog(program, log))
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            raise RuntimeError(f"{status.name}: {log[:-1].decode()}")
        binary = bytearray(*_checked(nvrtc.nvrtcGetCUBINSize(program)))
        _checked(nvrtc.nvrtcGetCUBIN(program, binary))
        return bytes(binary), log[:-1].decode()
    finally:
        _checked(nvrtc.nvrtcDestroyProgram(program))


def load(text: str) -> Launch:
    """Onto PyTorch's current GPU."""
    return _loaded(text, torch.cuda.current_device())


@functools.cache  # a module is never unloaded, since one of its launches may still be in the queue
def _loaded(text: str, ordinal: int) -> Launch:
    architecture = "sm_{}{}".format(*torch.cuda.get_device_capability(ordinal))
    binary = kernel((text, architecture, version()), lambda: built(text, architecture)[0])
    _checked(driver.cuInit(0))
    (device,) = _checked(driver.cuDeviceGet(ordinal))
    (context,) = _checked(driver.cuDevicePrimaryCtxRetain(device))  # the one that PyTorch uses
    _checked(driver.cuCtxSetCurrent(context))
    (module,) = _checked(driver.cuModuleLoadData(binary))
    (function,) = _checked(driver.cuModuleGetFunction(module, FUNCTION.encode()))

    def launch(blocks: int, parameters: tuple[int, ...]) -> None:
        stream = torch.cuda.current_stream(ordinal).cuda_stream  # so PyTorch may free the arrays at once
        _checked(driver.cuCtxSetCurrent(context))  # each of the host's threads has its own current context
        shape = (blocks, 1, 1, BLOCK, 1, 1)
        _checked(driver.cuLaunchKernel(function, *shape, 0, stream, (parameters, PARAMETER_TYPES), 0))

    return launch


def _checked(answer: tuple[Any, ...]) -> Any:
    """Each of NVIDIA's calls gives a code, which is 0 for success, and then its results."""
    status, *results = answer
    if status != 0:
        raise RuntimeError(status.name)
    return results
