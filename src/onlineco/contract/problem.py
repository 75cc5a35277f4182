"""What a problem is: a few methods in ordinary Python, and the classes of its optional parts."""

import dataclasses
import functools
from collections import namedtuple
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, cast

import numpy as np

from onlineco.contract import parts
from onlineco.contract.draws import Draw
from onlineco.contract.members import RESTS_ON, member_of
from onlineco.contract.parts import Table, Unfitted
from onlineco.core.errors import check_integer
from onlineco.core.rules import Observer, Values
from onlineco.ops import Lanes

MAX_STEPS = 100_000


@dataclass(frozen=True, kw_only=True)
class Problem:
    """An episode of n arrivals. Each must be declined at once, or taken in one of `options` ways.

    Subclass it as a frozen dataclass, and write `step` in ordinary Python, with all randomness from `draw`.
    `t` counts steps from 0. An action is a flag or, with several options, an index that is −1 for declining.
    `options` may also list values, or be a dictionary of such lists for several choices. An action is then
    one of them, and there is no declining. An `Amount` may stand in the place of such a list.
    `observe` and `eligible` may take an option as a fourth parameter.
    """

    n: int

    # Each of these may also be a field or a property.
    options = cast(Any, 1)
    long_run = cast(Any, False)  # no end and no clock: scores are per step, and n is a simulated run's length
    reward_scale = cast(Any, 1.0)  # a typical reward. The learner divides by it; reports do not.
    fast_math = cast(Any, False)  # whether simulations may round as float32 does
    inputs = cast(Any, ())  # a name for each number of a real arrival
    shortest_warmup = cast(Any, 10)  # the least n at which `resized` is still like this problem

    Inputs: ClassVar[type[parts.Inputs]] = parts.Inputs
    Answers: ClassVar[type[parts.Answers]] = parts.Answers
    Holdings: ClassVar[type[parts.Holdings]] = parts.Holdings
    Picture: ClassVar[type[parts.Picture]] = parts.Picture
    Table: ClassVar[type[Unfitted]] = Unfitted
    _rests_on: ClassVar[Mapping[str, tuple[str, ...]]] = RESTS_ON

    def __post_init__(self) -> None:
        check_integer("n", self.n, 1, MAX_STEPS)

    def start(self, draw: Draw) -> Values:
        """The state before the first arrival."""
        return ()

    def arrive(self, t: Lanes, state: Values, draw: Draw) -> Values:
        """The next arrival. By default it is empty or, with `inputs`, must come from a table."""
        names = tuple(member_of(self, "inputs"))
        return _named(names)(*(draw() for _ in names))

    def observe(self, t: Lanes, state: Values, arrival: Values) -> Any:
        """The variables that the policy sees besides the time: by default the state and the arrival."""
        return state, arrival

    def step(self, state: Values, arrival: Values, action: Any) -> tuple[Values, Lanes, Lanes]:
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

    def resized(self, n: int, **changes: Any) -> Any:
        """A similar problem of n arrivals, for a curriculum. `changes` are the user's `warmup.*` keys."""
        return dataclasses.replace(self, n=n, **changes)

    def relaxed(self, fraction: float) -> Any:
        """The problem with `fraction` of its goal, for when chance alone earns no reward."""
        return None

    def tailored_features(self, t: Lanes, state: Values, arrival: Values) -> Any:
        """Features by name, for `features.kind=tailored`. Each is multiplied by powers of the time."""
        return None

    def basis(self, kind: str, degree: int | None) -> Any:
        """A `Basis` of its own for `features.kind` and `features.degree`, or None for the usual one."""
        return None

    def observation_bounds(self) -> list[tuple[float, float]] | None:
        """The least and the most of each observed variable. By default they are derived from the code."""
        return None

    def _forecaster(self) -> Observer | None:
        """For a target on an accept/reject problem: a function that gives three estimates of a planner's.

        They are the arrival's reward, what taking it costs later, and the reward to come if it is declined.
        """
        return None


@dataclass(frozen=True, kw_only=True)
class TableProblem(Problem):
    """A problem that is fitted on a table's `rows`, and whose `arrive` then draws on them."""

    rows: np.ndarray | None = dataclasses.field(
        default=None, repr=False, compare=False, metadata={"stored": False}
    )

    Table: ClassVar[type[Unfitted]] = Table


@functools.cache
def _named(names: tuple[str, ...]) -> Any:
    return namedtuple("Arrival", names, rename=True)
