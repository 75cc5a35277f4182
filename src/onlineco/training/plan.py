"""From settings to the stages of a run (Algorithm 3). All that can be refused is refused here."""

import dataclasses
import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from onlineco.compiler.engine import Engine
from onlineco.contract.problem import Problem, TableProblem
from onlineco.core.errors import UserError, section
from onlineco.core.rng import Key, Purpose, numpy_stream
from onlineco.core.rules import Rule
from onlineco.evaluation.checker import check_traceable
from onlineco.learning.programs import Sampling
from onlineco.models.bases import Basis
from onlineco.problems import Secretary
from onlineco.serving import specs
from onlineco.serving.saved import SavedPolicy
from onlineco.training.curriculum import warmup_problems
from onlineco.training.settings import MAX_LANES, Settings, flatten

_MAX_BATCH_NUMBERS = 2 * 10**8
_AUTOMATIC_STATES = 25_600  # per iteration; fewer leave the Fisher matrix too noisy for long steps


@dataclass(frozen=True)
class Stage:
    """One run of Algorithm 1. The warm-up may have several; the final phase is the last."""

    phase: str
    number: int  # its phase in the random key
    problem: Problem
    basis: Basis
    iterations: int
    batch_size: int
    samples_per_iteration: int
    earlier_iterations: int = 0  # in the same phase
    earlier_samples: int = 0

    def samples(self, iteration: int) -> int:
        return self.earlier_samples + iteration * self.samples_per_iteration


@dataclass(frozen=True)
class Plan:
    settings: Settings
    stages: list[Stage]
    saved: SavedPolicy | None  # in place of a warm-up
    held_out: np.ndarray | None
    identity: dict[str, Any]  # the settings by dotted key, and digests of the files that they name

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
        key = Key(settings.seed, Purpose.TRAINING, stage.number)
        return Sampling(
            stage.problem,
            stage.basis,
            key,
            sampler=sampler,
            actions="uniform" if sampler else "learner",
            estimator=settings.npg.estimator,
            reg=settings.reg.coef,
            entropy_clip=settings.reg.clip,
        )

    def _sampler(self, stage: Stage, previous: np.ndarray | None) -> Rule | None:
        states, curriculum = self.settings.sampler.states, self.settings.curriculum
        if stage is not self.final or states == "current":
            return None
        if states == "curriculum" and curriculum.kind == "random_threshold":
            assert isinstance(stage.problem, Secretary)
            return stage.problem.threshold(self.sampler_skip())
        theta = self.saved.theta if self.saved else previous
        if states == "naive" or theta is None:
            return stage.basis.naive()
        basis = self.saved.on(stage.problem)[0] if self.saved else stage.basis
        return basis.policy(basis.adopt(theta))

    def sampler_skip(self) -> int:
        """⌊nq⌋. A random one skips at least the first candidate, or it would never see a second."""
        n, q = self.final.problem.n, self.settings.curriculum.threshold
        if q is not None:
            return int(n * q + 1e-9)
        return 1 + int((n - 1) * numpy_stream(Key(self.settings.seed, Purpose.CURRICULUM), 1)()[0])


def make_plan(settings: Settings, engine: Engine) -> Plan:
    identity = dict(flatten(dataclasses.asdict(settings)))
    with section("env"):
        problem = specs.build(specs.find_class(settings.env.get("_target_")), settings.env)

    held_out = None
    if settings.data.file is not None:
        rows = settings.data.read(problem)
        training, held_out = settings.data.split(rows, problem.n)
        assert isinstance(problem, TableProblem)
        problem = problem.with_rows(training)
        identity["data.file contents"] = _digest(rows)
    elif any((settings.data.size, settings.data.value, settings.data.score)):
        raise UserError("data.file needs a value, since columns are named")
    check_traceable(problem)
    final = _stage(settings, "final", 0, problem, settings.iterations.final)
    _check_options(settings, problem)

    saved = None
    if settings.sampler.uses_curriculum and settings.curriculum.kind == "saved":
        saved = _read_saved(settings, final)
        identity["curriculum.path contents"] = _digest(saved.theta)

    stages: list[Stage] = []
    easier = warmup_problems(settings, problem, engine)
    for index, each in enumerate(easier):
        start, stop = (settings.iterations.warmup * k // len(easier) for k in (index, index + 1))
        spent = stages[-1].samples(stages[-1].iterations) if stages else 0
        stage = _stage(settings, "warmup", index + 1, each, stop - start)
        stages.append(dataclasses.replace(stage, earlier_iterations=start, earlier_samples=spent))
    return Plan(settings, [*stages, final], saved, held_out, identity)


def _stage(settings: Settings, phase: str, number: int, problem: Problem, iterations: int) -> Stage:
    batch_size = settings.npg.batch_size or 16 * max(2, round(_AUTOMATIC_STATES / problem.n / 16))
    lanes, key = problem.n * batch_size, "env.n" if phase == "final" else "warmup.n"
    limit = min(MAX_LANES, _MAX_BATCH_NUMBERS // (problem.options + 3) ** 2)
    if lanes > limit:
        raise UserError(f"{key} × npg.batch_size is {lanes:,}; the limit is {limit:,}")
    basis = problem.basis(settings.features.kind, settings.features.degree)
    rollouts = problem.options + 1 if settings.npg.estimator == "paired" else 1
    return Stage(phase, number, problem, basis, iterations, batch_size, lanes * rollouts)


def _check_options(settings: Settings, problem: Problem) -> None:
    is_threshold = settings.sampler.uses_curriculum and settings.curriculum.kind == "random_threshold"
    if is_threshold and not (isinstance(problem, Secretary) and settings.sampler.states == "curriculum"):
        raise UserError("curriculum=random_threshold is a sampler for env=secretary with mode=fix_samp_curl")
    learner = settings.npg
    if settings.log.bound:
        if problem.record_series() is None or settings.features.kind == "tailored":
            raise UserError("log.bound needs env=secretary without data, and polynomial or one_hot features")
        if learner.solver == "normalised" or learner.half_life or learner.lr * settings.reg.coef > 1:
            raise UserError("log.bound needs a constant step, with npg.lr × reg.coef at most 1")
    if settings.log.comparator == "optimum" and problem.optimum() is None:
        raise UserError(
            "log.comparator=optimum, but this problem's optimum is unknown or too large to compute"
        )


def _read_saved(settings: Settings, final: Stage) -> SavedPolicy:
    try:
        saved = SavedPolicy.read(Path(str(settings.curriculum.path)), type(final.problem))
    except UserError as error:
        raise UserError(f"curriculum.path: {error}") from None
    same_features = (
        saved.kind == settings.features.kind and len(saved.on(final.problem)[1]) == final.basis.size
    )
    if settings.sampler.start == "curriculum" and not same_features:
        raise UserError(
            f"curriculum.path holds a policy with features.kind={saved.kind} and "
            f"features.degree={saved.degree or 'null'}; a starting point needs the same features"
        )
    return saved


def _digest(array: np.ndarray) -> str:
    return hashlib.sha256(array.tobytes()).hexdigest()[:16]
