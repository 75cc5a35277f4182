"""Episodes on NumPy, a step at a time: for Gymnasium, for pictures, and to look inside."""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from onlineco import ops
from onlineco.compiler.interpreter import OnNumPy
from onlineco.contract.draws import Draw
from onlineco.contract.dynamics import Transition, variables_of
from onlineco.contract.task import Task
from onlineco.core.rules import DECLINE, Deterministic, Rule, Values
from onlineco.ops import Lanes
from onlineco.ops.arrays import only_if


class Seen(NamedTuple):
    variables: tuple[ops.Array, ...]  # each with an entry for every option, or just one if those are listed
    eligible: ops.Array
    forced: Lanes


class Moment(NamedTuple):
    t: int
    alive: np.ndarray
    state: Values  # before the step
    step: Transition


class Stepper:
    """The methods of `Dynamics` for arrays. In place of a draw they take its `words`, and give them back.

    Only episodes that are `alive` can go wrong.
    """

    def __init__(self, task: Task, rule: Rule | None = None) -> None:
        self.task, self.dynamics, self.rule = task, task.dynamics, rule
        on_numpy = functools.partial(OnNumPy, version=lambda: self.dynamics.capacities)
        self.start, self.arrive, self.see = map(on_numpy, (self.begin, self._arrive, self._see))
        self.advance, self.chances = on_numpy(self._advance), on_numpy(self._chances)
        self.with_room = on_numpy(self.dynamics.as_state)  # for a state from before a list grew

    def play(self, words: Values) -> Iterator[Moment]:
        words, state = self.start(words)
        alive = np.ones(len(words[0]), dtype=bool)
        for t in range(self.task.n):
            step = self.advance(alive, t, words, state)
            yield Moment(t, alive, state, step)
            words, state, alive = step.words, step.state, alive & ~step.done
            if not alive.any():
                return

    def seen_at(self, moment: Moment) -> Seen:
        """With an entry for each episode, even where the state and the arrival are the same in all."""
        return self.see(moment.alive, np.full(len(moment.alive), moment.t), moment.state, moment.step.arrival)

    def begin(self, words: Values) -> tuple[Values, Values]:
        draw = Draw(words)
        state = self.dynamics.start(draw)
        return draw.words, state

    def _arrive(self, alive: Lanes, t: Lanes, words: Values, state: Values) -> tuple[Values, Values]:
        draw = Draw(words)
        with only_if(alive):
            arrival = self.dynamics.arrive(t, self.dynamics.as_state(state), draw)
        return draw.words, arrival

    def _see(self, alive: Lanes, t: Lanes, state: Values, arrival: Values) -> Seen:
        with only_if(alive):
            return self._seen(t, state, arrival)

    def _seen(self, t: Lanes, state: Values, arrival: Values) -> Seen:
        methods = self.dynamics.methods
        observed, menu = methods.observe(t, state, arrival), methods.choices.menu(t, state, arrival)
        if methods.choices.listing:
            variables = (ops.array([x]) for x in variables_of(methods.overview(t, state, arrival)))
            return Seen(tuple(variables), ops.tabulate(menu.options, menu.allowed) != 0, True)

        def enter(option: Lanes, arrays: Values) -> Values:
            entries = ops.flag(menu.allowed(option)), *variables_of(observed(option))
            return tuple(array.set_inside(option, x) for array, x in zip(arrays, entries))

        empty = ops.array([False] * menu.options)
        count = len(variables_of(observed(0)))
        eligible, *variables = ops.fold(enter, (empty,) * (1 + count), menu.options)
        return Seen(tuple(variables), eligible, ops.flag(menu.is_forced))

    def _advance(
        self,
        alive: Lanes,
        t: Lanes,
        words: Values,
        state: Values,
        arrival: Values | None = None,
        action: Lanes = DECLINE,
    ) -> Transition:
        """Without a rule, `action` says what to do."""
        rule = self.rule or Deterministic(lambda t, state, arrival: action, self.task.options)
        with only_if(alive):
            return self.dynamics.advance(t, words, self.dynamics.as_state(state), rule, arrival)

    def _chances(self, t: Lanes, state: Values, arrival: Values) -> Values:
        assert self.rule
        dynamics = self.dynamics
        return dynamics.obeying(self.rule).chances(t, dynamics.as_state(state), dynamics.as_arrival(arrival))
