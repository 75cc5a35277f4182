"""The knapsacks' tailored features, which mean the same at any n, and their reference rule."""

from typing import Any

import numpy as np

from onlineco import kit, ops
from onlineco.kit import (
    Values,
    instance_draws,
    remember,
)
from onlineco.ops import Lanes

from .items import Item, Items, TableItems, balance, share, spent_units

_ITEMS_DRAWN = 4_000_000
_ROUNDS = 18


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


def best_ratio(items: Items, n: int, budget: float) -> float:
    inputs = items.fingerprint() + repr((n, float(budget))).encode()
    return float(remember("ratio-2", inputs, lambda: _search(items, n, budget)))


def _search(items: Items, n: int, budget: float) -> float:
    """App. D.2: ternary search on the expected total value, with the same episodes for every ratio."""
    episodes = min(50_000, _ITEMS_DRAWN // n)
    draw = instance_draws(0, episodes)
    kind = np.float64 if isinstance(items, TableItems) else np.float32
    sizes, values = np.array([items.draw(draw) for _ in range(n)], dtype=kind).swapaxes(0, 1)
    units, room = spent_units(sizes, budget) if isinstance(items, TableItems) else (sizes, budget)
    # Searching over quantiles needs no idea of the ratios' scale.
    ratios = np.sort((values / np.maximum(sizes, 1e-20)).ravel())

    def ratio_at(quantile: float) -> float:
        return float(ratios[int(quantile * (len(ratios) - 1))])

    def total_value(ratio: float) -> float:
        used, total = np.zeros((2, episodes), dtype=kind)
        for size, spent, value in zip(sizes, units, values):
            take = (value >= ratio * size) & (used + spent <= room)
            used += take * spent
            total += take * value
        return float(total.sum(dtype=np.float64))

    low, high = 0.0, 1.0
    for _ in range(_ROUNDS):
        left, right = (2 * low + high) / 3, (low + 2 * high) / 3
        if total_value(ratio_at(left)) < total_value(ratio_at(right)):
            low = left
        else:
            high = right
    # Just below the quantile, so that rounding does not turn away the items that sit on it.
    return 0.0 if low == 0 else ratio_at((low + high) / 2) * (1 - 1e-6)
