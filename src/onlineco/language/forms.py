"""How a nested value lies in numbers and arrays, its *leaves*. A loop's values must keep one form."""

import dataclasses
import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np

from onlineco.core.errors import Uncompilable

ENTRIES = ("entries",)


class Rank(IntEnum):
    FLAG = 0
    WHOLE = 1
    REAL = 2


@dataclass(frozen=True)
class Deque:
    """Stands for the class `deque` as a sequence's kind."""

    maxlen: int | None


@dataclass(frozen=True)
class Keyed:
    """The kind of a set or a dictionary whose keys change.

    Its one field, `entries`, lists a dictionary's pairs in their order, or a set's members from the least.
    """

    original: type
    default_factory: Any = None

    @property
    def is_set(self) -> bool:
        return self.original in (set, frozenset)


@dataclass(frozen=True)
class Number:
    rank: Rank


@dataclass(frozen=True)
class Numbers:
    """An `ops.Array`."""

    rank: Rank
    size: int


@dataclass(frozen=True)
class Fixed:
    """A constant such as None or a text, which needs no leaf."""

    key: Any
    value: Any = dataclasses.field(compare=False)


@dataclass(frozen=True)
class Row:
    """A sequence whose entries each have their own leaves or, with `names`, an object or a dictionary."""

    kind: Any
    parts: tuple["Form", ...]
    names: tuple[Any, ...] | None = None


@dataclass(frozen=True)
class Column:
    """A sequence in an array for each leaf of its entries. If its `length` varies, that is the first leaf.

    What lies past the length is 0, so that equal sequences have equal leaves. A NumPy array is such a column
    for each of its axes.
    """

    kind: Any
    entry: "Form | None"  # None while none has been seen
    capacity: int
    length: int | None


@dataclass(frozen=True)
class Choice:
    """Any of these. The first leaf says which, and the leaves of the others are 0."""

    forms: tuple["Form", ...]


@dataclass(frozen=True)
class Reference:
    """An entry of a list, which a loop carries as its index and whether it is still there."""

    key: Any
    example: Any = dataclasses.field(compare=False)


Form = Number | Numbers | Fixed | Row | Column | Choice | Reference


def fixed(value: Any) -> Fixed:
    return Fixed(value if isinstance(value, str) else id(value), value)


def leaves_in(form: Form | None) -> list[tuple[Rank, int]]:
    """Each one's rank and its size, which is 0 for a number."""
    match form:
        case Number(rank):
            return [(rank, 0)]
        case Numbers(rank, size):
            return [(rank, size)]
        case Row(_, parts):
            return [leaf for part in parts for leaf in leaves_in(part)]
        case Column(_, entry, capacity, length):
            arrays = [(rank, capacity * (size or 1)) for rank, size in leaves_in(entry)]
            return [(Rank.WHOLE, 0)] * (length is None) + arrays
        case Reference():
            return [(Rank.WHOLE, 0), (Rank.FLAG, 0)]
        case Choice(forms):
            return [(Rank.WHOLE, 0), *(leaf for each in forms for leaf in leaves_in(each))]
    return []


def is_tuple(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, tuple)


def is_array(form: Form | None) -> bool:
    return isinstance(form, Column) and form.kind is np.ndarray


def of_array(rank: Rank, lengths: Sequence[int | None], capacities: Sequence[int]) -> Form:
    form: Form = Number(rank)
    for length, capacity in reversed(list(zip(lengths, capacities))):
        form = Column(np.ndarray, form, max(capacity, 1), length)
    return form


def _as_keyed(form: Form, kind: Keyed) -> Form:
    """A dictionary's, whose keys are fixed."""
    if not (isinstance(form, Row) and form.kind is dict):
        return form
    pairs = (Row(tuple, (_of_key(key), part)) for key, part in zip(form.names or (), form.parts))
    return Row(kind, (Row(list, tuple(pairs)),), ENTRIES)


def _of_key(key: Any) -> Form:
    if isinstance(key, tuple):
        return Row(type(key), tuple(map(_of_key, key)))
    if isinstance(key, int | float):
        return Number(Rank.REAL if isinstance(key, float) else Rank.WHOLE)
    return fixed(key)


def is_frozen(kind: Any) -> bool:
    return is_tuple(kind) or getattr(getattr(kind, "__dataclass_params__", None), "frozen", False)


def can_change(form: Form | None) -> bool:
    match form:
        case Row(kind, parts):
            return not is_frozen(kind) or any(map(can_change, parts))
        case Column(kind, entry):
            return not is_frozen(kind) or can_change(entry)
        case Choice(forms):
            return any(map(can_change, forms))
    return False


def family(form: Form) -> Any:
    """Forms of one family are joined into one, and others into a `Choice`."""
    if isinstance(form, Row) and form.names is not None:
        return form.kind, form.names
    if isinstance(form, Row) and hasattr(form.kind, "_fields"):
        return form.kind
    return form if isinstance(form, Fixed | Reference) else Number if isinstance(form, Number) else Column


def joined_all(forms: Iterable[Form | None]) -> Any:
    families: dict[Any, Form] = {}
    forms = list(dict.fromkeys(forms))
    for kind in {x.kind for x in forms if isinstance(x, Row) and x.kind == Keyed(dict)}:
        forms = [form and _as_keyed(form, kind) for form in forms]
    for form in forms:
        for each in form.forms if isinstance(form, Choice) else [form] if form else []:
            key = family(each)
            families[key] = _joined(families[key], each) if key in families else each
    found = tuple(families.values())
    return Choice(found) if len(found) > 1 else found[0] if found else None


def joined(a: Form | None, b: Form | None) -> Any:
    """The least form that holds the values of both. A plain tuple takes the names of a named one."""
    if not (isinstance(a, Row) and isinstance(b, Row) and tuple in (a.kind, b.kind)):
        return joined_all((a, b))
    return _joined(a, b) if len(a.parts) == len(b.parts) and a.names is b.names else joined_all((a, b))


def as_column(form: Row | Column) -> Column:
    if isinstance(form, Column):
        return form
    return Column(form.kind, as_entry(joined_all(form.parts)), max(len(form.parts), 1), len(form.parts))


def as_entry(form: Form | None) -> Any:
    """As it must be within a `Column`, where a list is changed in its place."""
    match form:
        case Numbers() | Column(np.ndarray):
            raise Uncompilable("a long list, or one whose length varies, cannot hold arrays; use lists")
        case Row(kind, _, None) if not is_tuple(kind):
            return as_column(form)
        case Row(_, parts):
            return dataclasses.replace(form, parts=tuple(map(as_entry, parts)))
        case Choice(forms):
            return Choice(tuple(map(as_entry, forms)))
    return form


def with_capacity(form: Any, capacity: Any) -> Any:
    """`capacity(column)` for each one whose length varies."""
    again = functools.partial(with_capacity, capacity=capacity)
    match form:
        case Row(_, parts):
            return dataclasses.replace(form, parts=tuple(map(again, parts)))
        case Column(kind, entry, room, length):
            return Column(kind, again(entry), room if length is not None else capacity(form), length)
        case Choice(forms):
            return Choice(tuple(map(again, forms)))
    return form


def keeping_shapes(earlier: Any, form: Any) -> Any:
    """An array whose length is worked out in play is taken to keep the one that it had, unless that is 0."""
    if is_array(earlier) and is_array(form) and earlier.length and form.length is None:
        return dataclasses.replace(form, capacity=earlier.length, length=earlier.length)
    if isinstance(earlier, Row) and isinstance(form, Row) and len(earlier.parts) == len(form.parts):
        return dataclasses.replace(form, parts=tuple(map(keeping_shapes, earlier.parts, form.parts)))
    return form


def _joined(a: Any, b: Any) -> Form:
    if a == b:
        return a
    if isinstance(a, Number):
        return Number(max(a.rank, b.rank))
    if isinstance(a, Numbers) or isinstance(b, Numbers):
        ranks, sizes = zip(*map(_as_numbers, (a, b)))
        if sizes[0] != sizes[1]:
            raise Uncompilable("an array must keep its length; a list need not")
        return Numbers(max(ranks), sizes[0])
    kind = b.kind if is_tuple(b.kind) and not hasattr(a.kind, "_fields") else a.kind
    kind = np.ndarray if np.ndarray in (a.kind, b.kind) else kind
    if isinstance(a, Row) and isinstance(b, Row) and len(a.parts) == len(b.parts):
        return Row(kind, tuple(map(joined, a.parts, b.parts)), a.names)
    a, b = as_column(a), as_column(b)
    return Column(
        kind,
        joined(a.entry, b.entry),
        max(a.capacity, b.capacity),
        a.length if a.length == b.length else None,
    )


def _as_numbers(form: Any) -> tuple[Rank, int | None]:
    if isinstance(form, Numbers):
        return form.rank, form.size
    column = as_column(form)
    return (column.entry.rank, column.length) if isinstance(column.entry, Number) else (Rank.REAL, None)
