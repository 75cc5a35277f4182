"""What a finished run's policy is worth, beside the problem's own rules and its own recent past."""

import math
from typing import Any

import numpy as np

from onlineco.evaluation.forgetting import Played
from onlineco.evaluation.intervals import half_width
from onlineco.evaluation.scores import exceeds
from onlineco.learning.learner import StageRun
from onlineco.report.terminal import number
from onlineco.storage.records import Row

_FEWER = 8  # episodes for the rules after the reference
_ROUNDING = 1e-4  # of a value: a smaller loss is not worth a warning
_LATE, _CLEAR_GAIN, _STANDARD_ERRORS = 0.75, 2e-3, 3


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
