"""Attributes, and new objects of a user's classes."""

import dataclasses
import functools
import inspect
import types
from dataclasses import dataclass
from typing import Any

import numpy as np

from onlineco import ops
from onlineco.core.errors import Uncompilable
from onlineco.language import forms, intrinsics, lists, operators, packing, substitutes
from onlineco.language.machine import now
from onlineco.language.things import Record, RecordView
from onlineco.language.values import Marker, OneOf, Traced, is_constant
from onlineco.ops import Symbolic


@dataclass(frozen=True)
class Super(Traced):
    after: type
    instance: Any


def attribute(owner: Any, name: str) -> Any:
    if isinstance(owner, OneOf):
        if intrinsics.is_sequence(owner) and name in ("index", "count", "copy"):
            return types.MethodType(substitutes.OF_SEQUENCES[name], owner)
        if isinstance(owner.values, np.ndarray) and name in substitutes.OF_ARRAYS:
            return types.MethodType(substitutes.OF_ARRAYS[name], owner)
        return intrinsics.over(owner, lambda each: attribute(each, name))
    if is_constant(owner):
        return getattr(owner, name)
    if isinstance(owner, Super):
        classes = intrinsics.class_of(owner.instance).__mro__
        return _of_class(classes[classes.index(owner.after) + 1 :], owner.instance, name)
    if name in (own := methods_of(owner)):
        return types.MethodType(own[name], owner)
    if isinstance(owner, Record | RecordView) and name in owner.fields() and owner.kind is not dict:
        found, is_absent = intrinsics.without(owner.fields()[name], lambda x: x is Marker.UNSET)
        now().fail_if(is_absent, f"AttributeError: `{name}` has no value")
        return found
    kind = intrinsics.class_of(owner)
    if isinstance(owner, Traced | Symbolic) and kind.__module__ in ("builtins", "collections"):
        if name == "maxlen":
            return intrinsics.longest(owner)
        if hasattr(kind, name):
            raise Uncompilable(f"the method `{name}` of a {kind.__name__} does not compile")
    return _of_class(kind.__mro__, owner, name)


def methods_of(owner: Any) -> dict[str, Any]:
    """Those that need a substitute."""
    if isinstance(owner, Symbolic):
        return substitutes.OF_NUMBERS
    if isinstance(owner, ops.Array | np.ndarray):
        return substitutes.OF_ARRAYS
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
    if isinstance(found, property | functools.cached_property):
        return now().call(found.fget if isinstance(found, property) else found.func, instance)
    if not isinstance(instance, Traced | Symbolic):
        return getattr(instance, name)
    if found is Marker.UNSET or isinstance(found, types.MemberDescriptorType):
        raise AttributeError(f"{classes[0].__name__!r} object has no attribute {name!r}")
    if found is object.__init__:
        return dict
    return found.__get__(instance, classes[0]) if hasattr(found, "__get__") else found


def set_attribute(owner: Any, name: str, value: Any, is_forced: bool = False) -> None:
    if isinstance(owner, OneOf):
        now().split(owner, lambda each: set_attribute(each, name, value))
    elif forms.is_frozen(kind := intrinsics.class_of(owner)) and not is_forced:
        raise AttributeError(
            f"`{name}` cannot be assigned, since {kind.__name__} is frozen; keep it in the state"
        )
    elif not isinstance(owner, Record | RecordView):
        raise Uncompilable(lists.HIDDEN_STATE)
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
