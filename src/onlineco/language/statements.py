"""What each kind of statement does. A mistake is noted, and the walk goes on to find the others."""

import ast
import functools
import operator
from collections.abc import Callable
from typing import Any

from onlineco.core.errors import Uncompilable, UserError
from onlineco.language import forms, intrinsics, library, loops, objects, operators, packing
from onlineco.language.expressions import OPERATIONS, assign, condition_of, function_of, value_of
from onlineco.language.machine import Exit, now
from onlineco.language.scopes import RESULT, Scope, Spoilt
from onlineco.language.sources import names_bound_in
from onlineco.language.values import both, either, is_number, negated
from onlineco.ops import Lanes

_ADVICE = {ast.Try: "test for the case beforehand", ast.Global: "keep it in the state"}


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
            machine.branch(condition_of(test, scope), lambda: run(body, scope), lambda: run(otherwise, scope))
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
        case ast.Delete(targets):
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
        old, write = objects.attribute(*place), functools.partial(objects.set_attribute, *place)
    else:
        place = value_of(target.value, scope), value_of(target.slice, scope)
        scope.visit(target)
        old, write = operators.item(*place), functools.partial(operators.set_item, *place)
    change = value_of(node.value, scope)
    scope.visit(node)
    is_list = intrinsics.is_sequence(old) and not forms.is_tuple(intrinsics.class_of(old))
    if is_list and operation in (operator.add, operator.mul):
        now().call(
            library.extend,
            old,
            change if operation is operator.add else operators.binary(operation, old, change - 1),
        )
    elif intrinsics.is_dictionary(old) and operation is operator.or_:
        now().call(library.update, old, change)
    else:
        write(operators.binary(operation, old, change))


def _loop(node: ast.For | ast.While, scope: Scope) -> None:
    machine, broken, continued = now(), Exit(), Exit()

    def body(*entry: Any) -> None:
        scope.loops.append((broken, continued))
        try:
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
        run(node.orelse, scope)


def _match(subject: Any, cases: list[ast.match_case], scope: Scope) -> None:
    if not cases:
        return
    machine, case = now(), cases[0]
    holds = _matches(case.pattern, subject, scope)
    if case.guard:
        holds = machine.branch(holds, lambda: condition_of(case.guard, scope), lambda: False)
    machine.branch(holds, lambda: run(case.body, scope), lambda: _match(subject, cases[1:], scope))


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
