"""The random numbers that a problem may ask for."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from onlineco import ops
from onlineco.core.errors import UserError
from onlineco.core.rng import Stream
from onlineco.ops import Lanes

_FEW_CATEGORIES = 8  # up to here, comparing with every edge beats two more reads
_HALF_STEP = 2.0**-25  # between two uniform numbers
_MOST_INTEGERS = 2**20  # a uniform number has 24 bits


def are_constant(numbers: Any) -> bool:
    return not (isinstance(numbers, tuple | list) and any(isinstance(x, ops.Symbolic) for x in numbers))


class Categories:
    """Weights for `Draw.categorical`, prepared once: a list, or a table with a row for each case."""

    def __init__(self, weights: Any) -> None:
        weights = np.atleast_2d(np.asarray(weights, dtype=np.float64))
        if weights.ndim > 2 or not (
            np.isfinite(weights).all() and weights.min() >= 0 and weights.any(1).all()
        ):
            raise UserError("draw.categorical needs finite weights of 0 or more, and one above 0 in each row")
        self.count, self.chances = weights.shape[1], weights / weights.sum(axis=1, keepdims=True)
        if self.count <= _FEW_CATEGORIES:
            self.edges = (
                weights.cumsum(axis=1) / weights.cumsum(axis=1)[:, -1:]
            )  # no draw reaches the last, 1
        else:
            # Side by side, since a large table's time goes into fetching it from memory.
            self.kept_and_alias = np.stack(_alias_tables(weights), -1, dtype=np.float32).reshape(
                len(weights), -1
            )


def _alias_tables(weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Walker's method, for all rows at once: a uniform column is kept with its chance, or gives way
    to its alias.
    """
    (count, width), order = weights.shape, np.argsort(weights, axis=1)
    kept, alias = (
        weights * width / weights.sum(axis=1, keepdims=True),
        np.tile(np.arange(width), (len(weights), 1)),
    )
    rows, light, heavy = np.arange(count), np.zeros(count, dtype=int), np.full(count, width - 1)
    for _ in range(width - 1):
        # The heaviest tops up the lightest, until it falls short itself and the next heaviest tops it up.
        is_spent = kept[rows, order[rows, heavy]] < 1
        short = order[rows, np.where(is_spent, heavy, light)]
        heavy, light = heavy - is_spent, light + ~is_spent
        alias[rows, short] = donor = order[rows, heavy]
        kept[rows, donor] -= 1 - kept[rows, short]
    return kept, alias


class Draw:
    """`draw()` is a fresh uniform number in [0, 1). Its methods give other distributions."""

    def __init__(self, words: tuple[Lanes, ...]) -> None:
        self.stream, self.episode = Stream(words[:4]), words[4:]
        self.outcomes: dict[str, Lanes] = {}  # as they were drawn
        self.reported: dict[str, Lanes] = {}  # as they really were

    @property
    def words(self) -> tuple[Lanes, ...]:
        """The place in the random stream and, on a table, which of its episodes this is."""
        return *self.stream.words, *self.episode

    def __call__(self) -> Lanes:
        return ops.real(self.stream())

    def array(self, size: int, entry: Callable[["Draw", Lanes], Lanes] = lambda draw, i: draw()) -> Any:
        """An `ops.Array` of `entry(draw, i)`, by default of uniform numbers."""
        if not isinstance(self.words[0], ops.Symbolic):
            return ops.array([entry(self, i) for i in range(size)])

        def one(i: Lanes, so_far: tuple[Any, ...]) -> tuple[Any, ...]:
            draw = Draw(so_far[1:])
            return so_far[0].set_inside(i, entry(draw, i)), *draw.words

        found, *words = ops.fold(one, (ops.array([False] * size), *self.stream.words), size)
        self.stream.words = tuple(words)
        return found

    def outcome(self, name: str, drawn: Lanes) -> Lanes:
        """`drawn`, under a name by which a policy at work can be told what really happened."""
        self.outcomes[name] = drawn
        return self.reported.get(name, drawn)

    def chance(self, p: Lanes) -> Lanes:
        """A flag that is true with the chance p."""
        return self() < p

    def integer(self, low: Lanes, high: Lanes) -> Lanes:
        """A whole number from `low` to `high`, both included, with equal chances."""
        if are_constant([low, high]) and (low % 1 or high % 1 or not 0 <= high - low < _MOST_INTEGERS):
            raise UserError(
                f"draw.integer needs whole numbers, low ≤ high, and at most {_MOST_INTEGERS:,} values; "
                f"it was given {low} and {high}"
            )
        return ops.floor(low) + ops.floor(ops.minimum(self() * (high - low + 1), high - low))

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
        if not are_constant(weights):
            point, edge, index = uniform * sum(weights), 0.0, ops.floor(0 * uniform)
            for weight in weights[:-1]:
                edge = edge + weight
                index = index + (point >= edge)
            return index
        table = weights if isinstance(weights, Categories) else Categories(weights)
        if table.count <= _FEW_CATEGORIES:
            return sum(
                (uniform >= ops.lookup(table.edges, row, k) for k in range(table.count - 1)),
                0 * (uniform < 0),
            )
        other = self()
        column = ops.minimum(ops.floor(uniform * table.count), table.count - 1)
        kept, alias = (ops.lookup(table.kept_and_alias, row, 2 * column + k) for k in (0, 1))
        return ops.where(other < kept, column, ops.floor(alias))
