"""What goes wrong in a lane, such as an index outside a list. A kernel cannot raise, so it gives a code."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np

from onlineco import ops
from onlineco.compiler.trace import Fault
from onlineco.core.errors import UserError
from onlineco.ops import Lanes

Result = TypeVar("Result")


class Outgrown(UserError):
    """A list needed more room, and now has it. What was traced before must be traced again."""


class Box:
    """A value that every loop carries by itself, if it changes there."""

    def __init__(self, value: Any) -> None:
        self.value = value


class Faults:
    """Of one trace. Only those count that happen where every guard holds."""

    def __init__(self, recorder: Any) -> None:
        self.recorder, self.first = recorder, Box(recorder.cast(0, "int32"))
        self.place = ""  # the user's file and line, while their code is traced
        self.possible: dict[Any, tuple[int, Fault]] = {}
        self.guards: list[Callable[[], Lanes]] = []

    @contextmanager
    def only_if(self, condition: Callable[[], Lanes]) -> Iterator[None]:
        self.guards.append(condition)
        try:
            yield
        finally:
            self.guards.pop()

    def guard(self) -> Lanes:
        found = self.recorder.cast(True)
        for condition in (each() for each in self.guards):
            found = found if condition is True else found & ops.flag(condition)
        return found

    def code(self, text: str, remedy: Any = None, kind: type[UserError] = UserError) -> Lanes:
        key = self.place, text, remedy
        if key not in self.possible:
            error = kind(f"{self.place}: {text}" if self.place else text)
            self.possible[key] = len(self.possible) + 1, Fault(error, remedy)
        return self.recorder.cast(self.possible[key][0], "int32")

    def report(
        self, condition: Lanes, text: str, remedy: Any = None, kind: type[UserError] = UserError
    ) -> None:
        if isinstance(condition, ops.Symbolic) or condition:
            self._note(condition, self.code(text, remedy, kind))

    def settle(self, value: Any) -> None:
        """A division by zero counts once its result is used, since `ops.where` may yet discard that."""
        if getattr(value, "doubt", None) is not None:
            self._note(value.doubt != 0, value.doubt)

    def _note(self, condition: Lanes, code: Lanes) -> None:
        is_first = self.guard() & condition & (self.first.value == 0)
        self.first.value = ops.where(is_first, code, self.first.value)


def raise_first(faults: Sequence[Fault], codes: Any) -> None:
    """`codes` has one for each lane."""
    met = [faults[int(code) - 1] for code in np.unique(codes) if code]
    for fault in sorted(met, key=lambda fault: fault.remedy is not None):
        if fault.remedy is None:
            raise type(fault.error)(*fault.error.args)
        fault.remedy()
    if met:
        raise Outgrown(*met[0].error.args)


def with_room(work: Callable[[], Result]) -> Result:
    """Does it again until every list has room. A remedy refuses once a list is too long."""
    while True:
        try:
            return work()
        except Outgrown:
            continue
