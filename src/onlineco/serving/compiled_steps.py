"""A ledger's steps for a problem that compiles: its trace, run as plain Python on a flattened state."""

import itertools
import logging
from collections.abc import Mapping
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from onlineco import ops
from onlineco.compiler.faults import Outgrown
from onlineco.compiler.interpreter import leaves, shaped_like
from onlineco.compiler.ranges import Range
from onlineco.compiler.recorder import stored
from onlineco.compiler.scalar import OnPython, flattened, unflattened
from onlineco.compiler.trace import Node, without_dead_code
from onlineco.contract.bounds import Bounds, bounds_at_work
from onlineco.contract.draws import Draw
from onlineco.contract.stepping import Stepper
from onlineco.contract.task import Task
from onlineco.core.errors import Checked, UserError, check_integer, validated
from onlineco.core.options import Mixed
from onlineco.core.rng import MASK, MAX_SEED, Key, Purpose, starting_words
from onlineco.core.rules import DECLINE, Rule, Values
from onlineco.language.flat import Flat, as_json, flat_from, in_python
from onlineco.ops import Lanes
from onlineco.ops.arrays import only_if
from onlineco.policies.descriptions import plain
from onlineco.serving.ledger import Position, Step

log = logging.getLogger(__name__)

_WORDS = 4
_GIVEN, _AGAIN = "given", "again"  # in the place of a rule: an option that must be allowed, and one that was


class _StoredStep(Checked):
    step: int
    state: list[Any]
    arrival: list[Any]
    option: int | list[Any]
    random: list[int]
    reported: dict[str, Any]


class CompiledSteps:
    def __init__(self, task: Task, learned: Rule, seed: int | None) -> None:
        self.task, self.dynamics = task, task.dynamics
        self.outcomes: Mapping[str, str] = task.dynamics.outcomes
        self.rule = self.dynamics.deployed(learned, seed is not None)
        self.likeliest = self.dynamics.deployed(learned)
        self.are_whole = [kind.startswith("int") for kind in self.dynamics.arrival_kinds]
        self.first_random, self.warned = _first_words(seed or 0), set[str]()
        self._lay_out()

    def start(self, random: list[int], is_reset: bool = False) -> Position:
        found = self.begin(random)
        return Position(found[_WORDS:], found[:_WORDS])

    def advance(
        self, t: int, at: Position, arrival: Values, uniform: float | None, option: Any = None
    ) -> tuple[Step, Position] | None:
        step = Step(t, at.state, self._typed(arrival), option, at.random, {})
        option, is_covered, after = self._played(self.rule if option is None else _GIVEN, step, uniform)
        if option == DECLINE and self.task.choices.listing:  # nothing was eligible
            option = 0
        state = self._kept(at.state) if self.draws() else at.state
        return (Step(t, state, step.arrival, option, at.random, {}), after) if is_covered else None

    def accepts(self, t: int, at: Position, arrival: Values) -> bool:
        return (
            self._played(self.likeliest, Step(t, at.state, self._typed(arrival), None, at.random, {}))[0] == 0
        )

    def replayed(self, last: Step) -> Position:
        return self._played(_AGAIN, last._replace(state=self._flat(last.state)))[2]

    def if_random(self, last: Step) -> tuple[Any, Any] | None:
        if not _moves_by_chance(self._traced(_AGAIN, last._replace(state=self._flat(last.state)), None)[0]):
            return None
        example = self.dynamics.arrival
        return self.shaped(last.state), in_python(unflattened(example, _grouped(example, last.arrival)))

    def draws(self) -> bool:
        return self.dynamics.step_draws

    def check_outcomes(self, outcomes: Mapping[str, Any]) -> None:
        for name, value in outcomes.items():
            self._check(name, value, self._bounds.outcomes[name])

    def with_room(self, at: Position, has_outgrown: bool) -> Position:
        if has_outgrown:  # which may be a list within a method, and not in the state
            self.traced.clear()
        if self.capacities == self.dynamics.capacities:
            return at
        shaped = at.state and self.shaped(at.state)
        self._lay_out()
        return at._replace(state=at.state and one_state(shaped, self.form))

    def shaped(self, state: list[Any]) -> Any:
        entries = (list(x) if isinstance(x, list) else x for x in self._flat(state))
        return in_python(shaped_like(self.form, entries))

    def checked(self, shaped: Any, memory: Any) -> list[Any]:
        shaped = self.shaped(one_state(shaped, self.form))
        return one_state(self.task.holdings.checked(shaped, memory), self.form)

    def terms(self) -> dict[str, Any]:
        return {"start": list(self._kept(self.start(_first_words(0)).state))}

    def written(self, at: Position, awaited: Step | None) -> dict[str, Any]:
        state = self.shaped(at.state)
        found = {
            "state": as_json(state._asdict() if hasattr(state, "_fields") else state),
            "random": at.random,
        }
        if self.draws():
            found["awaited"] = awaited and awaited._asdict()
        return plain(found)

    def read(self, new: Mapping[str, Any], is_assigned: bool) -> tuple[Position, Step | None]:
        state = self.checked(new["state"], new["memory"])
        if is_assigned and not self.task.holdings.has_own("checked"):
            for value, limits in zip(state, self._bounds.state):
                for end in (np.min(value), np.max(value)):
                    self._check("an entry of the state", end, limits)
        if not isinstance(new["random"], list) or len(new["random"]) != _WORDS:
            raise UserError(f"random must be {_WORDS} whole numbers")
        for word in new["random"]:
            check_integer("random", word, 0, MASK)
        at = Position(state, list(map(int, new["random"])), bool(new["ended"]))
        if new.get("awaited") is None:
            return at, None
        awaited = Step(**validated(_StoredStep, new["awaited"], "awaited").nested())
        awaited = awaited._replace(state=(_Json if self.dynamics.has_varying_lists else list)(awaited.state))
        try:
            awaited = awaited._replace(option=self._option(_numbers_in(awaited.option)))
            return at, awaited if self.replayed(awaited).state == state else None
        except Outgrown:
            raise
        except (LookupError, TypeError, ValueError, StopIteration):
            raise UserError("awaited is not a step of this problem; set it to null") from None

    def _lay_out(self) -> None:
        self.traced: dict[Any, OnPython] = {}
        self.begin = OnPython(Stepper(self.task).begin, tuple(self.first_random))
        self.form, self.capacities = self.begin.results[1], self.dynamics.capacities

    def _kept(self, state: list[Any]) -> list[Any]:
        """In a form that holds once lists have grown."""
        if not self.dynamics.has_varying_lists:
            return state
        return _Json([plain(shaped_like(self.dynamics.state, iter(state)))])

    def _flat(self, state: list[Any]) -> list[Any]:
        return one_state(state[0], self.dynamics.state) if isinstance(state, _Json) else state

    def _typed(self, arrival: Values) -> Any:
        """Flattened. A whole number stays one, so that it can be shifted or serve as an index."""
        if not self.task.inputs.are_the_arrival:
            return flattened(tuple(arrival))
        if not any(self.are_whole):
            return arrival
        pairs = zip(arrival, self.are_whole)
        return [int(x) if is_whole and x % 1 == 0 and abs(x) < 2**53 else x for x, is_whole in pairs]

    def _played(self, rule: Any, step: Step, uniform: float | None = None) -> tuple[Any, bool, Position]:
        """The option, whether the rule covers the step or the problem allows it, and where it leads."""
        function, given = self._traced(rule, step, uniform)
        numbers, is_covered, *found = function(given)
        return self._option(numbers), is_covered, Position(found[_WORDS + 1 :], found[:_WORDS], found[_WORDS])

    def _option(self, numbers: list[Any]) -> Any:
        """As `Choices.action` gives it, but in plain lists."""
        choices = self.dynamics.choices
        places = list(map(int, numbers[: choices.count])) if choices.turns else int(numbers[0])
        return Mixed(places, numbers[choices.count :]) if choices.amounts else places

    def _traced(self, rule: Any, step: Step, uniform: float | None) -> tuple[OnPython, list[Any]]:
        """The step as a function, and its arguments."""
        t, state, arrival, option, words, reported = step
        choice: Any = uniform or 0.0 if option is None else _numbers_in(option)
        given = [*words, t, choice, *state, *arrival, *reported.values()]
        key = id(rule), *reported, *[type(x[0] if type(x) is list else x) for x in given]
        if key not in self.traced:
            choice = choice if option is None else ops.Array(np.array(choice))
            at = unflattened(self.form, state), unflattened(tuple(arrival), arrival)
            function = self._stepping(rule, tuple(reported))
            self.traced[key] = OnPython(function, tuple(words), t, choice, *at, tuple(reported.values()))
        return self.traced[key], given

    def _stepping(self, rule: Any, names: tuple[str, ...]) -> Any:
        dynamics, choices = self.dynamics, self.dynamics.choices

        def step(
            words: Values, t: Lanes, choice: Any, state: Values, arrival: Values, told: Values
        ) -> Values:
            draw, at = Draw(words), (t, dynamics.as_state(state), dynamics.as_arrival(arrival))
            draw.reported = dict(zip(names, told))
            if isinstance(rule, Rule):
                taken, is_covered = dynamics.obeying(rule).choose(*at, choice), rule.covers(*at)
            else:
                taken = choices.action(choice)
                is_covered = rule == _AGAIN or choices.permits(*at, taken)
            with only_if(is_covered):
                after, _, done, _ = dynamics.act(*at, taken, draw)
            return choices.numbers(taken), is_covered, draw.words, done, after

        return step

    def _check(self, name: str, value: float, limits: Range) -> None:
        """The truth may lie beyond a model's range, as after a record demand, so that is only a warning."""
        low, high = limits
        if value < 0 <= low:
            raise UserError(f"{name} is {value:g}, but in {self.task.name} it is never negative")
        if not low <= value <= high and name not in self.warned:
            self.warned.add(name)
            log.warning(
                f"Warning: {name} is {value:g}, but in {self.task.name} it lies from {low:g} to {high:g}."
            )

    @cached_property
    def _bounds(self) -> Bounds:
        return bounds_at_work(self.task)


@lru_cache(64)
def _moves_by_chance(step: OnPython) -> bool:
    trace = step.trace
    results = set(trace.outputs[2 + _WORDS : len(trace.outputs) - bool(trace.faults)])
    read = (x for x in without_dead_code(trace.statements, results) if isinstance(x, Node))
    return any(x.operation == "argument" and x.detail[0] in range(_WORDS) for x in read)


def _numbers_in(option: Any) -> list[Any]:
    return np.hstack([stored(x) for x in option] if isinstance(option, tuple | list) else [option]).tolist()


def _grouped(example: Any, entries: list[Any]) -> list[Any]:
    """With a list for each of its arrays, which real inputs give one number at a time."""
    given, found = iter(entries), []
    for leaf in leaves(example):
        x = next(given)
        is_spread = isinstance(leaf, ops.Array) and not isinstance(x, list)
        found.append([x, *itertools.islice(given, len(leaf) - 1)] if is_spread else x)
    return found


class _Json(list[Any]):
    """Holds a state's JSON alone."""


def _first_words(seed: int) -> list[int]:
    return list(starting_words(Key(seed & MAX_SEED, Purpose.SCORING), 0, 0, 0))


def entries(what: str, given: Any, example: Any) -> Any:
    """`given` in the form of `example`, with NumPy's numbers.

    In a batch, an array's entries run along the first axis or, failing that, along the last.
    """
    if isinstance(example, Flat):
        return flat_from(in_python(given), example, what)
    if not isinstance(example, tuple):
        size = len(example) if isinstance(example, ops.Array) else None
        try:
            found = np.asarray(given.storage if isinstance(given, ops.Array) else given)
        except ValueError:  # its parts differ in length
            found = np.asarray(None)
        if size and found.ndim > 1 and len(found) != size:
            found = np.moveaxis(found, -1, 0)
        is_numeric = found.dtype.kind in "biuf" and np.isfinite(found).all()
        if not is_numeric or (size and found.shape[:1] != (size,)):
            raise UserError(f"{what} must be {f'{size} finite numbers' if size else 'a finite number'}")
        return ops.Array(found) if size else found
    names = getattr(example, "_fields", ())
    if isinstance(given, Mapping):
        given = [given[name] for name in names] if names and given.keys() == set(names) else None
    if not isinstance(given, tuple | list) or len(given) != len(example):
        raise UserError(f"{what} must be a tuple or list of {', '.join(names) or f'{len(example)} numbers'}")
    labels = names or [f"each entry of {what}"] * len(example)
    return getattr(example, "_make", tuple)(map(entries, labels, given, example))


def one_state(given: Any, example: Any) -> list[Any]:
    """Flattened. A whole number or a flag stays one, however it was written."""
    found = []
    for entry, model in zip(leaves(entries("state", given, example)), map(stored, leaves(example))):
        numbers = stored(entry)
        if numbers.ndim != bool(model.size):
            raise UserError("state must have one number for each entry that the problem's `start` gives")
        if model.kind == "bool" and np.isin(numbers, (0, 1)).all():
            numbers = numbers.astype(bool)
        elif (
            model.kind.startswith("int")
            and numbers.dtype.kind != "i"
            and (numbers % 1 == 0).all()
            and (abs(numbers) < 2**63).all()
        ):
            numbers = numbers.astype(np.int64)
        found.append(numbers.tolist())
    return found
