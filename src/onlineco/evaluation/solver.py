"""The optimum of a finite problem, and a table of its best actions."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from onlineco.compiler.faults import with_room
from onlineco.contract.dynamics import parts_of
from onlineco.contract.task import Task
from onlineco.core.errors import UserError
from onlineco.core.rules import Values
from onlineco.evaluation.exact_limits import Limits, Unsolvable
from onlineco.evaluation.exact_model import Layer, Model, Moves
from onlineco.ops import Lanes
from onlineco.policies.exact_table import Hashing, hashed

_TIE = 1e-12  # of a value
_SETTLED, _ROUNDING = 1e-10, 1e-13  # of the gain, and of the values
_STEP = 0.9  # less than a whole step, in case the chain is periodic

Note = Callable[[int, np.ndarray], None]  # of a step, and the best action in each situation there


class Solution(NamedTuple):
    value: float
    states: int
    exceeds_observe: bool  # whether the policy tells situations apart that `observe` does not
    table: np.ndarray  # as `exact_table` reads it
    is_hashed: bool  # whether that has hashes in place of the situations


def solve(task: Task, limits: Limits) -> Solution:
    if task.is_endless or task.lacks_arrivals:
        raise Unsolvable("its arrivals come from a table")
    if task.choices.amounts:
        raise Unsolvable("an Amount may be any of too many numbers, where it needs a list of values")
    model, ratio = _at_its_ratio(task, limits) if task.per else (with_room(lambda: Model(task, limits)), None)
    changes, twins = _Changes(model), _Twins(model)

    def note(t: int, actions: np.ndarray) -> None:
        twins.note(actions)
        changes.note(t, actions)

    value, keys = optimal_value(model, note), model.situations.states
    if is_hashed := task.dynamics.has_varying_lists or bool(limits.wide.places):
        sight = Hashing(model.sight)
        keys = model.of_situations(lambda t, state, arrival: (sight.state(state), sight.arrival(arrival)))
    table, value = changes.table(keys), value if ratio is None else ratio
    return Solution(value, model.states.count, model.sight.exceeds_observe or twins.differ, table, is_hashed)


def _at_its_ratio(task: Task, limits: Limits) -> tuple[Model, float]:
    """The best reward for each unit of `task.per`, and the model in which each unit costs just that."""
    from scipy.optimize import brentq

    def priced(price: float) -> Model:
        return with_room(lambda: Model(replace(task, limits={}, prices=np.array([price])), limits))

    model = priced(0.0)
    (arrivals, moves), (_, charged) = *model.layers, *priced(1.0).layers
    spent = moves.rewards - charged.rewards

    def gain(rewards: np.ndarray) -> float:
        lift = 2 * np.abs(rewards).max()  # since the sweeps end at a share of the gain
        model.layers = [Layer(arrivals, moves._replace(rewards=rewards + lift))]
        return optimal_value(model, lambda t, actions: None) - lift

    if (least := -gain(-spent)) <= 1e-8 * np.abs(spent).max():
        raise UserError(f"a whole run can take no {task.per}, so per={task.per} needs every way to take some")
    most = 2 * np.abs(moves.rewards).max() / least
    ratio = brentq(lambda x: gain(moves.rewards - x * spent), -most, most, xtol=_TIE * most) if most else 0.0
    gain(moves.rewards - ratio * spent)
    return model, ratio


class _Twins:
    """Arrivals in one state that look the same to a policy, and whether their best actions `differ`."""

    def __init__(self, model: Model) -> None:
        methods = model.dynamics.methods

        def look(t: Lanes, state: Values, arrival: Values) -> Values:
            observed, menu = methods.observe(t, state, arrival), methods.choices.menu(t, state, arrival)

            def add(option: Lanes, is_allowed: Lanes, so_far: Lanes) -> Lanes:
                return so_far + is_allowed * hashed((hashed((option + 1, *parts_of(observed(option)))),))

            return (menu.fold(add, hashed((menu.is_forced, state))) >> 12,)

        is_in_doubt = any(model.sight.known) and not model.sight.has_inputs
        (looks,) = np.zeros((1, 1)) if not is_in_doubt else model.of_situations(look)
        order = np.argsort(looks, kind="stable")
        (same,) = np.nonzero(np.diff(looks[order]) == 0)
        self.pairs, self.differ = (order[same], order[same + 1]), False

    def note(self, actions: np.ndarray) -> None:
        earlier, later = (x[self.pairs[1] < len(actions)] for x in self.pairs)
        self.differ = self.differ or bool((actions[earlier] != actions[later]).any())


class _Changes:
    """A situation's best action changes at few steps, so only those are kept."""

    def __init__(self, model: Model) -> None:
        self.situations, self.limits = model.situations, Limits()
        self.later: np.ndarray | None = None  # the actions of the step after
        self.found: list[np.ndarray] = []  # each has a row of situations, one of steps and one of actions
        self.count = 0

    def note(self, t: int, actions: np.ndarray) -> None:
        if self.later is None:
            self.later = actions
        known = self.later[: len(actions)]
        self._keep(np.flatnonzero(known != actions), t + 1)
        known[:] = actions

    def table(self, keys: np.ndarray) -> np.ndarray:
        self._keep(np.arange(self.situations.count), 0)
        situations, steps, actions = np.hstack(self.found)
        columns = np.vstack([keys[:, situations], steps, actions])
        return np.ascontiguousarray(columns[:, np.lexsort(columns[-2::-1])].T)

    def _keep(self, situations: np.ndarray, step: int) -> None:
        assert self.later is not None
        self.count += len(situations)
        self.limits.hold(self.count, self.situations.width)
        self.found.append(np.stack([situations, np.full(len(situations), step), self.later[situations]]))


def optimal_value(model: Model, note: Note) -> float:
    """The steps are noted from the last to the first."""
    task = model.task
    values = (_per_step if task.is_per_step else _discounted if task.long_run else _totals)(model, note)
    return float(model.start @ values[: len(model.start)])


def _totals(model: Model, note: Note) -> np.ndarray:
    steps = len(model.layers)
    model.limits.sweep(sum(map(_size, model.layers)) // steps + model.situations.count, times=steps)
    values = np.zeros(model.states.count)
    for t, (arrivals, moves) in reversed(list(enumerate(model.layers))):
        worth = moves.rewards + (model.task.discount or 1.0) * (moves.onward @ values)
        best = _best(moves, worth)
        note(t, _first_best(moves, worth, best))
        values = _padded(arrivals @ _padded(best, model.situations.count), model.states.count)
    return values


def _discounted(model: Model, note: Note) -> np.ndarray:
    """By MacQueen's bounds: the least and the largest change of a sweep go on for ever, at the most."""
    (layer,), discount = model.layers, model.task.discount
    assert discount
    (arrivals, moves), values, to_come = layer, np.zeros(model.states.count), discount / (1 - discount)
    while True:
        model.limits.sweep(_size(layer))
        worth = moves.rewards + discount * (moves.onward @ values)
        best = _best(moves, worth)
        change = arrivals @ best - values
        values += change
        found = values + to_come * (change.min() + change.max()) / 2
        if np.ptp(change) <= max(
            _TIE * np.abs(found).max() / to_come, _ROUNDING / 100 * np.abs(values).max()
        ):
            break
    note(0, _first_best(moves, worth, best))
    return found


def _per_step(model: Model, note: Note) -> np.ndarray:
    """Each state's gain. They differ only if some states cannot be reached from others."""
    (layer,) = model.layers
    arrivals, moves = layer
    values, gains = np.zeros(model.states.count), np.full(model.states.count, np.inf)
    while True:
        model.limits.sweep(_size(layer))
        worth = moves.rewards + moves.onward @ values
        best = _best(moves, worth)
        former, gains = gains, arrivals @ best - values
        tolerance = _SETTLED * np.abs(gains).max() + _ROUNDING * np.abs(best).max()
        # The optimum lies between the least and the largest gain.
        if np.ptp(gains) <= tolerance or _are_apart(layer, former, gains, tolerance):
            break
        values += _STEP * (gains - gains[0])
    note(0, _first_best(moves, worth, best))
    return gains


def _are_apart(layer: Layer, former: np.ndarray, gains: np.ndarray, tolerance: float) -> bool:
    """Whether the gains have stopped changing, and no move leads to a larger one."""
    if np.abs(gains - former).max() > tolerance / 1000:
        return False
    return (layer.arrivals @ _best(layer.moves, layer.moves.onward @ gains) - gains).max() <= tolerance


def _size(layer: Layer) -> int:
    """A move's own arithmetic takes as long as a few transitions."""
    return layer.arrivals.nnz + layer.moves.onward.nnz + 4 * len(layer.moves.actions)


def _firsts(moves: Moves) -> np.ndarray:
    return moves.counts.cumsum() - moves.counts


def _best(moves: Moves, worth: np.ndarray) -> np.ndarray:
    return np.maximum.reduceat(worth, _firsts(moves))


def _first_best(moves: Moves, worth: np.ndarray, best: np.ndarray) -> np.ndarray:
    is_best = worth >= np.repeat(best - _TIE * np.abs(best), moves.counts)
    places = np.where(is_best, np.arange(len(worth)), len(worth))
    return moves.actions[np.minimum.reduceat(places, _firsts(moves))]


def _padded(values: np.ndarray, length: int) -> np.ndarray:
    """What is found only at a later step cannot be reached at this one."""
    return values if len(values) == length else np.concatenate([values, np.zeros(length - len(values))])
