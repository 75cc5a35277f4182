"""The parts of an exported file that are the same for every policy. Each file gets those that it calls."""

from collections.abc import Mapping
from math import copysign, exp, floor, fmod, inf, isfinite, log, nan, prod, sqrt
from typing import Any


def flatten(form: Any, value: Any) -> list[Any]:
    """The numbers in a state or an arrival. A list of objects gives a list for each of their numbers."""
    match form:
        case "real":
            return [present(value)]
        case "whole":
            return [int(value) if present(value) % 1 == 0 else value]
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
        case ("empty", blank):
            if len(value):
                raise ValueError(f"expected an empty list, not one of {len(value)} entries")
            return blank
        case ("list", entry, length):
            if len(value) != length:
                raise ValueError(f"expected a list of {length} entries, not of {len(value)}")
            return by_column([flatten(entry, x) for x in value])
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


def present(value: Any) -> Any:
    if value is None or isinstance(value, str) or value != value:
        raise ValueError(f"expected a number, not {value!r}")
    return value


def by_column(rows: list[list[Any]]) -> list[list[Any]]:
    return [[x for part in own for x in part] if type(own[0]) is list else list(own) for own in zip(*rows)]


def numbers_in(space: list[Any], value: Any) -> list[float]:
    """One observation from a Gymnasium space, flattened as Gymnasium does it."""
    value = value.tolist() if hasattr(value, "tolist") else value
    is_row = isinstance(value, list | tuple)
    match space:
        case ["Box" | "MultiBinary", [], *_] if not is_row and isfinite(present(value)):
            return [value]
        case ["Box" | "MultiBinary", [length, *rest], *_] if is_row and len(value) == length:
            return [x for entry in value for x in numbers_in(["Box", rest], entry)]
        case ["Discrete" | "MultiDiscrete", int(count), start] if value in range(start, start + count):
            return [float(value == start + k) for k in range(count)]
        case ["MultiDiscrete" as kind, list(counts), starts] if is_row and len(value) == len(counts):
            return [x for *own, entry in zip(counts, starts, value) for x in numbers_in([kind, *own], entry)]
        case ["Dict", *parts] if isinstance(value, Mapping) and all(key in value for key, _ in parts):
            return [x for key, part in parts for x in numbers_in(part, value[key])]
        case ["Tuple", *parts] if is_row and len(value) == len(parts):
            return [x for part, entry in zip(parts, value) for x in numbers_in(part, entry)]
        case ["Text", length, known] if isinstance(value, str) and len(value) <= length:
            return [*map(known.index, value), *[len(known)] * (length - len(value))]
        case ["OneOf", *parts] if is_row and len(value) == 2 and value[0] in range(len(parts)):
            own = numbers_in(parts[value[0]], value[1])
            return [value[0], *own, *own[:1] * (size_of(space) - 1 - len(own))]
    raise ValueError(f"{value!r:.60} is not one observation from the space {space!s:.80}")


def size_of(space: list[Any]) -> int:
    match space:
        case ["Box" | "MultiBinary", shape, *_]:
            return prod(shape)
        case ["MultiDiscrete" as kind, list(counts), _]:
            return sum(size_of([kind, x, 0]) for x in counts)
        case ["Dict" | "Tuple" as kind, *parts]:
            return sum(size_of(x[1] if kind == "Dict" else x) for x in parts)
        case ["OneOf", *parts]:
            return 1 + max(size_of(x) for x in parts)
    return space[1]


def check_bounds(bounds: Any, numbers: list[float]) -> None:
    for place, (x, low, high) in enumerate(zip(numbers, *bounds or ((), ()))):
        slack = 1e-6 * abs(x)
        if (low is not None and x + slack < low) or (high is not None and x - slack > high):
            raise ValueError(f"entry {place} of the observation is {x:g}, outside its space: {low} to {high}")


def allowed_by(mask: Any, sizes: list[int]) -> list[list[int]]:
    """The places that each entry of an action may have. A mask that allows none bars none."""
    flags: list[Any] = [1] * sum(sizes) if mask is None else list(mask)
    while any(hasattr(x, "__len__") for x in flags):
        flags = [x for part in flags for x in (part if hasattr(part, "__len__") else [part])]
    if len(flags) != sum(sizes) or any(x not in (0, 1) for x in flags):
        raise ValueError(f"the action mask must have {sum(sizes)} entries, each 0 or 1")
    rest = iter(flags)
    return [[k for k in range(size) if next(rest)] or list(range(size)) for size in sizes]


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
