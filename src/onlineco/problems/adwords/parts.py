"""The parts of AdWords."""

from dataclasses import replace
from typing import Any

import numpy as np

from onlineco import kit, ops

MAX_ADVERTISERS = 100
HIGHEST_BID = 4.0  # times the scale, past which a bid's feature does not grow


class Inputs(kit.Inputs):
    fitted_keys = ("bid_scale",)

    @property
    def non_negative(self) -> tuple[str, ...]:  # type: ignore[override]
        return self.names


class Holdings(kit.Holdings):
    def terms(self) -> dict[str, Any]:
        return {"budgets": self.problem.first_budgets}

    def checked(self, state: Any, memory: Any) -> Any:
        for advertiser, (left, most) in enumerate(zip(state, self.problem.first_budgets.tolist())):
            kit.check_number(f"state[{advertiser}]", left, 0, most * (1 + 1e-12))
        return state

    def without(self, state: Any, memory: Any, taken: Any) -> tuple[Any, Any]:
        problem, payer = self.problem, taken.option
        left = ops.add_amount(state[payer], taken.arrival[payer], problem.total_budget)
        state[payer] = min(left, problem.first_budgets[payer])
        return state, memory


class Table(kit.Table):
    def with_rows(self, rows: np.ndarray, trained: bool = False) -> Any:
        if not rows.any():
            raise kit.UserError("every bid in the table is 0")
        scale = self.problem.bid_scale if trained else float(np.quantile(rows[rows > 0], 0.98))
        return replace(self.problem, rows=rows, bid_scale=scale)


def resized(problem: Any, n: int, **changes: Any) -> Any:
    # In a table each advertiser has a column, so their number must stay.
    fields = _fewer_advertisers(problem, n, changes) if problem.rows is None else _smaller_budgets(problem, n)
    return replace(problem, n=n, **fields | changes)


def relaxed(problem: Any, fraction: float) -> Any:
    return replace(problem, target=problem.target * fraction)


def _smaller_budgets(problem: Any, n: int) -> dict[str, Any]:
    budgets = (problem.first_budgets * n / problem.n).tolist()
    return {"budgets": budgets, "target": problem.target * n / problem.n * (1 - 1e-12)}


def _fewer_advertisers(problem: Any, n: int, changes: dict[str, Any]) -> dict[str, Any]:
    in_proportion = min(max(2, round(problem.advertisers * n / problem.n)), MAX_ADVERTISERS)
    count = changes.get("advertisers", in_proportion)
    kit.check_integer("advertisers", count, 2, MAX_ADVERTISERS)
    if problem.budgets is None:
        return {"advertisers": count, "target": problem.target * count / problem.advertisers}
    # The largest, and others evenly spaced below it, so that the features keep their scale.
    falling = np.sort(problem.first_budgets)[::-1]
    budgets = changes.get("budgets") or falling[np.arange(count) * problem.advertisers // count].tolist()
    share = min(problem.target / problem.total_budget, 1 - 1e-9)
    return {"advertisers": count, "budgets": budgets, "target": share * sum(budgets)}


class Answers(kit.Answers):
    why_no_optimum = "AdWords has too many states for a dynamic programme"


class Picture(kit.Picture):
    def policy_picture(self, learned: kit.PolicyView, optimal: kit.PolicyView | None) -> list[kit.Panel]:
        """The least bid that is taken from the first advertiser, when the others have nothing left."""
        problem, ticks = self.problem, np.linspace(0.005, 0.995, 100)
        lefts, bids = ticks * problem.first_budgets.max(), ticks * (problem.bid_scale or 1)
        left, bid = np.meshgrid(lefts, bids)
        others = np.ones(problem.advertisers - 1)
        state, arrival = ops.array([left, *0 * others]), ops.array([bid, *others])
        lines = {}
        for t in sorted({int(share * problem.n) for share in (0.1, 0.5, 0.9)}):
            _, first, *_ = learned.chances(t, state, arrival)
            is_taken = first > 0.5
            lines[f"query {t + 1}"] = np.where(is_taken.any(axis=0), bids[is_taken.argmax(axis=0)], np.nan)
        return [kit.Curves("", "budget left", "least bid that is taken", lefts, lines)]
