"""Online Knapsack (App. A.2, D.2): n items arrive, and those accepted must fit in a budget."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from onlineco import ops
from onlineco.kit import (
    MAX_SEED,
    Basis,
    Bound,
    Draw,
    Heatmap,
    Observer,
    Optimum,
    Panel,
    PolicyView,
    PolynomialBasis,
    Rule,
    SettingError,
    TableProblem,
    UserError,
    Values,
    amount_scale,
    check_integer,
    check_number,
    check_numbers,
    choices_of,
    in_units,
    instance_draws,
)
from onlineco.ops import Lanes

from .bang_per_buck import best_ratio
from .hindsight import best_subset, offline_value
from .items import MAX_BINS, Histogram, IndependentItems, Items, TableItems, balance, gained_units, share
from .several import MultiKnapsack

_SMALLEST, _LARGEST = 1e-12, 1e15
_RANDOM_BINS = 10
_PICTURED_SHARES, _PIXELS = (0.1, 0.5, 0.9), 300


class Item(NamedTuple):
    size: Lanes
    value: Lanes


class Load(NamedTuple):
    used: Lanes


class Progress(NamedTuple):
    used: Lanes
    gained: Lanes


class ItemAndLoad(NamedTuple):
    size: Lanes
    value: Lanes
    used: Lanes


class ItemAndProgress(NamedTuple):
    size: Lanes
    value: Lanes
    used: Lanes
    gained: Lanes


@dataclass(frozen=True, kw_only=True)
class Knapsack(TableProblem):
    """Maximise the total value. Accepting an item that does not fit does nothing.

    Sizes and values follow histograms on [0, 1]: the given weights, or App. D's random ones for
    `instance_seed`, or else uniform. With `rows` they are a table's, in its own units, and the two
    scales say what the features take for 1. They come from the rows that fit and lie within
    `outlier_ratio` times the 90th percentile, and no feature exceeds that ratio.
    """

    budget: float
    size_weights: Sequence[float] | None = None
    value_weights: Sequence[float] | None = None
    instance_seed: int | None = None
    size_scale: float | None = None
    value_scale: float | None = None
    outlier_ratio: float | None = 10.0

    inputs = non_negative = ("size", "value")
    distribution_keys = ("size_weights", "value_weights", "instance_seed")
    fitted_keys = ("size_scale", "value_scale", "outlier_ratio")
    why_no_optimum = "its dynamic programme would be too large"

    def __new__(cls, *arguments: Any, **fields: Any) -> Any:
        """A list of budgets gives a `MultiKnapsack`."""
        if cls not in (Knapsack, DecisionKnapsack) or not np.ndim(fields.get("budget", 0)):
            return super().__new__(cls)
        shared = {key: fields.pop(key) for key in ("n", "budget", "target", "rows") if key in fields}
        for key in (key for key, x in fields.items() if x is not None and x != getattr(cls, key, None)):
            raise SettingError(f"{key} is for a knapsack with one budget")
        return MultiKnapsack(**shared)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("budget", self.budget, _SMALLEST, _LARGEST)
        for key in ("size_scale", "value_scale"):
            if getattr(self, key) is not None:
                check_number(key, getattr(self, key), _SMALLEST, _LARGEST)
        if self.outlier_ratio is not None:
            check_number("outlier_ratio", self.outlier_ratio, 1, _LARGEST)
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
        return Load(0.0)

    def arrive(self, t: Lanes, state: Values, draw: Draw) -> Values:
        return Item(*self.items.draw(draw))

    def observe(self, t: Lanes, state: Values, arrival: Values) -> Values:
        return ItemAndLoad(*self._scaled(*arrival), state[0] / self.budget)

    def step(self, state: Values, arrival: Values, accept: Lanes) -> tuple[Values, Lanes, Lanes]:
        (used,), (size, value) = state, arrival
        filled = ops.add_amount(used, size, self.budget)
        take = accept & (filled <= self.budget)
        return (ops.where(take, filled, used),), take * value, False

    def eligible(self, t: Lanes, state: Values, arrival: Values) -> Lanes:
        return ops.add_amount(state[0], arrival[0], self.budget) <= self.budget

    @property
    def fast_math(self) -> bool:
        return self.rows is None

    @property
    def reward_scale(self) -> float:
        return self.value_scale or 1.0

    def basis(self, kind: str, degree: int | None) -> Basis:
        if kind != "tailored":
            return super().basis(kind, degree)
        return self._tailored(self._pace, 3, {"size": 3, "value": 2, "pace": degree or 4})

    def baselines(self) -> dict[str, Rule | Observer]:

        ratio = best_ratio(self.items, self.n, self.budget)
        return {
            "bang-per-buck": lambda t, state, arrival: arrival[1] >= ratio * arrival[0],
            "first come, first served": lambda t, state, arrival: arrival[0] >= 0,
        }

    def optimum(self) -> Optimum | None:

        from . import grids, lattices  # here, since Numba is slow to import

        if isinstance(self.items, TableItems):
            return lattices.total_value_optimum(self.items.rows, self.n, self.budget)
        return grids.total_value_optimum(self.items, self.n, self.budget)

    def upper_bound(self) -> Optimum | None:
        from .fluid import fluid_bound

        return Optimum(
            fluid_bound(self.items, self.n, self.budget), 0.0, "the budget need only hold on average"
        )

    def policy_picture(self, learned: PolicyView, optimal: PolicyView | None) -> list[Panel]:
        """Which items are taken, at three moments of an episode that is on schedule."""
        ticks = (np.arange(_PIXELS) + 0.5) / _PIXELS
        sizes, values = ticks * (self.size_scale or 1), ticks * (self.value_scale or 1)
        item, panels = tuple(np.meshgrid(sizes, values)), list[Panel]()
        for part in _PICTURED_SHARES:
            at = int(part * self.n), tuple(part * total for total in self._totals.values()), item
            title = f"item {at[0] + 1}, {part:.0%} of {' and '.join(self._totals)}"
            chances, region = (
                learned.chances(*at)[1] * self.eligible(*at),
                optimal.chances(*at)[1] if optimal else None,
            )
            panels.append(Heatmap(title, "size", "value", sizes, values, chances, region=region))
        return panels

    def observation_bounds(self) -> list[tuple[float, float]]:
        return [(0.0, float(x)) for x in (*self._scaled(*self.items.largest), 1)]

    def caveats(self) -> list[str]:
        sizes = np.append(self.budget, [] if self.rows is None else self.rows[:, 0])
        if self.rows is None or not _lose_digits(sizes, self.budget):
            return []
        return [
            "Sizes have digits past the budget's 15th. They are rounded up there, "
            "so that it is never overspent."
        ]

    def resized(self, n: int, **changes: Any) -> Self:
        fresh = dict.fromkeys(("size_weights", "value_weights")) if "instance_seed" in changes else {}
        if {"size_weights", "value_weights"} <= changes.keys():
            fresh["instance_seed"] = None
        return replace(self, n=n, **{"budget": self.budget * n / self.n, **fresh, **changes})

    def with_rows(self, rows: np.ndarray, trained: bool = False) -> Self:
        # Twice the mean is 1 for the paper's uniform items, which is what a policy without scales has seen.
        scales: dict[str, Any] = {}
        fits = rows[:, 0] <= self.budget
        for name, column in zip(
            self.inputs, (rows[fits] if self.outlier_ratio and rows[fits].any(0).all() else rows).T
        ):
            if not column.any():
                raise UserError(f"every {name} in the table is 0")
            if self.outlier_ratio:
                column = column[
                    column <= self.outlier_ratio * np.quantile(column[column > 0], 0.9, method="lower")
                ]
            scales[f"{name}_scale"] = getattr(self, f"{name}_scale") or (
                1.0 if trained else 2 * float(column.mean())
            )
        if trained and self.size_scale is None:
            scales["outlier_ratio"] = None
        return replace(self, rows=rows, size_weights=None, value_weights=None, instance_seed=None, **scales)

    def replay(self, windows: np.ndarray) -> Values:
        return windows[..., 0], windows[..., 1]

    def hindsight(self, window: np.ndarray, effort: float = 1.0) -> float:

        return offline_value(window[:, 0], window[:, 1], self.budget, effort)

    @cached_property
    def items(self) -> Items:
        if self.rows is not None:
            return TableItems(self.rows)
        sizes, values = [1.0], [1.0]
        if self.instance_seed is not None:
            draw = instance_draws(self.instance_seed, _RANDOM_BINS)
            sizes, values = draw().tolist(), draw().tolist()
        return IndependentItems(
            Histogram(self.size_weights or sizes), Histogram(self.value_weights or values)
        )

    def _scaled(self, size: Lanes, value: Lanes) -> tuple[Lanes, Lanes]:
        return self._in_scale(size, self.size_scale), self._in_scale(value, self.value_scale)

    def _in_scale(self, amount: Lanes, scale: float | None) -> Lanes:
        scaled = amount * (1 / (scale or 1))
        return ops.minimum(scaled, self.outlier_ratio) if scale and self.outlier_ratio else scaled

    @property
    def _totals(self) -> dict[str, float]:
        """The limit of each entry of the state."""
        return {"budget": self.budget}

    def _pace(self, t: Lanes, state: Values, arrival: Values) -> Values:
        """The item, and the budget left per item left against its starting rate."""
        left = 1 - state[0] / self.budget
        return *self._scaled(*arrival), balance(left, (self.n - t) / self.n)

    def _tailored(self, observe: Observer, clock_degree: int, degrees: dict[str, int]) -> Basis:
        """The clock counts the items left, so that it means the same at any n."""
        clock = np.vander(2 / np.sqrt(np.arange(self.n, 0, -1.0)) - 1, clock_degree, increasing=True)
        return PolynomialBasis(
            observe,
            clock,
            tuple(degrees.values()),
            choices=choices_of(self),
            variable_names=list(degrees),
            clock_name="lateness",
        )


@dataclass(frozen=True, kw_only=True)
class DecisionKnapsack(Knapsack):
    """OKD: the reward is 1 when the total value first reaches `target`, which ends the episode."""

    target: float

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("target", self.target, _SMALLEST, _LARGEST)

    def start(self, draw: Draw) -> Values:
        return Progress(0.0, 0.0)

    def observe(self, t: Lanes, state: Values, arrival: Values) -> Values:
        return ItemAndProgress._make((*super().observe(t, state, arrival), state[1] / self.target))

    def step(self, state: Values, arrival: Values, accept: Lanes) -> tuple[Values, Lanes, Lanes]:
        (used,), value, _ = super().step(state[:1], arrival, accept)
        gained = ops.add_amount(state[1], value, self.target, "down")
        won = gained >= self.target
        return (used, gained), 1.0 * won, won

    @property
    def reward_scale(self) -> float:
        return 1.0

    def basis(self, kind: str, degree: int | None) -> Basis:
        if kind != "tailored":
            return super().basis(kind, degree)
        degrees = {"bargain": 2, "pace": 2, "need": 2, "cost": 2, "gain": degree or 3}
        return self._tailored(self._shares_of_what_is_left, 2, degrees)

    def optimum(self) -> Optimum | None:

        from . import grids, lattices

        if isinstance(self.items, TableItems):
            return lattices.success_optimum(self.items.rows, self.n, self.budget, self.target)
        return grids.success_optimum(self.items, self.n, self.budget, self.target)

    def observation_bounds(self) -> list[tuple[float, float]]:
        return [*super().observation_bounds(), (0.0, 1.0)]

    def caveats(self) -> list[str]:
        if self.rows is None or not _lose_digits(np.append(self.target, self.rows[:, 1]), self.target):
            return super().caveats()
        return [*super().caveats(), "Values have digits past the target's 15th, and are rounded down there."]

    # These hold for a target too. Naming them here says so, since `step` has changed.
    fast_math, policy_picture = Knapsack.fast_math, Knapsack.policy_picture

    @property
    def _totals(self) -> dict[str, float]:
        return {"budget": self.budget, "target": self.target}

    def resized(self, n: int, **changes: Any) -> Self:
        return super().resized(n, **{"target": self.target * n / self.n, **changes})

    def relaxed(self, fraction: float) -> Self:
        return replace(self, target=self.target * fraction)

    def hindsight(self, window: np.ndarray, effort: float = 1.0) -> float:
        gains, goal = gained_units(window[:, 1], self.target)
        reached, bound = best_subset(window[:, 0], np.minimum(gains, goal), self.budget, effort)
        return (
            Bound(1.0)
            if reached < goal <= bound * (1 + 1e-12) and reached < bound
            else float(reached >= goal)
        )

    def _shares_of_what_is_left(self, t: Lanes, state: Values, arrival: Values) -> Values:
        """The item as shares of what is left, which need no scale and show when it would end the game.

        The variables are the odds of its gain against those of its cost, the budget's pace, the need per
        budget against its starting rate, and the two shares themselves.
        """
        left, needed = 1 - state[0] / self.budget, 1 - state[1] / self.target
        cost, gain = share(arrival[0] / self.budget, left), share(arrival[1] / self.target, needed)
        bargain = balance(gain * (1 - cost), cost * (1 - gain))
        pace = balance(left, (self.n - t) / self.n)
        return bargain, pace, balance(needed, left), 2 * cost - 1, 2 * gain - 1


def _lose_digits(amounts: np.ndarray, limit: float) -> bool:
    amounts, scale = amounts[amounts <= limit], amount_scale(limit)
    return bool((in_units(amounts, scale, "up") != in_units(amounts, scale, "down")).any())
