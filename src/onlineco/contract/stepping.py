"""Episodes on NumPy, a step at a time: for real arrivals, for Gymnasium, and to look inside."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from onlineco import ops
from onlineco.compiler.interpreter import OnNumPy
from onlineco.contract.draws import Draw
from onlineco.contract.dynamics import Dynamics, Transition
from onlineco.contract.problem import Problem
from onlineco.core.options import by_option
from onlineco.core.rules import Deterministic, Rule, Values
from onlineco.models.logits import variables_of
from onlineco.ops import Lanes


class Seen(NamedTuple):
    variables: tuple[ops.Array, ...]  # each with an entry for every option
    eligible: ops.Array
    forced: Lanes


class Moment(NamedTuple):
    t: int
    alive: np.ndarray
    state: Values  # before the step
    step: Transition


class Stepper:
    """Each attribute is the method of `Dynamics` with that name, for arrays. `words` replaces `draw`."""

    def __init__(self, problem: Problem, rule: Rule | None = None) -> None:
        problem = (rule and rule.stand_in) or problem
        self.problem, self.dynamics, self.rule = problem, Dynamics(problem), rule
        self.start, self.arrive, self.see = OnNumPy(self.begin), OnNumPy(self._arrive), OnNumPy(self._see)
        self.advance = OnNumPy(self._advance)
        self.chances = OnNumPy(self._chances)

    def play(self, words: Values) -> Iterator[Moment]:
        words, state = self.start(words)
        alive = np.ones(len(words[0]), dtype=bool)
        for t in range(self.problem.n):
            step = self.advance(t, words, state)
            yield Moment(t, alive, state, step)
            words, state, alive = step.words, step.state, alive & ~step.done
            if not alive.any():
                return

    def begin(self, words: Values) -> tuple[Values, Values]:
        draw = Draw(words)
        state = self.dynamics.start(draw)
        return draw.words, state

    def _arrive(self, t: Lanes, words: Values, state: Values) -> tuple[Values, Values]:
        draw = Draw(words)
        arrival = self.dynamics.arrive(t, state, draw)
        return draw.words, arrival

    def _see(self, t: Lanes, state: Values, arrival: Values) -> Seen:
        problem, at = self.problem, (t, state, arrival)
        observed, allowed = (
            by_option(each, problem.options, *at) for each in (problem.observe, problem.eligible)
        )

        def one(option: Lanes, arrays: Values) -> Values:
            entries = ops.flag(allowed(option)), *variables_of(observed(option))
            return tuple(array.set_inside(option, x) for array, x in zip(arrays, entries))

        empty = ops.array([False] * problem.options)
        eligible, *variables = ops.fold(one, (empty,) * (1 + len(variables_of(observed(0)))), problem.options)
        return Seen(tuple(variables), eligible, ops.flag(problem.must_accept(*at)))

    def _advance(
        self, t: Lanes, words: Values, state: Values, arrival: Values | None = None, option: Lanes = -1
    ) -> Transition:
        """Without a rule, `option` says what to do."""
        rule = self.rule or Deterministic(
            lambda *_: option if self.problem.options > 1 else option == 0, self.problem.options
        )
        return self.dynamics.advance(t, words, self.dynamics.as_state(state), rule, arrival)

    def _chances(self, t: Lanes, state: Values, arrival: Values) -> Values:
        assert self.rule
        dynamics = self.dynamics
        return dynamics.obeying(self.rule).chances(t, dynamics.as_state(state), dynamics.as_arrival(arrival))
