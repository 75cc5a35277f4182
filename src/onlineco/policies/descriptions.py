"""Problems and features to and from plain dictionaries: a class named by `_target_`, and its fields."""

import dataclasses
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from onlineco import ops
from onlineco.contract.environment import Environment
from onlineco.contract.identity import identity_of
from onlineco.contract.members import check_keys, stored_fields
from onlineco.contract.problem import Problem
from onlineco.contract.signatures import instantiate
from onlineco.contract.wrapper import problems_in
from onlineco.core.errors import SettingError, UserError, section
from onlineco.core.user_code import find_target, name_of
from onlineco.language.flat import Flat, as_json, in_python

_BUILT_IN = "onlineco.problems"  # which stands on this package, and so is known here by name alone

Finder = Callable[[Any], type[Problem]]  # from a `_target_`


def find_class(target: Any) -> type[Problem]:
    found = find_target(target)
    if not (isinstance(found, type) and issubclass(found, Problem)):
        raise SettingError(f"_target_: {target} is not a subclass of onlineco.Problem")
    return found


def build(description: Mapping[str, Any], find: Finder = find_class) -> Problem:
    """A field may describe a problem too, as a wrapper's does. By default that has the same n."""
    kind = find(description.get("_target_"))
    fields = {key: value for key, value in description.items() if key != "_target_"}
    check_keys(kind, fields)
    for field in stored_fields(kind):
        value = fields.get(field.name)
        if value is None and field.default is field.default_factory is dataclasses.MISSING:
            raise SettingError(f"{field.name} needs a value")
        if isinstance(value, Mapping) and "_target_" in value and field.metadata.get("is_problem"):
            with section(field.name, SettingError):
                fields[field.name] = build({"n": fields.get("n"), **value}, find)
    return kind(**fields)


def describe(problem: Problem) -> dict[str, Any]:
    """The inverse of `build`."""
    kind = type(problem)
    target = f"{_BUILT_IN}.{kind.__name__}"
    if not (kind.__module__.startswith(_BUILT_IN) and _is_built_in(target)):
        target = name_of(kind)
    fields = {field.name: plain(getattr(problem, field.name)) for field in stored_fields(kind)}
    return {"_target_": target, **fields}


def among(classes: Sequence[type[Problem]], or_subclass: bool = False) -> Finder:
    """A stored file never makes this package import code: its reader must supply any outside class."""

    def find(target: Any) -> type[Problem]:
        name = target.rpartition(".")[2]
        for kind in classes:
            if name in [base.__name__ for base in (kind.__mro__ if or_subclass else [kind])]:
                return kind
        if target == name_of(Environment) or _is_built_in(target):
            return find_class(target)
        if classes:
            raise mistaken(target, classes[0])
        raise UserError(
            f"this policy is for {target}, which is not built in; "
            "name its class with --problem FILE.py:CLASS, or with problem= in Python"
        )

    return find


def _is_built_in(target: str) -> bool:
    return target.removeprefix(f"{_BUILT_IN}.") in find_target(f"{_BUILT_IN}.__all__") and target.startswith(
        _BUILT_IN
    )


def is_a(problem: Problem, kind: type) -> bool:
    """By name, since a notebook's cell makes a new class each time that it is run."""
    return name_of(kind) in map(name_of, type(problem).__mro__)


def as_now_defined(problem: Problem) -> Problem:
    """With the classes that now have its classes' names, which are the only ones that can be pickled."""
    kind: Any = type(problem)
    latest = getattr(sys.modules.get(kind.__module__), kind.__qualname__, kind)
    fields = {x.name: getattr(problem, x.name) for x in dataclasses.fields(kind) if x.init}
    inner = {name: as_now_defined(x) for name, x in fields.items() if isinstance(x, Problem)}
    if latest is kind and all(x is fields[name] for name, x in inner.items()):
        return problem
    renewed = latest(**fields | inner)
    if identity_of(renewed) != identity_of(problem):
        raise UserError(
            f"{kind.__name__} has been defined anew with other code; "
            "train again, or use `save` and `load_policy`"
        )
    return renewed


def mistaken(target: str, kind: type) -> UserError:
    return UserError(
        f"this policy is for {target}, not {kind.__name__}; if you renamed the class, edit problem._target_"
    )


def classes_in(problem: Problem) -> Iterator[type[Problem]]:
    return map(type, problems_in(problem))


def plain(value: Any) -> Any:
    """As it would come back from JSON."""
    if isinstance(value, Problem):
        return describe(value)
    if isinstance(value, ops.Array):
        return value.storage.tolist()
    if isinstance(value, Flat):
        return as_json(in_python(value))
    if hasattr(value, "__array__"):  # NumPy's own, and a frame or its column
        return np.asarray(value).tolist()
    if isinstance(value, Mapping):
        return {key: plain(each) for key, each in value.items()}
    return [plain(each) for each in value] if isinstance(value, tuple | list | range) else value


def part_from(setting: Any, key: str) -> tuple[dict[str, Any], Any]:
    """An estimator, a solver or features of one's own: its description, and the thing itself."""
    if isinstance(setting, dict):
        with section(key):
            return setting, instantiate(setting)
    if hasattr(setting, "__qualname__"):
        return {"_target_": name_of(setting)}, setting() if isinstance(setting, type) else setting
    fields = {name: plain(x) for name, x in vars(setting).items()}
    arguments = {name: x for name, x in fields.items() if isinstance(x, str | int | float | list)}
    return {"_target_": name_of(type(setting)), **arguments}, setting
