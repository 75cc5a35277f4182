"""From whatever `observe` gives to a row of numbers."""

import enum
import itertools
from collections.abc import Iterable, Iterator, Mapping, Set
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from onlineco import ops
from onlineco.language.flat import fields_in

_LENGTH = "length"


class Layout(NamedTuple):
    """The names of the variables. One that an observation lacks is 0, and one that it adds is not seen."""

    names: tuple[str, ...] = ()
    is_flat: bool = False  # whether every observation is just those numbers, in this order
    is_shared: bool = False  # whether one observation serves all options

    @classmethod
    def of(cls, examples: list[Any], is_shared: bool) -> "Layout":
        each = [dict(_named(example)) for example in examples]
        names = dict.fromkeys(itertools.chain.from_iterable(each))
        is_flat = all(list(own) == list(each[0]) for own in each) and all(map(_is_flat, examples))
        is_idle = {x for x in names if x.endswith(f" {_LENGTH}") and len({own.get(x) for own in each}) == 1}
        kept = tuple(name.strip() for name in names if name not in is_idle)
        return cls(kept or ("nothing",), is_flat, is_shared)

    def row(self, observed: Any) -> Any:
        if self.is_flat:
            return list(observed.values()) if type(observed) is dict else observed
        found = {name.strip(): x for name, x in _named(observed)}
        return [found.get(name, 0) for name in self.names]


def _is_flat(observed: Any) -> bool:
    entries = list(observed.values()) if type(observed) is dict else observed
    is_row = isinstance(entries, tuple | list) or (isinstance(entries, np.ndarray) and entries.ndim == 1)
    return is_row and len(entries) > 0 and all(isinstance(x, Real | np.bool_) for x in entries)


def _named(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(value, Real | np.bool_):
        yield path or "x", value
    elif isinstance(value, str | enum.Enum | None):
        yield f"{path} is {getattr(value, 'name', value)}", 1
    elif isinstance(value, ops.Array | np.ndarray):
        entries = np.ravel(value.storage if isinstance(value, ops.Array) else value).tolist()
        yield from _named(entries if getattr(value, "ndim", 1) else entries[0], path)
    elif isinstance(value, Set):
        yield f"{path} {_LENGTH}", len(value)
        yield from ((f"{path} has {member}", 1) for member in sorted(value, key=str))
    elif isinstance(value, Iterable) and not isinstance(value, Mapping) and not hasattr(value, "_fields"):
        yield f"{path} {_LENGTH}", len(entries := list(value))
        for place, entry in enumerate(entries):
            yield from _named(entry, f"{path or 'x'}[{place}]")
    else:
        fields = value._asdict() if hasattr(value, "_fields") else value
        for name, entry in (fields if isinstance(fields, Mapping) else fields_in(fields)).items():
            if not str(name).startswith("_"):  # a library's inner workings
                yield from _named(entry, f"{path}.{name}" if path else str(name))
