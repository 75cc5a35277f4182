"""The ledger of a problem that does not compile: its own `step`, on one real arrival at a time."""

import copy
import math
import random
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from onlineco.compiler.interpreter import leaves, shaped_like
from onlineco.contract.holdings import Taken
from onlineco.contract.plain_draws import PlainDraw
from onlineco.contract.task import Task
from onlineco.core.errors import UserError, check_integer
from onlineco.core.rules import DECLINE, Values
from onlineco.interpreted.episode import Episode, blaming
from onlineco.interpreted.probe import probed
from onlineco.interpreted.scorer import Sight, softmax
from onlineco.language.flat import as_json
from onlineco.serving import plain_states
from onlineco.serving.answers import actions_for, not_allowed, spoken
from onlineco.serving.descriptions import plain
from onlineco.serving.episode import least_accepted, priced_input, warn_of_a_guess
from onlineco.serving.outcomes import checked_outcomes


class InterpretedLedger:
    """It does what `EpisodeLedger` does. Each step works on a copy, so one that fails changes nothing."""

    optional_keys = ("awaited", "types")

    def __init__(self, task: Task, learned: Any, seed: int | None) -> None:
        self.task, self.inputs, self.learned, self.seed = task, task.inputs, learned, seed
        self.outcomes = {name: np.asarray(x).dtype.name for name, x in probed(task).outcomes.items()}
        self.terms = plain(task.holdings.terms() or {})
        self.draw, self.draws, self.has_warned = PlainDraw(), 0, False
        self.taken: tuple[Values, int, Any] | None = None  # by the last decision, and from which state
        self.reset()

    def reset(self) -> None:
        self.held, self.step, self.ended, self.memory = self._started(), 0, False, None
        self.draws += 1
        self.awaited: tuple[Any, ...] | None = None  # the last step, as `_played` takes it

    @property
    def is_over(self) -> bool:
        return self.step == self.task.n and not self.task.long_run

    def record(self, values: tuple[float, ...], answer: Any, step: Any = None) -> Any:
        return self.decide(values, None, step, [answer])

    def decide(
        self, values: tuple[float, ...], uniform: float | None, step: Any = None, made: Sequence[Any] = ()
    ) -> Any:
        t, held, ended, memory = self._next()
        if step is not None:
            check_integer(
                str(self.inputs.step_input), int(step) if step % 1 == 0 else step, t, self.task.n - 1
            )
            t = int(step)
        memory, arrival = self.inputs.perceive(memory, values)
        option, awaited, self.taken = DECLINE, None, None
        given = actions_for(self.task, memory, arrival, made[0], ended) if made else []
        if not ended:
            given = [x for x in given if self._permits(t, held, self._typed(arrival), x)]
            if made and not given:
                raise not_allowed(*made)
            option = given[0] if made else self._chosen(t, held, self._typed(arrival), uniform)
            awaited = t, held, self._typed(arrival), option, self.draws + 1, dict[str, Any]()
            self.taken = (arrival, option, held) if option != DECLINE else None
            held, ended = self._played(*awaited)
        if self.awaited and not (self.is_over or self.has_warned):
            missing = [name for name in self.outcomes if name not in self.awaited[-1]]
            if missing or not self.outcomes:
                self.has_warned = warn_of_a_guess(missing)
        self.held, self.ended, self.step, self.draws = held, ended, t + 1, self.draws + 2
        self.awaited = awaited if self.draw.is_used else None
        self.memory, answer = self.inputs.answer(memory, arrival, spoken(self.task, option))
        return answer

    def _chosen(self, t: int, state: Any, arrival: Any, uniform: float | None) -> Any:
        def choose(partway: Any) -> int:
            chances = self.chances(t, state, partway)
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

    def chances(self, t: int, state: Any, arrival: Any) -> np.ndarray:
        """Of declining, and then of each option."""
        return chances_at(self.task, self.learned, t, state, arrival)

    def price(self, values: tuple[float, ...]) -> float:
        (t, held, ended, memory), place = self._next(), priced_input(self.task)

        def accepts(value: float) -> bool:
            _, arrival = self.inputs.perceive(memory, (*values[:place], value, *values[place + 1 :]))
            return bool(self.chances(t, held, self._typed(arrival)).argmax())

        return math.inf if ended else least_accepted(self.task, accepts, values[place])

    def receipt(self, answer: Any) -> Any:
        if self.taken is None:
            return None
        arrival, option, before = self.taken
        return Taken(
            plain(arrival), plain(option), as_json(answer), self.task.holdings.note(before, self.held)
        )._asdict()

    def give_back(self, receipt: Any) -> None:
        holdings, taken = (
            self.task.holdings,
            Taken(**receipt | {"option": spoken(self.task, receipt["option"])}),
        )
        held, memory = holdings.without(copy.deepcopy(self.held), plain(self.memory), taken)
        self.held, self.memory, self.ended, self.awaited = holdings.checked(held, memory), memory, False, None

    def checked_outcomes(self, outcomes: Mapping[str, Any]) -> dict[str, Any]:
        return checked_outcomes(self.outcomes, outcomes)

    def report(self, outcomes: Mapping[str, Any]) -> None:
        if self.awaited:
            awaited = *self.awaited[:-1], self.awaited[-1] | dict(outcomes)
            (self.held, self.ended), self.awaited = self._played(*awaited), awaited
        elif not self.ended:
            raise UserError("no decision awaits its outcome")

    @property
    def state(self) -> dict[str, Any]:
        (held, awaited), types = plain_states.written((self.held, self.awaited))
        found = {"step": self.step, "ended": self.ended, "state": held, "memory": plain(self.memory)}
        return found | {"awaited": awaited, "types": types, "random": self.draws}

    def assign(self, changes: Mapping[str, Any]) -> None:
        new = self.state | dict(changes)
        if "state" in changes:  # it takes the place of any guess
            new["awaited"] = changes.get("awaited")
        check_integer("step", new["step"], 0, self.task.n)
        check_integer("random", new["random"], 0, 2**63)
        if new["ended"] not in (True, False):
            raise UserError(f"ended must be true or false, not {new['ended']!r:.60}")
        try:
            *_, of_held, of_awaited = new["types"]
            held = plain_states.read(new["state"], of_held)
            awaited = new["awaited"] and plain_states.read(new["awaited"], of_awaited)
            self.chances(0, held, self.task.plain_arrival)
        except (TypeError, ValueError, LookupError) as error:
            raise UserError(f"state must have the form that the problem gives it: {error}") from None
        self.held, self.awaited = self.task.holdings.checked(held, new["memory"]), awaited
        self.step, self.ended, self.memory = int(new["step"]), bool(new["ended"]), new["memory"]
        self.draws = int(new["random"])

    def last_change(self) -> tuple[dict[str, Any], dict[str, Any]]:
        return self.state, {}

    def _next(self) -> tuple[int, Any, bool, Any]:
        """What the next arrival meets: the step, the state, whether that has ended, and the memory."""
        if self.is_over:
            return 0, self._started(), False, None
        return min(self.step, self.task.n - 1), self.held, self.ended, self.memory

    def _started(self) -> Any:
        self.draw.restart(self._key(self.draws))
        with blaming(self.task.name):
            return self.task.methods.start(self.draw)

    def _played(
        self, t: int, held: Any, arrival: Any, option: int, draws: int, reported: dict[str, Any]
    ) -> tuple[Any, bool]:
        with blaming(self.task.name):
            episode = Episode(self.task, self.draw, copy.deepcopy(held))
            episode.t, self.draw.reported = t, reported
            _, done = episode.step(arrival, option, self._key(draws))
        return episode.state, bool(done)

    def _key(self, draws: int) -> int:
        return random.Random(f"{self.seed} {draws}").getrandbits(128)

    def _typed(self, values: Values) -> Any:
        """In the form that `arrive` gives, and with its whole numbers and flags."""
        if not self.inputs.are_the_arrival:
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
