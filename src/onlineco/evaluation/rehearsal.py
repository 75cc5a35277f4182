"""Replays a few random episodes, so that Python confirms the common paths before any kernel is built."""

import random
from typing import Any, NamedTuple

from onlineco import ops
from onlineco.compiler.faults import Replay, with_room
from onlineco.compiler.scalar import OnPython, flattened, unflattened
from onlineco.contract.draws import Draw
from onlineco.contract.dynamics import variables_of
from onlineco.contract.task import Task
from onlineco.contract.wrapper import problems_in
from onlineco.core.errors import UserError
from onlineco.core.options import Choices, Masked, Mixed
from onlineco.core.rng import Key, Purpose, starting_words
from onlineco.core.rules import DECLINE, Deterministic, Values
from onlineco.core.watchdog import ending
from onlineco.language.boundary import lessons_of
from onlineco.language.flat import as_json, in_python
from onlineco.ops import Lanes
from onlineco.ops.arrays import only_if
from onlineco.policies.softmax import spun_from

_MOST_STEPS, _FEWEST_STEPS = 200, 12
_WORK = 20_000  # steps, times the numbers in a state or the options
_MOST_FOLLOWED = 50_000  # steps of a long run whose lists only grow
_TRIED = 4  # actions in each step, if there are several choices
_LOOKS_APART = 1.1  # the factor on the step, between two looks at those lists


class Turn(NamedTuple):
    """One compiled step, with some of what a policy would have seen."""

    words: Values
    arrival: Values
    are_allowed: Values  # of two options
    variables: tuple[Values, ...]  # likewise
    state: Values
    done: Lanes


class Rehearsal:
    """Afterwards it knows whether the problem `has_twin_options`, which look alike to a policy.

    Its `samples` are pairs of what an eligible option showed.
    """

    def __init__(self, task: Task) -> None:
        self.task, self.methods, self.dynamics = task, task.methods, task.dynamics
        self.steps = min(
            max(_WORK // max(self.dynamics.state_size, task.options), _FEWEST_STEPS), _MOST_STEPS
        )
        with ending(task.name):
            with_room(self._play)
        for problem in problems_in(task.problem):
            lessons_of(problem).arms.end_rehearsal()

    def _play(self) -> None:
        self.has_twin_options, self.samples = False, list[Any]()
        words, chance = starting_words(Key(0, Purpose.REWARD), 0, 0, 0), random.Random(0)
        replay = Replay(thorough=self.steps)
        start = OnPython(self._start, words, replay=replay)
        first = unflattened(start.results, start(words))
        turn = OnPython(self._turn, 0, (0,) * len(self._slots(chance)), *first, replay=replay)
        played, is_watched = 0, self.task.long_run and self.dynamics.has_varying_lists
        while played < self.steps:
            (place, state), sizes = unflattened(start.results, start(words)), list[int]()
            for t in range(_MOST_FOLLOWED if self.task.long_run else self.task.n):
                if played >= self.steps and not _only_grows(sizes):
                    break
                step = unflattened(turn.results, turn([t, *self._slots(chance), *place, *flattened(state)]))
                if played < self.steps:
                    self._look_at(t, state, step)
                place, state, played = step.words, step.state, played + 1
                if is_watched and t >= _LOOKS_APART ** len(sizes) + len(sizes) - 1:
                    sizes.append(_size(as_json(in_python(state))))
                if step.done:
                    break
            words = place[:4]

    def _slots(self, chance: random.Random) -> list[int]:
        """Which candidate to take and which two to look at, and then a value for each of several choices."""
        sizes = self.task.choices.turns.sizes if self.task.choices.turns else ()
        return [
            *(chance.randrange(x, self.task.options) for x in (DECLINE, 0, 0)),
            *map(chance.randrange, sizes),
        ]

    def _start(self, words: Values) -> Values:
        state = self.dynamics.start(draw := Draw(words))
        return draw.words, state

    def _turn(self, t: Lanes, slots: Values, words: Values, state: Values) -> Turn:
        dynamics = self.dynamics
        arrival = dynamics.arrive(t, state := dynamics.as_state(state), draw := Draw(words))
        menu, observed = self.methods.choices.menu(t, state, arrival), self.methods.observe(t, state, arrival)
        wanted, *options = (_candidate(menu, slot) for slot in slots[:3])
        rule = Masked(Deterministic(lambda *at: tuple(slots[3:]) or wanted), self.methods.choices)
        action = rule.choose(t, state, arrival, 0.0)
        if amounts := self.methods.choices.amounts:
            spun = spun_from(Draw(words)())
            action = Mixed(action, amounts.at(lambda entry: 1.2 * spun(entry) - 0.1))  # at its ends too
        allowed, variables = [], []
        for option in options:
            with only_if(option >= 0):
                allowed.append((option >= 0) & ops.flag(menu.eligible(ops.maximum(option, 0))))
                variables.append((option, *variables_of(observed(ops.maximum(option, 0)))))
        later, _, done, _ = dynamics.act(t, state, arrival, action, draw)
        return Turn(draw.words, arrival, tuple(allowed), tuple(variables), later, done)

    def _look_at(self, t: int, state: Values, turn: Turn) -> None:
        ((one, *seen), (other, *also_seen)) = turn.variables
        self.has_twin_options |= all(turn.are_allowed) and one != other and seen == also_seen
        if shown := [x for x, is_allowed in zip((seen, also_seen), turn.are_allowed) if is_allowed]:
            self.samples.append([shown[0], shown[-1]])
        if self.task.choices.turns and self.task.has_mask:
            _check_reach(self.task.choices, t, in_python(state), in_python(turn.arrival))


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


def _size(value: Any) -> int:
    """Of plain JSON."""
    if isinstance(value, dict | list):
        return sum(map(_size, value.values() if isinstance(value, dict) else value))
    return 1
