"""What a program may ask of an engine, and what an engine gives back."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from onlineco.core.rules import Values
from onlineco.learning.npg import Batch
from onlineco.models.bases import Basis
from onlineco.ops import Lanes

Body = Callable[[Lanes, Values], Values]


class Grid(NamedTuple):
    """Where a program runs: on groups × lanes episodes.

    `repeat(start, stop, body, carry)` does `carry = body(t, carry)` for t in range(start, stop). The
    bounds may grow with the group. The body takes all it needs of a lane from the carry, whose first
    entry is 1.0 while the episode goes on: an engine may stop early once it is 0.0.
    """

    iteration: Lanes
    group: Lanes
    lane: Lanes
    repeat: Callable[[Lanes, Lanes, Body, Values], Values]


Program = Callable[[Grid, Any], Sequence[Lanes]]  # of the grid and the learner's table


class Kernel(Protocol):
    def __call__(self, iteration: int, theta: Tensor, wait: bool = True) -> Tensor:
        """float32 [outputs, groups, lanes]. Without `wait`, it is ready only after the engine's `wait`."""


class Engine(Protocol):
    name: str
    device: torch.device

    def compile(self, program: Program, basis: Basis, groups: int, lanes: int) -> Kernel:
        """The kernel's result may be overwritten by its next call."""

    def wait(self) -> None:
        """Make the last kernel's result ready for PyTorch. A GPU's own queue does that already."""

    def statistics(self, basis: Basis, batch: Batch) -> tuple[Tensor, Tensor]:
        """The same as `npg.fisher_and_gradient`."""
