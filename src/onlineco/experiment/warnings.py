"""What a run warns of: settings that have no effect, and a policy that loses or is unfinished."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from onlineco.contract.task import Task
from onlineco.core.errors import UserError
from onlineco.evaluation.scores import exceeds, half_width
from onlineco.evaluation.simulator import Played
from onlineco.learning.learner import StageRun
from onlineco.learning.plan import Plan
from onlineco.learning.settings import Settings
from onlineco.policies.records import Row
from onlineco.report.terminal import number

_FEWER = 8  # episodes for the rules after the reference
_ROUNDING = 1e-4  # of a value: a smaller loss is not worth a warning
_LATE, _CLEAR_GAIN, _STANDARD_ERRORS = 0.75, 2e-3, 3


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


def verdict_on(run: StageRun, closing: Played, measures: dict[str, Any]) -> list[str]:
    """Warnings in whole sentences, given the closing episodes."""
    learned, *reference = (own["total"] for own in closing.results.values())
    if run.keeper:  # a baseline that earns more may not keep the limits
        return closing.warnings + [
            f"The limit of {x['limit']:g} on {name} is not met: the nearest policy found has {x['mean']:.4g}."
            for name, x in measures.items()
            if x["limit"] is not None and x["price"] is None
        ]
    losses = _losses(run, learned, reference[0] if reference else None, closing.lengthened)
    return [*closing.warnings, *losses, *_unfinished(run, learned)]


def is_broken(mean: float, stderr: float, limit: float) -> bool:
    return exceeds(mean - _STANDARD_ERRORS * stderr, limit)


def _losses(run: StageRun, learned: np.ndarray, reference: np.ndarray | None, lengthened: int) -> list[str]:
    baselines, is_exact, found = run.stage.task.baselines(), len(learned) == 1, []
    for place, (name, player) in enumerate(baselines.items()):
        if place == 0 and reference is not None:
            own = reference
        elif is_exact:
            break
        else:
            own = run.measurer.totals_of(player, max(1, len(learned) // _FEWER), lengthened)[: len(learned)]
        losses = own - learned[: len(own)]  # fewer episodes are the first of the same ones
        loss = float(losses.mean())
        excess = loss - _ROUNDING * abs(own.mean())
        if excess > 0 and (is_exact or excess > 2 * half_width(losses)):
            share = f" ({loss / abs(own.mean()):.1%})" if own.mean() else ""
            found.append(f"The policy loses to the baseline {name!r}, by {number(loss)}{share}.")
    return found


def _unfinished(run: StageRun, learned: np.ndarray) -> list[str]:
    standing = run.progress.standing
    if run.schedule.every and not learned.any() and not standing.idle_checks:
        return [
            "The policy earns exactly 0. If more is possible, random play does not find it: "
            "write `resized` or `relaxed`, for easier problems in which it does."
        ]
    if standing.is_out_of_time and not standing.idle_checks:
        return ["The time ran out while the policy was still improving; give it more seconds."]
    if run.schedule.every:
        is_improving = not standing.idle_checks
    else:
        is_improving = _has_late_gain([row for row in run.progress.rows if row["phase"] == "final"])
    if is_improving and run.schedule.limit:
        return ["The policy was still improving when training ended; raise iterations.final."]
    return []


def _has_late_gain(rows: list[Row]) -> bool:
    earlier, last = rows[int(_LATE * (len(rows) - 1))], rows[-1]
    error = math.hypot(earlier["reward_stderr"], last["reward_stderr"])
    scatter = np.diff([row["reward"] for row in rows[len(rows) // 2 :]]).std() if len(rows) > 8 else 0.0
    needed = _CLEAR_GAIN * abs(last["reward"]) + _STANDARD_ERRORS * max(error, scatter)
    return last["reward"] - earlier["reward"] > needed
