"""The paper's claims over seeds. `onlineco report FOLDER` then draws the single runs."""

import argparse
import math
from pathlib import Path
from typing import Any

import numpy as np
from batch import KNAPSACK, SECRETARY, print_heading, print_row, share, train_all
from scipy import stats

from onlineco.report.runs import find_runs, samples_to_reach

MODES = ("curl", "fix_samp_curl", "direct", "naive_samp")


def median_interval(values: list[float]) -> tuple[float, float, float]:
    """Between two order statistics: the 2nd and 9th of ten cover 98%, and the ends of three 75%."""
    ordered, outside = sorted(values), max(int(stats.binom.ppf(0.025, len(values), 0.5)) - 1, 0)
    return float(np.median(ordered)), ordered[outside], ordered[-1 - outside]


def measured(summary: dict[str, Any]) -> tuple[float, float, float]:
    """Millions of samples to 95%, with the warm-up's; ln κ at the final phase's start; its median."""
    (run,), _ = find_runs(summary["folder"])
    samples = summary["samples"]["warmup"] + samples_to_reach(run, 0.95 * summary["optimal_value"])
    return samples / 1e6, run.column("ln_kappa")[0], np.median(run.column("ln_kappa"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the runs go; finished ones are not repeated")
    parser.add_argument(
        "experiments", nargs="*", default=[*SECRETARY, *KNAPSACK], help="by default all seven"
    )
    options = parser.parse_args()
    root = options.folder
    print_heading("Experiment", "Mode", "Learn", "M samples to 95%", "Final, %", "First ln κ", "Median ln κ")
    for name in options.experiments:
        modes, seeds = (MODES, 10) if name in SECRETARY else (MODES[:2], 3)
        for mode in modes:
            runs = train_all(
                root, [(f"+experiment={name}", f"mode={mode}", f"seed={k}") for k in range(seeds)]
            )
            (samples, *kappas), shares = zip(*map(measured, runs)), [100 * share(run) for run in runs]
            middle, low, high = (f"{x:.0f}" if x < math.inf else "never" for x in median_interval(samples))
            print_row(
                f"`{name}`",
                f"`{mode}`",
                f"{sum(x < math.inf for x in samples)} of {seeds}",
                middle + f" ({low}–{high})" * (low != high),
                f"{np.median(shares):.1f} ({min(shares):.1f}–{max(shares):.1f})",
                *(f"{np.median(x):.1f}" for x in kappas),
            )


if __name__ == "__main__":
    main()
