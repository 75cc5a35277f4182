"""The plain engine: it calls a program on tensors of shape [groups, lanes], on any device."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from onlineco.compiler.engine import Body, Grid, Kernel, Program
from onlineco.core.rules import Values
from onlineco.learning import npg
from onlineco.models.bases import Basis


class TorchEngine:
    name = "torch"

    def __init__(self, device: torch.device) -> None:
        self.device = device

    def compile(self, program: Program, basis: Basis, groups: int, lanes: int) -> Kernel:
        group = torch.arange(groups, device=self.device)[:, None]
        lane = torch.arange(lanes, device=self.device)

        def spread(value: Any) -> Tensor:
            tensor = torch.as_tensor(value, device=self.device).expand(groups, lanes)
            return tensor.to(torch.float32 if tensor.is_floating_point() else tensor.dtype, copy=True)

        def repeat(start: Any, stop: Any, body: Body, carry: Values) -> Values:
            starts, stops = (spread(bound)[:, 0].cpu().numpy() for bound in (start, stop))
            carry = tuple(spread(value) for value in carry)
            for t in range(starts.min(), stops.max()):
                # Bounds grow with the group, so the groups that play step t are adjacent.
                playing = slice(np.searchsorted(stops, t, "right"), np.searchsorted(starts, t, "right"))
                updated = body(group.new_full((), t), tuple(value[playing].clone() for value in carry))
                for value, new in zip(carry, updated, strict=True):
                    value[playing] = new
            return carry

        def kernel(iteration: int, theta: Tensor, wait: bool = True) -> Tensor:
            outputs = program(Grid(iteration, group, lane, repeat), basis.fold(theta).float())
            return torch.stack([spread(output).float() for output in outputs])

        return kernel

    def wait(self) -> None:
        pass

    def statistics(self, basis: Basis, batch: npg.Batch) -> tuple[Tensor, Tensor]:
        return npg.fisher_and_gradient(basis, batch)
