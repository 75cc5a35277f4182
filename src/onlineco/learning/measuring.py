"""The rows of metrics.csv: reward, κ and err, exact where the problem allows and sampled elsewhere."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from onlineco.compiler.engine import Engine
from onlineco.contract.parts import ExactModel
from onlineco.core.devices import Array, library_of, to_host
from onlineco.core.errors import UserError
from onlineco.core.rng import Purpose, numpy_stream
from onlineco.core.rules import Rule
from onlineco.evaluation.ceiling import ceiling_of
from onlineco.evaluation.episodes import Evaluation
from onlineco.evaluation.simulator import Compiled, Estimate, Simulator
from onlineco.learning.npg import solve_exact
from onlineco.learning.plan import Plan, Stage
from onlineco.learning.progress import Diagnostics
from onlineco.learning.sampler import MOST_COMPARED, BatchSource, Sampler
from onlineco.learning.sampling import Paired, Sampling, as_batch
from onlineco.policies.basis import Batch
from onlineco.policies.polynomial import PolynomialBasis
from onlineco.policies.records import Row

_MAX_WAITING = 1000  # iterations whose θ and g are kept for the next row
_ROW_WORK, _MOST_EPISODES = 2**22, 2048  # for a row, where `log.episodes` is null
_ENOUGH_SAMPLES = 10  # in κ's worst direction
_EXACT_ENTRIES = 2**20
_RESOLUTION = 1e-13  # of a float64 eigenvalue, as a share of the largest
_NEEDED = 1e-9  # Σ* "sees" a direction that holds this share of its trace


class Measurer:
    def __init__(self, plan: Plan, stage: Stage, sampler: Sampler) -> None:
        settings = plan.settings
        engine, training, recipe = self.engine, self.training, self.recipe = (
            sampler.engine,
            sampler.program,
            sampler.recipe,
        )
        self.settings, self.stage, self.diagnosing = settings, stage, settings.log.diagnostics
        self.reference = next(iter(stage.task.baselines().values()), None)
        self.episodes = recipe.schedule.row_episodes or engine.enough(
            plan.budget.episodes(
                stage.task, min(_ROW_WORK // stage.task.work, _MOST_EPISODES), recipe.schedule.probing_share
            )
        )
        self.theorem = None
        self.monitor: ExactMonitor | SampledMonitor

        if model := stage.task.exact_model(stage.basis, settings.reg.coef):
            self.monitor = ExactMonitor(model, training)
            if settings.log.bound:
                self.theorem = model.theorem6(
                    training.sampler, recipe.step.lr, recipe.step.radius, solve_exact
                )
        else:
            ceiling = ceiling_of(stage.task) if settings.log.comparator == "optimum" else None
            comparator = (ceiling and ceiling.rule(stage.task)) or (self.reference and self.reference.rule)
            # κ and err take every option's features in a dense matrix, at each of n steps.
            is_small = recipe.schedule.has_diagnostics and stage.task.options <= MOST_COMPARED
            self.diagnosing = settings.log.diagnostics and comparator is not None and is_small
            lanes = max(1, sampler.size.states // stage.task.n)
            key = training.key._replace(purpose=Purpose.REWARD)
            program = Evaluation(stage.task, stage.basis, key, None, recipe.schedule.checks_deployed)
            simulator = Simulator(engine, program, self.episodes)
            self.monitor = SampledMonitor(
                engine, training, lanes, simulator, comparator if self.diagnosing else None
            )

    @property
    def needs_directions(self) -> bool:
        return self.diagnosing or self.theorem is not None

    def take(
        self, state: Diagnostics, iteration: int, samples: int, theta: Array, g: Array, log: bool
    ) -> Row | None:
        """Take in θ_t and g_t. Between rows this only keeps them, and so never waits for a GPU."""
        state.thetas.append(theta)
        state.directions.append(g)
        if not log and len(state.thetas) < _MAX_WAITING:
            return None
        check_finite(theta)
        diagnostics = self._catch_up(state, iteration)
        if not log:
            return None

        stage, reward = self.stage, self.monitor.reward(iteration, theta)
        if self.diagnosing:
            ln_kappa, limited = self.monitor.ln_kappa(iteration, theta)
            diagnostics |= {"ln_kappa": ln_kappa, "kappa_limited": int(limited)}
        return {
            "phase": stage.phase,
            "iteration": stage.earlier_iterations + iteration,
            "samples": samples,
            "n": stage.task.n,
            "reward": reward.value,
            "reward_stderr": reward.stderr,
            **diagnostics,
        }

    def reference_value(self) -> float | None:
        if isinstance(self.monitor, ExactMonitor):
            return self.monitor.model.reference_value()
        if not self.reference:
            return None
        (task, rule), key = self.reference, self.training.key._replace(purpose=Purpose.FINAL_VALUE)
        return Simulator(self.engine, Evaluation(task, self.stage.basis, key, rule), self.episodes)().value

    def _catch_up(self, state: Diagnostics, iteration: int) -> Row:
        window = Window(iteration + 1 - len(state.thetas), state.thetas, state.directions)
        state.thetas, state.directions = [], []
        found: Row = {}
        if self.diagnosing:
            errs = self.monitor.errs(window)
            decay = max(0.0, 1 - self.recipe.step.lr * self.settings.reg.coef)
            weights = decay ** np.arange(len(errs))[::-1]
            state.err_sum = decay ** len(errs) * state.err_sum + float(weights @ errs)
            state.err_weight = decay ** len(errs) * state.err_weight + float(weights.sum())
            found |= {"err": float(errs[-1]), "avg_err": state.err_sum / state.err_weight}
        if self.theorem:
            for theta, g in zip(window.thetas, window.directions):
                state.bound = self.theorem.advance(state.bound, to_host(theta), to_host(g))
            found |= {column: state.bound[column] for column in self.theorem.columns}
        return found


def check_finite(theta: Array) -> None:
    if not np.isfinite(to_host(theta)).all():
        raise UserError(
            "θ is no longer finite; run `onlineco check` on the problem, raise npg.damping or lower npg.lr"
        )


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


def ln_kappa_of_matrices(star: np.ndarray, sampler: np.ndarray) -> tuple[float, np.ndarray | None]:
    """ln κ and the direction that attains it. Infinite if Σ* sees a direction that Σ does not."""
    from scipy import linalg  # here, since it is slow to import

    if not star.any():
        return -math.inf, None
    diagonal = sampler.diagonal()
    if star.diagonal()[diagonal == 0].any():
        return math.inf, None
    unit = 1 / np.sqrt(np.where(diagonal > 0, diagonal, 1))
    star, sampler = (matrix * np.outer(unit, unit) for matrix in (star, sampler))
    values, vectors = np.linalg.eigh(sampler)
    seen = values > _RESOLUTION * values[-1]
    unseen = vectors[:, ~seen]
    if (unseen * (star @ unseen)).sum() > _NEEDED * star.trace():
        return math.inf, None
    whitening = vectors[:, seen] / np.sqrt(values[seen])
    last = whitening.shape[1] - 1
    largest, direction = linalg.eigh(whitening.T @ star @ whitening, subset_by_index=(last, last))
    return math.log(largest[0]), unit * (whitening @ direction[:, 0])
