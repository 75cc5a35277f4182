"""Python's operators, on any traced values."""

import dataclasses
import operator
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from onlineco import ops
from onlineco.core.errors import Uncompilable
from onlineco.language import forms, intrinsics, library, lists, packing, vectors
from onlineco.language.intrinsics import as_numbers, is_dictionary, is_sequence, over, truth
from onlineco.language.machine import now
from onlineco.language.things import Record, RecordView, Spread, View
from onlineco.language.values import (
    Marker,
    OneOf,
    are_constant,
    both,
    chosen,
    either,
    is_constant,
    is_number,
    negated,
    one_of,
)
from onlineco.ops import Lanes, Symbolic

_REFLECTED = {"lt": "gt", "gt": "lt", "le": "ge", "ge": "le", "eq": "eq", "ne": "ne"}
_MOST_DENSE = 10**6  # entries of the table in which a dictionary's keys are looked up


def _is_array(value: Any) -> bool:
    return isinstance(value.values if isinstance(value, OneOf) else value, ops.Array | np.ndarray)


def _distributed(function: Callable[[Any, Any], Any], a: Any, b: Any) -> Any:
    def inner(x: Any) -> Any:
        return (over if is_constant(x) else now().split)(b, lambda y: function(x, y))

    return (over if is_constant(b) else now().split)(a, inner)


def binary(operation: Any, a: Any, b: Any) -> Any:
    """`operation` is from the module `operator`, and may be a comparison."""
    name = operation.__name__.strip("_")
    if (is_number(a) and is_number(b)) or (
        is_constant((a, b)) and not isinstance(a, list) and not isinstance(b, list)
    ):
        return operation(a, b)
    if _is_array(a) or _is_array(b):
        return now().call(vectors.dot, a, b) if name == "matmul" else operation(as_numbers(a), as_numbers(b))
    if is_sequence(a) and is_sequence(b) and name == "add":
        if isinstance(a, tuple | Spread | list) and isinstance(b, tuple | Spread | list):
            _check_same_kind(a, b)
            return lists.as_kind(packing.new_list(intrinsics.entries_of(a) + intrinsics.entries_of(b)), a)
        return now().call(library.joined, a, b)
    if name == "mul" and is_sequence(a) != is_sequence(b):
        entries, times = (a, b) if is_sequence(a) else (b, a)
        if isinstance(entries, tuple | Spread | list) and is_constant(times):
            return lists.as_kind(packing.new_list(intrinsics.entries_of(entries) * times), entries)
        return now().call(library.repeated, entries, times)
    if isinstance(a, OneOf) or isinstance(b, OneOf):
        return _distributed(lambda x, y: binary(operation, x, y), a, b)
    if is_sequence(a) and is_sequence(b) and name in _REFLECTED:
        return _sequences_compared(operation, a, b)
    if name == "or" and all(is_dictionary(x) or isinstance(x, dict) for x in (a, b)):
        return Record(dict, packing.fields_of(a) | packing.fields_of(b))
    return _by_methods(operation, name, a, b)


def _check_same_kind(a: Any, b: Any) -> None:
    if intrinsics.class_of(b) is not list and intrinsics.class_of(a) is list:
        raise TypeError("a list and a tuple cannot be joined")


def _sequences_compared(operation: Any, a: Any, b: Any) -> Lanes:
    if forms.is_tuple(packing.kind_of(a)) != forms.is_tuple(packing.kind_of(b)):
        return operation([], ())
    if operation in (operator.eq, operator.ne):
        are_equal = now().call(library.are_equal, a, b)
        return are_equal if operation is operator.eq else negated(are_equal)
    return now().call(library.are_in_order, operation, a, b)


def _by_methods(operation: Any, name: str, a: Any, b: Any) -> Any:
    kinds = intrinsics.class_of(a), intrinsics.class_of(b)
    if name == "ne":
        return negated(truth(_by_methods(operator.eq, "eq", a, b)))
    if name == "eq" and kinds == (dict, dict):
        one, other = packing.fields_of(a), packing.fields_of(b)
        return one.keys() == other.keys() and binary(
            operation, tuple(one.values()), tuple(map(other.get, one))
        )
    for kind, own, x, y in ((kinds[0], name, a, b), (kinds[1], _REFLECTED.get(name, f"r{name}"), b, a)):
        code = getattr(method := getattr(kind, f"__{own}__", None), "__code__", None)
        if code and not (dataclasses.is_dataclass(kind) and code.co_filename == "<string>"):
            return now().call(method, x, y)
        if code and kinds[0] is kinds[1]:  # as `dataclass` has written it
            names = [field.name for field in dataclasses.fields(kind) if field.compare]
            return binary(operation, *(tuple(packing.fields_of(z)[key] for key in names) for z in (a, b)))
    if name == "eq":
        return identical(a, b)
    raise TypeError(f"`{name}` is not defined for {kinds[0].__name__} and {kinds[1].__name__}")


def identical(a: Any, b: Any) -> Lanes:
    if isinstance(a, OneOf) or isinstance(b, OneOf):
        return _distributed(identical, a, b)
    if isinstance(a, Symbolic) or isinstance(b, Symbolic):
        return is_number(a) and is_number(b) and packing.rank_of(a) == packing.rank_of(b) and a == b
    if isinstance(a, View) and isinstance(b, View) and a is not b:
        a.check_in_place(), b.check_in_place()  # type: ignore[func-returns-value]
        return a.place.columns[:1] == b.place.columns[:1] and a.place.index == b.place.index
    return a is b


def contains(container: Any, wanted: Any) -> Lanes:
    if is_constant(container) and (is_constant(wanted) or isinstance(wanted, OneOf)):
        return over(wanted, lambda x: x in container if is_constant(x) else contains(container, x))
    if isinstance(container, OneOf) and not (is_sequence(container) or _is_array(container)):
        return now().split(container, lambda each: contains(each, wanted))
    if is_dictionary(container):
        found: Lanes = False
        for key in container.fields():
            found = either(found, both(intrinsics.has_key(container, key), binary(operator.eq, key, wanted)))
        return found
    if isinstance(container, Record | RecordView):
        return truth(now().call(container.kind.__contains__, container, wanted))
    if isinstance(container, range) and is_number(wanted) and container:
        low, high = sorted((container[0], container[-1]))
        return (wanted >= low) & (wanted <= high) & ((wanted - low) % container.step == 0)
    if isinstance(container, Mapping | set | frozenset):
        return _place_among(list(container), wanted) >= 0
    return now().call(library.contains, container, wanted)


def _place_among(keys: list[Any], wanted: Any) -> Lanes:
    """−1 if it is none of those constants."""
    parts = wanted if isinstance(wanted, tuple) else (wanted,)
    rows = [key if isinstance(key, tuple) else (key,) for key in keys]
    are_whole = all(is_number(x) and intrinsics.is_whole(x) for row in (parts, *rows) for x in row)
    if len(keys) > packing.FEW and are_whole and {len(row) for row in rows} == {len(parts)}:
        lows, sizes = np.min(rows, axis=0), np.ptp(rows, axis=0) + 1
        if sizes.prod(dtype=float) <= _MOST_DENSE:
            table, index, is_within = np.full(sizes, -1), 0, True
            table[tuple((rows - lows).T)] = range(len(keys))
            for x, low, size in zip(parts, lows.tolist(), sizes.tolist()):
                index, is_within = index * size + (x - low), both(is_within, (x >= low) & (x < low + size))
            return ops.where(is_within, ops.lookup(table.ravel(), index), -1)
    found = -1
    for place, key in enumerate(keys):
        found = chosen(binary(operator.eq, key, wanted), place, found)
    return found


def item(container: Any, key: Any) -> Any:
    if is_constant((container, key)) and not (isinstance(container, list) and isinstance(key, slice)):
        return container[key]
    if isinstance(container, ops.Array):
        return container[key]
    is_table = isinstance(container, OneOf) and not _is_array(container) and are_constant(container.values)
    if is_table and is_constant(key) and not isinstance(key, slice):
        return over(container, lambda each: each[key])
    if isinstance(container, OneOf) and not (is_sequence(container) or _is_array(container)):
        return _item_of_several(container, key)
    if is_dictionary(container) or isinstance(container, Mapping):
        return _value_for(container, key)
    if isinstance(container, Record | RecordView):
        return now().call(container.kind.__getitem__, container, key)
    if _is_array(container) and isinstance(key, tuple | slice):
        return _entries_of_array(container, key if isinstance(key, tuple) else (key,))
    if not isinstance(key, slice):
        return packing.at(container, intrinsics.place_in(container, key))
    if isinstance(container, tuple | list | Spread) and is_constant(key):
        return lists.as_kind(packing.new_list(intrinsics.entries_of(container)[key]), container)
    return now().call(library.sliced, container, key.start, key.stop, key.step)


def _item_of_several(container: OneOf, key: Any) -> Any:
    if is_number(key) and all(isinstance(x, dict) for x in container.values):
        pairs = {(k, own): x for k, each in enumerate(container.values) for own, x in each.items()}
        return _value_for(pairs, (container.index, key))
    return now().split(container, lambda each: item(each, key))


def _value_for(dictionary: Any, key: Any) -> Any:
    fields = dictionary if isinstance(dictionary, Mapping) else dictionary.fields()
    if is_constant(key):
        found = fields[key]
    elif isinstance(key, OneOf):
        return over(key, lambda each: _value_for(dictionary, each))
    else:
        place = _place_among(list(fields), key)
        now().fail_if(place < 0, "KeyError: the dictionary does not have that key")
        found = one_of(list(fields.values()), place)
    found, is_absent = intrinsics.without(found, lambda x: x is Marker.UNSET)
    now().fail_if(is_absent, "KeyError: the dictionary does not have that key")
    return found


def _entries_of_array(array: Any, keys: tuple[Any, ...]) -> Any:
    if isinstance(array, OneOf):
        array, keys = array.values, (array.index, *keys)
    if any(isinstance(key, slice) and not is_constant(key) for key in keys):
        if len(keys) > 1:
            return item(_entries_of_array(array, keys[:-1]), keys[-1])
        return now().call(library.sliced, array, keys[0].start, keys[0].stop, keys[0].step)
    axes = [key for key in keys if not is_constant(key) or isinstance(key, slice)]
    varying = [axis for axis, key in enumerate(axes) if not isinstance(key, slice)]
    found = array[tuple(key if is_constant(key) else slice(None) for key in keys)]
    found = np.moveaxis(found, varying, range(len(varying)))
    for axis in varying:
        found = item(found, axes[axis])
    return found


def set_item(container: Any, key: Any, value: Any) -> None:
    if isinstance(container, OneOf):
        now().split(container, lambda each: set_item(each, key, value))
    elif is_dictionary(container):
        _set_value(container, key, value)
    elif isinstance(container, Record | RecordView):
        now().call(container.kind.__setitem__, container, key, value)
    elif isinstance(container, ops.Array | np.ndarray):
        raise Uncompilable("compiled code cannot change an array in place; use a list")
    elif not is_sequence(container):
        raise Uncompilable(lists.HIDDEN_STATE)
    elif isinstance(key, slice):
        now().call(library.assign_slice, container, key.start, key.stop, key.step, value)
    else:
        lists.put(container, intrinsics.place_in(container, key), value)


def _set_value(dictionary: Any, key: Any, value: Any) -> None:
    if is_constant(key):
        set_field(dictionary, key, value)
    elif isinstance(key, OneOf):
        now().split(key, lambda each: _set_value(dictionary, each, value))
    else:
        fields = dictionary.fields()
        place = _place_among(list(fields), key)
        now().refuse_if(
            place < 0, "a dictionary cannot gain a key that varies; give it all its keys from the start"
        )
        for number, (name, old) in enumerate(fields.items()):
            set_field(dictionary, name, chosen(place == number, value, old))


def set_field(record: Any, name: Any, value: Any) -> None:
    if isinstance(record, Record):
        record.set(name, value)
        return
    if name not in record.form.names:
        raise Uncompilable(f"an entry of a list cannot gain `{name}`; give it that when it is made")
    record.before_change()
    number, places = record.form.names.index(name), list(packing.places_of(record.form.parts, record.place))
    if forms.can_change(record.form.parts[number]):
        record.place.root.mark(lambda view: view.place.depth > record.place.depth, "in place")
    packing.write_value(record.form.parts[number], places[number], value)
    record.seen.write(name, packing.viewed(record.form.parts[number], places[number]))


def delete_item(container: Any, key: Any) -> None:
    if not is_sequence(container):
        raise Uncompilable("`del` compiles for the entries of a list alone; set the value to None")
    if isinstance(key, slice):
        now().call(library.delete_slice, container, key.start, key.stop, key.step)
    else:
        now().call(library.pop, container, key)
