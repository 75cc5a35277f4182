"""Python's functions on lists and dictionaries, in ordinary Python, which is compiled as a user's is."""

import math
import operator
from collections.abc import Iterator
from typing import Any

from onlineco.language import intrinsics
from onlineco.language.intrinsics import (
    doubt,
    in_any_order,
    indexed,
    is_compensated,
    is_generator,
    is_one_number,
    is_plain_real,
    is_unordered,
    is_whole,
    listed,
    longest,
    new_dictionary,
    part,
    place_in,
    roughly,
)
from onlineco.language.lists import append, as_kind, drop_last, swap

_NO_ORDER = "NaN has no place in an order; leave it out"


def total(entries: Any, /, start: Any = 0) -> Any:
    """From Python 3.12, the rounding errors of its own reals are added at the end (Neumaier, 1974)."""
    lost, has_no_order = 0.0, is_unordered(entries)
    for entry in in_any_order(entries):
        found = start + entry
        if is_compensated() and is_plain_real(entry) and is_plain_real(found):
            lost += roughly((start - found) + entry if abs(start) >= abs(entry) else (entry - found) + start)
        start = found
    if has_no_order:
        doubt(not is_whole(start), "a sum of reals depends on their order, and a set has none; use `sorted`")
    return start + lost if is_compensated() and is_plain_real(start) and abs(lost) < math.inf else start


def exact_total(entries: Any, /) -> Any:
    doubt(True, "math.fsum does not compile; use `sum`")
    return 1.0 * total(entries)


def exact_mean(entries: Any, /) -> Any:
    listed_entries = listed(entries)
    doubt(
        not is_whole(total(listed_entries)), "statistics.mean of reals does not compile; use `sum` and `len`"
    )
    return total(listed_entries) / len(listed_entries)


def median(entries: Any, /) -> Any:
    ordered = in_order(entries)
    middle = len(ordered) // 2
    return ordered[middle] if len(ordered) % 2 else (ordered[middle - 1] + ordered[middle]) / 2


def product(entries: Any, /, *, start: Any = 1) -> Any:
    for entry in entries:
        start = start * entry
    return start


def choice(draw: Any, values: Any, p: Any = None) -> Any:
    """One of the values, with the chances p or else equal ones. A whole number stands for its range."""
    values = range(values) if is_one_number(values) else values
    if p is None:
        if not len(values):
            raise ValueError("draw.choice needs at least one value")
        return values[draw.integer(0, len(values) - 1)]
    if len(p) != len(values) or not abs(sum(p) - 1) < 1e-4:
        raise ValueError("draw.choice needs a chance for each value, and they must add up to 1")
    return values[draw.categorical(p)]


def least(*given: Any, key: Any = None, **default: Any) -> Any:
    return _extreme(given if len(given) > 1 else given[0], key, default, False)


def greatest(*given: Any, key: Any = None, **default: Any) -> Any:
    return _extreme(given if len(given) > 1 else given[0], key, default, True)


def _extreme(entries: Any, key: Any, default: dict[str, Any], is_greatest: bool) -> Any:
    best: Any
    record: Any
    is_first = True
    for entry in entries if key else in_any_order(entries):
        value = entry if key is None else key(entry)
        if is_first or (value > record if is_greatest else value < record):  # noqa: F821
            best, record = entry, value
        is_first = False
    if not is_first:
        return best
    if not default:
        raise ValueError("min or max is given an empty list")
    return default["default"]


def any_of(entries: Any) -> bool:
    for entry in in_any_order(entries):  # noqa: SIM110
        if entry:
            return True
    return False


def all_of(entries: Any) -> bool:
    return not any_of(not entry for entry in in_any_order(entries))


def first(entries: Any, *default: Any) -> Any:
    for entry in entries:
        return entry
    if not default:
        raise StopIteration("there is no next entry")
    return default[0]


def zipped(*iterables: Any, strict: bool = False) -> Any:
    if iterables and is_generator(iterables[0]) and not strict:
        return _beside(iterables[0], [indexed(x) for x in iterables[1:]])
    return intrinsics.zipped(*iterables, strict=strict)


def _beside(generator: Any, others: Any) -> Iterator[Any]:
    for place, entry in enumerated(generator):
        if any_of(place >= len(x) for x in others):
            return
        yield (entry, *[x[place] for x in others])


def enumerated(iterable: Any, start: Any = 0) -> Any:
    return _counted(iterable, start) if is_generator(iterable) else intrinsics.enumerated(iterable, start)


def _counted(generator: Any, count: Any) -> Iterator[Any]:
    for entry in generator:
        yield count, entry
        count += 1


def mapped(function: Any, *iterables: Any) -> Iterator[Any]:
    for entries in zip(*iterables):
        yield function(*entries)


def filtered(function: Any, entries: Any) -> Iterator[Any]:
    for entry in entries:
        if entry if function is None else function(entry):
            yield entry


def chained(*iterables: Any) -> Iterator[Any]:
    for entries in iterables:
        yield from entries


def accumulated(entries: Any, func: Any = operator.add, *, initial: Any = None) -> Iterator[Any]:
    so_far: Any
    is_first = True
    for entry in entries if initial is None else chained([initial], entries):
        so_far = entry if is_first else func(so_far, entry)  # noqa: F821
        is_first = False
        yield so_far


def in_pairs(entries: Any) -> Any:
    sequence = listed(entries)
    return zip(sequence, part(sequence, 1, None, None))


def reduced(function: Any, entries: Any, *start: Any) -> Any:
    sequence = [*start, *entries]
    found = sequence[0]
    for entry in part(sequence, 1, None, None):
        found = function(found, entry)
    return found


def in_order(entries: Any, *, key: Any = None, reverse: bool = False) -> Any:
    found = listed(entries if key else in_any_order(entries))
    sort(found, key=key, reverse=reverse)
    return found


def sort(entries: Any, *, key: Any = None, reverse: bool = False) -> None:
    """By insertion, which is stable, and quick on a list that is nearly in order."""
    keys = entries if key is None else [key(entry) for entry in entries]
    for newest, _ in enumerate(part(keys, 1, None, None)):
        for place in range(newest, -1, -1):
            if is_one_number(keys[place]) and not is_whole(keys[place]):
                doubt(keys[place] != keys[place] or keys[place + 1] != keys[place + 1], _NO_ORDER)
            if not (keys[place] < keys[place + 1] if reverse else keys[place + 1] < keys[place]):
                break
            swap(entries, place, place + 1)
            if key is not None:
                swap(keys, place, place + 1)


def add(entries: Any, entry: Any) -> None:
    append(entries, entry)
    if longest(entries) is not None and len(entries) > longest(entries):  # type: ignore[operator]
        pop(entries, 0)


def add_first(entries: Any, entry: Any) -> None:
    insert(entries, 0, entry)
    if longest(entries) is not None and len(entries) > longest(entries):  # type: ignore[operator]
        drop_last(entries)


def extend(entries: Any, others: Any) -> None:
    for entry in listed(others) if others is entries else others:
        add(entries, entry)


def insert(entries: Any, index: int, entry: Any) -> None:
    count = len(entries)
    append(entries, entry)
    for place in range(count, max(index + count if index < 0 else index, 0), -1):
        swap(entries, place - 1, place)


def pop(entries: Any, index: Any = None) -> Any:
    if not entries:
        raise IndexError("the list is empty")
    if index is not None:
        for place in range(place_in(entries, index), len(entries) - 1):
            swap(entries, place, place + 1)
    return drop_last(entries)


def pop_first(entries: Any) -> Any:
    return pop(entries, 0)


def rotate(entries: Any, steps: int = 1) -> None:
    if entries:
        cut = -steps % len(entries)
        found = listed(entries)
        for place in range(len(entries)):
            entries[place] = found[(place + cut) % len(found)]


def remove(entries: Any, entry: Any) -> None:
    pop(entries, index_of(entries, entry))


def clear(entries: Any) -> None:
    for _ in range(len(entries)):
        drop_last(entries)


def reverse(entries: Any) -> None:
    for place in range(len(entries) // 2):
        swap(entries, place, len(entries) - 1 - place)


def index_of(entries: Any, wanted: Any, /) -> int:
    for place, entry in enumerate(entries):
        if entry == wanted:
            return place
    raise ValueError("that entry is not in the list")


def count_of(entries: Any, wanted: Any) -> int:
    return total(entry == wanted for entry in entries)


def contains(entries: Any, wanted: Any) -> bool:
    return any_of(entry == wanted for entry in entries)


def joined(one: Any, other: Any) -> Any:
    found = listed(one)
    for entry in other:
        append(found, entry)
    return as_kind(found, one)


def repeated(entries: Any, times: int) -> Any:
    return as_kind([entry for _ in range(times) for entry in entries], entries)


def sliced(entries: Any, start: Any, stop: Any, step: Any) -> Any:
    return as_kind(listed(part(entries, start, stop, step)), entries)


def assign_slice(entries: Any, start: Any, stop: Any, step: Any, others: Any) -> None:
    places, new = part(range(len(entries)), start, stop, step), listed(others)
    for place, entry in zip(places, new):
        entries[place] = entry
    if len(places) != len(new):
        if step not in (None, 1):
            raise ValueError("a slice with a step must keep its length")
        end = len(part(entries, None, start or 0, None)) + min(len(places), len(new))
        for _ in range(len(places) - len(new)):
            pop(entries, end)
        for offset, entry in enumerate(part(new, len(places), None, None)):
            insert(entries, end + offset, entry)


def delete_slice(entries: Any, start: Any, stop: Any, step: Any) -> None:
    places = part(range(len(entries)), start, stop, step)
    for place in reversed(places) if step is None or step > 0 else places:
        pop(entries, place)


def are_equal(one: Any, other: Any) -> bool:
    return len(one) == len(other) and all_of(a == b for a, b in zip(one, other))


def are_in_order(compare: Any, one: Any, other: Any) -> bool:
    for a, b in zip(one, other):
        if a != b:
            return compare(a, b)
    return compare(len(one), len(other))


def dictionary(pairs: Any = (), /, **named: Any) -> Any:
    found = new_dictionary()
    update(found, pairs, **named)
    return found


def update(found: Any, pairs: Any = (), /, **named: Any) -> None:
    for key, value in chained(pairs.items() if isinstance(pairs, dict) else pairs, named.items()):
        found[key] = value


def get(found: Any, key: Any, default: Any = None) -> Any:
    return found[key] if key in found else default  # noqa: SIM401


def set_default(found: Any, key: Any, default: Any = None) -> Any:
    if key not in found:
        found[key] = default
    return found[key]


def heap_push(heap: Any, entry: Any) -> None:
    append(heap, entry)
    _raise_in_heap(heap, len(heap) - 1, 0)


def heap_pop(heap: Any) -> Any:
    if not heap:
        raise IndexError("the heap is empty")
    swap(heap, 0, len(heap) - 1)
    top = drop_last(heap)
    _sink_in_heap(heap, 0)
    return top


def heap_replace(heap: Any, entry: Any) -> Any:
    if not heap:
        raise IndexError("the heap is empty")
    append(heap, entry)
    return heap_pop(heap)


def heap_push_pop(heap: Any, entry: Any) -> Any:
    return heap_replace(heap, entry) if heap and heap[0] < entry else entry


def heapify(heap: Any) -> None:
    for place in range(len(heap) // 2 - 1, -1, -1):
        _sink_in_heap(heap, place)


def _raise_in_heap(heap: Any, place: int, top: int) -> None:
    while place > top and heap[place] < heap[(place - 1) >> 1]:
        swap(heap, place, (place - 1) >> 1)
        place = (place - 1) >> 1


def _sink_in_heap(heap: Any, top: int) -> None:
    """To the bottom and then back up, which leaves the entries where `heapq` does."""
    place = top
    while (child := 2 * place + 1) < len(heap):
        if child + 1 < len(heap) and not heap[child] < heap[child + 1]:
            child += 1
        swap(heap, place, child)
        place = child
    _raise_in_heap(heap, place, top)


def smallest(count: int, entries: Any, key: Any = None) -> Any:
    return in_order(entries, key=key)[: max(count, 0)]


def largest(count: int, entries: Any, key: Any = None) -> Any:
    return in_order(entries, key=key, reverse=True)[: max(count, 0)]


def bisect_left(entries: Any, wanted: Any, *, key: Any = None) -> int:
    return _bisected(entries, lambda entry: (entry if key is None else key(entry)) < wanted)


def bisect_right(entries: Any, wanted: Any, *, key: Any = None) -> int:
    return _bisected(entries, lambda entry: not wanted < (entry if key is None else key(entry)))


def _bisected(entries: Any, is_before: Any) -> int:
    low, high = 0, len(indexed(entries))
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if is_before(entries[middle]) else (low, middle)
    return low


def insort(entries: Any, entry: Any, *, key: Any = None) -> None:
    insert(entries, bisect_right(entries, entry if key is None else key(entry), key=key), entry)


def insort_left(entries: Any, entry: Any, *, key: Any = None) -> None:
    insert(entries, bisect_left(entries, entry if key is None else key(entry), key=key), entry)
