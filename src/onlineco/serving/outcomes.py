"""Where `step` draws, a decision's outcome is only a guess until the caller reports it."""

import math
from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np

from onlineco.compiler.faults import Outgrown
from onlineco.compiler.interpreter import shaped_like
from onlineco.compiler.scalar import OnPython, unflattened
from onlineco.compiler.trace import Node, without_dead_code
from onlineco.contract.draws import Draw
from onlineco.contract.dynamics import Dynamics
from onlineco.core.errors import UserError
from onlineco.core.rules import Values
from onlineco.core.validation import Checked
from onlineco.ops import Lanes
from onlineco.serving.descriptions import plain
from onlineco.serving.forms import one_state


class Awaited(Checked):
    """The last step, as it can be played again. Its state and its arrival are flattened."""

    step: int
    state: list[Any]
    arrival: list[Any]
    option: int | list[int]
    random: list[int]
    reported: dict[str, Any]


def _places(last: Awaited) -> list[int]:
    return last.option if isinstance(last.option, list) else [last.option]


def checked_outcomes(kinds: Mapping[str, str], given: Mapping[str, Any]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, value in given.items():
        if name not in kinds:
            known = f"its outcomes are {', '.join(kinds)}" if kinds else "see `draw.outcome`"
            raise UserError(f"the problem's step has no outcome named {name}; {known}")
        if not (isinstance(value, Real | np.bool_) and math.isfinite(value)):
            raise UserError(f"{name} must be a finite number, not {value!r}")
        kind, number = kinds[name], float(value)
        if kind == "bool" and number not in (0, 1):
            raise UserError(f"{name} must be true or false, not {value!r}")
        if kind.startswith("int") and (number % 1 or abs(number) >= 2**53):
            raise UserError(f"{name} must be a whole number, not {value!r}")
        found[name] = bool(number) if kind == "bool" else int(number) if kind.startswith("int") else number
    return found


class Outcomes:
    def __init__(self, dynamics: Dynamics) -> None:
        self.dynamics = dynamics
        self.traced: dict[Any, OnPython] = {}

    def kept(self, values: list[Any]) -> list[Any]:
        """A flattened state, for `Awaited`. With lists whose length varies, that is its JSON alone."""
        return (
            [plain(shaped_like(self.dynamics.state, iter(values)))]
            if self.dynamics.has_varying_lists
            else values
        )

    def played(self, last: Awaited) -> list[Any]:
        """Whether the episode ends, and then the state."""
        return self._step(last)(self._arguments(last))

    def leads_to(self, last: Awaited, state: list[Any]) -> bool:
        try:
            return self.played(last)[1:] == state
        except Outgrown:
            raise
        except (LookupError, TypeError, ValueError, StopIteration):
            raise UserError("awaited is not a step of this problem; set it to null") from None

    def is_guessed(self, last: Awaited) -> bool:
        """Whether that still depends on the random numbers."""
        trace = self._step(last).trace
        results = set(trace.outputs[: len(trace.outputs) - bool(trace.faults)])
        read = (x for x in without_dead_code(trace.statements, results) if isinstance(x, Node))
        return any(x.operation == "argument" and x.detail[0] in range(len(last.random)) for x in read)

    def _step(self, last: Awaited) -> OnPython:
        names, dynamics = tuple(last.reported), self.dynamics
        key = (
            names,
            *[type(x[0] if type(x) is list else x) for x in self._arguments(last)],
            dynamics.capacities,
        )

        def step(
            words: Values, t: Lanes, option: Lanes, state: Values, arrival: Values, told: Values
        ) -> Values:
            draw = Draw(words)
            draw.reported = dict(zip(names, told))
            after, _, done, _ = dynamics.act(
                t,
                dynamics.as_state(state),
                dynamics.as_arrival(arrival),
                option if dynamics.choices.turns else option[0],
                draw,
            )
            return done, after

        if key not in self.traced:
            state = unflattened(dynamics.state, self._state(last))
            arrival = unflattened(tuple(last.arrival), last.arrival)
            told = tuple(last.reported.values())
            self.traced[key] = OnPython(
                step, tuple(last.random), last.step, tuple(_places(last)), state, arrival, told
            )
        return self.traced[key]

    def _state(self, last: Awaited) -> list[Any]:
        return (
            one_state(last.state[0], self.dynamics.state) if self.dynamics.has_varying_lists else last.state
        )

    def _arguments(self, last: Awaited) -> list[Any]:
        return [
            *last.random,
            last.step,
            *_places(last),
            *self._state(last),
            *last.arrival,
            *last.reported.values(),
        ]
