"""The stages of a run (Algorithm 3), and what each starts from."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from onlineco.compiler.engine import Engine
from onlineco.contract.task import Task
from onlineco.core.rng import Key, Purpose, numpy_stream
from onlineco.core.rules import Rule
from onlineco.evaluation.lineup import Entrant
from onlineco.evaluation.simulator import usual_episodes
from onlineco.evaluation.sources import Source
from onlineco.learning.budget import Budget
from onlineco.learning.curricula import is_for_the_mean
from onlineco.learning.npg import Solver
from onlineco.learning.progress import Memory
from onlineco.learning.recipe import Recipe, Start
from onlineco.learning.sampler import Sampler, Size
from onlineco.learning.sampling import Estimator, Sampling
from onlineco.learning.settings import Settings
from onlineco.policies.basis import TWINS, Basis
from onlineco.policies.features import FeatureSet
from onlineco.policies.saved import Ranges, SavedPolicy
from onlineco.tables.source import IN_MEMORY

_CLOSING_WORK, _FEWER_IF_EXACT = 2**26, 64
_SMALL_SCORES = 3  # the last row, the last check and another baseline


@dataclass(frozen=True, eq=False)
class Stage:
    """One run of Algorithm 1. The warm-up may have several; the final phase is the last."""

    phase: str
    number: int  # its phase in the random key
    task: Task
    features: FeatureSet
    iterations: int
    earlier_iterations: int = 0  # in the same phase
    is_optional: bool = False  # it runs only if the stage before has paid

    @cached_property
    def basis(self) -> Basis:
        return self.features.basis(self.task)


@dataclass(frozen=True)
class Plan:
    settings: Settings
    recipe: Recipe
    sampler_kind: type[Sampler]
    estimator: Estimator
    solver: Solver
    stages: list[Stage]
    saved: SavedPolicy | None  # in place of a warm-up
    held_out: Source | None
    identity: dict[str, Any]  # the settings by dotted key, and digests of the files and code that they name
    notes: list[str]
    budget: Budget
    exact: SavedPolicy | None  # the solver's policy, if that is to be the result
    start: Entrant | str | None  # the user's rule, policy or baseline to imitate

    @property
    def taught_stage(self) -> int | None:
        """Before which the policy may imitate a rule: see `starting`. It follows one for a target's mean."""
        if self.exact or self.start is not None:
            return 0
        if not (self.settings.hands_on and self.final.features.kind == "learned") or self.saved:
            return None
        return int(is_for_the_mean(self.stages[0].task))

    @property
    def grows(self) -> bool:
        """Whether the batch and the units follow the time: see `growth`."""
        return bool(
            self.settings.seconds and self.recipe.schedule.check_every and not self.recipe.batches.size
        )

    @property
    def final(self) -> Stage:
        return self.stages[-1]

    def start_within(self, seconds: float) -> Start:
        """With rounds that take no longer."""
        rule = self.recipe.start
        steps = max(min(rule.round, self.budget.steps(self.final.task, seconds)), TWINS)
        return rule._replace(round=steps, run_length=min(rule.run_length, steps))

    @property
    def closing_episodes(self) -> int:
        task, share = self.final.task, self.recipe.schedule.closing_share
        usual = usual_episodes(task, _CLOSING_WORK // (_FEWER_IF_EXACT if self.exact else 1))
        return self.settings.log.final_episodes or self.budget.episodes(task, usual, share)

    @property
    def closing_seconds(self) -> float:
        """For the policy's score and the reference's, and for the least that other last scores play."""
        task = self.final.task
        episodes = 2 * self.closing_episodes + _SMALL_SCORES * self.budget.fewest_episodes(task)
        return episodes * self.budget.per_episode(task)

    @property
    def bound_columns(self) -> tuple[str, ...]:
        """Those that `log.bound` adds to metrics.csv."""
        step, final = self.recipe.step, self.final
        model = final.task.exact_model(final.basis) if self.settings.log.bound else None
        return model.theorem6(None, step.lr, step.radius, np.linalg.solve).columns if model else ()

    def sized(self, sizes: list[dict[str, Any]], lanes_to_fill: int = 0) -> "Plan":
        """As it has grown, and with batches that keep that many lanes at work."""
        recipe = self.recipe.changed(
            "batches", lanes_to_fill=0 if self.recipe.batches.size else lanes_to_fill
        )
        if not sizes:
            return replace(self, recipe=recipe)
        features = self.final.features.changed(sizes[-1]["features"])
        stages = [replace(stage, features=features) for stage in self.stages]
        return replace(self, recipe=recipe.changed("batches", factor=sizes[-1]["batch"]), stages=stages)

    def saved_policy(self, theta: np.ndarray, ranges: Ranges) -> SavedPolicy:
        source, task, data = self.settings.data, self.final.task, None
        if task.rows is not None:
            is_file = source.file not in (None, IN_MEMORY)
            file = str(Path(str(source.file)).expanduser().resolve()) if is_file else IN_MEMORY
            data = {**source.model_dump(), "file": file}
        task = replace(task, deadline=math.inf) if task.is_environment else task
        reading = self.held_out.rows.reading if self.held_out else None
        return SavedPolicy(
            theta, self.final.features, task, data, ranges, self.settings.aim, reading, self.exact
        )

    def first_theta(self, stage: Stage, previous: np.ndarray | None) -> np.ndarray:
        """`previous` is the θ that the stage before ended with."""
        if self.saved and self.settings.sampler.states == "current":
            previous = self.saved.theta
        elif stage is self.final and self.settings.sampler.start == "zero":
            previous = None
        return np.zeros(stage.basis.size) if previous is None else stage.basis.adopt(previous).copy()

    def sampler(
        self, stage: Stage, engine: Engine, previous: np.ndarray | None = None, state: Memory | None = None
    ) -> Sampler:
        rule, priced = self._sampling_rule(stage, previous), stage.task.priced
        program = Sampling(
            replace(stage.task, prices=np.zeros(len(priced))) if priced else stage.task,
            stage.basis,
            Key(self.settings.seed, Purpose.TRAINING, stage.number),
            sampler=rule,
            actions="uniform" if rule else "learner",
            estimator=self.estimator,
            reg=self.settings.reg.coef,
            entropy_clip=self.settings.reg.clip,
            reuses_endings=self.recipe.batches.reuses_endings,
            reach=self.recipe.horizon.given,
        )
        return self.sampler_kind(engine, program, self.recipe, state)

    def size(self, stage: Stage) -> Size:
        """Of that stage's batches, on any engine. It raises a UserError if they would be too large."""
        return self.sampler(stage, Engine()).size

    def _sampling_rule(self, stage: Stage, previous: np.ndarray | None) -> Rule | None:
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
