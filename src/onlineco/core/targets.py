"""Users' own classes, found by their `_target_`."""

import importlib
import importlib.util
import inspect
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from onlineco.core.errors import SettingError

_INSTALLED = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))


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
