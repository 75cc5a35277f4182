"""The parts of an exported file that are the same for every policy. Each file gets those that it calls."""

from collections.abc import Mapping
from math import copysign, exp, floor, fmod, inf, isfinite, log, nan, sqrt
from typing import Any


def flatten(form: Any, value: Any) -> list[Any]:
    """The numbers in a state or an arrival. A list of objects gives a list for each of their numbers."""
    match form:
        case "real":
            return [value]
        case "whole":
            return [int(value) if value % 1 == 0 else value]
        case ("constant", constant):
            if getattr(value, "name", value) != constant:
                raise ValueError(f"expected {constant!r}, not {value!r}")
            return []
        case ("fields", parts):
            if isinstance(value, Mapping):
                value = {str(name): entry for name, entry in value.items()}
                entries: Any = [value[name] for name in parts]
            else:
                entries = value if isinstance(value, tuple | list) else [getattr(value, x) for x in parts]
            return flatten(("row", parts.values()), entries)
        case ("members", entries):
            return flatten(entries, sorted(value))
        case ("items", entries):
            return flatten(entries, list(value.items()))
        case ("row", parts):
            return [x for part, entry in zip(parts, value, strict=True) for x in flatten(part, entry)]
        case ("list", entry, length):
            if len(value) != length:
                raise ValueError(f"expected a list of {length} entries, not of {len(value)}")
            return by_column([flatten(entry, x) for x in value]) if entry != "real" else [list(value)]
        case ("list up to", entry, room, blank):
            if len(value) > room:
                raise ValueError(f"this rule has room for a list of {room} entries, not of {len(value)}")
            columns = by_column([flatten(entry, x) for x in value]) or [[] for _ in blank]
            sizes = (room * len(x) if type(x) is list else room for x in blank)
            return [len(value), *(x + [0] * (size - len(x)) for x, size in zip(columns, sizes))]
    _, forms, blanks = form
    for place, each in enumerate(forms):
        try:
            own = flatten(each, value)
        except (TypeError, ValueError, LookupError, AttributeError):
            continue
        return [place, *(x for k, blank in enumerate(blanks) for x in (own if k == place else blank))]
    raise ValueError(f"{value!r} has none of the forms that the problem gives it")


def by_column(rows: list[list[Any]]) -> list[list[Any]]:
    return [[x for part in own for x in part] if type(own[0]) is list else list(own) for own in zip(*rows)]


def weighed(sums: list[float], variables: list[Any], weights: list[list[float]]) -> list[float]:
    """`sums`, plus each variable times its row of weights."""
    for x, row in zip(variables, weights):
        if x:
            sums = [total + x * weight for total, weight in zip(sums, row)]
    return sums


def score(sums: list[float], outer: list[float]) -> float:
    """The last sum, plus a smooth max(0, z) of each other sum z, times its outer weight."""
    return sums[-1] + sum([weight * (z + sqrt(z * z + 1)) for z, weight in zip(sums, outer)]) / 2


def wrapped(number: int) -> int:
    """In 64 bits."""
    return (number + 2**63) % 2**64 - 2**63


def safe_divide(a: float, b: float) -> float:
    """Both arms of a condition are worked out, so the one that is not taken must not raise."""
    return a / b if b else copysign(inf, a) if a else nan


def safe_exp(x: float) -> float:
    return inf if x > 709 else exp(x)


def safe_log(x: float) -> float:
    return log(x) if x > 0 else -inf if x == 0 else nan


def safe_sqrt(x: float) -> float:
    return sqrt(x) if x >= 0 else nan


def safe_floor(x: float) -> float:
    return floor(x) if isfinite(x) else x


def safe_fmod(a: float, b: float) -> float:
    return fmod(a, b) if b and isfinite(a) else nan
