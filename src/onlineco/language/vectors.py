"""More of NumPy, in ordinary Python: functions of single entries, and of arrays with one axis."""

import bisect
from typing import Any

import numpy as np

from onlineco import ops
from onlineco.language.intrinsics import doubt, is_whole
from onlineco.language.numerics import nearest

_STABLE = "stable", "mergesort"


def minimum(a: Any, b: Any) -> Any:
    return a if a < b or (not is_whole(a) and a != a) else b


def maximum(a: Any, b: Any) -> Any:
    return a if a > b or (not is_whole(a) and a != a) else b


def clipped(a: Any, a_min: Any = None, a_max: Any = None) -> Any:
    a = a if a_min is None else np.maximum(a, a_min)
    return np.array(a) if a_max is None else np.minimum(a, a_max)


def sign(x: Any) -> Any:
    found = int(x > 0) - int(x < 0)
    return found if is_whole(x) else 1.0 * found if x == x else x


def real_floor(x: Any) -> Any:
    return x if is_whole(x) or not abs(x) < 2.0**52 else 1.0 * ops.floor(x)


def real_ceiling(x: Any) -> Any:
    return -real_floor(-x)


def real_round(x: Any) -> Any:
    return 1.0 * (nearest(x, 0.0) if abs(1.0 * x) < 2.0**52 else x)


def rounded(a: Any, decimals: int = 0) -> Any:
    if np.array([a]).dtype != float and decimals >= 0:
        return np.array(a)
    scale = 10.0 ** abs(decimals)
    if decimals < 0:
        return (np.rint(a / scale) * scale).astype(np.array([a]).dtype)
    return np.rint(np.multiply(a, scale)) / scale


def square(x: Any) -> Any:
    return x * x


def conjunction(a: Any, b: Any) -> Any:
    return bool(a) & bool(b)


def disjunction(a: Any, b: Any) -> Any:
    return bool(a) | bool(b)


def _as_list(a: Any) -> Any:
    if np.asarray(a).ndim != 1:
        raise ValueError("this compiles for an array with one axis")
    return np.asarray(a).tolist()


def in_order(a: Any, *, kind: Any = None) -> Any:
    return np.array(sorted(_as_list(a)), np.asarray(a).dtype)


def sort(a: Any) -> None:
    a[:] = in_order(a)


def places_in_order(a: Any, *, kind: Any = None) -> Any:
    entries = _as_list(a)
    found = np.array(sorted(range(len(entries)), key=lambda place: entries[place]), int)
    if kind not in _STABLE:
        has_ties = (np.diff(np.asarray(a)[found]) == 0).any()
        doubt(has_ties, 'the order of ties in `argsort` depends on the processor; give it kind="stable"')
    return found


def median(a: Any) -> Any:
    ordered = in_order(a)
    return (1.0 * ordered[len(ordered) // 2] + ordered[(len(ordered) - 1) // 2]) / 2


def search_sorted(a: Any, v: Any, side: str = "left") -> Any:
    doubt(v != v, "NaN has no place in an order; leave it out")
    return np.int64(bisect.bisect_left(a, v) if side == "left" else bisect.bisect_right(a, v))


def interpolated(x: Any, xp: Any, fp: Any) -> Any:
    above = search_sorted(xp, x, "right")
    if not 0 < above < len(xp):
        return np.float64(fp[-1 if above else 0])
    slope = (fp[above] - fp[above - 1]) / (xp[above] - xp[above - 1])
    return np.float64(slope * (x - xp[above - 1]) + fp[above - 1])


def counts(x: Any, /, *, minlength: int = 0) -> Any:
    found = np.zeros(max(minlength, np.max(x) + 1) if len(x) else minlength, int)
    for entry in np.asarray(x):
        if entry < 0:
            raise ValueError("bincount needs numbers of 0 or more")
        found[entry] += 1
    return found
