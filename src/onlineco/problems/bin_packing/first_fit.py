"""First Fit, which needs what the policy does without: the order in which bins were opened."""

from dataclasses import dataclass
from typing import Any

from onlineco import ops
from onlineco.kit import Draw, Problem, Values
from onlineco.ops import Lanes


@dataclass(frozen=True, kw_only=True)
class FirstFit(Problem):
    packing: Any

    def start(self, draw: Draw) -> Values:
        return ops.array([0] * self.n), 0

    def arrive(self, t: Lanes, state: Values, draw: Draw) -> Values:
        return self.packing.arrive(t, state, draw)

    def observe(self, t: Lanes, state: Values, arrival: Values) -> Values:
        return (arrival[0] / self.packing.levels,)

    def step(self, state: Values, arrival: Values, accept: Lanes) -> tuple[Values, Lanes, Lanes]:
        (loads, opened), room = state, self.packing.levels - arrival[0]
        first = ops.fold(
            lambda k, first: ops.where(loads[k] <= room, ops.minimum(k, first), first), opened, opened, self.n
        )
        return (loads.add(first, arrival[0]), opened + (first == opened)), -1.0 * (first == opened), False
