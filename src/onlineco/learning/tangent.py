"""A learned score near one θ, where it is log-linear with φ as its gradient.

φ is taken in coordinates in which the batch's variables have mean 0 and a spread of about 1. So neither
their units nor their offsets matter to the damping, and a user need not scale them.
"""

import functools
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np

from onlineco import ops
from onlineco.compiler.engine import Engine, Grid, NamedKernel, NamedProgram, Results
from onlineco.core.devices import Array, beside, cast, copy_of, is_known_false, is_on_host, library_of
from onlineco.learning.recipe import Step
from onlineco.ops import Lanes
from onlineco.policies.basis import Batch, Sums, fisher_and_gradient, mean_over
from onlineco.policies.learned import activation

Solve = Callable[[Any, Array], Array]  # from F and ∇ to g

_LEVEL_STATES = 256
_CONSTANT = 1e-6  # a variable's range over its size, below which it is only rounding
_DEVIATIONS_IN_RANGE = 6
_PIECE_ENTRIES = 2**17
_STATES_PER_FEATURE, _FEWEST_STATES = 16, 4096  # for F
_SEEN = 2000  # states, from which the scales are taken; a power of 2 would meet the same lanes in each row


class UnitFeatures:
    """φ is x ⊗ (the score's slope in each unit's input, and 1), and then the units' values."""

    def __init__(self, engine: Engine, variables: int, units: int) -> None:
        self.engine, self.rows, self.units = engine, variables + 1, units
        self.size = self.rows * (units + 1) + units
        self._kernel = functools.cache(self._compiled)

    def __call__(self, network: dict[str, Array], variables: Array, weights: Array) -> Array:
        """Σ weight · φ over the options, as float32 [size, states], from [K, V, states] and [K, states].

        `network` has the variables' `centre` and `scale`, the `inner` weights of what those make of them,
        and the `outer` weights.
        """
        return self._kernel(*weights.shape)(0, variables=variables, weights=weights, **network)["phi"][:, 0]

    def _compiled(self, options: int, states: int) -> NamedKernel:
        count = self.rows - 1
        sizes = {"centre": count, "scale": count, "inner": self.rows * (self.units + 1), "outer": self.units}
        sizes |= {"weights": options * states, "variables": options * count * states}
        program = NamedProgram(
            functools.partial(self._program, options, states),
            {name: (size,) for name, size in sizes.items()},
            {"phi": self.size},
            fast_math=True,
        )
        return NamedKernel(self.engine, program, 1, states)

    def _program(self, options: int, states: int, grid: Grid, **tables: Any) -> Results:
        columns = self.units + 1

        def own(name: str, row: Lanes) -> Lanes:
            return ops.lookup(tables[name], row * states + grid.lane)

        def factors(option: int) -> tuple[ops.Array, ...]:
            def standard(i: Lanes) -> Lanes:
                x = own("variables", option * (self.rows - 1) + i) - ops.lookup(tables["centre"], i)
                return ops.where(i < self.rows - 1, x * ops.lookup(tables["scale"], i), 1.0)

            def unit(j: Lanes, found: tuple[ops.Array, ops.Array]) -> tuple[ops.Array, ops.Array]:
                def add(i: Lanes, z: Lanes) -> Lanes:
                    return z + x.inside(i) * ops.lookup(tables["inner"], i * columns + j)

                value, slope = activation(ops.fold(add, 0.0, self.rows))
                slope = weight * slope * ops.lookup(tables["outer"], j)
                return found[0].set_inside(j, slope), found[1].set_inside(j, weight * value)

            x, weight = ops.tabulate(self.rows, standard), own("weights", 0 * grid.group + option)
            slopes, values = (ops.tabulate(columns, lambda j: weight) for _ in range(2))
            return x, *ops.fold(unit, (slopes, values), self.units)

        each = [factors(option) for option in range(options)]

        def products(i: Lanes) -> None:
            def entry(j: Lanes) -> None:
                grid.note(
                    "phi", i * columns + j, sum(x.inside(i) * slopes.inside(j) for x, slopes, _ in each)
                )

            _for_each(entry, columns)

        def value(j: Lanes) -> None:
            grid.note("phi", self.rows * columns + j, sum(values.inside(j) for *_, values in each))

        _for_each(products, self.rows)
        _for_each(value, self.units)
        return {}


class Tangent:
    """Its arrays have the states last, so that every operation runs along them.

    The last `linear` variables stay out of the hidden units.
    """

    def __init__(
        self, theta: Array, features: UnitFeatures, batch: Batch, iteration: int, step: Step, linear: int = 0
    ) -> None:
        self.first_linear = features.rows - 1 - linear
        self.xp, self.features, self.hidden = library_of(theta), features, features.units
        self.variables = _undecided_variables(batch)
        self.centre, self.inverse_spread = _standard(seen := cast(self.variables, "float64"))
        x = (seen - self.centre[:, None]) * self.inverse_spread[:, None]
        self.seen = self.xp.vstack([x, self.xp.ones_like(x[0])])
        self.step, self.has_one_option = step, len(batch.slope) == 1
        self.level_weight = step.level * cast(batch.weights.mean(), "float64")
        self.theta, self.outer = theta, copy_of(theta[-self.hidden :])
        self.weights = self._standardised(theta[: -self.hidden].reshape(-1, self.hidden + 1))
        may_renew = ~self.outer.any() | (iteration < step.renewing)
        if not is_known_false(may_renew):
            self._renew_idle_units(self.seen, iteration, may_renew)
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
        sums = partial(self._sums, _stride_for_fisher(batch, size))
        fisher, gradient = mean_over(batch, sums, engine, max(512, _PIECE_ENTRIES // size), size)
        return cast(fisher, "float64"), gradient

    def _sums(self, stride: int, piece: Batch) -> Sums:
        """One column for each state, in float32, is several times quicker. Its slopes are a multiple of r."""
        assert piece.signs
        variables, curvature, slope = piece.flattened()
        roots = self.xp.stack([sign * self.xp.sqrt(curvature[k, k]) for k, sign in enumerate(piece.signs)])
        multiple = (slope * roots).sum(axis=0) / (roots * roots).sum(axis=0).clip(min=1e-37)
        columns = self.combined(variables, roots)
        some = columns if stride == 1 else columns[:, ::stride].copy()
        return some @ some.T * (len(multiple) / some.shape[1]), cast(columns @ multiple, "float64")

    def _of_each_option(self, t: Array, variables: Array) -> Array:
        phi = self._phi(variables.reshape(len(variables), -1))
        return cast(phi, "float64").T.reshape(*variables.shape[1:], -1)

    def _phi(self, variables: Array) -> Array:
        """[V, states] → [size, states]."""
        return self.combined(variables[None], self.xp.ones_like(variables[:1]))

    def direction(self, solve: Solve, fisher: Array, gradient: Array, length: float) -> Array:
        some = self._phi(self.variables[:, :: 1 + self.variables.shape[1] // _LEVEL_STATES])
        # Declining scores 0. Where it is rare, F does not notice if all other scores sink together.
        level = self.level_weight / some.shape[1] * cast(some @ some.T, "float64")
        g = self.braked(solve, fisher + level, gradient, length)
        if self.has_one_option:  # a rare state can move far while the mean square stays small
            moved = cast(g, "float32") @ self._phi(self.variables)
            g = g / (length * abs(moved).max() / self.step.longest).clip(min=1)
        # A state that is decided too firmly is never sampled again, even if it is decided wrongly.
        g = g - self.step.shrink * length * self._flat(self.weights, self.outer) * ~self._is_inner
        return self.unscaled(g)

    def unscaled(self, g: Array) -> Array:
        """From a direction for the standardised variables."""
        return self._flat(self._raw(g[: -self.hidden].reshape(self.weights.shape)), g[-self.hidden :])

    def braked(self, solve: Solve, fisher: Array, gradient: Array, length: float) -> Array:
        """Brakes the hidden weights until the score stays about linear over the step.

        While v is small, a step of the right length in the logits would move them very far.
        """

        def trial(brakes: Any) -> tuple[Array, Array]:
            scale = cast(self.xp.where(self._is_inner, 0.5**brakes, 1.0), "float64")
            scale[: -self.hidden].reshape(self.weights.shape)[self.first_linear : -1, :-1] = 0
            g = scale * solve(fisher * self.xp.outer(scale, scale), gradient * scale)
            return g, self._bend(length * g) > self.step.bend

        g, needs_brakes = trial(0)
        if is_known_false(needs_brakes):
            return g
        too_few, is_bent = 0, needs_brakes
        for stride in (8, 4, 2, 1):  # a bisection, whose course a GPU need not tell the host
            braked, fails = trial(too_few + stride)
            g = self.xp.where(needs_brakes & (is_bent | ~fails), braked, g)
            too_few, is_bent = too_few + stride * fails, is_bent & fails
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

    def _renew_idle_units(self, x: Array, iteration: int, may_renew: Array) -> None:
        """A unit that is linear on the batch, as all are at θ = 0, hands that over and starts afresh."""
        inner = self.weights[:, :-1]
        z = inner.T @ x
        values, slopes = activation(z)
        is_idle = may_renew & (self.xp.std(slopes, axis=1, correction=0) < self.step.idle)
        if is_known_false(is_idle.any()):
            return
        handed, slope = self.outer * is_idle, slopes.mean(axis=1)
        self.weights[:, -1] += inner @ (handed * slope)
        self.weights[-1, -1] += handed @ (values.mean(axis=1) - slope * z.mean(axis=1))

        varies = x[:-1].any(axis=1)
        varies[self.first_linear :] = False
        fresh = beside(np.random.default_rng(iteration).normal(size=inner.shape), x)
        fresh[:-1] *= varies[:, None] * self.step.spreads[0] / varies.sum().clip(min=1) ** 0.5
        fresh[-1] *= self.step.spreads[1]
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


def _stride_for_fisher(batch: Batch, size: int) -> int:
    """F takes most of a CPU's time, and needs fewer states than ∇ does. Unequal weights count for fewer."""
    if not is_on_host(batch.slope):
        return 1
    weights = batch.weights.max(axis=0).astype(float)
    states = weights.sum() ** 2 / ((weights**2).sum() or 1)
    return max(int(states / max(_STATES_PER_FEATURE * size, _FEWEST_STATES)), 1)


def _undecided_variables(batch: Batch) -> Array:
    """[variables, _SEEN]: those of options that count in the Fisher matrix, or of any if none does."""
    xp, (variables, _, _) = library_of(batch.slope), batch.flattened()
    counts = batch.weights.ravel() != 0
    passed = (counts | ~counts.any()).cumsum(0)
    ranks = xp.arange(_SEEN, device=passed.device) * passed[-1] // _SEEN
    some, states = xp.searchsorted(passed, ranks, side="right"), variables.shape[-1]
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


def _for_each(do: Callable[[Lanes], None], count: int) -> None:
    def once(i: Lanes, unused: Lanes) -> Lanes:
        do(i)
        return 0

    ops.fold(once, 0, count)


unit_features = functools.lru_cache(8)(UnitFeatures)  # each keeps its kernels
