"""A problem that changes another one."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np

from onlineco import ops
from onlineco.adapter.hooks import is_changed
from onlineco.adapter.signatures import Methods, methods_of
from onlineco.contract import features, holdings
from onlineco.contract.draws import Draw
from onlineco.contract.features import Features
from onlineco.contract.holdings import Holdings
from onlineco.contract.parts import Inputs, Versions
from onlineco.contract.problem import Problem
from onlineco.contract.tables import Unfitted
from onlineco.contract.task import Task
from onlineco.core.errors import SettingError
from onlineco.core.rules import Values
from onlineco.models.basis import Basis
from onlineco.ops import Lanes


def _inner(part: str, member: str) -> Any:
    """That member of the inner problem's part."""
    return property(lambda self: getattr(getattr(self.problem.inner_task, part), member))


class InnerInputs(Inputs):
    inputs = input_names = _inner("inputs", "input_names")
    non_negative = _inner("inputs", "non_negative")
    time_inputs = _inner("inputs", "time_inputs")
    time_unit = _inner("inputs", "time_unit")
    optional_inputs = _inner("inputs", "optional_inputs")
    step_input = _inner("inputs", "step_input")
    length_input = _inner("inputs", "length_input")
    goes_by_date = _inner("inputs", "goes_by_date")
    start_of = _inner("inputs", "start_of")
    length_between = _inner("inputs", "length_between")
    has_prices = _inner("inputs", "has_prices")
    perceive = _inner("inputs", "perceive")
    answer = _inner("inputs", "answer")
    watched = _inner("inputs", "watched")
    caveats = _inner("inputs", "caveats")

    @cached_property
    def are_the_arrival(self) -> bool:
        return self.problem.inner_task.inputs.are_the_arrival and not is_changed(
            self, InnerInputs, "perceive"
        )

    @property
    def answers_with_options(self) -> bool:
        inner = self.problem.inner_task.inputs
        return inner.answers_with_options and not is_changed(self, InnerInputs, "answer")

    def fitted_as(self, trained: Any) -> Any:
        return super().fitted_as(trained).around(self.problem.inner_task.inputs.fitted_as(trained.inner))


class InnerHoldings(Holdings):
    terms = _inner("holdings", "terms")
    checked = _inner("holdings", "checked")
    note = _inner("holdings", "note")
    without = _inner("holdings", "without")


class InnerTable(Unfitted):
    is_fitted = _inner("table", "is_fitted")
    most_replayed = _inner("table", "most_replayed")
    rows = _inner("table", "rows")
    stands_in = _inner("table", "stands_in")

    def with_rows(self, rows: np.ndarray, trained: bool = False) -> Any:
        return self.problem.around(self.problem.inner_task.table.with_rows(rows, trained))

    def arrivals(self, runs: Sequence[np.ndarray]) -> tuple[np.ndarray, ...]:
        return self.problem.inner_task.table.arrivals(runs)

    def read_runs(self, path: Path) -> tuple[Any, np.ndarray] | None:
        found = self.problem.inner_task.table.read_runs(path)
        if found is None:
            return None
        inner, rows = found
        return self.problem.around(inner), rows


class InnerVersions(Versions):
    shortest_warmup = _inner("versions", "shortest_warmup")
    are_alike = _inner("versions", "are_alike")
    check_changes = _inner("versions", "check_changes")

    def resized(self, n: int, **changes: Any) -> Any:
        return self.problem.around(self.problem.inner_task.versions.resized(n, **changes))

    def relaxed(self, fraction: float) -> Any:
        easier = self.problem.inner_task.versions.relaxed(fraction)
        return None if easier is None else self.problem.around(easier)


class InnerFeatures(Features):
    """The inner problem's, as long as the policy meets what it would there."""

    @property
    def are_tailored(self) -> bool:
        if self._are_the_inner_ones:
            return self.problem.inner_task.features.are_tailored
        return is_changed(self, InnerFeatures, "basis", "tailored_features")

    def basis(self, kind: str, degree: int | None) -> Basis:
        if self._are_the_inner_ones:
            return self.problem.inner_task.features.basis(kind, degree)
        return super().basis(kind, degree)

    @property
    def _are_the_inner_ones(self) -> bool:
        seen = ("start", "arrive", "observe", "eligible", "must_accept", "candidates", "options")
        has_own = is_changed(self, InnerFeatures, "basis", "tailored_features")
        return not (has_own or is_changed(self.problem, Wrapper, *seen, "long_run"))


@dataclass(frozen=True, kw_only=True)
class Wrapper(Problem):
    """Behaves as `inner` does, except where a subclass says otherwise. It has no exact answers.

    Its methods have their full signatures, whatever those of `inner` are.
    """

    inner: Problem = dataclasses.field(metadata={"is_problem": True})
    n: int = None  # type: ignore[assignment]  # by default the inner problem's

    Inputs = InnerInputs
    Holdings: ClassVar[type[holdings.Holdings]] = InnerHoldings
    Table = InnerTable
    Versions = InnerVersions
    Features: ClassVar[type[features.Features]] = InnerFeatures

    def __post_init__(self) -> None:
        if not isinstance(self.inner, Problem):
            raise SettingError(f"inner must be an onlineco.Problem, not {self.inner!r:.60}")
        if self.n is None:
            object.__setattr__(self, "n", self.inner.n)
        elif self.n != self.inner.n:
            object.__setattr__(self, "inner", dataclasses.replace(self.inner, n=self.n))
        if self.inner_task.endless:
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
        return ops.flag(self._methods.choices.allowed(t, state, arrival)(option))

    def must_accept(self, t: Lanes, state: Values, arrival: Values) -> Lanes:
        return self.inner.must_accept(t, state, arrival)

    def candidates(self, t: Lanes, state: Values, arrival: Values) -> Any:
        return self.inner.candidates(t, state, arrival)

    def baselines(self) -> Mapping[str, Any]:
        rules = self.inner.baselines()
        return {name: self.around(x) if isinstance(x, Problem) else x for name, x in rules.items()}

    @property
    def options(self) -> int:
        return self.inner.options

    @property
    def long_run(self) -> bool:
        return self.inner.long_run

    @property
    def reward_scale(self) -> float:
        return self.inner.reward_scale

    @property
    def fast_math(self) -> bool:
        return self.inner.fast_math

    @cached_property
    def inner_task(self) -> Task:
        return Task(self.inner)

    @property
    def _methods(self) -> Methods:
        return methods_of(self.inner)
