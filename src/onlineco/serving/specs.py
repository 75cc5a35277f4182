"""Problems to and from plain dictionaries: a class named by `_target_`, and its fields."""

import dataclasses
import importlib
import importlib.util
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from onlineco import problems
from onlineco.contract.problem import Problem
from onlineco.core.errors import SettingError, UserError

BUILT_IN: dict[str, type[Problem]] = {
    f"onlineco.problems.{name}": getattr(problems, name) for name in problems.__all__
}


def find_class(target: Any) -> type[Problem]:
    """`path/to/file.py:Class`, or `module.Class` for a module that is installed or in this folder."""
    if not isinstance(target, str) or not ({":", "."} & set(target)):
        raise SettingError(f"_target_ must be file.py:Class or module.Class, not {target!r}")
    source, _, name = target.rpartition(":" if ":" in target else ".")
    path = Path(source if source.endswith(".py") else source.replace(".", "/") + ".py")
    try:
        from_file = source.endswith(".py") or (target not in BUILT_IN and path.is_file())
        found = getattr(_import_file(path.resolve()) if from_file else importlib.import_module(source), name)
    except Exception as error:
        raise SettingError(f"_target_: cannot load {target}: {type(error).__name__}: {error}") from error
    if not (isinstance(found, type) and issubclass(found, Problem)):
        raise SettingError(f"_target_: {target} is not a subclass of onlineco.Problem")
    return found


def build(kind: type[Problem], settings: Mapping[str, Any]) -> Problem:
    settings = {key: value for key, value in settings.items() if key != "_target_"}
    check_keys(kind, settings)
    for field in _fields(kind):
        has_default = (
            field.default is not dataclasses.MISSING or field.default_factory is not dataclasses.MISSING
        )
        if not has_default and settings.get(field.name) is None:
            raise SettingError(f"{field.name} needs a value")
    return kind(**settings)


def check_keys(kind: type[Problem], keys: Iterable[str]) -> None:
    known = [field.name for field in _fields(kind)]
    for key in keys:
        if key not in known:
            raise SettingError(f"{key} is not a setting of {kind.__name__}, which has {', '.join(known)}")


def describe(problem: Problem) -> dict[str, Any]:
    """The inverse of `build`. A table's rows are the user's data, and stay out of it."""
    kind = type(problem)
    target = next((name for name, known in BUILT_IN.items() if known is kind), None)
    target = target or f"{kind.__module__.rpartition('/')[2]}.{kind.__qualname__}"
    return {"_target_": target, **{field.name: getattr(problem, field.name) for field in _fields(kind)}}


def restore(description: Mapping[str, Any], kind: type[Problem] | None) -> Problem:
    """A stored file never makes this package import code: its reader must supply an outside class."""
    kind = kind or BUILT_IN.get(description["_target_"])
    if kind is None:
        raise UserError(
            f"this policy is for {description['_target_']}, which is not built in; "
            "name its class with --problem FILE.py:CLASS, or with problem= in Python"
        )
    return build(kind, description)


def _fields(kind: type[Problem]) -> list[dataclasses.Field[Any]]:
    return [field for field in dataclasses.fields(kind) if field.init and field.name != "rows"]


def _import_file(path: Path) -> Any:
    name = str(path.with_suffix("").as_posix())  # unique, and no clash with a real module
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
