"""A network's arrays: checked, or from a seeded generator."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from onlineco import kit, ops
from onlineco.kit import MAX_SEED, SettingError, check_integer, check_number, instance_draws
from onlineco.ops import Lanes

MAX_RESOURCES, MAX_PRODUCTS, MAX_DEMAND_ENTRIES, MAX_CAPACITY = 2000, 20_000, 20_000_000, 1_000_000
MAX_RESOURCES_PER_PRODUCT = 16
SLACK = 1e-6  # by which a period's chances may exceed 1
GENERATOR_DEFAULTS: dict[str, Any] = {"instance_seed": 0, "legs": 8, "products": 40, "load": 1.2}


class Instance(NamedTuple):
    capacities: np.ndarray  # [resources]
    fares: np.ndarray  # [products]
    usage: np.ndarray  # [products, resources]
    demand: np.ndarray  # [periods, products]: the chance of a request for each


def generate(periods: int, instance_seed: int, legs: int, products: int, load: float) -> Instance:
    """Half the legs lead to a hub, and half away.

    Each trip has a low fare, asked for early, and a high one, late.
    """
    check_integer("instance_seed", instance_seed, 0, MAX_SEED)
    check_integer("legs", legs, 1, MAX_RESOURCES)
    check_integer("products", products, 1, min(MAX_PRODUCTS, MAX_DEMAND_ENTRIES // periods))
    check_number("load", load, 0.1, 100)
    trips = (products + 1) // 2
    draw = instance_draws(instance_seed, trips)
    first, second, connects, popularity, distance = (draw() for _ in range(5))
    inbound = (legs + 1) // 2
    routes = np.zeros((trips, legs), dtype=np.int64)
    is_direct = (np.arange(trips) < legs) | (connects < 0.1) | (legs == 1)
    routes[np.arange(trips), np.where(is_direct, np.arange(trips) % legs, (first * inbound).astype(int))] = 1
    routes[~is_direct, (inbound + second * (legs - inbound)).astype(int)[~is_direct]] = 1

    trip, is_high = np.arange(products) // 2, np.arange(products) % 2
    fares = np.round((20 + 60 * distance) * routes.sum(axis=1) ** 0.8)[trip] * (1 + 3 * is_high)
    late = ((np.arange(periods) + 0.5) / periods)[:, None] ** 2
    demand = (0.1 + popularity[trip]) * np.where(is_high, 0.8 * late, 1 - late)
    demand *= 0.95 / demand.sum(axis=1, keepdims=True)
    capacities = np.maximum(1, np.round(demand.sum(axis=0) @ routes[trip] / load)).astype(np.int64)
    return Instance(capacities, fares, routes[trip], demand)


def as_numbers(key: str, value: Any) -> np.ndarray:
    try:
        found = np.asarray(value, dtype=np.float64)
    except (ValueError, TypeError):
        raise SettingError(f"{key} must be a list of numbers, or of equally long lists") from None
    if value is None or not found.size or not np.isfinite(found).all() or found.min() < 0:
        raise SettingError(f"{key} needs finite numbers of 0 or more")
    return found


def checked(n: int, *arrays: Any) -> Instance:
    """From the user's four."""
    capacities, fares, usage, demand = map(as_numbers, Instance._fields, arrays)
    for key, values, limit in (
        ("capacities", capacities, MAX_RESOURCES),
        ("fares", fares, min(MAX_PRODUCTS, MAX_DEMAND_ENTRIES // n)),
    ):
        if values.ndim != 1 or len(values) > limit:
            raise SettingError(f"{key} must be one list of at most {limit:,} numbers")
    for key, values in (("usage", usage), ("fares", fares)):
        if not values.any():
            raise SettingError(f"{key} needs a number above 0")
    for key, values in (("capacities", capacities), ("usage", usage)):
        if (values % 1).any() or values.max() > MAX_CAPACITY:
            raise SettingError(
                f"{key} must be whole numbers of at most {MAX_CAPACITY:,}; choose a smaller unit"
            )
    if usage.shape != (len(fares), len(capacities)):
        raise SettingError(
            f"usage must have a row for each of {len(fares)} fares and a column for each of "
            f"{len(capacities)} capacities"
        )
    if demand.shape not in ((len(fares),), (n, len(fares))):
        raise SettingError(
            f"demand has the shape {demand.shape}, but there are n = {n} periods and {len(fares)} products"
        )
    demand = np.broadcast_to(demand, (n, len(fares)))
    if (sums := demand.sum(axis=1)).max() > 1 + SLACK:
        raise SettingError(f"demand adds up to {sums.max():.6g} in period {sums.argmax()}, more than 1")
    return Instance(capacities.astype(np.int64), fares, usage.astype(np.int64), demand)


def check_routes(network: Instance) -> None:
    if (most := np.count_nonzero(network.usage, axis=1).max()) > MAX_RESOURCES_PER_PRODUCT:
        raise SettingError(
            f"usage has a product with {most} resources; the limit is {MAX_RESOURCES_PER_PRODUCT}"
        )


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
