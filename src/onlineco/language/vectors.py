"""NumPy's functions. They take lists and arrays too, and give NaN where those of `math` raise."""

import bisect
import itertools
from typing import Any

import numpy as np

from onlineco import ops
from onlineco.language.intrinsics import as_numbers, is_one_number, is_whole
from onlineco.language.numerics import nearest


def entrywise(function: Any, *given: Any) -> Any:
    if all(is_one_number(x) for x in given):
        return function(*given)
    arrays = [as_numbers(x) for x in given]
    return next(x for x in arrays if not is_one_number(x)).each(function, *arrays)


def clipped(x: Any, a_min: Any, a_max: Any) -> Any:
    x = x if a_min is None else entrywise(ops.maximum, x, a_min)
    return x if a_max is None else entrywise(ops.minimum, x, a_max)


def sign(x: Any) -> Any:
    return (x > 0) - (x < 0)


def real_floor(x: Any) -> Any:
    return x if is_whole(x) or not abs(x) < 2.0**52 else 1.0 * ops.floor(x)


def real_ceiling(x: Any) -> Any:
    return -real_floor(-x)


def real_round(x: Any, decimals: int = 0) -> Any:
    return x if is_whole(x) else nearest(x * 10**decimals, 0.0) / 10**decimals


def array(entries: Any, dtype: Any = None) -> Any:
    found = as_numbers(entries)
    return found if dtype is None else entrywise(dtype, found)


def mean(entries: Any) -> Any:
    return sum(entries) / len(entries)


def median(entries: Any) -> Any:
    ordered = sorted(entries)
    return (ordered[len(ordered) // 2] + ordered[(len(ordered) - 1) // 2]) / 2


def variance(entries: Any) -> Any:
    middle = mean(entries)
    return sum((x - middle) ** 2 for x in entries) / len(entries)


def deviation(entries: Any) -> Any:
    return ops.sqrt(variance(entries))


def dot(one: Any, other: Any) -> Any:
    """Either may be a constant matrix."""
    if _is_matrix(one):
        return as_numbers([dot(row, other) for row in one])
    if _is_matrix(other):
        return dot(other.T, one)
    return sum(a * b for a, b in zip(one, other, strict=True))


def _is_matrix(x: Any) -> bool:
    return isinstance(x, np.ndarray) and x.ndim == 2


def norm(entries: Any) -> Any:
    return ops.sqrt(dot(entries, entries))


def square(x: Any) -> Any:
    return x * x


def running_sums(entries: Any) -> Any:
    return as_numbers(list(itertools.accumulate(entries)))


def in_order(entries: Any) -> Any:
    return as_numbers(sorted(entries))


def places_in_order(entries: Any) -> Any:
    return as_numbers(sorted(range(len(entries)), key=lambda place: entries[place]))


def rolled(entries: Any, shift: Any) -> Any:
    return as_numbers([entries[(place - shift) % len(entries)] for place in range(len(entries))])


def concatenated(arrays: Any) -> Any:
    return as_numbers([x for entries in arrays for x in entries])


def appended(entries: Any, others: Any) -> Any:
    return concatenated((entries, [others] if is_one_number(others) else others))


def interpolated(x: Any, points: Any, values: Any) -> Any:
    above = bisect.bisect_right(points, x)
    if not 0 < above < len(points):
        return values[-1 if above else 0]
    slope = (values[above] - values[above - 1]) / (points[above] - points[above - 1])
    return values[above - 1] + slope * (x - points[above - 1])


def place_of_least(entries: Any) -> Any:
    return min(enumerate(entries), key=lambda pair: pair[1])[0]


def place_of_greatest(entries: Any) -> Any:
    return max(enumerate(entries), key=lambda pair: pair[1])[0]


def count_true(entries: Any) -> Any:
    return sum(x != 0 for x in entries)
