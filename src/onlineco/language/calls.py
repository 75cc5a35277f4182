"""Decides how a call is played: by walking a function, by a substitute, or by running it."""

import ast
import dataclasses
import enum
import functools
import operator
import types
from collections.abc import Callable, Hashable
from typing import Any

from onlineco import ops
from onlineco.core.errors import Uncompilable
from onlineco.core.targets import is_users
from onlineco.language import intrinsics, natives, objects, operators, statements, substitutes
from onlineco.language.expressions import OPERATIONS, value_of
from onlineco.language.machine import now
from onlineco.language.scopes import RESULT, Function, Scope, is_library
from onlineco.language.sources import definition_of, is_generator, names_bound_in
from onlineco.language.things import Generator, Record, RecordView
from onlineco.language.values import OneOf, is_constant, is_number

_SLOW = 5000  # statements, in a call on constants
_DEEPEST = 40  # calls
_BINARY = set(OPERATIONS.values()) - {operator.neg, operator.pos, operator.invert}
_OPERATORS: dict[Any, Any] = {
    operator.getitem: operators.item,
    getattr: objects.attribute,
    setattr: objects.set_attribute,
    abs: lambda x: intrinsics.over(x, abs),
    **{operation: functools.partial(operators.binary, operation) for operation in _BINARY},
}


def call(function: Any, /, *arguments: Any, **named: Any) -> Any:
    given = (*arguments, *named.values())
    match function:
        case Function():
            return _walk(function, arguments, named)
        case OneOf():
            is_pure = all(map(is_constant, given)) and not any(map(natives.is_walked, function.values))
            return (intrinsics.over if is_pure else now().split)(
                function, lambda x: call(x, *arguments, **named)
            )
        case types.MethodType() if not is_constant(function.__self__) or natives.is_walked(function):
            return call(function.__func__, function.__self__, *arguments, **named)
        case functools.partial():
            return call(function.func, *function.args, *arguments, **function.keywords | named)
        case Record() | RecordView():
            return call(function.kind.__call__, function, *arguments, **named)
        case types.FunctionType() if is_library(function) or natives.is_walked(function):
            return _call_source(function, arguments, named)
        case type() if _has_only_our_bases(function):
            return objects.constructed(function, *arguments, **named)
    if natives.is_walked(own := getattr(type(function), "__call__", None)):  # noqa: B004
        return call(own, function, *arguments, **named)
    key = function if isinstance(function, Hashable) else None
    if key in substitutes.ALWAYS:
        return call(substitutes.ALWAYS[key], *arguments, **named)
    if function is object.__setattr__:
        return objects.set_attribute(arguments[0], arguments[1], arguments[2], is_forced=True)
    owner = getattr(function, "__self__", None)
    if all(map(natives.is_plain, given)) and is_constant(owner):
        return natives.call_native(function, arguments, named)
    return _call_traced(function, key, owner, arguments, named)


def _call_traced(
    function: Any, key: Any, owner: Any, arguments: tuple[Any, ...], named: dict[str, Any]
) -> Any:
    if key in _OPERATORS:
        return _OPERATORS[key](*arguments)
    if key in substitutes.FUNCTIONS:
        for argument in arguments:
            now().faults.settle(argument)
        if key in (min, max) and len(arguments) == 2 and not named and all(map(is_number, arguments)):
            first, second = arguments
            return ops.where(second < first if key is min else second > first, second, first)
        if (
            len(arguments) == 1
            and isinstance(arguments[0], OneOf)
            and intrinsics.is_one_number(arguments[0])
            and key is not bool
        ):
            arguments = (intrinsics.number(arguments[0]),)
        return call(substitutes.FUNCTIONS[key], *arguments, **named)
    if isinstance(function, enum.EnumType):
        return operators.item({member.value: member for member in function}, *arguments)  # type: ignore[var-annotated]
    if isinstance(function, types.BuiltinMethodType) and function.__name__ in objects.methods_of(owner):
        return call(objects.methods_of(owner)[function.__name__], owner, *arguments, **named)
    if isinstance(function, operator.itemgetter | operator.attrgetter):
        read = operators.item if isinstance(function, operator.itemgetter) else objects.attribute
        found = tuple(read(arguments[0], name) for name in function.__reduce__()[1])
        return found if len(found) > 1 else found[0]
    if natives.is_walked(inner := getattr(function, "__wrapped__", None)):  # behind a cache
        return call(inner, *arguments, **named)
    return natives.call_native(function, arguments, named)


def _has_only_our_bases(kind: type) -> bool:
    bases = [base for base in kind.__mro__ if base.__module__ not in ("typing", "abc")][:-1]
    return bool(bases) and all(is_users(base.__module__, now().package) for base in bases)


def _call_source(function: types.FunctionType, arguments: tuple[Any, ...], named: dict[str, Any]) -> Any:
    machine, code = now(), function.__code__
    if (
        code.co_name == "__init__"
        and code.co_filename == "<string>"
        and dataclasses.is_dataclass(getattr(arguments[0], "kind", None))
    ):
        return objects.initialise_fields(function, *arguments, **named)
    is_on_constants = all(map(is_constant, (*arguments, *named.values()))) and not any(
        hasattr(x, "stream") for x in (*arguments, *named.values())
    )
    if is_on_constants and code in machine.lessons.slow_helpers:
        return natives.adopted(function(*arguments, **named))
    if (node := definition_of(code, code.co_filename)) is None:
        if hasattr(arguments[0] if arguments else None, "_fields") or is_on_constants:
            return function(*arguments, **named)
        raise Uncompilable(
            f"`{function.__name__}` has no source to compile; put it into a file or a notebook"
        )
    before = machine.counts["statements"]
    found = _walk(
        Function(node, function, None, function.__defaults__ or (), function.__kwdefaults__ or {}, machine),
        arguments,
        named,
    )
    if is_on_constants and machine.counts["statements"] - before > _SLOW and not is_library(function):
        machine.lessons.slow_helpers.add(code)
    return found


def _walk(function: Function, arguments: tuple[Any, ...], named: dict[str, Any]) -> Any:
    machine, node = now(), function.node
    if len(machine.site) > _DEEPEST:
        raise Uncompilable("a recursion whose depth varies does not compile; write a loop")
    try:
        bound = function.__signature__.bind(*arguments, **named)
    except TypeError:
        if function.outer is None:
            function.origin(*arguments, **named)  # which fails in Python's own words
        raise
    bound.apply_defaults()
    names = dict(bound.arguments)
    if node.args.kwarg:
        names[node.args.kwarg.arg] = Record(dict, names[node.args.kwarg.arg])
    scope = Scope(function.origin, function.outer, names)
    scope.own = names_bound_in(node)
    if isinstance(node, ast.Lambda):
        return _finished(scope, lambda: value_of(node.body, scope))

    def play(take: Any = None) -> Any:
        scope.take = take
        with machine.ending_at(scope.end):
            statements.run(node.body, scope)
            scope.write(RESULT, None)
        return None if take else scope.read(RESULT)

    return Generator(play) if is_generator(node) else _finished(scope, play)


def _finished(scope: Scope, play: Callable[[], Any]) -> Any:
    machine = now()
    site, place = machine.site, machine.faults.place
    found = play()
    machine.site, machine.faults.place = site, place
    if not scope.is_needed_later:
        del machine.store[scope]
    return found
