"""Problems and features to and from plain dictionaries: a class named by `_target_`, and its fields."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from onlineco import ops, problems
from onlineco.contract.problem import Problem, check_keys, stored_fields
from onlineco.core.errors import SettingError, UserError, section
from onlineco.core.targets import find_target, instantiate, name_of
from onlineco.models.basis import Basis

BUILT_IN: dict[str, type[Problem]] = {
    f"onlineco.problems.{name}": getattr(problems, name) for name in problems.__all__
}
FEATURE_KINDS = ("polynomial", "one_hot", "tailored")


class Features(NamedTuple):
    """`features.*`.

    A kind of one's own is described by `kind`, and `own(problem, degree)` builds its basis.
    """

    kind: str | dict[str, Any]
    degree: int | None
    own: Any = None

    def basis(self, problem: Problem) -> Basis:
        found = (
            problem.basis(self.kind, self.degree)
            if isinstance(self.kind, str)
            else self.own(problem, self.degree)
        )
        if not isinstance(found, Basis):
            raise UserError(f"features.kind must give an onlineco.kit.Basis, not {type(found).__name__}")
        return found


def find_class(target: Any) -> type[Problem]:
    found = find_target(target)
    if not (isinstance(found, type) and issubclass(found, Problem)):
        raise SettingError(f"_target_: {target} is not a subclass of onlineco.Problem")
    return found


def build(kind: type[Problem], settings: Mapping[str, Any]) -> Problem:
    settings = {key: value for key, value in settings.items() if key != "_target_"}
    check_keys(kind, settings)
    for field in stored_fields(kind):
        if field.default is field.default_factory is dataclasses.MISSING and settings.get(field.name) is None:
            raise SettingError(f"{field.name} needs a value")
    return kind(**settings)


def describe(problem: Problem) -> dict[str, Any]:
    """The inverse of `build`."""
    kind = type(problem)
    target = next((name for name, known in BUILT_IN.items() if known is kind), name_of(kind))
    return {
        "_target_": target,
        **{field.name: plain(getattr(problem, field.name)) for field in stored_fields(kind)},
    }


def plain(value: Any) -> Any:
    """As it would come back from JSON."""
    if isinstance(value, ops.Array):
        return value.storage.tolist()
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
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
    fields = {
        name: plain(x) for name, x in vars(setting).items() if isinstance(plain(x), str | int | float | list)
    }
    return {"_target_": name_of(type(setting)), **fields}, setting


def restore(description: Mapping[str, Any], kind: type[Problem] | None, or_subclass: bool = False) -> Problem:
    """A stored file never makes this package import code: its reader must supply an outside class."""
    target = description["_target_"]
    kind = kind or BUILT_IN.get(target)
    if kind is None:
        raise UserError(
            f"this policy is for {target}, which is not built in; "
            "name its class with --problem FILE.py:CLASS, or with problem= in Python"
        )
    if target.rpartition(".")[2] not in [
        base.__name__ for base in kind.__mro__[: None if or_subclass else 1]
    ]:
        raise UserError(
            f"this policy is for {target}, not {kind.__name__}; if you renamed the class, "
            "edit problem._target_"
        )
    return build(kind, description)
