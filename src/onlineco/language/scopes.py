"""Functions as the walker holds them: their syntax, and the names of one call."""

import ast
import builtins
import functools
import inspect
import types
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from onlineco.core.user_code import Definition
from onlineco.language import intrinsics, natives
from onlineco.language.loops import Uncarried
from onlineco.language.machine import Exit, Machine, Thing, at_work, now
from onlineco.language.values import Marker, Traced, alternatives

RESULT = "<result>"
_LIBRARIES = [f"onlineco.language.{name}" for name in ("library", "keyed", "numerics", "vectors")]


class Spoilt(BaseException):
    """It follows from a mistake that has been noted already."""


def is_library(function: Any) -> bool:
    return isinstance(function, types.FunctionType) and function.__module__ in _LIBRARIES


@dataclass(eq=False)
class Function(Traced):
    """`origin` is the real function in whose text it stands, and `outer` the call that defined it."""

    node: Definition
    origin: types.FunctionType
    outer: "Scope | None"
    defaults: tuple[Any, ...]
    keyword_defaults: dict[str, Any]
    machine: Machine

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        """From code that is run, such as `ops.fold`, perhaps after the call that defined it has ended."""
        token = at_work.set(self.machine)
        try:
            with self.machine.faults.only_if(lambda: self.machine.live):
                return natives.called_back(self, *arguments, **named)
        finally:
            at_work.reset(token)

    @cached_property
    def __signature__(self) -> inspect.Signature:
        given, kinds = self.node.args, inspect.Parameter
        first = [(x, kinds.POSITIONAL_ONLY) for x in given.posonlyargs] + [
            (x, kinds.POSITIONAL_OR_KEYWORD) for x in given.args
        ]
        defaults = (
            dict(zip((x.arg for x, _ in reversed(first)), reversed(self.defaults))) | self.keyword_defaults
        )
        later = [
            (given.vararg, kinds.VAR_POSITIONAL),
            *((x, kinds.KEYWORD_ONLY) for x in given.kwonlyargs),
            (given.kwarg, kinds.VAR_KEYWORD),
        ]
        return inspect.Signature(
            [
                kinds(x.arg, kind, default=defaults.get(x.arg, kinds.empty))
                for x, kind in (*first, *later)
                if x
            ]
        )


class Scope(Thing):
    is_scope = True

    def __init__(self, origin: types.FunctionType, outer: "Scope | None", names: dict[str, Any]) -> None:
        super().__init__(names)
        self.origin, self.outer, self.is_library = origin, outer, is_library(origin)
        self.file = Path(origin.__code__.co_filename).name
        self.own: frozenset[str] = frozenset()  # the names that it assigns somewhere
        self.shared: set[str] = set()  # with the outer scope, by `nonlocal`
        self.end, self.loops = Exit(), list[tuple[Exit, Exit]]()  # each loop's `break` and `continue`
        self.take: Any = None  # in a generator, what `yield` gives to
        self.is_needed_later = False

    def visit(self, node: Any) -> None:
        """What happens next, happens there."""
        machine = now()
        machine.site = (*self.site, node)
        if not self.is_library:
            machine.faults.place = f"{self.file}, line {node.lineno}"

    def meet(self, node: Any, arm: Any = None) -> None:
        if not self.is_library:
            now().meet(node, arm)

    def capture(self) -> "Scope":
        self.is_needed_later = True
        return self

    def assign(self, name: str, value: Any) -> None:
        scope: Any = self
        while name in scope.shared or (scope is not self and name not in (*scope.contents, *scope.own)):
            scope = scope.outer
        scope.write(name, value)

    def read(self, name: str) -> Any:
        if name not in self.contents and (name not in self.own or name in self.shared):
            return self.outer.read(name) if self.outer else self._global(name)
        found = self.contents.get(name, Marker.UNSET)
        if isinstance(found, Traced | Marker) or found is Spoilt:
            for each in alternatives(found)[0]:
                if each is Spoilt:
                    raise Spoilt
                if isinstance(each, Uncarried):
                    each.need()
            found, is_unset = intrinsics.without(found, lambda x: x is Marker.UNSET)
            if is_unset is True or not (self.is_library or name == RESULT):
                now().fail_if(is_unset, f"UnboundLocalError: `{name}` has no value here")
        return found

    def _global(self, name: str) -> Any:
        function = self.origin
        if name in function.__code__.co_freevars and function.__closure__:
            return function.__closure__[function.__code__.co_freevars.index(name)].cell_contents
        for names in (function.__globals__, vars(builtins)):
            if name in names:
                return names[name]
        raise NameError(f"name {name!r} is not defined")

    def mangled(self, name: str) -> str:
        *outer, _ = self.origin.__qualname__.split(".")
        if outer and name.startswith("__") and not name.endswith("__"):
            return f"_{outer[-1].lstrip('_')}{name}"
        return name


@functools.lru_cache(4096)
def is_generator(node: ast.AST) -> bool:
    inner = (x for x in ast.iter_child_nodes(node) if not isinstance(x, Definition))
    return any(isinstance(x, ast.Yield | ast.YieldFrom) or is_generator(x) for x in inner)


@functools.lru_cache(4096)
def names_bound_in(node: ast.AST) -> frozenset[str]:
    """By assignments in its own scope."""
    if isinstance(node, ast.Name):
        return frozenset([node.id] if isinstance(node.ctx, ast.Store) else [])
    inner = (x for x in ast.iter_child_nodes(node) if not isinstance(x, Definition | ast.comprehension))
    return frozenset().union(*map(names_bound_in, inner))
