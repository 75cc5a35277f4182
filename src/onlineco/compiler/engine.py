"""What a program may ask of an engine, and its kernel, whose inputs and results have names."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np

from onlineco import ops
from onlineco.compiler.faults import Outgrown, Replay, Replayed, raise_first, with_room
from onlineco.compiler.recorder import ChangingTable, Recorder
from onlineco.compiler.scalar import Replaying
from onlineco.compiler.trace import Trace
from onlineco.core.devices import Array, Device, cast, is_on_host, library_of, on_device, to_host
from onlineco.core.errors import Unconfirmed
from onlineco.ops import Lanes
from onlineco.ops.arrays import tracer

GRID_ARGUMENTS = ("iteration", "group", "lane")
Results = Mapping[str, Sequence[Lanes]]

_FAULTS = "faults"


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


def record(
    program: Program, table_shape: tuple[int, ...] = (1,), fast_math: bool = False, **watching: Any
) -> Trace:
    with Recorder(fast_math, **watching) as recorder:
        iteration, group, lane = (recorder.argument("int32", varying=x == "lane") for x in GRID_ARGUMENTS)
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


class NamedProgram:
    """`program(grid, **tables)` gets a table for each of `inputs`, and gives numbers and arrays by name.

    From within a loop it may also call `grid.note(name, plane, value)`, where `notes` says how many planes
    each name has.
    """

    def __init__(
        self,
        program: Callable[..., Results],
        inputs: Mapping[str, tuple[int, ...]],
        notes: Mapping[str, int] | None = None,
        fast_math: bool = False,
        replay: Replay | None = None,
    ) -> None:
        self.program, self.inputs, self.notes = program, inputs, notes or {}
        self.planes: dict[str, slice] = {}  # of each name, in the engine's stack
        self.trace = record(self._unnamed, fast_math=fast_math, is_watched=True, replay=replay)

    def again(self) -> "NamedProgram":
        return NamedProgram(self.program, self.inputs, self.notes, self.trace.fast_math)

    def table(self, arrays: Mapping[str, Array], device: Device) -> Array:
        """Its inputs, end to end."""
        given = [*(arrays[name].reshape(shape) for name, shape in self.inputs.items()), *self.dials]
        tables = [cast(on_device(x, device), "float32").ravel() for x in given]
        return library_of(tables[0]).concat(tables) if tables else np.zeros(1)

    @functools.cached_property
    def replaying(self) -> tuple["NamedProgram", Replaying]:
        exact = NamedProgram(self.program, self.inputs, self.notes, False, replay := Replay())
        return exact, Replaying(exact.trace, replay)

    def _unnamed(self, grid: Grid, _: ChangingTable) -> list[Lanes]:
        places = _end_to_end({name: math.prod(shape) for name, shape in self.inputs.items()})
        tables = {name: ChangingTable(shape, places[name].start) for name, shape in self.inputs.items()}
        notes, recorder = dict(self.notes), tracer.get()
        recorder.changing_size = sum(map(math.prod, self.inputs.values()))

        def note(name: str, plane: Lanes, value: Lanes) -> None:
            grid.note(_end_to_end(notes)[name].start + plane, sum(notes.values()), value)

        results = dict(self.program(grid._replace(note=note), **tables))
        for name, values in list(results.items()):
            if any(isinstance(x, ops.Array) for x in values):  # as notes, which a loop can write
                notes[name] = sum(len(x) if isinstance(x, ops.Array) else 1 for x in values)
                _note_all(functools.partial(note, name), results.pop(name))
        faults = {_FAULTS: int(bool(recorder.faults.possible))}
        self.dials = [numbers for numbers, _ in recorder.dials]
        self.planes = _end_to_end({name: len(x) for name, x in results.items()} | faults | notes)
        return [value for values in results.values() for value in values]


def _note_all(note: Callable[[Lanes, Lanes], None], values: Sequence[Any]) -> None:
    def note_array(first: int, array: ops.Array) -> None:
        def note_entry(k: Lanes, unused: Lanes) -> Lanes:
            note(first + k, array.inside(k))
            return 0

        ops.fold(note_entry, 0, len(array))

    plane = 0
    for value in values:
        if isinstance(value, ops.Array):
            note_array(plane, value)
            plane += len(value)
        else:
            note(plane, value)
            plane += 1


class NamedKernel:
    """A call takes an array for each input, and gives float32 [values, groups, lanes] for each name.

    They stay on the engine's device, unless they are `for_host`.
    """

    def __init__(
        self, engine: Engine, program: NamedProgram, groups: int, lanes: int, for_host: bool = False
    ) -> None:
        self._engine, self._program, self._grid, self._for_host = engine, program, (groups, lanes), for_host
        self._kernel = engine.compile(program.trace, groups, lanes)

    def __call__(self, iteration: int, **arrays: Array) -> dict[str, Array]:
        return with_room(lambda: self._attempt(iteration, arrays))

    def _attempt(self, iteration: int, arrays: Mapping[str, Array]) -> dict[str, Array]:
        program = self._program
        stack = self._kernel(iteration, program.table(arrays, self._engine.device))
        stack = to_host(stack) if self._for_host else stack
        found = {name: stack[planes] for name, planes in program.planes.items()}
        codes = found.pop(_FAULTS)
        if not program.trace.faults:
            return found
        if not is_on_host(codes) and (unchecked := _unchecked.get()):
            unchecked.note(self, codes)
            return found

        def replay(lane: int, is_confirmed: Callable[[], bool]) -> None:
            exact, play = program.replaying
            table = exact.table({name: to_host(x) for name, x in arrays.items()}, "cpu")
            play((iteration, *divmod(lane, self._grid[1])), table, is_confirmed)

        self.raise_for(to_host(codes), replay)
        return found

    def needs_a_replay(self, code: int) -> bool:
        return bool(code) and isinstance(self._program.trace.faults[code - 1].error, Unconfirmed)

    def raise_for(self, codes: np.ndarray, replay: Any = None) -> None:
        """After `Outgrown`, the kernel has more room."""
        try:
            if codes.any():
                raise_first(self._program.trace.faults, codes, replay)
        except Replayed:
            raise
        except Outgrown:
            self._program = self._program.again()
            self._kernel = self._engine.compile(self._program.trace, *self._grid)
            raise


class UncheckedFaults:
    """Within this context the codes of faults stay on a GPU, so that the host need not wait for a kernel.

    Nothing that rests on those kernels' results can be trusted until `check` has passed. A replay needs the
    kernel's inputs, so after a fault that calls for one, the host does wait until the next check.
    """

    def __init__(self) -> None:
        self._codes: dict[NamedKernel, Array] = {}
        self._waits = False

    def __enter__(self) -> None:
        self._token = _unchecked.set(None if self._waits else self)

    def __exit__(self, *exception: object) -> None:
        _unchecked.reset(self._token)

    def note(self, kernel: NamedKernel, codes: Array) -> None:
        highest = codes.max()
        self._codes[kernel] = highest.maximum(self._codes.get(kernel, highest))

    def check(self) -> None:
        noted, self._codes = {kernel: to_host(code) for kernel, code in self._codes.items()}, {}
        self._waits = any(kernel.needs_a_replay(int(code)) for kernel, code in noted.items())
        if self._waits:
            raise Replayed("a lane needs a replay")
        for kernel, code in noted.items():
            kernel.raise_for(code)


_unchecked: ContextVar[UncheckedFaults | None] = ContextVar("unchecked", default=None)


def _end_to_end(lengths: Mapping[str, int]) -> dict[str, slice]:
    places, start = {}, 0
    for name, length in lengths.items():
        places[name] = slice(start, start + length)
        start += length
    return places
