"""The few ways in which a list changes. `library` builds all the others from them, in ordinary Python."""

import dataclasses
import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from onlineco.core.errors import Uncompilable
from onlineco.language import forms, packing
from onlineco.language.machine import HIDDEN_STATE, Lessons, Site, now
from onlineco.language.packing import length, place_of, read_leaves, write_leaves
from onlineco.language.things import MOST_ENTRIES, Layout, Packed, PackedView, Spread
from onlineco.language.values import FEW, alternatives, chosen
from onlineco.ops import Lanes, Symbolic, minimum


def _changing(change: Callable[..., Any]) -> Callable[..., Any]:
    def checked(sequence: Any, *arguments: Any) -> Any:
        if isinstance(sequence, tuple):
            raise TypeError("a tuple cannot be changed")
        if isinstance(sequence, PackedView) or (isinstance(sequence, Packed) and sequence.is_read_only):
            sequence.before_change()
        elif isinstance(sequence, Packed) and not forms.can_change(sequence.form.entry):
            sequence.outdate_copies()
        elif not isinstance(sequence, Spread | Packed):
            raise Uncompilable(HIDDEN_STATE)
        return change(sequence, *arguments)

    @functools.wraps(change)
    def for_any(sequence: Any, *arguments: Any) -> Any:
        return now().split(sequence, lambda each: checked(each, *arguments))

    return for_any


@_changing
def put(sequence: Any, index: Lanes, value: Any) -> None:
    if not isinstance(sequence, Spread):
        _move_entries(sequence)
        packing.write_value(sequence.form.entry, place_of(sequence, index), value)
        return
    entries = sequence.entries
    if not isinstance(index, Symbolic):
        entries[index] = value
    elif len(entries) > FEW:
        sequence.pack()
    else:
        entries = [chosen(index == place, value, old) for place, old in enumerate(entries)]
    sequence.assign(entries)


@_changing
def swap(sequence: Any, i: Lanes, j: Lanes) -> None:
    if isinstance(sequence, Spread):
        first, second = packing.at(sequence, i), packing.at(sequence, j)
        put(sequence, i, second)
        put(sequence, j, first)
        return
    _move_entries(sequence)
    places = place_of(sequence, i), place_of(sequence, j)
    for place, leaves in zip(places, [read_leaves(sequence.form.entry, x) for x in reversed(places)]):
        write_leaves(place, leaves)


@_changing
def append(sequence: Any, value: Any) -> None:
    if isinstance(sequence, Spread):
        sequence.before_change()
        sequence.write(length(sequence), value)
        return
    count, capacity = length(sequence), sequence.form.capacity
    _resize(sequence, count)
    root = sequence if isinstance(sequence, Packed) else sequence.place.root
    is_the_states = root.grow is not None and sequence.form.length is None
    if sequence is root and not is_the_states:
        expected = min(_passes_since(root), MOST_ENTRIES) if isinstance(count, Symbolic) else count + 1
        if expected > capacity:
            packing.relayout(root, capacity=max(expected, FEW, 2 * capacity * (expected <= 2 * capacity)))
    grow = root.grow if is_the_states else _Enlarging(now().lessons, root.site, sequence is root, root.form)
    packing.report_if_full(count >= capacity, grow, capacity)
    packing.write_value(sequence.form.entry, place_of(sequence, count), value)
    _resize(sequence, minimum(count + 1, capacity))


@_changing
def drop_last(sequence: Any) -> Any:
    """Of a list that is not empty. It gives that entry."""
    if isinstance(sequence, Spread):
        *others, last = sequence.entries
        sequence.assign(others)
        return last
    if (form := sequence.form.entry) is None:
        raise IndexError("the list is empty")
    count = length(sequence)
    _resize(sequence, count - 1)
    _move_entries(sequence)
    place = place_of(sequence, count - 1)
    last = packing.built(form, iter(read_leaves(form, place)), now().site, place.root.grow)
    write_leaves(place, packing.zeros(form))
    for thing in packing.things_in(last) if forms.can_change(form) else ():
        for other, condition in place.root.copies.items():
            thing.link(other, condition)  # type: ignore[attr-defined]
    return last


def as_kind(sequence: Any, example: Any) -> Any:
    """A list that nobody else has yet, as a sequence of the same kind as `example`."""
    kind = packing.kind_of(alternatives(example)[0][-1])
    kind = kind if isinstance(kind, forms.Deque) else tuple if forms.is_tuple(kind) else list
    if kind is tuple and isinstance(sequence, Spread):
        return tuple(sequence.entries)
    sequence.kind = kind
    if isinstance(sequence, Packed):
        sequence.form = dataclasses.replace(sequence.form, kind=kind)
    return sequence


def _resize(sequence: Packed | PackedView, count: Lanes) -> None:
    if isinstance(sequence, Packed):
        sequence.write("length", count)
    elif sequence.form.length is not None:
        packing.let_vary(sequence)
    else:
        write_leaves(sequence.place, [count])


def _move_entries(sequence: Packed | PackedView) -> None:
    if forms.can_change(sequence.form.entry):
        place = place_of(sequence, 0)
        place.root.mark(lambda view: view.place.depth >= place.depth, "in place")


def _passes_since(root: Packed) -> int:
    """Of the longest loop that has begun since the list was made, as far as that is known."""
    return max((loop.notes.get("passes") or 0 for loop in now().recorder.loops[root.loops :]), default=0)


@dataclass(frozen=True, eq=False)
class _Enlarging:
    lessons: Lessons
    site: Site
    is_outermost: bool
    form: forms.Column

    def __call__(self, capacity: int) -> None:
        entry, own = self.lessons.layouts.get(self.site, Layout())
        if self.is_outermost:
            own = max(own, capacity)
        else:
            entry = forms.with_capacity(
                forms.joined(entry, self.form.entry), lambda x: max(x.capacity, capacity)
            )
        self.lessons.layouts[self.site] = Layout(entry, own)
