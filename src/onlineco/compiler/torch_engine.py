"""The plain engine: it runs a trace on tensors of shape [groups, lanes], on any device."""

import torch

from onlineco.compiler.engine import Engine, Kernel
from onlineco.compiler.interpreter import Interpreter
from onlineco.compiler.trace import Trace
from onlineco.core.devices import Array, Device, on_device


class TorchEngine(Engine):
    name = "torch"

    def __init__(self, device: Device) -> None:
        self.device = device

    def compile(self, trace: Trace, groups: int, lanes: int) -> Kernel:
        interpreter = Interpreter(trace, torch, self.device)
        group = torch.arange(groups, device=self.device)[:, None]
        lane = torch.arange(lanes, device=self.device)[None]

        def kernel(iteration: int, table: Array) -> Array:
            interpreter.pools["table"] = torch.as_tensor(table, dtype=torch.float32).flatten()
            interpreter.notes = torch.zeros(
                trace.notes, groups, lanes, dtype=torch.float32, device=self.device
            )
            outputs = interpreter((groups, lanes), group.new_full((), iteration), group, lane)
            planes = (output.expand(1, groups, lanes) for output in outputs)
            return on_device(torch.cat([*planes, interpreter.notes]), self.device)

        return kernel
