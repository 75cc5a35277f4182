"""One array library on each device: NumPy on the CPU, and PyTorch on a GPU.

The learner's maths is written once, in the calls that the two share. Here are the few that they spell
differently. Nothing here imports PyTorch for the CPU.
"""

import sys
from collections.abc import Callable
from typing import Any, Literal

import numpy as np

Device = Literal["cpu", "cuda"]
Array = Any  # NumPy's, or a tensor on a GPU


def is_on_host(x: Array) -> bool:
    return isinstance(x, np.ndarray | np.generic)


def library_of(x: Array) -> Any:
    return np if is_on_host(x) else sys.modules["torch"]


def to_host(x: Array) -> np.ndarray:
    return x if is_on_host(x) else x.cpu().numpy()


def on_device(x: Any, device: Device) -> Array:
    """From an array or a tensor. The host does not wait for a copy from pinned memory."""
    if device == "cpu":
        return to_host(x)
    import torch

    tensor = torch.as_tensor(x)
    return tensor if tensor.is_cuda else tensor.pin_memory().to(device, non_blocking=True)


def beside(x: np.ndarray, other: Array) -> Array:
    return on_device(x, "cpu" if is_on_host(other) else "cuda")


def cast(x: Array, kind: Any) -> Array:
    """`kind` is a name such as "float64", or another array's dtype."""
    if is_on_host(x):
        return x.astype(kind, copy=False)
    return x.to(getattr(library_of(x), kind) if isinstance(kind, str) else kind)


def is_known_false(flag: Array) -> bool:
    """Never on a GPU, where the host would have to wait to know. So it may only spare needless work."""
    return is_on_host(flag) and not flag


def running_sum(x: Array) -> Array:
    """Along the last axis. A GPU's own `cumsum` adds in an order that may differ from run to run."""
    if is_on_host(x):
        return x.cumsum(-1)
    stride = 1
    while stride < x.shape[-1]:
        x = library_of(x).concat([x[..., :stride], x[..., stride:] + x[..., :-stride]], axis=-1)
        stride *= 2
    return x


def copy_of(x: Array) -> Array:
    return x.copy() if is_on_host(x) else x.clone()


def with_tensors(function: Callable[..., Any]) -> Callable[..., Array]:
    """For a user's own solver or features, which are given tensors on every device."""
    import torch

    def called(*arguments: Any) -> Array:
        found = function(*(torch.from_numpy(x) if isinstance(x, np.ndarray) else x for x in arguments))
        return np.asarray(found) if is_on_host(arguments[0]) else found

    return called
