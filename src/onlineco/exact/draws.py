"""A `Draw` whose results are arguments of the trace, so that the solver can try each of their values."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from onlineco import ops
from onlineco.compiler.recorder import Recorder
from onlineco.compiler.trace import Kind, Node
from onlineco.contract import counts
from onlineco.contract.draws import Categories, Draw, are_constant
from onlineco.exact.limits import Limits, Unsolvable
from onlineco.ops import Lanes

_NEGLIGIBLE = 1e-16  # a chance that float64 could not add to 1


class Discrete(NamedTuple):
    node: Node
    values: np.ndarray


class Continuous(NamedTuple):
    node: Node
    quantile: Callable[[np.ndarray], np.ndarray]


class OpenDraw(Draw):
    def __init__(self, recorder: Recorder, places: Iterator[int], limits: Limits) -> None:
        super().__init__((recorder.cast(0, "int32"),) * 4)
        self.recorder, self.places, self.limits = recorder, places, limits
        self.discrete: list[Discrete] = []
        self.continuous: list[Continuous] = []
        self.weight: Lanes = 1.0  # of the values that the discrete draws have

    def require(self, condition: Lanes) -> None:
        """Leaves out the outcomes in which it fails."""
        self.weight = self.weight * condition

    def __call__(self) -> Lanes:
        return self._continuous(lambda share: share)

    def array(self, size: int, entry: Callable[[Draw, Lanes], Lanes] = lambda draw, i: draw()) -> Any:
        return ops.array([entry(self, self.recorder.cast(i)) for i in range(size)])

    def exponential(self, mean: Lanes = 1.0) -> Lanes:
        return mean * self._continuous(lambda share: -np.log1p(-share))

    def normal(self, mean: Lanes = 0.0, deviation: Lanes = 1.0) -> Lanes:
        from scipy import special

        return mean + deviation * self._continuous(special.ndtri)

    def chance(self, p: Lanes) -> Lanes:
        p = ops.minimum(ops.maximum(p, 0.0), 1.0)
        return self._discrete(np.arange(2), lambda k: ops.where(k == 1, p, 1 - p)) == 1

    def integer(self, low: Lanes, high: Lanes) -> Lanes:
        if not are_constant([low, high]):
            return super().integer(low, high)
        return self._discrete(np.arange(int(low), int(high) + 1), lambda k: 1 / (high - low + 1))

    def categorical(self, weights: Any, row: Lanes = 0) -> Lanes:
        if isinstance(weights, ops.Array) or not are_constant(weights):
            shares = ops.array([weight / sum(weights) for weight in weights])
            return self._discrete(np.arange(len(weights)), shares.inside)
        chances = (weights if isinstance(weights, Categories) else Categories(weights)).chances
        possible = np.flatnonzero(chances.max(axis=0) > _NEGLIGIBLE)
        return self._discrete(possible, lambda k: ops.lookup(chances, row, k))

    def gamma(self, shape: Lanes, scale: Lanes = 1.0) -> Lanes:
        from scipy import special

        if not are_constant([shape]):
            raise Unsolvable("the shape of its gamma draw varies")
        return scale * self._continuous(lambda share: special.gammaincinv(shape, share))

    def _failures(self, p: Lanes) -> Lanes:
        fall = ops.log(ops.maximum(1 - p, 1e-300))
        return self._counted(ops.floor(math.log(_NEGLIGIBLE) / fall), lambda k: p * ops.exp(k * fall))

    def _count(self, law: counts.Law) -> Lanes:
        return self._counted(counts.support(law)[1], lambda k: ops.exp(law.log_chance(k)))

    def _counted(self, most: Lanes, chance: Callable[[Lanes], Lanes]) -> Lanes:
        """From 0 to `most`. If that varies, the solver starts again until it has tried enough values."""
        count = self.limits.counts if isinstance(most, ops.Symbolic) else int(most) + 1
        self.limits.expect(count)
        self.recorder.faults.report(
            most >= count, "a count is large", functools.partial(self.limits.allow_counts, 2 * count)
        )
        return self._discrete(np.arange(count), lambda k: ops.where(k <= most, chance(k), 0.0))

    def _fine(self) -> Lanes:
        return self()

    def _argument(self, kind: Kind) -> Any:
        if self.recorder.loops:
            raise Unsolvable("it draws in a loop whose length varies, or in ops.fold")
        return self.recorder.argument(next(self.places), kind)

    def _discrete(self, values: np.ndarray, chance: Callable[[Lanes], Lanes]) -> Lanes:
        value = self._argument("int64")
        self.discrete.append(Discrete(value.node, values))
        self.weight = self.weight * ops.where(self.recorder.faults.guard(), chance(value), value == values[0])
        return value

    def _continuous(self, quantile: Callable[[np.ndarray], np.ndarray]) -> Lanes:
        value = self._argument("float64")
        self.continuous.append(Continuous(value.node, quantile))
        return value
