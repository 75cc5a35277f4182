"""A user's own code: finding it by its `_target_`, and telling whether it has changed."""

import ast
import dataclasses
import datetime
import functools
import hashlib
import importlib
import importlib.util
import inspect
import numbers
import sys
import sysconfig
import textwrap
import types
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from onlineco.core.errors import SettingError

_INSTALLED = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
# A problem's attributes that only name or describe things. Stored digests leave them out.
_LABELS = (
    "inputs", "non_negative", "time_inputs", "optional_inputs", "step_input",
    "distribution_keys", "fitted_keys", "picture_caption", "why_no_optimum",
)  # fmt: skip


def find_target(target: Any) -> Any:
    """`path/to/file.py:Name`, or `module.Name` for a module that is installed or in this folder."""
    if not isinstance(target, str) or not ({":", "."} & set(target)):
        raise SettingError(f"_target_ must be file.py:Class or module.Class, not {target!r}")
    source, _, name = target.rpartition(":" if ":" in target else ".")
    path = Path(source if source.endswith(".py") else source.replace(".", "/") + ".py")
    try:
        from_file = source.endswith(".py") or (not is_ours(source) and path.is_file())
        return getattr(_import_file(path.resolve()) if from_file else importlib.import_module(source), name)
    except Exception as error:
        raise SettingError(f"_target_: cannot load {target}: {type(error).__name__}: {error}") from error


def name_of(thing: Any) -> str:
    """Of a class or a function, without the folder of its file."""
    return f"{thing.__module__.rpartition('/')[2]}.{thing.__qualname__}"


def place_of(function: Any) -> str:
    """Its file and line, or nothing for one of ours."""
    code = getattr(function, "__code__", None)
    is_own = code and not is_ours(function.__module__ or "")
    return f"{Path(code.co_filename).name}, line {code.co_firstlineno}" if code and is_own else ""


def is_ours(module: str) -> bool:
    return module.partition(".")[0] == "onlineco"


def is_users(module: str | None, package: str) -> bool:
    """Whether it is no library's. The user's own `package` may be installed as one is."""
    if module is None or is_ours(module):
        return False
    file = getattr(sys.modules.get(module), "__file__", None)
    return (
        module.partition(".")[0] == package
        or module == "__main__"
        or not (file is None or file.startswith(_INSTALLED))
    )


def _import_file(path: Path) -> Any:
    name = str(path.with_suffix("").as_posix())  # unique, and no clash with a real module
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    sys.path.append(str(path.parent))  # for the helpers beside it
    try:
        # Not through Python's own cache, which misses an edit that keeps the size within one second.
        exec(compile(path.read_bytes(), path, "exec"), vars(module))
    finally:
        sys.path.remove(str(path.parent))
    return module


def names_in(function: Any) -> Iterator[str]:
    """The globals and the attributes that its code reads."""
    code = getattr(function, "__code__", function)
    if inspect.iscode(code):
        yield from code.co_names
        for constant in code.co_consts:
            yield from names_in(constant)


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
