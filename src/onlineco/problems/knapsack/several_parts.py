"""The parts of the knapsack with several budgets."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from onlineco import kit, ops
from onlineco.kit import Values
from onlineco.ops import Lanes
from onlineco.problems.linear_programmes import maximise

from .items import balance, share

_OUTLIER = 10.0  # times a column's scale, past which no feature grows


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
