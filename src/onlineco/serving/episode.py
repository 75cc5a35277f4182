"""The ledger of a problem with episodes: its traced step, on one real arrival at a time."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from onlineco import ops
from onlineco.compiler.interpreter import leaves
from onlineco.compiler.scalar import OnPython, flattened, unflattened
from onlineco.contract.draws import Draw
from onlineco.contract.stepping import Stepper
from onlineco.core.errors import UserError, check_integer
from onlineco.core.rng import MASK, MAX_SEED, Key, Purpose, starting_words
from onlineco.core.rules import DECLINE, Rule, Values
from onlineco.ops import Lanes
from onlineco.serving.descriptions import plain

_WORDS = 4
_STRIDES = [2.0 ** (k / 4) for k in range(-40, 80)]  # in the search for a price, times the value offered


class EpisodeLedger:
    """A group, or the long run, ends only at `reset`: past n arrivals, its clock stands still."""

    def __init__(self, stepper: Stepper, rule: Rule, likeliest: Rule, seed: int, is_group: bool) -> None:
        self.task, self.inputs = stepper.task, stepper.task.inputs
        self.restarts = not (is_group or self.task.long_run)
        self.rule, self.likeliest, self.is_direct = rule, likeliest, self.inputs.are_the_arrival
        self.are_whole = [kind.startswith("int") for kind in self.task.dynamics.arrival_kinds]
        self.traced: dict[Any, OnPython] = {}
        self.words = list(starting_words(Key(seed & MAX_SEED, Purpose.SCORING), 0, 0, 0))
        self.start = OnPython(stepper.begin, tuple(self.words))
        self.reset()

    def reset(self) -> None:
        found = self.start(self.words)
        self.words, self.values = found[:_WORDS], found[_WORDS:]
        self.step, self.ended, self.memory = 0, False, None

    def decide(self, values: tuple[float, ...], uniform: float | None, step: Any = None) -> Any:
        n, inputs = self.task.n, self.inputs
        is_over = self.step == n and self.restarts
        earliest = 0 if is_over else min(self.step, n - 1)
        if is_over and step == n - 1 > 0:  # sent twice, it would start a season of its own
            raise UserError(f"{inputs.step_input} {n - 1} was the last, and has been answered already")
        if step is not None:
            step = int(step) if isinstance(step, float) and step.is_integer() else step
            check_integer(str(inputs.step_input), step, earliest, n - 1)
        memory, arrival = inputs.perceive(None if is_over else self.memory, values)  # it may refuse
        if is_over:
            self.reset()
        step, option = earliest if step is None else int(step), DECLINE
        if not self.ended:
            option, ended, is_covered, *found = self._advance(
                self.rule, step, self.words, self.values, arrival, uniform
            )
            if not is_covered:
                raise UserError(
                    "an exact policy has no answer to this arrival, which its problem never gives here"
                )
            self.ended, self.words, self.values = ended, found[:_WORDS], found[_WORDS:]
        self.step = step + 1
        self.memory, answer = inputs.answer(memory, arrival, option)
        return answer

    def price(self, values: tuple[float, ...]) -> float:
        """Walks from the value offered until the decision turns, and then narrows down where."""
        task, names = self.task, self.inputs.input_names
        if task.options > 1 or not ("value" in names or len(names) == 1):
            raise UserError("a price is for accept/reject problems with one input, or with one named value")
        place = names.index("value") if "value" in names else 0
        step, words, state, memory = min(self.step, task.n - 1), self.words, self.values, self.memory
        if self.step == task.n and self.restarts:
            found = self.start(words)
            step, words, state, memory = 0, found[:_WORDS], found[_WORDS:], None
        elif self.ended:
            return math.inf

        def accepts(value: float) -> bool:
            arrival = self.inputs.perceive(memory, (*values[:place], value, *values[place + 1 :]))[1]
            return self._advance(self.likeliest, step, words, state, arrival, None)[0] == 0

        near, least = values[place], 0.0 if names[place] in self.inputs.non_negative else -math.inf
        is_accepted, scale = accepts(near), abs(near) or task.reward_scale
        for stride in _STRIDES:
            far = max(values[place] + (-scale if is_accepted else scale) * stride, least)
            if accepts(far) != is_accepted:
                low, high = sorted((near, far))
                while low < (middle := (low + high) / 2) < high:
                    low, high = (low, middle) if accepts(middle) else (middle, high)
                return high
            near = far
        return least if is_accepted else math.inf

    @property
    def state(self) -> dict[str, Any]:
        state = unflattened(self.start.results[1], self.values)
        state = state._asdict() if hasattr(state, "_fields") else state
        found = {"step": self.step, "ended": self.ended, "state": state, "memory": self.memory}
        return plain(found | {"random": self.words})

    @state.setter
    def state(self, new: dict[str, Any]) -> None:
        check_integer("step", new["step"], 0, self.task.n)
        if new["ended"] not in (True, False):
            raise UserError(f"ended must be true or false, not {new['ended']!r:.60}")
        state = entries("state", new["state"], self.start.results[1])
        if any(isinstance(x, np.ndarray) and x.ndim for x in leaves(state)):
            raise UserError(f"state must have the form of {self.state['state']}")
        if not isinstance(new["random"], list) or len(new["random"]) != _WORDS:
            raise UserError(f"random must be {_WORDS} whole numbers")
        for word in new["random"]:
            check_integer("random", word, 0, MASK)
        self.words, self.values = list(new["random"]), flattened(state)
        self.step, self.ended, self.memory = new["step"], bool(new["ended"]), new["memory"]

    def _advance(
        self, rule: Rule, t: int, words: list[int], state: list[Any], arrival: Values, uniform: float | None
    ) -> list[Any]:
        """The option, whether that ends the episode, whether the rule covers it, the words and the state."""
        if self.is_direct:  # a whole number stays one, so that it can be shifted or serve as an index
            arrival = tuple(
                int(x) if is_whole and x % 1 == 0 and abs(x) < 2**53 else x
                for x, is_whole in zip(arrival, self.are_whole)
            )
        given = [
            t,
            uniform or 0.0,
            *words,
            *state,
            *(arrival if self.is_direct else flattened(tuple(arrival))),
        ]
        key = rule is self.rule, *[type(x[0] if type(x) is list else x) for x in given]
        if key not in self.traced:
            dynamics = self.task.dynamics

            def advance(t: Lanes, uniform: Lanes, words: Values, state: Values, arrival: Values) -> Values:
                draw, at = Draw(words), (t, dynamics.as_state(state), dynamics.as_arrival(arrival))
                taken = dynamics.obeying(rule).choose(*at, uniform)
                is_covered = rule.covers(*at)
                after, _, done = dynamics.act(*at, taken, draw)
                return ops.floor(taken), done, is_covered, draw.words, after

            examples = t, 0.0, tuple(words), unflattened(self.start.results[1], state), tuple(arrival)
            self.traced[key] = OnPython(advance, *examples)
        return self.traced[key](given)


def entries(what: str, given: Any, example: Any) -> Any:
    """`given` in the form of `example`, with NumPy's numbers."""
    if not isinstance(example, tuple):
        found = np.asarray(given.storage if isinstance(given, ops.Array) else given)
        size = len(example) if isinstance(example, ops.Array) else None
        if (
            found.dtype.kind not in "biuf"
            or not np.isfinite(found).all()
            or (size and found.shape[:1] != (size,))
        ):
            raise UserError(f"{what} must be {f'{size} finite numbers' if size else 'a finite number'}")
        return ops.Array(found) if size else found
    names = getattr(example, "_fields", ())
    if isinstance(given, Mapping):
        given = [given[name] for name in names] if names and given.keys() == set(names) else None
    if not isinstance(given, tuple | list) or len(given) != len(example):
        raise UserError(f"{what} must be a tuple or list of {', '.join(names) or f'{len(example)} numbers'}")
    labels = names or [f"each entry of {what}"] * len(example)
    return getattr(example, "_make", tuple)(map(entries, labels, given, example))
