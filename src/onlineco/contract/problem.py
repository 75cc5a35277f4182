"""What a problem is: a few branch-free methods, and some optional abilities."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections import namedtuple
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from onlineco.contract.draws import Draw
from onlineco.contract.dynamics import Dynamics, choices_of
from onlineco.contract.results import ExactModel, Optimum, Panel, PolicyView
from onlineco.core.errors import SettingError, UserError, check_integer
from onlineco.core.options import Choices
from onlineco.core.rules import Deterministic, Rule, Values, as_rule
from onlineco.models.basis import MAX_FEATURES, Basis
from onlineco.models.polynomial import PolynomialBasis, time_powers
from onlineco.ops import Lanes

if TYPE_CHECKING:
    from onlineco.contract.feeds import Feed, Tape

MAX_STEPS = 100_000

_DYNAMICS = ("start", "arrive", "step", "must_accept", "options")
# What a class knows about its own problem, and the methods that this knowledge rests on.
_RESTS_ON = {
    "optimum": _DYNAMICS,
    "upper_bound": _DYNAMICS,
    "hindsight": _DYNAMICS,
    "fast_math": _DYNAMICS,
    "policy_picture": (*_DYNAMICS, "observe"),
    "observation_bounds": (*_DYNAMICS, "observe"),
    "exact_model": (*_DYNAMICS, "observe", "eligible"),
}


@dataclass(frozen=True, kw_only=True)
class Problem:
    """An episode of n arrivals, each of which must be taken or declined at once.

    Subclass it as a frozen dataclass, whose fields become the keys `env.*`, and write `arrive`,
    `observe` and `step`. They run on many episodes at once, so they may use operators and
    `onlineco.ops`, but no `if` on a state or an arrival. Both of those are tuples, plain or
    named, of numbers and flags. `t` counts steps from 0, and `draw()` is a fresh uniform number.

    With several `options`, `step`, `observe` and `eligible` take a parameter `option`, an index that
    is −1 in `step` for declining. Without it, they speak in tuples that have one entry per option.
    """

    n: int
    _feed: Feed | None = dataclasses.field(
        default=None, repr=False, compare=False, metadata={"stored": False}
    )

    inputs: ClassVar[tuple[str, ...]] = ()  # names for an arrival's entries, to decide on real ones
    non_negative: ClassVar[tuple[str, ...]] = ()  # those of them that are refused below 0
    time_inputs: ClassVar[tuple[str, ...]] = ()  # those that may be dates, which then count `time_unit`s
    optional_inputs: ClassVar[tuple[str, ...]] = ()  # those that may be absent, and are then NaN
    distribution_keys: ClassVar[tuple[str, ...]] = ()  # the fields that a table takes the place of
    fitted_keys: ClassVar[tuple[str, ...]] = ()  # those that say what a trained policy's features mean
    step_input: ClassVar[str | None] = None  # an optional input that gives the step, to pass over empty ones
    picture_caption: ClassVar[str] = ""  # how to read `policy_picture`
    why_no_optimum: ClassVar[str] = ""  # for when `optimum` and `upper_bound` give None

    def __init_subclass__(cls, **options: Any) -> None:
        """A subclass that changes the dynamics does not inherit what was worked out for the old ones."""
        super().__init_subclass__(**options)
        for hook, methods in _RESTS_ON.items():
            owner = next(base for base in cls.__mro__ if hook in vars(base))
            changed = [name for name in methods if getattr(cls, name) is not getattr(owner, name, None)]
            if changed and owner is not Problem and issubclass(owner, Problem):
                setattr(cls, hook, vars(Problem)[hook])
                if hook == "optimum" and "why_no_optimum" not in vars(cls):
                    cls.why_no_optimum = (
                        f"{cls.__name__} changes `{changed[0]}`, so {owner.__name__}'s does not hold"
                    )

    def __post_init__(self) -> None:
        check_integer("n", self.n, 1, MAX_STEPS)

    def start(self, draw: Draw) -> Values:
        """The state before the first arrival."""
        return ()

    def arrive(self, t: Lanes, state: Values, draw: Draw) -> Values:
        """A problem that only ever trains on a table needs none: its arrivals are its `inputs`."""
        return _named(self.input_names)(*(draw() for _ in self.input_names))

    def observe(self, t: Lanes, state: Values, arrival: Values) -> Values:
        """The variables that the policy sees besides the time, each scaled to about [0, 1]."""
        raise NotImplementedError

    def step(self, state: Values, arrival: Values, accept: Any) -> tuple[Values, Lanes, Lanes]:
        """The next state, the reward, and whether the episode ends here.

        It is also given the step number and fresh draws, if it has parameters named `t` and `draw`.
        """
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

    def candidates(self, t: Lanes, state: Values, arrival: Values) -> Any:
        """If few options can be eligible at once: their number, and a function from 0, 1, ... to each."""
        return None

    def must_accept(self, t: Lanes, state: Values, arrival: Values) -> Lanes:
        """Whether declining is barred, as when the last candidate must be taken."""
        return False

    @property
    def fast_math(self) -> bool:
        """Whether simulations may round as float32 does.

        That suits continuous draws, where no tie matters.
        """
        return False

    def tailored_features(self, t: Lanes, state: Values, arrival: Values) -> Any:
        """Features by name, for `features.kind=tailored`. Each is multiplied by powers of the time."""
        return None

    def basis(self, kind: str, degree: int | None) -> Basis:
        """The features for `features.kind` and `features.degree`."""
        if kind == "one_hot":
            raise UserError(f"features.kind=one_hot is for one yes/no observation, not {type(self).__name__}")
        dynamics = Dynamics(self)
        choices = choices_of(self) if kind == "tailored" or self.options > 1 else Choices()
        own = dynamics.probe_option(self.tailored_features) if kind == "tailored" else None
        observe = self.observe if own is None else self.tailored_features
        names = dynamics.observed_names(observe)

        def basis(columns: int, degree: int, total: int | None) -> Basis:
            return PolynomialBasis(
                observe, time_powers(self.n, columns), (degree,) * len(names), choices, total, names
            )

        if own is not None:
            return basis(degree or 3, 2, 1)
        if degree or 3 ** (len(names) + 1) <= MAX_FEATURES:
            return basis(degree or 3, degree or 3, None)
        total = next((total for total in (3, 2) if math.comb(len(names) + total, total) <= 200), 1)
        return basis(3, total + 1, total)

    def baselines(self) -> Mapping[str, Any]:
        """Textbook rules by name, as functions (t, state, arrival) → action. The first is the reference.

        A later one that needs a state of its own is a problem that takes every arrival, on the same draws.
        """
        return {}

    def optimum(self) -> Optimum | None:
        """The best that an online policy can do."""
        return None

    def upper_bound(self) -> Optimum | None:
        """What no online policy can beat, for when the optimum is out of reach."""
        return None

    def hindsight(self, window: np.ndarray, effort: float = 1.0) -> float | None:
        """The best reward for someone who sees a run [n, inputs] in advance, or a `Bound` on it.

        `effort` falls below 1 when there are many runs to get through.
        """
        return None

    def exact_model(self, basis: Basis, reg: float) -> ExactModel | None:
        """Values, κ and err in closed form, for these features and this λ."""
        return None

    def threshold(self, skip: int) -> Rule | None:
        """The rule that passes over `skip` arrivals, for `curriculum=random_threshold`."""
        return None

    def policy_picture(self, learned: PolicyView, optimal: PolicyView | None) -> list[Panel] | None:
        """Panels that show a policy. By default they show its decisions on simulated episodes."""
        return None

    def observation_bounds(self) -> list[tuple[float, float]] | None:
        """The least and the most of each observed variable. By default they are derived from the code."""
        return None

    def caveats(self) -> list[str]:
        """What the user should be told about this instance."""
        return []

    def resized(self, n: int, **changes: Any) -> Self:
        """A similar problem of n arrivals, for curricula. `changes` are the user's `warmup.*` keys."""
        return dataclasses.replace(self, n=n, **changes)

    @property
    def shortest_warmup(self) -> int:
        """The least n at which `resized` is still like this problem. `curriculum=auto` goes no lower."""
        return 10

    def relaxed(self, fraction: float) -> Self | None:
        """The problem with `fraction` of its goal, for when chance alone earns no reward."""
        return None

    def perceive(self, memory: Any, values: tuple[float, ...]) -> tuple[Any, Values]:
        """Real numbers, in the order of `inputs` → what to remember (at first None) and the arrival."""
        return memory, values

    def answer(self, memory: Any, arrival: Values, option: int) -> tuple[Any, bool | int | None]:
        """What to remember, and what `decide` returns for the option that was taken (−1 for none)."""
        return memory, option == 0 if self.options == 1 else None if option < 0 else option

    @property
    def input_names(self) -> tuple[str, ...]:
        return self.inputs

    @property
    def time_unit(self) -> float:
        """In seconds."""
        return 86_400.0

    def watched(self, values: Sequence[Any]) -> dict[str, Any]:
        """From the inputs, as numbers or columns: what should stay in the range that training saw."""
        if type(self).perceive is not Problem.perceive:
            return {}
        return {name: x for name, x in zip(self.input_names, values) if name not in self.time_inputs}

    @functools.cached_property
    def _tape(self) -> Tape | None:
        return self._feed.tape(self) if self._feed else None


@dataclass(frozen=True, kw_only=True)
class TableProblem(Problem):
    """A problem that can take its arrivals from `rows`, which has a column for each of `inputs`."""

    rows: np.ndarray | None = dataclasses.field(
        default=None, repr=False, compare=False, metadata={"stored": False}
    )

    def with_rows(self, rows: np.ndarray, trained: bool = False) -> Self:
        """This problem on a table. For a policy that is `trained` already, the features must not change."""
        raise NotImplementedError

    def replay(self, windows: np.ndarray) -> Values:
        """Runs of rows [episodes, n, columns] → each entry of an arrival, as [episodes, n]."""
        return tuple(np.moveaxis(windows, -1, 0))

    def read_runs(self, path: Path) -> tuple[Self, np.ndarray] | None:
        """For a file in a format of this problem's own: the problem at its n, and its runs as rows."""
        return None

    def remarks(
        self, windows: np.ndarray, totals: dict[str, np.ndarray], options: dict[str, np.ndarray]
    ) -> list[str]:
        """Notes on a replay, from each rule's totals and the option that it took at each [episode, step]."""
        return []


def exact_model(problem: Problem, basis: Basis, reg: float = 0.0) -> ExactModel | None:
    """This and `is_fast` ask the problem, unless its own arrivals have given way to a table's."""
    return None if problem._feed else problem.exact_model(basis, reg)


def is_fast(problem: Problem) -> bool:
    return problem.fast_math and not problem._feed


@functools.cache
def _named(names: tuple[str, ...]) -> Any:
    return namedtuple("Arrival", names, rename=True)


def baselines(problem: Problem) -> dict[str, Rule]:
    return {
        name: Deterministic(lambda *at: True, stand_in=dataclasses.replace(rule, _feed=problem._feed))
        if isinstance(rule, Problem)
        else as_rule(rule, problem.options)
        for name, rule in problem.baselines().items()
    }


def stored_fields(kind: type[Problem]) -> list[dataclasses.Field[Any]]:
    """Those that are settings. A table's rows are the user's data, and stay out of every file."""
    return [field for field in dataclasses.fields(kind) if field.init and field.metadata.get("stored", True)]


def check_keys(kind: type[Problem], settings: Mapping[str, Any]) -> None:
    known = [field.name for field in stored_fields(kind)]
    for key in settings:
        if key not in known:
            raise SettingError(f"{key} is not a setting of {kind.__name__}, which has {', '.join(known)}")
