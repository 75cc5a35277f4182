"""The policy that `solve` finds: a table of best actions, in place of features.

A row holds a state's and an arrival's numbers, a step, and the action to take from that step on. The rows
are sorted by their first number, then by their second, and so on. θ is the rows end to end.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from onlineco import ops
from onlineco.compiler.interpreter import arguments_like, leaves, shaped_like
from onlineco.compiler.recorder import Recorder, stored
from onlineco.contract.draws import Draw
from onlineco.contract.dynamics import parts_of
from onlineco.contract.task import Task
from onlineco.core.options import Choices
from onlineco.core.rng import MASK
from onlineco.core.rules import DECLINE, Rule, Values, certainty
from onlineco.ops import Lanes
from onlineco.ops.arrays import tracer, unless_none
from onlineco.policies.basis import Basis

_MIXER = 0x5851F42D4C957F2D


class Sighted(Protocol):
    """Puts 0 in place of what the table leaves out."""

    def state(self, state: Values) -> Values: ...

    def arrival(self, arrival: Values) -> Values: ...


@dataclass(frozen=True)
class ExactTable(Basis):
    rows: int
    width: int  # of a state with its arrival
    choices: Choices
    sight: Sighted

    allows_fast_math = False  # a rounded state would not be found

    @property
    def size(self) -> int:
        return self.rows * (self.width + 2)

    def policy(self, theta: np.ndarray, otherwise: Rule | None = None) -> Rule:
        return _LookingUp(theta.reshape(self.rows, -1), self.choices, self.sight, otherwise)


@dataclass(frozen=True, eq=False)
class _LookingUp(Rule):
    table: np.ndarray
    choices: Choices
    sight: Sighted
    otherwise: Rule | None  # for the states outside the table

    def chances(self, t: Lanes, state: Values, arrival: Values) -> Values:
        return certainty(self.choose(t, state, arrival, 0.0), self.choices.options)

    def choose(self, t: Lanes, state: Values, arrival: Values, uniform: Lanes) -> Lanes:
        row, is_found = self._search(t, state, arrival)
        action = ops.where(is_found, ops.floor(self._entry(row, self.table.shape[1] - 1)), DECLINE)
        if not (otherwise := self.otherwise):
            return action

        def answered(places: Values) -> Values:
            others = leaves((otherwise.choose(t, state, arrival, uniform),))
            return tuple(ops.where(is_found, *pair) for pair in zip(places, others))

        places = self.choices.turns.as_action(action) if self.choices.turns else (action,)
        return self.choices.action(unless_none(~is_found, answered, places))

    def covers(self, t: Lanes, state: Values, arrival: Values) -> Lanes:
        return bool(self.otherwise) or self._search(t, state, arrival)[1]

    def likeliest(self) -> Rule:
        return self

    def _search(self, t: Lanes, state: Values, arrival: Values) -> tuple[Lanes, Lanes]:
        """By bisection, the last row that does not lie beyond these numbers, and whether it has them."""
        numbers = [
            x
            for leaf in leaves((self.sight.state(state), self.sight.arrival(arrival)))
            for x in _spread(leaf)
        ]
        strides = 2 ** np.arange(len(self.table).bit_length())[::-1]

        def halve(k: Lanes, row: Lanes) -> Lanes:
            trial = ops.minimum(row + ops.lookup(strides, k), len(self.table) - 1)
            is_within = self._entry(trial, len(numbers)) <= t
            for column, x in reversed(list(enumerate(numbers))):
                entry = self._entry(trial, column)
                is_within = (entry < x) | ((entry == x) & is_within)
            return ops.where(is_within, trial, row)

        row, is_found = ops.fold(halve, 0, len(strides)), True
        for column, x in enumerate(numbers):
            is_found = is_found & (self._entry(row, column) == x)
        return row, is_found

    def _entry(self, row: Lanes, column: int) -> Lanes:
        return ops.lookup(self.table, row, column)


def _spread(leaf: Any) -> list[Lanes]:
    return list(leaf) if isinstance(leaf, ops.Array) else [leaf]


class Sight:
    """Each list has a flag for every entry, and an array is one entry.

    An entry of the state *matters* if a later reward, ending, arrival or choice can depend on it. An entry of
    the arrival is *known* if it is one of `inputs`, or if `observe` or what can be chosen depends on it.
    """

    def __init__(self, task: Task) -> None:
        self.dynamics = task.dynamics
        seen_state, seen_arrival = self._read_by(self._seen)
        self.has_inputs = bool(task.inputs.names)
        is_given = self.has_inputs and task.inputs.are_the_arrival
        self.known = [is_given or is_seen for is_seen in seen_arrival]
        self.matters = [False] * len(seen_state)
        while (more := self._read_by(self._consequences)[0]) != self.matters:
            self.matters = more
        self.width = self.dynamics.state_size + len(self.dynamics.arrival_kinds)
        self.exceeds_observe = any(x and not is_seen for x, is_seen in zip(self.matters, seen_state))

    def state(self, state: Values) -> Values:
        """With 0 for what does not matter."""
        return _blanked(state, self.matters)

    def arrival(self, arrival: Values) -> Values:
        return _blanked(arrival, self.known)

    def _choices(self, t: Lanes, state: Values, arrival: Values, option: Lanes) -> Values:
        menu = self.dynamics.choices.whole_menu(t, state, arrival)
        return menu.allowed(option), menu.is_forced

    def _seen(self, t: Lanes, draw: Draw, state: Values, arrival: Values, option: Lanes) -> Values:
        turns = self.dynamics.choices.turns
        partway: Any = turns.partway(arrival, option, turns.as_action(option)) if turns else arrival
        observed = parts_of(self.dynamics.methods.observe(t, state, partway)(option))
        return *observed, self._choices(t, state, arrival, option)

    def _consequences(self, t: Lanes, draw: Draw, state: Values, arrival: Values, option: Lanes) -> Values:
        choices, fresh = self._choices(t, state, arrival, option), self.dynamics.arrive(t, state, draw)
        later, reward, done, _ = self.dynamics.act(t, state, arrival, option, draw)
        fault = tracer.get().faults.first.value  # a 0 in the place of an entry could bring one about
        return choices, fresh, reward, done, fault, self.state(later), self.state(state)

    def _read_by(self, function: Callable[..., Values]) -> tuple[list[bool], list[bool]]:
        """A trace keeps only the arguments that its results need."""
        with Recorder(fast_math=False) as recorder:
            recorder.faults.has_doubts = False  # or a mere counter would matter, since it might overflow
            t, option, word = (recorder.argument(kind) for kind in ("int64", "int64", "int32"))
            state, arrival = arguments_like(recorder, (self.dynamics.state, self.dynamics.arrival))
            results = leaves(function(t, Draw((word,) * 4), state, arrival, option))
            kept = set(recorder.finish([recorder.cast(x) for x in results]).statements)
        return [stored(x).node in kept for x in leaves(state)], [
            stored(x).node in kept for x in leaves(arrival)
        ]


class Hashing:
    """A sight that gives 64 bits of a hash, in two halves. The room that a list leaves does not count."""

    width = 4

    def __init__(self, sight: Sight) -> None:
        self.sight = sight

    def state(self, state: Values) -> Values:
        return halves(hashed(self.sight.state(state)))

    def arrival(self, arrival: Values) -> Values:
        return halves(hashed(self.sight.arrival(arrival)))


def hashed(values: Any, so_far: Lanes = 0) -> Lanes:
    """To which a 0 adds nothing."""

    def added(number: int, entries: ops.Array, k: Lanes, total: Lanes) -> Lanes:
        whole = ops.floor(x := entries.inside(k))
        bits = whole + ops.floor((x - whole) * 2.0**52) * _MIXER
        return total + _mixed(_mixed(bits) * (_mixed(number * 2**20 + k) | 1))

    for number, leaf in enumerate(leaves(values), start=1):
        entries = leaf if isinstance(leaf, ops.Array) else ops.array([leaf])
        so_far = ops.fold(functools.partial(added, number, entries), so_far, len(entries))
    return tracer.get().cast(so_far)


def halves(hash: Lanes) -> Values:
    return hash >> 32, hash & MASK


def _mixed(bits: Lanes) -> Lanes:
    for _ in range(2):
        bits = (bits ^ (bits >> 32 & MASK)) * _MIXER
    return bits


def _blanked(values: Values, is_kept: Sequence[bool]) -> Any:
    def blank(entry: Any) -> Any:
        return ops.array([False] * len(entry)) if isinstance(entry, ops.Array) else False

    return shaped_like(values, (x if keep else blank(x) for x, keep in zip(leaves(values), is_kept)))
