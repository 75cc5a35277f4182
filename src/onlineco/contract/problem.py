"""What a problem is: a few branch-free methods, and some optional abilities."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np

from onlineco.core.errors import UserError, check_integer
from onlineco.core.rules import Observer, Rule, Values, as_rule
from onlineco.models.bases import Basis, PolynomialBasis, check_size, time_powers
from onlineco.ops import Lanes

if TYPE_CHECKING:
    from onlineco.problems.secretary.series import RecordSeries

MAX_STEPS = 100_000

Draw = Callable[[], Lanes]


class Optimum(NamedTuple):
    value: float
    error: float  # an estimate of what discretising costs; 0 when exact
    method: str
    policy: Callable[[], Rule]  # built on demand, since its table can be large


@dataclass(frozen=True, kw_only=True)
class Problem:
    """An episode of n arrivals, each of which must be taken or declined at once.

    Subclass it as a frozen dataclass, whose fields become the keys `env.*`, and write `arrive`,
    `observe` and `step`. They run on many episodes at once, so they may use operators and
    `onlineco.ops`, but no `if` on a state or an arrival. Both of those are flat tuples of numbers
    and comparisons' results. `t` counts steps from 0, and `draw()` is a fresh uniform number.

    With several `options`, `accept` and the results of `observe` and `eligible` are tuples that have
    one entry per option.
    """

    n: int

    inputs: ClassVar[tuple[str, ...]] = ()  # names for an arrival's entries, to decide on real ones
    non_negative: ClassVar[tuple[str, ...]] = ()  # those of them that are refused below 0

    def __post_init__(self) -> None:
        check_integer("n", self.n, 1, MAX_STEPS)

    def start(self, draw: Draw) -> Values:
        """The state before the first arrival."""
        return ()

    def arrive(self, t: Lanes, state: Values, draw: Draw) -> Values:
        raise NotImplementedError

    def observe(self, t: Lanes, state: Values, arrival: Values) -> Values:
        """The variables that the policy sees besides the time, each scaled to about [0, 1]."""
        raise NotImplementedError

    def step(self, state: Values, arrival: Values, accept: Any) -> tuple[Values, Lanes, Lanes]:
        """The next state, the reward, and whether the episode ends here."""
        raise NotImplementedError

    # The rest is optional.

    @property
    def options(self) -> int:
        """How many ways there are to take an arrival."""
        return 1

    @property
    def reward_scale(self) -> float:
        """The size of a typical reward. The learner divides by it; reports do not."""
        return 1.0

    def eligible(self, t: Lanes, state: Values, arrival: Values) -> Any:
        """Whether taking the arrival can do any good. Tailored policies never take one that cannot."""
        return True if self.options == 1 else (True,) * self.options

    def basis(self, kind: str, degree: int | None) -> Basis:
        """The features for `features.kind` and `features.degree`."""
        if kind == "one_hot":
            raise UserError("features.kind=one_hot is for the Secretary Problem alone")
        degree = degree or 3
        state = first_state(self, _half)
        observed = self.observe(np.int64(0), state, self.arrive(np.int64(0), state, _half))
        count = len(observed if self.options == 1 else observed[0])
        check_size(degree ** (count + 1))
        eligible = self.eligible if kind == "tailored" or self.options > 1 else None
        return PolynomialBasis(
            self.observe, time_powers(self.n, degree), (degree,) * count, self.options, eligible
        )

    def baselines(self) -> dict[str, Rule | Observer]:
        """Textbook rules by name, as functions (t, state, arrival) → accept. The first is the reference."""
        return {}

    def optimum(self) -> Optimum | None:
        return None

    def record_series(self) -> RecordSeries | None:
        """The model that gives exact values, if the problem is one of independent records."""
        return None

    def resized(self, n: int, **changes: Any) -> Self:
        """A similar problem of n arrivals, for curricula. `changes` are the user's `warmup.*` keys."""
        return dataclasses.replace(self, n=n, **changes)

    def relaxed(self, fraction: float) -> Self | None:
        """The problem with `fraction` of its goal, for when chance alone earns no reward."""
        return None

    def perceive(self, memory: Any, values: tuple[float, ...]) -> tuple[Any, Values]:
        """Real numbers, in the order of `inputs` → what to remember (at first None) and the arrival."""
        return memory, tuple(np.float64(value) for value in values)

    @property
    def input_names(self) -> tuple[str, ...]:
        return self.inputs


@dataclass(frozen=True, kw_only=True)
class TableProblem(Problem):
    """A problem that can take its arrivals from `rows`, which has a column for each of `inputs`."""

    rows: np.ndarray | None = dataclasses.field(default=None, repr=False, compare=False)

    def with_rows(self, rows: np.ndarray) -> Self:
        raise NotImplementedError

    def replay(self, windows: np.ndarray) -> Values:
        """Runs of rows [episodes, n, columns] → each entry of an arrival, as [episodes, n]."""
        raise NotImplementedError

    def hindsight(self, window: np.ndarray) -> float:
        """The best reward for someone who sees all of a run [n, columns] in advance."""
        raise NotImplementedError


def first_state(problem: Problem, draw: Draw) -> Values:
    """`problem.start`, with a plain 0 read as the real number that it will become."""
    plain = {int: np.float64, float: np.float64, bool: np.bool_}
    return tuple(plain[type(x)](x) if type(x) in plain else x for x in problem.start(draw))


def act(problem: Problem, state: Values, arrival: Values, taken: Values) -> tuple[Values, Lanes, Lanes]:
    return problem.step(state, arrival, taken if problem.options > 1 else taken[0])


def baselines(problem: Problem) -> dict[str, Rule]:
    return {name: as_rule(rule) for name, rule in problem.baselines().items()}


def _half() -> Lanes:
    return np.float64(0.5)
