"""The episode loop that the engines compile."""

import functools
import itertools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np

from onlineco import ops
from onlineco.compiler.engine import Grid, Results
from onlineco.compiler.interpreter import leaves, shaped_like
from onlineco.contract.draws import Draw
from onlineco.contract.dynamics import Transition
from onlineco.contract.task import Task
from onlineco.core.rng import Key, starting_words
from onlineco.core.rules import Rule, Values
from onlineco.ops import Lanes
from onlineco.ops.arrays import only_if
from onlineco.policies.basis import Basis

Carried = TypeVar("Carried")

MEASURE = "measure "  # before its name, among a kernel's results
_COUNTED = 4  # steps, for each uncounted one of a lengthened run


class Episode(NamedTuple):
    alive: Lanes  # 1.0 or 0.0: a CPU carries numbers through a loop faster than flags
    total: Lanes  # of the regularised rewards
    state: Values
    steps: Lanes = 0.0  # that it has played
    measures: Values = ()  # their totals, if it starts with any

    def afresh(self) -> "Episode":
        return self._replace(total=0.0, measures=(0.0,) * len(self.measures))


class Playing(NamedTuple):
    """Episodes that share their random numbers, so that each arrival is drawn just once."""

    words: Values  # the place in the random stream
    episodes: tuple[Episode, ...]


Look = Callable[[Lanes, Episode, Values, Lanes], None]  # of the step, the episode, its arrival and its action


def begin(grid: Grid, task: Task, key: Key, with_measures: bool = False) -> Playing:
    """Each lane's episode, before its first arrival."""
    draw = Draw(starting_words(key, grid.iteration, grid.group, grid.lane))
    state = task.dynamics.start(draw)
    measures = (0.0,) * len(task.dynamics.measure_names) if with_measures else ()
    return Playing(draw.words, (Episode(1.0, 0.0, state, measures=measures),))


def play(
    grid: Grid,
    task: Task,
    rule: Rule,
    playing: Playing,
    start: Lanes,
    stop: Lanes,
    reg: float = 0.0,
    look: Look | None = None,
    until_alike: bool = False,
    are_possible: Values = (),
    now: Lanes = 0,
) -> Playing:
    """Follow `rule` from step `start` to just before `stop`. An ended episode adds nothing.

    A discount counts from the step `now`.
    `until_alike` ends two episodes once they are in the same state, since they would earn the same. Only an
    episode that a policy could have reached, and that `are_possible` says so of, can go wrong.
    """
    dynamics = task.dynamics

    def advance(t: Lanes, words: Values, episode: Episode, is_possible: Lanes) -> tuple[Values, Episode]:
        bonus = 0.0

        def before_acting(arrival: Values, action: Lanes) -> None:
            nonlocal bonus
            if reg:
                bonus = reg * task.reward_scale * dynamics.obeying(rule).entropy(t, episode.state, arrival)
            if look:
                look(t, episode, arrival, action)

        with only_if((episode.alive > 0) & is_possible):
            step = dynamics.advance(t, words, episode.state, rule, look=before_acting)
        return step.words, _after(task, episode, step._replace(reward=step.reward + bonus), t - now)

    def advance_all(t: Lanes, so_far: Playing) -> Playing:
        pairs = zip(so_far.episodes, itertools.chain(are_possible, itertools.repeat(True)))
        words, episodes = zip(*(advance(t, so_far.words, *pair) for pair in pairs))
        return Playing(words[0], _ended_if_alike(*episodes) if until_alike else episodes)

    def any_alive(so_far: Playing) -> Lanes:
        return functools.reduce(ops.maximum, (episode.alive for episode in so_far.episodes))

    return repeat_while(grid, any_alive, advance_all, playing, start, stop)


def _after(task: Task, episode: Episode, step: Transition, delay: Lanes) -> Episode:
    def added(total: Lanes, amount: Lanes) -> Lanes:
        return total + ops.where(episode.alive > 0, task.discounted(amount, delay), 0.0)

    return Episode(
        alive=ops.where(step.done, 0.0, episode.alive),
        total=added(episode.total, step.reward),
        state=step.state,
        steps=episode.steps + episode.alive,
        measures=tuple(map(added, episode.measures, step.measures)),
    )


def are_alike(one: Values, other: Values) -> Lanes:
    found: Lanes = True
    for mine, theirs in zip(leaves(one), leaves(other)):
        found = found & ((mine == theirs).all() if isinstance(mine, ops.Array) else mine == theirs)
    return found


def where_all(condition: Lanes, one: Any, other: Any) -> Any:
    """`ops.where` for nested tuples."""
    return shaped_like(other, (ops.where(condition, *pair) for pair in zip(leaves(one), leaves(other))))


def _ended_if_alike(first: Episode, second: Episode) -> tuple[Episode, Episode]:
    alive = ops.where(are_alike((first.alive, first.state), (second.alive, second.state)), 0.0, 1.0)
    return first._replace(alive=alive * first.alive), second._replace(alive=alive * second.alive)


def repeat_while(
    grid: Grid,
    goes_on: Callable[[Carried], Lanes],
    body: Callable[[Lanes, Carried], Carried],
    first: Carried,
    start: Lanes,
    stop: Lanes,
) -> Carried:
    """`grid.repeat` for nested tuples. It may stop early once `goes_on` is 0.0 in all lanes."""

    def flat(carried: Carried) -> Values:
        return goes_on(carried), *leaves(carried)

    def nested(values: Values) -> Carried:
        _, *entries = values
        return shaped_like(first, iter(entries))

    return nested(grid.repeat(start, stop, lambda t, values: flat(body(t, nested(values))), flat(first)))


@dataclass(frozen=True)
class Evaluation:
    """Whole episodes under `rule` or, if that is None, under the learner.

    In the long run, the total is that of an average step, once the start is forgotten. To tell whether it is,
    `early` is the like for the second half of the uncounted steps.
    """

    task: Task
    basis: Basis
    key: Key
    rule: Rule | None = None
    is_deployed: bool = False  # whether the learner plays as in `decide`
    is_plain_total: bool = False  # whether even a long run is just added up from its start
    lengthened: int = 1  # the factor on a long run's uncounted steps
    given_lengths: tuple[int, int] | None = None  # in the place of its own

    @property
    def lengths(self) -> tuple[int, int]:
        """The steps that do not count, and those that do. A slow system needs more of both."""
        if self.given_lengths:
            return self.given_lengths
        uncounted = self.task.uncounted_steps * self.lengthened
        return uncounted, max(self.task.scored_steps, uncounted * (self.lengthened > 1) * _COUNTED)

    @property
    def inputs(self) -> dict[str, tuple[int, ...]]:
        return {"policy": self.basis.table_shape}

    def __call__(self, grid: Grid, policy: Any) -> Results:
        task, rule = self.task, self.rule or self.basis.rule(policy)
        if self.is_deployed:
            rule = task.dynamics.deployed(rule)
        (uncounted, counted), first = self.lengths, begin(grid, task, self.key, with_measures=True)
        if self.is_plain_total or not task.is_per_step:
            (ended,) = play(grid, task, rule, first, 0, counted).episodes
            return {"total": _in_two(ended.total), "played": [ended.steps], **_measures(task, ended, counted)}
        half = uncounted // 2

        def edge(number: Lanes) -> Lanes:
            return ops.where(number < 2, number * half, uncounted + (number - 2) * counted)

        def stretch(number: Lanes, so_far: tuple[Playing, Lanes]) -> tuple[Playing, Lanes]:
            """In a loop, so that it is compiled once. It also keeps the total of the stretch before."""
            (words, (episode,)), _ = so_far
            afresh = Playing(words, (episode.afresh(),))
            return play(grid, task, rule, afresh, edge(number), edge(number + 1)), episode.total

        (_, (ended,)), early = repeat_while(grid, lambda so_far: 1.0, stretch, (first, 0.0), 0, 3)
        return {
            "total": _in_two(ended.total / counted),
            "early": _in_two(early / (uncounted - half)),
            "played": [ended.steps],
            **_measures(task, ended, counted),
        }


def _measures(task: Task, ended: Episode, steps: int) -> Results:
    totals = zip(task.dynamics.measure_names, ended.measures)
    return {MEASURE + name: _in_two(total / task.measure_divisor(steps)) for name, total in totals}


def measures_in(results: Mapping[str, Any]) -> dict[str, Any]:
    return {name.removeprefix(MEASURE): x for name, x in results.items() if name.startswith(MEASURE)}


def _in_two(total: Lanes) -> list[Lanes]:
    """A kernel's results are float32, in which a large total would hide a small gain."""
    return [total, total - ops.single(total)]


@dataclass(frozen=True)
class Replay:
    """A lane for each run of given arrivals. It notes the action at each step, counted from 1."""

    task: Task
    key: Key
    rule: Rule
    arrivals: tuple[np.ndarray, ...]  # each [runs, n]
    lengths: np.ndarray  # of the runs

    def __call__(self, grid: Grid) -> Results:
        entries, n = [np.ravel(x) for x in self.arrivals], self.task.n

        def advance(t: Lanes, now: Playing) -> Playing:
            (episode,) = now.episodes
            arrival = tuple(ops.lookup(entry, grid.lane * n + t) for entry in entries)
            with only_if(episode.alive > 0):
                step = self.task.dynamics.advance(t, now.words, episode.state, self.rule, arrival)
            grid.note("action", t, episode.alive * (next(leaves((step.action,))) + 1))
            is_last = step.done | (t + 1 >= ops.lookup(self.lengths, grid.lane))
            return Playing(step.words, (_after(self.task, episode, step._replace(done=is_last), t),))

        first = begin(grid, self.task, self.key, with_measures=True)
        (ended,) = repeat_while(grid, lambda now: now.episodes[0].alive, advance, first, 0, n).episodes
        # A kernel's results are float32. These three add up to the total, to every digit.
        rest = ended.total - ops.single(ended.total)
        return {"total": [ended.total, rest, rest - ops.single(rest)], **_measures(self.task, ended, n)}
