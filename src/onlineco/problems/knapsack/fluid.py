"""A bound on the total value, for problems too large for a dynamic programme."""

import numpy as np

from .items import Items, TableItems

_NODES = 1001


def fluid_bound(items: Items, n: int, budget: float) -> float:
    """The fractional knapsack over the expected number of each item. Histograms round in its favour."""
    if isinstance(items, TableItems):
        (sizes, values), chances = items.rows.T, np.full(len(items.rows), 1 / len(items.rows))
    else:
        nodes = np.linspace(0, 1, _NODES)
        sizes, values = np.repeat(nodes, _NODES), np.tile(nodes, _NODES)
        chances = np.outer(
            items.sizes.on_grid(nodes[1], _NODES, "down"), items.values.on_grid(nodes[1], _NODES, "up")
        ).ravel()
    counts = n * chances * (sizes <= budget)
    order = np.argsort(-values / np.maximum(sizes, 1e-200))
    spent, gained = (np.append(0, np.cumsum((counts * x)[order])) for x in (sizes, values))
    return float(np.interp(budget, spent, gained))
