"""The stages of a run (Algorithm 3), and what each starts from."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from onlineco.contract.task import Task
from onlineco.core.rng import Key, Purpose, numpy_stream
from onlineco.core.rules import Rule
from onlineco.learning.programs import USUAL_RUN_LENGTH, Sampling
from onlineco.models.basis import Basis
from onlineco.serving.saved import SavedPolicy
from onlineco.sources.base import Source
from onlineco.training.components import Components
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

    @property
    def final(self) -> Stage:
        return self.stages[-1]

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
