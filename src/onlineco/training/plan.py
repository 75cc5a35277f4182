"""The stages of a run (Algorithm 3), and what each starts from."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from onlineco.compiler.engine import Engine
from onlineco.contract.task import Task
from onlineco.core.rng import Key, Purpose, numpy_stream
from onlineco.core.rules import Rule
from onlineco.learning.programs import USUAL_RUN_LENGTH, Sampling
from onlineco.models.basis import Basis, Batch
from onlineco.serving.saved import SavedPolicy
from onlineco.sources.base import Source
from onlineco.training.components import Components
from onlineco.training.settings import Settings

_WARMUP_SHARE = 0.4  # of `seconds`, at most
_LEAST_GAIN, _LEAST_WARMUP_GAIN = 1e-4, 3e-3  # of the value; the next stage redoes a warm-up's finer points


class Checks(NamedTuple):
    """A stage ends after `patience` checks in a row that gain less than `least_gain`."""

    every: int
    patience: int
    least_gain: float = _LEAST_GAIN


@dataclass(frozen=True, eq=False)
class Stage:
    """One run of Algorithm 1. The warm-up may have several; the final phase is the last."""

    phase: str
    number: int  # its phase in the random key
    task: Task
    basis: Basis
    iterations: int
    batch_size: int
    states: int  # in a batch
    samples_per_iteration: int
    earlier_iterations: int = 0  # in the same phase
    earlier_samples: int = 0
    is_optional: bool = False  # it runs only if the stage before has paid

    def samples(self, iteration: int) -> int:
        return self.earlier_samples + iteration * self.samples_per_iteration


@dataclass(frozen=True)
class Plan:
    settings: Settings
    components: Components
    stages: list[Stage]
    saved: SavedPolicy | None  # in place of a warm-up
    held_out: Source | None
    identity: dict[str, Any]  # the settings by dotted key, and digests of the files and code that they name
    notes: list[str]
    seconds_spent: float = 0.0  # before the first stage, on loading and planning

    @property
    def final(self) -> Stage:
        return self.stages[-1]

    @property
    def step_rule(self) -> Any:
        from onlineco.learning.solvers import SOLVERS, Solver  # here, since PyTorch is slow to import
        from onlineco.learning.update import StepRule

        npg, solver = self.settings.npg, self.components.solver
        chosen = SOLVERS[solver] if isinstance(solver, str) else Solver(solver)
        return StepRule(chosen, npg.lr, npg.radius, npg.damping, npg.half_life)

    def checks(self, stage: Stage) -> Checks | None:
        """A warm-up whose policy may be the run's result gets all of its iterations."""
        iterations = self.settings.iterations
        if stage is self.final:
            return Checks(iterations.check_every, iterations.patience) if iterations.check_every else None
        if iterations.warmup_check_every and not self.final.is_optional:
            return Checks(iterations.warmup_check_every, 1, _LEAST_WARMUP_GAIN)
        return None

    def seconds_for(self, stage: Stage, trained: float) -> float:
        """Its share of what is left of `seconds`, after the stages have `trained` for so long."""
        if self.settings.seconds is None:
            return math.inf
        left = self.settings.seconds - self.seconds_spent - trained
        if stage is self.final:
            return left
        sharing = 1 + sum(not each.is_optional for each in self.stages[self.stages.index(stage) + 1 : -1])
        return left / sharing if self.final.is_optional else _WARMUP_SHARE * left / sharing

    def source(
        self, stage: Stage, sampling: Sampling, engine: Engine, reach: int | None
    ) -> Callable[..., Batch]:
        """What draws the stage's batches."""
        from onlineco.learning.reach import CutSource

        def source_of(program: Sampling) -> Any:
            return self.components.estimator.source(engine, program, stage.batch_size)

        return (
            CutSource(engine, sampling, source_of, reach) if sampling.cuts_branches else source_of(sampling)
        )

    def first_theta(self, stage: Stage, previous: np.ndarray | None) -> np.ndarray:
        """`previous` is the θ that the stage before ended with."""
        if stage is self.final and self.settings.sampler.start == "zero":
            previous = None
        elif self.saved:
            previous = self.saved.theta
        return np.zeros(stage.basis.size) if previous is None else stage.basis.adopt(previous)

    def sampling(self, stage: Stage, previous: np.ndarray | None) -> Sampling:
        settings, sampler = self.settings, self._sampler(stage, previous)
        reuse = settings.npg.reuse_endings
        return Sampling(
            stage.task,
            stage.basis,
            Key(settings.seed, Purpose.TRAINING, stage.number),
            sampler=sampler,
            actions="uniform" if sampler else "learner",
            estimator=self.components.estimator,
            reg=settings.reg.coef,
            entropy_clip=settings.reg.clip,
            reuses_endings=stage.basis.advice.reuse_endings if reuse is None else reuse,
            reach=settings.npg.reach,
            run_length=USUAL_RUN_LENGTH if stage.task.long_run else None,
        )

    def _sampler(self, stage: Stage, previous: np.ndarray | None) -> Rule | None:
        states, curriculum = self.settings.sampler.states, self.settings.curriculum
        if stage is not self.final or states == "current":
            return None
        if states == "curriculum" and curriculum.kind == "random_threshold":
            return stage.task.answers.threshold(self.sampler_skip())
        theta = self.saved.theta if self.saved else previous
        if states == "naive" or theta is None:
            return stage.basis.naive()
        basis = self.saved.features.basis(stage.task) if self.saved else stage.basis
        return basis.policy(basis.adopt(theta))

    def sampler_skip(self) -> int:
        """⌊nq⌋. A random one skips at least the first candidate, or it would never see a second."""
        n, q = self.final.task.n, self.settings.curriculum.threshold
        if q is not None:
            return int(n * q + 1e-9)
        (uniform,) = numpy_stream(Key(self.settings.seed, Purpose.CURRICULUM), 1)()
        return 1 + int((n - 1) * uniform)
