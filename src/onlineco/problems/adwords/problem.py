"""AdWords, decision version: give each query to an advertiser who can afford it, or to nobody."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from onlineco import kit, ops
from onlineco.kit import Draw, Values
from onlineco.ops import Lanes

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


class Offer(NamedTuple):
    bid: Lanes
    left: Lanes


@dataclass(frozen=True, kw_only=True)
class AdWords(kit.TableProblem):
    """The reward is 1 when revenue first reaches `target`. `budgets` are 1 by default.

    The state is an array of each advertiser's budget left, and an arrival one of their bids. Bids are
    uniform on [0, 1], or a table's rows. There, a bid of 0 is no bid.
    """

    advertisers: int
    target: float
    budgets: Sequence[float] | None = None
    bid_scale: float | None = None  # for a table: the bid that the features take for 1

    resized, relaxed = resized, relaxed

    Inputs = Inputs
    Holdings = Holdings
    Table = Table
    Answers = Answers
    Picture = Picture

    def start(self, draw: Draw) -> Any:
        return ops.array(self.first_budgets)

    def arrive(self, t: Lanes, state: Values, draw: Draw) -> Any:
        if self.rows is None:
            return draw.array(self.advertisers)
        rows, row = self.rows, ops.floor(draw() * len(self.rows))
        return ops.tabulate(self.advertisers, lambda advertiser: ops.lookup(rows, row, advertiser))

    def observe(self, t: Lanes, state: Values, arrival: Values, option: Lanes = 0) -> Values:
        bid, left = ops.array(arrival)[option], ops.array(state)[option]
        if self.bid_scale:
            bid = ops.minimum(bid / self.bid_scale, HIGHEST_BID)
        return Offer(bid, left * (1 / self.first_budgets.max()))

    def eligible(self, t: Lanes, state: Values, arrival: Values, option: Lanes = 0) -> Lanes:
        bid, left = ops.array(arrival)[option], ops.array(state)[option]
        return (bid <= left) & (bid > 0) if self.bid_scale else bid <= left

    def step(self, state: Values, arrival: Values, option: Lanes) -> tuple[Any, Lanes, Lanes]:
        budgets, bid = ops.array(state), ops.array(arrival)[option]
        paid = ((option >= 0) & (bid <= budgets[option])) * bid
        payer = ops.maximum(option, 0)
        budgets = budgets.set(payer, self._less(budgets[payer], paid))

        def add(advertiser: Lanes, total: Lanes) -> Lanes:
            return ops.add_amount(total, budgets[advertiser], self.total_budget)

        revenue = self._less(self.total_budget, ops.fold(add, 0.0, self.advertisers))
        has_won = revenue >= self.target
        return budgets, 1.0 * has_won, has_won

    def baselines(self) -> dict[str, kit.Observer]:
        def highest(worth: Callable[[Lanes, Lanes], Lanes]) -> kit.Observer:
            def decide(t: Lanes, state: Values, arrival: Values) -> Lanes:
                bids, left = ops.array(arrival), ops.array(state)
                menu = kit.choices_of(self).menu(t, state, arrival)
                return menu.best(lambda k: worth(bids[k], left[k] / ops.lookup(self.first_budgets, k)))

            return decide

        # Mehta, Saberi, Vazirani and Vazirani discount a bid by 1 − e^(share spent − 1).
        return {
            "greedy": highest(lambda bid, share_left: bid),
            "MSVV": highest(lambda bid, share_left: bid * (1 - ops.exp(-share_left))),
        }

    def observation_bounds(self) -> list[tuple[float, float]]:
        return [(0.0, HIGHEST_BID if self.bid_scale else 1.0), (0.0, 1.0)]

    @property
    def inputs(self) -> tuple[str, ...]:
        return tuple(f"bid_{k + 1}" for k in range(self.advertisers))

    @property
    def options(self) -> int:
        return self.advertisers

    @property
    def fast_math(self) -> bool:
        return self.rows is None

    @property
    def first_budgets(self) -> np.ndarray:
        return np.ones(self.advertisers) if self.budgets is None else np.array(self.budgets, dtype=np.float64)

    @property
    def total_budget(self) -> float:
        return float(f"{self.first_budgets.sum():.15g}")

    def _less(self, total: Lanes, amount: Lanes) -> Lanes:
        return ops.add_amount(total, -amount, self.total_budget, "down")

    def __post_init__(self) -> None:
        super().__post_init__()
        kit.check_integer("advertisers", self.advertisers, 2, MAX_ADVERTISERS)
        if self.budgets is not None:
            kit.check_numbers("budgets", self.budgets, 1e-6, 1e12)
            if len(self.budgets) != self.advertisers:
                raise kit.SettingError(
                    f"budgets has {len(self.budgets)} entries, but advertisers is {self.advertisers}"
                )
        kit.check_number("target", self.target, 1e-6, self.total_budget)
        if self.bid_scale is not None:
            kit.check_number("bid_scale", self.bid_scale, 1e-12, 1e15)
