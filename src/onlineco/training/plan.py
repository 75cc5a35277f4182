"""From settings to the stages of a run (Algorithm 3). All that can be refused is refused here.

It imports no framework, so that a mistake is named at once.
"""

import dataclasses
import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from onlineco.contract import feeds
from onlineco.contract.dynamics import Dynamics
from onlineco.contract.endless import EndlessProblem
from onlineco.contract.problem import Problem, exact_model
from onlineco.core.digests import code_digest
from onlineco.core.errors import UserError, section
from onlineco.core.rng import Key, Purpose, numpy_stream
from onlineco.core.rules import Rule
from onlineco.core.validation import validated
from onlineco.data.rows import Rows
from onlineco.evaluation.ceiling import ceiling_of
from onlineco.evaluation.checker import check_traceable
from onlineco.learning import curricula
from onlineco.learning.estimators import ESTIMATORS, Estimator
from onlineco.learning.programs import Sampling
from onlineco.models.basis import MAX_FEATURES, Basis
from onlineco.serving import descriptions
from onlineco.serving.descriptions import Features
from onlineco.serving.saved import SavedPolicy
from onlineco.storage import records
from onlineco.training.job import Job
from onlineco.training.settings import MAX_LANES, Settings, assign, flatten

_MAX_BATCH_NUMBERS = 2 * 10**8
_ENTRIES_PER_STEP = 12  # of a state, for each option, whose prices cost about as much as a plain step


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
class Parts:
    """The objects that the settings name."""

    features: Features
    estimator: Estimator
    solver: Any  # a built-in one's name, or the user's own


@dataclass(frozen=True)
class Plan:
    settings: Settings
    parts: Parts
    stages: list[Stage]
    saved: SavedPolicy | None  # in place of a warm-up
    held_out: Rows | None
    identity: dict[
        str, Any
    ]  # the settings by dotted key, and digests of the files and the code that they name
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
        key = Key(settings.seed, Purpose.TRAINING, stage.number)
        return Sampling(
            stage.problem,
            stage.basis,
            key,
            sampler=sampler,
            actions="uniform" if sampler else "learner",
            estimator=self.parts.estimator,
            reg=settings.reg.coef,
            entropy_clip=settings.reg.clip,
        )

    def _sampler(self, stage: Stage, previous: np.ndarray | None) -> Rule | None:
        states, curriculum = self.settings.sampler.states, self.settings.curriculum
        if stage is not self.final or states == "current":
            return None
        if states == "curriculum" and curriculum.kind == "random_threshold":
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


def make_plan(settings: Settings, job: Job, share_rewarded: Callable[[Problem, Basis], float]) -> Plan:
    """`share_rewarded` plays at random, for the automatic warm-up."""
    with section("env"):
        problem = job.problem or descriptions.build(
            descriptions.find_class(settings.env.get("_target_")), settings.env
        )
    given, identity = problem, dict[str, Any]()
    if digest := code_digest(type(problem)):
        identity["env code"] = digest
    parts = _parts(settings, identity)

    problem, held_out = _with_data(problem, settings, job, identity)
    notes = held_out.notes if held_out else []
    if check_traceable(problem, parts.features).is_sparse:
        changes = {key: value for key, value in flatten(settings.if_sparse) if key not in job.typed}
        settings = validated(Settings, assign(job.config, changes))
    identity = _resolved(settings, given, identity)
    final = _stage(settings, parts, "final", 0, problem, settings.iterations.final)
    first = curricula.given_warmup(settings.warmup, problem)
    _check_options(settings, final)

    def fed(each: Problem) -> Problem:
        return feeds.with_feed(each, problem._feed)

    saved, easier = None, list[Problem]()
    match settings.curriculum.kind if settings.sampler.uses_curriculum else None:
        case "saved":
            saved = _read_saved(settings, parts.features, final)
            identity["curriculum.path contents"] = _digest(saved.theta)
        case "single_step":
            easier = [first]
        case "multi_step":
            easier = curricula.multi_step(first, problem)
        case "auto":
            easier = curricula.automatic(
                problem, lambda each: share_rewarded(fed(each), parts.features.basis(each))
            )

    stages: list[Stage] = []
    for index, each in enumerate(map(fed, easier)):
        start, stop = (settings.iterations.warmup * k // len(easier) for k in (index, index + 1))
        spent = stages[-1].samples(stages[-1].iterations) if stages else 0
        stage = _stage(settings, parts, "warmup", index + 1, each, stop - start)
        stages.append(dataclasses.replace(stage, earlier_iterations=start, earlier_samples=spent))
    identity = records.strict(descriptions.plain(identity))
    return Plan(settings, parts, [*stages, final], saved, held_out, identity, notes + problem.caveats())


def _with_data(
    problem: Problem, settings: Settings, job: Job, identity: dict[str, Any]
) -> tuple[Problem, Rows | None]:
    """The problem on the training rows, and the other rows. Their digest enters `identity`."""
    source = settings.data
    if source.file is None:
        if any((source.size, source.value, source.score, source.columns)):
            raise UserError("data.file needs a value, since columns are named")
        if (own := feeds.rows_of(problem)) is not None:
            identity["data.file contents"] = _digest(own)
        elif feeds.needs_table(problem):
            raise UserError(f"data.file needs a value: {type(problem).__name__} has no arrivals of its own")
        return problem, None
    rows = source.read(problem, job.frame, to_split=True)
    known = [x for x in (rows.groups, rows.times) if x is not None]
    identity["data.file contents"] = _digest(np.column_stack([rows.values, *known]))
    if rows.edges is not None:
        feeds.check_groups(problem, rows.edges)
    if is_endless := isinstance(problem, EndlessProblem):
        problem = dataclasses.replace(problem, dated=rows.has_dates)
    training, held_out = source.split(rows, None if is_endless else problem.n)
    return feeds.on_rows(problem, training.values, training.edges, source.episodes), held_out


def _resolved(settings: Settings, problem: Problem, known: dict[str, Any]) -> dict[str, Any]:
    """The settings by dotted key, with the problem's own defaults, and with what is `known` of
    files and code.
    """
    fields = {key: _brief(value) for key, value in descriptions.describe(problem).items()}
    fields |= {key: value for key, value in settings.env.items() if value is not None or key not in fields}
    found = flatten(settings.model_copy(update={"env": fields, "if_sparse": {}}))
    return {key: value for key, value in found if f"{key}._target_" not in known} | known


def _parts(settings: Settings, identity: dict[str, Any]) -> Parts:
    """Those that are the user's own also enter `identity`, with their code."""

    def found(key: str, setting: Any) -> tuple[Any, Any]:
        if isinstance(setting, str):
            return setting, None
        description, part = descriptions.part_from(setting, key)
        identity.update(flatten(description, f"{key}."))
        code = getattr(part, "func", part)
        identity[f"{key} code"] = code_digest(code if hasattr(code, "__qualname__") else type(code))
        return description, part

    kind, own = found("features.kind", settings.features.kind)
    estimator = found("npg.estimator", settings.npg.estimator)[1] or ESTIMATORS[settings.npg.estimator]
    solver = found("npg.solver", settings.npg.solver)[1]
    if not isinstance(estimator, Estimator):
        raise UserError("npg.estimator must be a subclass of onlineco.kit.Estimator")
    for key, part in (("features.kind", own), ("npg.solver", solver)):
        if part is not None and not callable(part):
            raise UserError(f"{key} must be a function, or a class with __call__")
    return Parts(Features(kind, settings.features.degree, own), estimator, solver or settings.npg.solver)


def _stage(
    settings: Settings, parts: Parts, phase: str, number: int, problem: Problem, iterations: int
) -> Stage:
    estimator, n, basis = parts.estimator, problem.n, parts.features.basis(problem)
    if problem.options > estimator.max_options:
        raise UserError(
            f"this npg.estimator serves {estimator.max_options} options, not {problem.options}; "
            "use +recipe=fast"
        )
    if basis.size > MAX_FEATURES and parts.solver != "kl":
        raise UserError(f"{basis.size:,} features need npg.solver=kl; the others' limit is {MAX_FEATURES:,}")
    cost = (
        max(1, Dynamics(problem).state_size // problem.options // _ENTRIES_PER_STEP) if basis.is_sparse else 1
    )
    batch_size = settings.npg.batch_size or estimator.batch_size(n * cost, basis.size)
    states, key = estimator.states(n, batch_size), "env.n" if phase == "final" else "warmup.n"
    options = problem.options if problem.options <= Estimator.max_options else 2
    if states > (
        limit := min(MAX_LANES, _MAX_BATCH_NUMBERS // max((options + 3) ** 2, options * basis.variable_count))
    ):
        raise UserError(f"{key} and npg.batch_size make {states:,} states in a batch; the limit is {limit:,}")
    return Stage(
        phase,
        number,
        problem,
        basis,
        iterations,
        batch_size,
        estimator.samples(n, batch_size, problem.options),
    )


def _check_options(settings: Settings, final: Stage) -> None:
    problem, learner = final.problem, settings.npg
    is_threshold = settings.sampler.uses_curriculum and settings.curriculum.kind == "random_threshold"
    if is_threshold and not (problem.threshold(0) and settings.sampler.states == "curriculum"):
        raise UserError("curriculum=random_threshold is a sampler for env=secretary with mode=fix_samp_curl")
    if settings.log.bound:
        model = exact_model(problem, final.basis, settings.reg.coef)
        if not (model and model.theorem6(None, learner.lr, learner.radius, np.linalg.solve)):
            raise UserError("log.bound needs env=secretary without data, and polynomial or one_hot features")
        if learner.solver in ("normalised", "kl") or learner.half_life or learner.lr * settings.reg.coef > 1:
            raise UserError("log.bound needs a constant step, with npg.lr × reg.coef at most 1")
    if settings.log.comparator == "optimum" and not (
        (ceiling := ceiling_of(problem)) and ceiling.found.policy
    ):
        raise UserError(
            "log.comparator=optimum, but this problem's optimal policy is unknown or too large to compute"
        )


def _read_saved(settings: Settings, features: Features, final: Stage) -> SavedPolicy:
    try:
        saved = SavedPolicy.read(
            Path(str(settings.curriculum.path)), type(final.problem), features.own, or_subclass=True
        )
        size = len(saved.on(final.problem)[1])
    except UserError as error:
        raise UserError(f"curriculum.path: {error}") from None
    if settings.sampler.start == "curriculum" and (saved.features.kind, size) != (
        features.kind,
        final.basis.size,
    ):
        raise UserError(
            f"curriculum.path holds a policy with features.kind={saved.features.kind} and "
            f"features.degree={saved.features.degree or 'null'}; a starting point needs the same features"
        )
    return saved


def _digest(array: np.ndarray) -> str:
    return hashlib.sha256(array.tobytes()).hexdigest()[:16]


def _brief(value: Any) -> Any:
    """A field that the problem filled in itself, as from a file, may be long."""
    text = repr(value)
    return value if len(text) < 1000 else f"digest {hashlib.sha256(text.encode()).hexdigest()[:16]}"
