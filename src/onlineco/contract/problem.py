"""What a problem is: a few methods in ordinary Python, and the classes of its optional parts."""

import dataclasses
import functools
from collections import namedtuple
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, cast

import numpy as np

from onlineco.adapter.hooks import EndlessHooks, ProblemHooks, TableHooks, part_of
from onlineco.contract import features, holdings, parts, tables
from onlineco.contract.draws import Draw
from onlineco.core.errors import check_integer
from onlineco.core.rules import Values
from onlineco.ops import Lanes

MAX_STEPS = 100_000


@dataclass(frozen=True, kw_only=True)
class Problem(ProblemHooks):
    """An episode of n arrivals. Each must be declined at once, or taken in one of `options` ways.

    Subclass it as a frozen dataclass, and write `step` in ordinary Python, with all randomness from `draw`.
    `t` counts steps from 0. With several options, `observe`, `eligible` and `step` take a parameter `option`,
    which in `step` is −1 for declining. `options` may also list values, or be a dictionary of such lists for
    several choices. `option` is then one of them, and there is no declining.
    """

    n: int

    # Each of these may also be a field or a property.
    options = cast(Any, 1)
    long_run = cast(Any, False)  # no end and no clock: scores are per step, and n is a simulated run's length
    reward_scale = cast(Any, 1.0)  # a typical reward. The learner divides by it; reports do not.
    fast_math = cast(Any, False)  # whether simulations may round as float32 does

    Inputs: ClassVar[type[parts.Inputs]] = parts.Inputs
    Answers: ClassVar[type[parts.Answers]] = parts.Answers
    Holdings: ClassVar[type[holdings.Holdings]] = holdings.Holdings
    Versions: ClassVar[type[parts.Versions]] = parts.Versions
    Picture: ClassVar[type[parts.Picture]] = parts.Picture
    Features: ClassVar[type[features.Features]] = features.Features
    Table: ClassVar[type[tables.Unfitted]] = tables.Unfitted

    def __post_init__(self) -> None:
        check_integer("n", self.n, 1, MAX_STEPS)

    def start(self, draw: Draw) -> Values:
        """The state before the first arrival."""
        return ()

    def arrive(self, t: Lanes, state: Values, draw: Draw) -> Values:
        """The next arrival. By default it is empty or, with `inputs`, must come from a table."""
        names = part_of(self, "Inputs").input_names
        return _named(names)(*(draw() for _ in names))

    def observe(self, t: Lanes, state: Values, arrival: Values) -> Any:
        """The variables that the policy sees besides the time: by default the state and the arrival."""
        return state, arrival

    def step(self, state: Values, arrival: Values, accept: Any) -> tuple[Values, Lanes, Lanes]:
        """The next state, the reward, and whether the episode ends. It may also take `t` and `draw`.

        In the place of the reward it may give a dictionary, with further measures beside `"reward"`.
        """
        raise NotImplementedError

    def eligible(self, t: Lanes, state: Values, arrival: Values) -> Any:
        """Whether taking the arrival can do any good."""
        return True

    def must_accept(self, t: Lanes, state: Values, arrival: Values) -> Lanes:
        """Whether declining is barred, as when the last candidate must be taken."""
        return False

    def candidates(self, t: Lanes, state: Values, arrival: Values) -> Any:
        """If few options can be eligible at once: a list of them."""
        return None

    def baselines(self) -> Mapping[str, Any]:
        """Textbook rules by name, as functions (t, state, arrival) → action. The first is the reference."""
        return {}


@dataclass(frozen=True, kw_only=True)
class TableProblem(Problem, TableHooks):
    """A problem that is fitted on a table's `rows`, and whose `arrive` then draws on them."""

    rows: np.ndarray | None = dataclasses.field(
        default=None, repr=False, compare=False, metadata={"stored": False}
    )

    Table: ClassVar[type[tables.Unfitted]] = tables.Table


@dataclass(frozen=True, kw_only=True)
class EndlessProblem(TableProblem, EndlessHooks):
    """It trains on episodes that it cuts from its `rows`, but its policy never stops."""

    dated: bool | None = None  # whether the table's times were dates

    Endless: ClassVar[type[tables.Endless]] = tables.Endless


@functools.cache
def _named(names: tuple[str, ...]) -> Any:
    return namedtuple("Arrival", names, rename=True)
