"""The random numbers that a problem may ask for."""

import copy
import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from onlineco import ops
from onlineco.contract import counts
from onlineco.core.errors import UserError
from onlineco.core.rng import Stream, scrambled
from onlineco.language import library
from onlineco.ops import Lanes
from onlineco.ops.arrays import tracer

_FEW_CATEGORIES = 8  # up to here, comparing with every edge beats two more reads
_HALF_STEP = 2.0**-25  # between two uniform numbers
_MOST_INTEGERS = 2**20  # a uniform number has 24 bits
_MOST_ATTEMPTS = 100
_RARE = 1e-5  # a chance for which 24 bits are too few
_WEIGHTS = "draw.categorical needs finite weights of 0 or more, and one above 0"


def _require(condition: Lanes, text: str) -> None:
    if isinstance(condition, ops.Symbolic):
        flags: Lanes = condition
        if tracer.get().faults.place:  # the built-in problems have checked their fields
            tracer.get().faults.report(~flags, text)
    elif not np.all(condition):
        raise UserError(text)


def _never_negative(x: Lanes) -> Lanes:
    """It changes nothing, but lets `bounds` see that."""
    return ops.maximum(x, 0)


@functools.lru_cache(256)
def _prepared(weights: tuple[float, ...]) -> "Categories":
    return Categories(weights)


def are_constant(numbers: Any) -> bool:
    return not (isinstance(numbers, tuple | list) and any(isinstance(x, ops.Symbolic) for x in numbers))


class Categories:
    """Weights for `Draw.categorical`, prepared once: a list, or a table with a row for each case."""

    def __init__(self, weights: Any) -> None:
        weights = np.atleast_2d(np.asarray(weights, dtype=np.float64))
        if weights.ndim > 2 or not (
            np.isfinite(weights).all() and weights.min() >= 0 and weights.any(1).all()
        ):
            raise UserError(f"{_WEIGHTS} in each row")
        self.count, self.chances = weights.shape[1], weights / weights.sum(axis=1, keepdims=True)
        if self.count <= _FEW_CATEGORIES:
            sums = weights.cumsum(axis=1)
            self.edges = sums / sums[:, -1:]  # no draw reaches the last, 1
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
    kept = weights * width / weights.sum(axis=1, keepdims=True)
    alias = np.tile(np.arange(width), (len(weights), 1))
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
    """`draw()` is a fresh uniform number in [0, 1). Its methods give other distributions.

    A trace makes the draws of both arms of an `if`, so that paired branches stay in step.
    """

    def __init__(self, words: tuple[Lanes, ...]) -> None:
        self._stream, self.episode = Stream(words[:4]), words[4:]
        self.outer_loops = len(tracer.get().loops) if tracer.get() else 0
        self.outcomes: dict[str, Lanes] = {}  # as they were drawn
        self.reported: dict[str, Lanes] = {}  # as they really were

    @property
    def stream(self) -> Stream:
        """Each pass of a loop has one of its own, so the number of passes changes no later draw."""
        stream = self._stream
        for loop in tracer.get().loops[self.outer_loops :] if tracer.get() else ():
            if self not in loop.notes:
                with tracer.get().back_in(loop):
                    loop.notes[self] = stream.branched(loop.counter)
                loop.afterwards.append(stream.next_word)
            stream = loop.notes[self]
        return stream

    @property
    def words(self) -> tuple[Lanes, ...]:
        """The place in the random stream and, on a table, which of its episodes this is."""
        return *self.stream.words, *self.episode

    def position(self) -> Any:
        """For `return_to`, when a method is traced again."""
        return {
            name: copy.copy(x) if isinstance(x, list | dict) else x for name, x in vars(self).items()
        }, self._stream.words

    def return_to(self, position: Any) -> None:
        attributes, self._stream.words = position
        vars(self).update(
            {name: copy.copy(x) if isinstance(x, list | dict) else x for name, x in attributes.items()}
        )

    def __call__(self) -> Lanes:
        stream = self.stream
        further, found = stream.words[1:3], ops.real(stream())
        if isinstance(found, ops.Symbolic) and found.kind == "float64":
            found.finer = lambda: found + ops.real(scrambled(further[0] + further[1]) >> 8) * 2.0**-48  # type: ignore[attr-defined]
        return found

    def _fine(self) -> Lanes:
        """A uniform number with 48 bits, where that is possible."""
        found = self()
        return found.finer() if getattr(found, "finer", None) else found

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

    choice = library.choice

    def outcome(self, name: str, drawn: Lanes) -> Lanes:
        """`drawn`, under a name by which a policy at work can be told what really happened."""
        self.outcomes[name] = drawn
        return self.reported.get(name, drawn)

    def chance(self, p: Lanes) -> Lanes:
        """A flag that is true with the chance p."""
        return (self._fine() if isinstance(p, ops.Symbolic) else self()) < p

    def integer(self, low: Lanes, high: Lanes) -> Lanes:
        """A whole number from `low` to `high`, both included, with equal chances."""
        if are_constant([low, high]) and (low % 1 or high % 1 or not 0 <= high - low < _MOST_INTEGERS):
            raise UserError(
                f"draw.integer needs whole numbers, low ≤ high, and at most {_MOST_INTEGERS:,} values; "
                f"it was given {low} and {high}"
            )
        _require(
            (low <= high) & (high - low < _MOST_INTEGERS),
            f"draw.integer needs low ≤ high, and at most {_MOST_INTEGERS:,} values",
        )
        return ops.floor(low) + ops.floor(ops.minimum(self() * (high - low + 1), high - low))

    def uniform(self, low: Lanes = 0.0, high: Lanes = 1.0) -> Lanes:
        return low + (high - low) * self()

    def lognormal(self, mean: Lanes = 0.0, deviation: Lanes = 1.0) -> Lanes:
        """The exponential of a normal number with these parameters."""
        return ops.exp(self.normal(mean, deviation))

    def gamma(self, shape: Lanes, scale: Lanes = 1.0) -> Lanes:
        """Marsaglia and Tsang's method (2000), which accepts 19 tries in 20."""
        _require((shape > 0) & (scale >= 0), "draw.gamma needs a shape above 0, and a scale of 0 or more")
        size = ops.where(shape < 1, shape + 1, shape) - 1 / 3

        def attempt(so_far: tuple[Lanes, ...]) -> tuple[Lanes, ...]:
            x = self.normal()
            cube = (1 + x / ops.sqrt(9 * size)) ** 3
            bound = size * (1 - cube + ops.log(ops.maximum(cube, 1e-30))) + x * x / 2
            return (ops.where((cube > 0) & (-self.exponential() < bound), cube, 0.0),)

        (cube,) = counts.repeat_while(lambda so_far: so_far[0] == 0, attempt, (0.0 * size,), _MOST_ATTEMPTS)
        smaller = ops.where(shape < 1, ops.exp(-self.exponential() / shape), 1.0)
        return _never_negative(scale * size * cube * smaller)

    def poisson(self, mean: Lanes) -> Lanes:
        _require(
            (mean >= 0) & (mean <= counts.LARGEST), f"draw.poisson needs a mean from 0 to {counts.LARGEST:,}"
        )
        return self._count(counts.Poisson(mean))

    def binomial(self, trials: Lanes, p: Lanes) -> Lanes:
        """The number of successes."""
        is_count = (trials >= 0) & (trials <= counts.LARGEST) & (trials == ops.floor(trials))
        _require(
            is_count & (p >= 0) & (p <= 1),
            "draw.binomial needs a whole number of trials, and a chance from 0 to 1",
        )
        fewer = self._count(counts.Binomial(ops.floor(trials), ops.minimum(p, 1 - p)))
        return _never_negative(ops.where(p > 0.5, ops.floor(trials) - fewer, fewer))

    def geometric(self, p: Lanes) -> Lanes:
        """The number of trials up to and including the first success, as in NumPy."""
        _require((p > 0) & (p <= 1), "draw.geometric needs a chance above 0, and at most 1")
        return 1 + self._failures(p)

    def _failures(self, p: Lanes) -> Lanes:
        rate = ops.where(p < 1e-4, p + p * p / 2, -ops.log(ops.maximum(1 - p, 1e-30)))
        return ops.floor(self.exponential() / rate)

    def _count(self, law: counts.Law) -> Lanes:
        if table := counts.table_of(law):
            least, weights = table
            return least + self.categorical(_prepared(weights))
        return _never_negative(counts.inverted(law, self._fine()))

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

        The weights may depend on the state, but a table's are quicker to draw from.
        """
        if isinstance(weights, ops.Array):
            weights = list(weights)
        if not are_constant(weights):
            uniform = self._fine()
            _require(functools.reduce(operator.and_, (x >= 0 for x in weights), sum(weights) > 0), _WEIGHTS)
            point, edge, index = uniform * sum(weights), 0.0, ops.floor(0 * uniform)
            for weight in weights[:-1]:
                edge = edge + weight
                index = index + (point >= edge)
            return index
        table = weights if isinstance(weights, Categories) else Categories(weights)
        last = self._fine if ((table.chances > 0) & (table.chances < _RARE)).any() else self
        if table.count <= _FEW_CATEGORIES:
            uniform = last()
            return sum(
                (uniform >= ops.lookup(table.edges, row, k) for k in range(table.count - 1)),
                0 * (uniform < 0),
            )
        uniform, other = self(), last()
        column = ops.minimum(ops.floor(uniform * table.count), table.count - 1)
        kept, alias = (ops.lookup(table.kept_and_alias, row, 2 * column + k) for k in (0, 1))
        return ops.where(other < kept, column, ops.floor(alias))
