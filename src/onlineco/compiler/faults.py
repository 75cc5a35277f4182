"""What can go wrong in a lane of a trace, and what is done about it afterwards."""

import functools
import operator
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np

from onlineco import ops
from onlineco.compiler.trace import Box, Fault
from onlineco.core.errors import Uncompilable, Unconfirmed, UserError
from onlineco.ops import Lanes

Result = TypeVar("Result")

_REPLAYED_LANES = 4  # for one fault, since a 32-bit score may round another way and lead a replay elsewhere


class Outgrown(UserError):
    """A list needed more room, and now has it. What was traced before must be traced again."""


class Replayed(Outgrown):
    """Python has confirmed a new path. The same trace now gets further."""


class Replay:
    """Of a trace on one lane, in which Python also calls the user's functions: see `language.witness`."""

    def __init__(self, thorough: int = 0) -> None:
        self.thorough = thorough  # calls of each function that are compared, whatever their paths
        self.compared: Counter[Any] = Counter()  # by function, and by arm
        self.latest: dict[str, Any] = {}  # Python's own state and arrival
        self.after_call: Callable[[], None] = lambda: None


class Faults:
    """Of one trace. Only those count that happen where every guard holds."""

    def __init__(self, recorder: Any) -> None:
        self.recorder, self.first = recorder, Box(recorder.cast(0, "int32"))
        self.place = ""  # the user's file and line, while their code is traced
        self.possible: dict[Any, tuple[int, Fault]] = {}
        self.guards: list[Callable[[], Lanes] | Lanes] = []  # a function's condition changes as it is traced
        self.outside = 0  # how many of them were there before the innermost loop
        self.has_doubts = True

    @contextmanager
    def only_if(self, condition: Callable[[], Lanes] | Lanes) -> Iterator[None]:
        self.guards.append(condition)
        try:
            yield
        finally:
            self.guards.pop()

    def guard(self, since: int = 0) -> Lanes:
        found = self.recorder.cast(True)
        for place, each in enumerate(self.guards):
            condition = each() if callable(each) else place < since or each
            found = found if condition is True else found & ops.flag(condition)
        return found

    @contextmanager
    def of_a_loop(self) -> Iterator[None]:
        """Its faults meet earlier ones and the fixed guards only afterwards, so that it can be hoisted."""
        before, outside, none = self.first.value, self.outside, self.recorder.cast(0, "int32")
        self.first.value, self.outside = none, len(self.guards)
        try:
            yield
        finally:
            own, self.first.value, self.outside = self.first.value, before, outside
        if own is not none:
            fixed = (x for x in self.guards[outside:] if not callable(x))
            counts = functools.reduce(operator.and_, map(ops.flag, fixed), before == 0)
            self.first.value = ops.where(counts, own, before)

    def report(
        self,
        condition: Lanes,
        text: str,
        remedy: Any = None,
        kind: type[UserError] = UserError,
        arm: np.ndarray | None = None,
    ) -> None:
        if not (isinstance(condition, ops.Symbolic) or condition):
            return
        if (key := (self.place, text, remedy)) not in self.possible:
            error = kind(f"{self.place}: {text}" if self.place else text)
            self.possible[key] = len(self.possible) + 1, Fault(error, remedy, arm)
        is_first = self.guard(self.outside) & condition & (self.first.value == 0)
        self.first.value = ops.where(
            is_first, self.recorder.cast(self.possible[key][0], "int32"), self.first.value
        )

    def doubt(self, condition: Lanes, text: str) -> None:
        """Where that holds, the trace goes on with something that is only near to what Python does."""
        if self.has_doubts and self.place:
            self.report(condition, text, kind=Uncompilable)


def raise_first(
    faults: Sequence[Fault], codes: Any, replay: Callable[[int, Callable[[], bool]], None] | None = None
) -> None:
    """`codes` has one for each lane. `replay` takes a lane, and a test for whether it has seen enough."""
    met = {int(code): faults[int(code) - 1] for code in np.unique(codes) if code}
    for code, fault in met.items():
        if replay and isinstance(fault.error, Unconfirmed):
            is_confirmed = functools.partial(_is_confirmed, fault)
            for lane in np.flatnonzero(np.ravel(codes) == code)[:_REPLAYED_LANES]:
                if not is_confirmed():
                    replay(int(lane), is_confirmed)
        if fault.arm is not None:
            fault.arm[0] = 0
    others = [fault for fault in met.values() if fault.arm is None]
    for fault in sorted(others, key=lambda fault: fault.remedy is not None):
        if fault.remedy is None:
            raise type(fault.error)(*fault.error.args)
        fault.remedy()
    if met:
        raise (Outgrown if others else Replayed)(*[*others, *met.values()][0].error.args)


def _is_confirmed(fault: Fault) -> bool:
    return fault.arm is not None and not fault.arm[0]


def with_room(work: Callable[[], Result]) -> Result:
    """Does it again until every list has room. A remedy refuses once a list is too long."""
    while True:
        try:
            return work()
        except Outgrown:
            continue
