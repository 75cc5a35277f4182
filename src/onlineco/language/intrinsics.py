"""Built-in functions that look at what a traced value is. `library` builds the others from them."""

import collections
import dataclasses
import math
import operator
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from onlineco import ops
from onlineco.core.errors import Uncompilable
from onlineco.language import forms, lists, loops, packing
from onlineco.language.machine import now
from onlineco.language.packing import at, length, most_entries, new_dictionary, new_list, rank_of
from onlineco.language.sizes import known_to_have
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
from onlineco.language.values import (
    Marker,
    OneOf,
    alternatives,
    are_constant,
    is_constant,
    is_number,
    is_numpys,
    like,
    negated,
    one_of,
)
from onlineco.ops import Lanes, Symbolic

SEQUENCES = Spread, Packed, PackedView, tuple, list, collections.deque
_LENGTH_BITS = 17
_OF_NUMPY = {forms.Rank.FLAG: np.bool_, forms.Rank.WHOLE: np.int64, forms.Rank.REAL: np.float64}
_CLASSES = {forms.Rank.FLAG: bool, forms.Rank.WHOLE: int, forms.Rank.REAL: float}


def is_sequence(value: Any) -> bool:
    values = alternatives(value)[0]
    return not isinstance(values, np.ndarray) and all(isinstance(x, SEQUENCES) for x in values)


def is_dictionary(value: Any) -> bool:
    return isinstance(value, Record | RecordView) and value.kind is dict


def is_keyed(value: Any) -> bool:
    return isinstance(value, Record | RecordView) and isinstance(value.kind, forms.Keyed)


def is_set(value: Any) -> bool:
    return isinstance(value, set | frozenset) or (is_keyed(value) and value.kind.is_set)


def is_array(value: Any) -> bool:
    """One of NumPy's."""
    values = alternatives(value)[0]
    return isinstance(values, np.ndarray) or any(isinstance(x, NdArray | np.ndarray) for x in values)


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
            return ops.flag(value)
        case OneOf():
            return size(value) > 0 if is_sequence(value) else over(value, truth)
        case NdArray():
            now().fail_if(math.prod(value.shape) != 1, "ValueError: an array is neither true nor false")
            return truth(value.reader()([0] * len(value.shape)))
        case Once(is_once=True):
            return True
        case Record() | RecordView() if value.kind is not dict and not is_keyed(value):
            own = getattr(value.kind, "__bool__", None) or getattr(value.kind, "__len__", None)
            return truth(now().call(own, value)) if own else True
        case Spread() | Packed() | PackedView() | Record() | RecordView() | Lazy():
            return size(value) > 0
    return bool(value)


def size(value: Any) -> Lanes:
    if isinstance(value, OneOf) and not is_sequence(value):
        return over(value, size)
    if is_keyed(value):
        return size(value.fields()["entries"])
    if is_dictionary(value):
        return sum(has_key(value, key) for key in value.fields())
    if isinstance(value, Record | RecordView):
        return now().call(value.kind.__len__, value)
    return length(value) if isinstance(value, Lazy) else known_to_have(length(value), _LENGTH_BITS)


def class_of(value: Any) -> Any:
    if isinstance(value, Symbolic):
        return _CLASSES[rank_of(value)]
    if isinstance(value, OneOf):
        return over(value, class_of)
    kind = packing.kind_of(value)
    return collections.deque if isinstance(kind, forms.Deque) else getattr(kind, "original", kind)


def type_of(value: Any) -> Any:
    return now().split(value, lambda each: _by_class(each, lambda kind: kind))


def is_instance(value: Any, classes: Any) -> Lanes:
    return over(value, lambda each: _by_class(each, lambda kind: issubclass(kind, classes)))


def _by_class(value: Any, question: Callable[[type], Any]) -> Any:
    """A number may be held as a wider kind than Python has."""
    found = question(
        _OF_NUMPY[rank_of(value)] if isinstance(value, Symbolic) and is_numpys(value) else class_of(value)
    )
    if isinstance(value, Symbolic) and not is_numpys(value):
        text = "the class of this number does not compile; test its value"
        if rank_of(value) == forms.Rank.REAL and question(int) != found:
            now().faults.doubt(value == ops.floor(value), text)
        elif rank_of(value) > forms.Rank.FLAG and question(bool) != found:
            now().faults.doubt((value == 0) | (value == 1), text)
    return found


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
    if isinstance(iterable, Lazy) and iterable.is_once:
        iterable.spend()
        return dataclasses.replace(iterable, is_once=False)
    is_indexed = isinstance(iterable, (*SEQUENCES, Lazy, range, ops.Array, np.ndarray, NdArray, OneOf))
    return iterable if is_indexed else listed(iterable)


def in_any_order(iterable: Any) -> Any:
    """For a function whose result does not depend on that, and which may so be given a set."""
    if isinstance(iterable, Generator) and iterable.in_any_order:
        iterable.spend()
        return Generator(iterable.in_any_order)
    return iterable.fields()["entries"] if is_keyed(iterable) and iterable.kind.is_set else iterable


def is_unordered(iterable: Any) -> bool:
    return (is_keyed(iterable) and iterable.kind.is_set) or bool(getattr(iterable, "in_any_order", None))


def is_generator(iterable: Any) -> bool:
    return isinstance(iterable, Generator)


def doubt(condition: Lanes, text: str) -> None:
    now().faults.doubt(condition, text)


def roughly(value: Any) -> Any:
    """Python's last digits may differ."""
    now().is_rough = True
    return value


def is_compensated() -> bool:
    """Whether `sum` makes up for rounding."""
    return sys.version_info >= (3, 12) and not now().recorder.fast_math and now().faults.has_doubts


def is_negative(x: Lanes) -> Lanes:
    """So is −0.0."""
    if is_constant(x):
        return math.copysign(1, x) < 0
    return x < 0 if is_whole(x) else (x < 0) | (1 / x < 0)


def is_plain_real(value: Any) -> bool:
    return is_number(value) and rank_of(value) == forms.Rank.REAL and not is_numpys(value)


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
    return Lazy(
        lambda: now().recorder.cast(2**31 - 1), lambda index: start + step * index, None, is_once=True
    )


def zipped(*iterables: Any, strict: bool = False) -> Any:
    """A generator among them is read ahead."""
    doubt(
        any(map(is_generator, iterables)), "only the first argument of `zip` can be a generator; use a list"
    )
    each = list(map(indexed, iterables))

    def shortest() -> Lanes:
        found, *others = [length(x) for x in each] or [0]
        for other in others:
            now().fail_if(strict and other != found, "ValueError: the lists in zip differ in length")
            found = ops.minimum(found, other)
        return found

    known = [most for most in map(most_entries, each) if most is not None]
    most = min(known, default=None)
    return Lazy(shortest, lambda index: tuple(at(x, index) for x in each), most, is_once=True)


def enumerated(iterable: Any, start: Any) -> Lazy:
    sequence = indexed(iterable)

    def entry(index: Lanes) -> Any:
        return now().call(operator.add, start, index), at(sequence, index)

    return Lazy(lambda: length(sequence), entry, most_entries(sequence), is_once=True)


def backwards(iterable: Any) -> Lazy:
    sequence = indexed(loops.keys_of(iterable) if is_keyed(iterable) or is_dictionary(iterable) else iterable)
    count = length(sequence)

    def entry(index: Lanes) -> Any:
        if length(sequence) is not count:
            now().refuse_if(count - index > length(sequence), "a list shrinks under `reversed`; use a copy")
        return at(sequence, count - 1 - index)

    return Lazy(lambda: count, entry, most_entries(sequence), is_once=True)


def part(sequence: Any, start: Any, stop: Any, step: Any) -> Any:
    """A slice, before it is copied."""
    places = places_in(length(sequence), start, stop, step)
    return Lazy(lambda: length(places), lambda index: at(sequence, at(places, index)), most_entries(sequence))


def places_in(count: Lanes, start: Any, stop: Any, step: Any) -> Any:
    """Of a slice of that many entries."""
    step = 1 if step is None else whole(step)
    if isinstance(step, Symbolic):
        raise Uncompilable("the step of a slice must be the same in all episodes")
    low, high = (0, count) if step > 0 else (-1, count - 1)

    def end(given: Any, usual: Lanes) -> Lanes:
        if given is None:
            return usual
        given = whole(given)
        return ops.minimum(ops.maximum(ops.where(given < 0, given + count, given), low), high)

    return span(end(start, low if step > 0 else high), end(stop, high if step > 0 else low), step)


def place_in(sequence: Any, index: Any) -> Lanes:
    return place_among(length(sequence), index)


def place_among(count: Lanes, index: Any) -> Lanes:
    """From 0, for an index that may count from the end."""
    index = whole(index)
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
    if isinstance(value, np.ndarray | NdArray):
        return now().call(np.array, value)
    if is_keyed(own := value if type(value) is dict or is_dictionary(value) else packing.keyed(value)):
        return Record(own.kind, {"entries": copied(own.fields()["entries"], is_deep)})
    if is_dictionary(value) or type(value) is dict:
        return new_dictionary((key, inner(x)) for key, x in packing.fields_of(value).items())
    if isinstance(value, Record | RecordView) or (dataclasses.is_dataclass(value) and is_constant(value)):
        return Record(packing.kind_of(value), {key: inner(x) for key, x in packing.fields_of(value).items()})
    if is_sequence(value):
        return lists.as_kind(
            listed(Lazy(lambda: length(value), lambda k: inner(at(value, k)), most_entries(value))), value
        )
    return value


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


def new_keyed(kind: type) -> Record:
    return packing.keyed(kind())


def default_factory(dictionary: Any) -> Any:
    return dictionary.kind.default_factory


def dictionary_view(name: str, dictionary: Any) -> Lazy:
    """Its "keys", "values" or "items", which follow its changes."""

    def pairs() -> Any:
        if is_keyed(dictionary):
            return dictionary.fields()["entries"]
        keys = tuple(dictionary) if isinstance(dictionary, dict) else loops.keys_of(dictionary)
        return [(key, packing.fields_of(dictionary)[key]) for key in keys]

    def entry(index: Lanes) -> Any:
        pair = at(pairs(), index)
        return pair if name == "items" else at(pair, ("keys", "values").index(name))

    return Lazy(lambda: length(pairs()), entry, most_entries(pairs()) if is_keyed(dictionary) else None)


def has_key(dictionary: Any, key: Any) -> Lanes:
    return negated(without(dictionary.fields().get(key, Marker.UNSET), lambda x: x is Marker.UNSET)[1])


def as_numbers(value: Any) -> Any:
    """A number as it is, and any sequence as an array of `ops`."""
    if is_number(value) or isinstance(value, ops.Array):
        return value
    return packing.as_array(indexed(value))


def is_one_number(value: Any) -> bool:
    return is_number(value) or (
        isinstance(value, OneOf) and not is_array(value) and any(map(is_number, value.values))
    )


def is_whole(value: Any) -> bool:
    return rank_of(value) < forms.Rank.REAL
