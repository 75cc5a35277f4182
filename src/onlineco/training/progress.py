"""How far a run has got: all that a checkpoint must hold."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from onlineco.core.devices import Array
from onlineco.storage import records


@dataclass
class Progress:
    """Plain numbers, lists and arrays, so that it loads with `weights_only=True`."""

    stage: int = 0
    iteration: int = 0  # updates done in the stage
    theta: Array = None  # None until the stage starts
    average: Array | None = None  # of the stage's θ so far, with npg.average
    best: Array | None = None  # these three are `Stopping`'s
    leader: Array | None = None
    idle_checks: int = 0
    previous_theta: Array | None = None  # the result of the stage before
    rows: list[records.Row] = field(default_factory=list)
    seconds: dict[str, float] = field(default_factory=lambda: {"warmup": 0.0, "final": 0.0})
    steps: dict[str, int] = field(default_factory=lambda: {"warmup": 0, "final": 0})  # if counted
    engine: str | None = None  # and its device, as last used
    lanes_to_fill: int = 0  # of the engine that it began on, so that its batches stay as they are on another
    reach: int | None = None  # of the branches, if they are cut
    memory: Array | None = None  # what else the source of batches has learned
    prices: dict[str, list[float]] = field(default_factory=dict)  # of the limited measures: see `limits`
    sizes: list[dict[str, Any]] = field(default_factory=list)  # see `growth`
    gained_at: int = 0  # the iteration of the leader
    is_skipped: bool = False  # the final phase, since the warm-up found that it would not pay
    is_out_of_time: bool = False  # the stage has had its share of `seconds`
    # The stage's running diagnostics, and the iterations that they have yet to take in.
    err_sum: float = 0.0
    err_weight: float = 0.0
    bound: dict[str, float] = field(default_factory=dict)
    thetas: list[Array] = field(default_factory=list)
    directions: list[Array] = field(default_factory=list)

    @property
    def result(self) -> Array:
        """What the stage would end with now, but for its checks."""
        return self.theta if self.average is None else self.average

    @property
    def since(self) -> int:
        """The iteration at which the stage last grew. Its steps and its average start anew there."""
        return self.sizes[-1]["since"] if self.sizes else 0

    def next_stage(self) -> "Progress":
        return Progress(
            self.stage + 1,
            previous_theta=self.result,
            rows=self.rows,
            seconds=self.seconds,
            steps=self.steps,
            engine=self.engine,
            lanes_to_fill=self.lanes_to_fill,
            sizes=self.sizes,
            prices={name: [x[0]] for name, x in self.prices.items()},
        )

    def with_arrays(self, change: Callable[[Array], Array]) -> "Progress":
        """A copy, with each of its arrays changed."""
        single = ("theta", "average", "best", "leader", "previous_theta", "memory")
        changes = {name: change(x) for name in single if (x := getattr(self, name)) is not None}
        changes |= {name: list(map(change, getattr(self, name))) for name in ("thetas", "directions")}
        return replace(self, **changes)
