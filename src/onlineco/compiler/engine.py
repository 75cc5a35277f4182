"""What a program may ask of an engine, and what an engine gives back."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from onlineco.compiler.recorder import ChangingTable, Recorder
from onlineco.compiler.trace import Trace
from onlineco.ops import Lanes

if TYPE_CHECKING:
    import torch

GRID_ARGUMENTS = ("iteration", "group", "lane")


class Grid(NamedTuple):
    """Where a program runs: on groups × lanes episodes.

    `repeat(start, stop, body, carry)` does `carry = body(t, carry)` for t in range(start, stop). The
    bounds may grow with the group. The carry's first entry is 1.0 while a lane has work to do: an engine
    may stop early once it is 0.0.
    """

    iteration: Lanes
    group: Lanes
    lane: Lanes
    repeat: Callable[..., tuple[Lanes, ...]]
    note: Callable[..., None]  # of a plane, how many there are, and a value: a further output


Program = Callable[[Grid, Any], Sequence[Lanes]]  # of the grid, and the table that changes between calls


def record(program: Program, table_shape: tuple[int, ...] = (1,), fast_math: bool = False) -> Trace:
    with Recorder(fast_math) as recorder:
        iteration, group, lane = (
            recorder.argument(k, "int32", name == "lane") for k, name in enumerate(GRID_ARGUMENTS)
        )
        outputs = program(
            Grid(iteration, group, lane, recorder.repeat, recorder.note), ChangingTable(table_shape)
        )
        return recorder.finish([recorder.cast(output, "float32") for output in outputs])


class Kernel(Protocol):
    def __call__(self, iteration: int, table: Any, wait: bool = True) -> torch.Tensor:
        """float32 [outputs + notes, groups, lanes]. Without `wait`, it is ready only after the engine's
        `wait`.

        `table` is a NumPy array on the CPU, and a tensor elsewhere.
        """


class Engine(Protocol):
    name: str
    device: torch.device

    def compile(self, trace: Trace, groups: int, lanes: int) -> Kernel:
        """The kernel's result may be overwritten by its next call."""

    def wait(self) -> None:
        """Make the last kernel's result ready for PyTorch. A GPU's own queue does that already."""
