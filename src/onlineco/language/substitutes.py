"""What takes the place of a function or a method of Python's, once it meets a traced value."""

import bisect
import collections
import copy
import dataclasses
import functools
import heapq
import itertools
import math
import operator
import statistics
from typing import Any

import numpy as np

from onlineco import ops
from onlineco.language import intrinsics, library, numerics, vectors

# These also take the place of a call on constants, since their results may be changed or looped over.
ALWAYS: dict[Any, Any] = {
    zip: intrinsics.zipped, enumerate: intrinsics.enumerated, reversed: intrinsics.backwards,
    itertools.count: intrinsics.counting, collections.deque: intrinsics.queue, dict: library.dictionary,
    copy.copy: intrinsics.copied, copy.deepcopy: intrinsics.deep_copy,
    dataclasses.replace: intrinsics.replaced,
    isinstance: intrinsics.is_instance, type: intrinsics.class_of, len: intrinsics.size,
    heapq.heappush: library.heap_push, heapq.heappop: library.heap_pop, heapq.heapify: library.heapify,
    heapq.heapreplace: library.heap_replace, heapq.heappushpop: library.heap_push_pop,
    bisect.insort: library.insort, bisect.insort_left: library.insort_left,
}  # fmt: skip

_ENTRYWISE = {
    np.minimum: ops.minimum, np.maximum: ops.maximum, np.where: ops.where, np.abs: abs,
    np.sign: vectors.sign,
    np.exp: ops.exp, np.log: ops.log, np.sqrt: ops.sqrt, np.power: numerics.power, np.tanh: numerics.tanh,
    np.floor: vectors.real_floor, np.ceil: vectors.real_ceiling, np.round: vectors.real_round,
    np.rint: vectors.real_round, np.sin: numerics.sine, np.cos: numerics.cosine, np.log2: numerics.log_2,
    np.log10: numerics.log_10, np.log1p: numerics.log_of_1_plus, np.expm1: numerics.exponential_less_1,
    np.isnan: numerics.is_nan, np.isinf: numerics.is_infinite, np.isfinite: numerics.is_finite,
    np.hypot: numerics.hypot, np.square: vectors.square, np.arctan: numerics.arc_tangent,
    np.arctan2: numerics.arc_tangent, np.mod: operator.mod,
}  # fmt: skip

FUNCTIONS: dict[Any, Any] = {
    bool: intrinsics.truth, int: numerics.truncated, float: ops.real, round: numerics.rounded,
    pow: numerics.power, divmod: numerics.quotient_and_rest, range: intrinsics.span,
    list: intrinsics.listed, tuple: intrinsics.tupled, sum: library.total, min: library.least,
    max: library.greatest, any: library.any_of, all: library.all_of, sorted: library.in_order,
    next: library.first, map: library.mapped, filter: library.filtered,
    itertools.chain: library.chained, itertools.accumulate: library.accumulated,
    itertools.pairwise: library.in_pairs, functools.reduce: library.reduced, statistics.mean: vectors.mean,
    heapq.nsmallest: library.smallest, heapq.nlargest: library.largest,
    bisect.bisect_left: library.bisect_left, bisect.bisect_right: library.bisect_right,
    math.floor: numerics.floor, math.ceil: numerics.ceiling, math.trunc: numerics.truncated,
    math.sqrt: numerics.root, math.exp: numerics.exponential, math.log: numerics.logarithm,
    math.log2: numerics.log_2, math.log10: numerics.log_10, math.log1p: numerics.log_of_1_plus,
    math.expm1: numerics.exponential_less_1, math.pow: numerics.real_power, math.tanh: numerics.tanh,
    math.sin: numerics.sine, math.cos: numerics.cosine, math.tan: numerics.tangent,
    math.hypot: numerics.hypot, math.dist: numerics.distance, math.fabs: numerics.size,
    math.copysign: numerics.with_sign, math.fmod: numerics.rest_towards_zero, math.isnan: numerics.is_nan,
    math.isinf: numerics.is_infinite, math.isfinite: numerics.is_finite, math.isclose: numerics.is_close,
    math.gcd: numerics.common_divisor, math.factorial: numerics.factorial, math.comb: numerics.combinations,
    math.lcm: numerics.common_multiple, math.isqrt: numerics.whole_root, math.perm: numerics.arrangements,
    math.sinh: numerics.hyperbolic_sine, math.cosh: numerics.hyperbolic_cosine, math.asin: numerics.arc_sine,
    math.acos: numerics.arc_cosine, math.atan: numerics.arc_tangent, math.atan2: numerics.arc_tangent,
    math.degrees: numerics.in_degrees, math.radians: numerics.in_radians, math.erf: numerics.error_function,
    math.erfc: numerics.error_complement, math.lgamma: numerics.log_gamma, math.gamma: numerics.gamma,
    math.fsum: library.total, math.prod: library.product,
    np.clip: vectors.clipped, np.array: vectors.array, np.asarray: vectors.array, np.sum: library.total,
    np.prod: library.product, np.mean: vectors.mean, np.std: vectors.deviation, np.dot: vectors.dot,
    np.min: library.least, np.max: library.greatest, np.argmin: vectors.place_of_least,
    np.argmax: vectors.place_of_greatest, np.any: library.any_of, np.all: library.all_of,
    np.count_nonzero: vectors.count_true, np.searchsorted: library.search_sorted,
    np.var: vectors.variance, np.median: vectors.median, statistics.median: vectors.median,
    np.linalg.norm: vectors.norm, np.cumsum: vectors.running_sums, np.sort: vectors.in_order,
    np.argsort: vectors.places_in_order, np.roll: vectors.rolled, np.concatenate: vectors.concatenated,
    np.append: vectors.appended, np.interp: vectors.interpolated,
    np.float64: ops.real, np.int64: numerics.truncated,
    **{name: functools.partial(vectors.entrywise, function) for name, function in _ENTRYWISE.items()},
}  # fmt: skip

OF_SEQUENCES: dict[str, Any] = {
    "append": library.add, "appendleft": library.add_first, "extend": library.extend,
    "insert": library.insert, "pop": library.pop,
    "popleft": library.pop_first, "remove": library.remove, "clear": library.clear,
    "sort": library.sort, "reverse": library.reverse, "rotate": library.rotate, "index": library.index_of,
    "count": library.count_of, "copy": intrinsics.copied,
}  # fmt: skip
OF_DICTIONARIES: dict[str, Any] = {
    "keys": library.keys, "values": library.values, "items": library.items, "get": library.get,
    "update": library.update, "setdefault": library.set_default, "copy": intrinsics.copied,
}  # fmt: skip
OF_NUMBERS: dict[str, Any] = {
    "bit_count": numerics.bit_count, "bit_length": numerics.bit_length, "is_integer": numerics.is_integer,
    "item": numerics.itself,
}  # fmt: skip
OF_ARRAYS: dict[str, Any] = {
    "copy": numerics.itself, "mean": vectors.mean, "dot": vectors.dot, "tolist": intrinsics.listed,
    "clip": vectors.clipped, "std": vectors.deviation, "cumsum": vectors.running_sums,
    "astype": vectors.array,
}  # fmt: skip
