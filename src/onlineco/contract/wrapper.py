"""A problem that changes another one."""

import dataclasses
import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np

from onlineco import ops
from onlineco.adapter.hooks import DYNAMICS, RESTS_ON, Forwarded, is_changed, member_of, members_of
from onlineco.adapter.signatures import Methods, spoken_methods
from onlineco.contract import features, holdings, parts
from onlineco.contract.draws import Draw
from onlineco.contract.features import Features
from onlineco.contract.holdings import Holdings
from onlineco.contract.parts import Answers, Inputs, Picture, Versions
from onlineco.contract.problem import Problem
from onlineco.contract.tables import Unfitted
from onlineco.contract.task import Task
from onlineco.core.errors import SettingError
from onlineco.core.rules import Values
from onlineco.models.basis import Basis
from onlineco.ops import Lanes

_SEEN = ("start", "arrive", "observe", "eligible", "must_accept", "candidates", "options", "long_run")
_RESTS_ON = RESTS_ON | {
    **dict.fromkeys(("basis", "tailored_features"), _SEEN),
    **dict.fromkeys(("forecaster", "simple_totals", "remarks", "why_no_optimum"), DYNAMICS),
}


class _Inner(Forwarded):
    """The inner problem's member, unless the wrapper changes a method that it rests on."""

    def __init__(self, part: str, name: str, default: Any) -> None:
        self.part, self.name, self.default = part, name, default

    def holds(self, wrapper: "Wrapper") -> bool:
        return not is_changed(wrapper, Wrapper, *_RESTS_ON.get(self.name, ()))

    def __get__(self, part: Any, kind: type | None = None) -> Any:
        if self.holds(part.problem):
            return getattr(getattr(part.problem.inner_task, self.part), self.name)
        return self.default.__get__(part) if hasattr(self.default, "__get__") else self.default


def _forwarding(base: Any, part: str, *internal: str) -> Any:
    """A part with every member of the inner problem's, and those of its internal ones that are named."""

    def has_own(self: Any, *names: str) -> bool:
        own = (inspect.getattr_static(self, name) for name in names)
        inner = getattr(self.problem.inner_task, part)
        return any(
            not isinstance(x, _Inner) or (x.holds(self.problem) and inner.has_own(x.name)) for x in own
        )

    members = {name: _Inner(part, name, vars(base)[name]) for name in (*members_of(base), *internal)}
    return type(base.__name__, (base,), members | {"has_own": has_own})


class InnerInputs(_forwarding(Inputs, "inputs")):  # type: ignore[misc]
    def fitted_as(self, trained: Any) -> Any:
        own = self.fitted_keys if is_changed(self, InnerInputs, "fitted_keys") else ()
        fitted = dataclasses.replace(self.problem, **{key: getattr(trained, key) for key in own})
        return fitted.around(self.problem.inner_task.inputs.fitted_as(trained.inner))


class InnerTable(_forwarding(Unfitted, "table", *Unfitted.internal)):  # type: ignore[misc]
    def with_rows(self, rows: np.ndarray, trained: bool = False) -> Any:
        return self.problem.around(self.problem.inner_task.table.with_rows(rows, trained))

    def read_runs(self, path: Path) -> tuple[Any, np.ndarray] | None:
        found = self.problem.inner_task.table.read_runs(path)
        return found and (self.problem.around(found[0]), found[1])


class InnerVersions(_forwarding(Versions, "versions", "are_alike", "check_changes")):  # type: ignore[misc]
    def resized(self, n: int, **changes: Any) -> Any:
        return self.problem.around(self.problem.inner_task.versions.resized(n, **changes))

    def relaxed(self, fraction: float) -> Any:
        easier = self.problem.inner_task.versions.relaxed(fraction)
        return None if easier is None else self.problem.around(easier)


class InnerFeatures(_forwarding(Features, "features", "forecaster")):  # type: ignore[misc]
    def basis(self, kind: str, degree: int | None) -> Basis:
        if is_changed(self, InnerFeatures, "tailored_features"):
            return Features.basis(self, kind, degree)
        return super().basis(kind, degree)

    def has_own(self, *names: str) -> bool:
        return is_changed(self, InnerFeatures, *names) or (
            not is_changed(self.problem, Wrapper, *_SEEN) and self.problem.inner_task.features.has_own(*names)
        )


@dataclass(frozen=True, kw_only=True)
class Wrapper(Problem):
    """Behaves as `inner` does, except where a subclass says otherwise.

    Its methods have their full signatures, whatever those of `inner` are.
    """

    inner: Problem = dataclasses.field(metadata={"is_problem": True})
    n: int = None  # type: ignore[assignment]  # by default the inner problem's

    Inputs = InnerInputs
    Holdings: ClassVar[type[holdings.Holdings]] = _forwarding(Holdings, "holdings")
    Answers: ClassVar[type[parts.Answers]] = _forwarding(Answers, "answers")
    Picture = _forwarding(Picture, "picture")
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
        found = self._methods.choices.allowed(t, state, arrival)(option)
        return found if self._methods.choices.listing else ops.flag(found)

    def must_accept(self, t: Lanes, state: Values, arrival: Values) -> Lanes:
        return self._methods.choices.must_accept(t, state, arrival)

    def candidates(self, t: Lanes, state: Values, arrival: Values) -> Any:
        return self._methods.choices.candidates(t, state, arrival)

    def baselines(self) -> Mapping[str, Any]:
        rules = member_of(self.inner, "baselines")()
        return {name: self.around(x) if isinstance(x, Problem) else x for name, x in rules.items()}

    @property
    def options(self) -> Any:
        return member_of(self.inner, "options")

    @property
    def long_run(self) -> bool:
        return self.inner_task.long_run

    @property
    def reward_scale(self) -> float:
        return self.inner_task.reward_scale

    @property
    def fast_math(self) -> bool:
        return self.inner_task.fast_math

    @cached_property
    def inner_task(self) -> Task:
        return Task(self.inner)

    @cached_property
    def _methods(self) -> Methods:
        return spoken_methods(self.inner)
