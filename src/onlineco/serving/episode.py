"""The ledger of a problem with episodes: its traced step, on one real arrival at a time."""

import functools
import logging
import math
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from onlineco import ops
from onlineco.compiler.faults import Outgrown
from onlineco.compiler.interpreter import leaves, shaped_like
from onlineco.compiler.scalar import OnPython, flattened, unflattened
from onlineco.contract.draws import Draw
from onlineco.contract.holdings import Taken
from onlineco.contract.stepping import Stepper
from onlineco.contract.task import Task
from onlineco.core.errors import UserError, check_integer
from onlineco.core.rng import MASK, MAX_SEED, Key, Purpose, starting_words
from onlineco.core.rules import DECLINE, Rule, Values
from onlineco.core.validation import validated
from onlineco.language.flat import as_json, in_python
from onlineco.ops import Lanes
from onlineco.ops.arrays import only_if
from onlineco.serving.answers import actions_for, not_allowed, spoken
from onlineco.serving.descriptions import plain
from onlineco.serving.forms import one_state
from onlineco.serving.outcomes import Awaited, Outcomes, checked_outcomes
from onlineco.serving.possible import Possible

log = logging.getLogger(__name__)

_WORDS = 4
_STRIDES = [2.0 ** (k / 4) for k in range(-40, 80)]  # in the search for a price, times the value offered


def _with_room(method: Callable[..., Any]) -> Callable[..., Any]:
    """If a list needs more room, the method starts again. It has changed nothing by then."""

    @functools.wraps(method)
    def retrying(ledger: "EpisodeLedger", *arguments: Any) -> Any:
        while True:
            try:
                ledger._follow_growth()
                return method(ledger, *arguments)
            except Outgrown:  # which may be a list within a method, and not in the state
                ledger.traced.clear()
                ledger.replays.traced.clear()

    return retrying


class EpisodeLedger:
    """A group, or the long run, ends only at `reset`: past n arrivals, its clock stands still."""

    optional_keys = ("awaited",)  # of a stored state

    def __init__(self, task: Task, learned: Rule, seed: int | None, is_group: bool) -> None:
        self.task, self.inputs, dynamics = task, task.inputs, task.dynamics
        self.last_step = None if is_group or task.long_run else task.n
        self.is_direct = self.inputs.are_the_arrival
        self.rule, self.likeliest = dynamics.deployed(learned, seed is not None), dynamics.deployed(learned)
        self.are_whole = [kind.startswith("int") for kind in dynamics.arrival_kinds]
        self.words = _first_words(seed or 0)
        self.outcomes = dynamics.outcomes
        self.replays, self.possible = Outcomes(dynamics), Possible(task)
        self.values: list[Any] = []
        self._lay_out()
        self.taken: tuple[Values, int, list[Any]] | None = None  # by the last decision, and from which state
        self.has_warned = False
        self.reset()

    def _lay_out(self) -> None:
        self.traced: dict[Any, OnPython] = {}
        self.start = OnPython(Stepper(self.task).begin, tuple(self.words))
        self.form, self.capacities = self.start.results[1], self.task.dynamics.capacities

    def _follow_growth(self) -> None:
        if self.capacities != self.task.dynamics.capacities:
            held, self.values = self.values and [self._shaped(self.values)], []
            self._lay_out()
            for state in held:
                self.values = one_state(state, self.form)

    @_with_room
    def reset(self) -> None:
        found = self.start(self.words)
        self.words, self.values = found[:_WORDS], found[_WORDS:]
        self.step, self.ended, self.memory = 0, False, None
        self.awaited: Awaited | None = None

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
        n, inputs, is_over = self.task.n, self.inputs, self.is_over
        earliest = 0 if is_over else min(self.step, n - 1)
        if is_over and step == n - 1 > 0:  # sent twice, it would start a season of its own
            raise UserError(
                f"{inputs.step_input} {n - 1} was the last, and is over; a new episode starts earlier"
            )
        if step is not None:
            step = int(step) if isinstance(step, float) and step.is_integer() else step
            check_integer(str(inputs.step_input), step, earliest, n - 1)
        memory, arrival = inputs.perceive(None if is_over else self.memory, values)  # it may refuse
        step, option, self.taken = earliest if step is None else int(step), DECLINE, None
        words, state, ended = self._begun()
        given = actions_for(self.task, memory, arrival, made[0], ended) if made else []
        if not ended:
            arrival = self._typed(arrival)
            ways: list[Any] = [(None, list(leaves((x,)))) for x in given] or [(self.rule, uniform)]
            for rule, choice in ways:
                option, ended, is_covered, *found = self._advance(rule, step, words, state, arrival, choice)
                if is_covered:
                    break
            if made and not is_covered:
                raise not_allowed(*made)
            if not is_covered:
                raise UserError(
                    "an exact policy has no answer to this arrival, which its problem never gives here"
                )
            self.words, self.values = found[:_WORDS], found[_WORDS:]
            if option == DECLINE and self.task.choices.listing:  # nothing was eligible
                option = 0
            if option != DECLINE:
                self.taken = arrival, option, state
        if not is_over:
            self._go_on_unreported()
        self.awaited = None
        if self.task.dynamics.step_draws and (is_over or not self.ended):
            self.awaited = Awaited.model_construct(
                step=step,
                state=self.replays.kept(state),
                arrival=flattened(tuple(arrival)),
                option=option,
                random=words,
                reported={},
            )
        self.step, self.ended = step + 1, ended
        self.memory, answer = inputs.answer(memory, arrival, spoken(self.task, option))
        return answer

    @_with_room
    def price(self, values: tuple[float, ...]) -> float:
        task, place = self.task, priced_input(self.task)
        step, memory = (0, None) if self.is_over else (min(self.step, task.n - 1), self.memory)
        words, state, ended = self._begun()
        if ended:
            return math.inf

        def accepts(value: float) -> bool:
            arrival = self.inputs.perceive(memory, (*values[:place], value, *values[place + 1 :]))[1]
            return self._advance(self.likeliest, step, words, state, self._typed(arrival), None)[0] == 0

        return least_accepted(task, accepts, values[place])

    def receipt(self, answer: Any) -> Any:
        """For `give_back`: what the last decision took."""
        if self.taken is None:
            return None
        arrival, option, before = self.taken
        note = self.task.holdings.note(self._shaped(before), self._shaped(self.values))
        return Taken(flattened(tuple(arrival)), option, as_json(answer), note)._asdict()

    @_with_room
    def give_back(self, receipt: Any) -> None:
        """An episode that had ended goes on."""
        taken = Taken(**receipt | {"option": spoken(self.task, receipt["option"])})
        state, memory = self.task.holdings.without(self._shaped(self.values), plain(self.memory), taken)
        values = self._checked(state, memory)
        self._go_on_unreported()
        self.values, self.memory, self.ended, self.awaited = values, memory, False, None

    def checked_outcomes(self, outcomes: Mapping[str, Any]) -> dict[str, Any]:
        found = checked_outcomes(self.outcomes, outcomes)
        self.possible.check_outcomes(found)
        return found

    @_with_room
    def report(self, outcomes: Mapping[str, Any]) -> None:
        """Plays the last step again. Once the episode has ended, nothing comes of a decision."""
        if self.awaited:
            self.awaited = self.awaited.model_copy(
                update={"reported": self.awaited.reported | dict(outcomes)}
            )
            self.ended, *self.values = self.replays.played(self.awaited)
        elif not self.ended:
            raise UserError("no decision awaits its outcome")

    @cached_property
    @_with_room
    def terms(self) -> dict[str, Any]:
        own = self.task.holdings.terms()
        return (
            {"start": self.replays.kept(self.start(_first_words(0))[_WORDS:])} if own is None else plain(own)
        )

    @property
    def state(self) -> dict[str, Any]:
        state = self._shaped(self.values)
        state = as_json(state._asdict() if hasattr(state, "_fields") else state)
        found = {"step": self.step, "ended": self.ended, "state": state, "memory": self.memory}
        if self.task.dynamics.step_draws:
            found["awaited"] = self.awaited and self.awaited.nested()
        return plain(found | {"random": self.words})

    @_with_room
    def assign(self, changes: Mapping[str, Any]) -> None:
        """A state that the caller has changed takes the place of any guess."""
        new = self.state | dict(changes)
        check_integer("step", new["step"], 0, self.task.n)
        if new["ended"] not in (True, False):
            raise UserError(f"ended must be true or false, not {new['ended']!r:.60}")
        values = self._checked(new["state"], new["memory"])
        if "state" in changes:
            self.possible.check_state(values)
        if not isinstance(new["random"], list) or len(new["random"]) != _WORDS:
            raise UserError(f"random must be {_WORDS} whole numbers")
        for word in new["random"]:
            check_integer("random", word, 0, MASK)
        given = changes.get("awaited") if "state" in changes else new.get("awaited")
        awaited = None if given is None else validated(Awaited, given, "awaited")
        if awaited and not self.replays.leads_to(awaited, values):
            awaited = None
        self.words, self.values, self.awaited = list(map(int, new["random"])), values, awaited
        self.step, self.ended, self.memory = int(new["step"]), bool(new["ended"]), new["memory"]

    def last_change(self) -> tuple[dict[str, Any], dict[str, Any]]:
        return self.state, {}

    def _begun(self) -> tuple[list[int], list[Any], bool]:
        """The words and the state that the next arrival meets, and whether the episode has ended."""
        if not self.is_over:
            return self.words, self.values, self.ended
        found = self.start(self.words)
        return found[:_WORDS], found[_WORDS:], False

    def _shaped(self, values: list[Any]) -> Any:
        return in_python(shaped_like(self.form, (list(x) if isinstance(x, list) else x for x in values)))

    def _checked(self, state: Any, memory: Any) -> list[Any]:
        shaped = self._shaped(one_state(state, self.form))
        return one_state(self.task.holdings.checked(shaped, memory), self.form)

    def _go_on_unreported(self) -> None:
        if self.awaited and not self.has_warned and self.replays.is_guessed(self.awaited):
            self.has_warned = warn_of_a_guess([x for x in self.outcomes if x not in self.awaited.reported])

    def _typed(self, arrival: Values) -> Values:
        """A whole number stays one, so that it can be shifted or serve as an index."""
        if not self.is_direct or not any(self.are_whole):
            return arrival
        return tuple(
            int(x) if is_whole and x % 1 == 0 and abs(x) < 2**53 else x
            for x, is_whole in zip(arrival, self.are_whole)
        )

    def _advance(
        self, rule: Rule | None, t: int, words: list[int], state: list[Any], arrival: Values, choice: Any
    ) -> list[Any]:
        """The option, whether that ends the episode, whether the rule covers it, the words and the state.

        `choice` is any uniform number for the rule or, without a rule, a list of the action's places.
        """
        given = [
            t,
            choice or 0.0,
            *words,
            *state,
            *(arrival if self.is_direct else flattened(tuple(arrival))),
        ]
        key = rule is self.rule, rule is None, *[type(x[0] if type(x) is list else x) for x in given]
        if key not in self.traced:
            dynamics = self.task.dynamics

            def advance(t: Lanes, choice: Any, words: Values, state: Values, arrival: Values) -> Values:
                draw, at = Draw(words), (t, dynamics.as_state(state), dynamics.as_arrival(arrival))
                if rule:
                    taken, is_covered = dynamics.obeying(rule).choose(*at, choice), rule.covers(*at)
                else:
                    taken = tuple(choice) if dynamics.choices.turns else choice[0]
                    is_covered = dynamics.choices.permits(*at, taken)
                with only_if(is_covered):
                    after, _, done, _ = dynamics.act(*at, taken, draw)
                return (
                    ops.array(taken) if dynamics.choices.turns else ops.floor(taken),
                    done,
                    is_covered,
                    draw.words,
                    after,
                )

            examples = (
                t,
                0.0 if rule else ops.Array(np.array(choice)),
                tuple(words),
                unflattened(self.form, state),
                tuple(arrival),
            )
            self.traced[key] = OnPython(advance, *examples)
        return self.traced[key](given)


def warn_of_a_guess(missing: list[str]) -> bool:
    advice = f"report {' and '.join(missing)}" if missing else "name its draws with `draw.outcome`"
    log.warning(
        "Warning: what came of the last decision is not known, so the policy goes on from a "
        f"simulated outcome. To prevent that, {advice}, or assign the true state."
    )
    return True


def least_accepted(task: Task, accepts: Callable[[float], bool], offered: float) -> float:
    """Walks from the value offered until the decision turns, and then narrows down where."""
    least = 0.0 if task.inputs.input_names[priced_input(task)] in task.inputs.non_negative else -math.inf
    near, is_accepted, scale = offered, accepts(offered), abs(offered) or task.reward_scale
    for stride in _STRIDES:
        far = max(offered + (-scale if is_accepted else scale) * stride, least)
        if accepts(far) != is_accepted:
            low, high = sorted((near, far))
            while low < (middle := (low + high) / 2) < high:
                low, high = (low, middle) if accepts(middle) else (middle, high)
            return high
        near = far
    return least if is_accepted else math.inf


def priced_input(task: Task) -> int:
    """The place of the input that a price is for."""
    names = task.inputs.input_names
    is_amount = len(names) == 1 and task.inputs.has_prices
    if task.options > 1 or not ("value" in names or is_amount):
        raise UserError(
            f"{task.name} has no prices: those are for accept/reject problems whose arrivals make an offer, "
            "as their only input or as one named value"
        )
    return names.index("value") if "value" in names else 0


def _first_words(seed: int) -> list[int]:
    return list(starting_words(Key(seed & MAX_SEED, Purpose.SCORING), 0, 0, 0))
