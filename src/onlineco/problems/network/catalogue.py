"""A network's products as tables that a kernel reads. One past the last product stands for no request."""

from functools import cached_property

import numpy as np

from onlineco import kit, ops
from onlineco.ops import Lanes

from .instances import Instance


class Catalogue:
    def __init__(self, network: Instance) -> None:
        self.network, self._fares = network, np.append(network.fares, 0)
        usage = np.vstack([network.usage, np.zeros_like(network.capacities)])
        self.longest_route = max(1, int(np.count_nonzero(usage, axis=1).max()))
        used_first = np.argsort(usage == 0, axis=1, kind="stable")[:, : self.longest_route]
        self._amounts = np.take_along_axis(usage, used_first, axis=1)
        self._resources = np.where(self._amounts, used_first, len(network.capacities))

    @cached_property
    def requests(self) -> kit.Categories:
        """With a row for each period."""
        demand = self.network.demand
        return kit.Categories(np.hstack([demand, (1 - demand.sum(axis=1, keepdims=True)).clip(0)]))

    def fare(self, product: Lanes) -> Lanes:
        return ops.lookup(self._fares, product)

    def uses(self, product: Lanes) -> list[tuple[Lanes, Lanes]]:
        """Its resources and amounts, padded with a resource past the last and an amount of 0."""
        found = []
        for place in range(self.longest_route):
            resource = ops.lookup(self._resources, product, place)
            if self._amounts.max() == 1:  # which saves reading a table
                found.append((resource, 1 * (resource < len(self.network.capacities))))
            else:
                found.append((resource, ops.lookup(self._amounts, product, place)))
        return found
