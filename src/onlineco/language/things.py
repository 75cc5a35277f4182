"""The lists, dictionaries and objects of traced code.

A list starts as a `Spread`, whose entries may be anything. Once its length varies, or it is long and read
at an index that varies, it is `Packed` into arrays. What can change is then *copied* into it, and is reached
through views. Python would share it instead, so a lane that could tell the difference gets a fault.
"""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, NoReturn

import numpy as np

from onlineco import ops
from onlineco.compiler.trace import Box
from onlineco.core.errors import Uncompilable, UserError
from onlineco.language.forms import Column, Form, is_frozen
from onlineco.language.machine import Contents, Retrace, Site, Thing, now
from onlineco.language.values import FEW, Traced, as_numpys, both, chosen, either, negated, one_of
from onlineco.ops import Lanes

MOST_ENTRIES = 4096  # of a list whose length varies
_SHARED = (
    "an object is changed while a long list, or one whose length varies, holds it under a second name; "
    "change it through one name, or use tuples"
)
_UNKNOWN_SPECIALS = (
    "__new__", "__del__", "__getattr__", "__getattribute__", "__setattr__", "__copy__", "__deepcopy__",
    "__reduce__", "__next__", "__reversed__", "__index__",
)  # fmt: skip
_UNEVEN = "the paths gave it different lengths"


class Layout(NamedTuple):
    """Of a list that is packed."""

    entry: Form | None = None
    capacity: int = 0


@dataclass(frozen=True)
class Growth:
    """The remedy for a full list. `grow` takes its new capacity."""

    grow: Callable[[int], None]
    capacity: int
    place: str

    def __call__(self) -> None:
        if self.capacity >= MOST_ENTRIES:
            raise UserError(
                f"{self.place}: a list grows past {MOST_ENTRIES:,} entries; "
                "drop those that no longer matter, or cap its length"
            )
        self.grow(min(max(4 * self.capacity, FEW), MOST_ENTRIES))


class Flags(Thing):
    """What is known of another thing, apart from its contents."""


class Holder(Thing):
    """It may hold an object of which others hold a copy."""

    def __init__(self, contents: Contents, site: Site | None = None) -> None:
        super().__init__(contents, site)
        self.loops = len(now().recorder.loops)
        self.copies: dict[Holder, Lanes] = {}  # and the lanes in which they are
        self.flags: Flags | None = None
        self.is_read_only = False

    def link(self, other: "Holder", condition: Lanes) -> None:
        for one, two in ((self, other), (other, self)):
            is_here = len(now().recorder.loops) == now().outer_loops  # or the condition would not last
            one.copies[two] = either(one.copies.get(two, False), condition) if is_here else True

    def check_fresh(self) -> None:
        now().refuse_if(now().store.get(self.flags, {}).get("stale", False), _SHARED)  # type: ignore[arg-type]

    def before_change(self) -> None:
        if self.is_read_only:
            raise UserError("only `step` may change the state, and nothing the arrival; change a copy")
        self.outdate_copies()

    def outdate_copies(self) -> None:
        for other, condition in self.copies.items():
            if other is self:
                now().refuse_if(condition, _SHARED)
            elif other.flags in now().store:
                assert other.flags
                other.flags.write("stale", either(other.flags.contents["stale"], condition))

    def watch(self) -> None:
        """From now on it can become stale."""
        if self.flags not in now().store:
            self.flags = Flags({"stale": False}, (*self.site, "flags"))


class Record(Holder):
    """An object of the user's class, or a dictionary."""

    def __init__(self, kind: Any, fields: Contents, site: Site | None = None) -> None:
        super().__init__(fields, site)
        self.kind = kind
        self.has_one_order = True  # of its keys, in all lanes
        if special := _unknown_specials(kind):
            raise Uncompilable(f"{kind.__name__} has `{special}`, which does not compile; use a plain method")

    def merged(self, condition: Lanes, yes: Contents, no: Contents) -> Contents:
        self.has_one_order &= list(yes) == list(no)
        return super().merged(condition, yes, no)

    def fields(self) -> Contents:
        self.check_fresh()
        return self.contents

    def set(self, name: Any, value: Any) -> None:
        self.before_change()
        self.write(name, value)

    def fuses_with(self) -> Any:
        return (self.kind, *self.contents) if is_frozen(self.kind) else id(self)

    def fused(self, condition: Lanes, other: Any) -> Any:
        return Record(self.kind, self.merged(condition, self.fields(), other.fields()))


@functools.lru_cache(1024)
def _unknown_specials(kind: Any) -> str | None:
    """The first of them that its author wrote. They would change what reading or copying an object means."""
    for base in getattr(kind, "__mro__", ()) if kind is not dict else ():
        for name in _UNKNOWN_SPECIALS if base.__module__ not in ("builtins", "typing") else ():
            if name in vars(base) and not (name == "__setattr__" and is_frozen(base)):
                return name
    return None


class Spread(Holder):
    def __init__(self, kind: Any, entries: Any, site: Site | None = None) -> None:
        super().__init__(dict(enumerate(entries)), site)
        self.kind = kind

    @property
    def entries(self) -> list[Any]:
        self.count()
        self.check_fresh()
        return list(self.contents.values())

    def count(self) -> int:
        if _UNEVEN in self.contents:
            self.pack()
        return len(self.contents)

    def assign(self, entries: list[Any]) -> None:
        self.before_change()
        now().store[self] = dict(enumerate(entries))

    def pack(self) -> NoReturn:
        now().lessons.layouts.setdefault(self.site, Layout())
        raise Retrace

    def merged(self, condition: Lanes, yes: Contents, no: Contents) -> Contents:
        return super().merged(condition, yes, no) if yes.keys() == no.keys() else {_UNEVEN: None}


class Place(NamedTuple):
    """Where the leaves of a value lie: at that index of those arrays, which belong to `root`."""

    root: "Packed"
    columns: list[Box]
    index: Lanes
    depth: int


class View(Traced):
    """An entry of a packed list that can change. Its flags say whether it is still where it was."""

    def __init__(self, place: Place) -> None:
        self.place, self.status = place, Flags({"in place": True, "current": True})
        place.root.views.append(self)

    def check_in_place(self, unless: Lanes = False) -> None:
        self.place.root.check_fresh()
        now().refuse_if(both(negated(self.status.contents["in place"]), negated(unless)), _SHARED)

    def before_change(self) -> None:
        self.check_in_place()
        self.place.root.before_change()
        self.place.root.mark(lambda view: view is not self and isinstance(view, RecordView), "current")


class RecordView(View):
    """`seen` has its fields as they were last read or written here, for when it has moved."""

    def __init__(self, form: Any, place: Place, read: Callable[[], Contents]) -> None:
        super().__init__(place)
        self.form = form
        self.kind = form.kind
        self.read = read
        self.seen = Thing(read(), (*now().site, "seen"))

    def fields(self) -> Contents:
        is_current = self.status.contents["current"]
        self.check_in_place(unless=is_current)
        if is_current is True:
            return self.seen.contents
        return {name: chosen(is_current, self.seen.contents[name], x) for name, x in self.read().items()}


class Packed(Holder):
    """Its `form` has the capacity. Its length is in its contents, and `columns` are the entries' arrays."""

    def __init__(
        self, form: Column, length: Lanes, arrays: list[ops.Array], site: Site, grow: Any = None
    ) -> None:
        super().__init__({"length": length}, site)
        self.form, self.kind, self.grow = form, form.kind, grow
        self.columns, self.views = [Box(array) for array in arrays], list[View]()
        now().recorder.boxes += self.columns

    def mark(self, is_meant: Callable[[View], bool], flag: str) -> None:
        for view in self.views:
            if view.status in now().store and is_meant(view) and view.status.contents[flag] is not False:
                view.status.write(flag, False)


class PackedView(View):
    """A list within a packed list. If its length varies, that has the first of its columns."""

    def __init__(self, form: Column, place: Place) -> None:
        super().__init__(place)
        self.form, self.kind = form, form.kind


@dataclass(eq=False)
class NdArray(Traced):
    """A NumPy array: the entry at an index lies at `start` plus the index times the `strides`.

    Its `memory` is a packed list of numbers, or a flat table that stands for the constant `originals`. The
    length of an axis may vary between episodes, up to its `most`.
    """

    memory: Packed | np.ndarray
    start: Lanes
    shape: tuple[Lanes, ...]
    strides: tuple[Lanes, ...]
    most: tuple[int, ...]
    originals: tuple[np.ndarray, ...] = ()

    kind = np.ndarray

    def __post_init__(self) -> None:
        self.serial = next(now().serials)

    def position(self, index: Sequence[Lanes]) -> Lanes:
        return sum((k * stride for k, stride in zip(index, self.strides)), self.start)

    def reader(self) -> Callable[[Sequence[Lanes]], Lanes]:
        """Of its entries as they are now. An index outside reads some other entry."""
        if isinstance(table := self.memory, np.ndarray):
            return lambda index: one_of(table, _within(self.position(index), len(table)))
        entries = table.columns[0].value
        return lambda index: as_numpys(entries.inside(_within(self.position(index), len(entries))))

    def at(self, index: Lanes) -> Any:
        """Along the first axis."""
        if len(self.shape) == 1:
            return self.reader()([index])
        shape, strides, most = (x[1:] for x in (self.shape, self.strides, self.most))
        return replace(self, start=self.position([index]), shape=shape, strides=strides, most=most)


def _within(place: Lanes, size: int) -> Lanes:
    return ops.minimum(ops.maximum(place, 0), size - 1)


def strides_for(most: Sequence[int]) -> tuple[int, ...]:
    return tuple(math.prod(max(x, 1) for x in most[axis + 1 :]) for axis in range(len(most)))


@dataclass(eq=False)
class Once(Traced):
    """What Python would use up as it reads it."""

    is_once: bool = field(default=True, kw_only=True)

    def __post_init__(self) -> None:
        self.is_spent, self.loops = False, len(now().recorder.loops)

    def spend(self) -> None:
        if self.is_once and (self.is_spent or self.loops < len(now().recorder.loops)):
            raise Uncompilable("an iterator is read in several goes; make a list of it")
        self.is_spent = True


@dataclass(eq=False)
class Lazy(Once):
    """A sequence such as a range, or a zip that `is_once`, whose entries are worked out as they are read."""

    length: Callable[[], Lanes]
    at: Callable[[Lanes], Any]
    most: int | None  # entries, if that is known
    is_once: bool = field(default=False, kw_only=True)


@dataclass(eq=False)
class Generator(Once):
    """`run(take)` gives each entry to `take`."""

    run: Callable[[Callable[[Any], None]], None]
    in_any_order: Callable[[Callable[[Any], None]], None] | None = None  # the same, if it loops over a set
