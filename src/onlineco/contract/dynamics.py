"""The one way into a problem's methods: it checks what they return, and plays one step of an episode.

Everything here runs on symbols, so a problem means the same on every engine and in `decide`.
"""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from onlineco import ops
from onlineco.compiler.recorder import Recorder
from onlineco.contract.draws import Draw
from onlineco.core.errors import UserError
from onlineco.core.rules import Observer, Rule, Values, any_of, first_best, flags
from onlineco.ops import Lanes

if TYPE_CHECKING:
    from onlineco.contract.problem import Problem

_WIDEN = (lambda x: x, ops.floor, ops.real)  # to a flag, a whole number, a real


class Transition(NamedTuple):
    words: Values  # the place in the random stream afterwards
    arrival: Values
    taken: Values
    state: Values
    reward: Lanes
    done: Lanes


class Dynamics:
    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self._extras = {"t", "draw"} & set(list(inspect.signature(problem.step).parameters)[3:])

        # A state that starts at a plain 0 may become a real later. Step until every entry has settled.
        recorder = Recorder(fast_math=False)
        self._t, self._words = recorder.argument(0, "int64"), (recorder.argument(1, "int32"),) * 4
        self._ranks = [-1]
        # `state` and `arrival` are examples, with the right names and kinds.
        state = self.state = _symbols("start", problem.start(Draw(self._words)), self._t)
        while self._ranks != (ranks := [_rank(x) for x in state]):
            self._ranks, self.state = ranks, state
            self.arrival = self.arrive(self._t, state, Draw(self._words))
            taken = (self._t > 0,) * problem.options
            state = self.act(self._t, state, self.arrival, taken, Draw(self._words))[0]
        self.is_forced = self.probe(problem.must_accept) is not False

    def probe(self, method: Observer) -> Any:
        """What a method of (t, state, arrival) returns, for its shape and its kinds."""
        return method(self._t, self.state, self.arrival)

    def flag_inputs(self) -> list[str]:
        """The names of those inputs that are yes or no."""
        is_direct = self.problem.perceive.__qualname__ == "Problem.perceive"
        return [name for name, x in zip(self.problem.input_names, self.arrival) if is_direct and not _rank(x)]

    def start(self, draw: Draw) -> Values:
        return self.as_state(_symbols("start", self.problem.start(draw), draw.words[0]))

    def arrive(self, t: Lanes, state: Values, draw: Draw) -> Values:
        return _symbols("arrive", self.problem.arrive(t, state, draw), t)

    def act(
        self, t: Lanes, state: Values, arrival: Values, taken: Values, draw: Draw
    ) -> tuple[Values, Lanes, Lanes]:
        taken = _symbols("a rule", taken, t)
        extras = {name: value for name, value in (("t", t), ("draw", draw)) if name in self._extras}
        result = self.problem.step(state, arrival, taken if self.problem.options > 1 else taken[0], **extras)
        after, *rest = expect_tuple("step", result, 3, "state, reward and done")
        reward, done = _symbols("step", rest, t)
        if _rank(done) == 2:
            raise UserError("step's third result, done, must be a comparison's result, True or False")
        after = _symbols("step's state", expect_tuple("step's state", after, len(state), "as `start` has"), t)
        return self.as_state(after), ops.real(reward), ops.flag(done)

    def advance(
        self, t: Lanes, words: Values, state: Values, rule: Rule, arrival: Values | None = None
    ) -> Transition:
        """One step under `rule`, on a fresh arrival unless one is given."""
        draw = Draw(words)
        arrival = self.arrive(t, state, draw) if arrival is None else self.as_arrival(arrival)
        taken = self.obeying(rule).choose(t, state, arrival, draw.stream())
        result = self.act(t, state, arrival, taken, draw)
        return Transition(draw.words, arrival, taken, *result)

    def obeying(self, rule: Rule) -> Rule:
        return _Forced(self.problem, rule) if self.is_forced and not isinstance(rule, _Forced) else rule

    def as_state(self, values: Values) -> Values:
        widened = (_WIDEN[max(rank, _rank(x))](x) for rank, x in zip(self._ranks, values))
        return _like(self.state, widened)

    def as_arrival(self, values: Values) -> Values:
        """Real inputs, with the names and the flags of those that `arrive` gives."""
        pairs = zip(values, self.arrival, strict=True)
        return _like(
            self.arrival, (_WIDEN[max(_rank(x), _rank(y))](x) if _rank(y) else ops.flag(x) for x, y in pairs)
        )


@dataclass(frozen=True)
class _Forced(Rule):
    """`rule`, given that it does not decline. If it would for certain, the first eligible option."""

    problem: Problem
    rule: Rule

    def chances(self, t: Lanes, state: Values, arrival: Values) -> Values:
        forced = ops.flag(self.problem.must_accept(t, state, arrival))
        decline, *chances = self.rule.chances(t, state, arrival)
        total, first = (
            sum(chances),
            first_best([1.0 * ok for ok in flags(self.problem.eligible(t, state, arrival))]),
        )
        given = (
            ops.where(total > 0, chance / ops.maximum(total, 1e-30), x) for chance, x in zip(chances, first)
        )
        return ops.where(forced, 0.0, decline), *(ops.where(forced, x, y) for x, y in zip(given, chances))

    def choose(self, t: Lanes, state: Values, arrival: Values, uniform: Lanes) -> Values:
        taken, forced = (
            super().choose(t, state, arrival, uniform),
            self.problem.must_accept(t, state, arrival),
        )
        missed = ops.flag(forced) & ~any_of(taken)  # chances can add up to a little under 1
        likeliest = first_best(self.chances(t, state, arrival)[1:])
        return tuple(x | (missed & y) for x, y in zip(taken, likeliest))


def expect_tuple(name: str, value: Any, length: int | None = None, why: str = "") -> tuple[Any, ...]:
    if not isinstance(value, tuple | list):
        raise UserError(f"{name} must give a tuple; write (x,) for a single value")
    if length is not None and len(value) != length:
        raise UserError(f"{name} must give {length} values ({why}), not {len(value)}")
    return value if isinstance(value, tuple) else tuple(value)


def variables_of(observed: Any, options: int = 1) -> Values:
    """What `observe` or `tailored_features` gave, without its names."""
    if options > 1:
        each = tuple(map(variables_of, expect_tuple("observe", observed, options, "one per option")))
        if len(set(map(len, each))) > 1:
            raise UserError("observe must return as many variables for each option")
        return each
    if not (
        variables := tuple(observed.values())
        if isinstance(observed, Mapping)
        else expect_tuple("observe", observed)
    ):
        raise UserError("observe must return at least one variable")
    return variables


def names_of(values: Any) -> list[str]:
    names = values if isinstance(values, Mapping) else getattr(values, "_fields", None)
    return list(map(str, names or (f"x{k + 1}" for k in range(len(variables_of(values))))))


def _symbols(name: str, values: Any, other: Lanes) -> Values:
    return _like(values, (other.apply("cast", x) for x in expect_tuple(name, values)))


def _like(template: Any, values: Any) -> Values:
    return getattr(template, "_make", tuple)(values)


def _rank(symbol: Lanes) -> int:
    return 0 if symbol.kind == "bool" else 1 if symbol.kind.startswith("int") else 2
