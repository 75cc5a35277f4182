"""From traced values to their leaves and back, and into and out of a packed list's arrays."""

import collections
import dataclasses
import functools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, NoReturn

import numpy as np

from onlineco import ops
from onlineco.compiler.recorder import stored
from onlineco.compiler.trace import Box
from onlineco.core.errors import Uncompilable
from onlineco.language import forms
from onlineco.language.forms import (
    Choice,
    Column,
    Deque,
    Fixed,
    Form,
    Keyed,
    Number,
    Numbers,
    Rank,
    Reference,
    Row,
)
from onlineco.language.machine import Retrace, Site, Thing, now
from onlineco.language.sizes import check_fits_a_real
from onlineco.language.things import (
    Growth,
    Holder,
    Layout,
    Lazy,
    NdArray,
    Once,
    Packed,
    PackedView,
    Place,
    Record,
    RecordView,
    Spread,
    View,
    strides_for,
)
from onlineco.language.values import (
    FEW,
    OneOf,
    Traced,
    alternatives,
    are_constant,
    as_numpys,
    both,
    check_wide,
    is_constant,
    is_number,
    once_for_each,
    one_of,
)
from onlineco.ops import Lanes, Symbolic

ZEROS = {Rank.FLAG: False, Rank.WHOLE: 0, Rank.REAL: 0.0}
_SHAPE_CHANGES = "an array in the state changes its length; start with an empty one, or use a list"
_DICTIONARIES = collections.OrderedDict, collections.defaultdict
Grow = Callable[[int], None] | None  # for a state's lists, whose capacity is the state's business


def rank_of(value: Any) -> Rank:
    value = stored(value)
    kind = value.kind if isinstance(value, Symbolic) else np.asarray(value).dtype.name
    return Rank.FLAG if kind == "bool" else Rank.WHOLE if "int" in kind else Rank.REAL


def widened(value: Any, rank: Rank) -> Any:
    if rank_of(value) >= rank:
        return value
    if rank == Rank.REAL:
        check_fits_a_real(value)
    return ops.floor(value) if rank == Rank.WHOLE else ops.real(value)


def kind_of(sequence: Any) -> Any:
    if isinstance(sequence, collections.deque):
        return Deque(sequence.maxlen)
    return sequence.kind if isinstance(sequence, Traced) and hasattr(sequence, "kind") else type(sequence)


def form_of(value: Any, older_than: int = -1) -> Form:
    """A thing whose serial number is below `older_than` stays itself, and is not copied."""
    again = functools.partial(form_of, older_than=older_than)
    if is_number(value):
        return Number(rank_of(value))
    if getattr(value.status if isinstance(value, View) else value, "serial", older_than) < older_than:
        return forms.fixed(value)
    if isinstance(value, View) and value.place.root.serial < older_than:
        return _reference(value)
    match value:
        case ops.Array():
            return Numbers(rank_of(value), len(value))
        case np.ndarray() if value.dtype.kind in "biuf":
            check_wide(value)
            return forms.of_array(rank_of(value), value.shape, value.shape)
        case NdArray():
            return _form_of_array(value, older_than)
        case set() | frozenset() | collections.OrderedDict() | collections.defaultdict() if older_than < 0:
            return form_of(keyed(value))
        case OneOf(values):
            return forms.joined_all(map(again, values[:1] if isinstance(values, np.ndarray) else values))
        case Packed() | PackedView():
            count = length(value)
            return dataclasses.replace(value.form, length=None if isinstance(count, Symbolic) else count)
        case _ if isinstance(value, Record | RecordView) or (older_than < 0 and _has_fields(value)):
            fields = fields_of(value)
            return Row(kind_of(value), tuple(map(again, fields.values())), tuple(fields))
        case Spread() | tuple() | list() | collections.deque():
            row = Row(
                kind_of(value), tuple(map(again, value.entries if isinstance(value, Spread) else value))
            )
            is_long = len(row.parts) > 2 * FEW and all(isinstance(part, Number) for part in row.parts)
            return forms.as_column(row) if is_long and not isinstance(value, tuple) else row
        case Traced() | set() | np.ndarray():
            name = "an iterator" if isinstance(value, Once) else f"this {type(value).__name__.lower()}"
            raise Uncompilable(f"{name} cannot be kept in a state, a long list or a loop; use a list")
    return forms.fixed(value)


def _form_of_array(array: NdArray, older_than: int) -> Form:
    lengths = [None if isinstance(x, Symbolic) else x for x in array.shape]
    if None in lengths[1:]:
        raise Uncompilable("in a state or a loop, only the first axis of an array may vary in length")
    if getattr(array.memory, "serial", older_than) < older_than:
        raise Uncompilable("a loop leaves a view of an array behind; keep its index, or a copy")
    entries = array.memory if isinstance(array.memory, np.ndarray) else array.memory.columns[0].value
    return forms.of_array(rank_of(entries), lengths, array.most)


def keyed(value: Any, site: Site | None = None) -> Any:
    """A set or a dictionary, as one whose keys can change."""
    kind, site = kind_of(value), site or now().site
    if isinstance(kind, Keyed) or kind not in (dict, set, frozenset, *_DICTIONARIES):
        return value
    entries = sorted(value) if kind in (set, frozenset) else list(fields_of(value).items())
    listed = new_list(entries, list, (*site, "entries"))
    return Record(Keyed(kind, getattr(value, "default_factory", None)), {"entries": listed}, site)


def new_dictionary(fields: Any = (), site: Site | None = None) -> Record:
    found = Record(dict, dict(fields), site)
    return keyed(found, found.site) if found.site in now().lessons.changing else found


def _reference(view: Any) -> Reference:
    return Reference((id(view.place.root), id(view.form)), view)


def _has_fields(value: Any) -> bool:
    return type(value) is dict or (dataclasses.is_dataclass(value) and not isinstance(value, type | Traced))


def fields_of(value: Any) -> dict[Any, Any]:
    if isinstance(value, Record | RecordView):
        return value.fields()
    if isinstance(value, dict):
        return value
    return {x.name: getattr(value, x.name) for x in dataclasses.fields(value)}


class _Rows(NamedTuple):
    lengths: list[int]
    starts: np.ndarray
    entries: list[Any]


@once_for_each
def _end_to_end(rows: Any) -> _Rows | None:
    """If they are all Python's own lists and tuples."""
    if not all(isinstance(row, tuple | list) for row in rows):
        return None
    same: dict[int, int] = {}  # so that `one_of` can tell if they are all equal
    lengths = [same.setdefault(len(row), len(row)) for row in rows]
    return _Rows(lengths, np.cumsum([0, *lengths]), [x for row in rows for x in row])


def length(sequence: Any) -> Lanes:
    match sequence:
        case OneOf(values, index) if isinstance(values, np.ndarray):
            return values.shape[1]
        case OneOf(values, index) if rows := _end_to_end(values):
            return one_of(rows.lengths, index)
        case OneOf():
            return now().split(sequence, length)
        case Spread():
            return sequence.count()
        case Packed():
            return sequence.contents["length"]
        case PackedView(form=Column(length=None), place=place):
            sequence.check_in_place()
            return place.columns[0].value.inside(place.index)
        case PackedView():
            return sequence.form.length
        case Lazy():
            return sequence.length()
        case NdArray():
            return sequence.shape[0]
        case Symbolic():
            raise TypeError("a number has no length or entries")
    return len(sequence)


def most_entries(sequence: Any) -> int | None:
    if isinstance(sequence, OneOf) and not isinstance(sequence.values, np.ndarray):
        if rows := _end_to_end(sequence.values):
            return max(rows.lengths)
        each = [most_entries(x) for x in sequence.values if isinstance(x, Traced) or hasattr(x, "__len__")]
        return None if None in each else max(filter(None, each), default=0)
    if not isinstance(count := length(sequence), Symbolic):
        return count
    if isinstance(sequence, NdArray):
        return sequence.most[0]
    return sequence.most if isinstance(sequence, Lazy) else sequence.form.capacity


def at(sequence: Any, index: Lanes) -> Any:
    """For an index from 0 that is in range on this path. In other lanes it may be anything."""
    match sequence:
        case OneOf(values, row) if isinstance(values, np.ndarray):
            return one_of(values.reshape(-1, *values.shape[2:]), row * values.shape[1] + index)
        case OneOf(values, row) if len(values) > FEW and (rows := _end_to_end(values)):
            return one_of(rows.entries, ops.lookup(rows.starts, row) + index)
        case OneOf():
            return now().split(sequence, lambda each: at(each, index))
        case Packed() | PackedView():
            if sequence.form.entry is None:
                raise IndexError("the list is empty")
            return viewed(sequence.form.entry, place_of(sequence, index))
        case Lazy() | NdArray():
            return sequence.at(index)
        case ops.Array():
            return as_numpys(sequence[index])
        case range() if isinstance(index, Symbolic):
            return sequence.start + sequence.step * ops.floor(index)
    entries = sequence.entries if isinstance(sequence, Spread) else sequence
    if isinstance(index, Symbolic) and not len(entries):
        raise IndexError("the list is empty")
    is_long = isinstance(index, Symbolic) and len(entries) > FEW and not isinstance(entries, np.ndarray)
    if is_long and not are_constant(entries):
        if isinstance(sequence, Spread):
            sequence.pack()
        now().counts["long choices"] += 1
    return one_of(entries, index)


def place_of(sequence: Packed | PackedView, index: Lanes) -> Place:
    capacity = sequence.form.capacity
    index = ops.minimum(ops.maximum(index, 0), capacity - 1)
    if isinstance(sequence, Packed):
        return Place(sequence, sequence.columns, index, 1)
    sequence.check_in_place()
    root, columns, outer, depth = sequence.place
    return Place(root, columns[sequence.form.length is None :], outer * capacity + index, depth + 1)


def viewed(form: Form, place: Place) -> Any:
    match form:
        case Number():
            return place.columns[0].value.inside(place.index)
        case Fixed():
            return form.value
        case Column():
            return PackedView(form, place)
        case Choice(each):
            inner = places_of(each, place._replace(columns=place.columns[1:]))
            return one_of(list(map(viewed, each, inner)), place.columns[0].value.inside(place.index))
    assert isinstance(form, Row)

    def read() -> dict[Any, Any]:
        return dict(
            zip(form.names or range(len(form.parts)), map(viewed, form.parts, places_of(form.parts, place)))
        )

    if form.names is None:
        return getattr(form.kind, "_make", tuple)(read().values())
    return Record(form.kind, read()) if forms.is_frozen(form.kind) else RecordView(form, place, read)


def places_of(parts: tuple[Form, ...], place: Place) -> Iterator[Place]:
    start = 0
    for part in parts:
        stop = start + len(forms.leaves_in(part))
        yield place._replace(columns=place.columns[start:stop])
        start = stop


def read_leaves(form: Form | None, place: Place) -> list[Any]:
    def read(column: Box, size: int) -> Any:
        array = column.value
        if size:
            return ops.tabulate(size, lambda k: array.inside(place.index * size + k))
        return array.inside(place.index)

    return [read(column, size) for column, (_, size) in zip(place.columns, forms.leaves_in(form))]


def write_leaves(place: Place, leaves: list[Any]) -> None:
    """In place, and only in the lanes of this path."""
    live = True if now().live is place.root.born else now().live

    def write(array: ops.Array, index: Lanes, value: Lanes) -> ops.Array:
        return array.set_inside(index, value if live is True else ops.where(live, value, array.inside(index)))

    def write_all(array: ops.Array, values: ops.Array) -> ops.Array:
        size = len(values)
        return ops.fold(
            lambda k, so_far: write(so_far, place.index * size + k, values.inside(k)), array, size
        )

    for column, leaf in zip(place.columns, leaves):
        if isinstance(leaf, ops.Array):
            column.value = write_all(column.value, leaf)
        else:
            column.value = write(column.value, place.index, leaf)


def write_value(form: Form | None, place: Place, value: Any) -> None:
    root, own = place.root, forms.as_entry(form_of(value))
    if not _holds(form, own, may_be_shorter=root.grow is not None):
        relayout(root, _replaced(root.form.entry, root.columns, place, form, forms.joined(form, own)))
    assert form
    write_leaves(place, leaves_of(form, value, root.grow))
    if forms.can_change(form):
        _link_copies(value, root, now().live)


def _holds(form: Form | None, other: Form, may_be_shorter: bool) -> bool:
    if may_be_shorter:
        form, other = (forms.with_capacity(x, lambda column: 1) for x in (form, forms.joined(form, other)))
        return form == other
    return forms.joined(form, other) == form


def _replaced(form: Any, columns: list[Box], place: Place, old: Any, new: Form) -> Any:
    """`form`, whose leaves lie in `columns`, with `new` for the `old` at that place."""
    if form is old and columns[:1] == place.columns[:1]:
        return new
    if isinstance(form, Column):
        return dataclasses.replace(
            form, entry=_replaced(form.entry, columns[form.length is None :], place, old, new)
        )
    if not isinstance(form, Row | Choice):
        return form
    parts = form.parts if isinstance(form, Row) else form.forms
    inner = places_of(parts, place._replace(columns=columns[isinstance(form, Choice) :]))
    parts = tuple(_replaced(part, own.columns, place, old, new) for part, own in zip(parts, inner))
    return dataclasses.replace(form, parts=parts) if isinstance(form, Row) else Choice(parts)


def relayout(root: Packed, entry: Any = None, capacity: int = 0) -> NoReturn:
    layouts = now().lessons.layouts
    known = layouts.get(root.site, Layout())
    layouts[root.site] = Layout(forms.joined(known.entry, entry), max(known.capacity, capacity))
    raise Retrace


def let_vary(view: PackedView) -> NoReturn:
    root, varying = view.place.root, dataclasses.replace(view.form, length=None)
    relayout(root, _replaced(root.form.entry, root.columns, view.place, view.form, varying))


def _link_copies(value: Any, root: Packed, condition: Lanes) -> None:
    if isinstance(value, OneOf) and not isinstance(value.values, np.ndarray):
        for number, each in enumerate(value.values):
            _link_copies(each, root, both(condition, value.index == number))
    if isinstance(value, tuple | Spread | Record):
        inner = value if isinstance(value, tuple) else value.contents.values()
        for each in inner:
            _link_copies(each, root, condition)
    holder = value.place.root if isinstance(value, View) else value
    if not isinstance(holder, Holder) or (holder is value and forms.is_frozen(kind_of(value))):
        return
    is_repeated = holder is value and (root in holder.copies or holder.loops < len(now().recorder.loops))
    earlier = holder.copies.get(root, True)
    for other, since in [(holder, True), *holder.copies.items()]:
        if other is not root or holder is root or is_repeated:
            root.link(other, both(condition, since))
            other.watch()
    if is_repeated:
        root.link(root, both(condition, earlier))
    root.watch()


def report_if_full(is_full: Lanes, grow: Callable[[int], None], capacity: int) -> None:
    now().faults.report(is_full, "a list is full", Growth(grow, capacity, now().faults.place))


def zeros(form: Form | None) -> list[Any]:
    recorder = now().recorder
    return [
        ops.Array(recorder.filled(size, ZEROS[rank])) if size else recorder.cast(ZEROS[rank])
        for rank, size in forms.leaves_in(form)
    ]


def leaves_of(form: Form, value: Any, grow: Grow = None) -> list[Any]:
    """`form` must hold the value, except that a list may be too long for it if there is a way to `grow`."""
    match form:
        case Number(rank):
            return [widened(now().recorder.cast(value), rank)]
        case Numbers(rank, size):
            whole = value if isinstance(value, ops.Array) else _as_array(value, size)
            return [widened(now().recorder.cast(whole), rank)]
        case Row(_, parts, None):
            entries = (
                value.entries if isinstance(value, Spread) else [at(value, k) for k in range(len(parts))]
            )
            return [x for part, entry in zip(parts, entries) for x in leaves_of(part, entry, grow)]
        case Row(kind, parts, names) if names is not None:
            own = keyed if isinstance(kind, Keyed) else lambda each: each
            fields = now().split(value, lambda each: tuple(fields_of(own(each))[name] for name in names))
            return [x for part, entry in zip(parts, fields) for x in leaves_of(part, entry, grow)]
        case Reference():
            return list(now().split(value, lambda view: (view.place.index, view.status.contents["in place"])))
        case Column():
            return _leaves_of_column(form, value, grow)
        case Choice():
            return _leaves_of_choice(form, value, grow)
    return []


def _as_array(sequence: Any, size: int) -> ops.Array:
    if isinstance(sequence, Packed) and sequence.form.capacity == size:
        return sequence.columns[0].value
    if isinstance(sequence, Spread | tuple | list | np.ndarray):
        entries = sequence.entries if isinstance(sequence, Spread) else sequence
        if any(isinstance(x, Spread | tuple | list) for x in entries):
            raise Uncompilable("an array of `ops` has one axis; use NumPy's")
        return _as_one_kind(entries)
    if (whole := _all_of_its_memory(sequence)) is not None:
        return whole
    return ops.tabulate(size, lambda k: at(sequence, k))


def _as_one_kind(numbers: Any) -> ops.Array:
    if not isinstance(numbers, np.ndarray) and any(rank_of(x) == Rank.REAL for x in numbers):
        for number in numbers:
            check_fits_a_real(number)
    return ops.array(numbers)


def _all_of_its_memory(array: Any) -> ops.Array | None:
    """If that is just what the array holds, in order."""
    if isinstance(array, np.ndarray) and array.size:
        return ops.array(array.ravel())
    if not (isinstance(array, NdArray) and is_constant((array.start, array.shape, array.strides))):
        return None
    is_whole = not array.start and array.strides == strides_for(array.shape)
    if is_whole and isinstance(array.memory, Packed) and math.prod(array.shape) == array.memory.form.capacity:
        return array.memory.columns[0].value
    return None


def as_array(sequence: Any) -> ops.Array:
    if isinstance(size := length(sequence), Symbolic):
        raise Uncompilable("a list whose length varies cannot serve as an array; loop over it")
    return _as_array(sequence, size)


def _leaves_of_choice(form: Choice, value: Any, grow: Grow) -> list[Any]:
    values, index = alternatives(value)
    numbers = {forms.family(each): number for number, each in enumerate(form.forms)}

    def number_of(value: Any) -> int:
        if not is_number(value) and forms.fixed(value) in numbers:
            return numbers[forms.fixed(value)]
        if isinstance(value, View) and _reference(value) in numbers:
            return numbers[_reference(value)]
        return numbers[forms.family(form_of(value))]

    own = [number_of(x) for x in values]
    found = [now().recorder.cast(tag := one_of(own, index), now().recorder.whole)]
    for number, each in enumerate(form.forms):
        if number not in own or isinstance(each, Fixed):
            found += zeros(each)
            continue
        first = values[own.index(number)]
        alone = one_of([x if place == number else first for x, place in zip(values, own)], index)
        found += now().branch(
            tag == number,
            functools.partial(_as_tuple, leaves_of, each, alone, grow),
            functools.partial(_as_tuple, zeros, each),
        )
    return found


def _as_tuple(function: Callable[..., list[Any]], *arguments: Any) -> tuple[Any, ...]:
    return tuple(function(*arguments))


def _leaves_of_column(form: Column, value: Any, grow: Grow) -> list[Any]:
    machine, count = now(), length(value)
    if grow and form.length is None and (most_entries(value) or 0) > form.capacity:
        report_if_full(count > form.capacity, grow, form.capacity)
        count = ops.minimum(count, form.capacity)
    first = [machine.recorder.cast(count, machine.recorder.whole)] * (form.length is None)
    if form.length is not None and isinstance(count, Symbolic):
        machine.refuse_if(count != form.length, _SHAPE_CHANGES)
        count = form.length
    if forms.is_array(form) and (whole := _all_of_its_memory(value)) is not None:
        ((rank, size), *_) = forms.leaves_in(form)
        if len(whole) == size:
            return [widened(whole, rank)]
    if isinstance(value, Packed) and (value.form.entry, value.form.capacity) == (form.entry, form.capacity):
        if forms.can_change(form.entry):
            value.check_fresh()
        return first + [column.value for column in value.columns]
    is_spread = isinstance(value, Spread | tuple | list | collections.deque)
    if is_spread and isinstance(form.entry, Number):
        entries = [*(value.entries if isinstance(value, Spread) else value)][: form.capacity]
        padding = [ZEROS[form.entry.rank]] * (form.capacity - len(entries))
        return [*first, widened(_as_one_kind(entries + padding), form.entry.rank)]
    copy = Packed(form, count, zeros(dataclasses.replace(form, length=0)), machine.site)

    def enter(index: Lanes) -> None:
        assert form.entry
        write_leaves(place_of(copy, index), leaves_of(form.entry, at(value, index), grow))

    if is_spread:
        for index in range(count):
            enter(index)
    elif form.entry:
        for_each(count, form.capacity, enter)
    return first + [column.value for column in copy.columns]


def for_each(count: Lanes, most: int, action: Callable[[Lanes], None]) -> None:
    """For an action that changes packed lists alone."""
    machine, store = now(), now().store

    def once(index: Lanes, unused: Any) -> tuple[Lanes]:
        machine.store = dict(store)
        machine.when(index < count if isinstance(count, Symbolic) else True, lambda: action(index))
        return (1.0 * (index + 1 < count),)

    if most and (count > 0) is not False:
        machine.recorder.repeat(0, most, once, (1.0 * (count > 0),))
    machine.store = store


def built(form: Form, leaves: Iterator[Any], site: Site, grow: Grow = None) -> Any:
    """A new value. The inverse of `leaves_of`."""
    match form:
        case Number() | Numbers():
            return next(leaves)
        case Fixed():
            return form.value
        case Choice(each):
            index = next(leaves)
            return one_of([built(x, leaves, (*site, k), grow) for k, x in enumerate(each)], index)
        case Reference(_, example):
            view, is_there = viewed(example.form, example.place._replace(index=next(leaves))), next(leaves)
            now().store[view.status] = dict.fromkeys(view.status.contents, is_there)
            return view
        case Column(np.ndarray):
            return _built_array(form, leaves, site)
        case Column():
            return _built_column(form, leaves, site, grow)
    parts = [built(part, leaves, (*site, k), grow) for k, part in enumerate(form.parts)]
    if form.names is not None:
        fields = dict(zip(form.names, parts))
        return new_dictionary(fields, site) if form.kind is dict else Record(form.kind, fields, site)
    if forms.is_tuple(form.kind):
        return getattr(form.kind, "_make", tuple)(parts)
    return new_list(parts, form.kind, site)


def _built_array(form: Any, leaves: Iterator[Any], site: Site) -> NdArray:
    shape, most = [next(leaves)] if form.length is None else [], list[int]()
    while isinstance(form, Column):
        shape, most = shape + [form.length] * (form.length is not None), [*most, form.capacity]
        form = form.entry
    if len(shape) != len(most) or not isinstance(form, Number):
        raise Uncompilable("an array must keep its axes, and only the first may vary in length")
    return NdArray(new_memory(next(leaves), site), 0, tuple(shape), strides_for(most), tuple(most))


def new_memory(entries: ops.Array, site: Site) -> Packed:
    return Packed(
        Column(list, Number(rank_of(entries)), len(entries), len(entries)), len(entries), [entries], site
    )


def _built_column(form: Column, leaves: Iterator[Any], site: Site, grow: Grow) -> Any:
    count = next(leaves) if form.length is None else form.length
    arrays = [next(leaves) for _ in forms.leaves_in(form.entry)]
    layout = now().lessons.layouts.get(site)
    if layout is None and form.length is not None and count <= FEW and isinstance(form.entry, Number | None):
        entries = [arrays[0].inside(k) for k in range(count)]
        return tuple(entries) if forms.is_tuple(form.kind) else Spread(form.kind, entries, site)
    found = Packed(form, count, arrays, site, grow)
    if layout is None:
        return found
    capacity = form.capacity if grow and form.length is None else max(form.capacity, layout.capacity)
    holds = layout.entry is None or _holds(form.entry, layout.entry, may_be_shorter=grow is not None)
    wider = Column(
        form.kind, form.entry if holds else forms.joined(form.entry, layout.entry), capacity, form.length
    )
    return found if wider == form else _packed(wider, found, site, grow)


def new_list(entries: Any, kind: Any = list, site: Site | None = None) -> Any:
    found = Spread(kind, entries, site)
    if (layout := now().lessons.layouts.get(found.site)) is None:
        return found
    own = forms.as_column(Row(kind, tuple(map(form_of, entries))))
    form = Column(kind, forms.joined(layout.entry, own.entry), max(layout.capacity, own.capacity), own.length)
    packed = _packed(form, found, found.site, None)
    for entry in entries if forms.can_change(form.entry) else ():
        _link_copies(entry, packed, now().live)
    return packed


def _packed(form: Column, value: Any, site: Site, grow: Grow) -> Packed:
    arrays = _leaves_of_column(form, value, grow)[form.length is None :]
    return Packed(form, length(value), arrays, site, grow)


def things_in(value: Any) -> Iterator[Thing]:
    inner: Iterable[Any] = ()
    if isinstance(value, Thing):
        yield value
        inner = value.contents.values()
    elif isinstance(value, OneOf) and not isinstance(value.values, np.ndarray):
        inner = value.values
    elif isinstance(value, tuple):
        inner = value
    elif isinstance(value, NdArray):
        inner = [value.memory]
    for each in inner:
        yield from things_in(each)
