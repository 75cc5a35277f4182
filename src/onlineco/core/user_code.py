"""A user's own code: finding it by its `_target_`, telling it from a library's, and reading its source."""

import ast
import functools
import importlib
import importlib.util
import inspect
import itertools
import linecache
import re
import sys
import sysconfig
import traceback
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from onlineco.core.errors import SettingError, UserError

Definition = ast.FunctionDef | ast.Lambda

_STANDARD = sysconfig.get_path("stdlib")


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


def blame(error: Exception, otherwise: str) -> str:
    """The error, with the last line of the user's own or, failing that, of a library's."""
    if isinstance(error, UserError) and re.match(r"[^:]+, line \d+: ", str(error)):
        return str(error)
    frames = [
        (x.f_globals.get("__name__", ""), x, line) for x, line in traceback.walk_tb(error.__traceback__)
    ]
    others = [x for x in frames if not is_ours(x[0]) and x[0] != "contextlib"]
    for _, frame, line in ([x for x in others if is_users(x[0], "")] or others)[-1:]:
        otherwise = f"{Path(frame.f_code.co_filename).name}, line {line}"
    return (
        f"{otherwise}: {error}"
        if isinstance(error, UserError)
        else f"{otherwise}: {type(error).__name__}: {error}"
    )


def is_ours(module: str) -> bool:
    return module.partition(".")[0] == "onlineco"


def is_users(module: str | None, package: str) -> bool:
    """Whether it is no library's. The user's own `package` may be installed as one is."""
    if module is None or is_ours(module):
        return False
    top = module.partition(".")[0]
    return (
        top == package
        or module == "__main__"
        or not _is_installed(getattr(sys.modules.get(module), "__file__", None))
    )


@functools.cache
def _is_installed(file: str | None) -> bool:
    if file is None or file.startswith(_STANDARD):
        return True
    folders = (x for x in Path(file).parents if not (x / "__init__.py").exists())
    return any(map(_holds_libraries, itertools.islice(folders, 2)))


@functools.cache
def _holds_libraries(folder: Path) -> bool:
    """Wherever pip puts a library, it puts a record of that beside it."""
    return any(folder.glob("*.dist-info"))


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


@functools.lru_cache(4096)
def definition_of(code: types.CodeType, filename: str) -> Definition | None:
    """None if there is no source, as at a plain prompt. A notebook's cells are in `linecache`."""
    linecache.checkcache(filename)
    found = [
        node
        for node in _definitions("".join(linecache.getlines(filename)))
        if getattr(node, "name", "<lambda>") == code.co_name and _first_line(node) == code.co_firstlineno
    ]
    if len(found) > 1:  # lambdas on one line: the innermost that holds all of the code
        spans = [(x[0], x[2]) for x in code.co_positions() if x[0] and x[2] is not None and x[3]]
        found = [node for node in found if all(_holds(node, span) for span in spans)]
    return max(found, key=lambda node: node.col_offset, default=None)


@functools.lru_cache(32)
def _definitions(text: str) -> list[Definition]:
    try:
        return [node for node in ast.walk(ast.parse(text)) if isinstance(node, Definition)]
    except SyntaxError:  # the file has been edited since
        return []


def _first_line(node: Definition) -> int:
    return min(x.lineno for x in (node, *getattr(node, "decorator_list", ())))


def _holds(node: Definition, span: tuple[int, int]) -> bool:
    first = node.body if isinstance(node, ast.Lambda) else node
    return (first.lineno, first.col_offset) <= span <= (node.end_lineno or 0, node.end_col_offset or 0)
