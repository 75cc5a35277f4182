"""The knapsacks' tailored features. They mean the same at any n, so a warm-up carries over."""

from typing import Any

import numpy as np

from onlineco import kit, ops
from onlineco.kit import Values
from onlineco.ops import Lanes

from .items import Item, balance, share


def in_scale(problem: Any, item: Values) -> Item:
    """The item as the policy sees it."""

    def scaled(amount: Lanes, scale: float | None) -> Lanes:
        amount = amount * (1 / (scale or 1))
        return ops.minimum(amount, problem.outlier_ratio) if scale and problem.outlier_ratio else amount

    size, value = item
    return Item(scaled(size, problem.size_scale), scaled(value, problem.value_scale))


class Features(kit.Features):
    def basis(self, kind: str, degree: int | None) -> kit.Basis:
        return self._tailored(degree) if kind == "tailored" else super().basis(kind, degree)

    def observation_bounds(self) -> list[tuple[float, float]]:
        largest = in_scale(self.problem, self.problem.items.largest)
        return [(0.0, float(largest.size)), (0.0, float(largest.value)), (0.0, 1.0)]

    def _tailored(self, degree: int | None) -> kit.Basis:
        return self._polynomials(self._item_and_pace, 3, {"size": 3, "value": 2, "pace": degree or 4})

    def _item_and_pace(self, t: Lanes, state: Values, arrival: Values) -> Values:
        used, *_ = state
        return *in_scale(self.problem, arrival), self._pace(t, 1 - used / self.problem.budget)

    def _pace(self, t: Lanes, left: Lanes) -> Lanes:
        """The share of the budget left, against that of the items."""
        return balance(left, (self.problem.n - t) / self.problem.n)

    def _polynomials(self, observe: kit.Observer, clock_degree: int, degrees: dict[str, int]) -> kit.Basis:
        items_left = np.arange(self.problem.n, 0, -1.0)
        return kit.PolynomialBasis(
            observe,
            np.vander(2 / np.sqrt(items_left) - 1, clock_degree, increasing=True),
            tuple(degrees.values()),
            choices=kit.choices_of(self.problem),
            variable_names=list(degrees),
            clock_name="lateness",
        )


class TargetFeatures(Features):
    def observation_bounds(self) -> list[tuple[float, float]]:
        return [*super().observation_bounds(), (0.0, 1.0)]

    def _tailored(self, degree: int | None) -> kit.Basis:
        degrees = {"bargain": 2, "pace": 2, "need": 2, "cost": 2, "gain": degree or 3}
        return self._polynomials(self._shares_of_what_is_left, 2, degrees)

    def _shares_of_what_is_left(self, t: Lanes, state: Values, arrival: Values) -> Values:
        """The item as shares of what is left, which need no scale and show when it would end the game.

        The variables are the odds of its gain against those of its cost, the budget's pace, the need per
        budget against its starting rate, and the two shares themselves.
        """
        used, gained, *_ = state
        size, value, *_ = arrival
        budget, target = self.problem.budget, self.problem.target
        left, needed = 1 - used / budget, 1 - gained / target
        cost, gain = share(size / budget, left), share(value / target, needed)
        bargain = balance(gain * (1 - cost), cost * (1 - gain))
        return bargain, self._pace(t, left), balance(needed, left), 2 * cost - 1, 2 * gain - 1
