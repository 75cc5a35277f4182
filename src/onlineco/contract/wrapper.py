"""A problem that changes another one."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np

from onlineco import ops
from onlineco.contract import parts
from onlineco.contract.draws import Draw
from onlineco.contract.members import DYNAMICS, RESTS_ON, member_of, members_of
from onlineco.contract.parts import Inputs, Unfitted
from onlineco.contract.problem import Problem
from onlineco.contract.signatures import Methods, spoken_methods
from onlineco.contract.task import Task
from onlineco.core.errors import SettingError
from onlineco.core.rules import Values
from onlineco.ops import Lanes

_SEEN = ("start", "arrive", "observe", "eligible", "must_accept", "candidates", "options", "long_run")


def _forwarding(part: Any, name: str, *internal: str) -> Any:
    """A part with every member of the inner problem's, and those of its internal ones that are named."""
    members = {
        x: property(attrgetter(f"problem.inner_task.{name}.{x}")) for x in (*members_of(part), *internal)
    }
    return type(part.__name__, (part,), members)


def _inner(name: str) -> Any:
    return property(lambda wrapper: member_of(wrapper.inner, name))


class InnerInputs(_forwarding(Inputs, "inputs")):  # type: ignore[misc]
    def fitted_as(self, trained: Any) -> Any:
        own = () if self.fitted_keys is self.problem.inner_task.inputs.fitted_keys else self.fitted_keys
        fitted = dataclasses.replace(self.problem, **{key: getattr(trained, key) for key in own})
        return fitted.around(self.problem.inner_task.inputs.fitted_as(trained.inner))


class InnerTable(_forwarding(Unfitted, "table", *Unfitted.internal)):  # type: ignore[misc]
    def with_rows(self, rows: np.ndarray, trained: bool = False) -> Any:
        return self.problem.around(self.problem.inner_task.table.with_rows(rows, trained))

    def read_runs(self, path: Path) -> tuple[Any, np.ndarray] | None:
        found = self.problem.inner_task.table.read_runs(path)
        return found and (self.problem.around(found[0]), found[1])


@dataclass(frozen=True, kw_only=True)
class Wrapper(Problem):
    """Behaves as `inner` does, except where a subclass says otherwise.

    Its methods have their full signatures, whatever those of `inner` are, and an action is never a flag.
    """

    inner: Problem = dataclasses.field(metadata={"is_problem": True})
    n: int = None  # type: ignore[assignment]  # by default the inner problem's

    options, long_run, inputs = _inner("options"), _inner("long_run"), _inner("inputs")
    reward_scale, fast_math = _inner("reward_scale"), _inner("fast_math")
    basis, tailored_features = _inner("basis"), _inner("tailored_features")
    observation_bounds, _forecaster = _inner("observation_bounds"), _inner("_forecaster")
    shortest_warmup = _inner("shortest_warmup")

    Inputs, Table = InnerInputs, InnerTable
    Holdings: ClassVar[type[parts.Holdings]] = _forwarding(parts.Holdings, "holdings")
    Answers: ClassVar[type[parts.Answers]] = _forwarding(parts.Answers, "answers")
    Picture = _forwarding(parts.Picture, "picture")

    # A wrapper may change the form of the state, which a subclass's own features would allow for.
    _rests_on = RESTS_ON | {
        **dict.fromkeys(("_forecaster", "simple_totals", "remarks", "why_no_optimum"), DYNAMICS),
        "tailored_features": _SEEN,
        "basis": (*_SEEN, "tailored_features"),
    }

    def __post_init__(self) -> None:
        if not isinstance(self.inner, Problem):
            raise SettingError(f"inner must be an onlineco.Problem, not {self.inner!r:.60}")
        if self.n is None:
            object.__setattr__(self, "n", self.inner.n)
        elif self.n != self.inner.n:
            object.__setattr__(self, "inner", dataclasses.replace(self.inner, n=self.n))
        if self.inner_task.is_endless:
            raise SettingError(f"inner must have episodes, which {self.inner_task.name} does not")
        super().__post_init__()

    def around(self, inner: Problem) -> Self:
        """The same wrapper around another problem."""
        return dataclasses.replace(self, inner=inner, n=inner.n)

    def start(self, draw: Draw) -> Values:
        return self._methods.start(draw)

    def arrive(self, t: Lanes, state: Values, draw: Draw) -> Values:
        return self._methods.arrive(t, state, draw)

    def observe(self, t: Lanes, state: Values, arrival: Values, option: Lanes = 0) -> Any:
        return self._methods.observe(t, state, arrival)(option)

    def step(  # type: ignore[override]
        self, state: Values, arrival: Values, option: Lanes, t: Lanes, draw: Draw
    ) -> tuple[Values, Lanes, Lanes]:
        return self._methods.step(state, arrival, option, t, draw)

    def eligible(self, t: Lanes, state: Values, arrival: Values, option: Lanes = 0) -> Lanes:
        found = self._methods.choices.allowed(t, state, arrival)(option)
        return found if self._methods.choices.listing else ops.flag(found)

    def must_accept(self, t: Lanes, state: Values, arrival: Values) -> Lanes:
        return self._methods.choices.must_accept(t, state, arrival)

    def candidates(self, t: Lanes, state: Values, arrival: Values) -> Any:
        return self._methods.choices.candidates(t, state, arrival)

    def baselines(self) -> Mapping[str, Any]:
        rules = member_of(self.inner, "baselines")()
        return {name: self.around(x) if isinstance(x, Problem) else x for name, x in rules.items()}

    def resized(self, n: int, **changes: Any) -> Any:
        return self.around(member_of(self.inner, "resized")(n, **changes))

    def relaxed(self, fraction: float) -> Any:
        easier = member_of(self.inner, "relaxed")(fraction)
        return None if easier is None else self.around(easier)

    def __getstate__(self) -> dict[str, Any]:
        """Without its traced methods, which cannot be pickled."""
        return {name: x for name, x in vars(self).items() if name != "_methods"}

    @cached_property
    def inner_task(self) -> Task:
        return Task(self.inner)

    @cached_property
    def _methods(self) -> Methods:
        return spoken_methods(self.inner)


def problems_in(problem: Problem) -> list[Problem]:
    """Itself, and then those that it wraps."""
    return [problem, *(problems_in(problem.inner) if isinstance(problem, Wrapper) else ())]
