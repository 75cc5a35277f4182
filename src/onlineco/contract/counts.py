"""Poisson and binomial counts: from a table if their parameters are constants, and else by inversion."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from onlineco import ops
from onlineco.core.rules import Values
from onlineco.ops import Lanes
from onlineco.ops.arrays import tracer

LARGEST = 10**9  # mean
_DEVIATIONS, _TAIL = 9, 12  # beyond which nothing counts that float64 could add to 1
_WIDEST_TABLE = 2000
_LOG_FACTORIALS = np.array([math.lgamma(k + 1) for k in range(64)])


def _log_factorial(k: Lanes) -> Lanes:
    """From a table, and past that by Stirling's series."""
    x = ops.double(ops.maximum(k, 1))
    series = (x + 0.5) * ops.log(x) - x + math.log(2 * math.pi) / 2 + (1 / 12 - 1 / (360 * x * x)) / x
    return ops.where(k < len(_LOG_FACTORIALS), ops.lookup(_LOG_FACTORIALS, k), series)


def _times_log(k: Lanes, x: Lanes) -> Lanes:
    return k * ops.log(ops.maximum(ops.double(x), 1e-300))


class Poisson(NamedTuple):
    mean: Lanes

    @property
    def most(self) -> Lanes:
        return 2 * LARGEST

    def log_chance(self, k: Lanes) -> Lanes:
        return _times_log(k, self.mean) - self.mean - _log_factorial(k)

    def ratio(self, k: Lanes) -> Lanes:
        """Of the chance of k to that of k − 1."""
        return ops.double(self.mean) / k


class Binomial(NamedTuple):
    most: Lanes
    p: Lanes  # at most a half

    @property
    def mean(self) -> Lanes:
        return self.most * self.p

    def log_chance(self, k: Lanes) -> Lanes:
        ways = _log_factorial(self.most) - _log_factorial(k) - _log_factorial(self.most - k)
        return ways + _times_log(k, self.p) + _times_log(self.most - k, 1 - ops.double(self.p))

    def ratio(self, k: Lanes) -> Lanes:
        return (self.most - k + 1) * (ops.double(self.p) / (1 - self.p)) / k


Law = Poisson | Binomial


def support(law: Law) -> tuple[Lanes, Lanes]:
    """The least and the most that it gives."""
    reach = _DEVIATIONS * ops.sqrt(law.mean)
    return ops.floor(ops.maximum(law.mean - reach, 0)), ops.minimum(
        ops.floor(law.mean + reach) + _TAIL, law.most
    )


def table_of(law: Law) -> tuple[int, tuple[float, ...]] | None:
    """The least count, and the chances from there on."""
    kind: Any = type(law)
    return _table(kind, *law) if all(isinstance(x, int | float | np.number) for x in law) else None


@functools.lru_cache(256)
def _table(kind: Any, *parameters: float) -> tuple[int, tuple[float, ...]] | None:
    least, most = map(int, support(law := kind(*parameters)))
    return (
        (least, tuple(np.exp(law.log_chance(np.arange(least, most + 1)))))
        if most - least < _WIDEST_TABLE
        else None
    )


def inverted(law: Law, uniform: Lanes) -> Lanes:
    least, most = support(law)
    chance = ops.exp(law.log_chance(least))

    def advance(so_far: Values) -> Values:
        k, chance, total = so_far
        chance = chance * law.ratio(k + 1)
        return k + 1, chance, total + chance

    limit = int(2 * _DEVIATIONS * LARGEST**0.5) + _TAIL
    return repeat_while(lambda x: (x[2] <= uniform) & (x[0] < most), advance, (least, chance, chance), limit)[
        0
    ]


def repeat_while(
    goes_on: Callable[[Values], Lanes], step: Callable[[Values], Values], first: Values, limit: int
) -> Values:
    """In each lane, for at most `limit` passes."""

    def masked(is_going: Lanes, values: Values) -> Values:
        return tuple(ops.where(is_going, new, old) for new, old in zip(step(values), values))

    if (recorder := tracer.get()) is None:
        for _ in range(limit):
            if not np.any(is_going := goes_on(first)):
                break
            first = masked(is_going, first)
        return first

    def once(_: Lanes, carry: Values) -> Values:
        later = masked(carry[0] > 0, carry[1:])
        return 1.0 * ((carry[0] > 0) & goes_on(later)), *later

    return recorder.repeat(0, limit, once, (1.0 * (recorder.faults.guard() & goes_on(first)), *first))[1:]
