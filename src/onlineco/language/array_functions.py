"""NumPy's functions and methods, on anything that `arrays` can read."""

import dataclasses
import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from onlineco import ops
from onlineco.core.errors import Uncompilable
from onlineco.language import arithmetic, arrays, intrinsics, packing
from onlineco.language.arithmetic import computed
from onlineco.language.arrays import Entries, Index, as_view, entries_in, entrywise, stored
from onlineco.language.forms import Rank
from onlineco.language.machine import now
from onlineco.language.sizes import known_to_have
from onlineco.language.things import Lazy, NdArray, Packed, strides_for
from onlineco.language.values import OneOf, are_constant, as_numpys, as_pythons, check_wide, is_constant
from onlineco.ops import Lanes, Symbolic

_RANKS = {"b": Rank.FLAG, "i": Rank.WHOLE, "u": Rank.WHOLE, "f": Rank.REAL}
_TYPES = {Rank.FLAG: np.dtype(bool), Rank.WHOLE: np.dtype(np.int64), Rank.REAL: np.dtype(float)}
_SUMS, _BLOCK = 8, 128  # NumPy adds up to 128 reals in 8 sums side by side, and more by halves


def of_entries(function: Callable[..., Lanes], count: int) -> Callable[..., Any]:
    """From a function of that many numbers."""

    def on_arrays(*given: Any) -> Any:
        if len(given) != count:
            raise Uncompilable("NumPy's `out` does not compile; assign the result")
        return stored(entrywise(functools.partial(now().call, function), *given))

    return on_arrays


def where(condition: Any, /, *arms: Any) -> Any:
    if not arms:
        return arrays.nonzero(condition)
    rank = max(entries_in(x).rank for x in arms)
    return stored(
        entrywise(lambda c, *x: ops.where(c != 0, *(arrays.converted(y, rank) for y in x)), condition, *arms)
    )


def _rank_for(dtype: Any) -> Rank | None:
    if dtype is None:
        return None
    check_wide(np.zeros(0, dtype))
    return _RANKS[np.dtype(dtype).kind]


def array(a: Any, /, dtype: Any = None) -> Any:
    return stored(entries_in(a), _rank_for(dtype))


def as_array(a: Any, /, dtype: Any = None) -> Any:
    is_one = intrinsics.is_array(a) and _rank_for(dtype) in (None, entries_in(a).rank)
    return a if is_one else array(a, dtype)


def full(shape: Any, fill_value: Any, dtype: Any = None) -> Any:
    given = [shape] if intrinsics.is_one_number(shape) else intrinsics.entries_of(shape)
    lengths = tuple(map(intrinsics.whole, given))
    most = tuple(arrays.room_for(length, axis) for axis, length in enumerate(lengths))
    return _filled(Entries(lengths, most, lambda index: 0), fill_value, _rank_for(dtype))


def full_like(a: Any, fill_value: Any, dtype: Any = None) -> Any:
    return _filled(own := entries_in(a), fill_value, own.rank if dtype is None else _rank_for(dtype))


def _filled(example: Entries, value: Any, rank: Rank | None) -> Any:
    if is_constant(value) and value == 0 and rank is not None:
        return arrays.new_array(example.shape, example.most, rank)
    return stored(entrywise(lambda old, new: new, example, value), rank)


def zeros(shape: Any, dtype: Any = float) -> Any:
    return full(shape, 0, dtype)


def ones(shape: Any, dtype: Any = float) -> Any:
    return full(shape, 1, dtype)


def zeros_like(a: Any, dtype: Any = None) -> Any:
    return full_like(a, 0, dtype)


def ones_like(a: Any, dtype: Any = None) -> Any:
    return full_like(a, 1, dtype)


def fill(a: Any, value: Any, /) -> None:
    arrays.set_item(a, ..., value)


def arange(*ends: Any) -> Any:
    places = intrinsics.span(*ends)
    count = packing.length(places)
    return stored(Entries((count,), (arrays.room_for(count, 0),), lambda index: packing.at(places, index[0])))


def attribute(a: Any, name: str) -> Any:
    """None, for one that does not compile."""
    if name == "T":
        return transpose(a)
    shape = (own := entries_in(a)).shape
    return {"shape": shape, "ndim": len(shape), "size": math.prod(shape), "dtype": _TYPES[own.rank]}.get(name)


def as_lists(a: Any) -> Any:
    return _as_lists(entries_in(a), ())


def _as_lists(entries: Entries, index: Index) -> Any:
    if len(index) == len(entries.shape):
        return as_pythons(entries.at(index))
    count, most = entries.shape[len(index)], entries.most[len(index)]
    return intrinsics.listed(Lazy(lambda: count, lambda k: _as_lists(entries, (*index, k)), most))


def _axis(axis: Any, count: int) -> int:
    if not isinstance(axis, int):
        raise Uncompilable("an axis must be one number, and the same in all episodes")
    return range(count)[axis]


def _of_views(function: Callable[..., Any]) -> Callable[..., Any]:
    """Its result is a view of whichever array it is given."""

    @functools.wraps(function)
    def for_any(a: Any, /, *others: Any, **named: Any) -> Any:
        if isinstance(a, OneOf) and not are_constant(a.values):
            return now().split(a, lambda each: for_any(each, *others, **named))
        return function(as_view(a), *others, **named)

    return for_any


@_of_views
def transpose(a: NdArray) -> NdArray:
    return dataclasses.replace(a, shape=a.shape[::-1], strides=a.strides[::-1], most=a.most[::-1])


@_of_views
def flip(a: NdArray, axis: Any = None) -> NdArray:
    flipped = range(len(a.shape)) if axis is None else [_axis(axis, len(a.shape))]
    return arrays.item(a, tuple(slice(None, None, -1 if k in flipped else 1) for k in range(len(a.shape))))


def flip_rows(a: Any, /) -> Any:
    return flip(a, 0)


def flip_columns(a: Any, /) -> Any:
    return flip(a, 1)


@_of_views
def turned(a: NdArray, k: Any = 1) -> NdArray:
    if len(a.shape) != 2:
        raise Uncompilable("rot90 compiles for two axes")
    views = [a, transpose(flip(a, 1)), flip(a), flip(transpose(a), 1)]
    turns = intrinsics.whole(k) % 4
    return arrays.one_view_of(views, turns) if isinstance(turns, Symbolic) else views[turns]


@_of_views
def reshape(a: NdArray, *shape: Any) -> Any:
    wanted = list(shape if intrinsics.is_one_number(shape[0]) else intrinsics.entries_of(*shape))
    if not is_constant((a.shape, a.strides, tuple(wanted))):
        if wanted != [-1]:
            raise Uncompilable("`reshape` needs lengths that are the same in all episodes")
        return a if len(a.shape) == 1 else _as_a_copy(a)
    lengths = np.empty(a.shape, bool).reshape(wanted).shape
    if len(a.shape) == 1:
        strides = tuple(x * a.strides[0] for x in strides_for(lengths))
        return dataclasses.replace(a, shape=lengths, strides=strides, most=lengths)
    if a.strides != strides_for(a.shape):
        return reshape(_as_a_copy(a), lengths)
    return dataclasses.replace(a, shape=lengths, strides=strides_for(lengths), most=lengths)


def _as_a_copy(a: NdArray) -> NdArray:
    """NumPy might give a view instead, so neither may change afterwards."""
    found = flatten(a)
    if isinstance(a.memory, Packed):
        found.memory.link(found.memory, True)
        a.memory.link(a.memory, now().live)
    return found


def ravel(a: Any, /) -> Any:
    return reshape(a, -1)


def flatten(a: Any, /) -> Any:
    return stored(_in_line(entries_in(a)))


def _in_line(entries: Entries) -> Entries:
    def at(index: Index) -> Lanes:
        (rest,), places = index, list[Lanes]()
        for length in reversed(entries.shape[1:]):
            rest, places = rest // ops.maximum(length, 1), [rest % ops.maximum(length, 1), *places]
        return entries.at([rest, *places][: len(entries.shape)])

    return Entries((math.prod(entries.shape),), (math.prod(entries.most),), at)


def concatenate(parts: Any, /, axis: Any = 0) -> Any:
    each = list(map(entries_in, intrinsics.entries_of(parts)))
    if axis is None:
        each, axis = list(map(_in_line, each)), 0
    return arrays.joined(each, _axis(axis, len(each[0].shape)))


def append(arr: Any, values: Any, axis: Any = None) -> Any:
    return concatenate((arr, values), axis)


def stack(parts: Any, /, axis: Any = 0) -> Any:
    each = list(map(entries_in, intrinsics.entries_of(parts)))
    axis = _axis(axis, len(each[0].shape) + 1)
    return arrays.joined([arrays.with_axis(x, axis) for x in each], axis)


def _with_axes(parts: Any, count: int, place: int) -> list[Entries]:
    each = list(map(entries_in, intrinsics.entries_of(parts)))
    for _ in range(count):
        each = [x if len(x.shape) >= count else arrays.with_axis(x, min(place, len(x.shape))) for x in each]
    return each


def stack_rows(parts: Any, /) -> Any:
    return arrays.joined(_with_axes(parts, 2, 0), 0)


def stack_columns(parts: Any, /) -> Any:
    return arrays.joined(_with_axes(parts, 2, 1), 1)


def stack_beside(parts: Any, /) -> Any:
    each = _with_axes(parts, 1, 0)
    return arrays.joined(each, int(len(each[0].shape) > 1))


def _along(a: Any, axis: Any, changed: Callable[[Entries], Entries]) -> Entries:
    """`changed` makes one line of another. Without an axis, the whole array is one."""
    entries = entries_in(a) if axis is not None else _in_line(entries_in(a))
    k = _axis(axis or 0, len(entries.shape))

    def line(index: Index) -> Entries:
        own = entries.shape[k : k + 1], entries.most[k : k + 1]
        return changed(Entries(*own, lambda place: entries.at([*index[:k], *place, *index[k:]])))

    example = line([0] * (len(entries.shape) - 1))
    end = k + len(example.shape)
    shape, most = ((*x[:k], *own, *x[k + 1 :]) for x, own in zip(entries[:2], example[:2]))
    return Entries(shape, most, lambda index: line([*index[:k], *index[end:]]).at(index[k:end]))


def roll(a: Any, shift: Any, axis: Any = None) -> Any:
    def rolled(line: Entries) -> Entries:
        count = ops.maximum(line.shape[0], 1)
        return line._replace(at=lambda k: line.at([(k[0] - intrinsics.whole(shift)) % count]))

    found = stored(_along(a, axis, rolled))
    return found if axis is not None or len(entries_in(a).shape) == 1 else reshape(found, entries_in(a).shape)


def delete(arr: Any, obj: Any, axis: Any = None) -> Any:
    def without(line: Entries) -> Entries:
        place = intrinsics.place_among(line.shape[0], obj)
        return Entries((line.shape[0] - 1,), (line.most[0] - 1,), lambda k: line.at([k[0] + (k[0] >= place)]))

    return stored(_along(arr, axis, without))


def differences(a: Any, /, *, axis: Any = -1) -> Any:
    def between(line: Entries) -> Entries:
        operation = operator.ne if line.rank == Rank.FLAG else operator.sub
        shape, most = (ops.maximum(line.shape[0] - 1, 0),), (max(line.most[0] - 1, 0),)
        return Entries(shape, most, lambda k: computed(operation, line.at([k[0] + 1]), line.at(k)))

    return stored(_along(a, axis, between))


def running_sums(a: Any, axis: Any = None) -> Any:
    entries = entries_in(a) if axis is not None else _in_line(entries_in(a))
    found, k = stored(entries, max(entries.rank, Rank.WHOLE)), _axis(axis or 0, len(entries.shape))
    later, earlier = (arrays.item(found, (*[slice(None)] * k, x)) for x in (slice(1, None), slice(-1)))

    def summed(index: Index) -> Lanes:
        return computed(operator.add, earlier.reader()(index), later.reader()(index))

    arrays.write(later, Entries(later.shape, later.most, summed))
    return found


def _reduction(of_line: Callable[[Entries], Lanes]) -> Callable[..., Any]:
    def reduced(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
        found = _along(a, axis, lambda line: Entries((), (), lambda index: as_numpys(of_line(line))))
        count = len(entries_in(a).shape)
        for k in () if not keepdims else range(count) if axis is None else [_axis(axis, count)]:
            found = arrays.with_axis(found, k)
        now().is_rough |= count > 1 and found.rank == Rank.REAL  # the order of a sum depends on the strides
        return stored(found)

    return reduced


def _folded(line: Entries, step: Callable[[Any, Lanes, Lanes], Any], first: Any, start: Lanes = 0) -> Any:
    """`step` takes the result so far, an entry and its place."""
    count = ops.maximum(line.shape[0] - start, 0)
    return ops.fold(
        lambda k, so_far: step(so_far, line.at([start + k]), start + k), first, count, line.most[0]
    )


def _sum(line: Entries) -> Lanes:
    (count,), (most,) = line.shape, line.most
    if line.rank < Rank.REAL:
        found = _folded(line, lambda so_far, x, k: computed(operator.add, so_far, x), 0)
        return known_to_have(found, arrays.COUNT_BITS) if line.rank == Rank.FLAG else found
    if most > _BLOCK and not isinstance(count, Symbolic):
        half = count // 2 // _SUMS * _SUMS
        later = Entries((count - half,), (count - half,), lambda k: line.at([half + k[0]]))
        return _sum(Entries((half,), (half,), line.at)) + _sum(later)
    now().is_rough |= most > _BLOCK
    sums: Sequence[Lanes] = [0.0] * _SUMS
    if most >= _SUMS:
        sums = ops.fold(
            lambda k, so_far: tuple(x + line.at([_SUMS * k + j]) for j, x in enumerate(so_far)),
            tuple(sums),
            count // _SUMS,
            most // _SUMS,
        )
    while len(sums) > 1:
        sums = [a + b for a, b in zip(sums[::2], sums[1::2])]
    return _folded(line, lambda so_far, x, k: so_far + x, sums[0], count - count % _SUMS)


def _extreme(beats: Any, line: Entries) -> tuple[Lanes, Lanes]:
    """The first one and its place. NaN beats all."""
    now().fail_if(line.shape[0] == 0, "ValueError: an empty array has no least or greatest entry")

    def step(best: tuple[Lanes, Lanes], x: Lanes, place: Lanes) -> tuple[Lanes, Lanes]:
        is_better = beats(x, best[0])
        is_better = is_better | ((x != x) & (best[0] == best[0])) if line.rank == Rank.REAL else is_better
        return ops.where(is_better, x, best[0]), ops.where(is_better, place, best[1])

    return _folded(line, step, (line.at([0]), 0), 1)


def _mean(line: Entries) -> Lanes:
    return _sum(line.mapped(ops.real)) / ops.real(now().recorder.cast(line.shape[0]))


def variance(a: Any, axis: Any = None, *, ddof: int = 0) -> Any:
    def of_line(line: Entries) -> Lanes:
        middle, count = _mean(line), now().recorder.cast(ops.maximum(line.shape[0] - ddof, 0))
        return _sum(line.mapped(lambda x: (x - middle) * (x - middle))) / count

    return _reduction(of_line)(a, axis)


def deviation(a: Any, axis: Any = None, *, ddof: int = 0) -> Any:
    return stored(entrywise(ops.sqrt, variance(a, axis, ddof=ddof)))


total, mean = _reduction(_sum), _reduction(_mean)
product = _reduction(lambda line: _folded(line, lambda so_far, x, k: computed(operator.mul, so_far, x), 1))
least = _reduction(lambda line: _extreme(operator.lt, line)[0])
greatest = _reduction(lambda line: _extreme(operator.gt, line)[0])
place_of_least = _reduction(lambda line: _extreme(operator.lt, line)[1])
place_of_greatest = _reduction(lambda line: _extreme(operator.gt, line)[1])
any_of = _reduction(lambda line: _folded(line, lambda so_far, x, k: so_far | (x != 0), False))
all_of = _reduction(lambda line: _folded(line, lambda so_far, x, k: so_far & (x != 0), True))
count_true = _reduction(lambda line: _sum(line.mapped(lambda x: x != 0)))


def dot(a: Any, b: Any, /) -> Any:
    one, other = entries_in(a), entries_in(b)
    if not {len(one.shape), len(other.shape)} <= {1, 2}:
        raise Uncompilable("`dot` and `@` compile for arrays of one or two axes; for a number, use `*`")
    one, axis = (arrays.with_axis(one, len(one.shape)), -2) if len(other.shape) == 2 else (one, -1)
    now().fail_if(one.shape[axis] != other.shape[0], "ValueError: these arrays differ in their shapes")
    products = entrywise(functools.partial(computed, operator.mul), one, other)
    now().is_rough |= products.rank == Rank.REAL  # NumPy's own last digit depends on the processor
    return (any_of if products.rank == Rank.FLAG else total)(products, axis)


def outer(a: Any, b: Any, /) -> Any:
    return arrays.computed(
        operator.mul, arrays.with_axis(_in_line(entries_in(a)), 1), _in_line(entries_in(b))
    )


def norm(x: Any, /, *, axis: Any = None) -> Any:
    now().is_rough = True
    return stored(entrywise(ops.sqrt, total(entrywise(lambda y: ops.real(y) * y, x), axis)))


def are_equal(a: Any, b: Any, /) -> Lanes:
    one, other = entries_in(a), entries_in(b)
    fits = len(one.shape) == len(other.shape) and now().call(operator.eq, one.shape, other.shape)
    return now().branch(fits, lambda: all_of(arrays.computed(operator.eq, one, other)), lambda: False)


def flat_places(a: Any, /) -> Any:
    return arrays.nonzero(_in_line(entries_in(a)))[0]


def places_as_rows(a: Any, /) -> Any:
    return stack_columns(arrays.nonzero(a))


def unary(operation: Any, a: Any) -> Any:
    return stored(entrywise(functools.partial(arithmetic.unary, operation), a))
