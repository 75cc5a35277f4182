"""From a job to a plan. All that can be refused is refused here."""

import copy
import dataclasses
import hashlib
import math
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from onlineco.compiler.engine import Engine
from onlineco.compiler.engines import Workload, make_engine
from onlineco.contract.members import defines
from onlineco.contract.problem import Problem
from onlineco.contract.task import Task
from onlineco.contract.wrapper import problems_in
from onlineco.core.errors import UserError, section
from onlineco.core.nested import flatten
from onlineco.core.rng import Key, Purpose
from onlineco.evaluation.ceiling import ceiling_of
from onlineco.evaluation.checker import check_code, playable
from onlineco.learning import curricula
from onlineco.learning.episodes import Evaluation
from onlineco.learning.estimators import Estimator, Twins
from onlineco.learning.programs import USUAL_RUN_LENGTH
from onlineco.learning.sampling import Simulator, traced
from onlineco.models.rollouts import TWINS
from onlineco.serving import descriptions
from onlineco.serving.descriptions import FeatureSet
from onlineco.serving.saved import SavedPolicy
from onlineco.sources import read_source
from onlineco.sources.base import Source
from onlineco.storage import records, upgrades
from onlineco.training.choice import chosen_estimator
from onlineco.training.plan import Plan, Stage
from onlineco.training.recipe import Recipe, recipe_for
from onlineco.training.settings import MAX_LANES, Job, Settings

_MAX_BATCH_NUMBERS = 2 * 10**8
_STEPS_PER_BRANCH = 32  # in the long run, about
_FAR_TOO_LARGE = 8  # times `curriculum.work`
_PROBE_WORK = 2**24  # in the interpreter
_PROBE_EPISODES, _PROBE_KEY = 4096, Key(0, Purpose.CURRICULUM)


class _Data(NamedTuple):
    task: Task  # on the training rows
    held_out: Source | None = None
    digest: str | None = None
    later_digest: str | None = None  # of the columns that follow the inputs


def make_plan(job: Job, settings: Settings) -> Plan:
    started = time.perf_counter()
    with section("env"):
        problem = job.problem or descriptions.build(settings.env)
    task, held_out, data_digest, later_digest = _with_data(settings.aim.task(problem), settings, job.frame)
    settings, kind, start = _usual_features(settings, task := playable(task))
    _check_limits(task)
    recipe = recipe_for(task, settings, kind, job.typed)
    if start and start.kind == recipe.features.kind == "learned" and not settings.features.degree:
        recipe = dataclasses.replace(recipe, features=start)  # which may have grown
    settings = recipe.settings
    final = _stage(recipe, "final", 0, task, settings.iterations.final)
    first = curricula.given_warmup(settings.warmup, task)

    saved, easier, work = None, list[Task](), _affordable_work(settings, task)
    match settings.curriculum.kind if settings.sampler.uses_curriculum else None:
        case "saved":
            saved = _read_saved(settings, recipe.features, final)
        case "single_step":
            easier = [first]
        case "multi_step":
            easier = curricula.multi_step(first, task)
        case "auto" if not task.is_environment:
            easier = curricula.automatic(task, lambda each: _at_random(recipe, each), work)

    if settings.npg.estimator == "auto":
        recipe = recipe.with_estimator(chosen_estimator(recipe, [*easier, task][0], _on_cpu(settings)))
        settings, final = recipe.settings, _stage(recipe, "final", 0, task, settings.iterations.final)
    _check_options(settings, final)

    digests = {
        "env code": descriptions.code_of(problem),
        "env tables": descriptions.tables_of(problem),
        "data.file contents": data_digest,
        "data.columns.cancelled contents": later_digest,
        "curriculum.path contents": saved and _digest(saved.theta),
    }
    known = recipe.identity | {key: digest for key, digest in digests.items() if digest}
    is_optional = bool(easier) and task.work > (work or math.inf)
    stages = [
        *_warmup(recipe, easier, work or math.inf),
        dataclasses.replace(final, is_optional=is_optional),
    ]
    notes = [*(held_out.rows.notes if held_out else []), *task.inputs.caveats()]
    notes += [f"Warning: {warning}" for warning in check_code(task).warnings]
    identity = _identity(settings, problem, known) | {"release": upgrades.RELEASE}
    is_open = "features.names_options" not in job.typed
    return Plan(recipe, stages, saved, held_out, identity, notes, time.perf_counter() - started, is_open)


def restaged(plan: Plan, features: FeatureSet, factor: float) -> Plan:
    """The same stages, with those features, and batches that many times as large."""
    recipe = dataclasses.replace(plan.recipe, features=features)
    unit = TWINS if isinstance(recipe.estimator, Twins) else 1
    return _under(recipe, plan, [unit * math.ceil(x.batch_size * factor / unit) for x in plan.stages])


def filling(plan: Plan, lanes: int) -> Plan:
    """The same stages, with batches that keep that many lanes at work, unless their size was given."""
    if not lanes or plan.settings.npg.batch_size:
        return plan
    estimator = copy.copy(plan.recipe.estimator)
    estimator.lanes_to_fill = lanes
    return _under(dataclasses.replace(plan.recipe, estimator=estimator), plan, [0] * len(plan.stages))


def _under(recipe: Recipe, plan: Plan, batch_sizes: list[int]) -> Plan:
    stages: list[Stage] = []
    for old, batch_size in zip(plan.stages, batch_sizes):
        new = _stage(recipe, old.phase, old.number, old.task, old.iterations, batch_size)
        spent = stages[-1].samples(stages[-1].iterations) if stages and old is not plan.final else 0
        kept = {"earlier_iterations": old.earlier_iterations, "is_optional": old.is_optional}
        stages.append(dataclasses.replace(new, earlier_samples=spent, **kept))  # type: ignore[arg-type]
    return dataclasses.replace(plan, recipe=recipe, stages=stages)


def engine_for(plan: Plan) -> Engine:
    def workload() -> Workload:
        stages = [x for x in plan.stages if not x.is_optional]
        return Workload(
            episode=traced(Evaluation(stages[-1].task, stages[-1].basis, _PROBE_KEY)).trace,
            options=stages[-1].task.options,
            steps=sum(x.iterations * x.episodes_per_iteration * x.task.scored_steps for x in stages),
            batches=sum(x.iterations for x in stages),
            steps_in_turn=sum(x.iterations * x.task.scored_steps for x in stages),
        )

    if plan.final.task.obstacle:
        return make_engine("numba", "cpu", plan.settings.threads)
    return make_engine(plan.settings.engine, plan.settings.device, plan.settings.threads, workload)


def _on_cpu(settings: Settings) -> Engine:
    """For trials, which a GPU would take longer to compile."""
    return make_engine("torch" if settings.engine == "torch" else "numba", "cpu", settings.threads)


def _at_random(recipe: Recipe, task: Task) -> curricula.AtRandom:
    basis = recipe.features.basis(task)
    episodes = max(_PROBE_WORK // task.work, 1) if task.obstacle else _PROBE_EPISODES
    program = Evaluation(task, basis, _PROBE_KEY, basis.naive())
    results = Simulator(_on_cpu(recipe.settings), program, episodes).results()
    return curricula.AtRandom(results["total"], results["played"])


def _with_data(task: Task, settings: Settings, frame: Any) -> _Data:
    data = settings.data
    if data.file is None:
        if any((data.size, data.value, data.score, data.columns)):
            raise UserError("data.file needs a value, since columns are named")
        if task.lacks_arrivals:
            raise UserError(f"data.file needs a value: {task.name} has no arrivals of its own")
        return _Data(task, digest=None if task.rows is None else _digest(task.rows))
    source = read_source(task, data, frame, to_split=True)
    labels = [column for column in (source.rows.groups, source.rows.times) if column is not None]
    training, held_out = source.split()
    known, later = np.hsplit(source.rows.values, [len(task.inputs.names)])
    digests = _digest(np.column_stack([known, *labels])), _digest(later) if later.size else None
    return _Data(training.fed(), held_out, *digests)


def _usual_features(settings: Settings, task: Task) -> tuple[Settings, str, FeatureSet | None]:
    """And the kind for `auto`, and the features of any starting point. A degree asks for polynomials."""
    if (
        settings.curriculum.kind == "saved"
        and settings.sampler.start == "curriculum"
        and settings.features.kind in ("auto", "learned")
    ):
        own = _saved(settings, None, task).features
        features = settings.features.model_copy(update={"names_options": own.names_options})
        return (
            settings.model_copy(update={"features": features}),
            "learned" if own.kind == "learned" else "tailored",
            own,
        )
    is_tailored = (task.has_own_features or settings.features.degree) and not task.obstacle
    return settings, "tailored" if is_tailored else "learned", None


def _identity(settings: Settings, problem: Problem, known: dict[str, Any]) -> dict[str, Any]:
    """The settings by dotted key, with the problem's own defaults, and what is `known` of files and code."""
    fields = {key: _brief(value) for key, value in flatten(descriptions.describe(problem))}
    fields |= {key: value for key, value in flatten(settings.env) if value is not None or key not in fields}
    tunings: dict[str, Any] = {f"if_{name}": {} for name in settings.tunings}
    found = flatten(settings.nested() | {"env": fields} | tunings)
    identity = {key: value for key, value in found if f"{key}._target_" not in known} | known
    return records.strict(descriptions.plain(identity))


def _warmup(recipe: Recipe, tasks: list[Task], work: float) -> list[Stage]:
    """Its stages share `iterations.warmup` equally. An optional one gets as many besides."""
    sharing = max(1, sum(task.work <= work for task in tasks))
    stages: list[Stage] = []
    for index, task in enumerate(tasks):
        start, stop = (recipe.settings.iterations.warmup * k // sharing for k in (index, index + 1))
        spent = stages[-1].samples(stages[-1].iterations) if stages else 0
        stage = _stage(recipe, "warmup", index + 1, task, stop - start)
        is_optional = task.work > work
        stages.append(
            dataclasses.replace(
                stage, earlier_iterations=start, earlier_samples=spent, is_optional=is_optional
            )
        )
    return stages


def _affordable_work(settings: Settings, task: Task) -> float | None:
    """Only a problem that is far too large, and that says how it shrinks, may end on a smaller one."""
    if settings.affordable_work is None:
        return None
    may_stop = (
        defines(problems_in(task.problem)[-1], "resized")
        and task.work > _FAR_TOO_LARGE * settings.affordable_work
    )
    return settings.affordable_work if may_stop and not task.long_run else math.inf


def _stage(
    recipe: Recipe, phase: str, number: int, task: Task, iterations: int, batch_size: int = 0
) -> Stage:
    estimator, basis = recipe.estimator, recipe.features.basis(task)
    if task.options > estimator.max_options:
        raise UserError(
            f"this npg.estimator serves {estimator.max_options} options, not {task.options}; use +recipe=fast"
        )
    is_cut = task.long_run and not isinstance(estimator, Twins)
    n = USUAL_RUN_LENGTH if is_cut else task.n
    options = (
        task.options if task.options <= Estimator.max_options and not isinstance(estimator, Twins) else 2
    )
    numbers_per_state = max((options + 3) ** 2, options * basis.variable_count)
    limit = min(MAX_LANES, _MAX_BATCH_NUMBERS // numbers_per_state)
    to_fill = min(estimator.filling_batch_size(n), limit // estimator.states(n, 1)) // TWINS * TWINS
    batch_size = batch_size or max(recipe.batch_size(task, basis), to_fill)
    states = estimator.states(n, batch_size)
    if states > limit:
        key = "env.n" if phase == "final" else "warmup.n"
        raise UserError(f"{key} and npg.batch_size make {states:,} states in a batch; the limit is {limit:,}")
    samples = estimator.samples(n, batch_size, task.options)
    episodes = samples * (_STEPS_PER_BRANCH if is_cut else task.n) / task.scored_steps
    return Stage(phase, number, task, basis, iterations, batch_size, states, samples, episodes)


def _check_limits(task: Task) -> None:
    known = check_code(task).measure_names
    if unknown := [name for name in task.limits if name not in known]:
        giver = "the environment's `info`" if task.is_environment else "`step`"
        advice = f'give it as {{"reward": ..., "{unknown[0]}": ...}}' * (not task.is_environment)
        advice = f"its measures are {', '.join(known)}" if known else advice or "it must be a number there"
        raise UserError(f"at_most names {unknown[0]}, which {giver} does not give; {advice}")


def _check_options(settings: Settings, final: Stage) -> None:
    task, learner = final.task, settings.npg
    is_threshold = settings.sampler.uses_curriculum and settings.curriculum.kind == "random_threshold"
    if is_threshold and not (task.answers.threshold(0) and settings.sampler.states == "curriculum"):
        raise UserError("curriculum=random_threshold is a sampler for env=secretary with mode=fix_samp_curl")
    if learner.estimator == "twins" and (settings.sampler.states != "current" or settings.reg.coef):
        raise UserError(f"twins learn from their own play alone, so mode {settings.mode} cannot use them")
    if settings.log.bound:
        model = task.exact_model(final.basis, settings.reg.coef)
        if not (model and model.theorem6(None, learner.lr, learner.radius, np.linalg.solve)):
            raise UserError("log.bound needs env=secretary without data, and polynomial or one_hot features")
        if learner.solver in ("normalised", "kl") or learner.half_life or learner.lr * settings.reg.coef > 1:
            raise UserError("log.bound needs a constant step, with npg.lr × reg.coef at most 1")
    if settings.log.comparator == "optimum":
        ceiling = ceiling_of(task)
        if not (ceiling and ceiling.found.policy):
            raise UserError(
                "log.comparator=optimum, but this problem's optimal policy is unknown or too large to compute"
            )


def _saved(settings: Settings, own_features: Any, task: Task) -> SavedPolicy:
    classes = list(descriptions.classes_in(settings.aim.problem_of(task)))
    try:
        saved = SavedPolicy.read(Path(str(settings.curriculum.path)), classes, own_features, or_subclass=True)
        if (saved.aim.target is None) != (settings.target is None):
            raise UserError("either both policies must have a target, or neither")
        saved.on(task)
    except UserError as error:
        raise UserError(f"curriculum.path: {error}") from None
    return saved


def _read_saved(settings: Settings, features: FeatureSet, final: Stage) -> SavedPolicy:
    saved = _saved(settings, features.own, final.task)
    basis = saved.features.basis(final.task)
    has_same_features = saved.features.kind == features.kind and basis.size == final.basis.size
    if settings.sampler.start == "curriculum" and not has_same_features:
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
