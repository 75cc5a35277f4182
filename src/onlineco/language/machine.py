"""Plays all the paths through a function: which lanes are on this one, and what they have changed."""

import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NamedTuple, NoReturn

import numpy as np

from onlineco import ops
from onlineco.core.errors import Uncompilable, Unconfirmed, UserError
from onlineco.language.values import Marker, OneOf, Traced, both, chosen, either, negated
from onlineco.ops import Lanes, Symbolic

Site = tuple[Any, ...]  # the calls that lead to a place in the code, and then that place
Contents = dict[Any, Any]  # never changed, but replaced
Store = dict["Thing", Contents]

HIDDEN_STATE = (
    "this changes an object that outlives the call, or one of a library's; keep it in the state, as a list"
)
_MOST_ARMS = 2048

at_work: ContextVar[Any] = ContextVar("machine", default=None)


class Left(BaseException):
    """No lane goes on along this path."""


class Retrace(BaseException):
    """The `Lessons` have grown, and the function must be traced from its start."""


class Arms:
    """The paths through a problem's code, and which of them Python has confirmed: see `witness`."""

    def __init__(self) -> None:
        self.numbers: dict[Any, int] = {}
        self.unconfirmed = np.ones(_MOST_ARMS, np.float32)  # a dial of the kernels
        self.rehearsed: set[int] = set()  # which they need not look out for

    def number(self, key: Any) -> int:
        if self.numbers.setdefault(key, len(self.numbers)) >= _MOST_ARMS:
            raise Uncompilable(f"the code has over {_MOST_ARMS:,} branches; use loops and tables")
        return self.numbers[key]

    def end_rehearsal(self) -> None:
        self.rehearsed = set(np.flatnonzero(self.unconfirmed == 0).tolist())


@dataclass
class Lessons:
    """What earlier traces have found out about a problem's code."""

    layouts: dict[Site, Any] = field(default_factory=dict)  # of the lists that lie in arrays
    is_rolled: dict[Site, bool] = field(default_factory=dict)  # of loops that could be unrolled
    carried: dict[Site, Any] = field(default_factory=dict)  # by each rolled loop
    slow_helpers: set[Any] = field(default_factory=set)  # which the interpreter runs on constants
    changing: set[Site] = field(default_factory=set)  # where arrays, sets and dictionaries are made that do
    arms: Arms = field(default_factory=Arms)
    warnings: dict[str, None] = field(default_factory=dict)
    has_doubts: bool = True  # see `Faults.doubt`. An earlier release's policy decides as it always has.


class Thing(Traced):
    """Something that can change. Each path has its own contents for it."""

    def __init__(self, contents: Contents, site: Site | None = None) -> None:
        machine = now()
        self.site, self.born, self.serial = site or machine.site, machine.live, next(machine.serials)
        machine.store[self] = contents

    @property
    def contents(self) -> Contents:
        return now().store[self]

    def write(self, key: Any, value: Any) -> None:
        now().store[self] = self.contents | {key: value}

    def merged(self, condition: Lanes, yes: Contents, no: Contents) -> Contents:
        return {
            key: chosen(condition, yes.get(key, Marker.UNSET), no.get(key, Marker.UNSET)) for key in yes | no
        }


class Exit:
    """Where `return`, `break` or `continue` leads."""


class Departure(NamedTuple):
    exit: Exit
    live: Lanes
    store: Store


class Machine:
    def __init__(self, recorder: Any, lessons: Lessons, call: Callable[..., Any], package: str) -> None:
        self.recorder, self.faults, self.lessons = recorder, recorder.faults, lessons
        self.call, self.package = call, package  # the latter is the user's, even if it is installed
        self.live: Lanes = True
        self.store: Store = {}
        self.site: Site = ()
        self.departures: list[Departure] = []  # of the lanes that have not reached their exit yet
        self.findings: list[UserError] = []
        self.serials, self.outer_loops = itertools.count(), len(recorder.loops)
        self.counts = dict.fromkeys(("statements", "draws", "long choices"), 0)
        self.made: dict[int, tuple[Any, Site]] = {}  # libraries' objects, which this call has made, by id
        self.witness: Any = None  # in a replay
        self.is_rough = False  # whether the last digits of its reals may differ from Python's

    @property
    def is_certain(self) -> bool:
        """Whether every lane comes here just once."""
        return self.live is True and len(self.recorder.loops) == self.outer_loops

    def meet(self, *key: Any) -> None:
        """The lanes of this path take that arm."""
        arms, recorder = self.lessons.arms, self.recorder
        number = arms.number((self.site[0], *key))
        if self.witness:
            self.witness.meet(number)
        elif recorder.is_watched and not recorder.replay and number not in arms.rehearsed:
            is_new = ops.lookup(recorder.dial(arms.unconfirmed), recorder.cast(number, "int32")) > 0
            self.faults.report(is_new, f"arm {number}", None, Unconfirmed, arms.unconfirmed[number:][:1])

    def branch(self, condition: Lanes, if_true: Callable[[], Any], if_false: Callable[[], Any]) -> Any:
        if not isinstance(condition, Symbolic):
            return if_true() if condition else if_false()
        live, store, departed, ends = self.live, self.store, len(self.departures), []
        for holds, arm in ((condition, if_true), (negated(condition), if_false)):
            self.live, self.store = both(live, holds), dict(store)
            try:
                value = self.attempt(arm)
            except Left:
                continue
            ends.append((self.live, self.store, value))
        if not ends:
            raise Left
        self.live, self.store, value = ends[0]
        if len(ends) == 2:
            self.live = either(self.live, ends[1][0])
            self.merge(condition, self.store, ends[1][1])
            value = chosen(condition, value, ends[1][2])
        if len(self.departures) == departed:
            self.live = live
        return value

    def when(self, condition: Lanes, action: Callable[[], Any]) -> None:
        self.branch(condition, action, lambda: None)

    def split(self, value: Any, function: Callable[[Any], Any]) -> Any:
        """`function(value)`, on a path for each thing that the value may be."""
        if not isinstance(value, OneOf):
            return function(value)

        def among(first: int, stop: int) -> Any:
            if stop - first == 1:
                return function(value.values[first])
            middle = (first + stop) // 2
            return self.branch(
                value.index < middle, lambda: among(first, middle), lambda: among(middle, stop)
            )

        return among(0, len(value.values))

    def merge(self, condition: Lanes, yes: Store, no: Store) -> None:
        self.store = no | yes
        for thing, contents in yes.items():
            if no.get(thing, contents) is not contents:
                self.store[thing] = thing.merged(condition, contents, no[thing])

    def leave(self, exit: Exit) -> NoReturn:
        self.departures.append(Departure(exit, self.live, self.store))
        raise Left

    @contextmanager
    def ending_at(self, exit: Exit) -> Iterator[None]:
        """Afterwards the lanes that left for that exit are back."""
        live, departed = self.live, len(self.departures)
        try:
            yield
            self.departures.append(Departure(exit, self.live, self.store))
        except Left:
            pass
        since = self.departures[departed:]
        arrived = [each for each in since if each.exit is exit]
        self.departures[departed:] = [each for each in since if each.exit is not exit]
        if not arrived:
            raise Left
        _, self.live, self.store = arrived.pop()
        for _, others, store in reversed(arrived):
            self.merge(others, store, self.store)
            self.live = either(self.live, others)
        if len(self.departures) == departed:
            self.live = live

    def attempt(self, action: Callable[[], Any]) -> Any:
        """What Python would raise here becomes a fault of the lanes that come here."""
        try:
            return action()
        except (UserError, NameError, RecursionError):
            raise
        except Exception as error:
            self.fail(f"{type(error).__name__}: {error}")

    def fail(self, text: str) -> NoReturn:
        if self.is_certain:
            raise Unconfirmed(text)
        self.faults.report(True, text, kind=Unconfirmed)
        raise Left

    def fail_if(self, condition: Lanes, text: str) -> None:
        if isinstance(condition, Symbolic):
            self.faults.report(condition, text, kind=Unconfirmed)
        elif condition:
            self.fail(text)

    def note(self, error: Exception) -> None:
        kind, text = (
            (type(error), str(error))
            if isinstance(error, UserError)
            else (UserError, f"{type(error).__name__}: {error}")
        )
        self.findings.append(kind(f"{self.faults.place}: {text}"))

    def made_anew(self, value: Any) -> Site | None:
        """Where this call has made a library's object, or the array of which it is a view."""
        return self.made.get(id(whole_of(value)), (None, None))[1]

    def trace_changes_of(self, *sites: Site | None) -> NoReturn:
        """What is made there is a constant at first, which is quicker to read."""
        if None in sites or self.lessons.changing.issuperset(sites):
            raise Uncompilable(HIDDEN_STATE)
        self.lessons.changing.update(sites)  # type: ignore[arg-type]
        raise Retrace

    def refuse_if(self, condition: Lanes, text: str) -> None:
        """For what Python allows, and a trace cannot follow."""
        self.faults.report(condition, text, kind=Uncompilable)


def whole_of(value: Any) -> Any:
    """The array of which it is a view, or else itself."""
    while isinstance(value, np.ndarray) and isinstance(value.base, np.ndarray):
        value = value.base
    return value


def now() -> Machine:
    return at_work.get()
