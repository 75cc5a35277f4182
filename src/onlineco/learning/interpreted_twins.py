"""Twins that the interpreter plays, in shards that processes can share.

A step is dear there, so a rough value of what was observed takes some noise out of the rewards. It also
stands for what a truncated episode would have gone on to earn.
"""

import math

import numpy as np

from onlineco.interpreted.shards import Played, twinned
from onlineco.interpreted.workers import Workers
from onlineco.learning.programs import Sampling
from onlineco.learning.twins import summed_back
from onlineco.models.rollouts import Rollouts
from onlineco.models.unit_features import activation

STEPS = 2**14  # in a batch
_LONGEST_RUN = 512  # steps, in the long run
_SHARD, _WIDEST, _MOST_SHARDS = 16, 64, 16  # lanes, lanes, shards
_UNITS, _RIDGE, _PASSES = 32, 1e-3, 8


def run_length(n: int, long_run: bool) -> int:
    return min(n, _LONGEST_RUN) if long_run else n


class InterpretedTwins:
    """Plays `episodes` at the least, and more if they end early."""

    def __init__(self, cores: int, program: Sampling, episodes: int) -> None:
        self.program, task = program, program.task
        self.cores, self.workers, length = cores, Workers(cores, task), run_length(task.n, task.long_run)
        self.shards = min(2 ** math.floor(math.log2(max(episodes // _SHARD, 1))), _MOST_SHARDS)
        self.lanes = min(4 * (episodes // self.shards // 4), _WIDEST)
        self.steps = (
            length * task.choices.count * (episodes // self.shards // self.lanes) * self.lanes * 3 // 4
        )
        self.stop = length if task.has_clock or task.long_run else None

    def __call__(self, iteration: int, theta: np.ndarray) -> Rollouts:
        task, rule = self.program.task, self.program.basis.policy(theta)
        if task.prices is not None:  # the workers have those of the last iteration
            self.workers = Workers(self.cores, task)
        names = (f"{self.program.key} {iteration} {k}" for k in range(self.shards))
        shards = self.workers.map(
            twinned, [(rule, name, self.lanes, self.steps, self.stop) for name in names]
        )
        *planes, steps = zip(*shards)
        played = Played(*(np.concatenate(x, axis=-2) for x in planes), np.concatenate(steps))  # type: ignore[call-arg]
        is_cut = bool(played.is_cut.any())
        discount = 1 - 1 / played.steps.max() if is_cut else 1.0
        discount = task.discount ** (1 / task.turns) if task.discount else discount
        goes_on = (discount * (np.diff(played.steps, append=0) > 0)).astype(np.float32)[:, None]
        values = _values(played, goes_on, task.has_clock)
        surprises = played.is_alive * (played.rewards + goes_on * np.roll(values, -1, axis=0) - values)
        variables, signs, others, *_ = played
        return Rollouts(
            variables, signs, others, surprises, played.steps, goes_on, played.is_alive.sum(), is_cut
        )


def _values(played: Played, goes_on: np.ndarray, has_clock: bool) -> np.ndarray:
    """[H, N]: a ridge regression of what was still to be earned, on fixed random units."""
    is_seen = played.is_alive | played.is_cut
    x = played.seen[:, is_seen]
    if has_clock:
        x = np.vstack([x, np.broadcast_to(played.steps[:, None], is_seen.shape)[is_seen]], dtype=np.float32)
    x = (x - x.mean(axis=1, keepdims=True)) / np.maximum(x.std(axis=1), np.ptp(x, axis=1) / 6 + 1e-20)[
        :, None
    ]
    x = np.vstack([x, np.ones_like(x[0])])
    inner = np.random.default_rng(0).normal(size=(_UNITS, len(x))) * 2 / len(x) ** 0.5
    features = np.vstack([x, activation(inner.astype(np.float32) @ x)[0]])
    fitted = features * played.is_alive[is_seen]
    inverse = np.linalg.inv(fitted @ fitted.T + _RIDGE * fitted.shape[1] * np.eye(len(fitted)))
    values = np.zeros_like(played.rewards)
    for _ in range(_PASSES if played.is_cut.any() else 1):
        to_come = summed_back(played.rewards + played.is_cut * values, goes_on)
        values[is_seen] = (inverse @ (fitted @ to_come[is_seen])).astype(np.float32) @ features
    return values
