"""Plays a few episodes through a problem's untouched methods and through their trace, on the same draws."""

import collections
import copy
import enum
import functools
import math
import random
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from onlineco import ops
from onlineco.compiler.scalar import OnPython, flattened, unflattened
from onlineco.compiler.trace import Box, with_room
from onlineco.contract.draws import Draw
from onlineco.contract.dynamics import variables_of
from onlineco.contract.members import member_of
from onlineco.contract.signatures import reward_and_measures
from onlineco.contract.task import Task
from onlineco.contract.wrapper import problems_in
from onlineco.core.errors import Uncompilable, UserError
from onlineco.core.options import Choices, Masked
from onlineco.core.rng import Key, Purpose, starting_words
from onlineco.core.rules import DECLINE, Deterministic, Values
from onlineco.core.user_code import place_of
from onlineco.language.boundary import lessons_of
from onlineco.language.flat import as_json, in_python
from onlineco.language.forms import is_frozen
from onlineco.language.values import is_number
from onlineco.ops import Lanes
from onlineco.ops.arrays import only_if, tracer

_MOST_STEPS, _FEWEST_STEPS = 200, 12
_WORK = 20_000  # steps, times the numbers in a state or the options
_MOST_FOLLOWED = 50_000  # steps of a long run whose lists only grow
_TRIED = 4  # actions in each step, if there are several choices
_LOOKS_APART = 1.1  # the factor on the step, between two looks at those lists
_KINDS: dict[str, type] = {
    "chance": bool,
    **dict.fromkeys(("integer", "categorical", "poisson", "binomial", "geometric"), int),
    **dict.fromkeys(("__call__", "uniform", "normal", "lognormal", "exponential", "gamma"), float),
}
_MOST_NOTED = 2048  # in one call of a method


class Turn(NamedTuple):
    """One compiled step, with some of what a policy would have seen."""

    words: Values
    arrival: Values
    arrival_draws: Values
    is_forced: Lanes
    are_allowed: Values  # of two options
    variables: tuple[Values, ...]  # likewise
    action: Lanes
    step_draws: Values
    state: Values
    reward: Lanes
    done: Lanes
    measures: Values


class Rehearsal:
    """Afterwards it knows whether the problem `has_twin_options`, which look alike to a policy.

    Its `samples` are pairs of what an eligible option showed.
    """

    def __init__(self, task: Task) -> None:
        self.task, self.methods, self.dynamics = task, task.methods, task.dynamics
        self.steps = min(
            max(_WORK // max(self.dynamics.state_size, task.options), _FEWEST_STEPS), _MOST_STEPS
        )
        self.has_twin_options, self.samples = False, list[Any]()
        for episode in with_room(self._compiled_episodes):
            self._compare(*episode)

    def _compiled_episodes(self) -> list[tuple[Any, Values, list[Turn]]]:
        """These come first, since only they are sure to end."""
        words, chance = starting_words(Key(0, Purpose.REWARD), 0, 0, 0), random.Random(0)
        start = OnPython(self._start, words)
        turn = OnPython(
            self._turn, 0, (0,) * len(self._slots(chance)), *unflattened(start.results, start(words))[:2]
        )
        found, played = [], 0
        is_watched = self.task.long_run and self.dynamics.has_varying_lists
        while played < self.steps:
            place, state, draws = unflattened(start.results, start(words))
            first, turns, sizes = state, [], list[int]()
            for t in range(_MOST_FOLLOWED if self.task.long_run else self.task.n):
                if played >= self.steps and not _only_grows(sizes):
                    break
                slots = self._slots(chance)
                step = unflattened(turn.results, turn([t, *slots, *place, *flattened(state)]))
                place, state, played = step.words, step.state, played + 1
                if played <= self.steps:
                    turns.append(step)
                if is_watched and t >= _LOOKS_APART ** len(sizes) + len(sizes) - 1:
                    sizes.append(len(list(_atoms(in_python(state)))))
                if step.done:
                    break
            found.append((first, draws, turns))
            words = place[:4]
        return found

    def _slots(self, chance: random.Random) -> list[int]:
        """Which candidate to take and which two to look at, and then a value for each of several choices."""
        sizes = self.task.choices.turns.sizes if self.task.choices.turns else ()
        return [
            *(chance.randrange(x, self.task.options) for x in (DECLINE, 0, 0)),
            *map(chance.randrange, sizes),
        ]

    def _start(self, words: Values) -> Values:
        state = self.dynamics.start(draw := NotingDraw(words))
        return draw.words, state, draw.notes

    def _turn(self, t: Lanes, slots: Values, words: Values, state: Values) -> Turn:
        dynamics = self.dynamics
        arrival = dynamics.arrive(t, state := dynamics.as_state(state), arriving := NotingDraw(words))
        menu, observed = self.methods.choices.menu(t, state, arrival), self.methods.observe(t, state, arrival)
        wanted, *options = (_candidate(menu, slot) for slot in slots[:3])
        rule = Masked(Deterministic(lambda *at: tuple(slots[3:]) or wanted), self.methods.choices)
        action = rule.choose(t, state, arrival, 0.0)
        allowed = tuple((x >= 0) & ops.flag(menu.eligible(ops.maximum(x, 0))) for x in options)
        variables = tuple((x, *variables_of(observed(ops.maximum(x, 0)))) for x in options)
        outcome = dynamics.act(t, state, arrival, action, stepping := NotingDraw(arriving.words))
        return Turn(
            stepping.words,
            arrival,
            arriving.notes,
            menu.is_forced,
            allowed,
            variables,
            action,
            stepping.notes,
            *outcome,
        )

    def _compare(self, first: Values, draws: Values, turns: list[Turn]) -> None:
        methods, own = self.methods, self._check("start", self.methods.start, (), first, draws)
        state, compiled = copy.deepcopy(own), first
        for t, turn in enumerate(turns):
            state = in_python(compiled) if state is None else state
            arrival = in_python(turn.arrival)
            if not self.task.feed:
                own = self._check("arrive", methods.arrive, (t, state), turn.arrival, turn.arrival_draws)
                arrival = arrival if own is None else own
            self._compare_choices(t, state, arrival, turn)
            if self.task.choices.turns and self.task.has_mask:
                _check_reach(self.task.choices, t, state, arrival)

            def step(state: Any, draw: Any) -> Any:
                later, earned, done = methods.step(state, arrival, turn.action, t, draw)  # noqa: B023
                reward, measures = reward_and_measures(earned)
                amounts = tuple(measures.get(name, 0) for name in self.dynamics.measure_names)
                return later, reward, bool(done or (self.task.feed and turn.done)), amounts  # noqa: B023

            found = self._check("step", step, (state,), turn[-4:], turn.step_draws)
            state, compiled = found and found[0], turn.state
            if _has_shared_parts(state, set()):
                raise Uncompilable(
                    f"{self._place('step')}: the state holds one list or object twice, as `[[0] * 3] * 2` "
                    "does; make each anew"
                )

    def _compare_choices(self, t: int, state: Any, arrival: Any, turn: Turn) -> None:
        at = (t, state, arrival)
        choices = self.methods.choices
        ((one, *seen), (other, *also_seen)) = turn.variables
        self.has_twin_options |= all(turn.are_allowed) and one != other and seen == also_seen
        if shown := [x for x, is_allowed in zip((seen, also_seen), turn.are_allowed) if is_allowed]:
            self.samples.append([shown[0], shown[-1]])
        self._check("must_accept", lambda *at: bool(choices.must_accept(*at)), at, turn.is_forced)
        if one >= 0:
            self._check("eligible", lambda *at: bool(choices.allowed(*at)(one)), at, turn.are_allowed[0])

        def observe(*at: Any) -> Any:
            found = list(_atoms(self.methods.observe(*at)(one), is_sorted=False))
            is_comparable = len(found) == len(seen) and all(isinstance(x, int | float) for x in found)
            return found if is_comparable else seen

        if turn.are_allowed[0] and not self.dynamics.has_varying_lists:
            self._check("observe", observe, at, seen)

    def _check(
        self, name: str, method: Callable[..., Any], at: tuple[Any, ...], expected: Any, draws: Any = None
    ) -> Any:
        """The interpreter's result, or None if it drew too often to be compared."""
        before = copy.deepcopy(at) if name == "step" else at

        def played(at: tuple[Any, ...]) -> Any:
            try:
                with np.errstate(all="ignore"):
                    return method(*at) if draws is None else RepeatingDraw(draws).given_to(method, *at)
            except Exception as error:
                return error

        found, wanted = played(at), in_python(tuple(expected) if isinstance(expected, list) else expected)
        if not isinstance(found, Exception) and _are_close(found, wanted):
            return found
        if isinstance(found, TooManyDraws):
            return None
        text = f"{self._place(name)}: `{name}` gives {_shown(found)} in Python, "
        text += f"but {_shown(wanted)} when compiled"
        if len({_shown(x) for x in (found, *(played(copy.deepcopy(before)) for _ in range(20)))}) > 1:
            raise UserError(
                f"{self._place(name)}: `{name}` gave two results for the same input; "
                "keep no hidden state, and take all randomness from `draw`"
            )
        if any(lessons_of(problem).negates_flags for problem in problems_in(self.task.problem)):
            raise UserError(f"{text}. In Python ~True is −2, so write `not`")
        raise Uncompilable(text)

    def _place(self, name: str) -> str:
        places = (place_of(member_of(problem, name)) for problem in problems_in(self.task.problem))
        return next(filter(None, places), self.task.name)


def _check_reach(choices: Choices, t: int, state: Any, arrival: Any) -> None:
    """That choosing in turn can lead to whatever is eligible as a whole."""
    turns: Any = choices.turns
    chance, allows = random.Random(t), choices.allows_whole(t, state, arrival)
    for action in filter(allows, (tuple(map(chance.randrange, turns.sizes)) for _ in range(_TRIED))):
        for k, name in enumerate(choices.listing.names):
            if not choices.allowed(t, state, turns.partway(arrival, k, action))(turns.option(k, action)):
                raise UserError(
                    f"`eligible` allows {choices.listing.value(action)}, but not its {name} while the later "
                    "choices have their first values; list first a value that is always allowed, or give a "
                    "dictionary with a flag for each choice, which reads no later one"
                )


def _candidate(menu: Any, slot: Lanes) -> Lanes:
    with only_if(is_there := (slot >= 0) & (menu.count > 0)):
        return ops.where(is_there, menu.candidate(slot % ops.maximum(menu.count, 1)), DECLINE)


def _only_grows(sizes: list[int]) -> bool:
    return bool(sizes) and sizes == sorted(sizes) and sizes[-1] > sizes[len(sizes) * 3 // 4]


def _atoms(value: Any, is_sorted: bool = True) -> Iterator[Any]:
    """Its numbers and constants."""
    value = value if isinstance(value, int | float) else as_json(value)
    if isinstance(value, dict | list):
        entries = value if isinstance(value, list) else map(value.get, sorted(value) if is_sorted else value)
        for entry in entries:
            yield from _atoms(entry, is_sorted)
    else:
        yield value


def _are_close(found: Any, wanted: Any) -> bool:
    def is_close(a: Any, b: Any) -> bool:
        is_real = isinstance(a, int | float) and isinstance(b, int | float) and float in (type(a), type(b))
        return a == b or (
            is_real and (math.isclose(a, b, rel_tol=1e-8, abs_tol=1e-11) or (a != a and b != b))
        )

    ones, others = list(_atoms(found)), list(_atoms(wanted))
    return len(ones) == len(others) and all(map(is_close, ones, others))


def _shown(value: Any) -> str:
    text = f"{type(value).__name__} ({value})" if isinstance(value, Exception) else str(as_json(value))
    return text if len(text) < 200 else f"{text[:200]}..."


def _has_shared_parts(value: Any, seen: set[int]) -> bool:
    if isinstance(value, int | float | str | ops.Array | np.generic | enum.Enum | None):
        return False
    if not is_frozen(type(value)):
        if id(value) in seen:
            return True
        seen.add(id(value))
    if not isinstance(value, tuple | list | collections.deque):
        value = (value if isinstance(value, Mapping) else getattr(value, "__dict__", {})).values()
    return any(_has_shared_parts(x, seen) for x in value)


class Mismatch(Exception):
    pass


def _mark(name: str, parameters: tuple[Any, ...]) -> Lanes:
    """A number that tells draws apart. Weights are left out, since they may be a table's row on one side."""
    return (
        list(_KINDS).index(name) + 1.0 + sum(x for x in parameters if is_number(x) and name != "categorical")
    )


class NotingDraw(Draw):
    """`notes` has the count of the draws that the lane has really made, and their results and marks."""

    def __init__(self, words: tuple[Lanes, ...]) -> None:
        super().__init__(words)
        recorder, self.is_within = tracer.get(), False
        self.boxes = [
            Box(recorder.cast(0)),
            *(Box(ops.Array(recorder.filled(_MOST_NOTED, 0.0))) for _ in range(2)),
        ]
        recorder.boxes += self.boxes

    @property
    def notes(self) -> tuple[Any, ...]:
        count, *arrays = (box.value for box in self.boxes)
        return (count, *arrays) if count.node.operation != "literal" else (count, 0, 0)

    def array(self, size: int, entry: Callable[[Draw, Lanes], Lanes] = lambda draw, i: draw()) -> Any:
        return ops.tabulate(size, lambda i: entry(self, i))

    def noted(self, name: str, /, *parameters: Any, **named: Any) -> Lanes:
        was_within, self.is_within = self.is_within, True
        try:
            found = getattr(Draw, name)(self, *parameters, **named)
        finally:
            self.is_within = was_within
        if not was_within:
            count, *arrays = self.boxes
            is_made, place = tracer.get().faults.guard(), ops.minimum(count.value, _MOST_NOTED - 1)
            for box, value in zip(arrays, (found, _mark(name, (*parameters, *named.values())))):
                box.value = box.value.set_inside(place, value)
            count.value = count.value + is_made
        return found


class RepeatingDraw:
    def __init__(self, notes: tuple[Any, ...]) -> None:
        self.count, self.results, self.marks = notes
        self.made = 0

    def given_to(self, method: Callable[..., Any], *arguments: Any) -> Any:
        found = method(*arguments, self)
        if self.made < self.count:
            raise Mismatch("fewer draws")
        return found

    def array(self, size: int, entry: Callable[[Any, int], Any] = lambda draw, i: draw()) -> Any:
        return ops.Array(np.array([entry(self, i) for i in range(size)]))

    def outcome(self, name: str, drawn: Any) -> Any:
        return drawn

    def repeated(self, name: str, /, *parameters: Any, **named: Any) -> Any:
        place, self.made = self.made, self.made + 1
        if place >= _MOST_NOTED - 1:
            raise TooManyDraws
        mark = _mark(name, (*parameters, *named.values()))
        if place >= self.count or not math.isclose(mark, self.marks.storage[place], rel_tol=1e-8):
            raise Mismatch("another draw")
        return _KINDS[name](self.results.storage[place])


class TooManyDraws(Exception):
    """That call cannot be compared."""


def _method(general: Callable[..., Any], name: str) -> Callable[..., Any]:
    @functools.wraps(getattr(Draw, name))
    def method(draw: Any, *parameters: Any, **named: Any) -> Any:
        return general(draw, name, *parameters, **named)

    return method


for _name in _KINDS:
    setattr(NotingDraw, _name, _method(NotingDraw.noted, _name))
    setattr(RepeatingDraw, _name, _method(RepeatingDraw.repeated, _name))
