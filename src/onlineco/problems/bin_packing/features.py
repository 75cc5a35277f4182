"""A bin has a price by its level and by how many share it. Placing an item trades one for another."""

import math
from functools import partial
from typing import Any

import numpy as np

from onlineco import kit, ops
from onlineco.kit import Values
from onlineco.ops import Lanes

MOST_COUNTED = 24  # bins at one level
_CELLS_PER_LEVEL = MOST_COUNTED + 1
_LEVEL_KNOTS, _SEVERAL = 21, 5
_LAST_TIME_KNOT = 4  # at 240 items left; earlier decisions say too little to have prices of their own


def basis(problem: Any, kind: str, degree: int | None) -> kit.Basis | None:
    """The clock counts the items left, so θ means the same at any n.

    Long runs meet counts that training seldom does, so beyond a few, all levels share one slope.
    """
    if kind != "tailored":
        return None
    from scipy import sparse

    count, levels = degree or _LEVEL_KNOTS, problem.levels
    by_level = kit.knots(np.arange(1, levels) / levels * (count - 1), count)
    sharing = np.arange(_CELLS_PER_LEVEL).clip(1)
    by_count = kit.knots(np.log(sharing) / math.log(_SEVERAL), 2)
    slope = np.tile(sharing - 1, levels - 1)[:, None]
    partly_filled = sparse.hstack([sparse.kron(by_level, by_count), slope])
    empty, full = np.zeros((_CELLS_PER_LEVEL, 0)), np.ones((_CELLS_PER_LEVEL, 1))
    cells = sparse.block_diag([empty, partly_filled, full], "csr")

    items_to_come = np.arange(problem.n)[::-1]
    clock = (np.log1p(items_to_come / 3) / math.log(3)).clip(max=_LAST_TIME_KNOT)
    names = [f"level knot {j}, {kind}" for j in range(count) for kind in ("one bin", "several bins")]
    names += ["each further bin at a level", "a full bin"]
    return kit.PriceBasis(partial(_trade, problem), 2, clock, cells, kit.choices_of(problem), names)


def observation_bounds(problem: Any) -> list[tuple[float, float]]:
    return [(0.0, 1.0)] * 3


def _trade(problem: Any, t: Lanes, state: Values, arrival: Values, option: Lanes) -> Values:
    counts, *_ = state
    size, *_ = arrival
    after = ops.minimum(option + size, problem.levels)
    gained, lost = _cell(after, counts.inside(after) + 1), _cell(option, counts.inside(option))
    return (1.0, gained), (-1.0, lost)


def _cell(level: Lanes, sharing: Lanes) -> Lanes:
    return level * _CELLS_PER_LEVEL + ops.minimum(sharing, MOST_COUNTED)


class Picture(kit.Picture):
    def policy_picture(
        self, learned: kit.PolicyView, optimal: kit.PolicyView | None
    ) -> list[kit.Panel] | None:
        """What a bin is worth by its load: an item goes where it adds the most."""
        if not isinstance(learned.basis, kit.PriceBasis) or learned.theta is None:
            return None
        n, levels = self.problem.n, np.arange(self.problem.levels + 1)
        loads, panels = self.problem.ruler.real(levels), list[kit.Panel]()
        for left in sorted({min(x, n - 1) for x in (3, 30, 1000)}, reverse=True):
            prices = learned.basis.prices(learned.theta, n - 1 - left)
            lines = {
                "the only bin with that load": prices[_cell(levels, 1)],
                "one of five": prices[_cell(levels, 5)],
            }
            panels.append(
                kit.Curves(f"{left} items to come", "load", "learned price, as a logit", loads, lines)
            )
        return panels
