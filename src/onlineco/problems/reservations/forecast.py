"""The demand that a period has yet to meet, and the rates that it will offer.

Both are sums of tallies times weights that are never negative, and a request can only raise a tally. So no
request, whether it is accepted or refused, can lower a forecast. Only the passing of time does.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

KNOTS = 6  # evenly spaced in `remoteness`; the weights are linear between them
RECENT = 2  # stretches of time
_SERIOUS = 0.25  # of the mean rate; a lower offer counts as only a part of a request
_NEUTRAL = [[[0.0, 1.0, 0.0, 1.0, 0.0, 0.0]] * KNOTS]
_EASING = 2.5  # for refused demand as large as the pool
_FASTEST_FALL = 12.0  # likewise, so that a request that hardly counts can hardly lower it
_LEAST_KEPT = 0.91


class Tally(NamedTuple):
    """Of the requests for a period, or of those that start in a stretch. Rates are over the mean rate."""

    demand: Any = 0.0
    worth: Any = 0.0  # Σ demand · rate
    level: Any = 0.0  # the highest that their mean rate has been

    def after(self, demand: float, rate: float, prior: float) -> "Tally":
        """`prior` is as if asked for at a rate of 0, so that the first few requests cannot set the level."""
        demand, worth = self.demand + demand, self.worth + demand * rate
        return Tally(demand, worth, max(self.level, worth / (demand + prior)))

    def mean(self, prior: float) -> Any:
        return self.worth / (self.demand + prior)


def running(demands: np.ndarray, rates: np.ndarray, prior: float) -> Tally:
    """`Tally.after` down the first axis: the tally that each request meets, and then the last one."""
    padded = np.vstack([np.zeros((1, demands.shape[1])), demands])
    demand, worth = padded.cumsum(axis=0), (padded * np.append(0.0, rates)[:, None]).cumsum(axis=0)
    return Tally(demand, worth, np.maximum.accumulate(worth / (demand + prior)))


def remoteness(lead: Any, reach: float, least: Callable[..., Any] = min) -> Any:
    """From 0 for a period that has come, to 1 for one that is `reach` or more ahead."""
    return least(lead / reach, 1.0) ** 0.5


class Forecast:
    """From the problem's field `forecast`. `quiet` and `weights` are by pool."""

    def __init__(self, fitted: Mapping[str, Any] | None, pools: int, cycle: int) -> None:
        fitted, self.cycle = fitted or {}, cycle
        self.largest: float = fitted.get("largest", np.inf)  # no request counts as more
        self.dearest: float = fitted.get("dearest", np.inf)  # nor as offering a higher rate
        self.prior: float = fitted.get("prior", 1.0)
        self.stretch: int = fitted.get("stretch", cycle)  # periods
        self.stretch_prior: float = fitted.get("stretch_prior", 1.0)
        self.quiet: list[list[float]] = fitted.get("quiet", [[0.0, 0.0]] * pools)  # recent demand and level
        # The last stretches of the training log, for a policy that takes over from it with empty books.
        self.trained_on = {start: [Tally(*x) for x in own] for start, own in fitted.get("trained_on", [])}
        self.profile = np.array(fitted.get("profile", [[1.0]] * KNOTS), dtype=np.float64)  # [knot, phase]
        self.weights = np.array(fitted.get("weights", _NEUTRAL * pools), dtype=np.float64)  # [pool, knot, 6]

    def counted(
        self, quantity: Any, rate: Any, chance: Any, least: Callable[..., Any] = min
    ) -> tuple[Any, Any]:
        """The demand and the rate that a request counts for, given its chance to be cancelled."""
        demand = least(quantity, self.largest) * (1 - chance) * least(rate / _SERIOUS, 1.0) ** 2
        return demand, least(rate, self.dearest)

    def recent(self, stretches: Mapping[int, list[Tally]], now: float) -> list[tuple[float, float]]:
        """By pool, the demand and the level of the last whole stretches. Empty books count as `quiet`."""
        starts = (self.stretch_of(now) - back * self.stretch for back in range(1, RECENT + 1))
        known = ([x[start] for x in (stretches, self.trained_on) if start in x] for start in starts)
        last = [own for own in known if own]
        return [
            (
                max(sum(max(x[pool].demand for x in own) for own in last) / RECENT, demand),
                max(sum(max(x[pool].level for x in own) for own in last) / RECENT, level),
            )
            for pool, (demand, level) in enumerate(self.quiet)
        ]

    def stretch_of(self, period: float) -> int:
        """Its first period."""
        return int(period // self.stretch) * self.stretch

    def phase(self, period: Any) -> Any:
        """Its place in the profile."""
        return period % self.cycle * self.profile.shape[1] // self.cycle

    def usual(self, remote: Any) -> np.ndarray:
        """[..., phase]: the demand that is usually yet to come, over its mean for all phases."""
        return np.tensordot(hats(remote), self.profile, (0, 0))

    def interpolated(self, remote: Any) -> np.ndarray:
        """[pool, 6, ...]."""
        return np.tensordot(self.weights, hats(remote), (1, 0))


def hats(remote: Any) -> np.ndarray:
    """[knots, ...]: how much each knot counts."""
    return np.maximum(1 - abs(np.subtract.outer(np.arange(KNOTS), remote * (KNOTS - 1))), 0)


def signals(usual: Any, tally: Tally, recent: tuple[Any, Any]) -> tuple[Any, ...]:
    """Three for the demand to come, and three for its rate. `usual` is the period's entry of the profile."""
    return usual, tally.demand, usual * recent[0], 1.0, tally.level, recent[1]


def expected(weights: Any, seen: tuple[Any, ...]) -> tuple[Any, Any]:
    """A pool's demand to come, and its rate."""
    terms = [weight * signal for weight, signal in zip(weights, seen)]
    return sum(terms[:3]), sum(terms[3:])


class GuideRate(NamedTuple):
    """Of one pool in one period."""

    refused: Any = 0.0  # demand, as a share of the pool
    rate: Any = 0.0
    least: Any = 0.0  # to which it may fall before the next booking

    def after(self, mean: Any, share: Any, is_booked: Any, most: Any = max) -> "GuideRate":
        """A request for that share of the pool, booked (1) or refused (0), which makes that the mean."""
        refused, is_refused = self.refused + (1 - is_booked) * share, 1 - is_booked
        lowest = most(self.least, self.rate * (1 - _FASTEST_FALL * is_refused * share))
        rate = most(mean / (1 + _EASING * refused), lowest)
        return GuideRate(refused, rate, most(is_refused * self.least, _LEAST_KEPT * rate))
