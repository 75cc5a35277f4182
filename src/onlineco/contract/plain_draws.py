"""`draw` for a problem that the interpreter plays."""

import bisect
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from onlineco import ops
from onlineco.contract.draws import Categories
from onlineco.language import library


class PlainDraw:
    """It has the methods of `Draw`. After `restart(key)`, its numbers depend on those 128 bits alone.

    So twins that start each step from the same key stay in step, however many numbers each has used.
    """

    def __init__(self, key: int = 0) -> None:
        self._generator = np.random.Generator(np.random.PCG64(0))
        self._setting: Any = self._generator.bit_generator.state
        self.key, self.is_used = key, False
        self.outcomes: dict[str, Any] = {}  # as they were drawn
        self.reported: dict[str, Any] = {}  # as they really were

    def restart(self, key: int) -> None:
        self.key, self.is_used = key, False

    @property
    def generator(self) -> np.random.Generator:
        if not self.is_used:
            self._setting["state"]["state"], self.is_used = self.key, True
            self._generator.bit_generator.state = self._setting
        return self._generator

    def __call__(self) -> float:
        return self.generator.random()

    choice = library.choice

    def outcome(self, name: str, drawn: Any) -> Any:
        self.outcomes[name] = drawn
        return self.reported.get(name, drawn)

    def array(self, size: int, entry: Callable[[Any, int], Any] = lambda draw, i: draw()) -> ops.Array:
        return ops.array([entry(self, i) for i in range(size)])

    def chance(self, p: float) -> bool:
        return bool(self() < p)

    def integer(self, low: int, high: int) -> int:
        if low % 1 or high % 1 or low > high:
            raise ValueError(
                f"draw.integer needs whole numbers and low ≤ high; it was given {low} and {high}"
            )
        return int(low) + int(self() * (high - low + 1))

    def uniform(self, low: float = 0.0, high: float = 1.0) -> float:
        return low + (high - low) * self()

    def normal(self, mean: float = 0.0, deviation: float = 1.0) -> float:
        return mean + deviation * self.generator.standard_normal()

    def lognormal(self, mean: float = 0.0, deviation: float = 1.0) -> float:
        return self.generator.lognormal(mean, deviation)

    def exponential(self, mean: float = 1.0) -> float:
        return self.generator.exponential(mean)

    def gamma(self, shape: float, scale: float = 1.0) -> float:
        return self.generator.gamma(shape, scale)

    def poisson(self, mean: float) -> int:
        return self.generator.poisson(mean)

    def binomial(self, trials: int, p: float) -> int:
        return self.generator.binomial(trials, p)

    def geometric(self, p: float) -> int:
        return self.generator.geometric(p)

    def categorical(self, weights: Any, row: int = 0) -> int:
        table = weights.chances if isinstance(weights, Categories) else weights
        own = table[row] if hasattr(table[0], "__len__") else table
        edges = list(itertools.accumulate(own))
        if not (min(own) >= 0 and 0 < edges[-1] < np.inf):
            raise ValueError("draw.categorical needs finite weights of 0 or more, and one above 0")
        return bisect.bisect_right(edges, self() * edges[-1], hi=len(edges) - 1)
