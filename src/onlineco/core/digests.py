"""Tells whether a user's code has changed."""

import ast
import dataclasses
import datetime
import functools
import hashlib
import inspect
import numbers
import textwrap
import types
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from onlineco.core.targets import is_ours, is_users, names_in

# A problem's attributes that only name or describe things. Stored digests leave them out.
_LABELS = (
    "inputs", "non_negative", "time_inputs", "optional_inputs", "step_input",
    "distribution_keys", "fitted_keys", "picture_caption", "why_no_optimum",
)  # fmt: skip


def code_digest(thing: Any) -> str | None:
    """Of a class or a function, and the user's helpers and constants that it names. None for one of ours.

    Comments, docstrings, layout and the rest of its file do not count.
    """
    if is_ours(thing.__module__):
        return None
    return _digest(
        x for x in _parts(thing, {}, thing.__module__.partition(".")[0]) if not isinstance(x, _Table)
    )


def tables_digest(thing: Any) -> str | None:
    """Of the libraries' objects among those constants. Stored digests of code leave them out."""
    parts = () if is_ours(thing.__module__) else _parts(thing, {}, thing.__module__.partition(".")[0])
    tables = [x for x in parts if isinstance(x, _Table)]
    return _digest(tables) if tables else None


class _Table(str):
    pass


def _digest(parts: Iterable[str]) -> str:
    return hashlib.sha256("\n".join(parts).encode()).hexdigest()[:16]


def _contents(thing: Any) -> Any:
    """What a library's object holds: a frame, a mapping, a queue, a number or a SciPy distribution."""
    if hasattr(thing, "toarray"):
        thing = thing.toarray()
    if hasattr(thing, "__array__"):
        return np.asarray(thing).tolist(), [list(x) for x in getattr(thing, "axes", ())]
    if isinstance(thing, Collection):
        return list(thing.items() if isinstance(thing, Mapping) else thing)
    if isinstance(thing, numbers.Number | datetime.date | datetime.timedelta):
        return repr(thing)
    return (thing.dist.name, thing.args, thing.kwds) if hasattr(thing, "kwds") else None


def _parts(thing: Any, seen: dict[int, Any], package: str) -> Iterator[str]:
    def within(*others: Any) -> Iterator[str]:
        for other in others:
            yield from _parts(other, seen, package)

    if isinstance(thing, str | bytes | int | float | range | np.generic | None):
        yield repr(thing)
    elif id(thing) not in seen:
        seen[id(thing)] = thing
        if isinstance(thing, np.ndarray):
            yield (
                f"{thing.shape}{hashlib.sha256(thing.tobytes()).hexdigest()}" if thing.dtype != object else ""
            )
        elif isinstance(thing, dict):
            yield from within(*thing.items())
        elif isinstance(thing, tuple | list):
            yield from within(*thing)
        elif isinstance(thing, set | frozenset):
            yield from within(*sorted(thing, key=repr))
        elif isinstance(
            thing, property | functools.cached_property | functools.partial | staticmethod | classmethod
        ):
            yield from within(
                *(getattr(thing, name, None) for name in ("fget", "func", "__func__", "args", "keywords"))
            )
        elif isinstance(thing, type):
            for base in (base for base in thing.__mro__ if is_users(base.__module__, package)):
                yield from within(*_written(base))
        elif isinstance(function := inspect.unwrap(thing) if callable(thing) else None, types.FunctionType):
            if is_users(function.__module__, package):
                yield _text(function)
                names = sorted(set(names_in(function)))
                found = [function.__globals__[name] for name in names if name in function.__globals__]
                modules = [
                    x for x in found if isinstance(x, types.ModuleType) and is_users(x.__name__, package)
                ]
                found += [vars(module)[name] for module in modules for name in names if name in vars(module)]
                cells = [cell.cell_contents for cell in function.__closure__ or ()]
                yield from within(*found, *cells, function.__defaults__, function.__kwdefaults__)
        elif not isinstance(thing, types.ModuleType) and is_users(type(thing).__module__, package):
            yield from within(type(thing), getattr(thing, "__dict__", None))
        elif not isinstance(thing, types.ModuleType) and (contents := _contents(thing)) is not None:
            yield from map(_Table, _parts(contents, {}, package))


def _written(kind: type) -> Iterator[tuple[str, Any]]:
    """What its author wrote into a class. A field's default is a setting rather than code."""
    special = ["__post_init__", "__call__"]
    if not dataclasses.is_dataclass(kind):
        special.append("__init__")
    fields = getattr(kind, "__dataclass_fields__", ())
    for name, value in sorted(vars(kind).items()):
        is_inherited = is_ours(getattr(getattr(value, "fget", value), "__module__", None) or "")
        is_setting = name in _LABELS or (name in fields and not isinstance(value, type))
        if name in special or not (name.startswith("__") or is_setting or is_inherited):
            yield name, value


def _text(function: types.FunctionType) -> str:
    try:
        tree = ast.parse(textwrap.dedent(inspect.getsource(function)))
    except (OSError, SyntaxError):  # typed at a prompt, or a lambda within a longer statement
        code = function.__code__
        return repr(
            (code.co_code, code.co_names, [x for x in code.co_consts if not isinstance(x, types.CodeType)])
        )
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef) and ast.get_docstring(node) is not None:
            node.body = node.body[1:]
    return ast.unparse(tree)
