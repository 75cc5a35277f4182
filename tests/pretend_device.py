"""A GPU in name only. Its tensors lie in ordinary memory, but keep a device's rules."""

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from onlineco.compiler.engine import Engine
from onlineco.compiler.numba_engine import NumbaEngine

CUDA = torch.device("cuda")
_READS = {
    "item",
    "tolist",
    "nonzero",
    "__bool__",
    "__float__",
    "__int__",
    "__index__",
    "cholesky",
    "solve",
    "eigh",
    "inv",
    "unique",
    "masked_select",
    "equal",
    "allclose",
}


class PretendDevice(TorchFunctionMode):
    """`waits` names each operation for which a real host would have waited."""

    def __init__(self):
        super().__init__()
        self.storages, self.waits = {}, []  # the storages are kept, so that no address is used again
        self.pinned = None  # the last tensor that was

    def holds(self, tensor):
        return tensor.untyped_storage()._cdata in self.storages

    def take(self, result):
        for tensor in tree_leaves(result):
            if isinstance(tensor, Tensor):
                self.storages[tensor.untyped_storage()._cdata] = tensor.untyped_storage()
        return result

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), function.__name__.removeprefix("linalg_")
        tensors = [x for x in tree_leaves((args, kwargs)) if isinstance(x, Tensor)]
        is_there = any(map(self.holds, tensors))
        if name == "__get__" and is_there:
            answers = {"device": CUDA, "is_cpu": False, "is_cuda": True}
            if (attribute := function.__self__.__name__) in answers:
                return answers[attribute]
        if name == "pin_memory":
            self.pinned = args[0].clone()
            return self.pinned
        if name in ("to", "cpu"):
            return self._moved(args[0], [*args[1:], *kwargs.values(), *["cpu"] * (name == "cpu")], kwargs)
        if str(kwargs.get("device")).startswith("cuda") or (name == "new_tensor" and self.holds(args[0])):
            if name in ("tensor", "as_tensor", "asarray", "new_tensor") and not (
                tensors and self.holds(tensors[-1])
            ):
                self.waits.append(name)
            return self.take(function(*args, **kwargs | {"device": "cpu"}).clone())
        if not is_there or name in ("__set__", "_has_compatible_shallow_copy_type"):
            return function(*args, **kwargs)
        if name in ("numpy", "__array__"):
            raise TypeError("a tensor on the device was handed to NumPy")
        near = [x for x in tensors if x.ndim and not self.holds(x)]
        if near and not (name in ("copy_", "__getitem__") and self.holds(args[0])):
            raise RuntimeError(f"{name} mixes devices")
        indices = tree_leaves(args[1]) if name in ("__getitem__", "__setitem__") else []
        # A mask must be counted, and a single index is read as a number.
        is_read = any(isinstance(x, Tensor) and (x.dtype == torch.bool or not x.ndim) for x in indices)
        if near or is_read or name in _READS or (name == "where" and len(args) == 1):
            self.waits.append(name)
        return self.take(function(*args, **kwargs))

    def _moved(self, tensor, targets, kwargs):
        goes_there, dtype = self.holds(tensor), tensor.dtype
        for target in targets:
            if isinstance(target, Tensor):
                goes_there, dtype = self.holds(target), target.dtype
            elif isinstance(target, torch.device | str):
                goes_there = str(target).startswith("cuda")
            elif isinstance(target, torch.dtype):
                dtype = target
        is_copied = goes_there != self.holds(tensor)
        if is_copied and not (kwargs.get("non_blocking") and tensor is self.pinned):
            self.waits.append("copy")
        moved = tensor.to(dtype, copy=is_copied)
        return self.take(moved) if goes_there else moved


class PretendEngine(Engine):
    """Takes the place of the GPU's, whose kernels have tests of their own."""

    name, device = "nvrtc", "cuda"

    def __init__(self, memory, lanes_to_fill=0):
        self.memory, self.lanes_to_fill, self.launched = memory, lanes_to_fill, []

    def compile(self, trace, groups, lanes):
        compiled = NumbaEngine().compile(trace, groups, lanes)

        def kernel(iteration, table):
            assert table.is_cuda
            self.launched.append(groups * lanes)
            with torch._C.DisableTorchFunction():
                return self.memory.take(torch.from_numpy(compiled(iteration, table.numpy())))

        return kernel
