"""How far a run has got: all that a checkpoint must hold. Each of its parts is written by one object.

They hold plain numbers, lists and arrays, so that they load with `weights_only=True`.
"""

import copy
from collections.abc import Callable
from dataclasses import dataclass, field, is_dataclass, replace
from typing import Any

from onlineco.core.devices import Array
from onlineco.policies.records import Row


@dataclass
class Memory:
    """The sampler's."""

    horizon: int | None = None
    value: Array | None = None
    focus: Array | None = None


@dataclass
class Standing:
    """The schedule's."""

    best: Array | None = None
    leader: Array | None = None
    idle_checks: int = 0
    values: list[float] = field(default_factory=list)  # at each check
    gained_at: int = 0  # the iteration of the leader
    is_skipped: bool = False  # the final phase, since the warm-up found that it would not pay
    is_out_of_time: bool = False  # the stage has had its share of `seconds`


@dataclass
class Charges:
    """The keeper's, of limits."""

    prices: dict[str, list[float]] = field(default_factory=dict)
    best: Array | None = None


@dataclass
class Diagnostics:
    """The measurer's: running sums, and the iterations that they have yet to take in."""

    err_sum: float = 0.0
    err_weight: float = 0.0
    bound: dict[str, float] = field(default_factory=dict)
    thetas: list[Array] = field(default_factory=list)
    directions: list[Array] = field(default_factory=list)


@dataclass
class Progress:
    # Of the whole run. Counts are by phase.
    rows: list[Row] = field(default_factory=list)
    seconds: dict[str, float] = field(default_factory=lambda: {"warmup": 0.0, "final": 0.0})
    steps: dict[str, int] = field(default_factory=lambda: {"warmup": 0, "final": 0})  # if counted
    samples: dict[str, int] = field(default_factory=lambda: {"warmup": 0, "final": 0})
    engine: str | None = None  # and its device, as last used
    lanes_to_fill: int = 0  # of the engine that it began on, so that its batches stay as they are on another
    sizes: list[dict[str, Any]] = field(default_factory=list)  # see `growth`
    teacher: list[Any] = field(default_factory=list)  # the name, value and error of the rule that it began at
    # Of the stage.
    stage: int = 0
    iteration: int = 0  # updates done
    theta: Array = None  # None until it starts
    average: Array | None = None  # of its θ so far, with npg.average
    previous_theta: Array | None = None  # the result of the stage before
    memory: Memory = field(default_factory=Memory)
    standing: Standing = field(default_factory=Standing)
    charges: Charges = field(default_factory=Charges)
    diagnostics: Diagnostics = field(default_factory=Diagnostics)

    @classmethod
    def of(cls, stored: dict[str, Any]) -> "Progress":
        parts = {"memory": Memory, "standing": Standing, "charges": Charges, "diagnostics": Diagnostics}
        return cls(**stored | {name: kind(**stored[name]) for name, kind in parts.items()})

    @property
    def result(self) -> Array:
        """What the stage would end with now, but for its checks."""
        return self.theta if self.average is None else self.average

    @property
    def age(self) -> int:
        """The iterations since the stage last grew. Its steps and its average start anew there."""
        return self.iteration - self.size["since"]

    @property
    def size(self) -> dict[str, Any]:
        return self.sizes[-1] if self.sizes else {"since": 0, "batch": 1.0, "features": {}}

    def with_features(self, **changes: Any) -> "Progress":
        return replace(self, sizes=[self.size | {"features": self.size["features"] | changes}])

    def next_stage(self) -> "Progress":
        of_the_run = (
            self.rows,
            self.seconds,
            self.steps,
            self.samples,
            self.engine,
            self.lanes_to_fill,
            self.sizes,
            self.teacher,
        )
        charges = Charges({name: [x[0]] for name, x in self.charges.prices.items()})
        return Progress(*of_the_run, self.stage + 1, previous_theta=self.result, charges=charges)

    def with_arrays(self, change: Callable[[Array], Array]) -> "Progress":
        """A copy, with each of its arrays changed."""

        def changed(x: Any) -> Any:
            if is_dataclass(x) and not isinstance(x, type):
                return replace(x, **{name: changed(own) for name, own in vars(x).items()})
            if isinstance(x, list):
                return x.copy() if x is self.rows else list(map(changed, x))
            return change(x) if getattr(x, "ndim", 0) else copy.copy(x)

        return changed(self)
