"""AdWords, decision version: give each query to an advertiser who can afford it, or to nobody."""

import functools
from dataclasses import dataclass, replace
from typing import Any, Self

from onlineco import ops
from onlineco.kit import (
    Draw,
    Observer,
    Problem,
    Rule,
    Values,
    check_integer,
    check_number,
    first_best,
)
from onlineco.ops import Lanes

MAX_ADVERTISERS = 20


@dataclass(frozen=True, kw_only=True)
class AdWords(Problem):
    """Advertisers have unit budgets and uniform bids. The reward is 1 when revenue first reaches `target`.

    The state is each advertiser's budget left, and an arrival is each advertiser's bid.
    """

    advertisers: int
    target: float

    fast_math = True
    why_no_optimum = "AdWords has too many states for a dynamic programme"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_integer("advertisers", self.advertisers, 2, MAX_ADVERTISERS)
        check_number("target", self.target, 1e-6, self.advertisers)

    @property
    def options(self) -> int:
        return self.advertisers

    @property
    def input_names(self) -> tuple[str, ...]:
        return tuple(f"bid_{k + 1}" for k in range(self.advertisers))

    @property
    def non_negative(self) -> tuple[str, ...]:  # type: ignore[override]
        return self.input_names

    def start(self, draw: Draw) -> Values:
        return (1.0,) * self.advertisers

    def arrive(self, t: Lanes, state: Values, draw: Draw) -> Values:
        return tuple(draw() for _ in range(self.advertisers))

    def observe(self, t: Lanes, state: Values, arrival: Values) -> Values:
        return tuple(zip(arrival, state))

    def eligible(self, t: Lanes, state: Values, arrival: Values) -> Values:
        return tuple(bid <= left for bid, left in zip(arrival, state))

    def step(self, state: Values, arrival: Values, accept: Values) -> tuple[Values, Lanes, Lanes]:
        def less(total: Lanes, amount: Lanes) -> Lanes:
            return ops.add_amount(total, -amount, self.advertisers, "down")

        after = tuple(
            less(left, (take & (bid <= left)) * bid) for left, bid, take in zip(state, arrival, accept)
        )
        unspent = functools.reduce(lambda total, left: ops.add_amount(total, left, self.advertisers), after)
        won = less(self.advertisers, unspent) >= self.target
        return after, 1.0 * won, won

    def observation_bounds(self) -> list[tuple[float, float]]:
        return [(0.0, 1.0)] * 2

    def baselines(self) -> dict[str, Rule | Observer]:
        def highest(worth: Any) -> Observer:
            def decide(t: Lanes, state: Values, arrival: Values) -> Values:
                offers = [ops.where(bid <= left, worth(bid, left), -1.0) for bid, left in zip(arrival, state)]
                return first_best([0 * offers[0], *offers])[1:]

            return decide

        # Mehta, Saberi, Vazirani and Vazirani discount a bid by 1 − e^(share spent − 1).
        return {
            "greedy": highest(lambda bid, left: bid),
            "MSVV": highest(lambda bid, left: bid * (1 - ops.exp(-left))),
        }

    def resized(self, n: int, **changes: Any) -> Self:
        advertisers = changes.get(
            "advertisers", min(max(2, round(self.advertisers * n / self.n)), MAX_ADVERTISERS)
        )
        check_integer("advertisers", advertisers, 2, MAX_ADVERTISERS)
        target = self.target * advertisers / self.advertisers
        return replace(self, n=n, **{"advertisers": advertisers, "target": target, **changes})

    def relaxed(self, fraction: float) -> Self:
        return replace(self, target=self.target * fraction)
