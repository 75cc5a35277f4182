"""A learned score near one θ, where it is log-linear with φ as its gradient.

φ is taken in coordinates in which the batch's variables have mean 0 and a spread of about 1. So neither
their units nor their offsets matter to the damping, and a user need not scale them.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from onlineco.models.basis import Batch, Linearised, Solve

_INPUT_SPREAD, _OFFSET_SPREAD = 1.75, 1.5  # of what a fresh unit takes in
_BEND = 0.5  # how far a step may take the scores from where φ says, as a root mean square
_MOST_BRAKES = 12
_LEVEL = 0.02  # the weight of the scores' level, against that of their differences
_LEVEL_STATES = 256
_LONGEST = 4.0  # the most that a step may move the logit of any accept/reject decision
_SHRINK = 0.03  # times the squared step: the share by which the scores fall back towards 0
_RENEWING = 8  # a stage's first iterations, which its average of θ all but ignores
_IDLE = 0.02  # a unit whose slope varies less than this over the batch is linear there
_CONSTANT = 1e-5  # a variable's range over its size, below which it is only rounding
_DEVIATIONS_IN_RANGE = 6
_CHUNK_ENTRIES = 2**17
_MOST_SEEN = 2048  # states, from which the scales are taken


class _Factors(NamedTuple):
    """An option's φ is x ⊗ slopes, and then the values."""

    x: Tensor  # [variables + 1, states]
    slopes: Tensor  # [units + 1, states]: of the score, in each unit's input and in the linear part
    values: Tensor  # [units, states]


class Tangent(Linearised):
    """Its tensors have the states last, so that every operation runs along them."""

    def __init__(self, theta: Tensor, hidden: int, batch: Batch, iteration: int) -> None:
        seen = _undecided_variables(batch)
        self.centre, self.inverse_spread = _standard(seen)
        self.seen = self._with_one(seen)
        self.has_one_option = len(batch.slope) == 1
        self.level_weight = _LEVEL * batch.curvature.diagonal().mean().double()
        self.theta, self.hidden, self.outer = theta, hidden, theta[-hidden:].clone()
        self.weights = self._standardised(theta[:-hidden].view(-1, hidden + 1))
        if iteration < _RENEWING or not self.outer.any():
            self._renew_idle_units(self.seen, iteration)

    def statistics(self, batch: Batch, engine: Any) -> tuple[Tensor, Tensor]:
        variables, curvature, slope = (part.flatten(-2) for part in batch.samples)
        fisher = self.theta.new_zeros((len(self.theta), len(self.theta)))
        gradient, states = torch.zeros_like(self.theta), slope.shape[-1]
        chunk = max(512, _CHUNK_ENTRIES // len(self.theta))
        for start in range(0, states, chunk):
            part = slice(start, start + chunk)
            if batch.signs is None:
                factors = self._factors(variables[..., part].double())
                for weights, own in zip(curvature[..., part].double(), factors):
                    fisher += _combined([own], [1.0]) @ _combined(factors, weights).T
            else:  # one column for each state, in float32, is several times quicker
                factors = self._factors(variables[..., part])
                roots = [sign * curvature[k, k, part].sqrt() for k, sign in enumerate(batch.signs)]
                columns = _combined(factors, roots)
                fisher += columns @ columns.T
            for (x, slopes, values), pull in zip(factors, slope[:, part].to(factors[0].x)):
                gradient += torch.cat([((x * pull) @ slopes.T).flatten(), values @ pull])
        return fisher / states, gradient / states

    def direction(self, solve: Solve, fisher: Tensor, gradient: Tensor, step: float) -> Tensor:
        some = self.seen[:, :: 1 + self.seen.shape[1] // _LEVEL_STATES]
        features = _combined([self._factors_at(some)], [1.0])
        # Declining scores 0. Where it is rare, F does not notice if all other scores sink together.
        g = self._braked(
            solve, fisher + self.level_weight * features @ features.T / some.shape[1], gradient, step
        )
        if self.has_one_option:  # a rare state can move far while the mean square stays small
            g = g / (step * self._moved(g).abs().max() / _LONGEST).clamp(min=1)
        # A state that is decided too firmly is never sampled again, even if it is decided wrongly.
        g = g - _SHRINK * step * self._flat(self.weights, self.outer) * ~self._is_inner
        return self._flat(self._raw(g[: -self.hidden].view_as(self.weights)), g[-self.hidden :])

    def _braked(self, solve: Solve, fisher: Tensor, gradient: Tensor, step: float) -> Tensor:
        """Brakes the hidden weights until the score stays about linear over the step.

        While v is small, a step of the right length in the logits would move them very far.
        """
        for brakes in range(_MOST_BRAKES):
            scale = torch.where(self._is_inner, 0.5**brakes, 1.0).to(fisher)
            g = scale * solve(fisher * torch.outer(scale, scale), gradient * scale)
            if not self._bend(step * g) > _BEND:
                break
        return g

    @cached_property
    def _is_inner(self) -> Tensor:
        """Which entries of θ are weights into the hidden units."""
        is_inner = torch.ones_like(self.weights, dtype=torch.bool)
        is_inner[:, -1] = False
        return self._flat(is_inner, is_inner.new_zeros(self.hidden))

    def _moved(self, g: Tensor) -> Tensor:
        """g·φ, at each state that was seen."""
        x, slopes, values = self._factors_at(self.seen)
        return (g[: -self.hidden].view_as(self.weights).T @ x * slopes).sum(dim=0) + g[
            -self.hidden :
        ] @ values

    def _bend(self, change: Tensor) -> Tensor:
        """How far the scores would end up from where φ says, as a root mean square."""
        inner, outer = change[: -self.hidden].view_as(self.weights)[:, :-1], change[-self.hidden :]
        z, moved = self.weights[:, :-1].T @ self.seen, inner.T @ self.seen
        (values, slopes), (later, _) = _activations(z), _activations(z + moved)
        surplus = outer @ (later - values) + self.outer @ (later - values - slopes * moved)
        return surplus.square().mean().sqrt()

    def _with_one(self, variables: Tensor) -> Tensor:
        """[variables, states] → the same, standardised, and with a row of ones."""
        x = (variables - self.centre.to(variables)[:, None]) * self.inverse_spread.to(variables)[:, None]
        return torch.vstack([x, torch.ones_like(x[0])])

    def _factors(self, variables: Tensor) -> list[_Factors]:
        """Of each option."""
        return [self._factors_at(self._with_one(own)) for own in variables]

    def _factors_at(self, x: Tensor) -> _Factors:
        values, slopes = _activations(self.weights[:, :-1].T.to(x) @ x)
        return _Factors(x, torch.vstack([self.outer.to(x)[:, None] * slopes, x[-1]]), values)

    def _renew_idle_units(self, x: Tensor, iteration: int) -> None:
        """A unit that is linear on the batch, as all are at θ = 0, hands that over and starts afresh."""
        inner = self.weights[:, :-1]
        z = inner.T @ x
        values, slopes = _activations(z)
        is_idle = slopes.std(dim=1, correction=0) < _IDLE
        if not is_idle.any():
            return
        handed, slope = self.outer * is_idle, slopes.mean(dim=1)
        self.weights[:, -1] += inner @ (handed * slope)
        self.weights[-1, -1] += handed @ (values.mean(dim=1) - slope * z.mean(dim=1))

        varies = x[:-1].any(dim=1)
        fresh = x.new_tensor(np.random.default_rng(iteration).normal(size=inner.shape))
        fresh[:-1] *= varies[:, None] * _INPUT_SPREAD / varies.sum().clamp(min=1).sqrt()
        fresh[-1] *= _OFFSET_SPREAD
        self.weights[:, :-1] = torch.where(is_idle, fresh, inner)
        self.outer -= handed
        self.theta = self._flat(self._raw(self.weights), self.outer)

    def _standardised(self, raw: Tensor) -> Tensor:
        constant = raw[-1] + self.centre @ raw[:-1]
        return torch.vstack([raw[:-1] / self.inverse_spread[:, None], constant])

    def _raw(self, standardised: Tensor) -> Tensor:
        weights = standardised[:-1] * self.inverse_spread[:, None]
        return torch.vstack([weights, standardised[-1] - self.centre @ weights])

    @staticmethod
    def _flat(weights: Tensor, outer: Tensor) -> Tensor:
        return torch.cat([weights.flatten(), outer])


def _activations(z: Tensor) -> tuple[Tensor, Tensor]:
    """`learned.activation`, and its slope."""
    root = (z * z + 1).sqrt_()
    values = 0.5 * (z + root)
    return values, values / root


def _combined(factors: Sequence[_Factors], weights: Any) -> Tensor:
    """Σ weight · φ over the options, as [size, states]."""
    (rows, states), (columns, _) = factors[0].x.shape, factors[0].slopes.shape
    found = factors[0].x.new_zeros((rows * columns + columns - 1, states))
    products, sums = found[: rows * columns].view(rows, columns, states), found[rows * columns :]
    for (x, slopes, values), weight in zip(factors, weights):
        products.addcmul_((x * weight)[:, None], slopes)
        sums += values * weight
    return found


def _undecided_variables(batch: Batch) -> Tensor:
    """[variables, count]: those of some options that count in the Fisher matrix."""
    variables = batch.variables.transpose(0, 1).flatten(1)
    (counted,) = batch.curvature.diagonal().movedim(-1, 0).flatten().nonzero(as_tuple=True)
    if len(counted):
        variables = variables[:, counted[:: 1 + len(counted) // _MOST_SEEN]]
    return variables.double()


def _standard(seen: Tensor) -> tuple[Tensor, Tensor]:
    """Each variable's centre, and 1 over its spread. A rare flag's spread goes by its range."""
    low, high = torch.aminmax(seen, dim=1)
    spread = torch.maximum(seen.std(dim=1, correction=0), (high - low) / _DEVIATIONS_IN_RANGE)
    size = torch.maximum(low.abs(), high.abs())
    is_constant = high - low <= _CONSTANT * size
    centre = torch.where(is_constant, low, seen.mean(dim=1))
    return centre, 1 / torch.where(is_constant, size.clamp(min=1), spread)
