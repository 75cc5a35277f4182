"""Loops. One whose length is known and short is unrolled, and any other becomes a loop of the trace."""

import collections
import contextlib
import itertools
from collections.abc import Callable, Iterator, Set
from dataclasses import dataclass, field
from typing import Any, NoReturn

import numpy as np

from onlineco import ops
from onlineco.core.errors import Uncompilable
from onlineco.language import forms, packing
from onlineco.language.machine import HIDDEN_STATE, Exit, Left, Retrace, Site, Store, Thing, now
from onlineco.language.sharing import check_unshared
from onlineco.language.things import (
    Generator,
    Lazy,
    NdArray,
    Once,
    Packed,
    PackedView,
    Record,
    RecordView,
    Spread,
)
from onlineco.language.values import FEW, Marker, OneOf, Traced, alternatives, both, is_number, negated
from onlineco.ops import Lanes, Symbolic

MOST_PASSES = 100_000
_MOST_UNROLLED = 1000  # statements of the trace, for one loop
_MOST_PLAIN_PASSES = 10_000  # of a `while` on constants
_MOST_TRIES = 30
_INDEXED = (
    OneOf,
    Spread,
    Packed,
    PackedView,
    Lazy,
    NdArray,
    ops.Array,
    tuple,
    list,
    range,
    np.ndarray,
    collections.deque,
)

Slot = tuple[Thing, Any]


@dataclass(frozen=True, eq=False)
class Uncarried(Traced):
    """Stands for a name that a loop assigns, until somebody reads it after a pass."""

    site: Site
    name: str

    def need(self) -> NoReturn:
        now().lessons.carried[self.site].names.add(self.name)
        raise Retrace


def _uncarried_in(value: Any) -> list[Uncarried]:
    return [x for x in alternatives(value)[0] if isinstance(x, Uncarried)]


@dataclass
class _Plan:
    """What a loop was found to carry, so that its next trace needs only one try."""

    numbers: dict[tuple[Site, Any], forms.Form] = field(default_factory=dict)
    names: set[str] = field(default_factory=set)
    is_masked: bool = False  # whether some lanes end before others


class _Again(BaseException):
    """The loop carries more than was known."""


def each(iterable: Any, body: Callable[[Any], None]) -> None:
    if isinstance(iterable, Once):
        iterable.spend()
    if isinstance(iterable, Generator):
        iterable.run(body)
    elif isinstance(iterable, Record | RecordView):
        each(keys_of(iterable), body)
    elif isinstance(iterable, OneOf) and any(
        isinstance(x, Record | dict | Set | Once) for x in iterable.values
    ):
        now().split(iterable, lambda one: each(one, body))
    elif isinstance(iterable, (*_INDEXED, Symbolic)):
        _by_index(iterable, body)
    elif isinstance(iterable, Iterator):
        raise Uncompilable(HIDDEN_STATE)
    else:
        unrolled(iterable, body)


def unrolled(iterable: Any, body: Callable[[Any], None]) -> None:
    """For a library's object."""
    for count, entry in enumerate(iterable):
        if count == _MOST_PLAIN_PASSES:
            raise Uncompilable("this iterator gives too many entries to unroll; use a range or a list")
        body(entry)


def keys_of(record: Any) -> Any:
    if isinstance(record.kind, forms.Keyed):
        if record.kind.is_set:
            raise Uncompilable("a set that changes has no fixed order; loop over it `sorted`")
        return column_of(record.fields()["entries"], 0)
    if record.kind is not dict:
        return now().call(record.kind.__iter__, record)
    is_unsure = any(x is Marker.UNSET for value in record.fields().values() for x in alternatives(value)[0])
    if is_unsure or not getattr(record, "has_one_order", True):
        let_keys_change(record)
    return tuple(record.fields())


def column_of(pairs: Any, place: int) -> Lazy:
    """A view, which follows their changes."""
    most = packing.most_entries(pairs)
    return Lazy(lambda: packing.length(pairs), lambda k: packing.at(packing.at(pairs, k), place), most)


def let_keys_change(dictionary: Any) -> NoReturn:
    if isinstance(dictionary, RecordView):
        raise Uncompilable("a dictionary in a long list must keep its keys; give it all from the start")
    now().trace_changes_of(dictionary.site if isinstance(dictionary, Record) else now().made_anew(dictionary))


def _by_index(sequence: Any, body: Callable[[Any], None]) -> None:
    machine, site, index = now(), now().site, 0
    is_rolled = machine.lessons.is_rolled.get(site)
    first = len(machine.recorder.block)
    draws = machine.counts["draws"]

    def goes_on(index: Lanes) -> Lanes:
        return index < packing.length(sequence)

    def rest() -> None:
        most = packing.most_entries(sequence)
        _Rolled(
            site,
            None if most is None else most - index,
            lambda k: goes_on(index + k),
            lambda k: body(packing.at(sequence, index + k)),
        ).play()

    while not isinstance(count := packing.length(sequence), Symbolic):
        if index >= count:
            return
        if is_rolled and count > FEW:
            return _or_unrolled(site, rest)
        body(packing.at(sequence, index))
        index += 1
        # A rolled loop that draws must branch its stream in each pass, which is slower.
        may_roll = (
            is_rolled is None
            and count > FEW
            and (machine.counts["draws"] == draws or count > _MOST_UNROLLED // 4)
        )
        if may_roll and (len(machine.recorder.block) - first) * count > _MOST_UNROLLED * max(index, 2):
            machine.lessons.is_rolled[site] = True
            raise Retrace
    rest()


def _or_unrolled(site: Site, roll: Callable[[], None]) -> None:
    machine = now()
    before = len(machine.findings), machine.counts["long choices"]
    with contextlib.suppress(Uncompilable):
        try:
            roll()
        except Left:
            if before == (len(machine.findings), machine.counts["long choices"]):
                raise
        if before == (len(machine.findings), machine.counts["long choices"]):
            return
    machine.lessons.is_rolled[site] = False
    raise Retrace


def repeat_while(test: Callable[[], Lanes], body: Callable[[], None]) -> None:
    machine, site = now(), now().site
    departed, passes = len(machine.departures), 0
    while not isinstance(holds := test(), Symbolic):
        if not holds:
            return
        if machine.lessons.is_rolled.get(site) or passes == _MOST_PLAIN_PASSES:
            break
        body()
        passes += 1
        if len(machine.departures) > departed:  # it ends by a `break`, after passes that vary
            machine.lessons.is_rolled[site] = True
            raise Retrace
    _Rolled(site, None, lambda k: test(), lambda k: body()).play(holds)


class _Rolled:
    """`body(k)` while `test(k)`, for at most `most` passes. Lanes may also leave for exits outside."""

    def __init__(
        self, site: Site, most: int | None, test: Callable[[Lanes], Lanes], body: Callable[[Lanes], None]
    ) -> None:
        self.site, self.most, self.test, self.body, self.machine = site, most, test, body, now()
        self.plan: _Plan = self.machine.lessons.carried.setdefault(site, _Plan())
        self.slots: dict[Slot, forms.Form] = {}
        self.dropped: set[Slot] = set()
        self.exits: list[Exit] = []
        self.growth: dict[Slot, int] = {}  # of the lists that gain as many entries in every pass

    def play(self, first_test: Lanes = None) -> None:
        machine, plan, place = self.machine, self.plan, self.machine.faults.place
        holds = self.test(0) if first_test is None else first_test
        self.live, self.store, self.older = machine.live, machine.store, next(machine.serials)
        self.departed = len(machine.departures)
        plan.is_masked |= isinstance(holds, Symbolic) or self.most is None
        for thing, contents in self.store.items():
            for key in contents:
                if known := plan.numbers.get((thing.site, key)):
                    self._carry((thing, key), known)
        going = both(self.live, holds)
        if self.most is None:  # a lane that does not count may hold values on which it would never end
            going = machine.faults.guard() & (machine.faults.first.value == 0) & holds
        for _ in range(_MOST_TRIES):
            machine.live, machine.store, machine.faults.place = self.live, dict(self.store), place
            initial = 1.0 * going, 0, *self._leaves(self.store)
            with contextlib.suppress(_Again):
                passes = MOST_PASSES if self.most is None else self.most
                going, way, *leaves = machine.recorder.repeat(0, passes, self._pass, initial, plan.is_masked)
                break
        else:
            raise Uncompilable("a value in this loop nests ever deeper, or keeps changing its kind")
        machine.live, machine.faults.place = self.live, place
        if self.most is None:
            machine.faults.report(going > 0, f"this loop did not end within {MOST_PASSES:,} passes")
        self._install(leaves)
        for (thing, key), gain in self.growth.items():
            thing.write(key, self.store[thing][key] + gain * passes)
        for number, exit in enumerate(self.exits, start=1):
            machine.when(way == number, lambda: machine.leave(exit))  # noqa: B023

    def _pass(self, index: Lanes, carry: tuple[Any, ...]) -> tuple[Any, ...]:
        machine, is_masked, (going, way, *leaves) = self.machine, self.plan.is_masked, carry
        machine.recorder.loops[-1].notes["passes"] = self.most
        del machine.departures[self.departed :]
        self._install(leaves)
        head, machine.live = dict(machine.store), self.live

        def advance() -> Lanes:
            self.body(index)
            return self.test(index + 1)

        goes_on: Lanes = False
        with contextlib.suppress(Left):
            if is_masked:
                goes_on = machine.branch(going > 0, advance, lambda: False)
            else:
                machine.attempt(advance)
                goes_on = True
        departures, self.exits = machine.departures[self.departed :], []
        del machine.departures[self.departed :]
        if departures and not is_masked:
            self.plan.is_masked = True
            raise _Again
        goes_on = both(goes_on, going > 0)
        for exit, live, store in departures:
            self.exits += [exit] * (exit not in self.exits)
            machine.merge(live, store, machine.store)
            way, goes_on = ops.where(live, self.exits.index(exit) + 1, way), both(goes_on, negated(live))
        if self.most is None:
            goes_on = both(goes_on, machine.faults.first.value == 0)
        machine.live = self.live
        self._learn(head, machine.store)
        return 1.0 * goes_on, way, *self._leaves(machine.store)

    def _learn(self, head: Store, end: Store) -> None:
        """Finds what the pass has changed."""
        known, self.growth = (dict(self.slots), set(self.dropped)), {}
        for thing in [thing for thing in self.store if end[thing] is not head[thing]]:
            if isinstance(thing, Spread) and end[thing].keys() != head[thing].keys():
                thing.pack()
            for key, value in end[thing].items():
                if value is head[thing].get(key, Marker.UNSET):
                    continue
                first = self.store[thing].get(key, Marker.UNSET)
                if (
                    hasattr(thing, "is_scope")
                    and not (is_number(first) and is_number(value))
                    and key not in self.plan.names
                ):
                    self.dropped.add((thing, key))
                    self.slots.pop((thing, key), None)
                    continue
                for uncarried in _uncarried_in(value):
                    uncarried.need()
                self._carry((thing, key), packing.form_of(value, self.older))
                if isinstance(thing, Packed) and not (self.plan.is_masked or isinstance(first, Symbolic)):
                    self._note_growth((thing, key), head[thing][key], value)
        if known != (self.slots, self.dropped):
            raise _Again

    def _note_growth(self, slot: Slot, before: Lanes, after: Lanes) -> None:
        """Equal operations give the same symbol, so an `append` in every pass can be told."""
        capacity = slot[0].form.capacity  # type: ignore[attr-defined]
        for gain in range(1, FEW):
            before = ops.minimum(before + 1, capacity)
            if before is after and self.most:
                self.growth[slot] = gain
                if (needed := self.store[slot[0]][slot[1]] + gain * self.most) > capacity:
                    packing.relayout(slot[0], capacity=needed)  # type: ignore[arg-type]

    def _carry(self, slot: Slot, form: forms.Form) -> None:
        thing, key = slot
        first = self.store[thing].get(key, Marker.UNSET)
        for uncarried in _uncarried_in(first):
            if key not in self.plan.names:
                return
            uncarried.need()
        self.slots[slot] = form = forms.joined_all(
            [self.slots.get(slot), packing.form_of(first, self.older), form]
        )
        if isinstance(form, forms.Number):
            self.plan.numbers[thing.site, key] = form

    def _leaves(self, store: Store) -> list[Any]:
        check_unshared(tuple(store[thing].get(key) for thing, key in self.slots), self.older)
        each = (
            packing.leaves_of(form, store[thing].get(key, Marker.UNSET))
            for (thing, key), form in self.slots.items()
        )
        return list(itertools.chain.from_iterable(each))

    def _install(self, leaves: list[Any]) -> None:
        self.machine.store, remaining = dict(self.store), iter(leaves)
        for (thing, key), form in self.slots.items():
            thing.write(key, packing.built(form, remaining, (*self.site, thing.site, key)))
        for thing, key in self.dropped:
            thing.write(key, Uncarried(self.site, key))
