"""Nested settings, by their dotted keys."""

from collections.abc import Iterator, Mapping
from typing import Any


def flatten(config: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in config.items():
        if isinstance(value, Mapping):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def assign(config: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """A copy of a nested config, with these values at their dotted keys."""
    found = dict(config)
    for key, value in changes.items():
        group, dot, rest = key.partition(".")
        inner = found.get(group)
        found[group] = assign(inner if isinstance(inner, dict) else {}, {rest: value}) if dot else value
    return found
