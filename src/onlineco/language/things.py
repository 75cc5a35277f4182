"""The lists, dictionaries and objects of traced code.

A list starts as a `Spread`, whose entries may be anything. Once its length varies, or it is long and read
at an index that varies, it is `Packed` into arrays. What can change is then *copied* into it, and is reached
through views. Python would share it instead, so a lane that could tell the difference gets a fault.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn

from onlineco import ops
from onlineco.compiler.trace import Box
from onlineco.core.errors import UserError
from onlineco.language.forms import Column, Form, is_frozen
from onlineco.language.machine import Contents, Retrace, Site, Thing, now
from onlineco.language.values import FEW, Traced, both, chosen, either, negated
from onlineco.ops import Lanes

MOST_ENTRIES = 4096  # of a list whose length varies
_SHARED = (
    "an object is changed while a long list, or one whose length varies, holds it under a second name; "
    "change it through one name, or use tuples"
)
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
class Lazy(Traced):
    """A sequence such as a range or a zip, whose entries are worked out when they are read."""

    length: Callable[[], Lanes]
    at: Callable[[Lanes], Any]
    most: int | None  # entries, if that is known


@dataclass(eq=False)
class Generator(Traced):
    """`run(take)` gives each entry to `take`."""

    run: Callable[[Callable[[Any], None]], None]
    is_spent: bool = False
