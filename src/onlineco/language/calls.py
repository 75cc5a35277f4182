"""The walker: how a call is played, and what each statement does. After a mistake it goes on to the next."""

import ast
import dataclasses
import enum
import functools
import inspect
import operator
import types
from collections.abc import Callable, Hashable
from typing import Any

from onlineco.core.errors import Uncompilable, UserError
from onlineco.core.user_code import definition_of, is_ours, is_users
from onlineco.language import forms, intrinsics, loops, natives, operators, packing, substitutes
from onlineco.language.expressions import (
    OPERATIONS,
    assign,
    attribute,
    branch,
    condition_of,
    constructed,
    function_of,
    initialise_fields,
    methods_of,
    set_attribute,
    value_of,
)
from onlineco.language.machine import Exit, now
from onlineco.language.scopes import (
    RESULT,
    Function,
    Scope,
    Spoilt,
    is_generator,
    is_library,
    names_bound_in,
)
from onlineco.language.things import Generator, NdArray, Record, RecordView
from onlineco.language.values import (
    OneOf,
    are_constant,
    as_pythons,
    both,
    chosen,
    either,
    is_constant,
    is_number,
    negated,
)
from onlineco.ops import Lanes

_SLOW = 5000  # statements, in a call on constants
_DEEPEST = 40  # calls
_UNARY = operator.neg, operator.pos, operator.invert
_BINARY = set(OPERATIONS.values()) - set(_UNARY)
_MOST_TABULATED = 4096  # calls of a library's function, one for each thing that an argument may be
_OPERATORS: dict[Any, Any] = {
    operator.getitem: operators.item,
    getattr: attribute,
    setattr: set_attribute,
    operator.not_: lambda x: negated(intrinsics.truth(x)),
    **{each: functools.partial(operators.unary, each) for each in (abs, *_UNARY)},
    **{operation: functools.partial(operators.binary, operation) for operation in _BINARY},
}
_ADVICE = {ast.Try: "test for the case beforehand", ast.Global: "keep it in the state"}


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
        case types.MethodType() if (
            not is_constant(function.__self__) or natives.is_walked(function) or is_library(function.__func__)
        ):
            return call(function.__func__, function.__self__, *arguments, **named)
        case functools.partial():
            return call(function.func, *function.args, *arguments, **function.keywords | named)
        case Record() | RecordView():
            return call(function.kind.__call__, function, *arguments, **named)
        case types.FunctionType() if is_library(function) or natives.is_walked(function):
            return _call_source(function, arguments, named)
        case type() if _has_only_our_bases(function):
            return constructed(function, *arguments, **named)
    if natives.is_walked(own := getattr(type(function), "__call__", None)):  # noqa: B004
        return call(own, function, *arguments, **named)
    key = function if isinstance(function, Hashable) else None
    if key in substitutes.ALWAYS:
        return _substituted(function, substitutes.ALWAYS[key], arguments, named)
    if function is object.__setattr__:
        return set_attribute(arguments[0], arguments[1], arguments[2], is_forced=True)
    owner = getattr(function, "__self__", None)
    now().is_rough |= key in substitutes.ROUGH
    is_numpys = getattr(function, "__module__", None) == "numpy"
    if all(natives.is_plain(x, is_numpys) for x in given) and is_constant(owner):
        return natives.call_native(function, arguments, named)
    return _call_traced(function, key, owner, arguments, named)


def _call_traced(
    function: Any, key: Any, owner: Any, arguments: tuple[Any, ...], named: dict[str, Any]
) -> Any:
    if key in _OPERATORS:
        return _OPERATORS[key](*arguments)
    if key in substitutes.FUNCTIONS:
        if key in (min, max) and len(arguments) == 2 and not named and all(map(is_number, arguments)):
            first, second = arguments
            return chosen(
                operators.binary(operator.lt if key is min else operator.gt, second, first), second, first
            )
        if (
            len(arguments) == 1
            and isinstance(arguments[0], OneOf)
            and intrinsics.is_one_number(arguments[0])
            and key is not bool
        ):
            arguments = (intrinsics.number(arguments[0]),)
        if key not in substitutes.OF_PYTHONS_NUMBERS:
            return _substituted(function, substitutes.FUNCTIONS[key], arguments, named)
        return as_pythons(
            _substituted(function, substitutes.FUNCTIONS[key], tuple(map(as_pythons, arguments)), named)
        )
    if isinstance(function, enum.EnumType):
        return operators.item({member.value: member for member in function}, *arguments)  # type: ignore[var-annotated]
    if isinstance(function, types.BuiltinMethodType) and function.__name__ in methods_of(owner):
        return _substituted(function, methods_of(owner)[function.__name__], (owner, *arguments), named)
    if isinstance(function, operator.itemgetter | operator.attrgetter):
        read = operators.item if isinstance(function, operator.itemgetter) else attribute
        found = tuple(read(arguments[0], name) for name in function.__reduce__()[1])
        return found if len(found) > 1 else found[0]
    if hasattr(function, "cache_info") and natives.is_walked(function.__wrapped__):
        is_changing = any(isinstance(x, Record) and not forms.is_frozen(x.kind) for x in arguments)
        now().faults.doubt(is_changing, "a cache of an object that changes does not compile; remove it")
        return call(function.__wrapped__, *arguments, **named)
    for place, each in enumerate(arguments):
        if _is_tabulated(function, each):
            return intrinsics.over(
                each,
                lambda x: call(function, *arguments[:place], x, *arguments[place + 1 :], **named),  # noqa: B023
            )
    return natives.call_native(function, arguments, named)


def _is_tabulated(function: Any, argument: Any) -> bool:
    """A library is called for each constant that its argument may be."""
    is_few = isinstance(argument, OneOf) and len(argument.values) <= _MOST_TABULATED
    return (
        is_few and are_constant(argument.values) and not is_ours(getattr(function, "__module__", None) or "")
    )


def _substituted(original: Any, substitute: Any, arguments: tuple[Any, ...], named: dict[str, Any]) -> Any:
    try:
        _signature(substitute).bind(*arguments, **named)
    except TypeError:
        raise Uncompilable(
            f"`{original.__name__}` does not compile with these arguments; use its plainest form"
        ) from None
    return call(substitute, *arguments, **named)


_signature = functools.cache(inspect.signature)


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
        return initialise_fields(function, *arguments, **named)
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
        names[node.args.kwarg.arg] = packing.new_dictionary(names[node.args.kwarg.arg])
    scope = Scope(function.origin, function.outer, names)
    scope.own = names_bound_in(node)
    scope.meet(node)
    if isinstance(node, ast.Lambda):
        return _finished(scope, lambda: value_of(node.body, scope))

    def play(take: Any = None) -> Any:
        scope.take = take
        with machine.ending_at(scope.end):
            run(node.body, scope)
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


def run(statements: list[Any], scope: Scope) -> None:
    machine = now()
    for node in statements:
        scope.visit(node)
        machine.counts["statements"] += 1
        live, store = machine.live, machine.store
        try:
            machine.attempt(functools.partial(_run, node, scope))
        except (UserError, NameError, Spoilt) as error:
            if scope.is_library:
                raise
            if not isinstance(error, Spoilt):
                machine.note(error)
            machine.live, machine.store = live, store
            for name in (*names_bound_in(node), *[RESULT] * isinstance(node, ast.Return)):
                scope.write(name, Spoilt)
            if isinstance(node, ast.Return):
                machine.leave(scope.end)


def _run(node: Any, scope: Scope) -> None:
    machine = now()
    match node:
        case ast.Assign(targets, value):
            found = value_of(value, scope)
            for target in targets:
                assign(target, found, scope)
        case ast.AnnAssign(target, _, value):
            if value:
                assign(target, value_of(value, scope), scope)
        case ast.AugAssign():
            _augment(node, scope)
        case ast.Expr(value):
            value_of(value, scope)
        case ast.If(test, body, otherwise):
            branch(
                node,
                scope,
                condition_of(test, scope),
                lambda: run(body, scope),
                lambda: run(otherwise, scope),
            )
        case ast.For() | ast.While():
            _loop(node, scope)
        case ast.Return(value):
            scope.write(RESULT, value_of(value, scope))
            machine.leave(scope.end)
        case ast.Break() | ast.Continue():
            machine.leave(scope.loops[-1][isinstance(node, ast.Continue)])
        case ast.FunctionDef(name=name, decorator_list=decorators):
            function = function_of(node, scope)
            for decorator in reversed(decorators):
                function = machine.call(value_of(decorator, scope), function)
            scope.assign(name, function)
        case ast.Assert(test):
            machine.fail_if(negated(condition_of(test, scope)), f"AssertionError: {ast.unparse(test)}")
        case ast.Raise(ast.Call(kind, [ast.Constant(text)])):
            machine.fail(f"{ast.unparse(kind)}: {text!s}")
        case ast.Raise():
            machine.fail(ast.unparse(node))
        case ast.Delete(targets) if all(isinstance(x, ast.Subscript | ast.Name) for x in targets):
            for target in (x for x in targets if isinstance(x, ast.Subscript)):
                operators.delete_item(value_of(target.value, scope), value_of(target.slice, scope))
        case ast.Match(subject, cases):
            _match(value_of(subject, scope), cases, scope)
        case ast.Nonlocal(names):
            scope.shared.update(names)
        case ast.Import() | ast.ImportFrom():
            imported: dict[str, Any] = {}
            exec(compile(ast.Module([node], []), scope.file, "exec"), scope.origin.__globals__, imported)
            now().store[scope] = scope.contents | imported
        case ast.Pass():
            pass
        case _:
            advice = _ADVICE.get(type(node), "write it outside the method")
            raise Uncompilable(f"`{ast.unparse(node).split()[0].strip(':')}` does not compile; {advice}")


def _augment(node: ast.AugAssign, scope: Scope) -> None:
    target, operation = node.target, OPERATIONS[type(node.op)]
    write: Callable[[Any], None]
    if isinstance(target, ast.Name):
        old, write = scope.read(target.id), functools.partial(scope.assign, target.id)
    elif isinstance(target, ast.Attribute):
        place = value_of(target.value, scope), scope.mangled(target.attr)
        old, write = attribute(*place), functools.partial(set_attribute, *place)
    else:
        place = value_of(target.value, scope), value_of(target.slice, scope)
        scope.visit(target)
        old, write = operators.item(*place), functools.partial(operators.set_item, *place)
    change = value_of(node.value, scope)
    scope.visit(node)
    found = operators.in_place(operation, old, change)
    is_a_view = (
        isinstance(old, NdArray)
        and isinstance(target, ast.Subscript)
        and old.memory is getattr(place[0], "memory", None)
    )
    if not is_a_view and (found is not old or not isinstance(target, ast.Attribute)):
        write(found)


def _loop(node: ast.For | ast.While, scope: Scope) -> None:
    machine, broken, continued = now(), Exit(), Exit()

    def body(*entry: Any) -> None:
        scope.loops.append((broken, continued))
        try:
            scope.meet(node, "pass")
            with machine.ending_at(continued):
                if isinstance(node, ast.For):
                    assign(node.target, *entry, scope)  # type: ignore[call-arg]
                run(node.body, scope)
        finally:
            scope.loops.pop()

    with machine.ending_at(broken):
        if isinstance(node, ast.For):
            iterable = value_of(node.iter, scope)
            scope.visit(node)
            loops.each(iterable, body)
        else:
            loops.repeat_while(lambda: condition_of(node.test, scope), body)
        scope.meet(node, "end")
        run(node.orelse, scope)


def _match(subject: Any, cases: list[ast.match_case], scope: Scope) -> None:
    if not cases:
        return
    case = cases[0]
    holds = _matches(case.pattern, subject, scope)
    if case.guard:
        holds = branch(case.guard, scope, holds, lambda: condition_of(case.guard, scope), lambda: False)
    branch(case, scope, holds, lambda: run(case.body, scope), lambda: _match(subject, cases[1:], scope))


def _matches(pattern: Any, subject: Any, scope: Scope) -> Lanes:
    found: Lanes
    match pattern:
        case ast.MatchValue(value):
            return operators.binary(operator.eq, subject, value_of(value, scope))
        case ast.MatchSingleton(value):
            return operators.identical(subject, value)
        case ast.MatchAs(inner, name):
            if name:
                scope.assign(name, subject)
            return _matches(inner, subject, scope) if inner else True
        case ast.MatchOr(patterns):
            return functools.reduce(either, (_matches(x, subject, scope) for x in patterns))
        case ast.MatchSequence(patterns) if is_number(subject) or intrinsics.is_sequence(subject):
            found = not is_number(subject) and packing.length(subject) == len(patterns)

            def entries_match() -> Lanes:
                return functools.reduce(
                    both, (_matches(x, packing.at(subject, k), scope) for k, x in enumerate(patterns)), True
                )

            if not any(isinstance(x, ast.MatchStar) for x in patterns):
                return now().branch(found, entries_match, lambda: False)
    raise Uncompilable(f"the pattern `{ast.unparse(pattern)}` does not compile; use `if`")
