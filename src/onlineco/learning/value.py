"""What a state is worth: a score like the learner's, of the state alone, fitted by Gauss-Newton steps."""

import numpy as np

from onlineco.compiler.engine import Engine
from onlineco.core.devices import Array, beside, cast, is_known_false, library_of, on_device
from onlineco.learning.npg import solve_damped
from onlineco.learning.recipe import Value
from onlineco.learning.tangent import Tangent, unit_features
from onlineco.policies.basis import of_pairs
from onlineco.policies.learned import scores_of


class StateValue:
    """`memory` holds its weights, in the layout of `LearnedBasis`, and then the number of its fits."""

    def __init__(self, engine: Engine, variables: int, units: int, rule: Value, memory: Array | None) -> None:
        self.features, self.units, self.step = unit_features(engine, variables, units), units, rule.step
        self.fits, self.memory = 0, on_device(np.zeros(self.features.size + 1), engine.device)
        if memory is not None and len(memory) == len(self.memory):  # a stored one may be of other variables
            self.fits, self.memory = int(memory[-1]), memory
        is_inner = np.append(np.tile(np.arange(units + 1) < units, variables + 1), np.zeros(units, bool))
        self.is_inner = beside(is_inner, self.memory)

    def __call__(self, states: Array) -> Array:
        """[variables, ...] → [...]."""
        return scores_of(cast(self.memory[:-1], "float32"), self.units, states)

    def fit(self, states: Array, targets: Array, predicted: Array, counts: Array) -> None:
        """A step towards `targets` [H, N], with the weights `counts`.

        They are values of `states` [1, V, H, N], or differences between the two of `states` [2, V, H, N].
        """
        xp, fits, weights = library_of(states), self.fits, self.memory[:-1]
        self.fits, self.memory = fits + 1, xp.concat([weights, self.memory[-1:] + 1])
        scale = (counts * targets**2).mean() ** 0.5
        if is_known_false(teaches := (scale > 0) & (scale < np.inf)):
            return
        signs = beside(np.array([1, -1], np.float32)[: len(states), None, None], states)
        rows, units = xp.arange(len(counts), device=states.device), xp.where(self.is_inner, 1.0, scale)
        batch = of_pairs(states, signs, counts, (targets - predicted) / scale, rows)
        local = Tangent(weights / units, self.features, batch, fits, self.step)
        length = self.step.length(fits)
        g = local.unscaled(local.braked(self._least_squares, *local.statistics(batch), length))
        self.memory[:-1] = xp.where(teaches, (local.theta + length * g) * units, weights)

    def _least_squares(self, matrix: Array, gradient: Array) -> Array:
        return solve_damped(matrix, gradient, 1e30, self.step.damping * matrix.diagonal().mean() + 1e-30)
