"""Calls to code that is not walked, but run: a library's, and our own."""

import collections
import functools
import random
import types
from collections.abc import Iterator
from typing import Any

import numpy as np

from onlineco import ops
from onlineco.core.errors import OutsideRandomness, Uncompilable
from onlineco.core.user_code import is_ours, is_users
from onlineco.language import forms, intrinsics, loops, operators, packing
from onlineco.language.flat import Flat, fields_in, instance_of, opened
from onlineco.language.machine import HIDDEN_STATE, now
from onlineco.language.things import Generator, Lazy, NdArray, Packed, PackedView, Record, RecordView, Spread
from onlineco.language.values import OneOf, Traced, as_numpys, check_wide, is_constant, like
from onlineco.ops import Symbolic

_GENERATORS = random.Random | np.random.RandomState | np.random.Generator
_AS_GIVEN = ops.where, ops.minimum, ops.maximum, ops.fold, ops.real  # the others give NumPy's scalars
_MAKE_GENERATORS = random.Random, np.random.RandomState, np.random.default_rng
_CHANGING = {
    "add", "append", "appendleft", "clear", "discard", "extend", "fill", "insert", "pop", "popitem",
    "popleft", "put", "remove", "reverse", "rotate", "setdefault", "sort", "subtract", "update",
    "move_to_end", "difference_update", "intersection_update", "symmetric_difference_update", "resize",
}  # fmt: skip
_MOST_ADOPTED = 10_000  # entries; a longer result is taken for a table that nobody changes


def is_plain(value: Any, is_copied_whole: bool = False) -> bool:
    """Whether a library could be given a copy, and nobody could tell. NumPy copies inner lists too."""
    if isinstance(value, Spread):
        return all(is_plain(x, True) if is_copied_whole else is_constant(x) for x in value.entries)
    return is_constant(value) and not is_walked(value)


def is_walked(function: Any) -> bool:
    function = getattr(function, "__func__", function) if isinstance(function, types.MethodType) else function
    return isinstance(function, types.FunctionType) and is_users(function.__module__, now().package)


def call_native(function: Any, arguments: tuple[Any, ...], named: dict[str, Any]) -> Any:
    machine, owner = now(), getattr(function, "__self__", function)
    module = getattr(function, "__module__", None) or ""
    if is_draw := hasattr(owner, "stream"):
        machine.counts["draws"] += 1
        arguments = _for_draw(function, arguments)
    elif module.startswith("onlineco.language") and not hasattr(function, "is_compiled"):
        return function(*arguments, **named)  # these take traced values as they are
    elif hasattr(arguments[0] if module == "collections" and arguments else owner, "_fields"):
        found = function(*arguments, **named)
        return packing.new_dictionary(found) if isinstance(found, dict) else found
    elif is_ours(module) and not module.startswith("onlineco.ops"):
        machine.is_rough = True
        return adopted(function(*map(_callable, arguments), **named))
    given = [exported(x) for x in arguments], {key: exported(x) for key, x in named.items()}
    if is_draw or is_ours(module):
        for table in (x for x in given[0] if isinstance(x, np.ndarray) and not is_draw):
            check_wide(table)
        found = adopted(function(*given[0], **given[1]))
        return found if is_draw or function in _AS_GIVEN else as_numpys(found)
    return _call_library(function, owner, *given)


def _call_library(function: Any, owner: Any, arguments: list[Any], named: dict[str, Any]) -> Any:
    machine, given = now(), [owner, *arguments, *named.values()]
    _check_harmless(function, owner, arguments, named)
    if machine.faults.has_doubts and any(map(_is_traced, given)):
        name = getattr(function, "__name__", type(function).__name__)
        raise Uncompilable(
            f"`{name}` is given a value that differs between episodes, and does not compile; "
            "write it in plain Python, or read a table of its results"
        )
    copies = [(x, x.copy()) for x in given if isinstance(x, list | dict) or _is_new_array(x)]
    with np.errstate(all="ignore"):
        found = function(*arguments, **named)
    if not all(_is_unchanged(*pair) for pair in copies):
        raise Uncompilable("a library changes this list or array; do that in plain Python")
    if isinstance(found, _GENERATORS):
        machine.made[id(found)] = found, machine.site
    if isinstance(found, Iterator):
        return Generator(functools.partial(loops.unrolled, found))
    return adopted(found) if type(found) in (dict, list, tuple) else operators.made_anew(found, *given)


def _is_new_array(value: Any) -> bool:
    return isinstance(value, np.ndarray) and bool(now().made_anew(value))


def _is_unchanged(value: Any, copy: Any) -> bool:
    if isinstance(value, np.ndarray):
        return value.tobytes() == copy.tobytes()
    return len(value) == len(copy) and all(a is b for a, b in zip(value, copy))


def _is_traced(value: Any) -> bool:
    """Or whether it holds something that is."""
    if isinstance(value, tuple | list) and len(value) <= _MOST_ADOPTED:
        return any(map(_is_traced, value))
    if type(value) is dict and len(value) <= _MOST_ADOPTED:
        return any(map(_is_traced, value.values()))
    if is_users(type(value).__module__, now().package) and id(value) in now().made:
        return any(map(_is_traced, fields_in(value).values()))
    return not is_constant(value)


def _for_draw(function: Any, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    is_categorical = getattr(function, "__name__", "") == "categorical" and len(arguments) == 1
    rows = arguments[0] if is_categorical else None
    if (
        isinstance(rows, OneOf)
        and all(map(is_constant, rows.values))
        and len(set(map(len, rows.values))) == 1
    ):
        return rows.values, rows.index  # a row of a table
    return arguments


def _check_harmless(function: Any, owner: Any, arguments: list[Any], named: dict[str, Any]) -> None:
    machine, name = now(), getattr(function, "__name__", "")
    is_unseeded = any(function is x for x in _MAKE_GENERATORS) and all(
        x is None for x in (*arguments, *named.values())
    )
    if (
        is_unseeded
        or (isinstance(owner, _GENERATORS) and not machine.made_anew(owner))
        or (name == "rvs" and "random_state" not in named)
    ):
        raise OutsideRandomness(
            f"`{name}` is randomness from outside `draw`; "
            "use `draw()`, `draw.chance(p)` or another of its methods"
        )
    if isinstance(owner, list | dict | set | collections.deque | np.ndarray) and name in _CHANGING:
        machine.trace_changes_of(machine.made_anew(owner))
    if isinstance(owner, _GENERATORS | Iterator) and not machine.is_certain:
        raise Uncompilable(HIDDEN_STATE)


def _callable(value: Any) -> Any:
    return functools.wraps(value)(functools.partial(called_back, value)) if is_walked(value) else value


def called_back(function: Any, *arguments: Any, **named: Any) -> Any:
    return exported(
        now().call(function, *map(adopted, arguments), **{key: adopted(x) for key, x in named.items()})
    )


def exported(value: Any) -> Any:
    """As Python's own objects, around symbols."""
    match value:
        case tuple():
            return like(value, list(map(exported, value)))
        case Spread() | Packed() | PackedView() | Lazy() | Generator():
            entries = list(map(exported, intrinsics.entries_of(value)))
            return tuple(entries) if forms.is_tuple(packing.kind_of(value)) else entries
        case NdArray() if len(value.shape) == 1:
            return packing.as_array(value)
        case Record() | RecordView() if not intrinsics.is_keyed(value):
            found = instance_of(value.kind, {name: exported(x) for name, x in value.fields().items()})
            now().made[id(found)] = found, ()
            return found
        case OneOf() if intrinsics.is_sequence(value) or isinstance(value.values, np.ndarray):
            return list(map(exported, intrinsics.entries_of(value)))
        case OneOf() if intrinsics.is_one_number(value):
            return intrinsics.number(value)
    return _callable(value)


def adopted(value: Any, site: Any = None) -> Any:
    """What a library has given, as a value that traced code may change."""
    site = site or now().site
    if isinstance(value, Flat):
        return opened(value, site)
    if isinstance(value, Traced | Symbolic | ops.Array) or not isinstance(value, tuple | list | dict):
        return value
    if len(value) > _MOST_ADOPTED or (type(value) not in (list, dict) and not isinstance(value, tuple)):
        return value
    if isinstance(value, dict):
        return packing.new_dictionary({key: adopted(x, (*site, key)) for key, x in value.items()}, site)
    entries = [adopted(x, (*site, k)) for k, x in enumerate(value)]
    if isinstance(value, list):
        return packing.new_list(entries, list, site)
    return value if all(a is b for a, b in zip(entries, value)) else like(value, entries)
