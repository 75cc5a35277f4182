"""The closed list of what compiles: each function or method of Python's, and what takes its place."""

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
from onlineco.language import array_functions as af
from onlineco.language import arrays, intrinsics, keyed, library, numerics, values, vectors

# These also take the place of a call on constants, since their results may be changed or looped over.
ALWAYS: dict[Any, Any] = {
    zip: library.zipped, enumerate: library.enumerated, reversed: intrinsics.backwards,
    map: library.mapped, filter: library.filtered, next: library.first,
    itertools.count: intrinsics.counting, collections.deque: intrinsics.queue, dict: library.dictionary,
    collections.OrderedDict: keyed.ordered_dictionary,
    copy.copy: intrinsics.copied, copy.deepcopy: intrinsics.deep_copy,
    dataclasses.replace: intrinsics.replaced,
    isinstance: intrinsics.is_instance, type: intrinsics.type_of, len: intrinsics.size,
    heapq.heappush: library.heap_push, heapq.heappop: library.heap_pop, heapq.heapify: library.heapify,
    heapq.heapreplace: library.heap_replace, heapq.heappushpop: library.heap_push_pop,
    bisect.insort: library.insort, bisect.insort_left: library.insort_left,
}  # fmt: skip

# exp and its kin, whose last digits may differ.
_ROUGH: dict[Any, Any] = {
    math.exp: numerics.exponential, math.log: numerics.logarithm, math.log2: numerics.log_2,
    math.log10: numerics.log_10, math.log1p: numerics.log_of_1_plus, math.expm1: numerics.exponential_less_1,
    math.pow: numerics.real_power, math.sin: numerics.sine, math.cos: numerics.cosine,
    math.tan: numerics.tangent, math.asin: numerics.arc_sine, math.acos: numerics.arc_cosine,
    math.atan: numerics.arc_tangent, math.atan2: numerics.arc_tangent, math.sinh: numerics.hyperbolic_sine,
    math.cosh: numerics.hyperbolic_cosine, math.tanh: numerics.tanh, math.hypot: numerics.hypot,
    math.dist: numerics.distance, math.erf: numerics.error_function, math.erfc: numerics.error_complement,
    math.lgamma: numerics.log_gamma, math.gamma: numerics.gamma, np.interp: vectors.interpolated,
}  # fmt: skip
_ROUGH_ENTRYWISE: dict[Any, Any] = {
    np.exp: ops.exp, np.log: ops.log, np.log2: numerics.log_2, np.log10: numerics.log_10,
    np.log1p: numerics.log_of_1_plus, np.expm1: numerics.exponential_less_1, np.sin: numerics.sine,
    np.cos: numerics.cosine, np.tanh: numerics.tanh, np.arctan: numerics.arc_tangent,
    np.arctan2: numerics.arc_tangent, np.hypot: numerics.hypot,
}  # fmt: skip
ROUGH = {*_ROUGH, *_ROUGH_ENTRYWISE, ops.exp, ops.log}

_ENTRYWISE: dict[Any, Any] = _ROUGH_ENTRYWISE | {
    np.add: operator.add, np.subtract: operator.sub, np.multiply: operator.mul, np.divide: operator.truediv,
    np.floor_divide: operator.floordiv, np.mod: operator.mod, np.power: operator.pow,
    np.negative: operator.neg, np.abs: abs, np.minimum: vectors.minimum, np.maximum: vectors.maximum,
    np.sign: vectors.sign, np.sqrt: ops.sqrt, np.square: vectors.square, np.floor: vectors.real_floor,
    np.ceil: vectors.real_ceiling, np.rint: vectors.real_round, np.isnan: numerics.is_nan,
    np.isinf: numerics.is_infinite, np.isfinite: numerics.is_finite, np.logical_not: operator.not_,
    np.logical_and: vectors.conjunction, np.logical_or: vectors.disjunction,
}  # fmt: skip

# Each is both a function of NumPy's and a method of its arrays.
_OF_BOTH: dict[str, Any] = {
    "sum": af.total, "prod": af.product, "mean": af.mean, "var": af.variance, "std": af.deviation,
    "min": af.least, "max": af.greatest, "argmin": af.place_of_least, "argmax": af.place_of_greatest,
    "any": af.any_of, "all": af.all_of, "cumsum": af.running_sums, "dot": af.dot, "nonzero": arrays.nonzero,
    "reshape": af.reshape, "ravel": af.ravel, "transpose": af.transpose, "clip": vectors.clipped,
    "round": vectors.rounded, "argsort": vectors.places_in_order, "searchsorted": vectors.search_sorted,
}  # fmt: skip
_OF_NUMPY: dict[Any, Any] = {
    np.array: af.array, np.copy: af.array, np.asarray: af.as_array, np.zeros: af.zeros, np.ones: af.ones,
    np.full: af.full, np.zeros_like: af.zeros_like, np.ones_like: af.ones_like, np.full_like: af.full_like,
    np.arange: af.arange, np.where: af.where, np.flatnonzero: af.flat_places, np.argwhere: af.places_as_rows,
    np.count_nonzero: af.count_true, np.amin: af.least, np.amax: af.greatest, np.array_equal: af.are_equal,
    np.concatenate: af.concatenate, np.append: af.append, np.stack: af.stack, np.vstack: af.stack_rows,
    np.hstack: af.stack_beside, np.column_stack: af.stack_columns, np.delete: af.delete, np.roll: af.roll,
    np.flip: af.flip, np.flipud: af.flip_rows, np.fliplr: af.flip_columns, np.rot90: af.turned,
    np.diff: af.differences, np.outer: af.outer, np.matmul: af.dot, np.linalg.norm: af.norm,
    np.sort: vectors.in_order, np.median: vectors.median, np.bincount: vectors.counts,
    np.float64: functools.partial(af.array, dtype=float), np.int64: functools.partial(af.array, dtype=int),
    **{getattr(np, name): function for name, function in _OF_BOTH.items()},
    **{ufunc: af.of_entries(function, ufunc.nin) for ufunc, function in _ENTRYWISE.items()},
}  # fmt: skip

# Python's own functions of numbers give none of NumPy's scalars.
OF_PYTHONS_NUMBERS: dict[Any, Any] = {key: x for key, x in _ROUGH.items() if key is not np.interp} | {
    bool: intrinsics.truth, int: numerics.truncated, float: ops.real,
    math.floor: numerics.floor, math.ceil: numerics.ceiling, math.trunc: numerics.truncated,
    math.sqrt: numerics.root, math.fabs: numerics.size, math.copysign: numerics.with_sign,
    math.fmod: numerics.rest_towards_zero, math.isnan: numerics.is_nan, math.isinf: numerics.is_infinite,
    math.isfinite: numerics.is_finite, math.isclose: numerics.is_close, math.gcd: numerics.common_divisor,
    math.lcm: numerics.common_multiple, math.factorial: numerics.factorial, math.comb: numerics.combinations,
    math.perm: numerics.arrangements, math.isqrt: numerics.whole_root, math.degrees: numerics.in_degrees,
    math.radians: numerics.in_radians,
}  # fmt: skip

FUNCTIONS: dict[Any, Any] = _ROUGH | _OF_NUMPY | OF_PYTHONS_NUMBERS | {
    round: numerics.rounded, pow: numerics.power, divmod: numerics.quotient_and_rest, range: intrinsics.span,
    list: intrinsics.listed, tuple: intrinsics.tupled, set: keyed.new_set, frozenset: keyed.new_frozen_set,
    sum: library.total, min: library.least, max: library.greatest, any: library.any_of, all: library.all_of,
    sorted: library.in_order, iter: library.chained, itertools.chain: library.chained,
    itertools.accumulate: library.accumulated, itertools.pairwise: library.in_pairs,
    functools.reduce: library.reduced, statistics.mean: library.exact_mean, statistics.median: library.median,
    heapq.nsmallest: library.smallest, heapq.nlargest: library.largest,
    bisect.bisect_left: library.bisect_left, bisect.bisect_right: library.bisect_right,
    math.fsum: library.exact_total, math.prod: library.product,
}  # fmt: skip

OF_SEQUENCES: dict[str, Any] = {
    "append": library.add, "appendleft": library.add_first, "extend": library.extend,
    "insert": library.insert, "pop": library.pop,
    "popleft": library.pop_first, "remove": library.remove, "clear": library.clear,
    "sort": library.sort, "reverse": library.reverse, "rotate": library.rotate, "index": library.index_of,
    "count": library.count_of, "copy": intrinsics.copied,
}  # fmt: skip
OF_DICTIONARIES: dict[str, Any] = {
    "get": library.get, "update": library.update, "setdefault": library.set_default,
    "copy": intrinsics.copied,
    **{name: functools.partial(intrinsics.dictionary_view, name) for name in ("keys", "values", "items")},
}  # fmt: skip
OF_CHANGING_KEYS: dict[str, Any] = {
    "pop": keyed.pop, "popitem": keyed.pop_item, "move_to_end": keyed.move_to_end, "clear": keyed.clear,
}  # fmt: skip
OF_SETS: dict[str, Any] = {
    "union": keyed.union, "intersection": keyed.intersection, "difference": keyed.difference,
    "symmetric_difference": keyed.symmetric_difference, "issubset": keyed.is_subset,
    "issuperset": keyed.is_superset, "isdisjoint": keyed.are_disjoint, "copy": intrinsics.copied,
}  # fmt: skip
OF_CHANGING_SETS: dict[str, Any] = {
    "add": keyed.add, "remove": keyed.remove, "discard": keyed.discard, "clear": keyed.clear,
    "update": keyed.add_all, "difference_update": keyed.discard_all,
}  # fmt: skip
OF_NUMBERS: dict[str, Any] = {
    "bit_count": numerics.bit_count, "bit_length": numerics.bit_length, "is_integer": numerics.is_integer,
    "item": values.as_pythons, "astype": af.array,
}  # fmt: skip
OF_ARRAYS: dict[str, Any] = _OF_BOTH | {
    "copy": af.array, "astype": af.array, "flatten": af.flatten, "tolist": af.as_lists, "fill": af.fill,
    "sort": vectors.sort,
}  # fmt: skip
