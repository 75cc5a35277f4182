"""In each period at most one product is asked for. Selling it earns its fare, and uses up its resources."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from onlineco import kit, ops
from onlineco.kit import Draw, SettingError, Values
from onlineco.ops import Lanes

from . import features, files, instances, parts
from .instances import GENERATOR_DEFAULTS, Catalogue, Instance
from .planning import Planner

_USUAL_PERIODS = 200


class Stock(NamedTuple):
    left: ops.Array  # of each resource


class Request(NamedTuple):
    product: Lanes  # one past the last, if there is none


@dataclass(frozen=True, kw_only=True)
class Network(kit.Problem):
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
    resized, shortest_warmup = parts.resized, property(parts.shortest_warmup)
    basis, observation_bounds, _forecaster = features.basis, features.observation_bounds, features.forecaster

    Inputs = parts.Inputs
    Holdings = parts.Holdings
    Answers = parts.Answers
    Picture = features.Picture

    fast_math = True

    def start(self, draw: Draw) -> Values:
        return Stock(ops.array(self.network.capacities))

    def arrive(self, t: Lanes, state: Values, draw: Draw) -> Values:
        return Request(draw.categorical(self.catalogue.requests, t))

    def observe(self, t: Lanes, state: Values, arrival: Values) -> Any:
        left, *_ = state
        product, *_ = arrival
        asked = ops.array(np.zeros_like(self.network.capacities))
        for resource, amount in self.catalogue.uses(product):
            asked = asked.add(resource, amount)
        return {
            "fare": self.catalogue.fare(product) / self.network.fares.max(),
            "asked": asked / self.network.usage.max(),
            "left": left / np.maximum(self.network.capacities, 1),
        }

    def eligible(self, t: Lanes, state: Values, arrival: Values) -> Lanes:
        left, *_ = state
        product, *_ = arrival
        fits = product < len(self.network.fares)
        for resource, amount in self.catalogue.uses(product):
            fits = fits & (amount <= left[resource])
        return fits

    def step(self, state: Values, arrival: Values, accept: Lanes) -> tuple[Values, Lanes, Lanes]:
        left, *_ = state
        product, *_ = arrival
        is_sold = accept & self.eligible(0, state, arrival)
        for resource, amount in self.catalogue.uses(product):
            left = left.add(resource, -(is_sold * amount))
        return Stock(left), is_sold * self.catalogue.fare(product), False

    def baselines(self) -> dict[str, kit.Observer]:
        rules = {
            "LP bid prices": self._bid_prices,
            "first come, first served": lambda t, state, arrival: True,
        }
        if self.planner.can_decompose:
            rules["decomposition by leg"] = self._decomposed
        return rules

    @cached_property
    def reward_scale(self) -> float:
        return float(self.network.fares.mean())

    @cached_property
    def network(self) -> Instance:
        if self._has_arrays:
            return instances.checked(self.n, *(getattr(self, key) for key in Instance._fields))
        given = {key: getattr(self, key) for key in GENERATOR_DEFAULTS if getattr(self, key) is not None}
        return instances.generate(self.n, **GENERATOR_DEFAULTS | given)

    @cached_property
    def catalogue(self) -> Catalogue:
        return Catalogue(self.network)

    @cached_property
    def planner(self) -> Planner:
        return Planner(self.network)

    def _bid_prices(self, t: Lanes, state: Values, arrival: Values) -> Lanes:
        """The LP sells all above its bid prices, and nothing below. Ties go as most of their demand does."""
        product, *_ = arrival
        return ops.lookup(np.append(self.planner.linear.shares, 0) >= 0.5, product)

    def _decomposed(self, t: Lanes, state: Values, arrival: Values) -> Lanes:
        left, *_ = state
        product, *_ = arrival
        return self.catalogue.fare(product) >= self.planner.cost(t, left, self.catalogue.uses(product))

    @property
    def _has_arrays(self) -> bool:
        return any(getattr(self, key) is not None for key in Instance._fields)

    def __post_init__(self) -> None:
        if self.file is not None:
            for key, value in files.read(Path(self.file).expanduser())._asdict().items():
                object.__setattr__(self, key, value)
            object.__setattr__(self, "file", None)
        for key in GENERATOR_DEFAULTS:
            if self._has_arrays and getattr(self, key) is not None:
                raise SettingError(f"{key} is for the generator, and has no effect beside a file or arrays")
        if self.n is None:
            varies = self.demand is not None and instances.as_numbers("demand", self.demand).ndim == 2
            object.__setattr__(self, "n", len(self.demand) if varies else _USUAL_PERIODS)
        super().__post_init__()
        instances.check_routes(self.network)
