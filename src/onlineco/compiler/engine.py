"""What a program may ask of an engine, and what an engine gives back."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from onlineco.compiler.recorder import ChangingTable, Recorder
from onlineco.compiler.trace import Trace
from onlineco.core.devices import Array, Device
from onlineco.ops import Lanes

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
        return recorder.finish([recorder.cast(output, "float32") for output in outputs], with_faults=True)


# Of the iteration and the changing table. It gives float32 [outputs + notes, groups, lanes].
Kernel = Callable[[int, Array], Array]


class Engine:
    name: str
    device: Device = "cpu"
    cores = 1  # that it may use
    lanes_to_fill = 0  # on a GPU, fewer episodes than these take just as long

    def compile(self, trace: Trace, groups: int, lanes: int) -> Kernel:
        """Several threads may call the kernel at once."""
        raise NotImplementedError

    def enough(self, episodes: int) -> int:
        """Those, or as many as it plays in the same time."""
        return max(episodes, self.lanes_to_fill, 1)

    def map(self, function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
        """An engine with threads shares the items among them."""
        return [function(item) for item in items]
