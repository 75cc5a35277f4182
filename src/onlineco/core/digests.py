"""A digest of a user's code and of all that it refers to. It is the same on every version of Python."""

import ast
import dataclasses
import enum
import hashlib
import inspect
import random
import types
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from onlineco.core.user_code import definition_of, is_ours, is_users, names_in

_NO_MEANING = ("ctx", "annotation", "returns", "type_comment", "kind")  # of a syntax tree's fields
_CHANGING = random.Random | np.random.RandomState | np.random.Generator


def digest(parts: Iterable[Any]) -> str:
    return hashlib.sha256("\n".join(map(str, parts)).encode()).hexdigest()[:16]


def code_digest(thing: Any) -> str | None:
    """Of a class, a function or a method. None for one of ours.

    Comments, docstrings, layout and the rest of its file do not count.
    """
    return (
        None if is_ours(thing.__module__) else digest(_Walk(thing.__module__.partition(".")[0]).parts(thing))
    )


class _Walk:
    def __init__(self, package: str) -> None:
        self.package, self.seen = package, dict[int, Any]()

    def parts(self, thing: Any) -> Iterator[str]:
        if isinstance(thing, str | bytes | int | float | range | np.generic | None):
            yield repr(thing.item() if isinstance(thing, np.generic) else thing)
        elif isinstance(thing, tuple) or id(thing) not in self.seen:
            self.seen[id(thing)] = thing
            yield f"{type(thing).__name__}("
            for inner in self._within(thing):
                yield from self.parts(inner)
            yield ")"

    def _within(self, thing: Any) -> Iterable[Any]:
        match thing:
            case np.ndarray():
                is_flat = thing.dtype != object
                return thing.shape, hashlib.sha256(thing.tobytes()).hexdigest() if is_flat else thing.tolist()
            case tuple() | list():
                return [*thing, type(thing)] if hasattr(thing, "_fields") else thing
            case set() | frozenset():
                return sorted(thing, key=repr)
            case dict() if type(thing) is dict:
                return thing.items()
            case enum.Enum():
                return thing.name, thing.value
            case types.MethodType():
                own = (
                    inspect.getattr_static(type(thing.__self__), x, None)
                    for x in sorted(set(names_in(thing)))
                )
                return thing.__func__, *own
            case type() | types.FunctionType() if is_users(thing.__module__, self.package):
                return self._of_class(thing) if isinstance(thing, type) else self._of_function(thing)
            case (
                type() | types.FunctionType() | types.BuiltinFunctionType() | types.ModuleType() | np.ufunc()
            ):
                return thing.__name__, getattr(thing, "__wrapped__", None)
        if isinstance(thing, _CHANGING) or (hasattr(thing, "__get__") and not hasattr(thing, "keywords")):
            return [getattr(thing, name, None) for name in ("__wrapped__", "fget", "fset", "func")]
        try:  # which is all that it takes to make the thing again
            return [list(x) if isinstance(x, Iterator) else x for x in thing.__reduce_ex__(2)]
        except TypeError:
            return ()

    def _of_class(self, kind: type) -> Iterator[Any]:
        """A problem's fields are settings rather than code."""
        fields = dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ()
        is_a_problem = hasattr(kind, "_rests_on")
        yield from kind.__bases__
        yield from ((x.name, x.default, x.default_factory) for x in fields if not is_a_problem)
        yield from kind if issubclass(kind, enum.Enum) else [getattr(kind, "_fields", None)]
        for name, value in sorted(vars(kind).items()):
            if name not in [x.name for x in fields] and self._is_written(kind, name, value):
                yield name, value

    def _is_written(self, kind: type, name: str, value: Any) -> bool:
        """By its author, and not by Python, `dataclass`, `NamedTuple` or `Enum`."""
        inner = inspect.unwrap(getattr(value, "fget", None) or getattr(value, "func", value))
        if inspect.isfunction(inner):
            return is_users(inner.__module__, self.package) and inner.__code__.co_filename != "<string>"
        is_special = name.startswith("_") and name.endswith(("_", "_abc_impl"))
        return not (is_special or hasattr(value, "__get__") or issubclass(kind, enum.Enum))

    def _of_function(self, function: types.FunctionType) -> Iterator[Any]:
        code, names = function.__code__, sorted(set(names_in(function)))
        tree = definition_of(code, code.co_filename)
        yield (
            _syntax(tree)
            if tree
            else (code.co_code, names, [x for x in code.co_consts if not inspect.iscode(x)])
        )
        found = [function.__globals__[name] for name in names if name in function.__globals__]
        for module in [x for x in found if inspect.ismodule(x) and is_users(x.__name__, self.package)]:
            found += [vars(module)[name] for name in names if name in vars(module)]
        yield from (*found, *(cell.cell_contents for cell in function.__closure__ or ()))
        yield function.__defaults__, function.__kwdefaults__


def _syntax(node: Any) -> Any:
    """As nested tuples, without what differs between versions."""
    if isinstance(node, list):
        is_text = (isinstance(x, ast.Expr) and isinstance(x.value, ast.Constant) for x in node)
        return tuple(_syntax(x) for x, is_so in zip(node, is_text) if not is_so)
    if not isinstance(node, ast.AST):
        return repr(node)
    fields = (
        (name, x) for name, x in ast.iter_fields(node) if name not in _NO_MEANING and x not in ([], None)
    )
    return type(node).__name__, *((name, _syntax(x)) for name, x in fields)
