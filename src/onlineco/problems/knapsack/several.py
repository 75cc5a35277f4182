"""Online Knapsack with several budgets: an item has a size for each, and must fit in all."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from onlineco import kit, ops
from onlineco.kit import Draw, SettingError, Values
from onlineco.ops import Lanes

from . import holdings
from . import several_parts as parts

MAX_BUDGETS = 30
_PRICED_ROWS = 2000


@dataclass(frozen=True, kw_only=True)
class MultiKnapsack(kit.TableProblem):
    """Maximise the total value or, with a `target`, the chance to reach it. Without rows, items are uniform.

    The state is what is used of each budget, and then the value gained. An item is its sizes, and then
    its value.
    """

    budget: Sequence[float]
    target: float | None = None
    scales: Sequence[float] | None = None  # of each size and the value: what the features take for 1

    resized, relaxed, tailored_features = parts.resized, parts.relaxed, parts.tailored_features

    Inputs = parts.Inputs
    Holdings = holdings.Holdings
    Table = parts.Table
    Answers = parts.Answers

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
        seen = dict(zip(self.inputs, parts.in_scale(self, arrival)))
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
        return parts.relaxation(rows, self.budget, self.n / len(rows)).prices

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
