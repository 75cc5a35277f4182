"""Arrays in an episode's state, and loops. Both compile to code whose size does not depend on theirs."""

import operator
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from typing import Any

import numpy as np

from onlineco.ops.lanes import Elementwise, Lanes, Symbolic, floor, lookup, maximum, minimum, where

tracer: ContextVar[Any] = ContextVar("tracer", default=None)  # the recorder at work, if any


def only_if(condition: Lanes) -> AbstractContextManager[None]:
    """For work that is done in all lanes, but meant for these. What goes wrong in the others is ignored."""
    return tracer.get().faults.only_if(condition) if tracer.get() else nullcontext()


def fold(step: Callable[[Lanes, Any], Any], first: Any, count: Lanes, limit: int | None = None) -> Any:
    """`value = step(i, value)` for i in range(count), from `first`: a number, an array or a tuple of them.

    A count that differs between episodes needs a `limit`, the most that it can be.
    """
    recorder, is_single = tracer.get(), not isinstance(first, tuple)
    if recorder is None:
        for i in range(int(count)):
            first = step(i, first)
        return first

    def body(i: Lanes, carry: tuple[Any, ...]) -> tuple[Any, ...]:
        return (step(i, carry[0]),) if is_single else tuple(step(i, carry))

    def masked(i: Lanes, carry: tuple[Any, ...]) -> tuple[Any, ...]:
        with only_if(i < count):
            later = body(i, carry[1:])
        return 1.0 * (i + 1 < count), *(where(i < count, new, old) for new, old in zip(later, carry[1:]))

    carry = (first,) if is_single else first
    if not isinstance(count, Symbolic):
        found = recorder.repeat(0, count, body, carry, may_stop=False)
    elif limit is None:
        raise ValueError("ops.fold needs a limit for a count that differs between episodes")
    else:
        found = recorder.repeat(0, limit, masked, (1.0 * (maximum(count, 0) != 0), *carry))[1:]
    return found[0] if is_single else found


def unless_none(condition: Lanes, change: Callable[[Any], Any], value: Any) -> Any:
    """`change(value)`, which must leave a lane as it is where `condition` fails.

    An engine may then pass over it if the condition fails in all the lanes that it plays together.
    """
    recorder, is_single = tracer.get(), not isinstance(value, tuple)
    if recorder is None or not isinstance(condition, Symbolic):
        return change(value)

    def once(_: Lanes, carry: tuple[Any, ...]) -> tuple[Any, ...]:
        goes_on, *entries = carry
        with only_if(condition):
            return (goes_on, change(*entries)) if is_single else (goes_on, *change(tuple(entries)))

    flags: Lanes = condition
    _, *found = recorder.repeat(0, True, once, (1.0 * flags, *([value] if is_single else value)))
    return found[0] if is_single else tuple(found)


def tabulate(size: int, entry: Callable[[Lanes], Lanes]) -> "Array":
    """The array of `entry(i)` for i in range(size)."""
    if tracer.get() is None:
        return Array(np.array(np.broadcast_arrays(*map(entry, range(size)))))
    return fold(
        lambda i, so_far: so_far.set_inside(i, entry(i)), Array(tracer.get().filled(size, False)), size
    )


def array(values: Any) -> "Array":
    """From a list or a NumPy array of numbers, or from a few values of an episode."""
    if isinstance(values, Array):
        return values
    if tracer.get() is None:
        return Array(np.array(np.broadcast_arrays(*values)))
    if any(isinstance(x, Symbolic) for x in values):
        found = Array(
            tracer.get().filled(len(values), tracer.get().cast(False, tracer.get().common_kind(values)))
        )
        for index, value in enumerate(values):
            found = found.set_inside(index, value)
        return found
    constants = np.asarray(values)
    if (constants == constants.flat[:1]).all() and constants.ndim == 1 and len(constants):
        return Array(tracer.get().filled(len(constants), constants[0]))
    return tabulate(len(constants), lambda i: lookup(constants, i))


def _entrywise(function: Callable[..., Any], reflected: bool = False) -> Callable[..., "Array"]:
    return lambda self, *other: self.each(function, *((*other, self) if reflected else (self, *other)))


class _Reductions:
    def _fold(self, step: Callable[[Lanes, Lanes, Any], Any], first: Any) -> Any:
        """`step` takes an index, its entry, and the result so far."""
        raise NotImplementedError

    def sum(self) -> Lanes:
        return self._fold(lambda i, x, total: total + x, 0)

    def max(self) -> Lanes:
        return self._extreme(operator.gt)[1]

    def min(self) -> Lanes:
        return self._extreme(operator.lt)[1]

    def argmax(self) -> Lanes:
        return self._extreme(operator.gt)[0]

    def argmin(self) -> Lanes:
        return self._extreme(operator.lt)[0]

    def any(self) -> Lanes:
        return self._fold(lambda i, x, found: found | (x != 0), False)

    def all(self) -> Lanes:
        return self._fold(lambda i, x, found: found & (x != 0), True)

    def _extreme(self, beats: Callable[[Lanes, Lanes], Lanes]) -> tuple[Lanes, Lanes]:
        """The first one's index and value; −1 and 0 for an empty range."""

        def step(i: Lanes, x: Lanes, best: tuple[Lanes, Lanes]) -> tuple[Lanes, Lanes]:
            is_better = (best[0] < 0) | beats(x, best[1])
            return where(is_better, i, best[0]), where(is_better, x, best[1])

        return self._fold(step, (-1, 0))


class Array(_Reductions, Elementwise):
    """A fixed number of values in each episode. It never changes: `set` and `add` give a new one.

    `a[i]` reads an entry, or the nearest end for an index outside. `a[i:j]` is a range to sum or to search.
    Operators and the functions of `ops` apply to every entry.
    """

    __array_ufunc__ = None

    def __init__(self, storage: Any) -> None:
        self.storage = storage  # a symbol, or NumPy's [size, ...]

    def __len__(self) -> int:
        return self.storage.size if isinstance(self.storage, Symbolic) else len(self.storage)

    def __iter__(self) -> Iterator[Lanes]:
        return (self[i] for i in range(len(self)))

    def __repr__(self) -> str:
        return f"Array({len(self) if isinstance(self.storage, Symbolic) else self.storage.tolist()})"

    def __bool__(self) -> bool:
        raise ValueError("an array is neither true nor false; use its any() or all()")

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return Range(self, *self._ends(index))
        return self.inside(minimum(maximum(self._place(index), 0), len(self) - 1))

    def set(self, index: Any, value: Lanes) -> "Array":
        """With `value` at an index, or throughout a slice. An index outside changes nothing."""
        return self._changed(index, lambda old: value)

    def add(self, index: Any, amount: Lanes) -> "Array":
        return self._changed(index, lambda old: old + amount)

    def inside(self, index: Lanes) -> Lanes:
        """`self[index]`, for a whole number that is known to be in range."""
        if isinstance(self.storage, Symbolic):
            return self.storage.apply("get", self.storage, index)
        return self.storage[index]

    def set_inside(self, index: Lanes, value: Lanes) -> "Array":
        if not isinstance(self.storage, Symbolic):
            is_it, by_lane = np.arange(len(self)) == index, np.moveaxis(self.storage, 0, -1)
            return Array(np.moveaxis(np.where(is_it, np.expand_dims(value, -1), by_lane), -1, 0))
        recorder = tracer.get()
        kind = recorder.common_kind((self.storage, value))
        return Array(recorder.apply("put", recorder.cast(self, kind).storage, index, value))

    def each(self, function: Any, *operands: Any) -> "Array":
        if any(isinstance(x, Array | list | tuple | np.ndarray) and len(x) != len(self) for x in operands):
            raise ValueError(f"an array of {len(self)} entries meets one of another length")
        arrays = [array(x) if isinstance(x, list | tuple | np.ndarray) else x for x in operands]
        return tabulate(
            len(self), lambda i: function(*(x.inside(i) if isinstance(x, Array) else x for x in arrays))
        )

    __add__, __radd__ = _entrywise(operator.add), _entrywise(operator.add, True)
    __sub__, __rsub__ = _entrywise(operator.sub), _entrywise(operator.sub, True)
    __mul__, __rmul__ = _entrywise(operator.mul), _entrywise(operator.mul, True)
    __truediv__, __rtruediv__ = _entrywise(operator.truediv), _entrywise(operator.truediv, True)
    __floordiv__, __mod__ = _entrywise(operator.floordiv), _entrywise(operator.mod)
    __and__ = __rand__ = _entrywise(operator.and_)
    __or__ = __ror__ = _entrywise(operator.or_)
    __lt__, __le__, __gt__, __ge__ = map(_entrywise, (operator.lt, operator.le, operator.gt, operator.ge))
    __eq__, __ne__ = _entrywise(operator.eq), _entrywise(operator.ne)  # type: ignore[assignment]
    __neg__, __abs__ = _entrywise(operator.neg), _entrywise(abs)
    __invert__, __pow__ = _entrywise(operator.invert), _entrywise(operator.pow)

    def _fold(self, step: Callable[[Lanes, Lanes, Any], Any], first: Any) -> Any:
        return fold(lambda i, so_far: step(i, self.inside(i), so_far), first, len(self))

    def _place(self, index: Lanes) -> Lanes:
        """Only a plain negative number counts from the end."""
        if isinstance(index, int | np.integer):
            return index + len(self) if index < 0 else index
        return floor(index)

    def _ends(self, index: slice) -> tuple[Lanes, Lanes]:
        if index.step is not None:
            raise ValueError("a slice of an array has no step")
        ends = (
            end if x is None else self._place(x) for x, end in ((index.start, 0), (index.stop, len(self)))
        )
        start, stop = (minimum(maximum(x, 0), len(self)) for x in ends)
        return start, stop

    def _changed(self, index: Any, new: Callable[[Lanes], Lanes]) -> "Array":
        def at(array: Array, place: Lanes, applies: Lanes) -> Array:
            place = minimum(maximum(place, 0), len(self) - 1)
            return array.set_inside(place, where(applies, new(old := array.inside(place)), old))

        if not isinstance(index, slice):
            if tracer.get() and isinstance(index, int) and index < 0:
                raise ValueError("a negative index is outside the array; count from its start")
            return at(self, place := floor(index), (place >= 0) & (place < len(self)))
        start, stop = self._ends(index)
        if tracer.get() is None:
            return fold(lambda i, so_far: at(so_far, start + i, True), self, stop - start)

        def body(i: Lanes, carry: tuple[Lanes, Array]) -> tuple[Lanes, Array]:
            return 1.0 * (start + i + 1 < stop), at(carry[1], start + i, start + i < stop)

        return tracer.get().repeat(0, len(self), body, (1.0 * (start < stop), self))[1]


class OneHot(Array):
    """Zeros, but for one entry. Whoever knows that need not read the others."""

    def __init__(self, size: int, place: Lanes, value: Lanes = True) -> None:
        super().__init__(array([False] * size).set_inside(place, value).storage)
        self.place, self.value = place, value


class Range(_Reductions):
    """A slice of an array, whose ends may differ between episodes. Indices count from the array's start."""

    def __init__(self, whole: Array, start: Lanes, stop: Lanes) -> None:
        self.whole, self.start, self.stop = whole, start, stop

    def _fold(self, step: Callable[[Lanes, Lanes, Any], Any], first: Any) -> Any:
        def one(i: Lanes, so_far: Any) -> Any:
            return step(self.start + i, self.whole[self.start + i], so_far)

        return fold(one, first, self.stop - self.start, len(self.whole))
