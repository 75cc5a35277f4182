"""Online Knapsack with several budgets: an item has a size for each, and must fit in all."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from onlineco import ops
from onlineco.kit import (
    Bound,
    Draw,
    Observer,
    Optimum,
    SettingError,
    TableProblem,
    UserError,
    Values,
    check_number,
    check_numbers,
    instance_draws,
)
from onlineco.ops import Lanes

from .items import balance, share

MAX_BUDGETS = 30
_OUTLIER = 10.0  # times a column's scale, past which no feature grows
_PRICED_ROWS = 2000


class Relaxation(NamedTuple):
    value: float
    prices: np.ndarray  # of a unit of each budget


@dataclass(frozen=True, kw_only=True)
class MultiKnapsack(TableProblem):
    """What `Knapsack` and `DecisionKnapsack` give for a list of budgets. Without rows, items are uniform.

    The state is what is used of each budget, and then the value gained.
    """

    budget: Sequence[float]
    target: float | None = None
    scales: Sequence[float] | None = None  # of each size and the value: what the features take for 1

    fitted_keys = ("scales",)
    why_no_optimum = "several budgets have too many states for a dynamic programme"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_numbers("budget", self.budget, 1e-12, 1e15)
        if len(self.budget) > MAX_BUDGETS:
            raise SettingError(f"budget has {len(self.budget)} entries; the limit is {MAX_BUDGETS}")
        if self.target is not None:
            check_number("target", self.target, 1e-12, 1e15)
        if self.scales is not None:
            check_numbers("scales", self.scales, 1e-12, math.inf)
            if len(self.scales) != len(self.input_names):
                raise SettingError(f"budget must have {len(self.scales) - 1} entries, as in training")

    @property
    def input_names(self) -> tuple[str, ...]:
        return *(f"size_{k + 1}" for k in range(len(self.budget))), "value"

    @property
    def non_negative(self) -> tuple[str, ...]:  # type: ignore[override]
        return self.input_names

    def start(self, draw: Draw) -> Values:
        return (0.0,) * len(self.input_names)

    def arrive(self, t: Lanes, state: Values, draw: Draw) -> Values:
        if self.rows is None:
            return tuple(draw() for _ in self.input_names)
        row = ops.floor(draw() * len(self.rows))
        return tuple(ops.lookup(self.rows, row, k) for k in range(len(self.input_names)))

    def observe(self, t: Lanes, state: Values, arrival: Values) -> Any:
        seen = dict(zip(self.input_names, self._scaled(arrival)))
        seen |= {f"used_{k + 1}": used / budget for k, (used, budget) in enumerate(zip(state, self.budget))}
        return seen | ({"gained": state[-1] / self.target} if self.target else {})

    def eligible(self, t: Lanes, state: Values, arrival: Values) -> Lanes:
        fits = True
        for filled, budget in zip(self._filled(state, arrival), self.budget):
            fits = fits & (filled <= budget)
        return fits

    def step(self, state: Values, arrival: Values, accept: Lanes) -> tuple[Values, Lanes, Lanes]:
        take = accept & self.eligible(0, state, arrival)
        used = (ops.where(take, new, old) for new, old in zip(self._filled(state, arrival), state))
        if not self.target:
            return (*used, 0.0), take * arrival[-1], False
        gained = ops.add_amount(state[-1], take * arrival[-1], self.target, "down")
        return (*used, gained), 1.0 * (gained >= self.target), gained >= self.target

    def tailored_features(self, t: Lanes, state: Values, arrival: Values) -> Any:
        """The value against each size, at a price that follows that budget's pace, and all budgets'."""
        (*sizes, value), time_left = self._scaled(arrival), (self.n - t) / self.n
        lefts = [1 - used / budget for used, budget in zip(state, self.budget)]
        paces = [balance(left, time_left) for left in lefts]
        common = {"mean pace": sum(paces) / len(paces)}
        if self.target:
            needed = 1 - state[-1] / self.target
            common |= {"need": balance(needed, time_left), "gain": share(arrival[-1] / self.target, needed)}
        found = {"value": value, **common, **{f"value * {name}": value * x for name, x in common.items()}}
        for k, (size, pace, left) in enumerate(zip(sizes, paces, lefts)):
            factors = {"1": 1.0, "pace": pace, "pace^2": pace * pace, **common}
            factors["share"] = share(arrival[k] / self.budget[k], left)
            found |= {f"size_{k + 1} * {name}": size * x for name, x in factors.items()}
        return found

    @property
    def fast_math(self) -> bool:
        return self.rows is None

    @property
    def reward_scale(self) -> float:
        return self.scales[-1] if self.scales and not self.target else 1.0

    def baselines(self) -> dict[str, Observer]:
        prices = self._fluid.prices.tolist()
        return {
            "LP bid prices": lambda t, state, item: item[-1] >= sum(p * x for p, x in zip(prices, item)),
            "first come, first served": lambda t, state, item: True,
        }

    def upper_bound(self) -> Optimum | None:
        """Any prices give one, by duality, so they may come from a sample of the rows."""
        if self.rows is None or self.target:
            return None
        prices, rows = self._fluid.prices, self.rows[(self.rows[:, :-1] <= self.budget).all(axis=1)]
        margins = np.maximum(rows[:, -1] - rows[:, :-1] @ prices, 0).sum() * self.n / len(self.rows)
        return Optimum(margins + prices @ self.budget, 0.0, "the budgets need only hold on average")

    def hindsight(self, window: np.ndarray, effort: float = 1.0) -> float:
        bound = self._relaxed(window, 1.0).value
        return Bound(bound * (1 + 1e-9) >= self.target if self.target else bound)

    def resized(self, n: int, **changes: Any) -> Self:
        budget, target = [x * n / self.n for x in self.budget], self.target and self.target * n / self.n
        return replace(self, n=n, **{"budget": budget, "target": target, **changes})

    def relaxed(self, fraction: float) -> Self | None:
        return replace(self, target=self.target * fraction) if self.target else None

    def with_rows(self, rows: np.ndarray, trained: bool = False) -> Self:
        if trained:
            return replace(self, rows=rows)
        fitting = rows[(rows[:, :-1] <= self.budget).all(axis=1)]
        if not fitting[:, -1].any():
            raise UserError("no row of the table both fits into env.budget and has a value above 0")
        scales = [
            2 * float(x.clip(max=_OUTLIER * np.quantile(x[x > 0], 0.9)).mean()) if x.any() else 1.0
            for x in fitting.T
        ]
        return replace(self, rows=rows, scales=scales)

    def _filled(self, state: Values, arrival: Values) -> list[Lanes]:
        return [ops.add_amount(used, size, budget) for used, size, budget in zip(state, arrival, self.budget)]

    def _scaled(self, arrival: Values) -> list[Lanes]:
        return [
            ops.minimum(x / scale, _OUTLIER) for x, scale in zip(arrival, self.scales or [1.0] * len(arrival))
        ]

    @cached_property
    def _fluid(self) -> Relaxation:
        draw = instance_draws(0, _PRICED_ROWS)
        rows = np.stack([draw() for _ in self.input_names], axis=1) if self.rows is None else self.rows
        rows = rows[:: math.ceil(len(rows) / _PRICED_ROWS)]
        return self._relaxed(rows, self.n / len(rows))

    def _relaxed(self, rows: np.ndarray, most: float) -> Relaxation:
        """If up to `most` of each row could be taken, in fractions too."""
        from scipy import optimize

        budgets = np.array(self.budget, dtype=np.float64)
        rows = rows[(rows[:, :-1] <= budgets).all(axis=1)]
        if not (top := rows[:, -1].max(initial=0)):
            return Relaxation(0.0, 0 * budgets)
        found = optimize.linprog(
            -rows[:, -1] / top, (rows[:, :-1] / budgets).T, 1 + 0 * budgets, bounds=(0, most)
        )
        return Relaxation(-found.fun * top, -found.ineqlin.marginals * top / budgets)
