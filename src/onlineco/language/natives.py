"""Calls to code that is not walked, but run: a library's, and our own."""

import collections
import functools
import random
import types
from collections.abc import Iterator
from typing import Any

import numpy as np

from onlineco import ops
from onlineco.core.errors import OutsideRandomness, Uncompilable, UserError
from onlineco.core.user_code import is_ours, is_users
from onlineco.language import intrinsics, lists, packing
from onlineco.language.flat import Flat, instance_of, opened
from onlineco.language.machine import now
from onlineco.language.things import Generator, Lazy, Packed, PackedView, Record, RecordView, Spread
from onlineco.language.values import OneOf, Traced, is_constant, like
from onlineco.ops import Symbolic

_GENERATORS = random.Random, np.random.RandomState, np.random.Generator
_MAKE_GENERATORS = random.Random, np.random.RandomState, np.random.default_rng
_CHANGING = {
    "add", "append", "appendleft", "clear", "discard", "extend", "fill", "insert", "pop", "popitem",
    "popleft", "put", "remove", "reverse", "rotate", "setdefault", "sort", "subtract", "update",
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
    is_in_language = module.startswith("onlineco.language") and not hasattr(function, "__wrapped__")
    is_internal = is_in_language or module == lists.__name__
    if is_internal or getattr(owner, "_fields", None) or module == "_operator":
        return function(*arguments, **named)  # these take traced values as they are
    if hasattr(owner, "stream"):
        machine.counts["draws"] += 1
        arguments = _for_draw(function, arguments)
    elif is_ours(module) and not module.startswith("onlineco.ops"):
        return adopted(function(*map(_callable, arguments), **named))
    _check_harmless(function, owner, arguments, named)
    given = [exported(x) for x in arguments], {key: exported(x) for key, x in named.items()}
    lengths = [list(x) for x in given[0] if isinstance(x, list)]
    try:
        found = function(*given[0], **given[1])
    except Exception as error:
        if (
            is_ours(module)
            or (isinstance(error, UserError) and not isinstance(error, Uncompilable))
            or all(map(is_plain, (*arguments, *named.values())))
        ):
            raise
        name = getattr(function, "__name__", type(function).__name__)
        raise Uncompilable(
            f"`{name}` is given a value that differs between episodes, and does not compile; "
            "write it in plain Python, or read a table of its results"
        ) from None
    if any(
        len(a) != len(b) or any(x is not y for x, y in zip(a, b))
        for a, b in zip(lengths, (x for x in given[0] if isinstance(x, list)))
    ):
        raise Uncompilable("a library changes this list; do that in plain Python")
    machine.made.append(found)
    return adopted(found)


def _for_draw(function: Any, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    for argument in arguments:
        now().faults.settle(argument)
    is_categorical = getattr(function, "__name__", "") == "categorical" and len(arguments) == 1
    rows = arguments[0] if is_categorical else None
    if (
        isinstance(rows, OneOf)
        and all(map(is_constant, rows.values))
        and len(set(map(len, rows.values))) == 1
    ):
        return rows.values, rows.index  # a row of a table
    return arguments


def _check_harmless(function: Any, owner: Any, arguments: tuple[Any, ...], named: dict[str, Any]) -> None:
    machine, name = now(), getattr(function, "__name__", "")
    is_own = any(owner is x for x in machine.made)
    is_unseeded = any(function is x for x in _MAKE_GENERATORS) and all(
        x is None for x in (*arguments, *named.values())
    )
    if (
        is_unseeded
        or (isinstance(owner, _GENERATORS) and not is_own)
        or (name == "rvs" and "random_state" not in named)
    ):
        raise OutsideRandomness(
            f"`{name}` is randomness from outside `draw`; "
            "use `draw()`, `draw.chance(p)` or another of its methods"
        )
    is_container = isinstance(owner, list | dict | set | collections.deque | np.ndarray)
    is_advancing = isinstance(owner, _GENERATORS) or (function is next and isinstance(arguments[0], Iterator))
    is_alike_everywhere = machine.is_certain and all(map(is_plain, arguments))
    if (is_advancing or (is_container and name in _CHANGING)) and not is_alike_everywhere:
        raise Uncompilable(lists.HIDDEN_STATE)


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
            return iter(entries) if isinstance(value, Generator) else entries
        case Record() | RecordView():
            return instance_of(value.kind, {name: exported(x) for name, x in value.fields().items()})
        case OneOf() if intrinsics.is_sequence(value) or isinstance(value.values, np.ndarray):
            return list(map(exported, intrinsics.entries_of(value)))
        case OneOf() if intrinsics.is_one_number(value):
            return intrinsics.number(value)
        case OneOf():
            raise Uncompilable("a library is given one of several objects, which differs between episodes")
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
        return Record(dict, {key: adopted(x, (*site, key)) for key, x in value.items()}, site)
    entries = [adopted(x, (*site, k)) for k, x in enumerate(value)]
    if isinstance(value, list):
        return packing.new_list(entries, list, site)
    return value if all(a is b for a, b in zip(entries, value)) else like(value, entries)
