"""One episode of a problem's untouched methods, for what does not compile."""

import math
import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from onlineco.contract.plain_draws import PlainDraw
from onlineco.contract.problem import MAX_STEPS
from onlineco.contract.signatures import reward_and_measures
from onlineco.contract.task import Task
from onlineco.core.errors import UserError
from onlineco.core.options import Mixed, Partway, listed_in
from onlineco.core.rules import DECLINE, Rule
from onlineco.core.user_code import blame
from onlineco.core.watchdog import ending, note_progress

TRUNCATED = "truncated"  # in the place of `done`: the episode is cut off, and would have gone on


class Episode:
    """After `meet`, it has an `arrival`, the `options` that are allowed, and knows if it `may_decline`."""

    def __init__(self, task: Task, draw: PlainDraw, state: Any) -> None:
        self.methods, self.choices, self.draw = task.methods, task.methods.choices, draw
        self.state, self.t = state, 0
        self.all_options = range(task.options)
        self.has_mask = task.has_mask
        self.is_partway = False  # through the choices of a step
        self.measures: dict[str, float] = {}  # of the last step

    def arrive(self, key: int) -> None:
        if not self.is_partway:
            self.draw.restart(key)
            self.meet(self.methods.arrive(self.t, self.state, self.draw))

    def meet(self, arrival: Any) -> None:
        if (turns := self.choices.turns) and not isinstance(arrival, Partway):
            arrival = Partway(arrival, 0, (0,) * len(turns))
        self.arrival, choices, at = arrival, self.choices, (self.t, self.state, arrival)
        options = choices.candidates(*at)
        if isinstance(options, tuple) and len(options) == 2 and callable(options[1]):
            options = [int(options[1](slot)) for slot in range(int(options[0]))]
        self.options: Sequence[int] = self.all_options if options is None else options
        if self.has_mask:
            self.options = list(filter(choices.allowed(*at), self.options))
        self.may_decline = not choices.must_accept(*at)
        if not (self.may_decline or len(self.options)):
            self.options, self.may_decline = ([0], False) if choices.options == 1 else ([], True)

    def observed(self, is_shared: bool) -> list[Any]:
        """For each of the options or, if they all see the same, just once."""
        if is_shared and len(self.options):
            return [self.methods.observer(self.t, self.state, self.arrival)]
        return list(map(self.methods.observe(self.t, self.state, self.arrival), self.options))

    @property
    def own_arrival(self) -> Any:
        return self.arrival.arrival if isinstance(self.arrival, Partway) else self.arrival

    @property
    def is_at_its_last_choice(self) -> bool:
        return not self.choices.turns or self.arrival.choice + 1 == self.choices.count

    def chosen_by(self, rule: Rule, uniform: float) -> Any:
        """A hand-written rule is held to what is allowed."""
        if not self.is_partway:
            self.planned = rule.choose(self.t, self.state, self.own_arrival, uniform)
        action = int(self.choices.option(self.arrival, self.planned))
        if action not in self.options:
            action = DECLINE if self.may_decline else self.options[0]
        return self.planned._replace(listed=action) if isinstance(self.planned, Mixed) else action

    def act(self, action: Any, key: int) -> tuple[float, Any]:
        """The reward, and whether the episode ends.

        A step is taken once its last choice is made, and any amounts come with the option for that.
        """
        if not self.choices.turns:
            return self.step(self.arrival, action, key)
        chosen = self.choose(listed_in(action))
        chosen = action._replace(listed=chosen) if isinstance(action, Mixed) else chosen
        return (0.0, False) if self.is_partway else self.step(self.arrival.arrival, chosen, key)

    def choose(self, option: int) -> Any:
        """One of several choices. It gives the action so far."""
        turns: Any = self.choices.turns
        arrival, choice, chosen = self.arrival
        chosen = turns.taking(chosen, choice, option)
        self.is_partway, self.measures = choice + 1 < len(turns), {}
        if self.is_partway:
            self.meet(Partway(arrival, choice + 1, chosen))
        return chosen

    def step(self, arrival: Any, action: Any, key: int) -> tuple[float, Any]:
        self.draw.restart(key)
        note_progress()
        found = self.methods.step(self.state, arrival, action, self.t, self.draw)
        if not isinstance(found, tuple | list) or len(found) != 3:
            raise UserError("step must give 3 values: the state, the reward and whether the episode ends")
        self.state, reward, done = found
        if isinstance(reward, dict) or self.measures:
            reward, self.measures = reward_and_measures(reward)
        if not math.isfinite(reward):
            raise UserError(f"step gave a reward of {reward} at step {self.t}")
        if done and self.methods.long_run:
            raise UserError("with long_run, there is no end: step's third result, done, must be False")
        self.t += 1
        if self.t > MAX_STEPS and not (done or self.methods.long_run):
            raise UserError(
                f"an episode did not end within {MAX_STEPS:,} steps; wrap it in gymnasium.wrappers.TimeLimit"
            )
        return reward, done


@contextmanager
def blaming(name: str) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        raise UserError(blame(error, name)) from None


def global_generators() -> tuple[Any, Any]:
    return random.getstate(), np.random.get_state()


@contextmanager
def as_shard(task: Task, name: str) -> Iterator[None]:
    """An environment may use the global generators. They are seeded for it, and then put back."""
    before = global_generators()
    random.seed(name)
    np.random.seed(random.getrandbits(32))
    try:
        with blaming(task.name), ending(task.name):
            yield
    finally:
        random.setstate(before[0])
        np.random.set_state(before[1])
