"""Sets, and dictionaries whose keys change, in ordinary Python on their lists of `entries`."""

import collections
from typing import Any

from onlineco.language import library
from onlineco.language.intrinsics import default_factory, in_any_order, is_set, new_keyed
from onlineco.language.lists import append


def place_of(found: Any, key: Any) -> int:
    """−1 if it is not there."""
    for place, entry in enumerate(found.entries):
        if (entry if is_set(found) else entry[0]) == key:
            return place
    return -1


def has(found: Any, key: Any) -> bool:
    return place_of(found, key) >= 0


def _known_place(found: Any, key: Any) -> int:
    if (place := place_of(found, key)) < 0:
        raise KeyError("it does not have that key")
    return place


def value_for(found: Any, key: Any) -> Any:
    if default_factory(found) is not None and not has(found, key):
        append(found.entries, (key, default_factory(found)()))
    return found.entries[_known_place(found, key)][1]


def set_value(found: Any, key: Any, value: Any) -> None:
    if (place := place_of(found, key)) < 0:
        append(found.entries, (key, value))
    else:
        found.entries[place] = found.entries[place][0], value


def remove(found: Any, key: Any, /) -> None:
    library.pop(found.entries, _known_place(found, key))


def discard(found: Any, key: Any, /) -> None:
    if (place := place_of(found, key)) >= 0:
        library.pop(found.entries, place)


def clear(found: Any) -> None:
    library.clear(found.entries)


def pop(found: Any, key: Any, /, *default: Any) -> Any:
    if default and not has(found, key):
        return default[0]
    return library.pop(found.entries, _known_place(found, key))[1]


def pop_item(found: Any, last: bool = True) -> Any:
    return library.pop(found.entries, -1 if last else 0)


def move_to_end(found: Any, key: Any, last: bool = True) -> None:
    pair = library.pop(found.entries, _known_place(found, key))
    library.insert(found.entries, len(found.entries) if last else 0, pair)


def ordered_dictionary(pairs: Any = (), /, **named: Any) -> Any:
    found = new_keyed(collections.OrderedDict)
    library.update(found, pairs, **named)
    return found


def new_set(members: Any = (), /) -> Any:
    found = new_keyed(set)
    add_all(found, members)
    return found


def new_frozen_set(members: Any = (), /) -> Any:
    found = new_keyed(frozenset)
    add_all(found, members)
    return found


def add(found: Any, member: Any, /) -> None:
    if not has(found, member):
        library.insort(found.entries, member)


def add_all(found: Any, /, *others: Any) -> None:
    for members in others:
        for member in list(in_any_order(members)):
            add(found, member)


def discard_all(found: Any, members: Any, /) -> None:
    for member in list(in_any_order(members)):
        discard(found, member)


def _like(example: Any, members: Any) -> Any:
    return new_frozen_set(members) if isinstance(example, frozenset) else new_set(members)


def union(one: Any, other: Any, /) -> Any:
    return _like(one, library.chained(in_any_order(one), in_any_order(other)))


def intersection(one: Any, other: Any, /) -> Any:
    return _like(one, (x for x in in_any_order(other) if x in one))


def difference(one: Any, other: Any, /) -> Any:
    others = new_set(other)
    return _like(one, (x for x in in_any_order(one) if x not in others))


def symmetric_difference(one: Any, other: Any, /) -> Any:
    return union(difference(one, other), difference(new_set(other), one))


def is_subset(one: Any, other: Any, /) -> bool:
    return not difference(one, other)


def is_superset(one: Any, other: Any, /) -> bool:
    return all(x in one for x in in_any_order(other))


def are_disjoint(one: Any, other: Any, /) -> bool:
    return not any(x in one for x in in_any_order(other))


def compared(compare: Any, one: Any, other: Any) -> bool:
    """By `==`, `<=` and their kin."""
    is_within, is_around = is_subset(one, other), is_superset(one, other)
    if is_within or is_around:
        return compare(is_around, is_within)
    return compare(0, 1) and compare(1, 0)
