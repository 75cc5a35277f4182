"""A problem with the source of its arrivals. It is what the rest of the package works with."""

import inspect
import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from enum import Enum
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from onlineco import ops
from onlineco.compiler.interpreter import leaves
from onlineco.contract.dynamics import Dynamics
from onlineco.contract.feeds import Feed
from onlineco.contract.labels import Labels
from onlineco.contract.members import defines, member_of, part_of
from onlineco.contract.parts import Answers, ExactModel, Holdings, Inputs, Picture, Unfitted
from onlineco.contract.plain_draws import PlainDraw
from onlineco.contract.problem import Problem
from onlineco.contract.signatures import Methods, Step, as_rule, methods_of, reward_and_measures
from onlineco.core.errors import UserError
from onlineco.core.options import Choices
from onlineco.core.rules import Deterministic, Rule
from onlineco.language.boundary import share_arms
from onlineco.language.flat import form_in, labels_in
from onlineco.ops.arrays import tracer

_INTERPRETED_WORK = 1024  # of a step, where a compiled one has 1 for each option
_LEAST_UNCOUNTED = 200  # steps at the start of a long run
_NEGLIGIBLE = 1e-6  # the weight at which a discounted run ends


class Outside:
    """Marks a problem that stands for a Gymnasium environment."""


class Player(NamedTuple):
    """A rule, and what it plays. A baseline that needs a state of its own plays a task of its own."""

    task: "Task"
    rule: Rule


@dataclass(frozen=True, eq=False)
class Task:
    """The one description of a problem: its class is read here, and nothing above looks at that again.

    Without a `feed`, the arrivals are the problem's own. With an `obstacle` to compiling it, the interpreter
    plays it.
    """

    problem: Problem
    feed: Feed | None = None
    obstacle: str | None = None
    discount: float | None = None
    limits: Mapping[str, float] = field(default_factory=dict)  # on the means of measures
    prices: np.ndarray | None = None  # for the learner: of each `priced` measure, taken off the reward
    deadline: float = math.inf  # for the learner: when an episode that has outlasted n is given up
    per: str | None = None  # the measure, such as hours, for each unit of which a long run is to earn most

    def __reduce__(self) -> tuple[Any, ...]:
        """Without its traces, which cannot be pickled."""
        return Task, tuple(getattr(self, each.name) for each in fields(self))

    @property
    def name(self) -> str:
        return self.problem.title if self.is_environment else type(self.problem).__name__  # type: ignore[attr-defined]

    @property
    def is_environment(self) -> bool:
        """Gymnasium's, which ends its own episodes and has its own random numbers."""
        return isinstance(self.problem, Outside)

    @property
    def most_at_once(self) -> int | None:
        """Of an environment whose copies are few. One process then plays all its episodes."""
        trial = self.is_environment and self.problem.copies.trial  # type: ignore[attr-defined]
        return trial.most if trial and trial.reason else None

    @property
    def has_clock(self) -> bool:
        return not (self.long_run or self.is_environment)

    @cached_property
    def has_mask(self) -> bool:
        return defines(self.problem, "eligible")

    @property
    def has_own_features(self) -> bool:
        """`features.kind=auto` then takes them."""
        return defines(self.problem, "basis") or defines(self.problem, "tailored_features")

    @property
    def parameter_names(self) -> list[str]:
        """What the problem's `step` calls the state and the arrival."""
        return list(inspect.signature(member_of(self.problem, "step")).parameters)[:2]

    @property
    def n(self) -> int:
        return self.problem.n

    @cached_property
    def methods(self) -> Methods:
        found = methods_of(self.problem)
        if self.prices is None:
            return found
        return found._replace(step=_priced(found.step, self.priced, self.prices))

    @property
    def priced(self) -> list[str]:
        return [*self.limits, self.per] if self.per else list(self.limits)

    @property
    def unit(self) -> str:
        """Of a long run."""
        return f"unit of {self.per}" if self.per else "step"

    @property
    def is_plain(self) -> bool:
        """Whether it is after the total or the mean that a problem's own answers speak of."""
        return not (self.discount or self.per)

    @property
    def choices(self) -> Choices:
        return self.methods.choices

    @property
    def options(self) -> int:
        return self.choices.options

    @property
    def long_run(self) -> bool:
        return self.methods.long_run

    @property
    def is_per_step(self) -> bool:
        """Whether its value is the mean reward of a step."""
        return self.long_run and not self.discount

    @property
    def uncounted_steps(self) -> int:
        """In which a long run is first taken to forget its start."""
        return max(_LEAST_UNCOUNTED, self.n // 10) if self.is_per_step else 0

    @property
    def scored_steps(self) -> int:
        if self.long_run and self.discount:
            return math.ceil(math.log(_NEGLIGIBLE) / math.log(self.discount))
        return self.n

    def measure_divisor(self, steps: int) -> float:
        """In the long run a measure is per step, with a discount too."""
        if not self.long_run:
            return 1.0
        return 1 / (1 - self.discount) if self.discount else steps

    def discounted(self, amount: Any, steps: Any) -> Any:
        """What it is worth if it comes that many steps from now."""
        return amount * ops.exp(steps * math.log(self.discount)) if self.discount else amount

    @property
    def work(self) -> int:
        """A measure of the time that an episode takes."""
        scores = self.options + (self.choices.amounts.count if self.choices.amounts else 0)
        return self.scored_steps * (_INTERPRETED_WORK if self.obstacle else scores)

    @cached_property
    def reward_scale(self) -> float:
        return member_of(self.problem, "reward_scale")

    @cached_property
    def fast_math(self) -> bool:
        """A table's amounts must add up exactly."""
        return member_of(self.problem, "fast_math") and not self.feed

    @cached_property
    def dynamics(self) -> Dynamics:
        if self.obstacle:
            raise UserError(f"this needs a problem that compiles, and {self.name} does not: {self.obstacle}")
        if not self.feed:
            return Dynamics(self.methods)
        return Dynamics(self.methods, self.feed.tape(self.n, self.table, self.inputs.are_the_arrival))

    @cached_property
    def inputs(self) -> Inputs:
        return part_of(self.problem, "Inputs")

    @cached_property
    def labels(self) -> Labels:
        return Labels(self.inputs, self._arriving_texts())

    def _arriving_texts(self) -> dict[str, list[str]]:
        if not (self.inputs.names and self.inputs.are_the_arrival):
            return {}
        if self.obstacle:
            entries = (x for part in leaves(self.plain_arrival) for x in np.ravel(np.array(part, object)))
            return {name: [] for name, x in zip(self.inputs.names, entries) if isinstance(x, str | Enum)}
        pairs = zip(self.inputs.names, labels_in(form_in(self.dynamics.arrival)))
        return {name: own for name, own in pairs if own}

    @cached_property
    def answers(self) -> Answers:
        return part_of(self.problem, "Answers")

    @cached_property
    def holdings(self) -> Holdings:
        return part_of(self.problem, "Holdings")

    @cached_property
    def picture(self) -> Picture:
        return part_of(self.problem, "Picture")

    @cached_property
    def table(self) -> Unfitted:
        return part_of(self.problem, "Table")

    @cached_property
    def is_endless(self) -> bool:
        """Reservations train on episodes that they cut from a log, while their policy never stops.

        Their `Table` has the `ledger` for that, and `one_run`, the source that reads the log and replays it.
        """
        return self.inputs.calendar is not None

    @property
    def rows(self) -> np.ndarray | None:
        """Those that its arrivals come from."""
        return self.feed.rows if self.feed else self.table.rows

    @property
    def lacks_arrivals(self) -> bool:
        """Whether it must be given a table before it can be played."""
        return self.rows is None and (self.is_endless or self.table.stands_in)

    @cached_property
    def plain_arrival(self) -> Any:
        """An example, from the interpreter."""
        return self.methods.arrive(0, self.methods.start(draw := PlainDraw()), draw)

    @cached_property
    def example_rows(self) -> dict[str, Any]:
        """See `Methods.rows`."""
        if not self.obstacle:
            return self.dynamics.probe(lambda *at: lambda option: self.methods.rows(*at))
        if self.is_environment:
            return {}
        return self.methods.rows(0, self.methods.start(PlainDraw()), self.plain_arrival)

    @property
    def arrival_kinds(self) -> list[str]:
        """Of each number in an arrival."""
        if not self.obstacle:
            return self.dynamics.arrival_kinds
        return [np.asarray(x).dtype.name for part in leaves(self.plain_arrival) for x in np.ravel(part)]

    @property
    def flag_inputs(self) -> list[str]:
        """The names of those inputs that are yes or no."""
        if not self.inputs.are_the_arrival:
            return []
        kinds = zip(self.inputs.names, self.arrival_kinds)
        return [name for name, kind in kinds if kind == "bool"]

    @cached_property
    def without_limits(self) -> "Task":
        return replace(self, limits={}) if self.limits else self

    def unfed(self) -> "Task":
        return replace(self, feed=None) if self.feed else self

    def resized(self, n: int, **changes: Any) -> "Task":
        limits = {name: x if self.long_run else x * n / self.n for name, x in self.limits.items()}
        self.share_arms_with(problem := member_of(self.problem, "resized")(n, **changes))
        return replace(self, problem=problem, limits=limits)

    def share_arms_with(self, problem: Problem) -> None:
        """For another with the same code, whose paths may take long to replay at its size."""
        pair: list[Any] = [problem, self.problem]
        while all(isinstance(x, Problem) for x in pair):  # a wrapper has an inner one
            share_arms(*pair)
            pair = [getattr(x, "inner", None) for x in pair]

    def exact_model(self, basis: Any, reg: float = 0.0) -> ExactModel | None:
        """The problem's own, which holds for its own arrivals and its plain total alone."""
        return None if self.feed or self.limits or not self.is_plain else self.answers.exact_model(basis, reg)

    def baselines(self) -> dict[str, Player]:
        found = {}
        for name, given in member_of(self.problem, "baselines")().items():
            if isinstance(given, Problem):  # it is played on the same draws, and takes every arrival
                found[name] = Player(
                    Task(given, self.feed, None, self.discount, per=self.per),
                    Deterministic(lambda t, state, arrival: 0),
                )
            else:
                share_arms(given, self.problem)
                found[name] = Player(self, as_rule(given, self.choices))
        return found


def _priced(step: Step, names: list[str], prices: np.ndarray) -> Step:
    def priced(*arguments: Any) -> Any:
        state, earned, done = step(*arguments)
        (reward, measures), recorder = reward_and_measures(earned), tracer.get()
        for k, name in enumerate(names):
            price = ops.lookup(recorder.dial(prices), recorder.cast(k)) if recorder else prices[k]
            reward = reward - price * measures.get(name, 0)
        return state, reward, done

    return priced
