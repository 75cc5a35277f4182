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


def for_the_total(problem: Any, degree: int | None) -> kit.Basis:
    def item_and_pace(t: Lanes, state: Values, arrival: Values) -> Values:
        used, *_ = state
        return *in_scale(problem, arrival), _pace(problem, t, 1 - used / problem.budget)

    return _polynomials(problem, item_and_pace, 3, {"size": 3, "value": 2, "pace": degree or 4})


def for_the_target(problem: Any, degree: int | None) -> kit.Basis:
    """The item as shares of what is left, which need no scale and show when it would end the game.

    The variables are the odds of its gain against those of its cost, the budget's pace, the need per
    budget against its starting rate, and the two shares themselves.
    """

    def shares(t: Lanes, state: Values, arrival: Values) -> Values:
        used, gained, *_ = state
        size, value, *_ = arrival
        left, needed = 1 - used / problem.budget, 1 - gained / problem.target
        cost, gain = share(size / problem.budget, left), share(value / problem.target, needed)
        bargain = balance(gain * (1 - cost), cost * (1 - gain))
        return bargain, _pace(problem, t, left), balance(needed, left), 2 * cost - 1, 2 * gain - 1

    return _polynomials(
        problem, shares, 2, {"bargain": 2, "pace": 2, "need": 2, "cost": 2, "gain": degree or 3}
    )


def _pace(problem: Any, t: Lanes, left: Lanes) -> Lanes:
    """The share of the budget left, against that of the items."""
    return balance(left, (problem.n - t) / problem.n)


def _polynomials(
    problem: Any, observe: kit.Observer, clock_degree: int, degrees: dict[str, int]
) -> kit.Basis:
    items_left = np.arange(problem.n, 0, -1.0)
    return kit.PolynomialBasis(
        observe,
        np.vander(2 / np.sqrt(items_left) - 1, clock_degree, increasing=True),
        tuple(degrees.values()),
        choices=kit.choices_of(problem),
        variable_names=list(degrees),
        clock_name="lateness",
    )
