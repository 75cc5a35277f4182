"""What a run warns of before it starts: settings that have no effect."""

from collections.abc import Iterator, Mapping
from typing import Any

from onlineco.contract.task import Task
from onlineco.core.errors import UserError
from onlineco.learning.plan import Plan
from onlineco.learning.settings import Settings


def idle_settings(plan: Plan, typed: Mapping[str, Any], engine: str, is_new: bool) -> list[str]:
    settings, task = plan.settings, plan.final.task
    warnings, named = _lost_warmup(plan, is_new), set()
    is_exact = task.exact_model(plan.final.basis) is not None
    for starts, reason in _idle(settings, task, is_exact, engine):
        keys = [key for key, value in typed.items() if value not in (None, "null") and key not in named]
        if keys := [key for key in keys if any(key == x or key.startswith(f"{x}.") for x in starts)]:
            named |= set(keys)
            warnings.append(
                f"{', '.join(keys)} {'has' if len(keys) == 1 else 'have'} no effect, since {reason}."
            )
    if typed.get("mode", "null") not in (settings.mode, "null"):
        warnings.append(
            f"mode={typed['mode']} is overridden by other settings, which make this run {settings.mode}."
        )
    return warnings


def _idle(
    settings: Settings, task: Task, is_exact: bool, engine: str
) -> Iterator[tuple[tuple[str, ...], str]]:
    kind, warmup = settings.curriculum.kind, ("warmup", "iterations.warmup", "iterations.warmup_check_every")
    distributions = tuple(
        f"{group}.{key}" for group in ("env", "warmup") for key in task.inputs.distribution_keys
    )
    if not settings.sampler.uses_curriculum:
        yield ("curriculum", *warmup), f"mode {settings.mode} has no warm-up"
    if kind in ("saved", "random_threshold"):
        yield warmup, f"curriculum={kind} has no warm-up"
    if kind == "auto":
        yield ("warmup",), "curriculum=auto derives its own stages; add curriculum=single_step"
    if kind != "saved":
        yield ("curriculum.path",), "the curriculum is not saved"
    if kind != "random_threshold":
        yield ("curriculum.threshold",), "the curriculum is not random_threshold"
    if kind != "auto":
        yield ("curriculum.work",), "the curriculum is not auto"
    if settings.data.file is None:
        yield ("data",), "there is no data.file"
    else:
        yield distributions, "arrivals come from the table"
    if settings.iterations.check_every is None:
        yield ("iterations.patience",), "iterations.check_every is null"
    if not settings.reg.coef:
        yield ("reg.clip",), "reg.coef is 0"
    if settings.npg.solver == "exact":
        yield ("npg.damping",), "npg.solver is exact"
    if settings.features.kind == "one_hot":
        yield ("features.degree",), "features.kind is one_hot"
    if not settings.log.diagnostics:
        yield ("log.comparator",), "log.diagnostics is false"
    if is_exact:
        yield ("log.comparator", "log.episodes", "log.final_episodes"), "this problem's values are exact"
    if engine == "nvrtc":
        yield ("threads",), "the engine is nvrtc"


def _lost_warmup(plan: Plan, is_new: bool) -> list[str]:
    """A mode that needs a warm-up and has none is another mode."""
    settings, stages = plan.settings, plan.stages[:-1]
    if (
        not settings.sampler.uses_curriculum
        or settings.curriculum.kind in ("saved", "random_threshold")
        or any(x.iterations for x in stages)
        or plan.exact
        or plan.saved
        or plan.start is not None
        or (not stages and settings.hands_on and plan.recipe.curriculum.work)  # it needs none
    ):
        return []
    cause = (
        "iterations.warmup is 0"
        if stages
        else f"curriculum=auto finds no easier problem than n = {plan.final.task.n}"
    )
    if settings.sampler.states == "curriculum" and is_new and not stages:
        raise UserError(
            f"{cause}, so mode {settings.mode} would have no sampler; "
            "use curriculum=single_step with warmup.n"
        )
    return [
        f"{cause}, so mode {settings.mode} trains as "
        f"{'naive_samp' if settings.sampler.states == 'curriculum' else 'direct'} does."
    ]
