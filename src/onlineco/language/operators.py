"""Python's operators, on any traced values."""

import collections
import dataclasses
import functools
import operator
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from onlineco import ops
from onlineco.core.errors import Uncompilable
from onlineco.language import (
    arithmetic,
    array_functions,
    arrays,
    forms,
    intrinsics,
    keyed,
    library,
    lists,
    loops,
    packing,
)
from onlineco.language.intrinsics import (
    as_numbers,
    is_array,
    is_dictionary,
    is_keyed,
    is_sequence,
    is_set,
    over,
    truth,
)
from onlineco.language.machine import HIDDEN_STATE, now, whole_of
from onlineco.language.things import Lazy, Record, RecordView, Spread, View
from onlineco.language.values import (
    Marker,
    OneOf,
    alternatives,
    are_constant,
    as_numpys,
    as_pythons,
    both,
    chosen,
    either,
    is_constant,
    is_number,
    is_numpys,
    negated,
    one_of,
)
from onlineco.ops import Lanes, Symbolic

_REFLECTED = {"lt": "gt", "gt": "lt", "le": "ge", "ge": "le", "eq": "eq", "ne": "ne"}
_OF_SETS = {
    "or": keyed.union,
    "and": keyed.intersection,
    "sub": keyed.difference,
    "xor": keyed.symmetric_difference,
}
_MOST_DENSE = 10**6  # entries of the table in which a dictionary's keys are looked up


def _distributed(function: Callable[[Any, Any], Any], a: Any, b: Any) -> Any:
    def inner(x: Any) -> Any:
        return (over if is_constant(x) else now().split)(b, lambda y: function(x, y))

    return (over if is_constant(b) else now().split)(a, inner)


def binary(operation: Any, a: Any, b: Any) -> Any:
    """`operation` is from the module `operator`, and may be a comparison."""
    name = operation.__name__.strip("_")
    if is_number(a) and is_number(b):
        return arithmetic.computed(operation, a, b)
    if is_constant((a, b)) and not isinstance(a, list) and not isinstance(b, list):
        with np.errstate(all="ignore"):
            return made_anew(operation(a, b), a, b)
    if isinstance(a, ops.Array) or isinstance(b, ops.Array):
        a, b = as_numbers(a), as_numbers(b)
        if name != "matmul":
            whole = a if isinstance(a, ops.Array) else b
            return whole.each(lambda x, y: arithmetic.computed(operation, as_numpys(x), y), a, b)
    if name == "matmul" and not isinstance(a, Record | RecordView):
        return array_functions.dot(a, b)
    if (
        is_array(a)
        or is_array(b)
        or (is_numpys(a) and is_sequence(b))
        or (is_sequence(a) and is_numpys(b) and name != "mul")
    ):
        return arrays.computed(operation, a, b)
    if is_set(a) and is_set(b) and name in (*_OF_SETS, *_REFLECTED):
        return now().call(_OF_SETS.get(name) or functools.partial(keyed.compared, operation), a, b)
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
        return packing.new_dictionary(packing.fields_of(a) | packing.fields_of(b))
    if any(isinstance(x, Lazy) or is_keyed(x) for x in (a, b)):
        raise Uncompilable(f"`{name}` does not compile for a range, a view or this dictionary; use lists")
    return _by_methods(operation, name, a, b)


def unary(operation: Any, value: Any) -> Any:
    if is_constant(value):
        return made_anew(operation(value), value)
    if is_array(value):
        return array_functions.unary(operation, value)
    if isinstance(value, ops.Array):
        return value.each(lambda x: arithmetic.unary(operation, as_numpys(x)), value)
    if isinstance(value, OneOf):
        return over(value, functools.partial(unary, operation))
    if isinstance(value, Record | RecordView):
        return now().call(getattr(value.kind, f"__{operation.__name__}__"), value)
    return arithmetic.unary(operation, value)


def in_place(operation: Any, old: Any, change: Any) -> Any:
    """The new value of `old += change`, which may be `old` itself."""
    name, machine = operation.__name__.strip("_"), now()
    if isinstance(old, OneOf) and not (is_sequence(old) or is_array(old)) and not are_constant(old.values):
        return machine.split(old, lambda each: in_place(operation, each, change))
    if is_array(old):
        arrays.change(old, operation, change)
    elif is_sequence(old) and not forms.is_tuple(intrinsics.class_of(old)) and name in ("add", "mul"):
        if name == "mul":
            machine.fail_if(change < 1, "ValueError: `*=` compiles for a count above 0")
        machine.call(library.extend, old, change if name == "add" else binary(operation, old, change - 1))
    elif issubclass(kind := intrinsics.class_of(alternatives(old)[0][0]), dict) and name == "or":
        machine.call(library.update, old, change)
    elif kind is set:
        if not is_keyed(old):
            machine.trace_changes_of(machine.made_anew(old))
        found = binary(operation, old, change).fields()["entries"]
        machine.call(library.assign_slice, old.fields()["entries"], None, None, None, found)
    elif method := getattr(kind, f"__i{name}__", None):
        if is_constant(old):
            raise Uncompilable(HIDDEN_STATE)
        return machine.call(method, old, change)
    else:
        return binary(operation, old, change)
    return old


def made_anew(value: Any, *sources: Any) -> Any:
    """What Python has made from constants. It stays one, unless traced code is known to change it."""
    machine, whole = now(), whole_of(value)
    if not isinstance(value, np.ndarray | set | dict) or any(whole is whole_of(x) for x in sources):
        return value
    if machine.site in machine.lessons.changing:
        return array_functions.array(value) if isinstance(value, np.ndarray) else packing.keyed(value)
    machine.made.setdefault(id(whole), (whole, machine.site))
    return value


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
    if name == "ne" and not any(hasattr(kind.__ne__, "__code__") for kind in kinds):
        return negated(truth(_by_methods(operator.eq, "eq", a, b)))
    if name == "eq" and kinds == (dict, dict):
        one, other = packing.fields_of(a), packing.fields_of(b)
        return one.keys() == other.keys() and binary(
            operation, tuple(one.values()), tuple(map(other.get, one))
        )
    for kind, own, x, y in ((kinds[0], name, a, b), (kinds[1], _REFLECTED.get(name, f"r{name}"), b, a)):
        code = getattr(method := getattr(kind, f"__{own}__", None), "__code__", None)
        if code and not (dataclasses.is_dataclass(kind) and code.co_filename == "<string>"):
            found = now().call(method, x, y)
            if any(each is NotImplemented for each in alternatives(found)[0]):
                raise Uncompilable("NotImplemented does not compile; give the method what it can take")
            return found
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
        if not (is_number(a) and is_number(b)) or is_numpys(a) or is_numpys(b):
            return False
        are_flags = packing.rank_of(a) == packing.rank_of(b) == forms.Rank.FLAG
        now().faults.doubt(not are_flags and a == b, "`is` does not compile for numbers; use `==`")
        return a == b
    if isinstance(a, View) and isinstance(b, View) and a is not b:
        a.check_in_place(), b.check_in_place()  # type: ignore[func-returns-value]
        return a.place.columns[:1] == b.place.columns[:1] and a.place.index == b.place.index
    return a is b


def contains(container: Any, wanted: Any) -> Lanes:
    if is_constant(container) and (is_constant(wanted) or isinstance(wanted, OneOf)):
        return over(wanted, lambda x: x in container if is_constant(x) else contains(container, x))
    if isinstance(container, OneOf) and not (is_sequence(container) or is_array(container)):
        return now().split(container, lambda each: contains(each, wanted))
    if is_array(container):
        return as_pythons(array_functions.any_of(binary(operator.eq, container, wanted)))
    if is_keyed(container):
        return now().call(keyed.has, container, wanted)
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
        return _place_among(sorted(container, key=repr), wanted) >= 0
    if isinstance(container, str):
        raise TypeError("a number is looked for in a text")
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
    if isinstance(container, collections.defaultdict) and now().made_anew(container):
        loops.let_keys_change(container)
    if is_constant((container, key)) and not (isinstance(container, list) and isinstance(key, slice)):
        return made_anew(container[key], container) if isinstance(container, np.ndarray) else container[key]
    if isinstance(container, ops.Array):
        return as_numpys(container[key])
    if is_array(container):
        return _item_of_array(container, key)
    is_table = isinstance(container, OneOf) and are_constant(container.values)
    if is_table and is_constant(key) and not isinstance(key, slice):
        return over(container, lambda each: each[key])
    if isinstance(container, OneOf) and not is_sequence(container):
        return _item_of_several(container, key)
    if is_keyed(container):
        return now().call(keyed.value_for, container, key)
    if is_dictionary(container) or isinstance(container, Mapping):
        return _value_for(container, key)
    if isinstance(container, Record | RecordView):
        return now().call(container.kind.__getitem__, container, key)
    if not isinstance(container, (*intrinsics.SEQUENCES, OneOf, Lazy, range, str)):
        raise Uncompilable(
            f"a {type(container).__name__} cannot be read at a place that varies; use an array"
        )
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


def _item_of_array(array: Any, key: Any) -> Any:
    """A row of a table stays known as one, so that a draw can use what it has prepared for the table."""
    keys = key if isinstance(key, tuple) else (key,)
    is_table = isinstance(alternatives(array)[0] if isinstance(array, OneOf) else array, np.ndarray)
    if not (is_table and all(is_number(x) and packing.rank_of(x) > forms.Rank.FLAG for x in keys)):
        return arrays.item(array, key)
    for each in keys:
        array = packing.at(array, intrinsics.place_in(array, each))
    return array


def set_item(container: Any, key: Any, value: Any) -> None:
    if is_array(container):
        arrays.set_item(container, key, value)
    elif isinstance(container, OneOf):
        now().split(container, lambda each: set_item(each, key, value))
    elif is_keyed(container):
        now().call(keyed.set_value, container, key, value)
    elif is_dictionary(container):
        _set_value(container, key, value)
    elif isinstance(container, Record | RecordView):
        now().call(container.kind.__setitem__, container, key, value)
    elif not is_sequence(container):
        now().trace_changes_of(now().made_anew(container))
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
        if not fields or not getattr(dictionary, "has_one_order", True):
            loops.let_keys_change(dictionary)
        now().refuse_if(
            place < 0, "a dictionary that starts with keys cannot gain one that varies; start it empty"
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
    if is_keyed(container):
        now().call(keyed.remove, container, key)
    elif is_dictionary(container) or isinstance(container, dict):
        loops.let_keys_change(container)
    elif not is_sequence(container):
        raise Uncompilable("`del` compiles for lists and dictionaries alone; set the value to None")
    elif isinstance(key, slice):
        now().call(library.delete_slice, container, key.start, key.stop, key.step)
    else:
        now().call(library.pop, container, key)
