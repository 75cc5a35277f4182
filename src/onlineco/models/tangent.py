"""A learned score near one θ, where it is log-linear with φ as its gradient.

φ is taken in coordinates in which the batch's variables have mean 0 and a spread of about 1. So neither
their units nor their offsets matter to the damping, and a user need not scale them.
"""

from functools import cached_property, partial

import numpy as np

from onlineco.core.devices import Array, beside, cast, copy_of, library_of
from onlineco.models.basis import Linearised, Solve, fisher_and_gradient
from onlineco.models.batch import Batch, Sums, mean_over
from onlineco.models.unit_features import UnitFeatures, activation

_INPUT_SPREAD, _OFFSET_SPREAD = 1.75, 1.5  # of what a fresh unit takes in
_BEND = 0.5  # how far a step may take the scores from where φ says, as a root mean square
_MOST_BRAKES = 12
_LEVEL = 0.02  # the weight of the scores' level, against that of their differences
_LEVEL_STATES = 256
_LONGEST = 4.0  # the most that a step may move the logit of any accept/reject decision
_SHRINK = 0.03  # times the squared step: the share by which the scores fall back towards 0
_RENEWING = 8  # a stage's first iterations, which its average of θ all but ignores
_IDLE = 0.02  # a unit whose slope varies less than this over the batch is linear there
_CONSTANT = 1e-6  # a variable's range over its size, below which it is only rounding
_DEVIATIONS_IN_RANGE = 6
_PIECE_ENTRIES = 2**17
_MOST_SEEN = 2048  # states, from which the scales are taken


class Tangent(Linearised):
    """Its arrays have the states last, so that every operation runs along them."""

    def __init__(self, theta: Array, features: UnitFeatures, batch: Batch, iteration: int) -> None:
        self.xp, self.features, self.hidden = library_of(theta), features, features.units
        self.variables = _undecided_variables(batch)
        self.centre, self.inverse_spread = _standard(seen := cast(self.variables, "float64"))
        x = (seen - self.centre[:, None]) * self.inverse_spread[:, None]
        self.seen = self.xp.vstack([x, self.xp.ones_like(x[0])])
        self.pace, self.has_one_option = batch.pace, len(batch.slope) == 1
        self.level_weight = _LEVEL * cast(batch.weights.mean(), "float64")
        self.theta, self.outer = theta, copy_of(theta[-self.hidden :])
        self.weights = self._standardised(theta[: -self.hidden].reshape(-1, self.hidden + 1))
        if iteration < _RENEWING or not self.outer.any():
            self._renew_idle_units(self.seen, iteration)
        network = {
            "centre": self.centre,
            "scale": self.inverse_spread,
            "inner": self.weights,
            "outer": self.outer,
        }
        self.combined = partial(features, {name: cast(x, "float32") for name, x in network.items()})

    def statistics(self, batch: Batch) -> tuple[Array, Array]:
        size, engine = self.features.size, self.features.engine
        if batch.signs is None:
            return fisher_and_gradient(self._of_each_option, size, batch, engine)
        fisher, gradient = mean_over(batch, self._sums, engine, max(512, _PIECE_ENTRIES // size), size)
        return fisher, gradient

    def _sums(self, piece: Batch) -> Sums:
        """One column for each state, in float32, is several times quicker. Its slopes are a multiple of r."""
        assert piece.signs
        variables, curvature, slope = piece.flattened()
        roots = self.xp.stack([sign * self.xp.sqrt(curvature[k, k]) for k, sign in enumerate(piece.signs)])
        multiple = (slope * roots).sum(axis=0) / (roots * roots).sum(axis=0).clip(min=1e-37)
        columns = self.combined(variables, roots)
        return cast(columns @ columns.T, "float64"), cast(columns @ multiple, "float64")

    def _of_each_option(self, t: Array, variables: Array) -> Array:
        phi = self._phi(variables.reshape(len(variables), -1))
        return cast(phi, "float64").T.reshape(*variables.shape[1:], -1)

    def _phi(self, variables: Array) -> Array:
        """[V, states] → [size, states]. They are padded, so that a few kernels serve all their numbers."""
        states = variables.shape[1]
        places = self.xp.arange(-(-states // _LEVEL_STATES) * _LEVEL_STATES, device=variables.device)
        padded = variables[:, places % states]
        return self.combined(padded[None], self.xp.ones_like(padded[:1]))[:, :states]

    def direction(self, solve: Solve, fisher: Array, gradient: Array, step: float) -> Array:
        some = self._phi(self.variables[:, :: 1 + self.variables.shape[1] // _LEVEL_STATES])
        # Declining scores 0. Where it is rare, F does not notice if all other scores sink together.
        level = self.level_weight / some.shape[1] * cast(some @ some.T, "float64")
        g = self.braked(solve, fisher + level, gradient, step, _BEND * self.pace.step)
        if self.has_one_option:  # a rare state can move far while the mean square stays small
            moved = cast(g, "float32") @ self._phi(self.variables)
            g = g / (step * abs(moved).max() / _LONGEST).clip(min=1)
        # A state that is decided too firmly is never sampled again, even if it is decided wrongly.
        shrink = _SHRINK * step * self.pace.shrink
        g = g - shrink * self._flat(self.weights, self.outer) * ~self._is_inner
        return self.unscaled(g)

    def unscaled(self, g: Array) -> Array:
        """From a direction for the standardised variables."""
        return self._flat(self._raw(g[: -self.hidden].reshape(self.weights.shape)), g[-self.hidden :])

    def braked(self, solve: Solve, fisher: Array, gradient: Array, step: float, bend: float) -> Array:
        """Brakes the hidden weights until the score stays about linear over the step.

        While v is small, a step of the right length in the logits would move them very far.
        """
        for brakes in range(_MOST_BRAKES):
            scale = cast(self.xp.where(self._is_inner, 0.5**brakes, 1.0), "float64")
            g = scale * solve(fisher * self.xp.outer(scale, scale), gradient * scale)
            if not self._bend(step * g) > bend:
                break
        return g

    @cached_property
    def _is_inner(self) -> Array:
        """Which entries of θ are weights into the hidden units."""
        is_inner = self.xp.ones_like(self.weights, dtype=bool)
        is_inner[:, -1] = False
        return self._flat(is_inner, self.xp.zeros_like(self.outer, dtype=bool))

    def _bend(self, change: Array) -> Array:
        """How far the scores would end up from where φ says, as a root mean square."""
        change = cast(change, "float32")
        inner, outer = change[: -self.hidden].reshape(self.weights.shape)[:, :-1], change[-self.hidden :]
        x, z, values, slopes = self._units_seen
        moved = inner.T @ x
        gain = activation(z + moved)[0] - values
        surplus = outer @ gain + cast(self.outer, "float32") @ (gain - slopes * moved)
        return (surplus**2).mean() ** 0.5

    @cached_property
    def _units_seen(self) -> tuple[Array, ...]:
        """Some states, and there the units' inputs, values and slopes."""
        x = cast(self.seen, "float32")
        z = cast(self.weights[:, :-1].T, "float32") @ x
        return x, z, *activation(z)

    def _renew_idle_units(self, x: Array, iteration: int) -> None:
        """A unit that is linear on the batch, as all are at θ = 0, hands that over and starts afresh."""
        inner = self.weights[:, :-1]
        z = inner.T @ x
        values, slopes = activation(z)
        is_idle = self.xp.std(slopes, axis=1, correction=0) < _IDLE
        if not is_idle.any():
            return
        handed, slope = self.outer * is_idle, slopes.mean(axis=1)
        self.weights[:, -1] += inner @ (handed * slope)
        self.weights[-1, -1] += handed @ (values.mean(axis=1) - slope * z.mean(axis=1))

        varies = x[:-1].any(axis=1)
        fresh = beside(np.random.default_rng(iteration).normal(size=inner.shape), x)
        fresh[:-1] *= varies[:, None] * _INPUT_SPREAD / varies.sum().clip(min=1) ** 0.5
        fresh[-1] *= _OFFSET_SPREAD
        self.weights[:, :-1] = self.xp.where(is_idle, fresh, inner)
        self.outer -= handed
        self.theta = self._flat(self._raw(self.weights), self.outer)

    def _standardised(self, raw: Array) -> Array:
        constant = raw[-1] + self.centre @ raw[:-1]
        return self.xp.vstack([raw[:-1] / self.inverse_spread[:, None], constant])

    def _raw(self, standardised: Array) -> Array:
        weights = standardised[:-1] * self.inverse_spread[:, None]
        return self.xp.vstack([weights, standardised[-1] - self.centre @ weights])

    def _flat(self, weights: Array, outer: Array) -> Array:
        return self.xp.concat([weights.ravel(), outer])


def _undecided_variables(batch: Batch) -> Array:
    """[variables, count]: those of some options that count in the Fisher matrix."""
    xp, (variables, _, _) = library_of(batch.slope), batch.flattened()
    states, (counted,) = variables.shape[-1], xp.where(batch.weights.ravel() != 0)
    if not len(counted):
        counted = xp.arange(len(variables) * states, device=variables.device)
    some = counted[:: 1 + len(counted) // _MOST_SEEN]
    return variables.swapaxes(0, 1)[:, some // states, some % states]


def _standard(seen: Array) -> tuple[Array, Array]:
    """Each variable's centre, and 1 over its spread. A rare flag's spread goes by its range."""
    xp = library_of(seen)
    low, high = xp.amin(seen, axis=1), xp.amax(seen, axis=1)
    spread = xp.maximum(xp.std(seen, axis=1, correction=0), (high - low) / _DEVIATIONS_IN_RANGE)
    size = xp.maximum(abs(low), abs(high))
    is_constant = high - low <= _CONSTANT * size
    centre = xp.where(is_constant, low, seen.mean(axis=1))
    return centre, 1 / xp.where(is_constant, size.clip(min=1), spread)
