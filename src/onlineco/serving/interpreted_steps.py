"""A ledger's steps for a problem that does not compile: its own methods, on a copy of the state."""

import copy
import random
from collections.abc import Mapping
from typing import Any

import numpy as np

from onlineco.compiler.interpreter import leaves, shaped_like
from onlineco.contract.plain_draws import PlainDraw
from onlineco.contract.task import Task
from onlineco.core.errors import UserError, check_integer
from onlineco.core.rules import DECLINE, Values
from onlineco.interpreted.episode import Episode, blaming
from onlineco.interpreted.probe import probed
from onlineco.interpreted.scorer import Sight, softmax
from onlineco.serving import plain_states
from onlineco.serving.ledger import Position, Step


class InterpretedSteps:
    """In the place of random numbers, a position counts the streams of them that have been used."""

    first_random: Any = 0

    def __init__(self, task: Task, learned: Any, seed: int | None) -> None:
        self.task, self.learned, self.seed, self.draw = task, learned, seed, PlainDraw()
        self.outcomes: Mapping[str, str] = {
            name: np.asarray(x).dtype.name for name, x in probed(task).outcomes.items()
        }

    def start(self, random: int, is_reset: bool = False) -> Position:
        self.draw.restart(self._key(random))
        with blaming(self.task.name):
            return Position(self.task.methods.start(self.draw), random + is_reset)

    def advance(
        self, t: int, at: Position, arrival: Values, uniform: float | None, option: Any = None
    ) -> tuple[Step, Position] | None:
        arrival = self._typed(arrival)
        if option is None:
            option = self._chosen(t, at.state, arrival, uniform)
        elif not self._permits(t, at.state, arrival, option):
            return None
        step = Step(t, at.state, arrival, option, at.random + 1, {})
        return step, self.replayed(step)

    def accepts(self, t: int, at: Position, arrival: Values) -> bool:
        return bool(chances_at(self.task, self.learned, t, at.state, self._typed(arrival)).argmax())

    def replayed(self, last: Step) -> Position:
        with blaming(self.task.name):
            episode = Episode(self.task, self.draw, copy.deepcopy(last.state))
            episode.t, self.draw.reported = last.step, last.reported
            _, done = episode.step(last.arrival, last.option, self._key(last.random))
        return Position(episode.state, last.random + 1, bool(done))

    def is_guessed(self, last: Step) -> bool:
        return not self.outcomes or any(name not in last.reported for name in self.outcomes)

    def draws(self) -> bool:
        return self.draw.is_used

    def check_outcomes(self, outcomes: Mapping[str, Any]) -> None:
        """Without a trace, nothing is known of their ranges."""

    def with_room(self, at: Position, has_outgrown: bool) -> Position:
        return at

    def shaped(self, state: Any) -> Any:
        return copy.deepcopy(state)

    def checked(self, shaped: Any, memory: Any) -> Any:
        return self.task.holdings.checked(shaped, memory)

    def terms(self) -> dict[str, Any]:
        return {}

    def written(self, at: Position, awaited: Step | None) -> dict[str, Any]:
        (state, last), types = plain_states.written((at.state, awaited and tuple(awaited)))
        return {"state": state, "awaited": last, "types": types, "random": at.random}

    def read(self, new: Mapping[str, Any], is_assigned: bool) -> tuple[Position, Step | None]:
        check_integer("random", new["random"], 0, 2**63)
        try:
            *_, of_state, of_awaited = new["types"]
            state = plain_states.read(new["state"], of_state)
            awaited = Step(*plain_states.read(new["awaited"], of_awaited)) if new["awaited"] else None
            chances_at(self.task, self.learned, 0, state, self.task.plain_arrival)
        except (TypeError, ValueError, LookupError) as error:
            raise UserError(f"state must have the form that the problem gives it: {error}") from None
        return Position(self.checked(state, new["memory"]), int(new["random"]), bool(new["ended"])), awaited

    def _chosen(self, t: int, state: Any, arrival: Any, uniform: float | None) -> Any:
        def choose(partway: Any) -> int:
            chances = chances_at(self.task, self.learned, t, state, partway)
            if uniform is None:
                return int(chances.argmax()) - 1
            point = uniform if partway is arrival else random.Random(f"{uniform} {partway.choice}").random()
            return int(np.searchsorted(chances.cumsum(), point * chances.sum(), side="right")) - 1

        action = self.task.choices.chosen(arrival, choose)
        return 0 if action == DECLINE and self.task.choices.listing else action

    def _permits(self, t: int, state: Any, arrival: Any, action: Any) -> bool:
        if self.task.choices.turns:
            return bool(self.task.choices.allows_whole(t, state, arrival)(action))
        sight = _sight(self.task, self.learned, t, state, arrival)
        return action in sight.actions[sight.is_allowed]

    def _key(self, draws: int) -> int:
        return random.Random(f"{self.seed} {draws}").getrandbits(128)

    def _typed(self, values: Values) -> Any:
        """In the form that `arrive` gives, and with its whole numbers and flags."""
        if not self.task.inputs.are_the_arrival:
            return values
        given, example = iter(values), self.task.plain_arrival

        def like(model: Any) -> Any:
            if isinstance(model, list | np.ndarray):
                return [like(x) for x in model]
            x = next(given)
            return type(model)(x) if x % 1 == 0 else x

        return shaped_like(example, map(like, leaves(example)))


def _sight(task: Task, learned: Any, t: int, state: Any, arrival: Any) -> Sight:
    with blaming(task.name):
        episode = Episode(task, None, state)  # type: ignore[arg-type]
        episode.t = t
        episode.meet(arrival)
        return learned.look_at([episode])


def chances_at(task: Task, learned: Any, t: int, state: Any, arrival: Any) -> np.ndarray:
    sight = _sight(task, learned, t, state, arrival)
    found = np.zeros(task.options + 1)
    np.add.at(found, sight.actions[0] + 1, softmax(learned.logits(sight)[0].astype(float)))
    return found
