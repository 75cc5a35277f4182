"""Numbers for the figures and the table."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import stats

from onlineco.report.runs import Experiment, Run, Setup

_LASTING_ROWS = 10  # a single row would often cross the line by sampling error alone


class Curve(NamedTuple):
    samples: np.ndarray
    runs: np.ndarray  # [seeds, points]
    mean: np.ndarray
    half_width: np.ndarray  # of the 95% band


def mean_and_half_width(values: np.ndarray) -> tuple[Any, Any]:
    """Student's 95% interval over the first axis; NaN for a single value."""
    count = len(values)
    with np.errstate(invalid="ignore"):  # an infinite κ has no spread
        spread = values.std(axis=0, ddof=1) if count > 1 else values[0] * math.nan
        return values.mean(axis=0), stats.t.ppf(0.975, max(count - 1, 1)) * spread / math.sqrt(count)


def curve(setup: Setup, column: str) -> Curve:
    runs = np.array([run.column(column) for run in setup.runs])
    mean, half_width = mean_and_half_width(runs)
    if len(runs) == 1 and column == "reward":
        half_width = 1.96 * setup.runs[0].column("reward_stderr")
    return Curve(setup.runs[0].column("samples"), runs, mean, half_width)


def samples_to_reach(run: Run, share: float) -> float:
    """Final-phase samples from which the reward averages that share of the optimum; inf if it never does."""
    rewards = run.column("reward")
    lasting = sliding_window_view(rewards, min(len(rewards), _LASTING_ROWS)).mean(axis=1)
    reached = lasting >= share * run.summary["optimal_value"]
    return float(run.column("samples")[reached.argmax()]) if reached.any() else math.inf


def table_row(experiment: Experiment, setup: Setup) -> dict[str, Any]:
    summaries, optimum = [run.summary for run in setup.runs], experiment.summary["optimal_value"]
    value, half_width = mean_and_half_width(np.array([summary["value"] for summary in summaries]))
    if len(summaries) == 1:
        half_width = 1.96 * summaries[0]["value_stderr"]
    reach = [samples_to_reach(run, 0.95) for run in setup.runs] if optimum else []
    median = float(np.median(reach)) if reach else math.inf
    return {
        "experiment": experiment.title,
        "setup": setup.label,
        "seeds": len(summaries),
        "value": float(value),
        "value_ci95": float(half_width),
        "reference_value": experiment.summary["reference_value"],
        "optimal_value": optimum,
        "share_of_optimum": float(value / optimum) if optimum else None,
        "samples_to_95": round(median) if math.isfinite(median) else None,
        "seeds_reaching_95": sum(map(math.isfinite, reach)) if optimum else None,
        "warmup_samples": summaries[0]["samples"]["warmup"],
        "seconds": round(float(np.mean([sum(summary["seconds"].values()) for summary in summaries])), 1),
    }
