"""Online Knapsack with several budgets: an item has a size for each, and must fit in all."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from onlineco import kit, ops
from onlineco.kit import Draw, SettingError, Values
from onlineco.ops import Lanes
from onlineco.problems.linear_programmes import maximise

from .items import balance, share
from .parts import Holdings

_OUTLIER = 10.0  # times a column's scale, past which no feature grows
MAX_BUDGETS = 30
_PRICED_ROWS = 2000


class Relaxation(NamedTuple):
    value: float
    prices: np.ndarray  # of a unit of each budget


def in_scale(problem: Any, item: Values) -> list[Lanes]:
    scales = problem.scales or [1.0] * len(item)
    return [ops.minimum(x / scale, _OUTLIER) for x, scale in zip(item, scales)]


def relaxation(rows: np.ndarray, budget: Sequence[float], most: float) -> Relaxation:
    """The best total if up to `most` of each row could be taken, in fractions too."""
    budgets = np.array(budget, dtype=np.float64)
    sizes, values = _fitting(rows, budget)
    if not (top := values.max(initial=0)):
        return Relaxation(0.0, np.zeros_like(budgets))
    found = maximise(values / top, np.full(len(values), most), (sizes / budgets).T, np.ones_like(budgets))
    if found is None:  # prices of 0 give a bound too
        return Relaxation(float(most * values.sum()), np.zeros_like(budgets))
    return Relaxation(found.bound * top, found.prices * top / budgets)


def _fitting(rows: np.ndarray, budget: Sequence[float]) -> tuple[np.ndarray, np.ndarray]:
    """The sizes and the values of the rows that fit into an empty knapsack."""
    sizes, values = rows[:, :-1], rows[:, -1]
    fits = (sizes <= budget).all(axis=1)
    return sizes[fits], values[fits]


class Inputs(kit.Inputs):
    fitted_keys = ("scales",)

    @property
    def non_negative(self) -> tuple[str, ...]:  # type: ignore[override]
        return self.names


class Table(kit.Table):
    def with_rows(self, rows: np.ndarray, trained: bool = False) -> Any:
        if trained:
            return replace(self.problem, rows=rows)
        sizes, values = _fitting(rows, self.problem.budget)
        if not values.any():
            raise kit.UserError("no row of the table both fits into env.budget and has a value above 0")
        return replace(self.problem, rows=rows, scales=[_scale(column) for column in (*sizes.T, values)])


def _scale(column: np.ndarray) -> float:
    if not column.any():
        return 1.0
    return 2 * float(column.clip(max=_OUTLIER * np.quantile(column[column > 0], 0.9)).mean())


def resized(problem: Any, n: int, **changes: Any) -> Any:
    budget = [each * n / problem.n for each in problem.budget]
    target = problem.target and problem.target * n / problem.n
    return replace(problem, n=n, **{"budget": budget, "target": target} | changes)


def relaxed(problem: Any, fraction: float) -> Any:
    return replace(problem, target=problem.target * fraction) if problem.target else None


class Answers(kit.Answers):
    why_no_optimum = "several budgets have too many states for a dynamic programme"

    def upper_bound(self) -> kit.Optimum | None:
        """Any prices give one, by duality, so they may come from a sample of the rows."""
        problem = self.problem
        if problem.rows is None or problem.target:
            return None
        sizes, values = _fitting(problem.rows, problem.budget)
        margins = np.maximum(values - sizes @ problem.bid_prices, 0).sum() * problem.n / len(problem.rows)
        bound = margins + problem.bid_prices @ problem.budget
        return kit.Optimum(bound, 0.0, "the budgets need only hold on average")

    def hindsight(self, window: np.ndarray, effort: float = 1.0) -> float:
        bound, target = relaxation(window, self.problem.budget, 1.0).value, self.problem.target
        return kit.Bound(bound * (1 + 1e-9) >= target if target else bound)


def tailored_features(problem: Any, t: Lanes, state: Values, arrival: Values) -> Any:
    """The value against each size, at a price that follows that budget's pace, and all budgets'."""
    *used, gained = state
    *real_sizes, real_value = arrival
    *sizes, value = in_scale(problem, arrival)
    time_left = (problem.n - t) / problem.n
    lefts = [1 - amount / budget for amount, budget in zip(used, problem.budget)]
    paces = [balance(left, time_left) for left in lefts]
    common = {"mean pace": sum(paces) / len(paces)}
    if problem.target:
        needed = 1 - gained / problem.target
        common |= {"need": balance(needed, time_left), "gain": share(real_value / problem.target, needed)}
    found = {"value": value, **common, **{f"value * {name}": value * x for name, x in common.items()}}
    for k, (size, pace, left) in enumerate(zip(sizes, paces, lefts)):
        factors = {"1": 1.0, "pace": pace, "pace^2": pace * pace, **common}
        factors["share"] = share(real_sizes[k] / problem.budget[k], left)
        found |= {f"size_{k + 1} * {name}": size * x for name, x in factors.items()}
    return found


@dataclass(frozen=True, kw_only=True)
class MultiKnapsack(kit.TableProblem):
    """Maximise the total value or, with a `target`, the chance to reach it. Without rows, items are uniform.

    The state is what is used of each budget, and then the value gained. An item is its sizes, and then
    its value.
    """

    budget: Sequence[float]
    target: float | None = None
    scales: Sequence[float] | None = None  # of each size and the value: what the features take for 1

    resized, relaxed, tailored_features = resized, relaxed, tailored_features

    Inputs = Inputs
    Holdings = Holdings
    Table = Table
    Answers = Answers

    @property
    def inputs(self) -> tuple[str, ...]:
        return *(f"size_{k + 1}" for k in range(len(self.budget))), "value"

    def start(self, draw: Draw) -> Values:
        return *(0.0 for _ in self.budget), 0.0

    def arrive(self, t: Lanes, state: Values, draw: Draw) -> Values:
        columns = range(len(self.budget) + 1)
        if self.rows is None:
            return tuple(draw() for _ in columns)
        row = ops.floor(draw() * len(self.rows))
        return tuple(ops.lookup(self.rows, row, column) for column in columns)

    def observe(self, t: Lanes, state: Values, arrival: Values) -> Any:
        *used, gained = state
        seen = dict(zip(self.inputs, in_scale(self, arrival)))
        for k, (amount, budget) in enumerate(zip(used, self.budget)):
            seen[f"used_{k + 1}"] = amount / budget
        if self.target:
            seen["gained"] = gained / self.target
        return seen

    def eligible(self, t: Lanes, state: Values, arrival: Values) -> Lanes:
        fits = True
        for filled, budget in zip(self._filled(state, arrival), self.budget):
            fits = fits & (filled <= budget)
        return fits

    def step(self, state: Values, arrival: Values, accept: Lanes) -> tuple[Values, Lanes, Lanes]:
        *used, gained = state
        *_, value = arrival
        is_taken = accept & self.eligible(0, state, arrival)
        used = [ops.where(is_taken, new, old) for new, old in zip(self._filled(state, arrival), used)]
        if not self.target:
            return (*used, 0.0), is_taken * value, False
        gained = ops.add_amount(gained, is_taken * value, self.target, "down")
        has_won = gained >= self.target
        return (*used, gained), 1.0 * has_won, has_won

    def baselines(self) -> dict[str, kit.Observer]:
        def bid_prices(t: Lanes, state: Values, arrival: Values) -> Lanes:
            *sizes, value = arrival
            return value >= sum(price * size for price, size in zip(self.bid_prices.tolist(), sizes))

        return {"LP bid prices": bid_prices, "first come, first served": lambda t, state, arrival: True}

    @property
    def reward_scale(self) -> float:
        return self.scales[-1] if self.scales and not self.target else 1.0

    @property
    def fast_math(self) -> bool:
        return self.rows is None

    @cached_property
    def bid_prices(self) -> np.ndarray:
        """Of a unit of each budget, by the linear programme on a sample of the items."""
        rows = self.rows
        if rows is None:
            draw = kit.instance_draws(0, _PRICED_ROWS)
            rows = np.stack([draw() for _ in range(len(self.budget) + 1)], axis=1)
        rows = rows[:: math.ceil(len(rows) / _PRICED_ROWS)]
        return relaxation(rows, self.budget, self.n / len(rows)).prices

    def _filled(self, state: Values, arrival: Values) -> list[Lanes]:
        return [ops.add_amount(used, size, budget) for used, size, budget in zip(state, arrival, self.budget)]

    def __post_init__(self) -> None:
        super().__post_init__()
        kit.check_numbers("budget", self.budget, 1e-12, 1e15)
        if len(self.budget) > MAX_BUDGETS:
            raise SettingError(f"budget has {len(self.budget)} entries; the limit is {MAX_BUDGETS}")
        if self.target is not None:
            kit.check_number("target", self.target, 1e-12, 1e15)
        if self.scales is not None:
            kit.check_numbers("scales", self.scales, 1e-12, math.inf)
            if len(self.scales) != len(self.budget) + 1:
                raise SettingError(f"budget must have {len(self.scales) - 1} entries, as in training")
