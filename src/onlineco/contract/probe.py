"""Random episodes show what an interpreted problem observes, and how that becomes a row of numbers."""

import copy
import enum
import itertools
import math
import random
import time
from collections.abc import Iterable, Iterator, Mapping, Set
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from onlineco import ops
from onlineco.contract.interpreter import Episode, as_shard
from onlineco.contract.plain_draws import PlainDraw
from onlineco.contract.signatures import option_parameter
from onlineco.contract.task import Task
from onlineco.core.errors import UserError
from onlineco.core.options import Mixed
from onlineco.core.rules import DECLINE
from onlineco.language.flat import fields_in

_LENGTH = "length"
_STEPS, _MOST_OBSERVED = 300, 2000
_FEWEST_STEPS, _MOST_SECONDS = 30, 1.0  # for a slow simulator


class Layout(NamedTuple):
    """The names of the variables. One that an observation lacks is 0, and one that it adds is not seen."""

    names: tuple[str, ...] = ()
    is_flat: bool = False  # whether every observation is just those numbers, in this order
    is_shared: bool = False  # whether one observation serves all options

    @classmethod
    def of(cls, examples: list[Any], is_shared: bool) -> "Layout":
        each = [dict(_named(example)) for example in examples]
        names = dict.fromkeys(itertools.chain.from_iterable(each))
        is_flat = all(list(own) == list(each[0]) for own in each) and all(map(_is_flat, examples))
        is_idle = {x for x in names if x.endswith(f" {_LENGTH}") and len({own.get(x) for own in each}) == 1}
        kept = tuple(name.strip() for name in names if name not in is_idle)
        return cls(kept or ("nothing",), is_flat, is_shared)

    def row(self, observed: Any) -> Any:
        keys = tuple(observed) if type(observed) is dict else getattr(observed, "_fields", self.names)
        if self.is_flat and keys == self.names:
            return list(observed.values()) if type(observed) is dict else observed
        found = {name.strip(): x for name, x in _named(observed)}
        if self.is_flat and found.keys() != set(self.names):
            raise UserError(
                f"the policy was trained to see {', '.join(self.names):.150}, not {', '.join(found):.150}"
            )
        return [found.get(name, 0) for name in self.names]


def _is_flat(observed: Any) -> bool:
    entries = list(observed.values()) if type(observed) is dict else observed
    is_row = isinstance(entries, tuple | list) or (isinstance(entries, np.ndarray) and entries.ndim == 1)
    return is_row and len(entries) > 0 and all(isinstance(x, Real | np.bool_) for x in entries)


def _named(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(value, Real | np.bool_):
        yield path or "x", value
    elif isinstance(value, str | enum.Enum | None):
        yield f"{path} is {getattr(value, 'name', value)}", 1
    elif isinstance(value, ops.Array | np.ndarray):
        entries = np.ravel(value.storage if isinstance(value, ops.Array) else value).tolist()
        yield from _named(entries if getattr(value, "ndim", 1) else entries[0], path)
    elif isinstance(value, Set):
        yield f"{path} {_LENGTH}", len(value)
        yield from ((f"{path} has {member}", 1) for member in sorted(value, key=str))
    elif isinstance(value, Iterable) and not isinstance(value, Mapping) and not hasattr(value, "_fields"):
        yield f"{path} {_LENGTH}", len(entries := list(value))
        for place, entry in enumerate(entries):
            yield from _named(entry, f"{path or 'x'}[{place}]")
    else:
        fields = value._asdict() if hasattr(value, "_fields") else value
        for name, entry in (fields if isinstance(fields, Mapping) else fields_in(fields)).items():
            if not str(name).startswith("_"):  # a library's inner workings
                yield from _named(entry, f"{path}.{name}" if path else str(name))


class Probe(NamedTuple):
    layout: Layout
    has_twin_options: bool  # that look alike to a policy
    outcomes: dict[str, Any]  # an example of each
    measure_names: tuple[str, ...]
    samples: np.ndarray  # [samples, 2, variables]: of the first option and of the last
    seconds_per_step: float


def probed(task: Task) -> Probe:
    with as_shard(task, "probe"):
        started = time.perf_counter()
        rewards, offers, is_shared, outcomes, measures = _played(task, _STEPS, started + _MOST_SECONDS)
        seconds = time.perf_counter() - started
        if not offers:
            raise UserError(f"{task.name} had no eligible option in {len(rewards)} steps of random play")
        layout = Layout.of([x for own in offers for x in own], is_shared)
        if not task.is_environment and _played(task, len(rewards), math.inf)[0] != rewards:
            raise UserError(
                f"{task.name} gave two results on the same draws; "
                "keep no hidden state, and take all randomness from `draw`"
            )
    rows = [[tuple(layout.row(x)) for x in own] for own in offers]
    samples = np.nan_to_num(np.array([(own[0], own[-1]) for own in rows], float), posinf=0, neginf=0)
    has_twins = task.options > 1 and (is_shared or any(len(set(own)) < len(own) for own in rows))
    return Probe(layout, has_twins, outcomes, tuple(measures), samples, seconds / len(rewards))


def first_steps(task: Task) -> list[float]:
    """The rewards and the observed numbers of some random play."""
    with as_shard(task, "probe"):
        rewards, offers, *_ = _played(task, _FEWEST_STEPS, math.inf)
    return [*rewards, *(float(x) for _, x in _named(offers))]


def _played(
    task: Task, steps: int, deadline: float
) -> tuple[list[float], list[list[Any]], bool, dict[str, Any], dict[str, float]]:
    luck, draw, rewards, offers = random.Random(0), PlainDraw(), list[float](), list[list[Any]]()
    is_shared, observed = not option_parameter(task.methods.observer), 0
    measures: dict[str, float] = {}
    while len(rewards) < steps:
        draw.restart(luck.getrandbits(128))
        episode, done = Episode(task, draw, task.methods.start(draw)), False
        while not done and episode.t < task.n and len(rewards) < steps:
            episode.arrive(luck.getrandbits(128))
            if len(episode.options) and observed < _MOST_OBSERVED:
                offers.append(_snapshot(episode.observed(is_shared)))
                observed += len(offers[-1])
            action: Any = luck.choice([*episode.options, *[DECLINE] * episode.may_decline])
            if amounts := task.choices.amounts:
                action = Mixed(action, amounts.at(lambda entry: luck.random()))
            reward, done = episode.act(action, luck.getrandbits(128))
            rewards.append(reward)
            measures |= episode.measures
            if time.perf_counter() > deadline:
                steps = min(steps, max(len(rewards), _FEWEST_STEPS))
    return rewards, offers, is_shared, draw.outcomes, measures


def _snapshot(observed: list[Any]) -> list[Any]:
    """It may be the state itself, which is about to change."""
    try:
        return copy.deepcopy(observed)
    except TypeError:
        raise UserError("the policy would see an object that has no numbers; write `observe`") from None
