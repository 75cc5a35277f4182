"""Problems and features to and from plain dictionaries: a class named by `_target_`, and its fields."""

import dataclasses
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from onlineco import ops, problems
from onlineco.adapter.signatures import instantiate
from onlineco.contract.members import check_keys, stored_fields
from onlineco.contract.problem import Problem
from onlineco.contract.task import Task
from onlineco.contract.wrapper import problems_in
from onlineco.core.digests import code_digest, tables_digest
from onlineco.core.errors import SettingError, UserError, section
from onlineco.core.targets import find_target, name_of
from onlineco.exact.sight import Hashing, Sight
from onlineco.interpreted.environment import Environment
from onlineco.interpreted.layout import Layout
from onlineco.interpreted.scorer import InterpretedBasis
from onlineco.language.flat import Flat, as_json, in_python
from onlineco.models.basis import Basis
from onlineco.models.exact_table import ExactTable
from onlineco.models.features import fixed_basis, learned_basis
from onlineco.models.learned import Levels

_BUILT_IN = {f"onlineco.problems.{name}": name for name in problems.__all__}
FEATURE_KINDS = ("polynomial", "one_hot", "tailored", "learned")
EXACT = "exact"  # the kind of a solved policy, whose degree is the number of its table's rows
HASHED = "exact, by hash"  # for states that a table of reals cannot hold
EXACT_KINDS = EXACT, HASHED

Finder = Callable[[Any], type[Problem]]  # from a `_target_`


class FeatureSet(NamedTuple):
    """`features.*`. A kind of one's own is described by `kind`, and built by `own(problem, degree)`."""

    kind: str | dict[str, Any]
    degree: int | None
    own: Any = None
    names_options: bool = False
    layout: Layout | None = None  # of the variables, if the interpreter plays the problem
    levels: tuple[Levels, ...] = ()

    def changed(self, fields: Mapping[str, Any]) -> "FeatureSet":
        """From plain values."""
        levels = tuple(Levels(*each) for each in fields.get("levels", self.levels))
        return self._replace(**{**fields, "levels": levels})

    def basis(self, task: Task) -> Basis:
        found: Any
        if self.layout:
            found = InterpretedBasis.of(task, self.layout, self.degree, self.names_options)
        elif task.obstacle:
            raise UserError(
                f"these features need a problem that compiles, and {task.name} does not: {task.obstacle}"
            )
        elif self.kind == "learned" and not task.is_endless:
            found = learned_basis(task, self.degree)
            if self.names_options or self.levels:
                found = dataclasses.replace(found, names_options=self.names_options, levels=self.levels)
        elif self.kind in EXACT_KINDS:
            sight = Sight(task) if self.kind == EXACT else Hashing(Sight(task))
            found = ExactTable(self.degree or 1, sight.width, task.options, sight)
        elif isinstance(self.kind, str):
            found = fixed_basis(task, self.kind, self.degree)
        else:
            found = self.own(task.problem, self.degree)
        if not isinstance(found, Basis):
            raise UserError(f"features.kind must give an onlineco.kit.Basis, not {type(found).__name__}")
        return found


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
    is_built_in = kind.__module__.startswith(problems.__name__) and kind.__name__ in problems.__all__
    target = f"{problems.__name__}.{kind.__name__}" if is_built_in else name_of(kind)
    fields = {field.name: plain(getattr(problem, field.name)) for field in stored_fields(kind)}
    return {"_target_": target, **fields}


def among(classes: Sequence[type[Problem]], or_subclass: bool = False) -> Finder:
    """A stored file never makes this package import code: its reader must supply any outside class."""

    def find(target: Any) -> type[Problem]:
        name = target.rpartition(".")[2]
        for kind in classes:
            if name in [base.__name__ for base in (kind.__mro__ if or_subclass else [kind])]:
                return kind
        if target == name_of(Environment):
            return Environment
        if target in _BUILT_IN:
            return getattr(problems, _BUILT_IN[target])
        if classes:
            raise mistaken(target, classes[0])
        raise UserError(
            f"this policy is for {target}, which is not built in; "
            "name its class with --problem FILE.py:CLASS, or with problem= in Python"
        )

    return find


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
    if code_digest(latest) != code_digest(kind):
        raise UserError(
            f"{kind.__name__} has been defined anew with other code; "
            "train again, or use `save` and `load_policy`"
        )
    return latest(**fields | inner)


def mistaken(target: str, kind: type) -> UserError:
    return UserError(
        f"this policy is for {target}, not {kind.__name__}; if you renamed the class, edit problem._target_"
    )


def classes_in(problem: Problem) -> Iterator[type[Problem]]:
    return map(type, problems_in(problem))


def code_of(problem: Problem) -> str | None:
    """A digest of whatever in it is the user's code."""
    return " ".join(filter(None, map(code_digest, classes_in(problem)))) or None


def tables_of(problem: Problem) -> str | None:
    """A digest of the libraries' objects that its code names, such as a Series."""
    return " ".join(filter(None, map(tables_digest, classes_in(problem)))) or None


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
