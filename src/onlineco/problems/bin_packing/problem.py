"""Bins with the same load are alike. So the state counts the bins at each level, and an option is a level."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from onlineco import kit, ops
from onlineco.kit import Draw, SettingError, Values
from onlineco.ops import Lanes

from . import features, parts
from .first_fit import FirstFit
from .levels import MAX_LEVELS, Bins, Item, Ruler, given_sizes
from .parts import Holdings

MAX_ITEMS = 10_000


@dataclass(frozen=True, kw_only=True)
class BinPacking(kit.TableProblem):
    """Option k puts the item into a bin at level k; level 0 opens a new one.

    Sizes are a table's, or `sizes` with chances in proportion to `size_weights`. Without `sizes` those
    weights are for 1, 2, 3, ..., and with neither, sizes are uniform from `min_size` to `max_size`. A
    level is `resolution` of the user's units, by default the step that the sizes share. Sizes are
    rounded up to it.
    """

    capacity: float
    sizes: Sequence[float] | None = None
    size_weights: Sequence[float] | None = None
    min_size: float | None = None
    max_size: float | None = None
    resolution: float | None = None

    inputs, shortest_warmup = ("size",), 25
    basis, observation_bounds = features.basis, features.observation_bounds

    Inputs = parts.Inputs
    Holdings = Holdings
    Table = parts.Table
    Answers = parts.Answers
    Picture = features.Picture

    fast_math = True  # levels are whole numbers

    def start(self, draw: Draw) -> Values:
        zeros = ops.array([0] * (self.levels + 1))
        return Bins(counts=zeros, listed=zeros, places=zeros, length=1)

    def arrive(self, t: Lanes, state: Values, draw: Draw) -> Values:
        return Item(self.ruler.least_drawn + draw.categorical(self.ruler.items))

    def observe(self, t: Lanes, state: Values, arrival: Values, option: Lanes = 0) -> Any:
        counts, *_ = state
        size, *_ = arrival
        after, most = ops.minimum(option + size, self.levels), features.MOST_COUNTED
        return {
            "filled": after / self.levels,
            "bins here": ops.minimum(counts[option], most) / most,
            "bins there": ops.minimum(counts[after], most) / most,
        }

    def eligible(self, t: Lanes, state: Values, arrival: Values, option: Lanes = 0) -> Lanes:
        counts, *_ = state
        size, *_ = arrival
        has_room = option <= self.levels - ops.maximum(size, self.ruler.smallest)
        return (option == 0) | (has_room & (counts.inside(option) > 0))

    def must_accept(self, t: Lanes, state: Values, arrival: Values) -> Lanes:
        return True

    def candidates(self, t: Lanes, state: Values, arrival: Values) -> Any:
        _, listed, _, length, *_ = state
        return length, listed.inside

    def step(self, state: Values, arrival: Values, option: Lanes) -> tuple[Values, Lanes, Lanes]:
        """An item that is declined, or given to a level that cannot take it, opens a new bin."""
        size, *_ = arrival
        level = ops.maximum(option, 0)
        level = ops.where(self.eligible(0, state, arrival, level), level, 0)
        after = level + size
        bins = Bins(*state).without_one_at(level)
        bins = bins.with_one_at(after, after < self.levels, after <= self.levels - self.ruler.smallest)
        return bins, -1.0 * (level == 0), False

    def baselines(self) -> dict[str, Any]:
        menu = kit.choices_of(self).menu

        def sum_of_squares(t: Lanes, state: Values, arrival: Values) -> Lanes:
            counts, *_ = state
            size, *_ = arrival

            def score(level: Lanes) -> Lanes:
                growth_there = ops.where(level + size < self.levels, 2 * counts[level + size] + 1, 0)
                growth_here = ops.where(level > 0, 1 - 2 * counts[level], 0)
                return level - (growth_there + growth_here) * (self.levels + 1)  # ties go to the fullest bin

            return menu(t, state, arrival).best(score)

        return {
            "Best Fit": lambda t, state, arrival: menu(t, state, arrival).best(lambda level: level),
            "First Fit": FirstFit(n=self.n, packing=self),
            "Sum of Squares": sum_of_squares,
        }

    @property
    def options(self) -> int:
        return self.levels

    @property
    def levels(self) -> int:
        """That make a full bin."""
        return self.ruler.levels

    @cached_property
    def ruler(self) -> Ruler:
        given = given_sizes(self.rows, self.sizes, self.size_weights)
        return Ruler(self.capacity, given, self.min_size, self.max_size, self.resolution)

    def __post_init__(self) -> None:
        kit.check_integer("n", self.n, 1, MAX_ITEMS)
        kit.check_number("capacity", self.capacity, 1e-9, 1e15)
        for key, least in (
            ("min_size", 1e-12),
            ("max_size", 1e-12),
            ("resolution", self.capacity / MAX_LEVELS),
        ):
            if getattr(self, key) is not None:
                kit.check_number(key, getattr(self, key), least, self.capacity)
        if self.sizes is not None:
            kit.check_numbers("sizes", self.sizes, 1e-12, self.capacity)
        if self.size_weights is not None:
            kit.check_numbers("size_weights", self.size_weights, 0, 1e15)
            if not any(self.size_weights):
                raise SettingError("size_weights needs at least one weight above 0")
            if self.sizes is not None and len(self.sizes) != len(self.size_weights):
                raise SettingError(
                    f"size_weights has {len(self.size_weights)} entries, but sizes has {len(self.sizes)}"
                )
        given = self.ruler.given
        if given and self.rows is None and (self.min_size or self.max_size):
            raise SettingError("min_size and max_size have no effect beside sizes or size_weights")
        if (self.min_size or 0) > (self.max_size or self.capacity) or self.sizes == []:
            raise SettingError("sizes would be empty; min_size must not exceed max_size")
        if given and given.sizes.max() > self.capacity:
            raise kit.UserError(
                f"an item of size {given.sizes.max():g} does not fit a bin of capacity {self.capacity:g}"
            )
