"""States and arrivals as the rest of the package holds them: nested tuples of numbers and arrays.

Anything else, such as a dataclass or a list, is a `Flat`: a tuple of its leaves that knows their form.
"""

import ast
import collections
import dataclasses
import enum
import functools
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, Self

import numpy as np

from onlineco import ops
from onlineco.compiler.faults import Outgrown
from onlineco.compiler.recorder import stored
from onlineco.core.errors import UserError
from onlineco.language import forms, packing
from onlineco.language.forms import Choice, Column, Deque, Fixed, Form, Keyed, Number, Numbers, Row
from onlineco.language.machine import Site
from onlineco.language.things import Growth
from onlineco.language.values import like


class Flat(tuple[Any, ...]):
    form: ClassVar[Form]
    grow: ClassVar[Any]

    @classmethod
    def _make(cls, leaves: Any) -> Self:
        return cls(leaves)


@functools.lru_cache(1024)
def flat_class(form: Form, grow: packing.Grow = None) -> type[Flat]:
    return type("Flat", (Flat,), {"form": form, "grow": staticmethod(grow) if grow else None})


def opened(flat: Flat, site: Site) -> Any:
    return packing.built(flat.form, iter(flat), site, flat.grow)


def arranged(form: Form, leaves: Iterator[Any], grow: packing.Grow = None, is_whole: bool = True) -> Any:
    """Within a tuple, a number or an array stands for itself."""
    if isinstance(form, Row) and forms.is_tuple(form.kind):
        return getattr(form.kind, "_make", tuple)([arranged(x, leaves, grow, False) for x in form.parts])
    if isinstance(form, Numbers) or (isinstance(form, Number) and not is_whole):
        return next(leaves)
    return flat_class(form, grow)([next(leaves) for _ in forms.leaves_in(form)])


def form_in(flat: Any) -> Form:
    if isinstance(flat, Flat):
        return Number(packing.rank_of(flat[0])) if isinstance(flat.form, Number) else flat.form
    if isinstance(flat, tuple):
        return Row(type(flat), tuple(map(form_in, flat)))
    return packing.form_of(flat)


def labels_in(form: Form) -> Iterator[list[str]]:
    """For each of its numbers, the texts that it stands for, if it does."""
    if isinstance(form, Row):
        for part in form.parts:
            yield from labels_in(part)
    elif isinstance(form, Choice) and all(isinstance(x, Fixed) for x in form.forms):
        yield ["" if x.value is None else str(as_json(x.value)) for x in form.forms]  # type: ignore[union-attr]
    else:
        yield from ([] for _, size in forms.leaves_in(form) for _ in range(size or 1))


def has_flats(value: Any) -> bool:
    return isinstance(value, Flat) or (isinstance(value, tuple) and any(map(has_flats, value)))


def instance_of(kind: Any, fields: dict[Any, Any]) -> Any:
    if kind is dict:
        return fields
    if isinstance(kind, Keyed):
        is_default = kind.original is collections.defaultdict
        return kind.original(*[kind.default_factory] * is_default, fields["entries"])
    found = object.__new__(kind)
    for name, value in fields.items():
        object.__setattr__(found, name, value)
    return found


def in_python(value: Any) -> Any:
    """One episode's state or arrival, as the user's methods take it. Its arrays may be lists."""
    if isinstance(value, Flat):
        return read(value.form, (np.asarray(stored(x)).tolist() for x in value))
    return like(value, list(map(in_python, value))) if isinstance(value, tuple) else value


def read(form: Any, leaves: Iterator[Any]) -> Any:
    match form:
        case Number():
            return next(leaves)
        case Numbers():
            return ops.Array(np.array(next(leaves)))
        case Fixed():
            return form.value
        case Choice(each):
            place = next(leaves)
            return [read(x, leaves) for x in each][place]
        case Row(kind, parts, names):
            entries = [read(part, leaves) for part in parts]
            return _sequence(kind, entries) if names is None else instance_of(kind, dict(zip(names, entries)))
    count = next(leaves) if form.length is None else form.length
    columns = [(next(leaves), size) for _, size in forms.leaves_in(form.entry)]
    rows = ((x[k * size : (k + 1) * size] if size else x[k] for x, size in columns) for k in range(count))
    entries = [read(form.entry, row) for row in rows]
    return _array(form, entries) if forms.is_array(form) else _sequence(form.kind, entries)


def _array(form: Any, entries: list[Any]) -> np.ndarray:
    shape = [len(entries)]
    while isinstance(form := form.entry, Column):
        shape.append(form.length or 0)
    return np.array(entries, type(packing.ZEROS[form.rank])).reshape(shape)


def _sequence(kind: Any, entries: list[Any]) -> Any:
    if isinstance(kind, Deque):
        return collections.deque(entries, kind.maxlen)
    return getattr(kind, "_make", kind)(entries)


def flat_from(given: Any, example: Flat, what: str) -> Flat:
    """The inverse of `in_python`, which also takes plain JSON."""
    try:
        leaves = _written(example.form, given, example.grow)
    except (TypeError, ValueError, LookupError, AttributeError) as error:
        if isinstance(error, UserError):
            raise
        raise UserError(f"{what} must have the form that the problem gives it: {error}") from None
    return type(example)(ops.Array(np.array(x)) if isinstance(x, list) else np.asarray(x) for x in leaves)


def _written(form: Any, value: Any, grow: packing.Grow) -> list[Any]:
    match form:
        case Number(rank):
            if np.asarray(value).dtype.kind not in "biuf" or np.ndim(value) or np.isnan(value):
                raise ValueError(f"{value!r:.40} is not a number")
            own = type(packing.ZEROS[rank])(value) if np.isfinite(value) else value
            return [own if own == value else value]
        case Numbers(rank, size):
            return _written(Column(list, Number(rank), size, size), np.asarray(stored(value)).tolist(), grow)
        case Fixed():
            if value not in (form.value, as_json(form.value), str(form.value)):
                raise ValueError(f"{value!r:.40} is not {form.value!r:.40}")
            return []
        case Choice():
            return _written_choice(form, value, grow)
        case Row(Keyed() as kind, (part,)):
            if kind.is_set:
                return _written(part, sorted(map(_hashable, value)), grow)
            return _written(part, [(_key(key, part), x) for key, x in value.items()], grow)
        case Row(_, parts, names):
            if names is not None:
                fields = {
                    str(key): x
                    for key, x in (value if isinstance(value, Mapping) else fields_in(value)).items()
                }
                value = [fields[str(name)] for name in names]
            return [x for part, entry in zip(parts, value, strict=True) for x in _written(part, entry, grow)]
    if form.length is None and grow and len(value) > form.capacity:
        Growth(grow, form.capacity, "the state")()
        raise Outgrown
    if form.length not in (None, len(value)) or len(value) > form.capacity:
        raise ValueError(f"a list has {len(value)} entries, and not {form.length}")
    rows = [_written(form.entry, entry, grow) for entry in value]
    rows += [_zeros(form.entry)] * (form.capacity - len(rows))
    return [len(value)] * (form.length is None) + [np.ravel(column).tolist() for column in zip(*rows)]


def _hashable(value: Any) -> Any:
    return tuple(map(_hashable, value)) if isinstance(value, list) else value


def _key(key: Any, pairs: Any) -> Any:
    """JSON writes it as a text."""
    pair: Any = forms.as_column(pairs).entry
    return ast.literal_eval(key) if isinstance(key, str) and isinstance(pair.parts[0], Number | Row) else key


def _written_choice(form: Choice, value: Any, grow: packing.Grow) -> list[Any]:
    for place, each in enumerate(form.forms):
        try:
            own = _written(each, value, grow)
        except Outgrown:
            raise
        except (TypeError, ValueError, LookupError, AttributeError):
            continue
        return [place, *(x for other in form.forms for x in (own if other is each else _zeros(other)))]
    raise ValueError(f"{value!r:.40} cannot stand there")


def _zeros(form: Form | None) -> list[Any]:
    return [
        [packing.ZEROS[rank]] * size if size else packing.ZEROS[rank] for rank, size in forms.leaves_in(form)
    ]


def fields_in(value: Any) -> dict[str, Any]:
    if dataclasses.is_dataclass(value) and not hasattr(value, "__dict__"):
        return packing.fields_of(value)
    return vars(value)


def _plain_key(key: Any) -> Any:
    if isinstance(key, tuple):
        return tuple(map(_plain_key, key))
    return key.item() if isinstance(key, np.generic) else key


def as_json(value: Any) -> Any:
    """An object becomes a dictionary, and an enumeration its name."""
    if isinstance(value, ops.Array | np.ndarray | np.generic):
        return np.asarray(stored(value)).tolist()
    if isinstance(value, set | frozenset):
        return sorted(map(as_json, value))
    if isinstance(value, tuple | list | collections.deque):
        return [as_json(x) for x in value]
    if isinstance(value, str | int | float | None):
        return value
    if isinstance(value, enum.Enum):
        return value.name
    return {
        str(_plain_key(key)): as_json(x)
        for key, x in (value if isinstance(value, Mapping) else fields_in(value)).items()
    }
