"""The one way into a problem's methods: it checks what they return, and plays one step of an episode.

Everything here runs on symbols, so a problem means the same on every engine and in `decide`.
"""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from onlineco import ops
from onlineco.compiler.interpreter import leaves, shaped_like
from onlineco.compiler.recorder import Recorder, stored
from onlineco.contract.draws import Draw
from onlineco.core.errors import UserError
from onlineco.core.options import Choices, by_option
from onlineco.core.rules import Observer, Rule, Values, as_flags, as_index, first_best
from onlineco.models.logits import names_of
from onlineco.ops import Lanes

if TYPE_CHECKING:
    from onlineco.contract.feeds import Tape
    from onlineco.contract.problem import Problem


class Transition(NamedTuple):
    words: Values  # the place in the random stream afterwards
    arrival: Values
    option: Lanes  # that was taken, or −1
    state: Values
    reward: Lanes
    done: Lanes


class Dynamics:
    """`state` and `arrival` are examples, with the right names and kinds."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self._parameters = problem, list(inspect.signature(problem.step).parameters)
        self._tape: Tape | None = None  # the examples come from the problem's own `arrive`
        # A state that starts at a plain 0 may become a real later. Step until every entry has settled.
        with Recorder(fast_math=False) as self._recorder:
            self._t, words = self._recorder.argument(0, "int64"), (self._recorder.argument(1, "int32"),) * 4
            self._ranks = [-1]
            state = self.state = _symbols("start", problem.start(Draw(words)), self._t)
            while self._ranks != (ranks := [_rank(x) for x in leaves(state)]):
                self._ranks, self.state = ranks, state
                self.arrival = self.arrive(self._t, state, Draw(words))
                state = self.act(self._t, state, self.arrival, self._t, Draw(words))[0]
        self._tape = problem._tape
        self.is_forced = self.probe(problem.must_accept) is not False

    def probe(self, method: Observer) -> Any:
        """What a method of (t, state, arrival) returns, for its shape and its kinds."""
        with self._recorder:
            return method(self._t, self.state, self.arrival)

    def probe_option(self, method: Observer) -> Any:
        """The same, for one option."""
        return self.probe(lambda *at: by_option(method, self.problem.options, *at)(self._t))

    def observed_names(self, method: Observer) -> list[str]:
        with self._recorder:
            return names_of(self.probe_option(method))

    @property
    def arrival_kinds(self) -> list[str]:
        """Of each number in an arrival, with its arrays spread out."""
        return [stored(x).kind for x in leaves(self.arrival) for _ in range(stored(x).size or 1)]

    @property
    def state_size(self) -> int:
        return sum(stored(x).size or 1 for x in leaves(self.state))

    def flag_inputs(self) -> list[str]:
        """The names of those inputs that are yes or no."""
        is_direct = self.problem.perceive.__qualname__ == "Problem.perceive"
        return [
            name
            for name, kind in zip(self.problem.input_names, self.arrival_kinds)
            if is_direct and kind == "bool"
        ]

    def start(self, draw: Draw) -> Values:
        if self._tape:
            self._tape.choose(draw)
        return self.as_state(_symbols("start", self.problem.start(draw), draw.words[0]))

    def arrive(self, t: Lanes, state: Values, draw: Draw) -> Values:
        if self._tape:
            return self.as_arrival(_symbols("the table", self._tape.arrival(t, draw), t))
        return _symbols("arrive", self.problem.arrive(t, state, draw), t)

    def act(
        self, t: Lanes, state: Values, arrival: Values, action: Any, draw: Draw
    ) -> tuple[Values, Lanes, Lanes]:
        options = self.problem.options
        action = (
            _symbols("a rule", expect_tuple("a rule", action, options, "one per option"), t)
            if isinstance(action, tuple)
            else ops.floor(t.apply("cast", action))
        )
        given = {"t": t, "draw": draw, "option": as_index(action)}
        extras = {
            name: given[name]
            for name in self._parameters[2:]
            if name in given and (name == "option" or name != self._parameters[2])
        }
        if "option" in extras:  # flags for thousands of options would take long to trace
            accept = () if self._parameters[2] == "option" else (None,)
        else:
            accept = (as_flags(action, options),) if options > 1 else as_flags(action, 1)
        after, *rest = expect_tuple(
            "step", self.problem.step(state, arrival, *accept, **extras), 3, "state, reward and done"
        )
        reward, done = _symbols("step", rest, t)
        if _rank(done) == 2:
            raise UserError("step's third result, done, must be a comparison's result, True or False")
        after = _symbols("step's state", expect_tuple("step's state", after, len(state), "as `start` has"), t)
        if self._tape:
            done = ops.flag(done) | self._tape.ends(t, draw)
        return self.as_state(after), ops.real(reward), ops.flag(done)

    def advance(
        self,
        t: Lanes,
        words: Values,
        state: Values,
        rule: Rule,
        arrival: Values | None = None,
        look: Callable[..., None] | None = None,
    ) -> Transition:
        """One step under `rule`, on a fresh arrival unless one is given.

        `look` sees it and the action before that is carried out, since an array that is read afterwards
        would have to be copied.
        """
        draw = Draw(words)
        arrival = self.arrive(t, state, draw) if arrival is None else self.as_arrival(arrival)
        action = self.obeying(rule).choose(t, state, arrival, draw.stream())
        if look:
            look((t, state, arrival), action)
        result = self.act(t, state, arrival, action, draw)
        return Transition(draw.words, arrival, as_index(action), *result)

    def obeying(self, rule: Rule) -> Rule:
        return _Forced(self.problem, rule) if self.is_forced and not rule.is_constrained else rule

    def as_state(self, values: Any) -> Values:
        found = list(leaves(ops.array(values) if isinstance(self.state, ops.Array) else values))
        if [stored(x).size for x in found] != [stored(x).size for x in leaves(self.state)]:
            raise UserError("a state must keep the form that `start` gave it, and each array its length")
        return shaped_like(self.state, (_widened(x, rank) for x, rank in zip(found, self._ranks)))

    def as_arrival(self, values: Any) -> Values:
        """Real inputs, with the names, the arrays and the flags of those that `arrive` gives."""
        given, examples = iter(leaves(values)), list(leaves(self.arrival))

        def entry(example: Any) -> Any:
            x = next(given)
            if isinstance(example, ops.Array) and not isinstance(x, ops.Array):
                x = ops.array([x, *itertools.islice(given, len(example) - 1)])
            return _widened(x, _rank(example)) if _rank(example) else x != 0

        return shaped_like(self.arrival, map(entry, examples))


@dataclass(frozen=True)
class _Forced(Rule):
    """`rule`, given that it does not decline. If it would for certain, the first eligible option."""

    problem: Problem
    rule: Rule

    is_constrained = True

    def chances(self, t: Lanes, state: Values, arrival: Values) -> Values:
        forced = ops.flag(self.problem.must_accept(t, state, arrival))
        decline, *chances = self.rule.chances(t, state, arrival)
        allowed = by_option(self.problem.eligible, len(chances), t, state, arrival)
        total, first = sum(chances), first_best([1.0 * ops.flag(allowed(k)) for k in range(len(chances))])
        given = (
            ops.where(total > 0, chance / ops.maximum(total, 1e-30), x) for chance, x in zip(chances, first)
        )
        return ops.where(forced, 0.0, decline), *(ops.where(forced, x, y) for x, y in zip(given, chances))

    def choose(self, t: Lanes, state: Values, arrival: Values, uniform: Lanes) -> Any:
        action, problem = self.rule.choose(t, state, arrival, uniform), self.problem
        forced = ops.flag(problem.must_accept(t, state, arrival))
        if problem.options == 1:
            return (as_flags(action, 1)[0] | forced,)
        # With several options, only a rule that draws nothing can decline: a softmax heeds this by itself.
        missed, menu = forced & (as_index(action) < 0), choices_of(problem).menu(t, state, arrival)
        return ops.where(
            missed, menu._replace(count=missed * menu.count).best(lambda option: 1.0), as_index(action)
        )


def choices_of(problem: Problem) -> Choices:
    return Choices(problem.options, problem.eligible, problem.must_accept, problem.candidates)


def expect_tuple(name: str, value: Any, length: int | None = None, why: str = "") -> Any:
    if not isinstance(value, tuple | list | ops.Array):
        raise UserError(f"{name} must give a tuple; write (x,) for a single value")
    if length is not None and len(value) != length:
        raise UserError(f"{name} must give {length} values ({why}), not {len(value)}")
    return tuple(value) if isinstance(value, list) else value


def _symbols(name: str, values: Any, other: Lanes) -> Any:
    """Within a tuple, a list or a NumPy array becomes an array."""
    values = expect_tuple(name, values)
    entries = (ops.array(x) if isinstance(x, list | np.ndarray) else x for x in leaves(values))
    return shaped_like(values, (other.apply("cast", x) for x in entries))


def _rank(value: Any) -> int:
    """Among flags, whole numbers and reals."""
    kind = stored(value).kind
    return 0 if kind == "bool" else 1 if kind.startswith("int") else 2


def _widened(value: Any, rank: int) -> Any:
    return value if _rank(value) >= rank else ops.floor(value) if rank == 1 else ops.real(value)
