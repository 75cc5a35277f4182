"""From a job to a plan. All that can be refused is refused here."""

import hashlib
import math
import time
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from onlineco.compiler.engine import Engine
from onlineco.compiler.engines import Workload, make_engine
from onlineco.contract.aim import Aim
from onlineco.contract.listing import CHOICE
from onlineco.contract.members import defines
from onlineco.contract.problem import Problem
from onlineco.contract.task import Task
from onlineco.contract.wrapper import problems_in
from onlineco.core import clock
from onlineco.core.digests import code_digest
from onlineco.core.errors import UserError, section
from onlineco.core.rng import Key, Purpose
from onlineco.evaluation.ceiling import ceiling_of
from onlineco.evaluation.episodes import Evaluation
from onlineco.evaluation.lineup import LEARNED, Lineup
from onlineco.evaluation.playable import check_code, check_rule, checked_basis, playable
from onlineco.evaluation.simulator import Simulator, traced
from onlineco.evaluation.solving import solved_in_passing
from onlineco.evaluation.sources import Source, read_source
from onlineco.learning import curricula
from onlineco.learning.branches import Branches
from onlineco.learning.budget import Budget
from onlineco.learning.choice import has_twins
from onlineco.learning.npg import solver_of
from onlineco.learning.nudges import Nudges
from onlineco.learning.plan import Plan, Stage
from onlineco.learning.recipe import FAMILIES, Recipe, tuned
from onlineco.learning.sampler import Sampler
from onlineco.learning.sampling import ESTIMATORS, Estimator, Sampling
from onlineco.learning.settings import LATE_OBSTACLE, Job, Settings, flatten
from onlineco.learning.twins import InterpretedTwins, Twins
from onlineco.policies import descriptions, records, upgrades
from onlineco.policies.basis import MAX_FEATURES
from onlineco.policies.features import FeatureSet
from onlineco.policies.learned import Scale, scales_for
from onlineco.policies.saved import SavedPolicy

_SAMPLERS: dict[str, type[Sampler]] = {"undecided": Branches, "twins": Twins}
_OVERTIME = 1.25  # times `seconds`
_PROBE_WORK = 2**24  # in the interpreter
_PROBE_EPISODES, _PROBE_KEY = 4096, Key(0, Purpose.CURRICULUM)


class _Data(NamedTuple):
    task: Task  # on the training rows
    held_out: Source | None = None
    digest: str | None = None
    later_digest: str | None = None  # of the columns that follow the inputs


def make_plan(job: Job, settings: Settings) -> Plan:
    started, known = clock.now(), dict[str, Any]()
    with section("env"):
        problem = job.problem or descriptions.build(settings.env)
    task, held_out, *data_digests = _with_data(settings.aim.task(problem), settings, job.frame)
    task = playable(task, job.obstacle)
    if task.is_environment and settings.seconds:
        task = replace(task, deadline=time.time() + _OVERTIME * settings.seconds)
    _check_limits(task)

    kind, own_features = _part("features.kind", settings.features.kind, known)
    saved, start = _starting_point(job.start, task, settings.aim)
    saved = saved or _saved(settings, own_features, task)
    features = _features(settings, task, kind, own_features, saved)
    basis = checked_basis(task, features)
    usual = FAMILIES[basis.family].given(settings.by_key)
    budget = (
        Budget.measured(settings.seconds, task, basis, on_cpu(settings)) if settings.seconds else Budget()
    )
    exact = solved_in_passing(task, settings.aim) if settings.fallback else None
    work = _affordable_work(settings, usual, task)
    easier = (
        [] if exact or saved or start is not None else _easier(settings, usual, task, features, work, budget)
    )

    name, own_estimator = _part("npg.estimator", settings.npg.estimator, known)
    if name == "auto" and exact:
        name = "undecided"
    elif name == "auto":
        name = _chosen_estimator(settings, usual, [*easier, task][0], features, budget)
    are_unlike = f"{CHOICE}[0]" in getattr(basis, "variable_names", ()) and not task.obstacle
    has_seconds = bool(settings.seconds and usual.schedule.check_every)
    recipe = tuned(basis.family, name == "twins", bool(task.limits), are_unlike, has_seconds).given(
        settings.by_key
    )
    solver_name, own_solver = _part("npg.solver", settings.npg.solver, known)

    chosen = {
        "features.kind": features.kind,
        "features.names_options": features.names_options,
        "npg.estimator": name,
    }
    digests = {
        **dict(zip(("data.file contents", "data.columns.cancelled contents"), data_digests)),
        "curriculum.path contents": saved and _digest(saved.theta),
        "start code": _digest_of_start(start),
        LATE_OBSTACLE: job.obstacle,
    }
    known |= {key: digest for key, digest in digests.items() if digest}
    notes = [*(held_out.rows.notes if held_out else []), *task.inputs.caveats()]
    plan = Plan(
        settings,
        recipe,
        sampler_kind=_sampler_kind(task, str(name)),
        estimator=own_estimator or ESTIMATORS[name],
        solver=solver_of(own_solver or solver_name, basis.coupled_size),
        stages=_stages(recipe, features, easier, task, work or math.inf),
        saved=saved,
        held_out=held_out,
        identity=_identity(settings.by_key | recipe.settings() | chosen, problem, known),
        notes=notes + [f"Warning: {warning}" for warning in check_code(task).warnings],
        budget=budget._replace(spent=clock.now() - started),
        exact=exact,
        start=start,
    )
    _check(plan)
    return plan


def _sampler_kind(task: Task, estimator: str) -> type[Sampler]:
    if task.obstacle:
        return InterpretedTwins
    return Nudges if task.choices.amounts else _SAMPLERS.get(estimator, Sampler)


def _part(key: str, setting: Any, known: dict[str, Any]) -> tuple[Any, Any]:
    """Its name or description, and the thing itself if it is the user's own. `known` then gets its code."""
    if isinstance(setting, str):
        return setting, None
    description, own = descriptions.part_from(setting, key)
    if key == "npg.estimator" and not isinstance(own, Estimator):
        raise UserError("npg.estimator must be a subclass of onlineco.kit.Estimator")
    if key != "npg.estimator" and not callable(own):
        raise UserError(f"{key} must be a function, or a class with __call__")
    code = getattr(own, "func", own)
    known.update(flatten(description, f"{key}."))
    known[f"{key} code"] = code_digest(code if hasattr(code, "__qualname__") else type(code))
    return description, own


def _features(settings: Settings, task: Task, kind: Any, own: Any, saved: SavedPolicy | None) -> FeatureSet:
    """With `auto`, a degree asks for polynomials, and a starting point brings its own features."""
    degree = settings.features.units or settings.features.degree
    kind = "learned" if settings.features.units and kind == "auto" else kind
    if settings.features.units and kind != "learned":
        raise UserError(f"features.units is for learned features, not {kind}; those have features.degree")
    names_options = settings.features.names_options
    rehearsal = check_code(task)
    start = saved.features if saved and settings.sampler.states == "current" else None
    if start and start.kind == "learned" and kind in ("auto", "learned"):
        scales = tuple(Scale(*x[:3]) for x in start.scales)  # without the fences, which a run sets at its end
        return start._replace(degree=degree or start.degree, scales=scales)  # which may have grown
    if kind == "auto":
        kind = "tailored" if (start or task.has_own_features or degree) and not task.obstacle else "learned"
    if task.obstacle and (kind != "learned" or settings.npg.estimator not in ("auto", "twins")):
        raise UserError(
            f"{task.name} needs +recipe=fast, with its own features and estimator, "
            f"since it does not compile: {task.obstacle}"
        )
    own_estimator = "twins" if task.obstacle else "undecided"
    is_fast = kind == "learned" and settings.is_on_policy
    if task.choices.amounts and not (is_fast and settings.npg.estimator in ("auto", own_estimator)):
        raise UserError("amounts need the features, the mode and the estimator of +recipe=fast")
    if task.choices.turns and not (is_fast and settings.npg.estimator in ("auto", *_SAMPLERS)):
        raise UserError(
            "several choices need learned features, and the mode and the estimator of +recipe=fast, "
            "since the others take all combinations as one softmax"
        )
    if names_options is None and rehearsal.has_twin_options and not task.choices.listing:
        # Options that change with the size must share their weights.
        names_options = task.resized(max(1, task.n // 2)).options == task.options
    if kind != "learned":
        return FeatureSet(kind, degree, own)
    return FeatureSet(
        kind, degree, own, bool(names_options), rehearsal.layout, (), scales_for(rehearsal.samples)
    )


def _affordable_work(settings: Settings, recipe: Recipe, task: Task) -> float | None:
    """Only a problem that is far too large, and that says how it shrinks, may end on a smaller one."""
    rule = recipe.curriculum
    if not (rule.work and settings.hands_on):
        return None
    may_stop = (
        defines(problems_in(task.problem)[-1], "resized") and task.work > rule.far_too_large * rule.work
    )
    return rule.work if may_stop and not task.long_run else math.inf


def _easier(
    settings: Settings, recipe: Recipe, task: Task, features: FeatureSet, work: float | None, budget: Budget
) -> list[Task]:
    def at_random(each: Task) -> curricula.AtRandom:
        basis = features.basis(each)
        episodes = max(_PROBE_WORK // each.work, 1) if each.obstacle else _PROBE_EPISODES
        episodes = budget.episodes(each, episodes, recipe.schedule.probing_share)
        results = Simulator(
            on_cpu(settings), Evaluation(each, basis, _PROBE_KEY, basis.naive()), episodes
        ).results()
        return curricula.AtRandom(results["total"], results["played"])

    first = curricula.given_warmup(settings.warmup, task)
    match settings.curriculum.kind if settings.sampler.uses_curriculum else None:
        case "single_step":
            return [first]
        case "multi_step":
            return curricula.multi_step(first, task)
        case "auto" if not task.is_environment:
            return curricula.automatic(task, at_random, recipe.curriculum, work)
    return []


def _chosen_estimator(
    settings: Settings, recipe: Recipe, task: Task, features: FeatureSet, budget: Budget
) -> str:
    """Twins serve learned features that are trained on their own play."""
    if task.obstacle or task.choices.amounts or features.kind != "learned" or not settings.is_on_policy:
        return "twins" if task.obstacle else "undecided"
    key = Key(settings.seed, Purpose.CURRICULUM)
    program = Sampling(
        task, features.basis(task), key, estimator=ESTIMATORS["undecided"], reach=recipe.horizon.given
    )
    return "twins" if has_twins(on_cpu(settings), program, recipe, budget) else "undecided"


def _stages(
    recipe: Recipe, features: FeatureSet, easier: list[Task], target: Task, work: float
) -> list[Stage]:
    """The warm-up's share `iterations.warmup` equally. An optional one gets as many, and the mean all."""
    sharing = max(1, sum(task.work <= work and not curricula.is_for_the_mean(task) for task in easier))
    stages, shares = [], 0
    for index, task in enumerate(easier):
        before, shares = shares, shares + (sharing if curricula.is_for_the_mean(task) else 1)
        start, stop = (recipe.schedule.warmup * k // sharing for k in (before, shares))
        stages.append(Stage("warmup", index + 1, task, features, stop - start, start, task.work > work))
    is_optional = bool(easier) and target.work > work
    return [*stages, Stage("final", 0, target, features, recipe.schedule.final, 0, is_optional)]


def engine_for(plan: Plan) -> Engine:
    def workload() -> Workload:
        stages = [x for x in plan.stages if not x.is_optional]
        return Workload(
            episode=traced(Evaluation(stages[-1].task, stages[-1].basis, _PROBE_KEY)).trace,
            options=stages[-1].task.options,
            steps=sum(x.iterations * plan.size(x).episodes * x.task.scored_steps for x in stages),
            batches=sum(x.iterations for x in stages),
            steps_in_turn=sum(x.iterations * x.task.scored_steps for x in stages),
        )

    if plan.final.task.obstacle:
        return make_engine("numba", "cpu", plan.settings.threads)
    return make_engine(plan.settings.engine, plan.settings.device, plan.settings.threads, workload)


def on_cpu(settings: Settings) -> Engine:
    """For trials, which a GPU would take longer to compile."""
    return make_engine("torch" if settings.engine == "torch" else "numba", "cpu", settings.threads)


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


def _identity(settings: dict[str, Any], problem: Problem, known: dict[str, Any]) -> dict[str, Any]:
    """The settings by dotted key, with the problem's own defaults, and what is `known` of files and code."""
    fields = {key: _brief(value) for key, value in flatten(descriptions.describe(problem), "env.")}
    found = fields | {key: value for key, value in settings.items() if value is not None or key not in fields}
    identity = {key: value for key, value in found.items() if f"{key}._target_" not in known} | known
    return records.strict(descriptions.plain(identity)) | {"release": upgrades.RELEASE}


def _check_limits(task: Task) -> None:
    known = check_code(task).measure_names
    if unknown := [name for name in task.priced if name not in known]:
        giver = "the environment's `info`" if task.is_environment else "`step`"
        advice = f'give it as {{"reward": ..., "{unknown[0]}": ...}}' * (not task.is_environment)
        advice = f"its measures are {', '.join(known)}" if known else advice or "it must be a number there"
        key = "per" if unknown[0] == task.per else "at_most"
        raise UserError(f"{key} names {unknown[0]}, which {giver} does not give; {advice}")


def _check(plan: Plan) -> None:
    settings, final, step = plan.settings, plan.final, plan.recipe.step
    task, saved = final.task, plan.saved
    for stage in plan.stages:
        plan.size(stage)
    if final.basis.coupled_size > MAX_FEATURES and settings.npg.solver != "kl":
        raise UserError(
            f"{final.basis.size:,} features need npg.solver=kl; the others' limit is {MAX_FEATURES:,}"
        )
    if (
        saved
        and settings.sampler.states == "current"
        and (saved.features.kind, saved.features.basis(task).size) != (final.features.kind, final.basis.size)
    ):
        raise UserError(
            f"curriculum.path holds a policy with features.kind={saved.features.kind} and "
            f"features.degree={saved.features.degree or 'null'}; a starting point needs the same features"
        )
    is_threshold = settings.sampler.uses_curriculum and settings.curriculum.kind == "random_threshold"
    if is_threshold and not (task.answers.threshold(0) and settings.sampler.states == "curriculum"):
        raise UserError("curriculum=random_threshold is a sampler for env=secretary with mode=fix_samp_curl")
    if issubclass(plan.sampler_kind, Twins) and not settings.is_on_policy:
        raise UserError(f"twins learn from their own play alone, so mode {settings.mode} cannot use them")
    if settings.log.bound:
        model = task.exact_model(final.basis, settings.reg.coef)
        if not (model and model.theorem6(None, step.lr, step.radius, np.linalg.solve)):
            raise UserError("log.bound needs env=secretary without data, and polynomial or one_hot features")
        if settings.npg.solver == "kl" or step.half_life or step.lr * settings.reg.coef > 1:
            raise UserError("log.bound needs a constant step, with npg.lr × reg.coef at most 1")
    if settings.log.comparator == "optimum":
        ceiling = ceiling_of(task)
        if not (ceiling and ceiling.found.policy):
            raise UserError(
                "log.comparator=optimum, but this problem's optimal policy is unknown or too large to compute"
            )


def _starting_point(given: Any, task: Task, aim: Aim) -> tuple[SavedPolicy | None, Any]:
    """A policy whose θ serves as it is, or else what to imitate."""
    if isinstance(given, str):
        players = {name: x for name, x in task.baselines().items() if x.task is task}
        if given not in players:
            raise UserError(
                f"start names {given!r}, but the baselines to start from are {', '.join(players) or 'none'}"
            )
        return None, given
    if given is None:
        return None, None
    player = Lineup({}, aim).player(given, task)
    if isinstance(given, SavedPolicy):
        is_alike = given.source == LEARNED and (given.aim.target is None) == (aim.target is None)
        return (given, None) if is_alike else (None, given)
    if not task.obstacle:
        check_rule("start", given, player)
    return None, given


def _saved(settings: Settings, own_features: Any, task: Task) -> SavedPolicy | None:
    if settings.curriculum.kind != "saved" or not settings.sampler.uses_curriculum:
        return None
    classes = list(descriptions.classes_in(settings.aim.problem_of(task)))
    try:
        saved = SavedPolicy.read(Path(str(settings.curriculum.path)), classes, own_features, or_subclass=True)
        if (saved.aim.target is None) != (settings.target is None):
            raise UserError("either both policies must have a target, or neither")
        saved.on(task)
    except UserError as error:
        raise UserError(f"curriculum.path: {error}") from None
    return saved


def _digest_of_start(start: Any) -> str | None:
    if start is None or isinstance(start, str):
        return start
    if isinstance(start, SavedPolicy):
        return _digest(start.theta)
    return code_digest(start if hasattr(start, "__qualname__") else type(start))


def _digest(array: np.ndarray) -> str:
    return hashlib.sha256(array.tobytes()).hexdigest()[:16]


def _brief(value: Any) -> Any:
    """A field that the problem filled in itself, as from a file, may be long."""
    text = repr(value)
    return value if len(text) < 1000 else f"digest {hashlib.sha256(text.encode()).hexdigest()[:16]}"
