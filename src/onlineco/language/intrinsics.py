"""Built-in functions that look at what a traced value is. `library` builds the others from them."""

import collections
import copy
import dataclasses
from typing import Any

import numpy as np

from onlineco import ops
from onlineco.core.errors import Uncompilable
from onlineco.language import forms, lists, loops, packing
from onlineco.language.machine import now
from onlineco.language.packing import at, length, most_entries, new_list, rank_of
from onlineco.language.things import Lazy, Packed, PackedView, Record, RecordView, Spread
from onlineco.language.values import (
    Marker,
    OneOf,
    alternatives,
    are_constant,
    is_constant,
    is_number,
    like,
    negated,
    one_of,
)
from onlineco.ops import Lanes, Symbolic

SEQUENCES = Spread, Packed, PackedView, tuple, list, collections.deque
_CLASSES = {forms.Rank.FLAG: bool, forms.Rank.WHOLE: int, forms.Rank.REAL: float}


def is_sequence(value: Any) -> bool:
    values = alternatives(value)[0]
    return not isinstance(values, np.ndarray) and all(isinstance(x, SEQUENCES) for x in values)


def is_dictionary(value: Any) -> bool:
    return isinstance(value, Record | RecordView) and value.kind is dict


def over(value: Any, function: Any) -> Any:
    """`function(value)`, which must change nothing. Over constants, that is one table."""
    if isinstance(value, OneOf) and are_constant(value.values):
        try:
            results = [function(x) for x in value.values]
        except Exception:  # for some of them, so each needs its own path
            return now().split(value, function)
        return one_of(results, value.index)
    return now().split(value, function)


def without(value: Any, unwanted: Any) -> tuple[Any, Lanes]:
    """The value where it is not `unwanted`, and whether it is."""
    values, index = alternatives(value)
    if isinstance(values, np.ndarray) or not any(is_so := [unwanted(x) for x in values]):
        return value, False
    if all(is_so):
        return value, True
    other = values[is_so.index(False)]
    return one_of([other if so else x for x, so in zip(values, is_so)], index), one_of(is_so, index)


def number(value: Any, what: str = "a number is needed") -> Lanes:
    found, is_other = without(value, lambda x: not is_number(x))
    now().fail_if(is_other, f"TypeError: {what}")
    now().faults.settle(found)
    return found


def whole(value: Any) -> Lanes:
    """An index. Whole numbers that share a list or a name with reals have become reals."""
    found = number(value, "an index must be a whole number")
    if isinstance(found, Symbolic) and rank_of(found) == forms.Rank.REAL:
        now().fail_if(found != ops.floor(found), "TypeError: an index must be a whole number")
    return ops.floor(found) if isinstance(found, Symbolic) else found.__index__()


def truth(value: Any) -> Lanes:
    match value:
        case Symbolic():
            now().faults.settle(value)
            return ops.flag(value)
        case OneOf():
            return size(value) > 0 if is_sequence(value) else over(value, truth)
        case Record() | RecordView() if value.kind is not dict:
            own = getattr(value.kind, "__bool__", None) or getattr(value.kind, "__len__", None)
            return truth(now().call(own, value)) if own else True
        case Spread() | Packed() | PackedView() | Record() | RecordView() | Lazy():
            return size(value) > 0
    return bool(value)


def size(value: Any) -> Lanes:
    if isinstance(value, OneOf) and not is_sequence(value):
        return over(value, size)
    if isinstance(value, Record | RecordView):
        return len(loops.keys_of(value)) if value.kind is dict else now().call(value.kind.__len__, value)
    return length(value)


def class_of(value: Any) -> Any:
    if isinstance(value, Symbolic):
        return _CLASSES[rank_of(value)]
    if isinstance(value, OneOf):
        return over(value, class_of)
    kind = packing.kind_of(value)
    return collections.deque if isinstance(kind, forms.Deque) else kind


def is_instance(value: Any, classes: Any) -> Lanes:
    return over(class_of(value), lambda kind: issubclass(kind, classes))


def listed(iterable: Any = ()) -> Any:
    if isinstance(iterable, Spread | tuple):
        return new_list(iterable.entries if isinstance(iterable, Spread) else iterable)
    if isinstance(iterable, Packed) and not forms.can_change(iterable.form.entry):  # arrays never change
        own: Any = packing.form_of(iterable)
        form = dataclasses.replace(own, kind=list)
        return packing.built(form, iter(packing.leaves_of(form, iterable)), now().site, iterable.grow)
    found = new_list([])
    loops.each(iterable, lambda entry: lists.append(found, entry))
    return found


def tupled(iterable: Any = ()) -> Any:
    return lists.as_kind(listed(iterable), ())


def entries_of(iterable: Any) -> list[Any]:
    """As Python's own list, which needs a length that does not vary."""
    sequence = indexed(iterable)
    if isinstance(sequence, Spread):
        return sequence.entries
    if isinstance(count := length(sequence), Symbolic):
        raise Uncompilable(
            "the length of this list varies, so it cannot be spread out or given to a library; loop over it"
        )
    return [at(sequence, index) for index in range(count)]


def indexed(iterable: Any) -> Any:
    is_indexed = isinstance(iterable, (*SEQUENCES, Lazy, range, ops.Array, np.ndarray, OneOf))
    return iterable if is_indexed else listed(iterable)


def span(*arguments: Any) -> Any:
    start, stop, step = map(whole, (0, *arguments, 1) if len(arguments) == 1 else (*arguments, 1)[:3])
    if is_constant((start, stop, step)):
        return range(start, stop, step)
    now().fail_if(step == 0, "ValueError: the step of a range must not be zero")
    if isinstance(step, Symbolic) or abs(step) > 1:
        count = ops.maximum(-((start - stop) // step), 0)
    else:
        count = ops.maximum((stop - start) * step, 0)
    return Lazy(lambda: count, lambda index: start + step * index, None)


def counting(start: Any = 0, step: Any = 1) -> Lazy:
    return Lazy(lambda: now().recorder.cast(2**31 - 1), lambda index: start + step * index, None)


def zipped(*iterables: Any, strict: bool = False) -> Lazy:
    each = list(map(indexed, iterables))

    def shortest() -> Lanes:
        found, *others = [length(x) for x in each] or [0]
        for other in others:
            now().fail_if(strict and other != found, "ValueError: the lists in zip differ in length")
            found = ops.minimum(found, other)
        return found

    known = [most for most in map(most_entries, each) if most is not None]
    return Lazy(shortest, lambda index: tuple(at(x, index) for x in each), min(known, default=None))


def enumerated(iterable: Any, start: Any = 0) -> Lazy:
    sequence = indexed(iterable)
    return Lazy(
        lambda: length(sequence), lambda index: (start + index, at(sequence, index)), most_entries(sequence)
    )


def backwards(iterable: Any) -> Lazy:
    sequence = indexed(iterable)
    count = length(sequence)
    return Lazy(lambda: count, lambda index: at(sequence, count - 1 - index), most_entries(sequence))


def part(sequence: Any, start: Any, stop: Any, step: Any) -> Any:
    """A slice, before it is copied."""
    count, step = length(sequence), 1 if step is None else whole(step)
    if isinstance(step, Symbolic):
        raise Uncompilable("the step of a slice must be the same in all episodes")
    low, high = (0, count) if step > 0 else (-1, count - 1)

    def end(given: Any, usual: Lanes) -> Lanes:
        if given is None:
            return usual
        given = whole(given)
        return ops.minimum(ops.maximum(ops.where(given < 0, given + count, given), low), high)

    places = span(end(start, low if step > 0 else high), end(stop, high if step > 0 else low), step)
    return Lazy(lambda: length(places), lambda index: at(sequence, at(places, index)), most_entries(sequence))


def place_in(sequence: Any, index: Any) -> Lanes:
    """From 0, for an index that may count from the end."""
    index, count = whole(index), length(sequence)
    if isinstance(index, Symbolic):  # without a comparison, so that `step` does not seem to test its option
        bits: Lanes = index
        index = bits + (count & -(bits >> (63 if bits.kind == "int64" else 31) & 1))
    elif index < 0:
        index = index + count
    now().fail_if((index < 0) | (index >= count), "IndexError: the index is outside the list")
    return index


def copied(value: Any, is_deep: bool = False) -> Any:
    def inner(entry: Any) -> Any:
        return copied(entry, True) if is_deep else entry

    if isinstance(value, OneOf):
        return now().split(value, lambda each: copied(each, is_deep))
    if isinstance(value, tuple):
        return like(value, list(map(inner, value)))
    if isinstance(value, Record | RecordView | dict) or (
        dataclasses.is_dataclass(value) and is_constant(value)
    ):
        return Record(packing.kind_of(value), {key: inner(x) for key, x in packing.fields_of(value).items()})
    if is_sequence(value):
        return lists.as_kind(
            listed(Lazy(lambda: length(value), lambda k: inner(at(value, k)), most_entries(value))), value
        )
    return copy.deepcopy(value) if is_deep and isinstance(value, np.ndarray | set) else value


def deep_copy(value: Any) -> Any:
    return copied(value, is_deep=True)


def replaced(value: Any, /, **changes: Any) -> Any:
    kind = class_of(value)
    names = [field.name for field in dataclasses.fields(kind) if field.init]
    kept = over(value, lambda each: tuple(packing.fields_of(each)[name] for name in names))
    return now().call(kind, **dict(zip(names, kept)) | changes)


def queue(iterable: Any = (), maxlen: int | None = None) -> Any:
    if maxlen is not None:
        iterable = part(indexed(iterable), -maxlen, None, None) if maxlen else ()
    return lists.as_kind(listed(iterable), collections.deque(maxlen=maxlen))


def longest(sequence: Any) -> int | None:
    return getattr(packing.kind_of(sequence), "maxlen", None)


def new_dictionary() -> Record:
    return Record(dict, {})


def has_key(dictionary: Any, key: Any) -> Lanes:
    return negated(without(dictionary.fields().get(key, Marker.UNSET), lambda x: x is Marker.UNSET)[1])


def as_numbers(value: Any) -> Any:
    """A number as it is, and any sequence as an array."""
    if is_number(value) or isinstance(value, ops.Array):
        return value
    return packing.as_array(indexed(value))


def is_one_number(value: Any) -> bool:
    return is_number(value) or (isinstance(value, OneOf) and any(map(is_number, value.values)))


def is_whole(value: Any) -> bool:
    return rank_of(value) < forms.Rank.REAL
