"""Finds what has two names. Once a value is taken apart into leaves, each name would have its own copy."""

import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from onlineco.language import forms
from onlineco.language.machine import now, whole_of
from onlineco.language.packing import kind_of
from onlineco.language.things import Holder, NdArray, Packed, Place, View
from onlineco.language.values import OneOf, are_constant, both, either
from onlineco.ops import Lanes

SHARED_PARTS = "one list, array or object is kept in two places, as `[[0] * 3] * 2` does; make each anew"


def check_unshared(value: Any, newer_than: int = -1) -> None:
    """Things with a lower serial number stay themselves."""
    earlier: dict[int, list[tuple[Place | None, Lanes]]] = {}
    is_shared: Lanes = False
    for thing, place, holds in _changeable_in(value, True):
        if getattr(thing, "serial", math.inf) > newer_than:
            for other, also in earlier.setdefault(id(thing), []):
                is_shared = either(is_shared, both(both(holds, also), _overlap(place, other)))
            earlier[id(thing)].append((place, holds))
    now().faults.doubt(is_shared, SHARED_PARTS)


def check_own(value: Any) -> None:
    """For an arrival, which would show what `step` then does to the state."""
    for thing, _, holds in _changeable_in(value, True):
        if getattr(thing, "is_read_only", False):
            now().faults.doubt(holds, "the arrival holds a part of the state; give a copy, or its index")


def _overlap(one: Place | None, other: Place | None) -> Lanes:
    if one is None or other is None or one.depth != other.depth:
        return True
    return one.columns[:1] == other.columns[:1] and one.index == other.index


def _changeable_in(value: Any, holds: Lanes) -> Iterator[tuple[Any, Place | None, Lanes]]:
    """Each thing, perhaps with a place in it, and the lanes in which the value has it."""
    inner: Iterable[Any] = value if isinstance(value, tuple) else ()
    if isinstance(value, OneOf) and not (isinstance(value.values, np.ndarray) or are_constant(value.values)):
        for number, each in enumerate(value.values):
            yield from _changeable_in(each, both(holds, value.index == number))
    elif isinstance(value, View):
        yield value.place.root, value.place, holds
    elif isinstance(value, NdArray) and isinstance(value.memory, Packed):
        yield value.memory, None, holds
    elif isinstance(value, np.ndarray | set | dict) and now().made_anew(value):
        yield whole_of(value), None, holds
    elif isinstance(value, Holder):
        inner = value.contents.values()
        if not forms.is_frozen(kind_of(value)):
            yield value, None, holds
    for each in inner:
        yield from _changeable_in(each, holds)
