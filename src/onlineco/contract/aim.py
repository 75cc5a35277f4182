"""What a policy is for, where that is not just the mean reward."""

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from onlineco import ops
from onlineco.contract.draws import Draw
from onlineco.contract.dynamics import named_parts
from onlineco.contract.members import member_of
from onlineco.contract.parts import Answers, Bound, Holdings, Taken
from onlineco.contract.problem import Problem
from onlineco.contract.signatures import reward_and_measures
from onlineco.contract.task import Task
from onlineco.contract.wrapper import Wrapper
from onlineco.core.errors import UserError, check_number
from onlineco.core.rules import Observer, Rule, Values
from onlineco.ops import Lanes

_HIGHEST_DISCOUNT = 0.9999  # in the long run, where a score then takes 138,000 steps
# So that rewards such as 0.1 add up to the target as decimals do: shares of a reward, and of a large target.
_SLACK, _ROUNDING = 1e-9, 1e-12
_REACHED_OFTEN = 0.1
_SHARPENING = 3
_SHARPEST = 0.1  # of the deviation of the totals under random play


class Aim(NamedTuple):
    target: float | None = None
    discount: float | None = None
    at_most: Mapping[str, float] | None = None
    per: str | None = None

    def task(self, problem: Problem) -> Task:
        task = Task(
            problem, None, None, self._discount(Task(problem)), self._limits(), per=self._per(problem)
        )
        if task.is_environment and task.limits:
            task = dataclasses.replace(task, problem=problem.measuring(task.limits))  # type: ignore[attr-defined]
        if self.target is None:
            return task
        check_number("target", self.target, -1e15, 1e15)
        if task.is_environment:
            raise UserError(
                "a policy for a target must see the total so far, which an environment does not show"
            )
        if task.is_endless or task.long_run:
            raise UserError(f"a target is for the total of an episode, and {task.name} has no episodes")
        return Task(Target(inner=problem, target=self.target, discount=task.discount), limits=task.limits)

    def problem_of(self, task: Task) -> Problem:
        """The one that `task` was given, as it has since been fitted on a table."""
        problem: Any = task.problem
        return problem if self.target is None else problem.inner

    def measure(self, task: Task) -> str:
        """What a value is: summary.json's `measure`."""
        if self.target is not None:
            return "chance"
        return "discounted total" if task.discount else f"per {task.unit}" if task.long_run else "total"

    def in_words(self, task: Task) -> str:
        if task.is_per_step:
            what = f"reward for each unit of {task.per}" if task.per else "mean reward of a step"
            return f"the {what}, in the long run"
        whole = "an episode" if task.is_environment else "a run" if task.long_run else f"{task.n:,} steps"
        total = f"the total reward of {whole}"
        total += f", discounted by {task.discount:g} a step" if task.discount else ""
        return total if self.target is None else f"the chance that {total} reaches {self.target:g}"

    def _discount(self, task: Task) -> float | None:
        if self.discount is None or self.discount == 1:
            return None
        highest = _HIGHEST_DISCOUNT if task.long_run else 1
        if not (isinstance(self.discount, Real) and 0 < self.discount <= highest):
            raise UserError(f"discount must be above 0 and at most {highest}, not {self.discount!r:.60}")
        if task.is_endless:
            raise UserError(f"{task.name} goes by its table's dates and not by steps, so it has no discount")
        return float(self.discount)

    def _per(self, problem: Problem) -> str | None:
        if not isinstance(self.per, str | None):
            raise UserError(f'per must be the name of a measure, such as "hours", not {self.per!r:.60}')
        if self.per and (self.discount not in (None, 1) or not Task(problem).long_run):
            raise UserError("per is for a problem with long_run = True, and without a discount")
        return self.per or None

    def _limits(self) -> dict[str, float]:
        if not isinstance(self.at_most, Mapping | None):
            raise UserError('at_most must be a dictionary by the names of measures, as in {"lost": 0.25}')
        for name, limit in (self.at_most or {}).items():
            check_number(f"at_most.{name}", limit, -1e15, 1e15)
        return {name: float(limit) for name, limit in (self.at_most or {}).items()}


class Pursuit(NamedTuple):
    inner: Values
    earned: Lanes


class TargetHoldings(Holdings):
    def terms(self) -> dict[str, Any] | None:
        return self.problem.inner_task.holdings.terms()

    def checked(self, state: Any, memory: Any) -> Any:
        return Pursuit(self.problem.inner_task.holdings.checked(state.inner, memory), state.earned)

    def note(self, before: Any, after: Any) -> Any:
        return [
            after.earned - before.earned,
            self.problem.inner_task.holdings.note(before.inner, after.inner),
        ]

    def without(self, state: Any, memory: Any, taken: Taken) -> tuple[Any, Any]:
        reward, note = taken.note
        inner, memory = self.problem.inner_task.holdings.without(
            state.inner, memory, taken._replace(note=note)
        )
        return Pursuit(inner, state.earned - reward), memory


class TargetAnswers(Answers):
    why_no_optimum = "what a problem knows of its optimum does not hold for a target"

    def hindsight(self, window: np.ndarray, effort: float = 1.0) -> float | None:
        best = self.problem.inner_task.answers.hindsight(window, effort)
        if best is None:
            return None
        if best < self.problem.least_enough:
            return 0.0
        return Bound(1.0) if isinstance(best, Bound) else 1.0


@dataclass(frozen=True, kw_only=True)
class Target(Wrapper):
    """An episode's rewards add up to 1 if those of `inner` reach the target in the end, and otherwise to 0.

    With a `blur`, that step becomes a logistic curve of this width. An infinite one leaves the total.
    """

    target: float
    blur: float = 0.0
    discount: float | None = None

    Answers = TargetAnswers
    Holdings = TargetHoldings

    reward_scale = 1.0

    def start(self, draw: Draw) -> Values:
        return Pursuit(super().start(draw), earned=0.0)

    def arrive(self, t: Lanes, state: Values, draw: Draw) -> Values:
        return super().arrive(t, Pursuit(*state).inner, draw)

    def observe(self, t: Lanes, state: Values, arrival: Values, option: Lanes = 0) -> Any:
        inner, earned = state
        needed = (self.target - earned) / (abs(self.target) or self.inner_task.reward_scale)
        observed = super().observe(t, inner, arrival, option)
        named = observed if isinstance(observed, Mapping) else named_parts(observed)
        return {**named, "share of the target needed": needed}

    def step(  # type: ignore[override]
        self, state: Values, arrival: Values, option: Lanes, t: Lanes, draw: Draw
    ) -> tuple[Values, Any, Lanes]:
        """The reward is the change in success, since a later loss may undo it."""
        inner, earned = state
        inner, found, done = super().step(inner, arrival, option, t, draw)
        reward, measures = reward_and_measures(found)
        reward = Task(self.inner, discount=self.discount).discounted(reward, t)
        before = self._success(earned)
        if self.blur or self.least_enough <= 0:  # otherwise the step is free of t, which `solve` makes use of
            before = ops.where(t == 0, 0.0, before)
        gain = self._success(earned + reward) - before
        return Pursuit(inner, earned + reward), {"reward": gain, **measures} if measures else gain, done

    def eligible(self, t: Lanes, state: Values, arrival: Values, option: Lanes = 0) -> Lanes:
        return super().eligible(t, Pursuit(*state).inner, arrival, option)

    def must_accept(self, t: Lanes, state: Values, arrival: Values) -> Lanes:
        return super().must_accept(t, Pursuit(*state).inner, arrival)

    def candidates(self, t: Lanes, state: Values, arrival: Values) -> Any:
        return super().candidates(t, Pursuit(*state).inner, arrival)

    def baselines(self) -> Mapping[str, Any]:
        """The inner problem's, which know nothing of the target."""
        inner = self.inner_task
        return {
            name: Unaware(player.rule) if player.task is inner else self.around(player.task.problem)
            for name, player in inner.baselines().items()
        }

    def resized(self, n: int, **changes: Any) -> Any:
        return dataclasses.replace(super().resized(n, **changes), target=self.target * n / self.n)

    def blurred(self, totals_at_random: np.ndarray) -> list[Any]:
        """So widely that any gain counts, and then ever less. The totals are those of `inner`."""
        if (totals_at_random >= self.least_enough).mean() >= _REACHED_OFTEN:
            return []  # a blur would only teach it to go for the mean
        deviation, distance = float(totals_at_random.std()), abs(self.target - float(totals_at_random.mean()))
        blur, found = max(deviation, distance), []
        while blur > _SHARPEST * max(deviation, _SHARPEST * distance):
            found.append(dataclasses.replace(self, blur=blur))
            blur /= _SHARPENING
        return found

    def with_forecast(self) -> Observer | None:
        """For learned features: `observe`, and how far the inner problem's forecast falls short."""
        forecast = member_of(self.inner, "_forecaster")()

        def observe(t: Lanes, state: Values, arrival: Values) -> dict[str, Lanes]:
            inner, earned = state
            reward, cost, to_come = forecast(t, inner, arrival)
            return self.observe(t, state, arrival) | {
                "reward less its cost": reward - cost,
                "reward to come": to_come,
                "shortfall / sqrt(steps left)": (self.target - earned - to_come) / ops.sqrt(self.n - t),
            }

        return forecast and observe

    @property
    def least_enough(self) -> float:
        size, usual = abs(self.target), self.inner_task.reward_scale
        return self.target - max(_SLACK * min(size or usual, usual), _ROUNDING * size)

    def _success(self, earned: Lanes) -> Lanes:
        if not self.blur:
            return 1.0 * (earned >= self.least_enough)
        if self.blur == math.inf:
            return earned / self.inner_task.reward_scale
        return 1 / (1 + ops.exp(ops.minimum((self.target - earned) / self.blur, 50.0)))


@dataclass(frozen=True)
class Unaware(Rule):
    """A rule of the inner problem."""

    rule: Rule

    @property
    def is_constrained(self) -> bool:  # type: ignore[override]
        return self.rule.is_constrained

    def chances(self, t: Lanes, state: Values, arrival: Values) -> Values:
        return self.rule.chances(t, Pursuit(*state).inner, arrival)

    def choose(self, t: Lanes, state: Values, arrival: Values, uniform: Lanes) -> Lanes:
        return self.rule.choose(t, Pursuit(*state).inner, arrival, uniform)
