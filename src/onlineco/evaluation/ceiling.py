"""What a value is measured against: the optimum, or else an upper bound, and only while it can be trusted."""

import math
import weakref
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from onlineco.contract.parts import Optimum
from onlineco.contract.signatures import as_rule
from onlineco.contract.task import Task
from onlineco.core.errors import UserError, counted
from onlineco.core.rules import Rule
from onlineco.evaluation.exact_limits import Limits, TooLarge

_STANDARD_ERRORS = 4  # chance alone then doubts one sound optimum in 30,000
_ROUNDING = 1e-6  # totals leave the engines in float32
_CHEAP = Limits(outcomes=5 * 10**6, numbers=10**6, sweeps=3 * 10**8, patience=256)  # about a second


class Ceiling(NamedTuple):
    name: str  # "optimum" or "upper bound"
    found: Optimum
    is_solved: bool = False  # by the solver, and not by the problem

    def rule(self, task: Task) -> Rule | None:
        """The optimal policy, if that is known."""
        return as_rule(self.found.policy(), task.choices) if self.found.policy else None

    def is_beaten(self, value: float, stderr: float) -> bool:
        top = self.found.value
        return value - _STANDARD_ERRORS * stderr > top + self.found.error + _ROUNDING * abs(top)

    def share(self, value: float) -> float | None:
        """At most 1: sampling error can put a value above what is possible."""
        return min(value / self.found.value, 1.0) if self.found.value > 0 else None

    def in_words(self, value: float) -> str:
        top, error = self.found.value, self.found.error
        if value > top and not math.isclose(value, top):
            return f"level with the {self.name}, within the errors"
        if top - error <= 0 or value < 0:
            return f"{(top - value) / -top:.1%} short of the {self.name}" if top < 0 else ""
        low, high = (min(value / x, 1) for x in (top + error, top - error))
        share = f"{low:.1%} to {high:.1%}" if high - low > 0.01 else f"{value / top:.1%}"
        return f"{share} of the {self.name}"


def ceiling_of(task: Task) -> Ceiling | None:
    """The problem's own optimum, else the solver's if that is cheap to find, else the problem's bound."""
    if task.feed:  # the answers speak of the problem's own arrivals
        return None
    if task.limits:
        free = ceiling_of(task.without_limits)
        return free and Ceiling(
            "upper bound", Optimum(*free.found[:2], f"the {free.name} without the limits")
        )
    if not task.is_plain:
        return attempt(task).ceiling
    return (
        _own("optimum", task.answers.optimum())
        or attempt(task).ceiling
        or _own("upper bound", task.answers.upper_bound())
    )


def _own(name: str, given: Optimum | float | None) -> Ceiling | None:
    if given is None:
        return None
    found = given if isinstance(given, Optimum) else Optimum(given)
    return Ceiling(name, found._replace(value=float(found.value), error=float(found.error)))


def why_none(task: Task) -> str:
    if task.feed:
        return "The optimum is unknown for episodes that are cut from a table."
    task = task.without_limits
    if task.answers.why_no_optimum:
        return f"The optimum is unknown: {task.answers.why_no_optimum}, and {attempt(task).obstacle}."
    return f"The optimum is unknown: {attempt(task).obstacle}."


class Attempt(NamedTuple):
    ceiling: Ceiling | None
    obstacle: str = ""
    solution: Any = None


_attempts: weakref.WeakKeyDictionary[Task, Attempt] = weakref.WeakKeyDictionary()


def attempt(task: Task) -> Attempt:
    from onlineco.evaluation.solver import solve  # here, since most problems know their own optimum or bound

    if task.obstacle:
        return Attempt(None, "the solver needs a problem that compiles")
    if task not in _attempts:
        try:
            value, states, exceeds_observe, *_ = solution = solve(task, replace(_CHEAP))
            name, method = "optimum", f"solved exactly, {counted(states, 'state')}"
            if exceeds_observe:
                name = "upper bound"
                method = "the optimum for a policy that sees all of the state and the arrival"
            _attempts[task] = Attempt(
                Ceiling(name, Optimum(value, 0.0, method), is_solved=True), "", solution
            )
        except TooLarge:
            _attempts[task] = Attempt(None, "it is too large to solve in passing, but `solve` goes further")
        except UserError as reason:  # also a fault in a state that no policy may reach at that step
            _attempts[task] = Attempt(None, str(reason))
    return _attempts[task]


def doubt(ceiling: Ceiling, rule: str) -> str:
    return (
        f"The {ceiling.name}, {ceiling.found.value:.7g}, is unreliable: "
        f"{rule} beats it by more than both their errors."
    )


def summary_keys(
    task: Task, ceiling: Ceiling | None, value: float, estimates: Mapping[str, tuple[float, float]]
) -> dict[str, Any]:
    """summary.json's part on this, given each simulated rule's value and standard error."""
    keys = dict.fromkeys(
        ("optimal_value", "optimal_error", "optimal_method", "upper_bound", "upper_bound_method", "gap")
    )
    if ceiling is None:
        return keys | {"optimum_note": why_none(task)}
    if beating := [rule for rule, estimate in estimates.items() if ceiling.is_beaten(*estimate)]:
        return keys | {"optimum_note": doubt(ceiling, beating[0])}
    top, error, method, _ = ceiling.found
    keys |= {"optimum_note": None}
    if ceiling.name != "optimum":
        return keys | _bound_keys(ceiling) | {"gap": top + error - value}
    if ceiling.is_solved and task.is_plain and (bound := _own("upper bound", task.answers.upper_bound())):
        keys |= _bound_keys(bound)  # programs may rely on it
    return keys | {"optimal_value": top, "optimal_error": error, "optimal_method": method, "gap": top - value}


def _bound_keys(bound: Ceiling) -> dict[str, Any]:
    return {"upper_bound": bound.found.value + bound.found.error, "upper_bound_method": bound.found.method}


def stored_ceiling(summary: Mapping[str, Any]) -> Ceiling | None:
    if summary["optimal_value"] is not None:
        found = Optimum(
            summary["optimal_value"], summary["optimal_error"] or 0.0, summary["optimal_method"] or ""
        )
        return Ceiling("optimum", found)
    if summary["upper_bound"] is not None:
        return Ceiling(
            "upper bound", Optimum(summary["upper_bound"], 0.0, summary["upper_bound_method"] or "")
        )
    return None
