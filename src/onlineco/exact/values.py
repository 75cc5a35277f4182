"""Bellman's equation on a model: backward over a horizon, and by value iteration in the long run."""

from collections.abc import Callable

import numpy as np

from onlineco.exact.model import Layer, Model, Moves

_TIE = 1e-12  # of a value
_SETTLED, _ROUNDING = 1e-10, 1e-13  # of the gain, and of the values
_STEP = 0.9  # less than a whole step, in case the chain is periodic

Note = Callable[[int, np.ndarray], None]  # of a step, and the best action in each situation there


def optimal_value(model: Model, note: Note | None = None) -> float:
    """The steps are noted from the last to the first."""
    task = model.task
    values = (_per_step if task.is_per_step else _discounted if task.long_run else _totals)(model, note)
    return float(model.start @ values[: len(model.start)])


def _totals(model: Model, note: Note | None) -> np.ndarray:
    steps = len(model.layers)
    model.limits.sweep(sum(map(_size, model.layers)) // steps + model.situations.count, times=steps)
    values = np.zeros(model.states.count)
    for t, (arrivals, moves) in reversed(list(enumerate(model.layers))):
        worth = moves.rewards + (model.task.discount or 1.0) * (moves.onward @ values)
        best = _best(moves, worth)
        if note:
            note(t, _first_best(moves, worth, best))
        values = _padded(arrivals @ _padded(best, model.situations.count), model.states.count)
    return values


def _discounted(model: Model, note: Note | None) -> np.ndarray:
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
    if note:
        note(0, _first_best(moves, worth, best))
    return found


def _per_step(model: Model, note: Note | None) -> np.ndarray:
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
    if note:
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
