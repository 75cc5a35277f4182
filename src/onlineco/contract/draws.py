"""The random numbers that a problem may ask for."""

import math
from typing import Any

import numpy as np

from onlineco import ops
from onlineco.core.errors import UserError
from onlineco.core.rng import Stream
from onlineco.ops import Lanes

_FEW_CATEGORIES = 8  # up to here, comparing with every edge beats a search
_HALF_STEP = 2.0**-25  # between two uniform numbers


class Categories:
    """Weights for `Draw.categorical`, prepared once: a list, or a table with a row for each case."""

    def __init__(self, weights: Any) -> None:
        weights = np.atleast_2d(np.asarray(weights, dtype=np.float64))
        if weights.ndim > 2 or not (
            np.isfinite(weights).all() and weights.min() >= 0 and weights.any(1).all()
        ):
            raise UserError("draw.categorical needs finite weights of 0 or more, and one above 0 in each row")
        sums = weights.cumsum(axis=1)
        self.edges = sums / sums[:, -1:]  # the last is exactly 1, which no draw reaches


class Draw:
    """`draw()` is a fresh uniform number in [0, 1). Its methods give other distributions."""

    def __init__(self, words: tuple[Lanes, ...]) -> None:
        self.stream = Stream(words)

    @property
    def words(self) -> tuple[Lanes, ...]:
        """The place in the random stream."""
        return self.stream.words

    def __call__(self) -> Lanes:
        return ops.real(self.stream())

    def exponential(self, mean: Lanes = 1.0) -> Lanes:
        return -mean * ops.log(self() + _HALF_STEP)

    def normal(self, mean: Lanes = 0.0, deviation: Lanes = 1.0) -> Lanes:
        """Box and Muller's method. Half a turn gives every value of the sine, whose series is then short."""
        radius, angle = ops.sqrt(self.exponential(2.0)), (self() + (_HALF_STEP - 0.5)) * math.pi
        series = 0.0
        for power in range(15, 0, -2):
            series = 1 / math.factorial(power) - series * (angle * angle)
        return mean + deviation * radius * angle * series

    def categorical(self, weights: Any, row: Lanes = 0) -> Lanes:
        """A whole number k from 0, with a chance in proportion to `weights[k]` or `weights[row, k]`.

        A few weights may depend on the state. Many must be constants.
        """
        uniform = self()
        if isinstance(weights, tuple | list) and any(isinstance(x, ops.Symbolic) for x in weights):
            point, edge, index = uniform * sum(weights), 0.0, ops.floor(0 * uniform)
            for weight in weights[:-1]:
                edge = edge + weight
                index = index + (point >= edge)
            return index
        edges = (weights if isinstance(weights, Categories) else Categories(weights)).edges
        count, index = edges.shape[1], 0 * (uniform < 0)
        if count <= _FEW_CATEGORIES:
            return sum((uniform >= ops.lookup(edges, row, k) for k in range(count - 1)), start=index)
        for power in reversed(range((count - 1).bit_length())):
            index = index + 2**power * (uniform >= ops.lookup(edges, row, index + (2**power - 1)))
        return index
