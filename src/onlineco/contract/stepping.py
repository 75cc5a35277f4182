"""Episodes on NumPy, a step at a time: for real arrivals, for Gymnasium, and to look inside."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from onlineco.compiler.interpreter import OnNumPy
from onlineco.contract.draws import Draw
from onlineco.contract.dynamics import Dynamics, Transition, variables_of
from onlineco.contract.problem import Problem
from onlineco.contract.results import Chances
from onlineco.core.rules import Deterministic, Rule, Values, flags
from onlineco.ops import Lanes


class Seen(NamedTuple):
    variables: tuple[Values, ...]  # for each option
    eligible: Values
    forced: Lanes


class Moment(NamedTuple):
    t: int
    alive: np.ndarray
    state: Values  # before the step
    step: Transition


class Stepper:
    """Each attribute is the method of `Dynamics` with that name, for arrays. `words` replaces `draw`."""

    def __init__(self, problem: Problem, rule: Rule | None = None) -> None:
        self.problem, self.dynamics, self.rule = problem, Dynamics(problem), rule
        self.start, self.arrive, self.see = OnNumPy(self._start), OnNumPy(self._arrive), OnNumPy(self._see)
        self.advance = OnNumPy(self._advance)
        self.chances: Chances = OnNumPy(self._chances)

    def play(self, words: Values, arrivals: Values | None = None) -> Iterator[Moment]:
        """Whole episodes, on fresh arrivals or on the given ones, of which each entry is [episodes, n]."""
        words, state = self.start(words)
        alive = np.ones(len(words[0]), dtype=bool)
        for t in range(self.problem.n):
            step = self.advance(t, words, state, *([tuple(x[:, t] for x in arrivals)] if arrivals else []))
            yield Moment(t, alive, state, step)
            words, state, alive = step.words, step.state, alive & ~step.done
            if not alive.any():
                return

    def totals(self, words: Values, arrivals: Values | None = None) -> np.ndarray:
        return np.sum([np.where(x.alive, x.step.reward, 0) for x in self.play(words, arrivals)], axis=0)

    def _start(self, words: Values) -> tuple[Values, Values]:
        draw = Draw(words)
        state = self.dynamics.start(draw)
        return draw.words, state

    def _arrive(self, t: Lanes, words: Values, state: Values) -> tuple[Values, Values]:
        draw = Draw(words)
        arrival = self.dynamics.arrive(t, state, draw)
        return draw.words, arrival

    def _see(self, t: Lanes, state: Values, arrival: Values) -> Seen:
        problem, at = self.problem, (t, state, arrival)
        variables = variables_of(problem.observe(*at), problem.options)
        (forced,) = flags(problem.must_accept(*at))
        return Seen(variables if problem.options > 1 else (variables,), flags(problem.eligible(*at)), forced)

    def _advance(
        self, t: Lanes, words: Values, state: Values, arrival: Values | None = None, taken: Any = ()
    ) -> Transition:
        """Without a rule, `taken` says what to do."""
        rule = self.rule or Deterministic(lambda *_: taken)
        return self.dynamics.advance(t, words, self.dynamics.as_state(state), rule, arrival)

    def _chances(self, t: Lanes, state: Values, arrival: Values) -> Values:
        assert self.rule
        dynamics = self.dynamics
        return dynamics.obeying(self.rule).chances(t, dynamics.as_state(state), dynamics.as_arrival(arrival))
