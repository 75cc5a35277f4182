"""The episode loop that the engines compile."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from onlineco import ops
from onlineco.compiler.engine import Grid
from onlineco.compiler.interpreter import leaves, shaped_like
from onlineco.contract.draws import Draw
from onlineco.contract.dynamics import Dynamics
from onlineco.contract.feeds import with_feed
from onlineco.contract.problem import Problem
from onlineco.core.rng import Key, starting_words
from onlineco.core.rules import Rule, Values
from onlineco.models.basis import Basis
from onlineco.ops import Lanes


class Episode(NamedTuple):
    alive: Lanes  # 1.0 or 0.0: a CPU carries numbers through a loop faster than flags
    total: Lanes  # of the regularised rewards
    state: Values
    steps: Lanes = 0.0  # that it has played


def begin(grid: Grid, dynamics: Dynamics, key: Key) -> tuple[Values, Episode]:
    """A lane's place in its random stream, and its episode before the first arrival."""
    draw = Draw(starting_words(key, grid.iteration, grid.group, grid.lane))
    state = dynamics.start(draw)
    return draw.words, Episode(1.0, 0.0, state)


def play(
    grid: Grid,
    dynamics: Dynamics,
    rule: Rule,
    words: Values,
    episodes: tuple[Episode, ...],
    start: Lanes,
    stop: Lanes,
    reg: float = 0.0,
    look: Callable[..., None] | None = None,
) -> tuple[Values, tuple[Episode, ...]]:
    """Follow `rule` from step `start` to just before `stop`. An ended episode adds nothing.

    The episodes share their random numbers, so each arrival is drawn just once. `look` is given an
    episode, its (step, state, arrival) and the action chosen there.
    """

    def advance(t: Lanes, words: Values, episode: Episode) -> tuple[Values, Episode]:
        (alive, total, state, steps), bonuses = episode, []

        def before(at: Any, action: Any) -> None:
            if reg:
                bonuses.append(reg * dynamics.problem.reward_scale * dynamics.obeying(rule).entropy(*at))
            if look:
                look(episode, at, action)

        step = dynamics.advance(t, words, state, rule, look=before)
        total = total + ops.where(alive > 0, sum(bonuses, step.reward), 0.0)
        return step.words, Episode(ops.where(step.done, 0.0, alive), total, step.state, steps + alive)

    def pack(words: Values, episodes: tuple[Episode, ...]) -> Values:
        return functools.reduce(ops.maximum, (each.alive for each in episodes)), *leaves((words, episodes))

    def unpack(carry: Values) -> tuple[Values, tuple[Episode, ...]]:
        return shaped_like((words, episodes), iter(carry[1:]))

    def body(t: Lanes, carry: Values) -> Values:
        words, episodes = unpack(carry)
        later, episodes = zip(*(advance(t, words, each) for each in episodes))
        return pack(later[0], episodes)

    return unpack(grid.repeat(start, stop, body, pack(words, episodes)))


@dataclass(frozen=True)
class Evaluation:
    """Whole episodes under `rule` or, if None, the learner. The one output is the total reward."""

    problem: Problem
    basis: Basis
    key: Key
    rule: Rule | None = None

    def __call__(self, grid: Grid, table: Any) -> list[Lanes]:
        rule = self.rule or self.basis.rule(table)
        dynamics = Dynamics(rule.stand_in or self.problem)
        words, first = begin(grid, dynamics, self.key)
        _, (ended,) = play(grid, dynamics, rule, words, (first,), 0, self.problem.n)
        return [ended.total]


@dataclass(frozen=True)
class Replay:
    """A lane for each run of given arrivals, each of whose entries is [runs, n].

    The outputs add up to the total reward, to every digit. The option taken at each step follows.
    """

    problem: Problem
    key: Key
    rule: Rule
    arrivals: tuple[np.ndarray, ...]
    lengths: np.ndarray  # of the runs

    def __call__(self, grid: Grid, table: Any) -> list[Lanes]:
        dynamics, n = Dynamics(with_feed(self.rule.stand_in or self.problem, None)), self.problem.n
        entries, (words, first) = [np.ravel(x) for x in self.arrivals], begin(grid, dynamics, self.key)

        def body(t: Lanes, carry: Values) -> Values:
            alive, total, words, state = shaped_like(start, iter(carry))
            arrival = tuple(ops.lookup(x, grid.lane * n + t) for x in entries)
            step = dynamics.advance(t, words, state, self.rule, arrival)
            grid.note(t, n, alive * (step.option + 1))
            return tuple(
                leaves(
                    (
                        alive * (~step.done & (t + 1 < ops.lookup(self.lengths, grid.lane))),
                        total + ops.where(alive > 0, step.reward, 0.0),
                        step.words,
                        step.state,
                    )
                )
            )

        start = 1.0, 0.0, words, first.state
        total = grid.repeat(0, n, body, tuple(leaves(start)))[1]
        rest = total - ops.single(total)
        return [total, rest, rest - ops.single(rest)]
