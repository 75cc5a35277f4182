"""The knapsack's reference rule: accept an item if value / size is at least a fixed ratio."""

import numpy as np

from onlineco.kit import (
    instance_draws,
    remember,
)

from .items import Items, TableItems, spent_units

_ITEMS_DRAWN = 4_000_000
_ROUNDS = 18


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
