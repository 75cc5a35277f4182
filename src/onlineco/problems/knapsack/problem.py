"""Online Knapsack (App. A.2, D.2): n items arrive, and those accepted must fit in a budget."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from onlineco import ops
from onlineco.contract.problem import Draw, Optimum, TableProblem
from onlineco.core.errors import SettingError, UserError, check_integer, check_number, check_numbers
from onlineco.core.rng import MAX_SEED, Key, Purpose, numpy_stream
from onlineco.core.rules import Observer, Rule, Values
from onlineco.models.bases import Basis, PolynomialBasis
from onlineco.ops import Lanes
from onlineco.problems.knapsack.items import MAX_BINS, Histogram, IndependentItems, Items, TableItems

_SMALLEST, _LARGEST = 1e-12, 1e15  # episodes run in float32
_RANDOM_BINS = 10


@dataclass(frozen=True, kw_only=True)
class Knapsack(TableProblem):
    """Maximise the total value. Accepting an item that does not fit does nothing.

    Sizes and values follow histograms on [0, 1]: the given weights, or App. D's random ones for
    `instance_seed`, or else uniform. With `rows` they are a table's, in its own units, and the two
    scales say what the features take for 1.

    The state is (size used,) and an arrival is (size, value).
    """

    budget: float
    size_weights: Sequence[float] | None = None
    value_weights: Sequence[float] | None = None
    instance_seed: int | None = None
    size_scale: float | None = None
    value_scale: float | None = None

    inputs = non_negative = ("size", "value")

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("budget", self.budget, _SMALLEST, _LARGEST)
        for key in ("size_scale", "value_scale"):
            if getattr(self, key) is not None:
                check_number(key, getattr(self, key), _SMALLEST, _LARGEST)
        for key in ("size_weights", "value_weights"):
            if (weights := getattr(self, key)) is not None:
                check_numbers(key, weights, 0, _LARGEST)
                if not any(weights):
                    raise SettingError(f"{key} needs at least one weight above 0")
                if len(weights) > MAX_BINS:
                    raise SettingError(f"{key} has {len(weights):,} bins; the limit is {MAX_BINS:,}")
        if self.instance_seed is not None:
            check_integer("instance_seed", self.instance_seed, 0, MAX_SEED)
            if self.size_weights is not None and self.value_weights is not None:
                raise SettingError("instance_seed has no effect when both histograms are given")

    def start(self, draw: Draw) -> Values:
        return (0.0,)

    def arrive(self, t: Lanes, state: Values, draw: Draw) -> Values:
        return self.items.draw(draw)

    def observe(self, t: Lanes, state: Values, arrival: Values) -> Values:
        return *self._scaled(*arrival), state[0] / self.budget

    def step(self, state: Values, arrival: Values, accept: Lanes) -> tuple[Values, Lanes, Lanes]:
        (used,), (size, value) = state, arrival
        take = accept & (used + size <= self.budget)
        return (used + take * size,), take * value, False

    def eligible(self, t: Lanes, state: Values, arrival: Values) -> Lanes:
        return state[0] + arrival[0] <= self.budget

    @property
    def reward_scale(self) -> float:
        return self.value_scale or 1.0

    def basis(self, kind: str, degree: int | None) -> Basis:
        if kind != "tailored":
            return super().basis(kind, degree)
        return PolynomialBasis(self._pace, self._clock(3), (3, 2, degree or 4), eligible=self.eligible)

    def baselines(self) -> dict[str, Rule | Observer]:
        from onlineco.problems.knapsack.bang_per_buck import best_ratio

        ratio = best_ratio(self.items, self.n, self.budget)
        return {
            "bang-per-buck": lambda t, state, arrival: arrival[1] >= ratio * arrival[0],
            "first come, first served": lambda t, state, arrival: arrival[0] >= 0,
        }

    def optimum(self) -> Optimum | None:
        from onlineco.problems.knapsack.total_value import total_value_optimum

        return total_value_optimum(self.items, self.n, self.budget)

    def resized(self, n: int, **changes: Any) -> Self:
        fresh = dict.fromkeys(("size_weights", "value_weights")) if "instance_seed" in changes else {}
        if {"size_weights", "value_weights"} <= changes.keys():
            fresh["instance_seed"] = None
        return replace(self, n=n, **{"budget": self.budget * n / self.n, **fresh, **changes})

    def with_rows(self, rows: np.ndarray) -> Self:
        # Twice the mean is 1 for the paper's uniform items. A trained policy keeps its own scales.
        size_scale, value_scale = (2 * rows.mean(axis=0)).tolist()
        if not size_scale or not value_scale:
            raise UserError(f"every {'value' if size_scale else 'size'} in the table is 0")
        scales: dict[str, Any] = {
            "size_scale": self.size_scale or size_scale,
            "value_scale": self.value_scale or value_scale,
        }
        return replace(self, rows=rows, size_weights=None, value_weights=None, instance_seed=None, **scales)

    def replay(self, windows: np.ndarray) -> Values:
        return windows[..., 0], windows[..., 1]

    def hindsight(self, window: np.ndarray) -> float:
        from onlineco.problems.knapsack.total_value import offline_value

        return offline_value(window[:, 0], window[:, 1], self.budget)

    @cached_property
    def items(self) -> Items:
        if self.rows is not None:
            return TableItems(self.rows)
        sizes, values = [1.0], [1.0]
        if self.instance_seed is not None:
            draw = numpy_stream(Key(self.instance_seed, Purpose.INSTANCE), _RANDOM_BINS)
            sizes, values = draw().tolist(), draw().tolist()
        return IndependentItems(
            Histogram(self.size_weights or sizes), Histogram(self.value_weights or values)
        )

    def _scaled(self, size: Lanes, value: Lanes) -> Values:
        return size / (self.size_scale or 1), value / (self.value_scale or 1)

    def _pace(self, t: Lanes, state: Values, arrival: Values) -> Values:
        """The item, and the budget left per item left against its starting rate."""
        left = 1 - state[0] / self.budget
        return *self._scaled(*arrival), _balance(left, (self.n - t) / self.n)

    def _clock(self, degree: int) -> np.ndarray:
        """Powers of a time that counts the items left, so that it means the same at any n."""
        return np.vander(2 / np.sqrt(np.arange(self.n, 0, -1.0)) - 1, degree, increasing=True)


@dataclass(frozen=True, kw_only=True)
class DecisionKnapsack(Knapsack):
    """OKD: the reward is 1 when the total value first reaches `target`, which ends the episode.

    The state is (size used, value gained).
    """

    target: float

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("target", self.target, _SMALLEST, _LARGEST)

    def start(self, draw: Draw) -> Values:
        return 0.0, 0.0

    def observe(self, t: Lanes, state: Values, arrival: Values) -> Values:
        return *super().observe(t, state, arrival), state[1] / self.target

    def step(self, state: Values, arrival: Values, accept: Lanes) -> tuple[Values, Lanes, Lanes]:
        (used,), value, _ = super().step(state[:1], arrival, accept)
        gained = state[1] + value
        won = gained >= self.target
        return (used, gained), 1.0 * won, won

    @property
    def reward_scale(self) -> float:
        return 1.0

    def basis(self, kind: str, degree: int | None) -> Basis:
        if kind != "tailored":
            return super().basis(kind, degree)
        return PolynomialBasis(
            self._stakes, self._clock(2), (2, 2, 2, 2, degree or 3), eligible=self.eligible
        )

    def optimum(self) -> Optimum | None:
        from onlineco.problems.knapsack.success import success_optimum

        return success_optimum(self.items, self.n, self.budget, self.target)

    def resized(self, n: int, **changes: Any) -> Self:
        return super().resized(n, **{"target": self.target * n / self.n, **changes})

    def relaxed(self, fraction: float) -> Self:
        return replace(self, target=self.target * fraction)

    def hindsight(self, window: np.ndarray) -> float:
        return float(super().hindsight(window) >= self.target)

    def _stakes(self, t: Lanes, state: Values, arrival: Values) -> Values:
        """The item as shares of what is left, which need no scale and show when it would end the game.

        The variables are the odds of its gain against those of its cost, the budget's pace, the need per
        budget against its starting rate, and the two shares themselves.
        """
        left, needed = 1 - state[0] / self.budget, 1 - state[1] / self.target
        cost, gain = _share(arrival[0] / self.budget, left), _share(arrival[1] / self.target, needed)
        bargain = _balance(gain * (1 - cost), cost * (1 - gain))
        pace = _balance(left, (self.n - t) / self.n)
        return bargain, pace, _balance(needed, left), 2 * cost - 1, 2 * gain - 1


def _share(part: Lanes, whole: Lanes) -> Lanes:
    return ops.minimum(part / ops.maximum(whole, 1e-7), 1.0)


def _balance(a: Lanes, b: Lanes) -> Lanes:
    """The ratio a / b, pressed into [−1, 1] with 0 for equality."""
    return (a - b) / (ops.maximum(a, 0.0) + ops.maximum(b, 0.0) + 1e-6)
