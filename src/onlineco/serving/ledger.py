"""The ledger of a problem with episodes: its step, compiled or interpreted, on one real arrival at a time."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple, Protocol

from onlineco.compiler.faults import Outgrown
from onlineco.contract.parts import Taken
from onlineco.contract.task import Task
from onlineco.core.errors import UserError, check_integer
from onlineco.core.rules import DECLINE, Values
from onlineco.language.flat import as_json
from onlineco.policies.descriptions import plain
from onlineco.serving.answers import (
    actions_for,
    checked_outcomes,
    least_accepted,
    not_allowed,
    priced_input,
    spoken,
)
from onlineco.serving.guesses import DRAWN_START, start_is_drawn, unknown_outcome

_LONGEST_RUN = 2**53  # steps


class Position(NamedTuple):
    """Where an episode stands. The state and the random numbers have a form of the stepper's own."""

    state: Any
    random: Any
    ended: bool = False


class Step(NamedTuple):
    """A decision, as it can be played again once its outcome is reported."""

    step: int
    state: Any
    arrival: Any
    option: Any
    random: Any
    reported: dict[str, Any]


class Steps(Protocol):
    """Plays a policy on a problem. A call changes nothing that it is given."""

    outcomes: Mapping[str, str]  # the kind of each that `step` names
    first_random: Any

    def start(self, random: Any, is_reset: bool = False) -> Position: ...

    def advance(
        self, t: int, at: Position, arrival: Values, uniform: float | None, option: Any = None
    ) -> tuple[Step, Position] | None:
        """By the policy, or by the option that is given. None if the step is not allowed or not covered."""

    def accepts(self, t: int, at: Position, arrival: Values) -> bool: ...

    def replayed(self, last: Step) -> Position: ...

    def if_random(self, last: Step) -> tuple[Any, Any] | None:
        """Its state and its arrival as Python has them, unless no draw can have moved the state."""

    def draws(self) -> bool:
        """Whether the last step could have had another outcome."""

    def check_outcomes(self, outcomes: Mapping[str, Any]) -> None:
        """Against the ranges that the code shows, if it does."""

    def with_room(self, at: Position, has_outgrown: bool) -> Position:
        """The same, once lists have as much room as they now need."""
        return at

    def shaped(self, state: Any) -> Any:
        """As the problem's `Holdings` take it."""

    def checked(self, shaped: Any, memory: Any) -> Any:
        """The inverse, if the `Holdings` allow it."""

    def terms(self) -> dict[str, Any]:
        return {}

    def written(self, at: Position, awaited: Step | None) -> dict[str, Any]: ...

    def read(self, new: Mapping[str, Any], is_assigned: bool) -> tuple[Position, Step | None]: ...


def _with_room(method: Callable[..., Any]) -> Callable[..., Any]:
    """If a list needs more room, the method starts again. It has changed nothing by then."""

    @functools.wraps(method)
    def retrying(ledger: "EpisodeLedger", *arguments: Any) -> Any:
        has_outgrown = False
        while True:
            try:
                ledger.at = ledger.steps.with_room(ledger.at, has_outgrown)
                return method(ledger, *arguments)
            except Outgrown:
                has_outgrown = True

    return retrying


class EpisodeLedger:
    """A group, or the long run, ends only at `reset`. Past n arrivals, a group's clock stands still."""

    optional_keys = ("awaited", "types", "start_is_drawn")  # of a stored state
    simulates = False  # whether it goes on from a drawn state

    def __init__(self, task: Task, steps: Steps, is_group: bool) -> None:
        self.task, self.inputs, self.steps, self.outcomes = task, task.inputs, steps, steps.outcomes
        self.last_step = None if is_group or task.long_run else task.n
        self.at = Position(None, steps.first_random)
        self.taken: Step | None = None  # the last decision, unless it declined
        self.draws_start = start_is_drawn(task)
        self.reset()

    @_with_room
    def reset(self) -> None:
        self.at = self.steps.start(self.at.random, is_reset=True)
        self.step, self.memory, self.start_is_drawn = 0, None, self.draws_start
        self.awaited: Step | None = None

    @property
    def is_over(self) -> bool:
        """Whether the next arrival starts an episode."""
        return self.step == self.last_step

    def record(self, values: tuple[float, ...], answer: Any, step: Any = None) -> Any:
        return self.decide(values, None, step, [answer])

    @_with_room
    def decide(
        self, values: tuple[float, ...], uniform: float | None, step: Any = None, made: Sequence[Any] = ()
    ) -> Any:
        """`made` holds the answer, if there is one already."""
        t, at, memory = self._next()
        t = t if step is None else self._checked_step(step, t)
        memory, arrival = self.inputs.perceive(memory, values)  # it may refuse
        options = actions_for(self.task, memory, arrival, made[0], at.ended) if made else [None]
        last = None
        if not at.ended:
            found = next(
                filter(None, (self.steps.advance(t, at, arrival, uniform, x) for x in options)), None
            )
            if made and not found:
                raise not_allowed(*made)
            if not found:
                raise UserError(
                    "an exact policy has no answer to this arrival, which its problem never gives here"
                )
            last, at = found
        option = last.option if last else DECLINE
        self.taken = None if option == DECLINE else last
        self.awaited = last if self.steps.draws() else None
        self.at, self.step, self.start_is_drawn = at, t + 1, False
        self.memory, answer = self.inputs.answer(memory, arrival, spoken(self.task, option))
        return answer

    @_with_room
    def price(self, values: tuple[float, ...]) -> float:
        place = priced_input(self.task)
        t, at, memory = self._next()

        def accepts(value: float) -> bool:
            _, arrival = self.inputs.perceive(memory, (*values[:place], value, *values[place + 1 :]))
            return self.steps.accepts(t, at, arrival)

        return math.inf if at.ended else least_accepted(self.task, accepts, values[place])

    def receipt(self, answer: Any) -> Any:
        """For `give_back`: what the last decision took."""
        if not (last := self.taken):
            return None
        note = self.task.holdings.note(self.steps.shaped(last.state), self.steps.shaped(self.at.state))
        return Taken(plain(last.arrival), plain(last.option), as_json(answer), note)._asdict()

    @_with_room
    def give_back(self, receipt: Any) -> None:
        """An episode that had ended goes on."""
        self._check_known()
        taken = Taken(**receipt | {"option": spoken(self.task, receipt["option"])})
        state, memory = self.task.holdings.without(
            self.steps.shaped(self.at.state), plain(self.memory), taken
        )
        at = Position(self.steps.checked(state, memory), self.at.random)
        self.at, self.memory, self.awaited = at, memory, None

    def checked_outcomes(self, outcomes: Mapping[str, Any]) -> dict[str, Any]:
        found = checked_outcomes(self.outcomes, outcomes)
        self.steps.check_outcomes(found)
        return found

    @_with_room
    def report(self, outcomes: Mapping[str, Any]) -> None:
        """Plays the last step again. Once the episode has ended, nothing comes of a decision."""
        if self.awaited:
            awaited = self.awaited._replace(reported=self.awaited.reported | dict(outcomes))
            self.at = self.steps.replayed(awaited)._replace(random=self.at.random)
            self.awaited = awaited
        elif not self.at.ended:
            raise UserError("no decision awaits its outcome")

    @cached_property
    @_with_room
    def terms(self) -> dict[str, Any]:
        own = self.task.holdings.terms()
        return self.steps.terms() if own is None else plain(own)

    @property
    def state(self) -> dict[str, Any]:
        found = {"step": self.step, "ended": self.at.ended, "memory": plain(self.memory)}
        found |= {"start_is_drawn": self.start_is_drawn} if self.draws_start else {}
        return found | self.steps.written(self.at, self.awaited)

    @_with_room
    def assign(self, changes: Mapping[str, Any]) -> None:
        new = self.state | dict(changes)
        if "state" in changes:  # it takes the place of any guess
            new |= {key: changes.get(key) for key in ("awaited", "start_is_drawn")}
        check_integer("step", new["step"], 0, _LONGEST_RUN if self.task.long_run else self.task.n)
        if new["ended"] not in (True, False):
            raise UserError(f"ended must be true or false, not {new['ended']!r:.60}")
        self.at, self.awaited = self.steps.read(new, "state" in changes)
        self.step, self.memory = int(new["step"]), new["memory"]
        self.start_is_drawn = bool(new.get("start_is_drawn"))

    take_in = assign

    def last_change(self) -> tuple[dict[str, Any], dict[str, Any]]:
        return self.state, {}

    def _next(self) -> tuple[int, Position, Any]:
        """What the next arrival meets: the step, the position and the memory."""
        if (self.draws_start if self.is_over else self.start_is_drawn) and not self.simulates:
            raise UserError(DRAWN_START)
        if self.is_over:
            return 0, self.steps.start(self.at.random), None
        self._check_known()
        return self.step if self.task.long_run else min(self.step, self.task.n - 1), self.at, self.memory

    def _checked_step(self, step: Any, earliest: int) -> int:
        name, last = str(self.inputs.step_input), _LONGEST_RUN if self.task.long_run else self.task.n - 1
        if self.is_over and step == last > 0:  # sent twice, it would start a season of its own
            raise UserError(f"{name} {last} was the last, and is over; a new episode starts earlier")
        check_integer(
            name, int(step) if isinstance(step, float) and step.is_integer() else step, earliest, last
        )
        return int(step)

    def _check_known(self) -> None:
        last = self.awaited
        if not last or self.simulates or not (seen := self.steps.if_random(last)):
            return
        if advice := unknown_outcome(self.task, last.step, *seen, last.option, last.reported):
            raise UserError(advice)
