"""Reward, κ and err during a run: exact where the problem allows, and sampled elsewhere."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from onlineco.compiler.engine import Engine
from onlineco.contract.results import ExactModel
from onlineco.core.devices import Array, library_of, to_host
from onlineco.core.rng import Purpose, numpy_stream
from onlineco.core.rules import Rule
from onlineco.evaluation.kappa import ln_kappa_of_matrices
from onlineco.learning.estimators import Paired
from onlineco.learning.sampler import BatchSource
from onlineco.learning.sampling import Sampling, as_batch
from onlineco.learning.simulator import Compiled, Estimate, Simulator
from onlineco.models.batch import Batch
from onlineco.models.polynomial import PolynomialBasis

_ENOUGH_SAMPLES = 10  # in κ's worst direction
_EXACT_ENTRIES = 2**20


class Window(NamedTuple):
    """Consecutive iterations from `first`, each with its θ_t and g_t."""

    first: int
    thetas: list[Array]
    directions: list[Array]


class ExactMonitor:
    def __init__(self, model: ExactModel, training: Sampling) -> None:
        self.model, self.training = model, training

    def reward(self, iteration: int, theta: Array) -> Estimate:
        return Estimate(self.model.value(to_host(theta)), 0.0)

    def ln_kappa(self, iteration: int, theta: Array) -> tuple[float, bool]:
        return self.model.ln_kappa(to_host(theta), self.training.sampler), False

    def errs(self, window: Window) -> np.ndarray:
        pieces = math.ceil(len(window.thetas) * self.training.task.n / _EXACT_ENTRIES)
        thetas, directions = (
            np.array_split(to_host(library_of(part[0]).stack(part)), pieces)
            for part in (window.thetas, window.directions)
        )
        return np.concatenate([self.model.errs(*pair) for pair in zip(thetas, directions)])


class SampledMonitor:
    """Draws on its own random streams, so that it cannot disturb training."""

    def __init__(
        self, engine: Engine, training: Sampling, lanes: int, simulator: Simulator, comparator: Rule | None
    ) -> None:
        self.engine, self.training, self.simulator = engine, training, simulator
        key = training.key._replace
        if comparator:
            star = replace(
                training, sampler=comparator, actions="sampler", key=key(purpose=Purpose.COMPARATOR_STATES)
            )
            own = replace(training, estimator=None, key=key(purpose=Purpose.SAMPLER_STATES))
            self.advantages = Compiled(engine, replace(star, estimator=Paired()), training.task.n, lanes)
            self.states = (
                BatchSource(engine, replace(star, estimator=None), lanes),
                BatchSource(engine, own, lanes),
            )

    def reward(self, iteration: int, theta: Array) -> Estimate:
        return self.simulator(theta, iteration)

    def ln_kappa(self, iteration: int, theta: Array) -> tuple[float, bool]:
        """Also whether the sample is too small for it: κ is infinite, or rests on a few states."""
        basis = self.training.basis
        star, own = (source(iteration, theta) for source in self.states)
        if isinstance(basis, PolynomialBasis):
            star, own = _standardised(star, own)
        fishers = (to_host(basis.statistics(batch, self.engine)[0]) for batch in (star, own))
        ln_kappa, direction = ln_kappa_of_matrices(*fishers)
        if direction is None:
            return ln_kappa, True
        along = basis.project(direction, to_host(own.variables))
        shares = np.einsum("jkhn,jhn,khn->hn", to_host(own.curvature), along, along)
        return ln_kappa, bool(shares.sum() ** 2 < _ENOUGH_SAMPLES * (shares**2).sum())

    def errs(self, window: Window) -> np.ndarray:
        """The last err, and one other chosen at random and scaled up: each entry is unbiased."""
        errs, earlier = np.zeros(len(window.thetas)), len(window.thetas) - 1
        errs[-1] = self._err(window, earlier)
        if earlier:
            draw = numpy_stream(self.training.key._replace(purpose=Purpose.ERR_ITERATION), 1, window.first)
            chosen = int(draw()[0] * earlier)
            errs[chosen] = earlier * self._err(window, chosen)
        return errs

    def _err(self, window: Window, index: int) -> float:
        found = self.advantages(window.first + index, window.thetas[index])
        results = {name: to_host(planes) for name, planes in found.items()}
        direction, variables = to_host(window.directions[index]), as_batch(results, None).variables
        predicted = results["mean_score"] * self.training.basis.project(direction, variables)
        (advantages,) = results["mean_advantage"]
        return float(advantages.sum(dtype=np.float64) - predicted.sum()) / advantages.shape[1]


def _standardised(star: Batch, own: Batch) -> tuple[Batch, Batch]:
    """Shifting and scaling a variable keeps the polynomials' span, and so κ, but conditions Σ far better."""
    weights = own.weights[:, None]
    weights = weights / weights.sum().clip(min=1e-30)
    mean = (weights * own.variables).sum((0, 2, 3), keepdims=True)
    spread = (weights * (own.variables - mean) ** 2).sum((0, 2, 3), keepdims=True).clip(min=1e-6) ** 0.5
    return star._replace(variables=(star.variables - mean) / spread), own._replace(
        variables=(own.variables - mean) / spread
    )
