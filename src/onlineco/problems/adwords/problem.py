"""AdWords, decision version: give each query to an advertiser who can afford it, or to nobody."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from onlineco import ops
from onlineco.kit import (
    Curves,
    Draw,
    Observer,
    Panel,
    PolicyView,
    SettingError,
    TableProblem,
    UserError,
    Values,
    check_integer,
    check_number,
    check_numbers,
    choices_of,
)
from onlineco.ops import Lanes

MAX_ADVERTISERS = 100
_OUTLIER = 4.0  # times the scale, past which a bid's feature does not grow


class Offer(NamedTuple):
    bid: Lanes
    left: Lanes


@dataclass(frozen=True, kw_only=True)
class AdWords(TableProblem):
    """The reward is 1 when revenue first reaches `target`. `budgets` are 1 by default.

    Bids are uniform on [0, 1], or a table's rows. There, a bid of 0 is no bid.

    The state is each advertiser's budget left, and an arrival is each advertiser's bid. The methods also
    serve a caller who speaks in tuples with an entry per advertiser.
    """

    advertisers: int
    target: float
    budgets: Sequence[float] | None = None
    bid_scale: float | None = None  # for a table: the bid that the features take for 1

    fitted_keys = ("bid_scale",)
    why_no_optimum = "AdWords has too many states for a dynamic programme"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_integer("advertisers", self.advertisers, 2, MAX_ADVERTISERS)
        if self.budgets is not None:
            check_numbers("budgets", self.budgets, 1e-6, 1e12)
            if len(self.budgets) != self.advertisers:
                raise SettingError(
                    f"budgets has {len(self.budgets)} entries, but advertisers is {self.advertisers}"
                )
        check_number("target", self.target, 1e-6, self._total)
        if self.bid_scale is not None:
            check_number("bid_scale", self.bid_scale, 1e-12, 1e15)

    @property
    def fast_math(self) -> bool:
        return self.rows is None

    @property
    def options(self) -> int:
        return self.advertisers

    @property
    def input_names(self) -> tuple[str, ...]:
        return tuple(f"bid_{k + 1}" for k in range(self.advertisers))

    @property
    def non_negative(self) -> tuple[str, ...]:  # type: ignore[override]
        return self.input_names

    def start(self, draw: Draw) -> Any:
        return ops.array(self._budgets)

    def arrive(self, t: Lanes, state: Values, draw: Draw) -> Any:
        if self.rows is None:
            return draw.array(self.advertisers)
        rows, row = self.rows, ops.floor(draw() * len(self.rows))
        return ops.tabulate(self.advertisers, lambda k: ops.lookup(rows, row, k))

    def observe(self, t: Lanes, state: Values, arrival: Values, option: Lanes = None) -> Values:
        if option is None:
            return tuple(self.observe(t, state, arrival, k) for k in range(self.advertisers))
        bid = ops.array(arrival)[option]
        bid = ops.minimum(bid / self.bid_scale, _OUTLIER) if self.bid_scale else bid
        return Offer(bid, ops.array(state)[option] * (1 / self._budgets.max()))

    def eligible(self, t: Lanes, state: Values, arrival: Values, option: Lanes = None) -> Any:
        if option is None:
            return tuple(self.eligible(t, state, arrival, k) for k in range(self.advertisers))
        bid = ops.array(arrival)[option]
        return (bid <= ops.array(state)[option]) & (bid > 0 if self.bid_scale else True)

    def step(
        self, state: Values, arrival: Values, accept: Any, option: Lanes = None
    ) -> tuple[Any, Lanes, Lanes]:
        if option is None:
            option = sum((k + 1) * flag for k, flag in enumerate(accept)) - 1
        budgets, bid = ops.array(state), ops.array(arrival)[option]
        paid = ((option >= 0) & (bid <= budgets[option])) * bid
        after = budgets.set(ops.maximum(option, 0), self._less(budgets[ops.maximum(option, 0)], paid))
        unspent = ops.fold(
            lambda k, total: ops.add_amount(total, after[k], self._total), 0.0, self.advertisers
        )
        won = self._less(self._total, unspent) >= self.target
        return after, 1.0 * won, won

    def observation_bounds(self) -> list[tuple[float, float]]:
        return [(0.0, _OUTLIER if self.bid_scale else 1.0), (0.0, 1.0)]

    def baselines(self) -> dict[str, Observer]:
        def highest(worth: Any) -> Observer:
            def decide(t: Lanes, state: Values, arrival: Values) -> Lanes:
                bids, left = ops.array(arrival), ops.array(state)
                menu = choices_of(self).menu(t, state, arrival)
                return menu.best(lambda k: worth(bids[k], left[k] / ops.lookup(self._budgets, k)))

            return decide

        # Mehta, Saberi, Vazirani and Vazirani discount a bid by 1 − e^(share spent − 1).
        return {
            "greedy": highest(lambda bid, left: bid),
            "MSVV": highest(lambda bid, left: bid * (1 - ops.exp(-left))),
        }

    def policy_picture(self, learned: PolicyView, optimal: PolicyView | None) -> list[Panel]:
        """The least bid that is taken from an advertiser who has no rival."""
        ticks = np.linspace(0.005, 0.995, 100)
        left, bids = np.meshgrid(ticks * self._budgets.max(), ticks * (self.bid_scale or 1))
        state, arrival = (
            ops.array([x, *[rest] * (self.advertisers - 1)]) for x, rest in ((left, 0.0), (bids, 1.0))
        )
        lines = {}
        for t in sorted({int(share * self.n) for share in (0.1, 0.5, 0.9)}):
            taken = learned.chances(t, state, arrival)[1] > 0.5
            lines[f"query {t + 1}"] = np.where(taken.any(axis=0), bids[taken.argmax(axis=0), 0], np.nan)
        return [Curves("", "budget left", "least bid that is taken", left[0], lines)]

    def resized(self, n: int, **changes: Any) -> Self:
        if self.rows is not None:  # each advertiser has a column
            budgets, target = (self._budgets * n / self.n).tolist(), self.target * n / self.n * (1 - 1e-12)
            return replace(self, n=n, **{"budgets": budgets, "target": target, **changes})
        advertisers = changes.get(
            "advertisers", min(max(2, round(self.advertisers * n / self.n)), MAX_ADVERTISERS)
        )
        check_integer("advertisers", advertisers, 2, MAX_ADVERTISERS)
        scaled = {"advertisers": advertisers, "target": self.target * advertisers / self.advertisers}
        if (
            self.budgets is not None
        ):  # evenly spaced among the largest and the rest, so that the features keep their scale
            budgets = (
                changes.get("budgets")
                or np.sort(self._budgets)[::-1][
                    np.arange(advertisers) * self.advertisers // advertisers
                ].tolist()
            )
            scaled |= {"budgets": budgets, "target": min(self.target / self._total, 1 - 1e-9) * sum(budgets)}
        return replace(self, n=n, **scaled | changes)

    def with_rows(self, rows: np.ndarray, trained: bool = False) -> Self:
        if not rows.any():
            raise UserError("every bid in the table is 0")
        return replace(
            self, rows=rows, bid_scale=self.bid_scale if trained else float(np.quantile(rows[rows > 0], 0.98))
        )

    def relaxed(self, fraction: float) -> Self:
        return replace(self, target=self.target * fraction)

    @property
    def _budgets(self) -> np.ndarray:
        return np.ones(self.advertisers) if self.budgets is None else np.array(self.budgets, dtype=np.float64)

    @property
    def _total(self) -> float:
        return float(f"{self._budgets.sum():.15g}")

    def _less(self, total: Lanes, amount: Lanes) -> Lanes:
        return ops.add_amount(total, -amount, self._total, "down")
