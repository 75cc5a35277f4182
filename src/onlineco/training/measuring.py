"""Turns a stage's iterations into the rows of metrics.csv."""

from dataclasses import replace

import numpy as np

from onlineco.contract.task import Player
from onlineco.core.devices import Array, to_host
from onlineco.core.errors import UserError
from onlineco.core.rng import Purpose
from onlineco.evaluation.ceiling import ceiling_of
from onlineco.evaluation.forgetting import Played, played
from onlineco.evaluation.monitors import ExactMonitor, SampledMonitor, Window
from onlineco.learning.episodes import Evaluation
from onlineco.learning.progress import Diagnostics
from onlineco.learning.sampler import MOST_COMPARED, Sampler
from onlineco.learning.simulator import Estimate, Simulator, estimate_of
from onlineco.learning.solvers import solve_exact
from onlineco.serving.lineup import LEARNED
from onlineco.storage.records import Row
from onlineco.training.plan import Stage
from onlineco.training.settings import Settings

_MAX_WAITING = 1000  # iterations whose θ and g are kept for the next row
_ROW_WORK, _MOST_EPISODES = 2**22, 2048  # for a row, where `log.episodes` is null


class Measurer:
    def __init__(self, settings: Settings, stage: Stage, sampler: Sampler) -> None:
        engine, training, recipe = self.engine, self.training, self.recipe = (
            sampler.engine,
            sampler.program,
            sampler.recipe,
        )
        self.settings, self.stage, self.diagnosing = settings, stage, settings.log.diagnostics
        self.reference = next(iter(stage.task.baselines().values()), None)
        self.episodes = recipe.schedule.row_episodes or engine.enough(
            min(_ROW_WORK // stage.task.work, _MOST_EPISODES)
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

    def closing(self, theta: Array, episodes: int) -> Played:
        """The learner, and then any reference. An exact value stands alone, in place of all episodes."""
        if isinstance(self.monitor, ExactMonitor):
            values = {
                "learner": self.monitor.reward(0, theta).value,
                "reference": self.monitor.model.reference_value(),
            }
            return Played({name: {"total": np.array([x])} for name, x in values.items()}, 1, [])
        programs = {LEARNED: self._program(None)}
        if self.reference:
            programs[next(iter(self.stage.task.baselines()))] = self._program(self.reference)
        return played(self.engine, programs, episodes, theta)

    def reference_totals(self, episodes: int) -> np.ndarray | None:
        if isinstance(self.monitor, ExactMonitor):
            return np.array([self.monitor.model.reference_value()])
        return None if self.reference is None else self.totals_of(self.reference, episodes)

    def totals_of(self, player: Player, episodes: int, lengthened: int = 1) -> np.ndarray:
        return Simulator(
            self.engine, replace(self._program(player), lengthened=lengthened), episodes
        ).totals()

    def estimate(self, totals: np.ndarray) -> Estimate:
        if isinstance(self.monitor, ExactMonitor):
            return Estimate(float(totals[0]), 0.0)
        return estimate_of(totals, self.stage.task.reward_scale)

    def _program(self, player: Player | None) -> Evaluation:
        """Without a player, of the learner."""
        (task, rule), basis = player or (self.stage.task, None), self.stage.basis
        key = self.training.key._replace(purpose=Purpose.FINAL_VALUE)
        is_deployed = player is None and (self.recipe.schedule.checks_deployed or bool(task.limits))
        return Evaluation(task, basis, key, rule, is_deployed)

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
