"""Algorithm 1 in Lightning's terms: one epoch is one batch of rollouts and one NPG step."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import lightning
import numpy as np
import torch
from torch import Tensor

from onlineco.compiler.engine import Engine
from onlineco.learning.update import StepRule, update
from onlineco.models.basis import Basis, Batch

_PLAIN = (str, int, type(None))


class NaturalPolicyGradient(lightning.LightningModule):
    def __init__(
        self, basis: Basis, engine: Engine, rule: StepRule, theta: np.ndarray, iteration: int
    ) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.basis, self.engine, self.rule, self.iteration = basis, engine, rule, iteration
        self.logit = torch.nn.Linear(basis.size, 1, bias=False, dtype=torch.float64).requires_grad_(False)
        self.logit.weight.copy_(torch.from_numpy(theta))

    def __setattr__(self, name: str, value: Any) -> None:
        # Lightning names its current hook here 28 times an epoch, and nn.Module checks each for parameters.
        if type(value) in _PLAIN and name in self.__dict__:
            self.__dict__[name] = value
        else:
            super().__setattr__(name, value)

    @cached_property
    def theta(self) -> Tensor:
        return self.logit.weight[0]

    def _apply(self, *arguments: Any, **named: Any) -> Any:
        vars(self).pop("theta", None)  # a move to another device leaves that view behind
        return super()._apply(*arguments, **named)

    # A batch is on its device already, and Lightning's search for hooks to move it takes long.

    def _on_before_batch_transfer(self, batch: Any, *arguments: Any, **named: Any) -> Any:
        return batch

    _apply_batch_transfer_handler = _on_before_batch_transfer

    def forward(self, features: Tensor) -> Tensor:
        """The logit of accepting. Rollouts get the same number from `Basis.fold`, without building φ."""
        return self.logit(features)[..., 0]

    def training_step(self, batch: Batch) -> dict[str, Tensor]:
        theta = self.theta
        before = theta.clone()
        after, g = update(before, batch, self.iteration, self.basis, self.rule, self.engine)
        theta.copy_(after)
        self.iteration += 1
        return {"theta": before, "g": g}

    def configure_optimizers(self) -> None:
        return None


class Rollouts(lightning.LightningDataModule):
    """Each epoch's one batch, drawn with the module's current θ, and already on its device."""

    def __init__(self, source: Callable[..., Batch], module: NaturalPolicyGradient) -> None:
        super().__init__()
        self.source, self.module = source, module
        self.next: Batch | None = None

    def draw_ahead(self) -> None:
        """Once θ is updated, other threads can start on the next batch while Lightning turns the epoch."""
        self.next = self.source(self.module.iteration, self.module.theta, wait=False)

    def train_dataloader(self) -> "Rollouts":
        return self

    # Only a generator of length 1 makes Lightning draw once per epoch, and not ahead of the update.

    def __len__(self) -> int:
        return 1

    def __iter__(self) -> Iterator[Batch]:
        batch, self.next = self.next or self.source(self.module.iteration, self.module.theta), None
        self.module.engine.wait()
        yield batch

    def transfer_batch_to_device(self, batch: Any, device: torch.device, dataloader_idx: int) -> Any:
        return batch
