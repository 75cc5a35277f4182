"""A few episodes at random, which show what an interpreted problem observes, and whether it repeats."""

import copy
import random
import time
from typing import Any, NamedTuple

from onlineco.adapter.signatures import option_parameter
from onlineco.contract.plain_draws import PlainDraw
from onlineco.contract.task import Task
from onlineco.core.errors import UserError
from onlineco.core.rules import DECLINE
from onlineco.interpreted.episode import Episode
from onlineco.interpreted.layout import Layout
from onlineco.interpreted.shards import as_shard

_STEPS, _MOST_OBSERVED = 300, 2000


class Probe(NamedTuple):
    layout: Layout
    has_twin_options: bool  # that look alike to a policy
    outcomes: dict[str, Any]  # an example of each
    measure_names: tuple[str, ...]
    seconds_per_step: float


def probed(task: Task) -> Probe:
    with as_shard(task, "probe"):
        started = time.perf_counter()
        rewards, offers, is_shared, outcomes, measures = _played(task)
        seconds = time.perf_counter() - started
        if not offers:
            raise UserError(f"{task.name} had no eligible option in {len(rewards)} steps of random play")
        layout = Layout.of([x for own in offers for x in own], is_shared)
        if not task.is_environment and _played(task)[0] != rewards:
            raise UserError(
                f"{task.name} gave two results on the same draws; "
                "keep no hidden state, and take all randomness from `draw`"
            )
    rows = ([tuple(layout.row(x)) for x in own] for own in offers)
    has_twins = task.options > 1 and (is_shared or any(len(set(own)) < len(own) for own in rows))
    return Probe(layout, has_twins, outcomes, tuple(measures), seconds / len(rewards))


def _played(task: Task) -> tuple[list[float], list[list[Any]], bool, dict[str, Any], dict[str, float]]:
    luck, draw, rewards, offers = random.Random(0), PlainDraw(), list[float](), list[list[Any]]()
    is_shared, observed = not option_parameter(task.methods.observer), 0
    measures: dict[str, float] = {}
    while len(rewards) < _STEPS:
        draw.restart(luck.getrandbits(128))
        episode, done = Episode(task, draw, task.methods.start(draw)), False
        while not done and episode.t < task.n and len(rewards) < _STEPS:
            episode.arrive(luck.getrandbits(128))
            if len(episode.options) and observed < _MOST_OBSERVED:
                offers.append(_snapshot(episode.observed(is_shared)))
                observed += len(offers[-1])
            action = luck.choice([*episode.options, *[DECLINE] * episode.may_decline])
            reward, done = episode.act(action, luck.getrandbits(128))
            rewards.append(reward)
            measures |= episode.measures
    return rewards, offers, is_shared, draw.outcomes, measures


def _snapshot(observed: list[Any]) -> list[Any]:
    """It may be the state itself, which is about to change."""
    try:
        return copy.deepcopy(observed)
    except TypeError:
        raise UserError("the policy would see an object that has no numbers; write `observe`") from None
