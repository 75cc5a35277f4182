"""Algorithm 1's state on one stage, and its step."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from onlineco.compiler.engine import Engine
from onlineco.learning.update import StepRule, update
from onlineco.models.basis import Basis, Batch


class Step(NamedTuple):
    theta: Tensor  # θ_t, as it was before the step
    g: Tensor


class Learner:
    """θ is changed in place, so that a LightningModule can hold it as its layer."""

    def __init__(
        self, basis: Basis, engine: Engine, rule: StepRule, theta: np.ndarray, iteration: int
    ) -> None:
        self.basis, self.engine, self.rule, self.iteration = basis, engine, rule, iteration
        self.theta = torch.tensor(theta, dtype=torch.float64, device=engine.device)

    def update(self, theta: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
        """The next θ and g. Nothing changes."""
        return update(theta, batch, self.iteration, self.basis, self.rule, self.engine)

    def step(self, batch: Batch) -> Step:
        before = self.theta.clone()
        after, g = self.update(before, batch)
        self.theta.copy_(after)
        self.iteration += 1
        return Step(before, g)
