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
        return arrival

    def step(self, state: Values, arrival: Values, accept: Lanes) -> tuple[Values, Lanes, Lanes]:
        loads, opened = state
        size, *_ = arrival

        def earlier(number: Lanes, first: Lanes) -> Lanes:
            return ops.where(loads[number] <= self.packing.levels - size, ops.minimum(number, first), first)

        chosen = ops.fold(earlier, opened, opened, self.n)
        is_new = chosen == opened
        return (loads.add(chosen, size), opened + is_new), -1.0 * is_new, False
