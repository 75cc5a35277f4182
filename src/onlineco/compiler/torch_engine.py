"""The plain engine: it runs a trace on tensors of shape [groups, lanes], on any device."""

from typing import Any

import torch
from torch import Tensor

from onlineco.compiler.engine import Kernel
from onlineco.compiler.interpreter import Interpreter
from onlineco.compiler.trace import Trace


class TorchEngine:
    name = "torch"

    def __init__(self, device: torch.device) -> None:
        self.device = device

    def compile(self, trace: Trace, groups: int, lanes: int) -> Kernel:
        interpreter = Interpreter(trace, torch, self.device)
        group = torch.arange(groups, device=self.device)[:, None]
        lane = torch.arange(lanes, device=self.device)[None]

        def kernel(iteration: int, table: Any, wait: bool = True) -> Tensor:
            interpreter.pools["table"] = torch.as_tensor(table, dtype=torch.float32).flatten()
            interpreter.notes = torch.zeros(
                trace.notes, groups, lanes, dtype=torch.float32, device=self.device
            )
            outputs = interpreter((groups, lanes), group.new_full((), iteration), group, lane)
            return torch.cat(
                [torch.stack([output.expand(groups, lanes) for output in outputs]), interpreter.notes]
            )

        return kernel

    def wait(self) -> None:
        pass
