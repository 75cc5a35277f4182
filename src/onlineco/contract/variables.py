"""What `observe` gives, as named numbers and arrays."""

from collections.abc import Iterable, Mapping
from typing import Any

from onlineco import ops
from onlineco.core.errors import UserError
from onlineco.core.rules import Values


def parts_of(observed: Any) -> list[Any]:
    """What `observe` or `tailored_features` gave for one option, as a list of numbers and arrays."""
    return list(named_parts(observed).values())


def variables_of(observed: Any) -> Values:
    """The same, with each array's entries spread out."""
    return spread_out(parts_of(observed))


def spread_out(parts: Iterable[Any]) -> Values:
    return tuple(x for part in parts for x in (part if isinstance(part, ops.Array) else [part]))


def named_parts(observed: Any) -> dict[str, Any]:
    """`parts_of` by name. Those without one are x1, x2, and so on."""
    if observed is None or isinstance(observed, str):
        raise UserError(f"observe must return its variables, not {observed!r}")
    entries = observed if isinstance(observed, tuple | list | Mapping) else [observed]
    found: dict[str, Any] = {}
    for k, (name, part) in enumerate(_by_name(entries), start=1):
        found |= _unnested(f"x{k}" if name is None else name, part)
    if not found:
        raise UserError("observe must return at least one variable")
    return found


def _by_name(entries: Any) -> list[tuple[Any, Any]]:
    if isinstance(entries, Mapping):
        return [(str(name), x) for name, x in entries.items()]
    return list(zip(getattr(entries, "_fields", [None] * len(entries)), entries))


def _unnested(name: str, part: Any) -> dict[str, Any]:
    if not isinstance(part, tuple | list | Mapping):
        return {name: part}
    if (
        isinstance(part, list)
        and part
        and not any(isinstance(x, tuple | list | Mapping | ops.Array) for x in part)
    ):
        return {name: ops.array(part)}
    found: dict[str, Any] = {}
    for k, (own, entry) in enumerate(_by_name(part)):
        own = f"[{k}]" if own is None else own
        found |= _unnested(name + own if own.startswith("[") else f"{name}.{own}", entry)
    return found


def names_of(observed: Any) -> list[str]:
    """Of `variables_of`."""
    found = []
    for name, part in named_parts(observed).items():
        found += [f"{name}[{k}]" for k in range(len(part))] if isinstance(part, ops.Array) else [name]
    is_named = isinstance(observed, Mapping) or hasattr(observed, "_fields")
    return found if is_named else [f"x{k + 1}" for k in range(len(found))]
