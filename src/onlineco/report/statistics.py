"""Numbers for the figures and the table."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from onlineco.evaluation import intervals
from onlineco.evaluation.ceiling import Ceiling, stored_ceiling
from onlineco.report.runs import Experiment, Run, Setup

_LASTING_ROWS = 10  # a single row would often cross the line by sampling error alone


class Curve(NamedTuple):
    samples: np.ndarray
    runs: np.ndarray  # [seeds, points]
    mean: np.ndarray
    half_width: np.ndarray  # of the 95% band


def curve(setup: Setup, column: str) -> Curve:
    runs = setup.columns(column)
    with np.errstate(invalid="ignore"):  # κ can be infinite
        mean = runs.mean(axis=0)
    half_width = intervals.half_width(runs) if len(runs) > 1 else math.nan * mean
    if len(runs) == 1 and column == "reward":
        half_width = 1.96 * setup.runs[0].column("reward_stderr")
    return Curve(setup.columns("samples").max(axis=0), runs, mean, half_width)


def trusted_ceiling(experiment: Experiment) -> Ceiling | None:
    """None if any run of the experiment beats it."""
    summaries = [run.summary for setup in experiment.setups for run in setup.runs]
    ceiling = stored_ceiling(experiment.summary)
    is_doubted = any(
        x["optimum_note"] or (ceiling and ceiling.is_beaten(x["value"], x["value_stderr"])) for x in summaries
    )
    return None if is_doubted else ceiling


def samples_to_reach(run: Run, goal: float) -> float:
    """Final-phase samples from which the reward averages `goal`; inf if it never does."""
    rewards = run.column("reward")
    lasting = sliding_window_view(rewards, min(len(rewards), _LASTING_ROWS)).mean(axis=1)
    reached = lasting >= goal
    if reached.any():
        return float(run.column("samples")[reached.argmax()])
    is_brief = len(rewards) <= _LASTING_ROWS  # its only average includes its start
    return float(run.column("samples")[-1]) if is_brief and run.summary["value"] >= goal else math.inf


def table_row(experiment: Experiment, setup: Setup) -> dict[str, Any]:
    summaries, ceiling = [run.summary for run in setup.runs], trusted_ceiling(experiment)
    optimum = ceiling.found.value if ceiling and ceiling.name == "optimum" else None
    values = np.array([summary["value"] for summary in summaries])
    value = float(values.mean())
    half_width = intervals.half_width(values) if len(values) > 1 else 1.96 * summaries[0]["value_stderr"]
    reach = [samples_to_reach(run, optimum - 0.05 * abs(optimum)) for run in setup.runs] if optimum else []
    median = float(np.median(reach)) if reach else math.inf
    return {
        "experiment": experiment.title,
        "setup": setup.label,
        "seeds": len(summaries),
        "value": value,
        "value_ci95": float(half_width),
        "reference_value": experiment.summary["reference_value"],
        "optimal_value": optimum,
        "share_of_optimum": ceiling.share(value) if ceiling and optimum else None,
        "samples_to_95": round(median) if math.isfinite(median) else None,
        "seeds_reaching_95": sum(map(math.isfinite, reach)) if optimum else None,
        "warmup_samples": summaries[0]["samples"]["warmup"],
        "seconds": round(float(np.mean([sum(summary["seconds"].values()) for summary in summaries])), 1),
        "upper_bound": ceiling.found.value if ceiling and optimum is None else None,
        "standing": ceiling.in_words(value) if ceiling else "",
    }
