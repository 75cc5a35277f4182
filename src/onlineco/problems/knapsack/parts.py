"""The knapsacks' real inputs, tables and pictures."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from onlineco import kit, ops

from .items import gained_units, spent_units

_PICTURED_SHARES, _PIXELS = (0.1, 0.5, 0.9), 300


class Inputs(kit.Inputs):
    non_negative = ("size", "value")
    distribution_keys = ("size_weights", "value_weights", "instance_seed")
    fitted_keys = ("size_scale", "value_scale", "outlier_ratio")

    def caveats(self) -> list[str]:
        if not self._lose_digits("size", self.problem.budget):
            return []
        return [
            "Sizes have digits past the budget's 15th. They are rounded up there, "
            "so that it is never overspent."
        ]

    def _lose_digits(self, name: str, limit: float) -> bool:
        if self.problem.rows is None:
            return False
        amounts = np.append(limit, self.problem.rows[:, self.names.index(name)])
        amounts = amounts[amounts <= limit]
        (rounded_up, _), (rounded_down, _) = spent_units(amounts, limit), gained_units(amounts, limit)
        return bool((rounded_up != rounded_down).any())


class TargetInputs(Inputs):
    def caveats(self) -> list[str]:
        found = super().caveats()
        if self._lose_digits("value", self.problem.target):
            found.append("Values have digits past the target's 15th, and are rounded down there.")
        return found


class Table(kit.Table):
    def with_rows(self, rows: np.ndarray, trained: bool = False) -> Any:
        problem, changes = self.problem, dict[str, Any].fromkeys(Inputs.distribution_keys)
        fitting = rows[rows[:, 0] <= problem.budget]
        typical = fitting if problem.outlier_ratio and fitting.any(axis=0).all() else rows
        for name, column in zip(Inputs.non_negative, typical.T):
            if not column.any():
                raise kit.UserError(f"every {name} in the table is 0")
            scale = 1.0 if trained else self._scale(column)
            changes[f"{name}_scale"] = getattr(problem, f"{name}_scale") or scale
        if trained and problem.size_scale is None:
            changes["outlier_ratio"] = None
        return replace(problem, rows=rows, **changes)

    def replay(self, windows: np.ndarray) -> kit.Values:
        sizes, values, *_ = np.moveaxis(windows, -1, 0)
        return sizes, values

    def _scale(self, column: np.ndarray) -> float:
        """Twice the mean. That is 1 for the paper's uniform items, which a policy without scales has seen."""
        if ratio := self.problem.outlier_ratio:
            column = column[column <= ratio * np.quantile(column[column > 0], 0.9, method="lower")]
        return 2 * float(column.mean())


class Picture(kit.Picture):
    limits: tuple[str, ...] = ("budget",)  # the field that limits each entry of the state

    def policy_picture(self, learned: kit.PolicyView, optimal: kit.PolicyView | None) -> list[kit.Panel]:
        """Which items are taken, at three moments of an episode that is on schedule."""
        problem, ticks = self.problem, (np.arange(_PIXELS) + 0.5) / _PIXELS
        sizes, values = ticks * (problem.size_scale or 1), ticks * (problem.value_scale or 1)
        items, panels = tuple(np.meshgrid(sizes, values)), list[kit.Panel]()
        for share in _PICTURED_SHARES:
            t, state = int(share * problem.n), tuple(share * getattr(problem, key) for key in self.limits)
            title = f"item {t + 1}, {share:.0%} of {' and '.join(self.limits)}"
            _, accepting = learned.chances(t, state, items)
            _, region = optimal.chances(t, state, items) if optimal else (None, None)
            chances = accepting * problem.eligible(t, state, items)
            panels.append(kit.Heatmap(title, "size", "value", sizes, values, chances, region=region))
        return panels


class TargetPicture(Picture):
    limits = ("budget", "target")


class Holdings(kit.Holdings):
    def terms(self) -> dict[str, Any]:
        """What is used means the same under any budget."""
        return {}

    def checked(self, state: Any, memory: Any) -> Any:
        for amount in state:
            kit.check_number("each amount in state", amount, 0, math.inf)
        return state

    def without(self, state: Any, memory: Any, taken: Any) -> tuple[Any, Any]:
        """Each amount is rounded as it was when it was added."""
        *sizes, value = taken.arrival
        budgets = np.atleast_1d(self.problem.budget).tolist()
        left = [ops.add_amount(x, -size, limit, "down") for x, size, limit in zip(state, sizes, budgets)]
        for gained in state[len(sizes) :]:
            left.append(gained and ops.add_amount(gained, -value, self.problem.target or gained, "up"))
        return [max(float(amount), 0.0) for amount in left], memory
