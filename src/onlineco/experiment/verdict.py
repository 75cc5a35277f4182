"""What the user should know of a run's policy, in whole sentences. A good policy gets none."""

import math
from collections.abc import Iterator

import numpy as np

from onlineco.evaluation.ceiling import ceiling_of
from onlineco.experiment.closing import ROUNDING, STANDARD_ERRORS, Closing
from onlineco.learning.starting import GIVEN, SCOUTED
from onlineco.report.terminal import number

_LARGE_GAP = 0.02  # of the value
_OF_THE_GAIN = 0.01, 0.05  # over random play: the least that is a large gap, and what always is
_LATE, _LATE_GAIN = 2 / 3, 0.01  # of the iterations; of the value, or of that gain if it is smaller


def verdict_on(closing: Closing) -> list[str]:
    if closing.policy.table:
        return []
    rest = _on_limits(closing) if closing.task.limits else _on_what_is_left(closing)
    return [*closing.played.warnings, *_losses(closing), *rest]


def _losses(closing: Closing) -> Iterator[str]:
    for name, results in closing.better_baselines.items():
        mean = float(results["total"].mean())
        loss = mean - float(closing.results["total"][: len(results["total"])].mean())
        if closing.broken_limits(closing.results):
            yield f"The baseline {name!r} keeps the limits."
        else:
            share = f" ({loss / abs(mean):.1%})" if mean else ""
            yield f"The policy loses to the baseline {name!r}, by {number(loss)}{share}."


def _on_limits(closing: Closing) -> Iterator[str]:
    for name, limit in closing.task.limits.items():
        mean, error, price = (closing.measures[name][key] for key in ("mean", "stderr", "price"))
        worth = (limit - mean - STANDARD_ERRORS * error) * (price or 0)
        if name in closing.broken_limits(closing.results):
            yield f"The limit of {limit:g} on {name} is not met: the nearest policy found has {mean:.4g}."
        elif worth > _OF_THE_GAIN[1] * abs(closing.value.value) and _is_far_below(
            closing, closing.value.value + worth
        ):
            yield (
                f"The policy has {mean:.4g} of the {limit:g} that {name} may have, and the rest is worth "
                f"up to {worth:.3g}. No policy was found that uses it without drawing its actions at random."
            )


def _on_what_is_left(closing: Closing) -> Iterator[str]:
    """A known optimum alone says whether that is much."""
    ceiling, progress, value = ceiling_of(closing.task), closing.run.progress, closing.value.value
    advice = "give it more seconds" if progress.standing.is_out_of_time else "raise iterations.final"
    teacher, taught, error = progress.teacher or ("", 0, 0)
    if ceiling and ceiling.name == "optimum":
        if _is_far_below(closing, ceiling.found.value - ceiling.found.error):
            short = number(ceiling.found.value - value)
            gap = f"The policy earns {number(value)}, which is {short} below the optimum."
            yield f"{gap} It was still improving; {advice}." if _is_improving(closing) else gap
    elif teacher in (GIVEN, SCOUTED) and _is_far_below(closing, taught - STANDARD_ERRORS * error):
        yield f"The policy loses to {teacher}, which earns {number(taught)}."
    elif (
        closing.run.schedule.every
        and not closing.results["total"].any()
        and not progress.standing.idle_checks
    ):
        yield (
            "The policy earns exactly 0. If more is possible, random play does not find it: "
            "write `resized` or `relaxed`, for easier problems in which it does."
        )
    elif _is_improving(closing):
        yield f"The policy was still improving when training ended; {advice}."


def _is_far_below(closing: Closing, top: float) -> bool:
    gap = top - closing.value.value - STANDARD_ERRORS * closing.value.stderr
    if gap <= ROUNDING * abs(top):
        return False
    least, most = (share * abs(top - closing.at_random) for share in _OF_THE_GAIN)
    return gap > min(max(_LARGE_GAP * abs(top), least), most)


def _is_improving(closing: Closing) -> bool:
    """Whether its last third brought much. A run that is too short to tell is taken to be."""
    progress, schedule, value = closing.run.progress, closing.run.schedule, closing.value.value
    if not schedule.limit or closing.policy.baseline:
        return False
    if schedule.every:
        values, error = np.maximum.accumulate(progress.standing.values), 0.0
        if len(values) < 3 or progress.standing.gained_at <= _LATE * progress.iteration:
            return not progress.standing.idle_checks
    else:
        rows = [row for row in progress.rows if row["phase"] == "final"]
        values = np.array([row["reward"] for row in rows])
        scatter = float(np.diff(values[len(rows) // 2 :]).std()) if len(rows) > 8 else 0.0
        error = max(math.sqrt(2) * rows[-1]["reward_stderr"], scatter)
    gain = values[-1] - values[int(_LATE * (len(values) - 1))] - STANDARD_ERRORS * error
    return bool(gain > 0 and gain > _LATE_GAIN * min(abs(value), abs(value - closing.at_random)))
