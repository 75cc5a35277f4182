"""A ledger's steps for a problem that does not compile: its own methods, on a copy of the state."""

import collections
import copy
import enum
import random
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from onlineco import ops
from onlineco.compiler.interpreter import leaves, shaped_like
from onlineco.contract.interpreter import Episode, blaming
from onlineco.contract.plain_draws import PlainDraw
from onlineco.contract.probe import probed
from onlineco.contract.task import Task
from onlineco.core.errors import UserError, check_integer
from onlineco.core.options import Mixed, listed_in
from onlineco.core.rules import DECLINE, Rule, Values
from onlineco.core.user_code import is_ours, is_users
from onlineco.language.flat import fields_in, instance_of
from onlineco.policies.scorer import Scorer, softmax
from onlineco.serving.ledger import Position, Step, Steps

_SEQUENCES: dict[str, Any] = {kind.__name__: kind for kind in (list, tuple, set, frozenset)}


class InterpretedSteps(Steps):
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

    def if_random(self, last: Step) -> tuple[Any, Any]:
        return last.state, last.arrival

    def draws(self) -> bool:
        return self.draw.is_used

    def shaped(self, state: Any) -> Any:
        return copy.deepcopy(state)

    def checked(self, shaped: Any, memory: Any) -> Any:
        return self.task.holdings.checked(shaped, memory)

    def written(self, at: Position, awaited: Step | None) -> dict[str, Any]:
        (state, last), types = written((at.state, awaited and tuple(awaited)))
        return {"state": state, "awaited": last, "types": types, "random": at.random}

    def read(self, new: Mapping[str, Any], is_assigned: bool) -> tuple[Position, Step | None]:
        check_integer("random", new["random"], 0, 2**63)
        try:
            *_, of_state, of_awaited = new["types"]
            state = read(new["state"], of_state)
            awaited = Step(*read(new["awaited"], of_awaited)) if new["awaited"] else None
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
        action = 0 if action == DECLINE and self.task.choices.listing else action
        return with_amounts(self.task, self.learned, t, state, arrival, action)

    def _permits(self, t: int, state: Any, arrival: Any, action: Any) -> bool:
        if self.task.choices.turns or self.task.choices.amounts:
            return bool(self.task.choices.permits(t, state, arrival, action))
        with blaming(self.task.name):
            episode = _met(self.task, t, state, arrival)
        return episode.may_decline if action == DECLINE else action in episode.options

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
            if isinstance(model, str | enum.Enum):
                label = self.task.labels.texts[x]
                return label if isinstance(model, str) else type(model)[label]
            return type(model)(x) if x % 1 == 0 else x

        return shaped_like(example, map(like, leaves(example)))


def _met(task: Task, t: int, state: Any, arrival: Any) -> Episode:
    episode = Episode(task, None, state)  # type: ignore[arg-type]
    episode.t = t
    episode.meet(arrival)
    return episode


def chances_at(task: Task, rule: Rule, t: int, state: Any, arrival: Any) -> np.ndarray:
    found = np.zeros(task.options + 1)
    with blaming(task.name):
        episode = _met(task, t, state, arrival)
        if isinstance(rule, Scorer):
            sight = rule.look_at([episode])
            np.add.at(found, sight.actions[0] + 1, softmax(rule.logits(sight)[0].astype(float)))
        else:
            found[listed_in(episode.chosen_by(rule, 0.0)) + 1] = 1
    return found


def with_amounts(task: Task, rule: Any, t: int, state: Any, arrival: Any, listed: Any) -> Any:
    """The whole action, once any listed choices are made."""
    if not (amounts := task.choices.amounts):
        return listed
    with blaming(task.name):
        if not isinstance(rule, Scorer):
            return Mixed(listed, rule.choose(t, state, arrival, 0.0).amounts)
        assert rule.amounts
        partway, option = task.choices.last(arrival, listed)
        sight = rule.look_at(episodes := [_met(task, t, state, partway)])
        seen = rule.variables(t, sight.rows, sight.actions, (sight.actions == option).argmax(axis=1))
        (shares,) = rule.amounts.shares(seen, rule.amounts.rows_of(episodes))
    return Mixed(listed, ops.Array(amounts.number(np.arange(amounts.count), shares)))


def written(value: Any) -> tuple[Any, Any]:
    kind = type(value)
    if isinstance(value, enum.Enum):
        return value.name, ["member", _name_of(kind)]
    if isinstance(value, str | int | float | None | np.generic):
        return value.item() if isinstance(value, np.generic) else value, None
    if isinstance(value, np.ndarray | ops.Array):
        numbers = np.asarray(getattr(value, "storage", value))
        return numbers.tolist(), [kind.__name__, numbers.dtype.name]
    if kind is dict and not all(isinstance(key, str) for key in value):
        pairs, types = written(list(value.items()))
        return pairs, ["pairs", types]
    if kind in (*_SEQUENCES.values(), collections.deque):
        each = [written(x) for x in value]
        return [x for x, _ in each], [kind.__name__, getattr(value, "maxlen", None), *(x for _, x in each)]
    name = None if kind is dict else _name_of(kind)
    fields = value._asdict() if hasattr(value, "_fields") else value if kind is dict else fields_in(value)
    parts = {key: written(x) for key, x in fields.items()}
    return {key: x for key, (x, _) in parts.items()}, [
        "fields",
        name,
        {key: x for key, (_, x) in parts.items()},
    ]


def read(value: Any, types: Any) -> Any:
    match types:
        case None:
            return value
        case ["member", name]:
            return _class_named(name)[value]
        case ["ndarray" | "Array" as kind, dtype]:
            return np.array(value, dtype) if kind == "ndarray" else ops.array(value)
        case ["pairs", inner]:
            return dict(read(value, inner))
        case ["fields", name, inner]:
            kind = dict if name is None else _class_named(name)
            given = value if isinstance(value, Mapping) else dict(zip(inner, value, strict=True))
            fields = {key: read(given[key], inner.get(key)) for key in (given if name is None else inner)}
            return kind(**fields) if hasattr(kind, "_fields") else instance_of(kind, fields)
    kind, longest, *inner = types
    entries = [read(x, inner[min(place, len(inner) - 1)] if inner else None) for place, x in enumerate(value)]
    return collections.deque(entries, longest) if kind == "deque" else _SEQUENCES[kind](entries)


def _name_of(kind: type) -> str:
    if not (is_users(kind.__module__, "") or is_ours(kind.__module__)):
        raise UserError(f"this state cannot be stored, since it holds a library's {kind.__name__}")
    return f"{kind.__module__}:{kind.__qualname__}"


def _class_named(name: str) -> Any:
    """Among the modules that are loaded, since a stored state never makes this package import code."""
    module, _, own = name.rpartition(":")
    found = getattr(sys.modules.get(module), own, None)
    if not isinstance(found, type):
        raise UserError(f"this state holds a {own}, which {module} does not define")
    _name_of(found)
    return found
