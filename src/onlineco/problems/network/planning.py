"""Bid prices and upper bounds: the deterministic LP, its leg-by-leg decomposition, and small optima."""

import math
from collections.abc import Iterable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from onlineco import ops
from onlineco.kit import UserError
from onlineco.ops import Lanes
from onlineco.problems.linear_programmes import maximise

from .instances import Instance

_MAX_TABLE, _MAX_WORK = 30_000_000, 2e9
_MAX_EXACT_WORK = 1e8


class Plan(NamedTuple):
    bound: float
    prices: np.ndarray
    shares: Any = None  # of each product's demand, that the LP sells


class Planner:
    """Works each plan out once, when it is first wanted."""

    def __init__(self, network: Instance) -> None:
        self.network = network
        rows = len(network.demand) * (_most_needed(network) + 1)
        entries, work = rows * len(network.capacities), rows * int(np.count_nonzero(network.usage))
        self.can_decompose = entries <= _MAX_TABLE and work <= _MAX_WORK

    @cached_property
    def linear(self) -> Plan:
        return linear_programme(self.network)

    @cached_property
    def decomposed(self) -> Plan:
        return decomposition(self.network, self.linear.prices)

    @cached_property
    def values_by_leg(self) -> np.ndarray:
        """The decomposition's, as [period · resources + resource, amount left]."""
        return self.decomposed.prices.reshape(-1, self.decomposed.prices.shape[-1])

    def cost(self, t: Lanes, left: ops.Array, uses: Iterable[tuple[Lanes, Lanes]]) -> Lanes:
        """What the decomposition loses after period t, if these amounts of these resources are sold now."""
        cost = 0.0
        for resource, amount in uses:
            kept, sold = (self._value(t, resource, x) for x in (left[resource], left[resource] - amount))
            cost = cost + kept - sold
        return cost

    def to_come(self, t: Lanes, left: ops.Array) -> Lanes:
        """The decomposition's estimate of the revenue after period t."""
        total = ops.fold(
            lambda resource, total: total + self._value(t, resource, left[resource]), 0.0, len(left)
        )
        return total - ops.lookup(self._counted_again, t)

    def _value(self, t: Lanes, resource: Lanes, amount: Lanes) -> Lanes:
        return ops.lookup(self.values_by_leg, t * len(self.network.capacities) + resource, amount)

    @cached_property
    def _counted_again(self) -> np.ndarray:
        """[periods]: each resource of a product counts that product's whole margin as its own."""
        _, fares, usage, demand = self.network
        margins = np.maximum(fares - usage @ self.linear.prices, 0)
        by_period = demand @ (margins * ((usage > 0).sum(axis=1) - 1))
        return by_period.sum() - by_period.cumsum()


def linear_programme(network: Instance) -> Plan:
    """Sell to the expected demand. The prices [resources] are the capacities' duals."""
    from scipy import sparse

    expected = network.demand.sum(axis=0)
    found = maximise(network.fares, expected, sparse.csr_array(network.usage.T), network.capacities)
    if found is None:
        raise UserError("the network's linear programme cannot be solved; check its fares and capacities")
    return Plan(found.bound, found.prices, found.amounts / np.maximum(expected, 1e-300))


def _most_needed(network: Instance) -> int:
    return int(min(network.capacities.max(), len(network.demand) * network.usage.max()))


def decomposition(network: Instance, duals: np.ndarray) -> Plan:
    """Each resource's own dynamic programme, with the others charged at the LP's prices.

    The prices are the value [period, resource, amount left] of the periods after that one. Each
    programme, plus the others' capacities at their prices, is a bound.
    """
    capacities, fares, usage, demand = network
    resources, products = np.nonzero(usage.T)
    left = np.arange(_most_needed(network) + 1)
    amounts = usage[products, resources]
    net = (fares - usage @ duals)[products] + amounts * duals[resources]
    # Products that use the same amount of a resource face the same cost.
    pairs, pair = np.unique(np.stack([resources, amounts]), axis=1, return_inverse=True)
    pair = pair.ravel()  # NumPy 2.0.0 gives it a further axis
    after, used = left - pairs[1, :, None], np.unique(resources)
    starts = np.searchsorted(resources, used)
    table = np.zeros((len(demand), len(capacities), len(left)), dtype=np.float32)
    values = np.zeros((len(capacities), len(left)))
    for t in reversed(range(len(demand))):
        table[t] = values
        costs = np.where(after >= 0, values[pairs[0]] - values[pairs[0, :, None], after.clip(0)], np.inf)
        gains = np.maximum(net[:, None] - costs[pair], 0)
        values[used] += np.add.reduceat(demand[t, products, None] * gains, starts)
    # A product that does not use the resource is sold whenever it beats the LP's prices.
    elsewhere = (demand.sum(axis=0) * np.maximum(fares - usage @ duals, 0)) @ (usage == 0)
    own = values[np.arange(len(capacities)), np.minimum(capacities, left[-1])]
    return Plan(float((own + elsewhere + duals @ capacities - duals * capacities).min()), table)


def exact_value(network: Instance) -> float | None:
    """The dynamic programme over all the resources at once, if it is small."""
    capacities, fares, usage, demand = network
    if (math.prod((capacities + 1).tolist()) + 1000) * demand.size > _MAX_EXACT_WORK or len(capacities) > 20:
        return None
    values = np.zeros(capacities + 1)
    for chances in demand[::-1]:
        later, values = values, values.copy()
        for chance, fare, amounts in zip(chances, fares, usage):
            if (amounts <= capacities).all():
                before = tuple(slice(amount, None) for amount in amounts)
                after = tuple(slice(capacity + 1 - amount) for capacity, amount in zip(capacities, amounts))
                values[before] += chance * np.maximum(fare + later[after] - later[before], 0)
    return float(values.flat[-1])
