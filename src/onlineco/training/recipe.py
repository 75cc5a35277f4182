"""Turns the settings into plain numbers and parts for one problem. Nothing here plays an episode."""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

from onlineco.adapter.listing import CHOICE
from onlineco.contract.task import Task
from onlineco.core.digests import code_digest
from onlineco.core.errors import UserError
from onlineco.core.nested import assign, flatten
from onlineco.core.validation import validated
from onlineco.evaluation.checker import check_code, checked_basis
from onlineco.learning.estimators import ESTIMATORS, Estimator, Twins
from onlineco.learning.interpreted_twins import STEPS, run_length
from onlineco.learning.programs import USUAL_RUN_LENGTH
from onlineco.learning.solvers import solver_of
from onlineco.learning.update import StepRule
from onlineco.models.basis import MAX_FEATURES, Basis
from onlineco.models.rollouts import TWINS
from onlineco.serving import descriptions
from onlineco.serving.descriptions import FeatureSet
from onlineco.training.settings import Settings

_BATCH_PER_OPTION, _MOST_FOR_OPTIONS = 4, 96
_SMALLEST_BATCH, _FEWEST_INTERPRETED = 4, 32
_ENTRIES_PER_STEP = 12  # of a state, for each option, whose prices cost about as much as a plain step
_WITH_SECONDS = {"iterations.final": 100, "iterations.patience": 4}  # factors


@dataclass(frozen=True)
class Recipe:
    settings: Settings  # with no choice left open
    features: FeatureSet
    estimator: Estimator
    step_rule: StepRule
    identity: dict[str, Any]  # of the parts that are the user's own, with their code

    def with_estimator(self, name: str) -> "Recipe":
        npg = self.settings.npg.model_copy(update={"estimator": name})
        return replace(
            self, settings=self.settings.model_copy(update={"npg": npg}), estimator=ESTIMATORS[name]
        )

    def batch_size(self, task: Task, basis: Basis) -> int:
        given = self.settings.npg.batch_size
        if isinstance(self.estimator, Twins):  # in whole sets
            usual = self.estimator.batch_size(task.n, basis.size)
            if task.obstacle:
                usual = max(STEPS // run_length(task.n, task.long_run), _FEWEST_INTERPRETED)
            return TWINS * math.ceil((given or usual) / TWINS)
        if given:
            return given
        n = USUAL_RUN_LENGTH if task.long_run else task.n
        size = self.estimator.batch_size(n * _step_cost(task, basis), basis.size)
        # Short branches let each option afford more comparisons. Listed amounts share theirs.
        if task.long_run and not task.choices.listing:
            size = max(size, min(_BATCH_PER_OPTION * task.options, _MOST_FOR_OPTIONS))
        if basis.advice.batch_steps:
            size = min(size, max(basis.advice.batch_steps // n, _SMALLEST_BATCH))
        return size


def recipe_for(task: Task, settings: Settings, usual_kind: str, typed: Collection[str]) -> Recipe:
    """`usual_kind` stands for `features.kind=auto`. The `typed` keys are the user's, and stay as they are."""
    identity: dict[str, Any] = {}

    def found(key: str, setting: Any) -> tuple[Any, Any]:
        """Its name or description, and the thing itself if it is the user's own."""
        if isinstance(setting, str):
            return setting, None
        description, own = descriptions.part_from(setting, key)
        identity.update(flatten(description, f"{key}."))
        code = getattr(own, "func", own)
        identity[f"{key} code"] = code_digest(code if hasattr(code, "__qualname__") else type(code))
        return description, own

    given_kind = usual_kind if settings.features.kind == "auto" else settings.features.kind
    kind, own_features = found("features.kind", given_kind)
    usual_estimator = "twins" if task.obstacle else "undecided"
    is_open = settings.npg.estimator == "auto"
    estimator_name, own_estimator = found(
        "npg.estimator", usual_estimator if is_open else settings.npg.estimator
    )
    if task.obstacle and (kind, estimator_name) != ("learned", "twins"):
        raise UserError(
            f"{task.name} needs +recipe=fast, with its own features and estimator, "
            f"since it does not compile: {task.obstacle}"
        )
    is_plain = settings.sampler.states == "current" and not settings.reg.coef
    if task.choices.turns and not (
        kind == "learned" and estimator_name in ("undecided", "twins") and is_plain
    ):
        raise UserError(
            "several choices need learned features, and the mode and the estimator of +recipe=fast, "
            "since the others take all combinations as one softmax"
        )
    solver_name, own_solver = found("npg.solver", settings.npg.solver)
    estimator = own_estimator or ESTIMATORS[estimator_name]
    if not isinstance(estimator, Estimator):
        raise UserError("npg.estimator must be a subclass of onlineco.kit.Estimator")
    for key, own in (("features.kind", own_features), ("npg.solver", own_solver)):
        if own is not None and not callable(own):
            raise UserError(f"{key} must be a function, or a class with __call__")

    rehearsal, names_options = check_code(task), settings.features.names_options
    if names_options is None:  # options that change with the size must share their weights
        is_fixed = (
            rehearsal.has_twin_options
            and not task.choices.listing
            and task.resized(max(1, task.n // 2)).options == task.options
        )
        names_options = kind == "learned" and is_fixed
    features = FeatureSet(
        kind, settings.features.degree, own_features, names_options and kind == "learned", rehearsal.layout
    )
    basis = checked_basis(task, features)
    if basis.size > MAX_FEATURES and solver_name != "kl":
        raise UserError(f"{basis.size:,} features need npg.solver=kl; the others' limit is {MAX_FEATURES:,}")
    changes = {key: value for key, value in _tuning(task, settings, basis).items() if key not in typed}
    settings = validated(
        Settings,
        assign(
            settings.nested(),
            changes | {"features.kind": given_kind, "features.names_options": names_options},
        ),
    )
    npg, solver = settings.npg, solver_of(own_solver or solver_name, basis.size)
    step_rule = StepRule(solver, npg.lr, npg.radius, npg.damping, npg.half_life)
    return Recipe(settings, features, estimator, step_rule, identity)


def _tuning(task: Task, settings: Settings, basis: Basis) -> dict[str, Any]:
    """The values that suit this kind of features, and a budget of time."""
    changes = dict(flatten(settings.tunings.get(settings.features.tuning or basis.advice.tuning or "", {})))
    are_unlike = f"{CHOICE}[0]" in getattr(basis, "variable_names", ())
    if are_unlike and not task.obstacle and "npg.lr" in changes:
        changes["npg.lr"] /= 2  # the choices share their units, so a step for one can upset another
    if settings.seconds and settings.iterations.check_every:  # time is then the limit
        usual = {f"iterations.{key}": value for key, value in settings.iterations} | changes
        changes |= {key: usual[key] * factor for key, factor in _WITH_SECONDS.items()}
    return changes


def _step_cost(task: Task, basis: Basis) -> int:
    """In plain steps."""
    match basis.advice.cost_grows_with:
        case "state":
            return max(1, task.dynamics.state_size // task.options // _ENTRIES_PER_STEP)
        case "options":
            return task.options
    return 1
