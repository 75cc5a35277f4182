"""Plays one step of an episode, and checks what the problem's methods return.

Everything here runs on symbols, so a problem means the same on every engine and in `decide`.
"""

import itertools
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from onlineco import ops
from onlineco.compiler.interpreter import leaves, shaped_like
from onlineco.compiler.recorder import Recorder, stored
from onlineco.compiler.trace import COMPARISONS, Node, walk, without_dead_code
from onlineco.contract.draws import Draw
from onlineco.contract.feeds import Tape
from onlineco.contract.signatures import Methods, as_rule, reward_and_measures
from onlineco.core.errors import UserError, expect_tuple
from onlineco.core.options import Masked, Mixed, OfOption, listed_in
from onlineco.core.rules import Rule, Values
from onlineco.language.boundary import Shape
from onlineco.language.forms import Rank, leaves_in, with_capacity
from onlineco.language.packing import rank_of, widened
from onlineco.ops import Lanes
from onlineco.ops.arrays import tracer


class Outcome(NamedTuple):
    state: Values
    reward: Lanes
    done: Lanes
    measures: Values


class Transition(NamedTuple):
    words: Values  # the place in the random stream afterwards
    arrival: Values
    action: Lanes
    state: Values
    reward: Lanes
    done: Lanes
    measures: Values


class Dynamics:
    """`state`, `arrival` and `action` are examples of their form. A `tape` supplies the arrivals."""

    def __init__(self, methods: Methods, tape: Tape | None = None) -> None:
        self.methods, self.options, self._tape = methods, methods.choices.options, tape
        self.choices = methods.choices
        self._states, self._arrivals = Shape(self._settle), Shape(self._settle)
        self._settle()

    def _settle(self) -> None:
        """A state that starts at a plain 0 may become a real later. Step until its form no longer changes."""
        methods, states, arrivals = self.methods, self._states, self._arrivals
        with Recorder(fast_math=False) as self._recorder:
            self._t = self.action = t = self._recorder.argument("int64")
            words = (self._recorder.argument("int32"),) * 4
            states.admit(first := _symbols("start", methods.start(Draw(words)), t))
            while True:
                form, self.state = states.form, self.as_state(first)
                arrivals.admit(arrival := _symbols("arrive", methods.arrive(t, self.state, Draw(words)), t))
                self.arrival = _ranked(arrivals, arrival)
                states.admit(self._stepped(t, self.state, self.arrival, t, draw := Draw(words)).state)
                if states.form == form:
                    break
            self.step_draws = any(x is not word for x, word in zip(draw.words, words))
            self.outcomes = {name: t.apply("cast", x).kind for name, x in draw.outcomes.items()}

    @cached_property
    def is_forced(self) -> bool:
        """Whether declining is ever barred."""
        return self.probe(lambda *at: lambda option: self.methods.choices.must_accept(*at)) is not False

    @property
    def capacities(self) -> tuple[int, int]:
        """Of the lists whose length varies. They grow when a lane needs that."""
        return self._states.capacity, self._arrivals.capacity

    @cached_property
    def has_varying_lists(self) -> bool:
        return any(x.form != with_capacity(x.form, lambda column: 0) for x in (self._states, self._arrivals))

    def probe(self, method: Callable[[Lanes, Values, Values], OfOption]) -> Any:
        """What it returns for one option, to see its shape and its kinds."""
        with self._recorder:
            return method(self._t, self.state, self.arrival)(self._t)

    def tests_the_option(self) -> bool:
        """Whether `step` compares it with anything."""
        with self._recorder as recorder:
            option, first = recorder.argument("int64"), len(recorder.block)
            draw = Draw((recorder.argument("int32"),) * 4)
            outcome = self._stepped(self._t, self.state, self.arrival, option, draw)
            results = {stored(recorder.cast(x)).node for x in leaves(outcome)}
        used = walk(without_dead_code(recorder.block[first:], results))
        nodes = (x for x in used if isinstance(x, Node) and x.operation in COMPARISONS)
        return any(option.node in node.operands for node in nodes)

    def names(self, observe: Callable[[Lanes, Values, Values], OfOption]) -> list[str]:
        with self._recorder:
            return names_of(self.probe(observe))

    @property
    def arrival_kinds(self) -> list[str]:
        """Of each number in an arrival, with its arrays spread out."""
        return [stored(x).kind for x in leaves(self.arrival) for _ in range(stored(x).size or 1)]

    @property
    def state_size(self) -> int:
        return sum(stored(x).size or 1 for x in leaves(self.state))

    def start(self, draw: Draw) -> Values:
        if self._tape:
            self._tape.choose(draw)
        return self.as_state(_symbols("start", self.methods.start(draw), draw.words[0]))

    def arrive(self, t: Lanes, state: Values, draw: Draw) -> Values:
        if self._tape:
            return self.as_arrival(_symbols("the table", self._tape.arrival(t, draw), t))
        return _ranked(self._arrivals, _symbols("arrive", self.methods.arrive(t, state, draw), t))

    def act(self, t: Lanes, state: Values, arrival: Values, action: Lanes, draw: Draw) -> Outcome:
        after, reward, done, measures = self._stepped(t, state, arrival, action, draw)
        done = done | self._tape.ends(t, draw) if self._tape else done
        return Outcome(self.as_state(after), reward, done, measures)

    def _stepped(self, t: Lanes, state: Values, arrival: Values, action: Lanes, draw: Draw) -> Outcome:
        places = [ops.floor(t.apply("cast", x)) for x in leaves((listed_in(action),))]
        taken = places if isinstance(listed_in(action), tuple) else places[0]
        if amounts := self.choices.amounts:  # where only the form matters, any will do that vary
            taken = Mixed(taken, action.amounts if isinstance(action, Mixed) else amounts.at(lambda entry: t))
        found = self.methods.step(state, arrival, taken, t, draw)
        after, earned, done = expect_tuple("step", found, 3, "state, reward and done")
        reward, measures = reward_and_measures(earned)
        self.measure_names = tuple(measures)
        if self.methods.long_run and done is not False:
            raise UserError("with long_run, there is no end: step's third result, done, must be False")
        reward, done = _symbols("step", (reward, done), t)
        if rank_of(done) == Rank.REAL:
            raise UserError("step's third result, done, must be a comparison's result, True or False")
        measured = tuple(map(ops.real, _symbols("step", tuple(measures.values()), t)))
        return Outcome(_symbols("step's state", after, t), ops.real(reward), ops.flag(done), measured)

    def may_take(self, t: Lanes, state: Values, arrival: Values, action: Lanes) -> Lanes:
        """Whether a policy could, and so whether `step` must work for it."""
        if self.choices.turns or self.choices.amounts:  # only a policy's own actions are tried
            return True
        menu = self.choices.menu(t, state, arrival)
        return ops.where(
            action < 0, ~ops.flag(menu.is_forced), ops.flag(menu.allowed(ops.maximum(action, 0)))
        )

    def advance(
        self,
        t: Lanes,
        words: Values,
        state: Values,
        rule: Rule,
        arrival: Values | None = None,
        look: Callable[[Values, Lanes], None] | None = None,
    ) -> Transition:
        """One step under `rule`, on a fresh arrival unless one is given.

        `look` sees the arrival and the action before that is carried out, since an array that is read
        afterwards would have to be copied.
        """
        draw = Draw(words)
        arrival = self.arrive(t, state, draw) if arrival is None else self.as_arrival(arrival)
        action = self.obeying(rule).choose(t, state, arrival, draw.stream())
        if look:
            look(arrival, action)
        outcome = self.act(t, state, arrival, action, draw)
        return Transition(draw.words, arrival, action, *outcome)

    def obeying(self, rule: Rule) -> Rule:
        """`rule`, but never declining where the problem forbids that, nor taking a value that is barred."""
        adapted = as_rule(rule, self.choices)
        if self.is_forced and not (
            rule.is_constrained or (self.choices.listing and isinstance(rule, Masked))
        ):
            return Masked(adapted, self.choices, bars=bool(self.choices.listing))
        return adapted

    def deployed(self, rule: Rule, sampled: bool = False) -> Rule:
        """`rule` as `decide` plays it: on its likeliest action, and declining what can do no good."""
        played = as_rule(rule if sampled else rule.likeliest(), self.choices)
        return played if rule.is_constrained else Masked(played, self.choices)

    def as_state(self, values: Any) -> Values:
        return _ranked(self._states, values)

    def as_arrival(self, values: Any) -> Values:
        """Real inputs, with the names, the arrays and the flags of those that `arrive` gives."""
        given = iter(leaves(values))

        def entry(example: Any) -> Any:
            x = next(given)
            if isinstance(example, ops.Array) and not isinstance(x, ops.Array):
                x = ops.array([x, *itertools.islice(given, len(example) - 1)])
            return x != 0 if rank_of(example) == Rank.FLAG else widened(x, rank_of(example))

        return shaped_like(self.arrival, map(entry, leaves(self.arrival)))


def _symbols(name: str, values: Any, other: Lanes) -> Any:
    """What the method `name` gave, as symbols like `other`. A list or a NumPy array becomes an array."""
    values = expect_tuple(name, values)
    entries = (ops.array(x) if isinstance(x, list | np.ndarray) else x for x in leaves(values))
    return shaped_like(values, (other.apply("cast", x) for x in entries))


def _ranked(shape: Shape, values: Any) -> Any:
    """In that form, with each number of at least its kind."""
    found = shape.conformed(values)
    return shaped_like(
        found,
        (widened(tracer.get().cast(x), rank) for x, (rank, _) in zip(leaves(found), leaves_in(shape.form))),
    )


def parts_of(observed: Any) -> list[Any]:
    """What `observe` or `tailored_features` gave for one option, as a list of numbers and arrays."""
    return list(named_parts(observed).values())


def variables_of(observed: Any) -> Values:
    """The same, with each array's entries spread out."""
    return spread_out(parts_of(observed))


def spread_out(parts: Iterable[Any]) -> Values:
    return tuple(x for part in parts for x in (part if isinstance(part, ops.Array) else [part]))


def named_parts(observed: Any) -> dict[str, Any]:
    """`parts_of` by name. Those without one are x1, x2, and so on."""
    if observed is None or isinstance(observed, str):
        raise UserError(f"observe must return its variables, not {observed!r}")
    entries = observed if isinstance(observed, tuple | list | Mapping) else [observed]
    found: dict[str, Any] = {}
    for k, (name, part) in enumerate(_by_name(entries), start=1):
        found |= _unnested(f"x{k}" if name is None else name, part)
    if not found:
        raise UserError("observe must return at least one variable")
    return found


def _by_name(entries: Any) -> list[tuple[Any, Any]]:
    if isinstance(entries, Mapping):
        return [(str(name), x) for name, x in entries.items()]
    return list(zip(getattr(entries, "_fields", [None] * len(entries)), entries))


def _unnested(name: str, part: Any) -> dict[str, Any]:
    if not isinstance(part, tuple | list | Mapping):
        return {name: part}
    if (
        isinstance(part, list)
        and part
        and not any(isinstance(x, tuple | list | Mapping | ops.Array) for x in part)
    ):
        return {name: ops.array(part)}
    found: dict[str, Any] = {}
    for k, (own, entry) in enumerate(_by_name(part)):
        own = f"[{k}]" if own is None else own
        found |= _unnested(name + own if own.startswith("[") else f"{name}.{own}", entry)
    return found


def names_of(observed: Any) -> list[str]:
    """Of `variables_of`."""
    found = []
    for name, part in named_parts(observed).items():
        found += [f"{name}[{k}]" for k in range(len(part))] if isinstance(part, ops.Array) else [name]
    is_named = isinstance(observed, Mapping) or hasattr(observed, "_fields")
    return found if is_named else [f"x{k + 1}" for k in range(len(found))]
