"""The stages of a run (Algorithm 3), and what each starts from."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from onlineco.compiler.engine import Engine
from onlineco.contract.task import Task
from onlineco.core.rng import Key, Purpose, numpy_stream
from onlineco.core.rules import Rule
from onlineco.data.source import IN_MEMORY
from onlineco.learning.estimators import Twins
from onlineco.learning.programs import USUAL_RUN_LENGTH, Sampling
from onlineco.learning.reach import CutSource
from onlineco.models.basis import Basis
from onlineco.models.batch import Batch
from onlineco.serving.ranges import Ranges
from onlineco.serving.saved import SavedPolicy
from onlineco.sources.base import Source
from onlineco.training.progress import Progress
from onlineco.training.recipe import Recipe
from onlineco.training.settings import Settings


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
    episodes_per_iteration: float  # that would take about as long
    earlier_iterations: int = 0  # in the same phase
    earlier_samples: int = 0
    is_optional: bool = False  # it runs only if the stage before has paid

    def samples(self, iteration: int) -> int:
        return self.earlier_samples + iteration * self.samples_per_iteration


@dataclass(frozen=True)
class Plan:
    recipe: Recipe
    stages: list[Stage]
    saved: SavedPolicy | None  # in place of a warm-up
    held_out: Source | None
    identity: dict[str, Any]  # the settings by dotted key, and digests of the files and code that they name
    notes: list[str]
    seconds_spent: float  # before the first stage, on loading and planning
    may_name_options: bool  # whether the user left `features.names_options` open

    @property
    def grows(self) -> bool:
        """Whether the batch and the units follow the time: see `growth`."""
        given = self.settings
        return bool(given.seconds and given.iterations.check_every and not given.npg.batch_size)

    @property
    def final(self) -> Stage:
        return self.stages[-1]

    @property
    def settings(self) -> Settings:
        return self.recipe.settings

    @property
    def bound_columns(self) -> tuple[str, ...]:
        """Those that `log.bound` adds to metrics.csv."""
        npg, final = self.settings.npg, self.final
        model = final.task.exact_model(final.basis) if self.settings.log.bound else None
        return model.theorem6(None, npg.lr, npg.radius, np.linalg.solve).columns if model else ()

    def saved_policy(self, theta: np.ndarray, ranges: Ranges) -> SavedPolicy:
        source, task, data = self.settings.data, self.final.task, None
        if task.rows is not None:
            is_file = source.file not in (None, IN_MEMORY)
            file = str(Path(str(source.file)).expanduser().resolve()) if is_file else IN_MEMORY
            data = {**source.model_dump(), "file": file}
        reading = self.held_out.rows.reading if self.held_out else None
        return SavedPolicy(theta, self.recipe.features, task, data, ranges, self.settings.aim, reading)

    def source(
        self, stage: Stage, sampling: Sampling, engine: Engine, progress: Progress
    ) -> Callable[..., Batch]:
        """What draws the stage's batches."""
        estimator = self.recipe.estimator

        def source_of(program: Sampling) -> Any:
            return estimator.source(engine, program, stage.batch_size)

        if isinstance(estimator, Twins):
            return estimator.source(engine, sampling, stage.batch_size, progress.reach)
        if sampling.cuts_branches:
            return CutSource(engine, sampling, source_of, stage.states, progress.reach, progress.memory)
        return source_of(sampling)

    def first_theta(self, stage: Stage, previous: np.ndarray | None) -> np.ndarray:
        """`previous` is the θ that the stage before ended with."""
        if stage is self.final and self.settings.sampler.start == "zero":
            previous = None
        elif self.saved:
            previous = self.saved.theta
        return np.zeros(stage.basis.size) if previous is None else stage.basis.adopt(previous).copy()

    def sampling(self, stage: Stage, previous: np.ndarray | None) -> Sampling:
        settings, sampler = self.settings, self._sampler(stage, previous)
        reuse = settings.npg.reuse_endings
        limits = stage.task.limits
        return Sampling(
            replace(stage.task, prices=np.zeros(len(limits))) if limits else stage.task,
            stage.basis,
            Key(settings.seed, Purpose.TRAINING, stage.number),
            sampler=sampler,
            actions="uniform" if sampler else "learner",
            estimator=self.recipe.estimator,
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
