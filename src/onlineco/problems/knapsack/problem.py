"""Online Knapsack (App. A.2, D.2): n items arrive, and those accepted must fit in a budget."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np

from onlineco import kit, ops
from onlineco.kit import Draw, SettingError, Values
from onlineco.ops import Lanes

from . import answers, features, parts
from .features import best_ratio
from .items import MAX_BINS, Histogram, IndependentItems, Items, TableItems
from .parts import Holdings
from .several import MultiKnapsack

_SMALLEST, _LARGEST = 1e-12, 1e15
_RANDOM_BINS = 10


class Load(NamedTuple):
    used: Lanes


class Haul(NamedTuple):
    used: Lanes
    gained: Lanes


class ItemAndLoad(NamedTuple):
    size: Lanes
    value: Lanes
    used: Lanes


class ItemAndHaul(NamedTuple):
    size: Lanes
    value: Lanes
    used: Lanes
    gained: Lanes


@dataclass(frozen=True, kw_only=True)
class Knapsack(kit.TableProblem):
    """Maximise the total value. Accepting an item that does not fit does nothing.

    Sizes and values follow histograms on [0, 1]: the given weights, or App. D's random ones for
    `instance_seed`, or else uniform. With `rows` they are a table's, in its own units, and the two
    scales say what the features take for 1. They come from the rows that fit and lie within
    `outlier_ratio` times the 90th percentile, and no feature exceeds that ratio.
    """

    budget: float
    size_weights: Sequence[float] | None = None
    value_weights: Sequence[float] | None = None
    instance_seed: int | None = None
    size_scale: float | None = None
    value_scale: float | None = None
    outlier_ratio: float | None = 10.0

    inputs = ("size", "value")

    Inputs = parts.Inputs
    Holdings = Holdings
    Table = parts.Table
    Picture = parts.Picture
    Answers: ClassVar[type[kit.Answers]] = answers.Answers

    def __new__(cls, **fields: Any) -> Any:
        """A list of budgets makes a `MultiKnapsack`."""
        if cls.__module__ != __name__ or not np.ndim(fields.get("budget", 0)):
            return super().__new__(cls)
        shared = {key: fields.pop(key) for key in ("n", "budget", "target", "rows") if key in fields}
        for key, value in fields.items():
            if value is not None and value != getattr(cls, key, None):
                raise SettingError(f"{key} is for a knapsack with one budget")
        return MultiKnapsack(**shared)

    def start(self, draw: Draw) -> Values:
        return Load(used=0.0)

    def arrive(self, t: Lanes, state: Values, draw: Draw) -> Values:
        return self.items.draw(draw)

    def observe(self, t: Lanes, state: Values, arrival: Values) -> Values:
        used, *_ = state
        return ItemAndLoad(*features.in_scale(self, arrival), used / self.budget)

    def eligible(self, t: Lanes, state: Values, arrival: Values) -> Lanes:
        used, *_ = state
        size, *_ = arrival
        return ops.add_amount(used, size, self.budget) <= self.budget

    def step(self, state: Values, arrival: Values, accept: Lanes) -> tuple[Values, Lanes, Lanes]:
        (used,) = state
        size, value = arrival
        filled = ops.add_amount(used, size, self.budget)
        is_taken = accept & (filled <= self.budget)
        return Load(ops.where(is_taken, filled, used)), is_taken * value, False

    def baselines(self) -> dict[str, Any]:
        ratio = best_ratio(self.items, self.n, self.budget)

        def bang_per_buck(t: Lanes, state: Values, arrival: Values) -> Lanes:
            size, value, *_ = arrival
            return value >= ratio * size

        return {"bang-per-buck": bang_per_buck, "first come, first served": lambda t, state, arrival: True}

    def resized(self, n: int, **changes: Any) -> Any:
        fields: dict[str, Any] = {"budget": self.budget * n / self.n}
        if "instance_seed" in changes:
            fields |= {"size_weights": None, "value_weights": None}
        if {"size_weights", "value_weights"} <= changes.keys():
            fields["instance_seed"] = None
        return replace(self, n=n, **fields | changes)

    def basis(self, kind: str, degree: int | None) -> kit.Basis | None:
        return features.for_the_total(self, degree) if kind == "tailored" else None

    def observation_bounds(self) -> list[tuple[float, float]]:
        largest = features.in_scale(self, self.items.largest)
        return [(0.0, float(largest.size)), (0.0, float(largest.value)), (0.0, 1.0)]

    @property
    def reward_scale(self) -> float:
        return self.value_scale or 1.0

    @property
    def fast_math(self) -> bool:
        return self.rows is None

    @cached_property
    def items(self) -> Items:
        if self.rows is not None:
            return TableItems(self.rows)
        sizes, values = [1.0], [1.0]
        if self.instance_seed is not None:
            draw = kit.instance_draws(self.instance_seed, _RANDOM_BINS)
            sizes, values = draw().tolist(), draw().tolist()
        return IndependentItems(
            Histogram(self.size_weights or sizes), Histogram(self.value_weights or values)
        )

    def __post_init__(self) -> None:
        super().__post_init__()
        kit.check_number("budget", self.budget, _SMALLEST, _LARGEST)
        for key, least in (("size_scale", _SMALLEST), ("value_scale", _SMALLEST), ("outlier_ratio", 1)):
            if getattr(self, key) is not None:
                kit.check_number(key, getattr(self, key), least, _LARGEST)
        for key in ("size_weights", "value_weights"):
            if getattr(self, key) is not None:
                _check_histogram(key, getattr(self, key))
        if self.instance_seed is not None:
            kit.check_integer("instance_seed", self.instance_seed, 0, kit.MAX_SEED)
            if self.size_weights is not None and self.value_weights is not None:
                raise SettingError("instance_seed has no effect when both histograms are given")


@dataclass(frozen=True, kw_only=True)
class DecisionKnapsack(Knapsack):
    """OKD: the reward is 1 when the total value first reaches `target`, which ends the episode."""

    target: float

    Inputs = parts.TargetInputs
    Holdings = Holdings
    Picture = parts.TargetPicture
    Answers = answers.TargetAnswers

    def start(self, draw: Draw) -> Values:
        return Haul(used=0.0, gained=0.0)

    def observe(self, t: Lanes, state: Values, arrival: Values) -> Values:
        _, gained, *_ = state
        return ItemAndHaul(*super().observe(t, state, arrival), gained / self.target)  # type: ignore[call-arg]

    def step(self, state: Values, arrival: Values, accept: Lanes) -> tuple[Values, Lanes, Lanes]:
        used, gained, *_ = state
        (used,), value, _ = super().step(Load(used), arrival, accept)
        gained = ops.add_amount(gained, value, self.target, "down")
        has_won = gained >= self.target
        return Haul(used, gained), 1.0 * has_won, has_won

    def resized(self, n: int, **changes: Any) -> Any:
        return super().resized(n, **{"target": self.target * n / self.n} | changes)

    def relaxed(self, fraction: float) -> Any:
        return replace(self, target=self.target * fraction)

    def basis(self, kind: str, degree: int | None) -> kit.Basis | None:
        return features.for_the_target(self, degree) if kind == "tailored" else None

    def observation_bounds(self) -> list[tuple[float, float]]:
        return [*super().observation_bounds(), (0.0, 1.0)]

    @property
    def reward_scale(self) -> float:
        return 1.0

    @property
    def fast_math(self) -> bool:
        return self.rows is None

    def __post_init__(self) -> None:
        super().__post_init__()
        kit.check_number("target", self.target, _SMALLEST, _LARGEST)


def _check_histogram(key: str, weights: Sequence[float]) -> None:
    kit.check_numbers(key, weights, 0, _LARGEST)
    if not any(weights):
        raise SettingError(f"{key} needs at least one weight above 0")
    if len(weights) > MAX_BINS:
        raise SettingError(f"{key} has {len(weights):,} bins; the limit is {MAX_BINS:,}")
