"""Which amounts a policy really has left. Its prices for the others were never trained."""

from collections.abc import Collection

import numpy as np

from onlineco import ops
from onlineco.kit import PolicyView, instance_draws

from .instances import Instance

_SEASONS, _TAIL = 500, 0.005


def usual_amounts(network: Instance, policy: PolicyView, periods: Collection[int]) -> dict[int, np.ndarray]:
    """At each of those periods, the least and the most of every resource, as [2, resources]."""
    usage, draw = np.vstack([network.usage, 0 * network.capacities]).T, instance_draws(0, _SEASONS)
    left, found = np.repeat(network.capacities[:, None], _SEASONS, axis=1), {}
    for t in range(max(periods) + 1):
        if t in periods:
            found[t] = np.quantile(left, (_TAIL, 1 - _TAIL), axis=1)
        products = np.searchsorted(network.demand[t].cumsum(), draw(), side="right")
        left = left - usage[:, products] * (draw() < policy.chances(t, (ops.Array(left),), (products,))[1])
    return found
