"""What a state is worth in the long run, but for a constant: a score like the learner's, of the state alone.

It is fitted to the differences between two branches, so the noise that they share never enters it.
"""

import numpy as np

from onlineco.compiler.engine import Engine
from onlineco.core.devices import Array, beside, cast, is_known_false, library_of, on_device
from onlineco.learning.solvers import solve_damped
from onlineco.models.batch import Batch
from onlineco.models.tangent import Tangent
from onlineco.models.unit_features import UnitFeatures, activation

_UNITS = 24
_RATE, _HALF_LIFE = 1.0, 60  # the share of a Gauss-Newton step, and the fits after which that has halved
_DAMPING = 1e-3  # of the mean eigenvalue
_BEND = 0.02  # see `tangent`; a share of the typical difference
_TRUST = 0.3  # in the value at the end of a stretch, against the stretches that follow: 1 − λ


class StateValue:
    """`memory` holds its weights, in the layout of `models.learned`, and then the number of its fits."""

    def __init__(self, engine: Engine, variables: int, memory: Array | None) -> None:
        self.features = UnitFeatures(engine, variables, _UNITS)
        self.memory = on_device(np.zeros(self.features.size + 1), engine.device) if memory is None else memory
        self.fits = 0 if memory is None else int(memory[-1])
        self.remembered: Array = 0.0  # the share of their difference in value that the last branches kept
        is_inner = np.append(np.tile(np.arange(_UNITS + 1) < _UNITS, variables + 1), np.zeros(_UNITS, bool))
        self.is_inner = beside(is_inner, self.memory)

    def __call__(self, states: Array) -> Array:
        """[variables, ...] → [...]."""
        theta = cast(self.memory[:-1], "float32")
        weights = theta[:-_UNITS].reshape(-1, _UNITS + 1)
        z = weights[:-1].T @ states.reshape(len(states), -1) + weights[-1][:, None]
        return (z[-1] + theta[-_UNITS:] @ activation(z[:-1])[0]).reshape(states.shape[1:])

    def gains(self, rewards: Array, states: Array, counts: Array, factors: tuple[float, Array]) -> Array:
        """What the first branch earns beyond the second for ever, as [H, N]. The value also learns from them.

        `rewards` [stretches, H, N] are their differences in each stretch, and `states` [2, V, stretches,
        H, N] those at the end of each. `counts` are the samples' weights. `factors`
        are the discounts over the first stretch, and over each other.
        """
        xp = library_of(rewards)
        ends = self(states[0]) - self(states[1])
        first = counts * ends[0]
        kept = (first * ends[-1]).sum() / (first * first).sum().clip(min=1e-30)
        self.remembered = factors[1] ** (len(ends) - 1) * kept
        later = [ends[-1]]
        for k in reversed(range(1, len(rewards))):
            later.insert(0, rewards[k] + factors[1] * (_TRUST * ends[k] + (1 - _TRUST) * later[0]))
        rows = xp.arange(rewards.shape[1], device=rewards.device)
        stretch = rows % (len(rewards) - 1)  # each row teaches at one of its stretches
        targets = xp.stack(later)[stretch, rows]
        self._fit(states[:, :, stretch, rows], targets, ends[stretch, rows], counts)
        return rewards[0] + factors[0] * later[0]

    def _fit(self, pairs: Array, targets: Array, predicted: Array, counts: Array) -> None:
        xp, fits, weights = library_of(pairs), self.fits, self.memory[:-1]
        self.fits, self.memory = fits + 1, xp.concat([weights, self.memory[-1:] + 1])
        scale = (counts * targets**2).mean() ** 0.5
        if is_known_false(teaches := (scale > 0) & (scale < np.inf)):
            return
        signs, units = beside(np.array([1, -1], np.float32), pairs), xp.where(self.is_inner, 1.0, scale)
        curvature = (signs[:, None] * signs)[..., None, None] * counts
        slope = signs[:, None, None] * counts * (targets - predicted) / scale
        batch = Batch(pairs, curvature, slope, xp.arange(len(counts), device=pairs.device), signs=(1.0, -1.0))
        local = Tangent(weights / units, self.features, batch, fits)
        step = _RATE / (1 + fits / _HALF_LIFE)
        g = local.unscaled(local.braked(_least_squares, *local.statistics(batch), step, _BEND))
        self.memory[:-1] = xp.where(teaches, (local.theta + step * g) * units, weights)


def _least_squares(matrix: Array, gradient: Array) -> Array:
    return solve_damped(matrix, gradient, 1e30, _DAMPING * matrix.diagonal().mean() + 1e-30)
