"""A shard of episodes, which advance together. What it gives depends on its name alone."""

import functools
import itertools
import logging
import pickle
import random
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor
from typing import Any, NamedTuple

import numpy as np

from onlineco import ops
from onlineco.contract.interpreter import TRUNCATED, Episode, as_shard
from onlineco.contract.plain_draws import PlainDraw
from onlineco.contract.task import Task
from onlineco.core.errors import UserError
from onlineco.core.options import Mixed, listed_in
from onlineco.core.rules import Rule
from onlineco.core.user_code import is_users
from onlineco.policies.basis import TWINS
from onlineco.policies.scorer import Offers, Scorer, softmax

_KEY_BITS = 128
_TOGETHER = 64  # lanes
log = logging.getLogger(__name__)


class Turn(NamedTuple):
    """One decision of the lanes that are still playing."""

    lanes: list[int]
    rewards: list[float]
    measures: list[dict[str, float]]
    sight: Offers | None = None
    logits: Any = None
    ranks: Any = None  # the columns of the action that was taken or taught, and of a draw from the others
    nudges: Any = None  # see `Walked`
    rows: Any = None
    cut_lanes: list[int] = []  # noqa: RUF012
    cut_sight: Offers | None = None  # what those would have seen next
    number: int = 0  # of the decision, in those episodes


class Scored(NamedTuple):
    """With a number for each episode."""

    totals: np.ndarray
    early: np.ndarray  # see `Evaluation`
    steps: np.ndarray
    measures: dict[str, np.ndarray]


class Teacher(NamedTuple):
    """Its actions take the place of the learner's own, in a pair and in play."""

    rule: Rule
    straying: tuple[float, ...]  # for each of the twins, the chance that it plays the pair's other action


class Walked(NamedTuple):
    """N runs, with a row for each choice of each step. Ended lanes have zeros.

    The interpreter plays several rounds, one below the other, and each has a spare last row.
    """

    variables: np.ndarray  # [2, V, H, N]: of the action that was taken, and of a draw from the others
    signs: np.ndarray  # see `of_pairs`
    others: np.ndarray  # [H, N]: the chance of all actions but the one taken
    rewards: np.ndarray
    seen: np.ndarray  # [the observed variables, H, N]: the mean over the options
    taken: np.ndarray  # [H, N]
    is_alive: np.ndarray  # [H, N]
    is_cut: np.ndarray  # [H, N]: in the row after an episode was truncated, which has what it would have seen
    nudges: np.ndarray  # [entries, H, N]: each amount's noise in deviations, or the way to its teacher's
    rows: np.ndarray  # [numbers, H, N]: the variables that entries have of their own, end to end
    steps: np.ndarray  # [H]: the decisions since its round began


def turns(
    task: Task, rule: Rule, names: list[str], twins: int, stop: int | None, teacher: Teacher | None = None
) -> Iterator[Turn]:
    """Each name stands for the arrivals of that many lanes. Without a `stop`, episodes end by themselves."""
    own = np.random.default_rng(random.Random(f"{names[0]} decisions").getrandbits(_KEY_BITS))
    lanes, most = range(len(names) * twins), task.most_at_once or _TOGETHER
    for first in lanes[::most]:
        lucks = {lane // twins: random.Random(names[lane // twins]) for lane in lanes[first : first + most]}
        yield from _together(task, rule, lanes[first : first + most], lucks, own, twins, stop, teacher)


def _together(
    task: Task,
    rule: Rule,
    lanes: range,
    lucks: dict[int, random.Random],
    own: np.random.Generator,
    twins: int,
    stop: int | None,
    teacher: Teacher | None,
) -> Iterator[Turn]:
    def next_keys() -> dict[int, int]:
        return {name: luck.getrandbits(_KEY_BITS) for name, luck in lucks.items()}

    draw, keys, playing = PlainDraw(), next_keys(), dict[int, Episode]()
    for lane in lanes:
        draw.restart(keys[lane // twins])
        playing[lane] = Episode(task, draw, task.methods.start(draw))

    def arrive(episodes: dict[int, Episode]) -> None:
        keys = next_keys()
        for lane, episode in episodes.items():
            episode.arrive(keys[lane // twins])

    arrive(playing)
    stop = stop and stop * task.choices.count
    for t in itertools.count(1):
        turn, actions = _decided(rule, playing, own, teacher)
        keys, cut = next_keys(), {}
        for lane, action in zip(turn.lanes, actions):
            reward, done = playing[lane].act(action, keys[lane // twins])
            turn.rewards.append(reward)
            turn.measures.append(playing[lane].measures)
            if (done is TRUNCATED and task.discount) or (t == stop and task.long_run):
                cut[lane] = playing[lane]
            if done or t == stop:
                del playing[lane]
        arrive(playing | cut)
        if cut and twins > 1 and isinstance(rule, Scorer):
            turn = turn._replace(cut_lanes=list(cut), cut_sight=rule.look_at(list(cut.values())))
        yield turn._replace(number=t - 1)
        if not playing:
            return
        if t > task.n * task.choices.count and time.time() > task.deadline:
            raise UserError(
                f"an episode was still going after {t:,} steps, when `seconds` had run out; "
                "wrap the environment in gymnasium.wrappers.TimeLimit"
            )


def _decided(
    rule: Rule, playing: dict[int, Episode], own: np.random.Generator, teacher: Teacher | None = None
) -> tuple[Turn, list[Any]]:
    lanes, episodes = list(playing), list(playing.values())
    if not isinstance(rule, Scorer):
        return Turn(lanes, [], []), [episode.chosen_by(rule, own.random()) for episode in episodes]
    logits = rule.logits(sight := rule.look_at(episodes))
    scores = logits if rule.is_greedy else logits + own.gumbel(size=logits.shape)
    if teacher:
        _, taught = _decided(teacher.rule, playing, own)
        scores[sight.is_allowed & (sight.actions == np.array(list(map(listed_in, taught)))[:, None])] = np.inf
    ranks, each = np.argsort(-scores, axis=1, kind="stable")[:, :2], np.arange(len(lanes))
    columns = ranks[:, 0]
    if teacher:
        strays = own.random(len(lanes)) < np.take(teacher.straying, lanes, mode="wrap")
        columns = np.where(strays & sight.is_allowed[each, ranks[:, 1]], ranks[:, 1], columns)
    turn, options = Turn(lanes, [], [], sight, logits, ranks), sight.actions[each, columns].tolist()
    if not (rule.amounts and episodes[0].is_at_its_last_choice):
        return turn, options

    seen = rule.variables(sight.t, sight.rows, sight.actions, ranks[:, 0])
    rows, amounts = rule.amounts.rows_of(episodes), rule.amounts.amounts
    shares, entries = rule.amounts.shares(seen, rows), np.arange(amounts.count)
    nudges = own.normal(size=shares.shape)
    noise = nudges * np.maximum(rule.noise, amounts.least_noise * (rule.noise > 0))
    if teacher:
        wanted = np.array([x.amounts.storage for x in taught])
        nudges = (amounts.share(entries, wanted) - shares) * (amounts.number(entries, shares) != wanted)
        noise *= np.take(teacher.straying, lanes, mode="wrap")[:, None]
        shares = amounts.share(entries, wanted)
    else:
        nudges *= amounts.number(entries, shares + noise) != amounts.number(entries, shares - noise)
    turn = turn._replace(nudges=nudges, rows=np.hstack([x.reshape(len(lanes), -1) for x in rows]))
    return turn, list(map(Mixed, options, map(ops.Array, amounts.number(entries, shares + noise))))


def scored(task: Task, rule: Rule, name: str, episodes: range, uncounted: int, stop: int | None) -> Scored:
    totals, early, steps = np.zeros((3, len(episodes)))
    found = Scored(totals, early, steps, {})
    with as_shard(task, f"{name} {episodes.start}"):
        for turn in turns(task, rule, [f"{name} {number}" for number in episodes], 1, stop):
            t = turn.number // task.choices.count
            weight = task.discounted(1.0, t) * (t >= uncounted)
            totals[turn.lanes] += np.multiply(turn.rewards, weight)
            if uncounted // 2 <= t < uncounted:
                early[turn.lanes] += np.divide(turn.rewards, uncounted - uncounted // 2)
            steps[turn.lanes] += 1 / task.choices.count
            for lane, measures in zip(turn.lanes, turn.measures):
                for measure, amount in measures.items():
                    if measure not in found.measures:
                        found.measures[measure] = np.zeros(len(episodes))
                    found.measures[measure][lane] += weight * amount
    return found


def twinned(
    task: Task, teacher: Teacher | None, rule: Scorer, name: str, lanes: int, steps: int, stop: int | None
) -> Walked:
    """Plays rounds until it has that many steps."""
    rounds: list[list[Turn]] = []
    with as_shard(task, name):
        while steps > 0:
            names = [f"{name} {len(rounds)} {number}" for number in range(lanes // TWINS)]
            rounds.append(list(turns(task, rule, names, TWINS, stop, teacher)))
            steps -= sum(len(turn.lanes) for turn in rounds[-1])
    heights = [max(turn.number for turn in own) + 2 for own in rounds]
    last = rounds[0][task.choices.count - 1]
    of_amounts = (last.nudges.shape[1], last.rows.shape[1]) if rule.amounts else (0, 0)
    found = _empty(rule, np.concatenate(list(map(np.arange, heights))), lanes, of_amounts)
    tops = itertools.accumulate(heights, initial=0)
    by_room: dict[int, list[tuple[int, Turn]]] = {}
    for row, turn in ((top + turn.number, turn) for top, own in zip(tops, rounds) for turn in own):
        if turn.sight:
            by_room.setdefault(turn.sight.actions.shape[1], []).append((row, turn))
        if turn.nudges is not None:
            found.nudges[:, row, turn.lanes], found.rows[:, row, turn.lanes] = turn.nudges.T, turn.rows.T
        if turn.cut_sight:
            found.is_cut[row + 1, turn.cut_lanes] = True
            found.seen[:, row + 1, turn.cut_lanes] = turn.cut_sight.rows.mean(axis=1).T
    for alike in by_room.values():
        _enter(found, rule, alike, task.choices.count)
    return found


def _empty(rule: Scorer, steps: np.ndarray, lanes: int, of_amounts: tuple[int, int]) -> Walked:
    count, rows = len(rule.layout.names), len(steps)
    leading = (
        (2, count + rule.identities.shape[1] + len(rule.clock(0)) + bool(rule.cells)),
        (2,),
        (),
        (),
        (count,),
        (),
    )
    numbers = [np.zeros((*shape, rows, lanes), np.float32) for shape in leading]
    more = (np.zeros((size, rows, lanes), np.float32) for size in of_amounts)
    return Walked(*numbers, *np.zeros((2, rows, lanes), bool), *more, steps)  # type: ignore[call-arg]


def _enter(found: Walked, rule: Scorer, alike: list[tuple[int, Any]], choices: int) -> None:
    """Turns whose arrays have the same width, by their rows."""
    at = np.array([(row, lane) for row, turn in alike for lane in turn.lanes]).T
    (row, lane), each = at, np.arange(at.shape[1])
    parts = ((x.rewards, x.sight.rows, x.sight.actions, x.logits, x.ranks) for _, x in alike)
    rewards, seen, actions, logits, ranks = map(np.concatenate, zip(*parts))
    chances = softmax(logits)
    chances[each, ranks[:, 0]] = 0
    found.others[row, lane], found.rewards[row, lane] = chances.sum(axis=1), rewards
    found.seen[:, row, lane], found.is_alive[row, lane] = seen.mean(axis=1).T, True
    found.taken[row, lane], t = actions[each, ranks[:, 0]], found.steps[row] // choices
    for side, (sign, column) in enumerate(zip((1, -1), ranks.T)):
        found.variables[side][:, row, lane] = rule.variables(t, seen, actions, column).T
        found.signs[side, row, lane] = sign * (column > 0)


class Workers:
    """Each shard is `function(*shared, *its own arguments)`."""

    def __init__(self, cores: int, task: Task, *shared: Any) -> None:
        import joblib  # here, since `decide` needs no workers

        backend, wanted = joblib.parallel.get_active_backend()
        is_usual = isinstance(backend, joblib.parallel.LokyBackend) or backend.nesting_level
        self.count, self.shared = wanted or (cores if is_usual else -1), (task, *shared)
        self.parcel = None if self.count == 1 or task.most_at_once else _packed(self.shared)

    def map(self, function: Callable[..., Any], shards: Sequence[tuple[Any, ...]]) -> list[Any]:
        import joblib

        if self.parcel is None or len(shards) == 1:
            return [function(*self.shared, *own) for own in shards]
        jobs = [joblib.delayed(_in_a_worker)(function, self.parcel, own) for own in shards]
        parallel = functools.partial(joblib.Parallel, self.count, batch_size=1, pre_dispatch="all")
        try:
            return parallel()(jobs)
        except BrokenExecutor:
            log.warning("Warning: a worker died, so its shards are played again.")
        try:
            return parallel()(jobs)
        except BrokenExecutor:
            raise UserError(
                "a worker died twice in a row: the simulator may crash, or memory be short. "
                "A run with a folder can be continued from its checkpoint"
            ) from None


def _packed(shared: Any) -> bytes | None:
    """With the user's own code, whose files another machine does not have."""
    import cloudpickle

    known = cloudpickle.list_registry_pickle_by_value()
    own = [
        x for name, x in list(sys.modules.items()) if is_users(name, "") and x.__name__ == name not in known
    ]
    for module in own:
        cloudpickle.register_pickle_by_value(module)
    try:
        return cloudpickle.dumps(shared)
    except (pickle.PicklingError, TypeError) as error:
        log.info(f"One process plays this, since it cannot be sent to others: {error}.")
        return None
    finally:
        for module in own:
            cloudpickle.unregister_pickle_by_value(module)


@functools.lru_cache(8)
def _unpacked(parcel: bytes, thread: int) -> Any:
    return pickle.loads(parcel)


def _in_a_worker(function: Callable[..., Any], parcel: bytes, own: tuple[Any, ...]) -> Any:
    return function(*_unpacked(parcel, threading.get_ident()), *own)
