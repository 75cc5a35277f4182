"""Algorithm 1 in Lightning's terms: one epoch is one batch of rollouts and one NPG step."""

from collections.abc import Iterator
from typing import Any

import lightning
import numpy as np
import torch
from torch import Tensor

from onlineco.compiler.engine import Engine
from onlineco.learning import npg
from onlineco.learning.sampling import BatchSource
from onlineco.models.bases import Basis
from onlineco.training.settings import Learner

_PLAIN = (str, int, type(None))


class NaturalPolicyGradient(lightning.LightningModule):
    def __init__(
        self, basis: Basis, engine: Engine, learner: Learner, theta: np.ndarray, iteration: int
    ) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.basis, self.engine, self.learner, self.iteration = basis, engine, learner, iteration
        self.logit = torch.nn.Linear(basis.size, 1, bias=False, dtype=torch.float64).requires_grad_(False)
        self.logit.weight.copy_(torch.from_numpy(theta))

    def __setattr__(self, name: str, value: Any) -> None:
        # Lightning names its current hook here 28 times an epoch, and nn.Module checks each for parameters.
        if type(value) in _PLAIN and name in self.__dict__:
            self.__dict__[name] = value
        else:
            super().__setattr__(name, value)

    @property
    def theta(self) -> Tensor:
        return self.logit.weight[0]

    def forward(self, features: Tensor) -> Tensor:
        """The logit of accepting. Rollouts get the same number from `Basis.fold`, without building φ."""
        return self.logit(features)[..., 0]

    def direction(self, batch: npg.Batch) -> Tensor:
        """g_t."""
        learner = self.learner
        if (
            batch.slope.is_cpu and not batch.slope.numpy().any()
        ):  # no reward; a GPU would have to wait to know
            return torch.zeros_like(self.theta)
        fisher, gradient = self.engine.statistics(self.basis, batch)
        if learner.solver == "normalised":
            return npg.solve_normalised(fisher, gradient, learner.radius, learner.damping)
        if learner.solver == "exact":
            return npg.solve_exact(fisher, gradient, learner.radius)
        return npg.solve_damped(fisher, gradient, learner.radius, learner.damping)

    def training_step(self, batch: npg.Batch) -> dict[str, Tensor]:
        theta, g = self.theta, self.direction(batch)
        before = theta.clone()
        slowdown = 1 + self.iteration / self.learner.half_life if self.learner.half_life else 1
        theta.add_(g, alpha=self.learner.lr / slowdown)
        self.iteration += 1
        return {"theta": before, "g": g}

    def configure_optimizers(self) -> None:
        return None


class Rollouts(lightning.LightningDataModule):
    """Each epoch's one batch, drawn with the module's current θ, and already on its device."""

    def __init__(self, source: BatchSource, module: NaturalPolicyGradient) -> None:
        super().__init__()
        self.source, self.module = source, module
        self.next: npg.Batch | None = None

    def draw_ahead(self) -> None:
        """Once θ is updated, other threads can start on the next batch while Lightning turns the epoch."""
        self.next = self.source(self.module.iteration, self.module.theta, wait=False)

    def train_dataloader(self) -> "Rollouts":
        return self

    # Only a generator of length 1 makes Lightning draw once per epoch, and not ahead of the update.

    def __len__(self) -> int:
        return 1

    def __iter__(self) -> Iterator[npg.Batch]:
        batch, self.next = self.next or self.source(self.module.iteration, self.module.theta), None
        self.module.engine.wait()
        yield batch

    def transfer_batch_to_device(self, batch: Any, device: torch.device, dataloader_idx: int) -> Any:
        return batch
