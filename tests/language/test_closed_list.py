"""Each thing that compiles gives what its original gives, or else refuses."""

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

import numpy as np
import pytest

from onlineco.compiler.faults import Outgrown
from onlineco.compiler.scalar import OnPython, unflattened
from onlineco.core.errors import Uncompilable
from onlineco.language import calls, substitutes
from onlineco.language.boundary import as_state, compiled
from onlineco.language.flat import as_json, in_python

USUAL = {bool: [False, True], int: [-3, 0, 1, 2, 7], float: [-2.5, 0.3, 1.0, 4.75]}
EDGES = {
    bool: [],
    int: [-(2**63), 2**63 - 1, 2**53 + 1, 2**31, 64, 21, -1],
    float: [0.0, -0.0, 0.5, 2.675, 1e-20, 1e18, 2.0**53, -1e300, math.inf, -math.inf, math.nan],
}
TABLE, SHAPES = np.arange(12).reshape(3, 4) - 5, [np.array([[1, 2, 3]]), np.array([[1, 0], [2, 3]])]


def is_same(found, wanted, slack):
    if isinstance(wanted, dict):
        return list(found) == list(wanted) and is_same(list(found.values()), list(wanted.values()), slack)
    if isinstance(wanted, list):
        return len(found) == len(wanted) and all(is_same(*pair, slack) for pair in zip(found, wanted))
    if found == wanted or (found != found and wanted != wanted):
        return True
    return bool(slack) and math.isclose(found, wanted, rel_tol=slack, abs_tol=slack / 100)


def trace_of(function, *examples):
    return OnPython(lambda *given: (compiled(function, as_state)(*given),), *examples)


def check(function, kinds, slack=0.0, must_compile=True):
    """On usual values it must compile, unless Python raises. On the edges it may refuse."""
    traced = functools.cache(lambda: trace_of(function, *(kind() for kind in kinds)))

    def played(values):
        try:
            return as_json(in_python(unflattened(traced().results, traced()(list(values))))[0])
        except Outgrown:
            traced.cache_clear()
            return played(values)

    for values in itertools.product(*(USUAL[kind] + EDGES[kind] for kind in kinds)):
        is_usual = all(x in USUAL[type(x)] for x in values)
        try:
            found = played(values)
        except Uncompilable as refusal:
            if not is_usual:
                continue
            found = refusal
        try:
            with np.errstate(all="ignore"):
                wanted = as_json(function(*values))
        except (ArithmeticError, ValueError, TypeError, LookupError, StopIteration):
            assert isinstance(found, Uncompilable), f"only Python raises, for {values}"
            continue
        if isinstance(found, Uncompilable):
            assert not must_compile, f"{found}, for {values}"
        else:
            assert is_same(found, wanted, slack), f"{found} is not {wanted}, for {values}"


def of_one(function):
    return lambda x: function(x)


def of_two(function):
    return lambda x, y: function(x, y)


def name_of(thing):
    return (
        getattr(thing, "__name__", str(thing))
        if not hasattr(thing, "__code__")
        else thing.__code__.co_firstlineno
    )


OF_ONE = [
    abs, bool, int, float, round, operator.neg, operator.pos, operator.not_, math.floor, math.ceil,
    math.trunc, math.sqrt, math.fabs, math.isnan, math.isinf, math.isfinite, math.degrees, math.radians,
    np.abs, np.negative, np.sign, np.sqrt, np.square, np.floor, np.ceil, np.rint, np.round, np.isnan,
    np.isinf, np.isfinite, np.logical_not, np.float64, np.int64,
]  # fmt: skip
KIN_OF_EXP = [
    math.exp, math.expm1, math.log, math.log2, math.log10, math.log1p, math.sin, math.cos, math.tan,
    math.asin, math.acos, math.atan, math.sinh, math.cosh, math.tanh, math.erf, math.erfc, math.gamma,
    math.lgamma, np.exp, np.expm1, np.log, np.log2, np.log10, np.log1p, np.sin, np.cos, np.tanh, np.arctan,
]  # fmt: skip
OF_TWO = [
    operator.add, operator.sub, operator.mul, operator.truediv, operator.floordiv, operator.mod, operator.lt,
    operator.le, operator.gt, operator.ge, operator.eq, operator.ne, min, max, divmod, math.copysign,
    math.fmod, math.isclose, np.add, np.subtract, np.multiply, np.divide, np.minimum, np.maximum,
    np.logical_and, np.logical_or,
]  # fmt: skip
MAY_REFUSE = [
    pow, math.pow, np.power, math.hypot, np.hypot, math.atan2, np.arctan2, math.log, np.mod, np.floor_divide,
]  # fmt: skip
OF_WHOLE_NUMBERS = [
    operator.and_, operator.or_, operator.xor, operator.rshift, math.gcd, math.lcm,
    lambda x, y: x << abs(y) % 70,
    lambda x, y: (x * 6364136223846793005 + y) & 0xFFFFFFFF,
    lambda x, y: (x.bit_count(), y.bit_length(), ~int(x), x**3, math.isqrt(abs(y))),
    lambda x, y: (math.comb(abs(x) % 80, y % 5), math.perm(abs(x) % 30, y % 40), math.factorial(abs(y) % 25)),
    lambda x, y: (round(x, -1), round(y, 2), 2 ** (abs(y) % 70) | 1),
]  # fmt: skip


@pytest.mark.parametrize("function", OF_ONE, ids=name_of)
def test_a_function_of_one_number(function):
    for kind in (int, float):
        check(of_one(function), [kind])


@pytest.mark.parametrize("function", KIN_OF_EXP, ids=name_of)
def test_exp_and_its_kin_differ_in_the_last_digits_alone(function):
    for kind in (int, float):
        check(of_one(function), [kind], 1e-13, must_compile=False)
    check(lambda x: function(1 / (2 + abs(x))), [float], 1e-13)


@pytest.mark.parametrize("function", OF_TWO, ids=name_of)
def test_a_function_of_two_numbers(function):
    for kinds in ((int, int), (float, float), (int, float), (bool, float), (bool, bool), (int, bool)):
        check(of_two(function), kinds)


@pytest.mark.parametrize("function", MAY_REFUSE, ids=name_of)
def test_a_function_of_two_that_may_refuse(function):
    for kinds in ((int, int), (float, float), (float, int)):
        check(of_two(function), kinds, 1e-12, must_compile=False)
    check(lambda x, y: function(abs(x) + 1, abs(y) + 2), (float, float), 1e-12)


@pytest.mark.parametrize("function", OF_WHOLE_NUMBERS, ids=name_of)
def test_a_function_of_whole_numbers(function):
    check(of_two(function), (int, int))


@dataclasses.dataclass
class Pair:
    first: float
    second: float


def changed(entries, change):
    return change(entries), entries


def twice(iterator):
    return list(iterator), list(iterator)


def grown(x, y):
    loads, seen = {"a": x, "b": y}, []
    for name, load in loads.items():
        seen.append(load)
        loads["b"] = name == "a"
    return seen


def heaped(x, y):
    heap = [3, x, 1, y]
    heapq.heapify(heap)
    heapq.heappush(heap, x)
    return heapq.heappop(heap), heapq.heapreplace(heap, y), heapq.heappushpop(heap, 2), heap


OF_LISTS = [
    lambda x, y: (sum([x, 0.1, y, 0.2]), sum([x, y], start=2), math.prod([x, y], start=3)),
    lambda x, y: (min([x, 1, y]), max(x, 1, y, key=abs), min([], default=x), any([x, y]), all([x, y])),
    lambda x, y: (
        sorted([x, 1, y]),
        sorted([x, 1, y], key=abs, reverse=True),
        statistics.median([x, y, 1, 0]),
    ),
    lambda x, y: (heapq.nsmallest(2, [x, 1, y]), heapq.nlargest(2, [x, 1, y], key=abs)),
    lambda x, y: (bisect.bisect_left([0, 1, 2], x), bisect.bisect_right([0, -1, -2], y, key=abs)),
    lambda x, y: changed([0, 1], lambda own: (bisect.insort(own, x), bisect.insort_left(own, y))),
    lambda x, y: (list(zip([x, 1], (y, 2, 3))), list(enumerate([x, y], 1)), list(reversed([x, y]))),
    lambda x, y: list(zip((z for z in (x, y, 1) if z > 0), itertools.count(5))),
    lambda x, y: (list(map(max, [x, 1], [0, y])), tuple(filter(None, [x, y])), next(iter([x, y]))),
    lambda x, y: (list(itertools.accumulate([x, y, 1], max)), list(itertools.accumulate([x, y], initial=1))),
    lambda x, y: (list(itertools.chain([x], (y,))), list(itertools.pairwise([x, y, 1]))),
    lambda x, y: (statistics.mean([x > 0, 2]), dataclasses.replace(Pair(x, 1), second=y), list(range(x > 0))),
    lambda x, y: functools.reduce(operator.sub, [x, y], 1),
    lambda x, y: changed([x, 1], lambda own: (own.append(y), own.insert(1, 4), own.pop(0), own.reverse())),
    lambda x, y: changed([x, 1], lambda own: (own.extend([y]), own.remove(1), own.sort(), own.copy())),
    lambda x, y: changed([1, 7], lambda own: (own.count(x), own.index(7 if y else 1), own.clear())),
    lambda x, y: changed(
        collections.deque([x], 2), lambda own: (own.append(y), own.appendleft(1), own.rotate())
    ),
    lambda x, y: changed(collections.deque([x, y]), lambda own: own.popleft()),
    lambda x, y: changed({"a": x}, lambda own: (own.setdefault("b", y), own.update(c=1), own.get("d", x))),
    lambda x, y: (
        list(dict([("a", x)], b=1).values()),
        list({"a": y}.keys()),
        copy.deepcopy([[x]]),
        copy.copy({"b": y}),
    ),
    lambda x, y: (isinstance(x, int | float), type([x]) is list, len(range(3)), round(0.1 * x, 1)),
    lambda x, y: [0.5, x][y > 0] % 2,
    grown,
    heaped,
]


@pytest.mark.parametrize("function", OF_LISTS, ids=name_of)
def test_a_function_of_lists(function):
    check(function, (int, int))
    check(function, (float, float))


def cached(x, y):
    pages = collections.OrderedDict([(1, 0)])
    for page in (x, y, 2, x):
        pages[page] = pages.get(page, 0) + 1
        pages.move_to_end(page)
        if len(pages) > 2:
            pages.popitem(last=False)
    return pages, list(pages), sum(pages.values()), pages.pop(7, None)


def counted(x, y):
    counts, names = collections.defaultdict(int), {}
    for key in (x, y, 1):
        counts[key] += 1
        names[key, 0] = "one" if key == 1 else "other"
    del names[1, 0]
    return counts, names, max(counts, key=counts.get), [key for key, _ in counts.items()]


def collected(x, y):
    seen = set()
    seen.add(x)
    seen |= {y, 2}
    seen.discard(0)
    alias = seen
    alias -= {7}
    return seen, len(seen), sorted(seen), sum(z % 5 for z in seen), max(seen), 1 in seen


OF_KEYS = [
    cached,
    counted,
    collected,
    lambda x, y: ({x, 1} | {y}, {x, 1} & {y, 1}),
    lambda x, y: ({x, 1} - {y}, frozenset([x]).union([y])),
    lambda x, y: {x, 1} ^ {y},
    lambda x, y: {x} <= {y, 1},
    lambda x, y: {x, 1} < {y, 1},
    lambda x, y: {x, 1} == {y, 1},
    lambda x, y: {x, 1} != {y},
    lambda x, y: {x, 1} >= {y},
    lambda x, y: {x} > {y},
    lambda x, y: ({x}.issubset([y]), {x, 1}.issuperset([y]), {1}.isdisjoint([x]), {z % 2 for z in (x, y)}),
    lambda x, y: ({x}.intersection([y]), {x}.difference([y]), {x}.symmetric_difference([y]), {x}.copy()),
    lambda x, y: changed({x, 1}, lambda own: (own.update([y]), own.difference_update([2]), own.remove(1))),
    lambda x, y: changed({x: y}, lambda own: own.clear()),
]


@pytest.mark.parametrize("function", OF_KEYS, ids=name_of)
def test_sets_and_dictionaries_that_change(function):
    check(function, (int, int))


def line(x, y):
    return np.array([x, 1, y, -2])


def grid(x, y):
    return np.array([[x, 1, y], [2, y, 0]])


def through_views(x, y):
    board = grid(x, y)
    row, column, same = board[0], board[:, 1], board
    row += 1
    column[:] = column[::-1]
    board[board > 2] = 0
    board[[0, 1], [2, 0]] *= 2
    board.T[2, 1] = 2.9
    board.reshape(-1)[1:] = board.ravel()[:-1]
    return same, row.copy(), column.copy()


def from_constants(x, y):
    first = second = np.zeros((2, 2), dtype=int)
    if x > 0:
        first[1, int(y > 0)] = 5
    flags = np.ones(3, bool)
    flags[: int(y > 0) + 1] = False
    return second.copy(), ~flags, flags[0] + flags[2]


OF_ARRAYS = [
    through_views,
    from_constants,
    lambda x, y: (
        grid(x, y) * [1, 2, 3] - 1,
        -line(x, y),
        abs(line(x, y)) / 2,
        line(x, y)[:, None] > line(y, x),
    ),
    lambda x, y: [f(grid(x, y)) for f in (np.sum, np.prod, np.min, np.max, np.amin, np.amax, np.mean)],
    lambda x, y: [f(grid(x, y), axis=0) for f in (np.sum, np.argmin, np.argmax, np.any, np.all, np.cumsum)],
    lambda x, y: [f(grid(x, y), axis=-1) for f in (np.var, np.std, np.count_nonzero, np.diff, np.flip)],
    lambda x, y: (grid(x, y).sum(1, keepdims=True), line(x, y).std(ddof=1), grid(x, y).argmax()),
    lambda x, y: (
        np.full(137, 0.1 * x).sum(),
        (np.arange(19) / 7 * y).sum(),
        np.full(9 + (x > 0), 0.1).sum(),
    ),
    lambda x, y: (
        line(x, y)[line(x, y) > 0],
        grid(x, y)[grid(x, y).any(axis=1)],
        TABLE[[x > 0, True, y > 0]],
    ),
    lambda x, y: (
        np.nonzero(grid(x, y)),
        np.where(line(x, y) > 0),
        np.flatnonzero(line(x, y)),
        np.argwhere(grid(x, y)),
    ),
    lambda x, y: (
        np.where(line(x, y) > 0, line(y, x), 0.5),
        np.clip(line(x, y), 0, 2),
        line(x, y).clip(0, None),
    ),
    lambda x, y: (
        np.vstack([line(x, y), [1, 2, 3, 4]]),
        np.hstack([grid(x, y), grid(y, x)]),
        np.hstack([[x], y]),
    ),
    lambda x, y: (np.stack([line(x, y), line(y, x)], axis=1), np.column_stack([line(x, y), line(y, x)])),
    lambda x, y: (
        np.concatenate([grid(x, y), grid(y, x)], axis=1),
        np.append(line(x, y), 3),
        np.delete(line(x, y), -1),
    ),
    lambda x, y: (
        np.roll(line(x, y), int(x > 0) - 2),
        np.roll(grid(x, y), 1, axis=1),
        np.roll(grid(x, y), 2),
    ),
    lambda x, y: (
        np.flipud(grid(x, y)),
        np.fliplr(grid(x, y)),
        np.transpose(grid(x, y)),
        grid(x, y).T.flatten(),
    ),
    lambda x, y: [np.rot90(SHAPES[int(x > 0)], k).ravel() for k in (int(y > 0), 2 + (y > 1))],
    lambda x, y: (np.reshape(grid(x, y), (3, -1)), np.ravel(grid(x, y).T), grid(x, y).shape, grid(x, y).size),
    lambda x, y: (np.zeros((int(x > 0) + 1, 2)), np.ones(9 * int(y > 0), int), np.arange(int(x > 0), 3)),
    lambda x, y: (np.zeros_like(line(x, y)), np.ones_like(grid(x, y), bool), np.full_like(line(x, y), 2.5)),
    lambda x, y: (np.sort(line(x, y)), np.argsort(line(x, y), kind="stable"), np.median(line(x, y))),
    lambda x, y: (
        np.searchsorted([0, 1, 3], x),
        np.searchsorted(TABLE[2], y, side="right"),
        np.bincount([x > 0, 3]),
    ),
    lambda x, y: changed(line(x, y), lambda own: (own.sort(), own.tolist(), np.copy(own), own.fill(y))),
    lambda x, y: (line(x, y).astype(int), np.asarray([x, y], float), np.round(line(x, y) / 3, 1), x in TABLE),
    lambda x, y: (np.array_equal(line(x, y), line(y, x)), np.outer([x, 1], [y, 2]), line(x, y)[0].item()),
    lambda x, y: ((line(x, y)[0] > 0) + (line(x, y)[2] > 0), TABLE[int(x > 0), 1:][::-1], [*grid(x, y)[1]]),
]
ROUGH_OF_ARRAYS = [
    lambda x, y: (grid(x, y) @ [1, 2, 3], np.dot([1, 2], grid(x, y)), np.matmul(grid(x, y), TABLE)),
    lambda x, y: (np.linalg.norm(line(x, y)), np.interp(x, [-1, 0, 2], [3, 1, 2]), math.dist((x, y), (1, 2))),
]


@pytest.mark.parametrize("function", OF_ARRAYS + ROUGH_OF_ARRAYS, ids=name_of)
def test_a_function_of_arrays(function):
    for kinds in ((int, int), (float, float)):
        check(function, kinds, 1e-12 * (function in ROUGH_OF_ARRAYS))


NARROW, COUNTS = np.array([100, 120], np.int8), collections.Counter([0])


@pytest.mark.parametrize(
    "function",
    [
        lambda x: twice(zip([x, 1], [2, 3])),
        lambda x: math.fsum([0.1 * x] * 10),
        lambda x: statistics.mean([0.1 * x, 0.2, 0.3]),
        lambda x: NARROW[x % 2] * 2,
        lambda x: COUNTS[x],
        lambda x: str(x) == "7",
        lambda x: pow(x, 3, 7),
        lambda x: [x, 1, x].index(x, 1),
        lambda x: list({x, 8, 16}),
        lambda x: np.argsort([x, 1, 1]),
        lambda x: np.add([x], 1, np.zeros(1)),
        lambda x: 2 in {x: 1}.keys() | {2},
    ],
    ids=name_of,
)
def test_what_cannot_be_exact_is_refused(function):
    check(function, [int], must_compile=False)
    with pytest.raises(AssertionError):
        check(function, [int])


def test_every_entry_of_the_list_is_tried(monkeypatch):
    tried, substituted = set(), calls._substituted
    monkeypatch.setattr(
        calls, "_substituted", lambda original, *rest: tried.add(original) or substituted(original, *rest)
    )
    for function in (*OF_WHOLE_NUMBERS, *OF_LISTS, *OF_KEYS, *OF_ARRAYS, *ROUGH_OF_ARRAYS):
        trace_of(function, 1, 2)
    direct = {*OF_ONE, *KIN_OF_EXP, *OF_TWO, *OF_WHOLE_NUMBERS, *MAY_REFUSE, math.fsum}
    assert (substitutes.ALWAYS | substitutes.FUNCTIONS).keys() - tried - direct == set()
