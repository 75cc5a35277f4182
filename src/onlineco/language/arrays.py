"""How NumPy's arrays are read, indexed, made and changed. `array_functions` builds the rest from these."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from onlineco import ops
from onlineco.core.errors import Uncompilable
from onlineco.language import arithmetic, intrinsics, numerics, packing
from onlineco.language.forms import Rank
from onlineco.language.machine import now
from onlineco.language.packing import ZEROS, rank_of
from onlineco.language.sizes import known_to_have
from onlineco.language.things import Layout, NdArray, Packed, PackedView, Place, strides_for
from onlineco.language.values import FEW, OneOf, are_constant, as_numpys, is_constant, is_number, one_of
from onlineco.ops import Lanes, Symbolic
from onlineco.ops.arrays import only_if

Index = Sequence[Lanes]

COUNT_BITS = 17


class Entries(NamedTuple):
    """Those of an array that need not lie anywhere. An axis whose length varies has at `most` so many."""

    shape: tuple[Lanes, ...]
    most: tuple[int, ...]
    at: Callable[[Index], Lanes]

    @property
    def rank(self) -> Rank:
        with only_if(False):
            return rank_of(self.at([now().recorder.cast(0)] * len(self.shape)))

    def mapped(self, function: Callable[[Lanes], Lanes]) -> "Entries":
        return self._replace(at=lambda index: function(self.at(index)))


def as_view(value: Any) -> NdArray:
    """Anything else than one array is copied into one."""
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        table = value.ravel() if value.size else np.zeros(1, value.dtype)
        return NdArray(table, 0, value.shape, strides_for(value.shape), value.shape, (value,))
    if isinstance(value, OneOf) and isinstance(value.values, np.ndarray):
        return as_view(value.values).at(value.index)
    if isinstance(value, OneOf) and all(isinstance(x, np.ndarray) for x in value.values):
        return _of_constants(value.values, value.index)
    return value if isinstance(value, NdArray) else stored(entries_in(value))


def _of_constants(arrays: list[np.ndarray], index: Lanes) -> NdArray:
    if len({(x.ndim, x.dtype) for x in arrays}) > 1:
        raise Uncompilable("this is one of several arrays, whose axes or types differ; make them alike")
    most = tuple(max(lengths) for lengths in zip(*(x.shape for x in arrays)))
    table = np.zeros((len(arrays), *most), arrays[0].dtype)
    for padded, array in zip(table, arrays):
        padded[tuple(map(slice, array.shape))] = array
    shape = tuple(map(_same_or_one_of(index), zip(*(x.shape for x in arrays))))
    return dataclasses.replace(as_view(table).at(index), shape=shape, originals=tuple(arrays))


def _same_or_one_of(index: Lanes) -> Callable[[Sequence[Lanes]], Lanes]:
    return lambda each: each[0] if is_constant(tuple(each)) and len(set(each)) == 1 else one_of(each, index)


def one_view_of(views: list[NdArray], index: Lanes) -> NdArray:
    """For views of one array."""
    shape, strides = (
        tuple(map(_same_or_one_of(index), zip(*(getattr(x, name) for x in views))))
        for name in ("shape", "strides")
    )
    most = tuple(map(max, zip(*(x.most for x in views))))
    start = _same_or_one_of(index)([x.start for x in views])
    return dataclasses.replace(views[0], start=start, shape=shape, strides=strides, most=most)


def entries_in(value: Any) -> Entries:
    """As they are now."""
    if isinstance(value, Entries):
        return value
    if intrinsics.is_one_number(value) and not intrinsics.is_array(value):
        number = intrinsics.number(value)
        return Entries((), (), lambda index: number)
    if isinstance(value, OneOf) and intrinsics.is_array(value) and not are_constant(value.values):
        return _either(list(map(entries_in, value.values)), value.index)
    if intrinsics.is_array(value):
        view = as_view(value)
        return Entries(view.shape, view.most, view.reader())
    if not (intrinsics.is_sequence(value) or isinstance(value, range | ops.Array) or hasattr(value, "most")):
        raise TypeError(f"NumPy is given a {intrinsics.class_of(value).__name__}")
    if is_constant(value) and not isinstance(value, list):
        return entries_in(np.array(value))
    count, most = packing.length(value), packing.most_entries(value)
    if most is None:
        return entries_in(intrinsics.listed(value))
    if isinstance(count, Symbolic) or isinstance(value, Packed | PackedView):
        with only_if(False):
            first = entries_in(
                packing.at(value, 0) if getattr(value, "form", None) is None or value.form.entry else 0.0
            )
        own = intrinsics.copied(value, True) if intrinsics.is_sequence(value) else value
        return Entries(
            (count, *first.shape),
            (most, *first.most),
            lambda index: as_numpys(entries_in(packing.at(own, index[0])).at(index[1:])),
        )
    rows = list(map(entries_in, intrinsics.entries_of(value)))
    if not any(row.shape for row in rows):
        numbers = packing.as_array([row.at(()) for row in rows] or [0.0])
        return Entries((count,), (count,), lambda index: as_numpys(numbers[index[0]]))
    return entries_in(joined([with_axis(row, 0) for row in rows], 0))


def _either(each: list[Entries], index: Lanes) -> Entries:
    if len({(len(x.shape), x.rank == Rank.FLAG) for x in each}) > 1:
        raise Uncompilable("this is one of several arrays, whose axes or types differ; make them alike")
    shape = tuple(map(_same_or_one_of(index), zip(*(x.shape for x in each))))
    most = tuple(map(max, zip(*(x.most for x in each))))
    return Entries(shape, most, lambda at: as_numpys(one_of([x.at(at) for x in each], index)))


def with_axis(entries: Entries, axis: int) -> Entries:
    shape, most = ((*x[:axis], 1, *x[axis:]) for x in (entries.shape, entries.most))
    return Entries(shape, most, lambda index: entries.at([*index[:axis], *index[axis + 1 :]]))


def joined(parts: list[Entries], axis: int) -> NdArray:
    """End to end along that axis."""
    shape, most = list(parts[0].shape), list(parts[0].most)
    for part in parts[1:]:
        if len(part.shape) != len(shape):
            raise ValueError("these arrays have different axes")
        for k, (length, own) in enumerate(zip(part.shape, part.most)):
            shape[k], most[k] = (
                (shape[k] + length, most[k] + own) if k == axis else _agreed(shape[k], most[k], length, own)
            )
    whole, start = new_array(shape, most, max(part.rank for part in parts)), 0
    for part in parts:
        write(dataclasses.replace(whole, start=start * whole.strides[axis]), part)
        start = start + part.shape[axis]
    return whole


def _agreed(one: Lanes, most: int, other: Lanes, others_most: int) -> tuple[Lanes, int]:
    now().fail_if(one is not other and one != other, "ValueError: these arrays differ in their shapes")
    return other if isinstance(one, Symbolic) else one, min(most, others_most)


def entrywise(function: Callable[..., Lanes], *given: Any) -> Entries:
    """With NumPy's broadcasting."""
    each = list(map(entries_in, given))
    axes = max(len(x.shape) for x in each)
    lengths: list[tuple[Lanes, int]] = [(1, 1)] * axes
    for entries in each:
        for axis, own in enumerate(zip(entries.shape, entries.most), start=axes - len(entries.shape)):
            if not _is_one(own[0]):
                lengths[axis] = own if _is_one(lengths[axis][0]) else _agreed(*lengths[axis], *own)

    def read(entries: Entries, index: Index) -> Lanes:
        own = zip(entries.shape, index[axes - len(entries.shape) :])
        return as_numpys(entries.at([0 if _is_one(length) else k for length, k in own]))

    shape, most = (tuple(x[k] for x in lengths) for k in (0, 1))
    return Entries(shape, most, lambda index: as_numpys(function(*(read(x, index) for x in each))))


def _is_one(length: Lanes) -> bool:
    return not isinstance(length, Symbolic) and length == 1


def computed(operation: Any, a: Any, b: Any) -> Any:
    return stored(entrywise(functools.partial(arithmetic.computed, operation), a, b))


def new_array(shape: Sequence[Lanes], most: Sequence[int], rank: Rank) -> NdArray:
    """Of zeros."""
    zeros = ops.Array(now().recorder.filled(math.prod(max(x, 1) for x in most), ZEROS[rank]))
    return NdArray(packing.new_memory(zeros, now().site), 0, tuple(shape), strides_for(most), tuple(most))


def room_for(length: Lanes, axis: int) -> int:
    """For an axis that a user asks for. It grows once a lane needs more."""
    machine = now()
    machine.fail_if(length < 0, "ValueError: the length of an axis cannot be negative")
    if not isinstance(length, Symbolic):
        return length
    layouts, site = machine.lessons.layouts, (*machine.site, axis)
    room = layouts.get(site, Layout(None, FEW)).capacity
    packing.report_if_full(length > room, _Widening(layouts, site), room)
    return room


@dataclasses.dataclass(frozen=True, eq=False)
class _Widening:
    layouts: dict[Any, Layout]
    site: Any

    def __call__(self, capacity: int) -> None:
        self.layouts[self.site] = Layout(None, max(capacity, self.layouts.get(self.site, Layout()).capacity))


def stored(entries: Entries, rank: Rank | None = None) -> Any:
    """As a new array or, without axes, as a number."""
    if not entries.shape:
        return as_numpys(entries.at(()) if rank is None else converted(entries.at(()), rank))
    found = new_array(entries.shape, entries.most, entries.rank if rank is None else rank)
    write(found, entries)
    return found


def converted(x: Lanes, rank: Rank) -> Lanes:
    if rank_of(x) <= rank:
        return ops.real(x) if rank == Rank.REAL else packing.widened(x, rank)
    return x != 0 if rank == Rank.FLAG else now().call(numerics.truncated, x)


def for_each(
    shape: Sequence[Lanes], most: Sequence[int], action: Callable[[Index], None], *outer: Lanes
) -> None:
    if not shape:
        action(outer)
    elif _is_one(shape[0]):
        for_each(shape[1:], most[1:], action, *outer, 0)
    else:
        packing.for_each(shape[0], most[0], lambda k: for_each(shape[1:], most[1:], action, *outer, k))


def write(
    target: NdArray, entries: Entries, index_for: Callable[[Index], Index] = lambda index: index
) -> None:
    memory: Any = target.memory

    def enter(index: Index) -> None:
        place = ops.minimum(ops.maximum(target.position(index_for(index)), 0), memory.form.capacity - 1)
        value = converted(entries.at(index), memory.form.entry.rank)
        packing.write_leaves(Place(memory, memory.columns, place, 1), [value])

    for_each(entries.shape, entries.most, enter)


def nonzero(value: Any) -> tuple[NdArray, ...]:
    """For each axis, the places of the entries that are true."""
    entries = entries_in(value)
    room = math.prod(entries.most)
    places, count = (
        [new_array([room], [room], Rank.WHOLE) for _ in entries.shape],
        new_array([], [], Rank.WHOLE),
    )

    def note(index: Index) -> None:
        so_far = count.reader()(())
        for own, k in zip(places, index):
            write(dataclasses.replace(own, start=so_far), entries_in(k))
        write(count, entries_in(so_far + (entries.at(index) != 0)))

    for_each(entries.shape, entries.most, note)
    length = known_to_have(count.reader()(()), COUNT_BITS)
    return tuple(dataclasses.replace(own, shape=(length,)) for own in places)


class Selection(NamedTuple):
    """What a key takes from an array: a view or, with arrays in the key, those `places` in it."""

    view: NdArray
    places: Entries | None = None  # whose entries are indices


def _selected(array: NdArray, key: Any) -> Selection:
    keys = _keys_for(array, key)
    has_arrays = any(isinstance(x, Entries) for x in keys)
    start, axes, picked = array.start, list[tuple[Lanes, Lanes, int]](), dict[int, Entries]()
    own = iter(zip(array.shape, array.strides, array.most))
    for each in keys:
        length, stride, most = (1, 0, 1) if each is None else next(own)
        if isinstance(each, slice):
            places = intrinsics.places_in(length, each.start, each.stop, each.step)
            length, step = packing.length(places), 1 if each.step is None else each.step
            start = start + stride * (places.start if isinstance(places, range) else places.at(0))
            stride, most = stride * step, most if isinstance(length, Symbolic) else length
        elif each is not None and has_arrays:
            picked[len(axes)] = entries_in(each).mapped(functools.partial(intrinsics.place_among, length))
        elif each is not None:
            start = start + stride * intrinsics.place_among(length, each)
            continue
        axes.append((length, stride, most))
    shape, strides, room = (tuple(axis[k] for axis in axes) for k in range(3))
    view = dataclasses.replace(array, start=start, shape=shape, strides=strides, most=room)
    return Selection(view, _places(view, picked) if picked else None)


def _keys_for(array: NdArray, key: Any) -> list[Any]:
    """One for each axis, and None for each new one. A mask becomes its places."""
    keys: list[Any] = []
    for each in key if isinstance(key, tuple) else (key,):
        if is_number(each) and rank_of(each) == Rank.FLAG:
            raise Uncompilable("a flag as an array's index does not compile; use int()")
        if each is None or each is ... or isinstance(each, slice) or not entries_in(each).shape:
            keys.append(each)
        elif (entries := entries_in(each)).rank == Rank.FLAG:
            axis = sum(x is not None for x in keys)
            for lengths in zip(entries.shape, entries.most, array.shape[axis:], array.most[axis:]):
                _agreed(*lengths)
            keys += map(entries_in, nonzero(entries))
        else:
            keys.append(entries)
    if (left := len(array.shape) - sum(x is not None and x is not ... for x in keys)) < 0:
        raise IndexError("there are more indices than axes")
    place = next((k for k, x in enumerate(keys) if x is ...), len(keys))
    return [*keys[:place], *[slice(None)] * left, *keys[place + 1 :]]


def _places(view: NdArray, picked: dict[int, Entries]) -> Entries:
    first, stop = min(picked), max(picked) + 1
    if stop - first != len(picked):
        raise Uncompilable("arrays in an index must stand side by side; index in two steps")
    together = entrywise(lambda *places: 0, *picked.values())
    each = [entries_in(stored(entrywise(lambda other, own: own, together, x))) for x in picked.values()]
    inner, end = each[0], first + len(each[0].shape)
    return Entries(
        (*view.shape[:first], *inner.shape, *view.shape[stop:]),
        (*view.most[:first], *inner.most, *view.most[stop:]),
        lambda index: [*index[:first], *(x.at(index[first:end]) for x in each), *index[end:]],
    )


def item(array: Any, key: Any) -> Any:
    if isinstance(array, OneOf) and not are_constant(array.values):
        return now().split(array, lambda each: item(each, key))
    view, places = _selected(as_view(array), key)
    if places:
        return stored(places.mapped(view.reader()))
    return view if view.shape else view.reader()(())


def set_item(array: Any, key: Any, value: Any) -> None:
    if isinstance(array, OneOf) and not are_constant(array.values):
        now().split(array, lambda each: set_item(each, key, value))
        return
    view, places = _selected(as_view(array), key)
    if isinstance(view.memory, np.ndarray):
        now().trace_changes_of(*map(now().made_anew, view.originals))
    view.memory.before_change()
    target = (
        Entries(view.shape, view.most, lambda index: 0) if places is None else places.mapped(lambda index: 0)
    )
    new = entrywise(lambda old, new: new, target, value)
    if len(new.shape) > len(target.shape):
        raise ValueError("this value has more axes than its place")
    for lengths in zip(new.shape, new.most, target.shape, target.most):
        _agreed(*lengths)
    if getattr(value, "memory", None) is view.memory:  # or the whole array would be copied
        new = entries_in(stored(new))
    write(view, new, *([places.at] if places else []))


def change(array: Any, operation: Any, other: Any) -> None:
    """As `+=` and its kin do."""
    found = computed(operation, array, other)
    if entries_in(found).rank > entries_in(array).rank:
        raise TypeError("the result does not fit the array's type")
    set_item(array, ..., found)
