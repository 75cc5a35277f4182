"""The value of each kind of expression, and what an assignment does with it."""

import ast
import dataclasses
import functools
import inspect
import operator
import types
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from onlineco.core.errors import Uncompilable
from onlineco.language import (
    arithmetic,
    array_functions,
    forms,
    intrinsics,
    library,
    lists,
    loops,
    operators,
    packing,
    substitutes,
)
from onlineco.language.arithmetic import Wrapped
from onlineco.language.intrinsics import entries_of, truth
from onlineco.language.machine import HIDDEN_STATE, now
from onlineco.language.scopes import Function, Scope
from onlineco.language.things import Generator, Record, RecordView
from onlineco.language.values import Marker, OneOf, Traced, is_constant, is_number, negated
from onlineco.ops import Symbolic

OPERATIONS: dict[type, Any] = {
    ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv, ast.Mod: operator.mod, ast.Pow: operator.pow,
    ast.MatMult: operator.matmul,
    ast.BitAnd: operator.and_, ast.BitOr: operator.or_, ast.BitXor: operator.xor, ast.LShift: operator.lshift,
    ast.RShift: operator.rshift, ast.Lt: operator.lt, ast.LtE: operator.le, ast.Gt: operator.gt,
    ast.GtE: operator.ge, ast.Eq: operator.eq, ast.NotEq: operator.ne, ast.USub: operator.neg,
    ast.UAdd: operator.pos, ast.Invert: operator.invert,
}  # fmt: skip


def value_of(node: Any, scope: Scope) -> Any:
    match node:
        case None:
            return None
        case ast.Name(name):
            return scope.read(name)
        case ast.Constant(value):
            return value
        case ast.Attribute(owner, name):
            return _at(node, scope, attribute, value_of(owner, scope), scope.mangled(name))
        case ast.Subscript(container, key):
            return _at(node, scope, operators.item, value_of(container, scope), value_of(key, scope))
        case ast.BinOp():
            return _arithmetic(node, scope).whole()
        case ast.Call():
            return _called(node, scope)
        case ast.Compare(left, comparisons, others):
            return _compared(value_of(left, scope), list(zip(comparisons, others)), scope)
        case ast.BoolOp(operation, operands):
            return _short_circuit(isinstance(operation, ast.And), operands, scope)
        case ast.UnaryOp(ast.Not(), operand):
            return negated(condition_of(operand, scope))
        case ast.UnaryOp(operation, operand):
            return _at(node, scope, operators.unary, OPERATIONS[type(operation)], value_of(operand, scope))
        case ast.IfExp(test, yes, no):
            arms = (functools.partial(value_of, x, scope) for x in (yes, no))
            return branch(node, scope, condition_of(test, scope), *arms)
        case ast.Tuple(entries) | ast.List(entries):
            return _sequence(node, entries, scope)
        case ast.Slice(start, stop, step):
            return slice(*(value_of(x, scope) for x in (start, stop, step)))
        case ast.NamedExpr(target, value):
            scope.assign(target.id, found := value_of(value, scope))
            return found
        case ast.Lambda():
            return function_of(node, scope)
        case ast.Yield(value):
            return scope.take(value_of(value, scope))
        case ast.YieldFrom(value):
            return _at(node, scope, loops.each, value_of(value, scope), scope.take)
    return _collection(node, scope)


def condition_of(node: Any, scope: Scope) -> Any:
    """Its truth alone, which is less to merge than its value."""
    if not isinstance(node, ast.BoolOp):
        return truth(value_of(node, scope))
    is_and, (first, *rest) = isinstance(node.op, ast.And), node.values
    later = functools.partial(condition_of, ast.BoolOp(node.op, rest) if rest[1:] else rest[0], scope)
    arms = (later, lambda: False) if is_and else (lambda: True, later)
    return branch(first, scope, condition_of(first, scope), *arms)


def branch(node: Any, scope: Scope, condition: Any, *arms: Callable[[], Any]) -> Any:
    """Each of the two arms is a path that Python must confirm."""

    def taken(number: int) -> Any:
        scope.meet(node, number)
        return arms[number]()

    return now().branch(condition, lambda: taken(0), lambda: taken(1))


def _arithmetic(node: Any, scope: Scope) -> Wrapped:
    """Within one expression, a mask may cut off what did not fit into 64 bits."""
    if not isinstance(node, ast.BinOp):
        return Wrapped(value_of(node, scope))
    operation, left, right = (
        OPERATIONS[type(node.op)],
        *(_arithmetic(x, scope) for x in (node.left, node.right)),
    )
    scope.visit(node)
    if is_number(left.value) and is_number(right.value):
        return arithmetic.wrapped(operation, left, right)
    return Wrapped(operators.binary(operation, left.whole(), right.whole()))


def function_of(node: ast.FunctionDef | ast.Lambda, scope: Scope) -> Function:
    given = node.args
    named = {x.arg: value_of(usual, scope) for x, usual in zip(given.kwonlyargs, given.kw_defaults) if usual}
    defaults = tuple(value_of(x, scope) for x in given.defaults)
    return Function(node, scope.origin, scope.capture(), defaults, named, now())


def assign(target: Any, value: Any, scope: Scope) -> None:
    match target:
        case ast.Name(name):
            scope.assign(name, value)
        case ast.Attribute(owner, name):
            _at(target, scope, set_attribute, value_of(owner, scope), scope.mangled(name), value)
        case ast.Subscript(container, key):
            _at(target, scope, operators.set_item, value_of(container, scope), value_of(key, scope), value)
        case ast.Tuple(targets) | ast.List(targets):
            scope.visit(target)
            for each, entry in zip(targets, _unpacked(intrinsics.indexed(value), targets)):
                assign(each.value if isinstance(each, ast.Starred) else each, entry, scope)


def _unpacked(sequence: Any, targets: list[Any]) -> list[Any]:
    count, needed = packing.length(sequence), len(targets)
    star = next((place for place, x in enumerate(targets) if isinstance(x, ast.Starred)), None)
    is_wrong = count != needed if star is None else count < needed - 1
    found = "another number" if isinstance(count, Symbolic) else count
    now().fail_if(is_wrong, f"ValueError: {needed} values are expected, and there are {found}")
    if star is None:
        return [packing.at(sequence, place) for place in range(needed)]
    after = needed - 1 - star
    rest = intrinsics.listed(intrinsics.part(sequence, star, -after or None, None))
    return [
        *(packing.at(sequence, k) for k in range(star)),
        rest,
        *(packing.at(sequence, count - after + k) for k in range(after)),
    ]


def _at(node: Any, scope: Scope, function: Callable[..., Any], *arguments: Any) -> Any:
    scope.visit(node)
    return function(*arguments)


def _called(node: ast.Call, scope: Scope) -> Any:
    function, arguments, named = value_of(node.func, scope), list[Any](), dict[str, Any]()
    for argument in node.args:
        is_starred = isinstance(argument, ast.Starred)
        value = value_of(argument.value if isinstance(argument, ast.Starred) else argument, scope)
        arguments += _at(argument, scope, entries_of, value) if is_starred else [value]
    for keyword in node.keywords:
        value = value_of(keyword.value, scope)
        if not keyword.arg and intrinsics.is_keyed(value):
            raise Uncompilable("`**` needs a dictionary whose keys do not change; name the arguments")
        named |= {keyword.arg: value} if keyword.arg else packing.fields_of(value)
    if function is super and not arguments:
        instance = scope.read(scope.origin.__code__.co_varnames[0])
        return (super if is_constant(instance) else Super)(scope.read("__class__"), instance)
    scope.visit(node)
    found = now().call(function, *arguments, **named)
    scope.visit(node)
    return found


def _compared(left: Any, rest: list[tuple[Any, Any]], scope: Scope) -> Any:
    (comparison, node), *later = rest
    right = value_of(node, scope)
    scope.visit(node)
    if type(comparison) in OPERATIONS:
        found = operators.binary(OPERATIONS[type(comparison)], left, right)
    else:
        is_identity = isinstance(comparison, ast.Is | ast.IsNot)
        found = operators.identical(left, right) if is_identity else operators.contains(right, left)
        found = negated(found) if isinstance(comparison, ast.IsNot | ast.NotIn) else found
    if later:
        return branch(node, scope, truth(found), lambda: _compared(right, later, scope), lambda: False)
    return found


def _short_circuit(is_and: bool, operands: list[Any], scope: Scope) -> Any:
    first = value_of(operands[0], scope)
    if len(operands) == 1:
        return first
    arms = [lambda: _short_circuit(is_and, operands[1:], scope), lambda: first]
    return branch(operands[0], scope, truth(first), *(arms if is_and else arms[::-1]))


def _sequence(node: Any, entries: list[Any], scope: Scope) -> Any:
    if not any(isinstance(x, ast.Starred) for x in entries):
        values = [value_of(x, scope) for x in entries]
        return tuple(values) if isinstance(node, ast.Tuple) else _at(node, scope, packing.new_list, values)
    found = _at(node, scope, packing.new_list, [])
    for entry in entries:
        if isinstance(entry, ast.Starred):
            _at(
                entry, scope, loops.each, value_of(entry.value, scope), functools.partial(lists.append, found)
            )
        else:
            lists.append(found, value_of(entry, scope))
    return lists.as_kind(found, () if isinstance(node, ast.Tuple) else [])


def _collection(node: Any, scope: Scope) -> Any:
    match node:
        case ast.GeneratorExp(entry, clauses):
            return _generator(node, entry, clauses, scope)
        case ast.ListComp(entry, clauses):
            return _at(node, scope, intrinsics.listed, _generator(node, entry, clauses, scope))
        case ast.DictComp(key, value, clauses):
            pairs = _generator(node, ast.copy_location(ast.Tuple([key, value]), node), clauses, scope)
            return _at(node, scope, now().call, library.dictionary, pairs)
        case ast.Dict():
            return _dictionary(node, scope)
        case ast.Set(entries):
            return _at(node, scope, now().call, set, _sequence(node, entries, scope))
        case ast.SetComp(entry, clauses):
            return _at(node, scope, now().call, set, _generator(node, entry, clauses, scope))
        case ast.JoinedStr(parts):
            texts = (value_of(part, scope) for part in parts)
            return functools.reduce(functools.partial(operators.binary, operator.add), texts, "")
        case ast.FormattedValue(value, conversion, layout):
            found = value_of(value, scope)
            convert = {ord("r"): repr, ord("s"): str, ord("a"): ascii}.get(conversion)
            return now().call(
                format, now().call(convert, found) if convert else found, value_of(layout, scope) or ""
            )
    raise Uncompilable(f"`{ast.unparse(node)}` does not compile; write it in plainer Python")


def _dictionary(node: ast.Dict, scope: Scope) -> Record:
    found = _at(node, scope, packing.new_dictionary)
    for key, value in zip(node.keys, node.values):
        if key:
            operators.set_item(found, value_of(key, scope), value_of(value, scope))
        else:
            now().call(library.update, found, value_of(value, scope))
    return found


def _generator(node: Any, entry: Any, clauses: list[ast.comprehension], outer: Scope) -> Generator:
    first = value_of(clauses[0].iter, outer)
    outer.visit(node)
    scope = Scope(outer.origin, outer.capture(), {})
    scope.shared = {
        x.target.id for x in ast.walk(entry) if isinstance(x, ast.NamedExpr)
    } & outer.contents.keys()

    def run(source: Any, rest: list[Any], take: Callable[[Any], None]) -> None:
        if not rest:
            take(value_of(entry, scope))
        elif isinstance(clause := rest[0], ast.comprehension):

            def body(value: Any) -> None:
                scope.meet(clause)
                assign(clause.target, value, scope)
                run(source, [*clause.ifs, *rest[1:]], take)

            _at(
                clause.iter,
                scope,
                loops.each,
                source if clause is clauses[0] else value_of(clause.iter, scope),
                body,
            )
        else:
            branch(
                clause, scope, condition_of(clause, scope), lambda: run(source, rest[1:], take), lambda: None
            )

    in_any_order = intrinsics.is_unordered(first) and functools.partial(
        run, intrinsics.in_any_order(first), clauses
    )
    return Generator(functools.partial(run, first, clauses), in_any_order or None)


@dataclass(frozen=True)
class Super(Traced):
    after: type
    instance: Any


def attribute(owner: Any, name: str) -> Any:
    if intrinsics.is_array(owner) and not is_constant(owner):
        if name in substitutes.OF_ARRAYS:
            return types.MethodType(substitutes.OF_ARRAYS[name], owner)
        if (found := array_functions.attribute(owner, name)) is None:
            raise Uncompilable(
                f"`{name}` of an array does not compile; write it with loops or other functions"
            )
        return found
    if isinstance(owner, OneOf):
        if intrinsics.is_sequence(owner) and name in ("index", "count", "copy"):
            return types.MethodType(substitutes.OF_SEQUENCES[name], owner)
        return intrinsics.over(owner, lambda each: attribute(each, name))
    if is_constant(owner):
        return getattr(owner, name)
    if isinstance(owner, Super):
        classes = intrinsics.class_of(owner.instance).__mro__
        return _of_class(classes[classes.index(owner.after) + 1 :], owner.instance, name)
    if name in (own := methods_of(owner)):
        return types.MethodType(own[name], owner)
    if intrinsics.is_dictionary(owner) and name in substitutes.OF_CHANGING_KEYS:
        loops.let_keys_change(owner)
    if isinstance(owner, Record | RecordView) and name in owner.fields() and owner.kind is not dict:
        found, is_absent = intrinsics.without(owner.fields()[name], lambda x: x is Marker.UNSET)
        now().fail_if(is_absent, f"AttributeError: `{name}` has no value")
        return found
    kind = intrinsics.class_of(owner)
    if isinstance(owner, Traced | Symbolic) and kind.__module__ in ("builtins", "collections"):
        if name == "maxlen":
            return intrinsics.longest(owner)
        if hasattr(kind, name):
            raise Uncompilable(f"the method `{name}` of a {kind.__name__} does not compile; use a loop")
    return _of_class(kind.__mro__, owner, name)


def methods_of(owner: Any) -> dict[str, Any]:
    """Those that need a substitute."""
    if isinstance(owner, Symbolic):
        return substitutes.OF_NUMBERS
    if isinstance(owner, np.ndarray):
        return substitutes.OF_ARRAYS
    if intrinsics.is_set(owner):
        is_changing = intrinsics.is_keyed(owner) and intrinsics.class_of(owner) is set
        return substitutes.OF_SETS | (substitutes.OF_CHANGING_SETS if is_changing else {})
    if intrinsics.is_keyed(owner):
        return substitutes.OF_DICTIONARIES | substitutes.OF_CHANGING_KEYS
    if intrinsics.is_dictionary(owner) or isinstance(owner, dict):
        return substitutes.OF_DICTIONARIES
    if not intrinsics.is_sequence(owner):
        return {}
    kind = intrinsics.class_of(owner)
    own = {name: getattr(kind, name, None) for name in substitutes.OF_SEQUENCES}
    return {
        name: substitutes.OF_SEQUENCES[name]
        for name, x in own.items()
        if isinstance(x, types.MethodDescriptorType)
    }


def _of_class(classes: tuple[type, ...], instance: Any, name: str) -> Any:
    found = next((vars(kind)[name] for kind in classes if name in vars(kind)), Marker.UNSET)
    if name == "__class__":
        return classes[0]
    if isinstance(found, functools.cached_property):
        now().faults.doubt(True, f"the cached property `{name}` does not compile in a state; use a field")
    if isinstance(found, property | functools.cached_property):
        return now().call(found.fget if isinstance(found, property) else found.func, instance)
    if not isinstance(instance, Traced | Symbolic):
        return getattr(instance, name)
    if found is Marker.UNSET or isinstance(found, types.MemberDescriptorType):
        raise AttributeError(f"{classes[0].__name__!r} object has no attribute {name!r}")
    if found is object.__init__:
        return dict
    if hasattr(found, "__set__") and not isinstance(instance, tuple):
        raise Uncompilable(f"the descriptor `{name}` does not compile; use a property")
    return found.__get__(instance, classes[0]) if hasattr(found, "__get__") else found


def set_attribute(owner: Any, name: str, value: Any, is_forced: bool = False) -> None:
    if isinstance(owner, OneOf):
        now().split(owner, lambda each: set_attribute(each, name, value))
    elif forms.is_frozen(kind := intrinsics.class_of(owner)) and not is_forced:
        raise AttributeError(
            f"`{name}` cannot be assigned, since {kind.__name__} is frozen; keep it in the state"
        )
    elif not isinstance(owner, Record | RecordView):
        raise Uncompilable(HIDDEN_STATE)
    elif isinstance(own := getattr(kind, name, None), property):
        now().call(own.fset, owner, value)
    else:
        operators.set_field(owner, name, value)


def constructed(kind: Any, *arguments: Any, **named: Any) -> Record:
    record = Record(kind, {})
    if kind.__init__ is not object.__init__:
        now().call(kind.__init__, record, *arguments, **named)
    return record


def initialise_fields(initialiser: Any, record: Record, *arguments: Any, **named: Any) -> None:
    """What the `__init__` does that `dataclass` writes, which has no source."""
    kind = next(x for x in packing.kind_of(record).__mro__ if vars(x).get("__init__") is initialiser)
    given, site = inspect.signature(initialiser).bind(record, *arguments, **named).arguments, now().site
    for field in dataclasses.fields(kind):
        if field.name in given or field.default is not dataclasses.MISSING:
            record.set(field.name, given.get(field.name, field.default))
        elif field.default_factory is not dataclasses.MISSING:
            now().site = (*site, field.name)
            record.set(field.name, now().call(field.default_factory))
    if hasattr(kind, "__post_init__"):
        now().call(record.kind.__post_init__, record)
