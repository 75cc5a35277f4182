"""In each period at most one product is asked for. Selling it earns its fare, and uses up its resources."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from onlineco import ops
from onlineco.kit import (
    MAX_SEED,
    Basis,
    Categories,
    Curves,
    Draw,
    Observer,
    Optimum,
    Panel,
    PolicyView,
    PriceBasis,
    Problem,
    SettingError,
    UserError,
    Values,
    check_integer,
    check_number,
    choices_of,
    knots,
)
from onlineco.ops import Lanes

from . import instances, planning
from .instances import MAX_CAPACITY, MAX_DEMAND_ENTRIES, MAX_PRODUCTS, MAX_RESOURCES, Instance
from .visits import usual_amounts

MAX_RESOURCES_PER_PRODUCT = 16
_ARRAYS = ("capacities", "fares", "usage", "demand")
_GENERATOR = {"instance_seed": 0, "legs": 8, "products": 40, "load": 1.2}
_TIME_KNOTS, _AMOUNT_KNOTS, _LEVELS = 6, 9, 256
_FEWEST_UNITS = 12
_PICTURED, _USUAL_PERIODS = 6, 200


class Stock(NamedTuple):
    left: ops.Array  # of each resource


class Request(NamedTuple):
    product: Lanes  # one past the last, if there is none


@dataclass(frozen=True, kw_only=True)
class Network(Problem):
    """A network comes from `file`, from the four arrays, or else from a generator.

    `usage` is [products, resources], in whole numbers. `demand` is each product's chance in each period,
    as [periods, products], or [products] if it does not vary. A file is read at once, into the arrays.
    """

    n: int = None  # type: ignore[assignment]  # by default, the periods of the demand
    file: str | None = None
    capacities: Any = None
    fares: Any = None
    usage: Any = None
    demand: Any = None
    instance_seed: int | None = None
    legs: int | None = None
    products: int | None = None
    load: float | None = None  # the expected demand for a leg, over its capacity

    inputs = ("product",)
    step_input = "period"
    fast_math = True

    def __post_init__(self) -> None:
        if self.file is not None:
            for key, value in {
                **instances.read(Path(self.file).expanduser())._asdict(),
                "file": None,
            }.items():
                object.__setattr__(self, key, value)
        if any(getattr(self, key) is not None for key in _ARRAYS):
            for key in (key for key in _GENERATOR if getattr(self, key) is not None):
                raise SettingError(f"{key} is for the generator, and has no effect beside a file or arrays")
        if self.n is None:
            varies = self.demand is not None and _numbers("demand", self.demand).ndim == 2
            object.__setattr__(self, "n", len(self.demand) if varies else _USUAL_PERIODS)
        super().__post_init__()
        if (most := np.count_nonzero(self.network.usage, axis=1).max()) > MAX_RESOURCES_PER_PRODUCT:
            raise SettingError(
                f"usage has a product with {most} resources; the limit is {MAX_RESOURCES_PER_PRODUCT}"
            )

    @cached_property
    def network(self) -> Instance:
        if all(getattr(self, key) is None for key in _ARRAYS):
            seed, legs, products, load = (
                x if (x := getattr(self, key)) is not None else usual for key, usual in _GENERATOR.items()
            )
            check_integer("instance_seed", seed, 0, MAX_SEED)
            check_integer("legs", legs, 1, MAX_RESOURCES)
            check_integer("products", products, 1, min(MAX_PRODUCTS, MAX_DEMAND_ENTRIES // self.n))
            check_number("load", load, 0.1, 100)
            return instances.generate(seed, self.n, legs, products, load)  # type: ignore[arg-type]
        return _checked(self.n, *(_numbers(key, getattr(self, key)) for key in _ARRAYS))

    def start(self, draw: Draw) -> Values:
        return Stock(ops.array(self.network.capacities))

    def arrive(self, t: Lanes, state: Values, draw: Draw) -> Values:
        return Request(draw.categorical(self._requests, t))

    def observe(self, t: Lanes, state: Values, arrival: Values) -> Any:
        capacities = self.network.capacities
        asked = ops.array(0 * capacities)
        for resource, amount in self._uses(arrival):
            asked = asked.add(resource, amount)
        fare = self._fare(arrival) / self.network.fares.max()
        return {
            "fare": fare,
            "asked": asked / self.network.usage.max(),
            "left": state[0] / np.maximum(capacities, 1),
        }

    def eligible(self, t: Lanes, state: Values, arrival: Values) -> Lanes:
        fits = arrival[0] < len(self.network.fares)
        for resource, amount in self._uses(arrival):
            fits = fits & (amount <= state[0][resource])
        return fits

    def step(self, state: Values, arrival: Values, accept: Lanes) -> tuple[Values, Lanes, Lanes]:
        sold, left = accept & self.eligible(0, state, arrival), state[0]
        for resource, amount in self._uses(arrival):
            left = left.add(resource, -(sold * amount))
        return Stock(left), sold * self._fare(arrival), False

    @cached_property
    def reward_scale(self) -> float:
        return float(self.network.fares.mean())

    def basis(self, kind: str, degree: int | None) -> Basis:
        """logit = β · fare − Σ amount · price(resource, time, share left). Square roots put knots near 0."""
        if kind != "tailored":
            return super().basis(kind, degree)
        from scipy import sparse

        count, capacities, (stride, shift) = degree or _AMOUNT_KNOTS, self.network.capacities, self._levels
        shares = (np.arange(stride) << shift) / np.maximum(capacities, 1)[:, None]
        cells = sparse.block_diag(
            [*(knots(np.sqrt(x) * (count - 1), count) for x in shares), np.ones((1, 1))], "csr"
        )

        def terms(t: Lanes, state: Values, arrival: Values) -> Values:
            costs = (
                (-amount, resource * stride + (state[0][resource] >> shift))
                for resource, amount in self._uses(arrival)
            )
            return *costs, (self._fare(arrival) * (1 / self.reward_scale), cells.shape[0] - 1)

        clock = np.sqrt(np.arange(self.n, 0, -1) / self.n) * (_TIME_KNOTS - 1)
        names = [
            *(f"price of resource {i}, knot {k}" for i in range(len(capacities)) for k in range(count)),
            "fare",
        ]
        return PriceBasis(terms, self._routes[0].shape[1] + 1, clock, cells, choices_of(self), names)

    def baselines(self) -> dict[str, Observer]:
        # The LP sells all that is above its bid prices and nothing below. Ties go as most of their
        # demand does.
        is_open = np.append(self._linear.shares, 0) >= 0.5

        def decomposed(t: Lanes, state: Values, arrival: Values) -> Lanes:
            cost, table, resources = 0.0, self._values_by_leg, len(self.network.capacities)
            for resource, amount in self._uses(arrival):
                row, left = t * resources + resource, state[0][resource]
                cost = cost + ops.lookup(table, row, left) - ops.lookup(table, row, left - amount)
            return self._fare(arrival) >= cost

        rules: dict[str, Observer] = {
            "LP bid prices": lambda t, state, arrival: ops.lookup(is_open, arrival[0]),
            "first come, first served": lambda t, state, arrival: True,
        }
        return rules | ({"decomposition by leg": decomposed} if planning.can_decompose(self.network) else {})

    def optimum(self) -> Optimum | None:
        value = planning.exact_value(self.network)
        return None if value is None else Optimum(value, 0.0, "exact dynamic programme")

    def upper_bound(self) -> Optimum | None:
        if self._decomposed and self._decomposed.bound < self._linear.bound:
            return Optimum(self._decomposed.bound, 0.0, "decomposition by leg")
        return Optimum(self._linear.bound, 0.0, "linear programme")

    def observation_bounds(self) -> list[tuple[float, float]]:
        return [(0.0, 1.0)] * (1 + 2 * len(self.network.capacities))

    def policy_picture(self, learned: PolicyView, optimal: PolicyView | None) -> list[Panel] | None:
        """What a unit of the busiest resources costs, in the fares' units."""
        if not isinstance(learned.basis, PriceBasis) or learned.theta is None:
            return None
        (capacities, _, usage, demand), (stride, shift) = self.network, self._levels
        prices = {
            t: learned.basis.prices(learned.theta, t)
            for t in sorted({int(x * self.n) for x in (0.1, 0.5, 0.9)})
        }
        panels, usual = list[Panel](), usual_amounts(self.network, learned, prices)
        for resource in sorted(np.argsort(capacities / (demand.sum(axis=0) @ usage + 1e-9))[:_PICTURED]):
            left = np.arange(1, max(capacities[resource], 1) + 1)
            lines, cells = {}, resource * stride + (left >> shift).clip(max=stride - 1)
            for t, x in prices.items():
                is_met = (usual[t][0, resource] - 1 <= left) & (left <= usual[t][1, resource] + 1)
                lines[f"period {t}"] = np.where(
                    is_met, x[cells] * self.reward_scale / (x[-1] or np.nan), np.nan
                )
            panels.append(Curves(f"resource {resource}", "amount left", "learned price", left, lines))
        return panels

    def resized(self, n: int, **changes: Any) -> Self:
        """The same season in fewer periods, with capacities in proportion."""
        capacities, fares, usage, demand = self.network
        smaller = np.maximum(np.round(capacities * n / self.n), capacities > 0)
        arrays = smaller, fares, usage, demand[((np.arange(n) + 0.5) * self.n / n).astype(int)]
        fields: dict[str, Any] = dict.fromkeys(_GENERATOR) | dict(zip(_ARRAYS, arrays))
        return replace(self, n=n, **fields | changes)

    @property
    def shortest_warmup(self) -> int:
        """With only a few units of each resource, prices behave quite differently."""
        return max(10, int(self.n * _FEWEST_UNITS / max(self.network.capacities.mean(), 1)))

    def perceive(self, memory: Any, values: tuple[float, ...]) -> tuple[Any, Values]:
        if values[0] % 1 or not 0 <= values[0] < len(self.network.fares):
            raise UserError(
                f"product must be a whole number from 0 to {len(self.network.fares) - 1}, not {values[0]:g}"
            )
        return memory, (int(values[0]),)

    def _fare(self, arrival: Values) -> Lanes:
        return ops.lookup(self._fares, arrival[0])

    def _uses(self, arrival: Values) -> list[tuple[Lanes, Lanes]]:
        """A request's resources and amounts, padded with a resource past the last and an amount of 0."""
        (resources, amounts), uses = self._routes, []
        for k in range(resources.shape[1]):
            resource = ops.lookup(resources, arrival[0], k)
            is_real = resource < len(self.network.capacities)
            uses.append((resource, 1 * is_real if amounts.max() == 1 else ops.lookup(amounts, arrival[0], k)))
        return uses

    @cached_property
    def _fares(self) -> np.ndarray:
        return np.append(self.network.fares, 0)

    @cached_property
    def _routes(self) -> tuple[np.ndarray, np.ndarray]:
        usage = np.vstack([self.network.usage, 0 * self.network.capacities])
        resources = np.argsort(usage == 0, axis=1, kind="stable")[
            :, : max(1, np.count_nonzero(usage, axis=1).max())
        ]
        amounts = np.take_along_axis(usage, resources, axis=1)
        return np.where(amounts, resources, usage.shape[1]), amounts

    @cached_property
    def _requests(self) -> Categories:
        demand = self.network.demand
        return Categories(np.hstack([demand, (1 - demand.sum(axis=1, keepdims=True)).clip(0)]))

    @cached_property
    def _levels(self) -> tuple[int, int]:
        """How many amounts of a resource have a price of their own, and by how many bits an amount
        is shifted.
        """
        most = int(self.network.capacities.max())
        shift = (most // _LEVELS).bit_length()
        return (most >> shift) + 1, shift

    @cached_property
    def _linear(self) -> planning.Plan:
        return planning.linear_programme(self.network)

    @cached_property
    def _decomposed(self) -> planning.Plan | None:
        return (
            planning.decomposition(self.network, self._linear.prices)
            if planning.can_decompose(self.network)
            else None
        )

    @cached_property
    def _values_by_leg(self) -> np.ndarray:
        assert self._decomposed
        return self._decomposed.prices.reshape(self.n * len(self.network.capacities), -1)


def _numbers(key: str, value: Any) -> np.ndarray:
    try:
        found = np.asarray(value, dtype=np.float64)
    except (ValueError, TypeError):
        raise SettingError(f"{key} must be a list of numbers, or of equally long lists") from None
    if value is None or not found.size or not np.isfinite(found).all() or found.min() < 0:
        raise SettingError(f"{key} needs finite numbers of 0 or more")
    return found


def _checked(
    n: int, capacities: np.ndarray, fares: np.ndarray, usage: np.ndarray, demand: np.ndarray
) -> Instance:
    for key, values, limit in (
        ("capacities", capacities, MAX_RESOURCES),
        ("fares", fares, min(MAX_PRODUCTS, MAX_DEMAND_ENTRIES // n)),
    ):
        if values.ndim != 1 or len(values) > limit:
            raise SettingError(f"{key} must be one list of at most {limit:,} numbers")
    for key, values in (("capacities", capacities), ("usage", usage), ("fares", fares)):
        if not values.any() and key != "capacities":
            raise SettingError(f"{key} needs a number above 0")
        if key != "fares" and ((values % 1).any() or values.max() > MAX_CAPACITY):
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
    if (sums := demand.sum(axis=1)).max() > 1 + instances.SLACK:
        raise SettingError(f"demand adds up to {sums.max():.6g} in period {sums.argmax()}, more than 1")
    return Instance(capacities.astype(np.int64), fares, usage.astype(np.int64), demand)
