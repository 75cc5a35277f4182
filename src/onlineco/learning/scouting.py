"""Looks where training would not: a map of the states, and the plan that is best on it.

The observed variables put each state into a cell. A variable with evenly spaced values is taken for a *name*,
and gets a bin for each. Any other is an *amount*, and gets as many bins as there is room for. The scout notes
what each action pays in each cell and where it leads, and heads for what it has tried least. The plan is
crude, but it does not rest on what some early policy liked to do. So it is a good rule to start from.
"""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from onlineco.compiler.engine import Engine
from onlineco.contract.signatures import option_parameter
from onlineco.contract.task import Task
from onlineco.core import clock
from onlineco.core.rng import Key
from onlineco.core.rules import Rule
from onlineco.evaluation.shards import Walked
from onlineco.learning.recipe import Start
from onlineco.learning.runs import runs_for
from onlineco.policies.cells import Cells
from onlineco.policies.features import FeatureSet
from onlineco.policies.learned import Scale
from onlineco.policies.saved import SavedPolicy

_MOST_TRACED = 64  # variables, since each is written out in the kernel
_MOST_NUMBERS = 2**26  # that the scout keeps
_FEWEST_BINS = 4
_SWEEPS, _NEARNESS = 512, 0.97  # at most; the discount with which the scout prefers what is near
_SURE = 4  # the odds with which it follows its plan
_GREEDY = 1000  # a factor on the scores
_MOST_PLANNED = 2**19  # entries of a plan that depends on the time


class Scouted(NamedTuple):
    plan: Rule
    cells: Cells  # of the plan
    table: np.ndarray  # its logits [cells, options]
    names: Cells | None  # if there are any
    episodes: int
    is_crude: bool  # whether its cells lump different states together


class Moves(NamedTuple):
    """Decisions, with the variables before and after each."""

    before: np.ndarray  # [moves, variables]
    after: np.ndarray
    actions: np.ndarray  # from 0, which declines
    rewards: np.ndarray
    goes_on: np.ndarray


def scouted(
    engine: Engine,
    task: Task,
    features: FeatureSet,
    samples: np.ndarray,
    key: Key,
    rule: Start,
    deadline: float,
) -> Scouted | None:
    """None, if there are too many states for a map. `samples` [samples, 2, variables] are of two options."""
    places = tuple(np.flatnonzero((samples[:, 0] == samples[:, 1]).all(axis=0)).tolist())
    shape, seen = (samples.shape[-1], task.options), samples[:, 0]
    if (shape[0] > _MOST_TRACED and not task.obstacle) or not _cells(seen, places, shape, rule):
        return None
    steering = Cells(
        places, np.tile([0.0, 1, 0, 0], (len(places), 1)), rule.most_pairs[1] // (shape[1] + 1), shape, True
    )
    basis = features._replace(degree=1, cells=steering).basis(task)
    runs, theta = runs_for(engine, task, basis, key, rule, is_scouting=True), np.zeros(basis.size)
    found: list[Moves] = []
    for rounds in rule.rounds:
        for _ in range(math.ceil(rounds * rule.round / (runs.rows * runs.lanes))):
            is_enough = clock.now() > deadline or sum(x.before.size for x in found) > _MOST_NUMBERS
            if not (found and is_enough):
                found.append(_moves(runs(len(found), theta), runs.rows))
        moves = Moves(*map(np.concatenate, zip(*found)))
        if not (len(moves.actions) and (both := _cells(moves.before, places, shape, rule))):
            return None
        cells, names = both
        chart, steering.axes[:] = Chart(cells, moves), cells.axes
        theta[basis.coupled_size :][: cells.entries] = chart.towards_the_untried().ravel()
    cells, table = chart.best(task, rule.most_bins)
    basis = features._replace(degree=1, cells=cells).basis(task)
    return Scouted(
        basis.policy(np.append(np.zeros(basis.coupled_size), table)).likeliest(),
        cells,
        table,
        names,
        len(found) * runs.lanes,
        not names or len(names.places) < len(places),
    )


def fenced(engine: Engine, policy: SavedPolicy, key: Key, rule: Start) -> SavedPolicy:
    """With each variable held to the range that the policy's own long runs meet.

    A network may do anything in states that it never met, and then stay among them. But it came back from the
    edge of that range, so it also does from beyond. What depends on the option must keep its differences.
    """
    task, features = policy.task, policy.features
    basis: Any = features.basis(task)
    if task.choices.amounts:  # which should go on rising or falling
        return policy
    if option_parameter(task.methods.observer) or len(basis.variable_names) > _MOST_TRACED:
        return policy
    runs = runs_for(
        engine, task, basis, key, rule._replace(run_length=max(rule.round // 4, 1)), is_scouting=True
    )
    walked = runs(0, basis.softened(policy.theta, _GREEDY))
    seen, known = walked.seen[:, walked.is_alive > 0], {x.variable: x for x in features.scales}
    scales = tuple(
        known.get(place, Scale(place, 0, 1))._replace(low=float(own.min()), high=float(own.max()))
        for place, own in enumerate(seen)
    )
    return replace(policy, features=features._replace(scales=scales))


def _moves(walked: Walked, rows: int) -> Moves:
    """A run's last row is left out, since that ends it wherever it is."""
    is_alive, seen = walked.is_alive > 0, np.nan_to_num(np.moveaxis(walked.seen, 0, -1), posinf=0, neginf=0)
    counts = is_alive[:-1] & (walked.steps[:-1, None] < rows - 1)
    parts = seen[:-1], seen[1:], walked.taken[:-1].astype(int) + 1, walked.rewards[:-1], is_alive[1:]
    return Moves(*(x[counts] for x in parts))


def levels_of(values: np.ndarray) -> tuple[float, float, int] | None:
    """The lowest value, the stride and the count of any grid on which these sorted values all lie."""
    if len(values) == 1:
        return float(values[0]), 1.0, 1
    steps = (values - values[0]) / np.diff(values).min()
    if steps[-1] > 2 * len(values) + 64 or not np.allclose(steps, steps.round(), atol=0.05):
        return None
    return float(values[0]), float(np.ptp(values)) / round(steps[-1]), round(steps[-1]) + 1


def _cells(
    seen: np.ndarray, places: tuple[int, ...], shape: tuple[int, int], rule: Start
) -> tuple[Cells, Cells | None] | None:
    """Of all those variables, and of the names alone. The fewest values are taken first."""
    axes, numbers, amounts = np.tile([0.0, 1, 0, 0], (len(places), 1)), np.zeros(len(seen)), []
    values, (with_amounts, most) = (
        [np.unique(seen[:, x]) for x in places],
        np.array(rule.most_pairs) // (shape[1] + 1),
    )
    for k in sorted(range(len(places)), key=lambda k: len(values[k])):
        if levels := levels_of(values[k].astype(float)):
            (lowest, width, count), stride = levels, numbers.max() + 1  # which keeps a text's flags compact
            if (more := numbers + stride * ((seen[:, places[k]] - lowest) / width).round()).max() < most:
                axes[k], numbers = (lowest - width / 2, width, count - 1, stride * (count > 1)), more
                continue
            if count <= rule.most_bins:
                return None
        amounts.append(k)
    total, named = int(numbers.max()) + 1, np.delete(np.arange(len(places)), amounts)
    names = Cells(tuple(places[k] for k in named), axes[named], total, shape) if total > 2 else None
    bins = min(
        int((max(with_amounts, min(_FEWEST_BINS * total, most)) / total) ** (1 / max(len(amounts), 1))),
        rule.most_bins,
    )
    for k in amounts if bins >= _FEWEST_BINS else ():
        low, high = np.quantile(values[k], (0.001, 0.999))
        axes[k], total = (low, (high - low) / bins, bins - 1, total), total * bins
    return (Cells(places, axes, total, shape), names) if total > 1 else None


class Chart:
    """For each cell and action: how often it was tried, its mean reward, and where it led."""

    def __init__(self, cells: Cells, moves: Moves) -> None:
        from scipy import sparse  # here, since it is slow to import

        self.cells, shape = cells, (cells.total, cells.shape[1] + 1)
        pairs = cells.of(moves.before) * shape[1] + moves.actions
        counts = np.bincount(pairs, minlength=math.prod(shape))
        self.counts = counts.reshape(shape)
        self.rewards = np.bincount(pairs, moves.rewards, len(counts)).reshape(shape) / self.counts.clip(min=1)
        entries = moves.goes_on / counts[pairs], (pairs, cells.of(moves.after))
        self.onward = sparse.csr_array(entries, (len(counts), cells.total))

    def towards_the_untried(self) -> np.ndarray:
        """[cells, options]: the scout's logits. Where it has never been, it acts at random."""
        values = np.zeros(self.cells.total)
        for _ in range(round(2 / (1 - _NEARNESS))):
            worth = self._worth(self.counts.clip(min=1) ** -0.5, _NEARNESS * values)
            values = np.where(self.counts.any(axis=1), worth.max(axis=1), 1 / (1 - _NEARNESS))
        is_best = (np.arange(worth.shape[1]) == worth.argmax(axis=1)[:, None]) & (self.counts > 0)
        return math.log(_SURE * worth.shape[1]) * (1.0 * is_best[:, 1:] - is_best[:, :1])

    def best(self, task: Task, most_bins: int) -> tuple[Cells, np.ndarray]:
        """Logits [cells, options] that rank the actions. With a clock, the cells have the time left too."""
        cells, sweeps = (
            self.cells,
            min(task.n * task.choices.count, _SWEEPS) if not task.long_run else _SWEEPS,
        )
        bins = min(task.n, most_bins, _MOST_PLANNED // cells.entries) if task.has_clock else 1
        kept = np.ceil((np.arange(bins) + 0.5) * sweeps / bins) if bins > 1 else [sweeps]
        discount, values, ranks = (
            (task.discount or 1.0) ** (1 / task.choices.count),
            np.zeros(cells.total),
            [],
        )
        is_known = self.counts.any(axis=1)
        for left in range(1, sweeps + 1):
            values = (worth := self._worth(self.rewards, discount * values)).max(axis=1)
            values[~is_known] = values[is_known].min()
            ranks += [worth.argsort(axis=1).argsort(axis=1)] if left in kept else []
        table = np.concatenate(ranks)
        if bins > 1:
            time_left: Any = [0.5 / task.n, 1 / bins, bins - 1, cells.total]
            places, axes = (*cells.places, cells.shape[0]), np.vstack([cells.axes, time_left])
            cells = Cells(places, axes, cells.total * bins, cells.shape)
        return cells, table[:, 1:] - table[:, :1]

    def _worth(self, rewards: np.ndarray, values: np.ndarray) -> np.ndarray:
        return np.where(self.counts > 0, rewards + (self.onward @ values).reshape(rewards.shape), -np.inf)
