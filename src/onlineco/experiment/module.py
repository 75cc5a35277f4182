"""Algorithm 1 in Lightning's terms: one epoch is one batch of rollouts and one NPG step."""

import logging
import tempfile
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import lightning
import torch
from lightning.pytorch.plugins.environments import LightningEnvironment
from torch import Tensor

from onlineco.core.devices import Array, copy_of
from onlineco.learning.learner import StageRun, Update
from onlineco.policies.basis import Batch

logging.getLogger("lightning.pytorch").setLevel(logging.WARNING)

_PLAIN = (str, int, type(None))


class NaturalPolicyGradient(lightning.LightningModule):
    """θ is the weight of a linear layer, and shares its memory with the array that it is given."""

    def __init__(self, theta: Array, update: Callable[[Array, Batch], tuple[Array, Array]]) -> None:
        super().__init__()
        self.automatic_optimization, self.theta, self.update = False, theta, update
        self.logit = torch.nn.Linear(len(theta), 1, bias=False)
        self.logit.weight = torch.nn.Parameter(torch.as_tensor(theta)[None], requires_grad=False)

    def __setattr__(self, name: str, value: Any) -> None:
        # Lightning names its current hook here 28 times an epoch, and nn.Module checks each for parameters.
        if type(value) in _PLAIN and name in self.__dict__:
            self.__dict__[name] = value
        else:
            super().__setattr__(name, value)

    # A batch is on its device already, and Lightning's search for hooks to move it takes long.

    def _on_before_batch_transfer(self, batch: Any, *arguments: Any, **named: Any) -> Any:
        return batch

    _apply_batch_transfer_handler = _on_before_batch_transfer

    def forward(self, features: Tensor) -> Tensor:
        """The logit of accepting. Rollouts get the same number from `Basis.fold`, without building φ."""
        return self.logit(features)[..., 0]

    def training_step(self, batch: Batch) -> dict[str, Tensor]:
        before = copy_of(self.theta)
        self.theta[:], g = self.update(before, batch)
        return Update(before, g)._asdict()

    def configure_optimizers(self) -> None:
        return None


class Rollouts(lightning.LightningDataModule):
    """Each epoch's one batch, drawn with the current θ, and already on its device."""

    def __init__(self, policy: NaturalPolicyGradient, sample: Callable[[Array], Batch]) -> None:
        super().__init__()
        self.policy, self.sample = policy, sample

    def train_dataloader(self) -> "Rollouts":
        return self

    # Only a generator of length 1 makes Lightning draw once per epoch, and not ahead of the update.

    def __len__(self) -> int:
        return 1

    def __iter__(self) -> Iterator[Batch]:
        yield self.sample(self.policy.theta)

    def transfer_batch_to_device(self, batch: Any, device: torch.device, dataloader_idx: int) -> Any:
        return batch


class _Bookkeeping(lightning.Callback):
    """Lightning's own logger, bar and checkpoints each cost more per epoch than a secretary iteration."""

    def __init__(self, run: StageRun, take_signals: Callable[[], None]) -> None:
        self.run, self.take_signals = run, take_signals

    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        self.take_signals()  # Lightning has just installed a SIGTERM handler that exits with 0

    def on_train_batch_end(self, trainer: Any, pl_module: Any, outputs: Any, batch: Any, index: int) -> None:
        self.run.record(batch, Update(**outputs))
        trainer.should_stop = not self.run.schedule.goes_on


def on_lightning(take_signals: Callable[[], None], run: StageRun) -> None:
    policy = NaturalPolicyGradient(run.progress.theta, run.updated)
    with warnings.catch_warnings(), tempfile.TemporaryDirectory() as empty:
        warnings.filterwarnings("ignore", module="lightning")  # about optimisers, workers and GPUs
        lightning.Trainer(
            accelerator=run.engine.device,
            devices=1,
            max_epochs=run.schedule.limit - run.progress.iteration,
            barebones=True,
            default_root_dir=empty,  # under Slurm, it loads any checkpoint that it finds there
            callbacks=[_Bookkeeping(run, take_signals)],
            plugins=[LightningEnvironment()],  # or it would take over a Slurm job's signals
        ).fit(policy, datamodule=Rollouts(policy, run.draw))
