"""An interpreted problem's state as JSON, with a second tree of the same form that names its types."""

import collections
import enum
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from onlineco import ops
from onlineco.core.errors import UserError
from onlineco.core.targets import is_ours, is_users
from onlineco.language.flat import fields_in, instance_of

_SEQUENCES: dict[str, Any] = {kind.__name__: kind for kind in (list, tuple, set, frozenset)}


def written(value: Any) -> tuple[Any, Any]:
    kind = type(value)
    if isinstance(value, enum.Enum):
        return value.name, ["member", _name_of(kind)]
    if isinstance(value, str | int | float | None | np.generic):
        return value.item() if isinstance(value, np.generic) else value, None
    if isinstance(value, np.ndarray | ops.Array):
        numbers = np.asarray(getattr(value, "storage", value))
        return numbers.tolist(), [kind.__name__, numbers.dtype.name]
    if kind is dict and not all(isinstance(key, str) for key in value):
        pairs, types = written(list(value.items()))
        return pairs, ["pairs", types]
    if kind in (*_SEQUENCES.values(), collections.deque):
        each = [written(x) for x in value]
        return [x for x, _ in each], [kind.__name__, getattr(value, "maxlen", None), *(x for _, x in each)]
    name = None if kind is dict else _name_of(kind)
    fields = value._asdict() if hasattr(value, "_fields") else value if kind is dict else fields_in(value)
    parts = {key: written(x) for key, x in fields.items()}
    return {key: x for key, (x, _) in parts.items()}, [
        "fields",
        name,
        {key: x for key, (_, x) in parts.items()},
    ]


def read(value: Any, types: Any) -> Any:
    match types:
        case None:
            return value
        case ["member", name]:
            return _class_named(name)[value]
        case ["ndarray" | "Array" as kind, dtype]:
            return np.array(value, dtype) if kind == "ndarray" else ops.array(value)
        case ["pairs", inner]:
            return dict(read(value, inner))
        case ["fields", name, inner]:
            kind = dict if name is None else _class_named(name)
            given = value if isinstance(value, Mapping) else dict(zip(inner, value, strict=True))
            fields = {key: read(given[key], inner.get(key)) for key in (given if name is None else inner)}
            return kind(**fields) if hasattr(kind, "_fields") else instance_of(kind, fields)
    kind, longest, *inner = types
    entries = [read(x, inner[min(place, len(inner) - 1)] if inner else None) for place, x in enumerate(value)]
    return collections.deque(entries, longest) if kind == "deque" else _SEQUENCES[kind](entries)


def _name_of(kind: type) -> str:
    if not (is_users(kind.__module__, "") or is_ours(kind.__module__)):
        raise UserError(f"this state cannot be stored, since it holds a library's {kind.__name__}")
    return f"{kind.__module__}:{kind.__qualname__}"


def _class_named(name: str) -> Any:
    """Among the modules that are loaded, since a stored state never makes this package import code."""
    module, _, own = name.rpartition(":")
    found = getattr(sys.modules.get(module), own, None)
    if not isinstance(found, type):
        raise UserError(f"this state holds a {own}, which {module} does not define")
    _name_of(found)
    return found
