"""logit = β · value − quantity · Σ price(period), where all periods share one θ.

A period's price is a sum over three signals, each times a surface over the share of the capacity that is
in use and the time still to go. The signals are in units of the training rows' mean rate, so prices
follow the market by themselves.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from onlineco import ops
from onlineco.kit import LogitBasis, Values, knots
from onlineco.ops import Lanes

SIGNALS = ("the period's mean rate", "that times its demand", "the going rate")
SHARE_LEVELS, LEAD_LEVELS = 128, 32  # of the table
MOST_DEMAND = 4.0  # times the capacity
_LEAD_KNOTS = 5


class Books(NamedTuple):
    """For each period. `asked` and `offered` count the requests that were turned away too."""

    used: Any
    asked: Any
    offered: Any  # Σ quantity · rate
    episode: Any


class Request(NamedTuple):
    lead: Lanes  # from its booking to the episode's first period
    first: Lanes
    stop: Lanes
    quantity: Lanes
    rate: Lanes  # its value for one unit in one period
    going: Lanes  # the mean rate of the latest requests


def signals(asked: Any, offered: Any, going: Any, usual: float, capacity: float) -> tuple[Any, Any, Any]:
    """One request of the `usual` quantity, at the going rate, steadies a period that has seen few."""
    mean = (offered + usual * going) / (asked + usual)
    demand = asked * (1 / capacity)
    return mean, mean * (demand + (demand > MOST_DEMAND) * (MOST_DEMAND - demand)), going


@dataclass(frozen=True, eq=False)
class PeriodPrices(LogitBasis):
    """`capacity` and `usual` are a training episode's, and `reach` is the longest lead in its periods."""

    choices: Any
    capacity: float
    usual: float
    reach: float
    share_knots: int

    is_sparse = True  # in that most prices meet few samples

    @property
    def size(self) -> int:
        return 1 + len(SIGNALS) * _LEAD_KNOTS * self.share_knots

    @property
    def variable_count(self) -> int:
        return self.size

    @property
    def names(self) -> list[str]:
        places = np.ndindex(len(SIGNALS), _LEAD_KNOTS, self.share_knots)
        return ["value", *(f"{SIGNALS[k]}, lead knot {i}, share knot {j}" for k, i, j in places)]

    def fold(self, theta: Any) -> Any:
        """[cells + 1, signals], whose last row holds β."""
        weights = ops.like(self._weights, theta)
        table = weights @ theta[1:].reshape(len(SIGNALS), -1).T
        table[-1] = theta[0]
        return table

    def logits(self, table: Any, t: Lanes, state: Values, arrival: Values) -> Callable[[Lanes], Lanes]:
        def add(period: Lanes, cost: Lanes) -> Lanes:
            is_held, lead, share, seen = self._period(period, state, arrival)
            cell = lead * (SHARE_LEVELS + 1) + share
            price = sum(x * ops.lookup(table, cell, k) for k, x in enumerate(seen))
            return cost + ops.where(is_held, price, 0.0)

        request, beta = Request(*arrival), ops.lookup(table, 0 * t + len(self._weights) - 1, 0)
        worth = beta * request.rate * (request.stop - request.first)
        logit = (worth - ops.fold(add, 0.0, len(state[0]))) * (request.quantity * (1 / self.usual))
        return lambda option: logit

    def variables(self, t: Lanes, state: Values, arrival: Values) -> tuple[Values, ...]:
        """φ itself."""

        def add(period: Lanes, phi: Any) -> Any:
            is_held, lead, share, seen = self._period(period, state, arrival)
            for i, across in _hats(lead, LEAD_LEVELS, _LEAD_KNOTS):
                for j, along in _hats(share, SHARE_LEVELS, self.share_knots):
                    for k, x in enumerate(seen):
                        place = (k * _LEAD_KNOTS + i) * self.share_knots + j
                        phi = phi.add(place, ops.where(is_held, across * along * x, 0.0))
            return phi

        request = Request(*arrival)
        costs, units = (
            ops.fold(add, ops.array([0.0] * (self.size - 1)), len(state[0])),
            request.quantity / self.usual,
        )
        return ((units * request.rate * (request.stop - request.first), *(-units * x for x in costs)),)

    def features(self, t: Any, variables: Any) -> Any:
        return (
            np.moveaxis(variables, 0, -1) if isinstance(variables, np.ndarray) else variables.movedim(0, -1)
        )

    def _period(self, period: Lanes, state: Values, arrival: Values) -> tuple[Lanes, Lanes, Lanes, Values]:
        """Whether the request holds it, its two levels in the table, and its signals."""
        (used, asked, offered), request = (x.inside(period) for x in state[:3]), Request(*arrival)
        lead = ops.sqrt(ops.minimum(ops.maximum(request.lead + period, 0.0) * (1 / self.reach), 1.0))
        share = ops.minimum((used + request.quantity * 0.5) * (1 / self.capacity), 1.0)
        return (
            (request.first <= period) & (period < request.stop),
            ops.floor(lead * LEAD_LEVELS + 0.5),
            ops.floor(share * SHARE_LEVELS + 0.5),
            signals(asked, offered, request.going, self.usual, self.capacity),
        )

    @cached_property
    def _weights(self) -> np.ndarray:
        across, along = (
            knots(np.linspace(0, count - 1, levels + 1), count).toarray()
            for levels, count in ((LEAD_LEVELS, _LEAD_KNOTS), (SHARE_LEVELS, self.share_knots))
        )
        return np.pad(np.kron(across, along), ((0, 1), (0, 0)))


def _hats(level: Lanes, levels: int, count: int) -> list[tuple[Lanes, Lanes]]:
    """The two knots around a level, each with its weight."""
    position = level * ((count - 1) / levels)
    below = ops.minimum(ops.floor(position), count - 2)
    return [(below, below + 1 - position), (below + 1, position - below)]
