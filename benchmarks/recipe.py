"""`+recipe=fast` on the seven experiments, and on fresh random problems with no warm-up given."""

import itertools
import math
import random
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import Any

from batch import KNAPSACK, SECRETARY, output_folder, print_heading, print_row, share, train_all

from onlineco import kit
from onlineco.problems import DecisionKnapsack, Knapsack, Secretary
from onlineco.report.runs import find_runs, samples_to_reach

FAST = ("+recipe=fast", "fallback=false", "log.final_episodes=4000000")  # for an error under 0.1%
SEEDS = range(5)
FRESH_PROBLEMS = 20  # of each kind
LEAST_OPTIMUM = 0.05


def samples_to_95(summary: dict[str, Any]) -> float:
    """The warm-up's included."""
    (run,), _ = find_runs(summary["folder"])
    return summary["samples"]["warmup"] + samples_to_reach(run, 0.95 * run.summary["optimal_value"])


def seconds(summary: dict[str, Any]) -> float:
    return sum(summary["seconds"].values())


def on_the_experiments(root: Path) -> None:
    print_heading("Experiment", "Median", "Worst", "M samples to 95%", "M samples", "Longest, s")
    for name in SECRETARY + KNAPSACK:
        runs = train_all(root, [(f"+experiment={name}", *FAST, f"seed={seed}") for seed in SEEDS])
        print_row(
            f"`{name}`",
            *(f"{pick(map(share, runs)):.2%}" for pick in (median, min)),
            f"{median(map(samples_to_95, runs)) / 1e6:.1f}",
            f"{median(sum(run['samples'].values()) for run in runs) / 1e6:.0f}",
            f"{max(map(seconds, runs)):.1f}",
        )


def fresh_problems(kind: str, draw: random.Random) -> Iterator[tuple[str, ...]]:
    """App. D's random distributions. A knapsack's target is near what the best policy earns on average."""
    while True:
        fields: dict[str, Any] = {"n": draw.randint(30, 300), "instance_seed": draw.randrange(10**9)}
        if kind == "secretary":
            optimum = kit.part_of(Secretary(**fields), "Answers").optimum()
        else:
            fields["budget"] = round(fields["n"] * draw.uniform(0.04, 0.2), 1)
            usual = kit.part_of(Knapsack(**fields), "Answers").optimum().value
            fields["target"] = round(usual * (1 + draw.uniform(-1, 1.5) / math.sqrt(fields["n"])), 1)
            optimum = kit.part_of(DecisionKnapsack(**fields), "Answers").optimum()
        if optimum and optimum.value > LEAST_OPTIMUM:
            yield f"env={kind}", *(f"env.{key}={value}" for key, value in fields.items())


def on_fresh_problems(root: Path) -> None:
    print_heading("Kind", "At 98% or more", "Median", "Worst", "Optima", "Longest, s")
    for kind in ("secretary", "decision_knapsack"):
        problems = itertools.islice(fresh_problems(kind, random.Random(0)), FRESH_PROBLEMS)
        runs = train_all(root, [(*problem, *FAST) for problem in problems])
        optima = [run["optimal_value"] for run in runs]
        print_row(
            f"`{kind}`",
            f"{sum(share(run) >= 0.98 for run in runs)} of {len(runs)}",
            *(f"{pick(map(share, runs)):.2%}" for pick in (median, min)),
            f"{min(optima):.2f} to {max(optima):.2f}",
            f"{max(map(seconds, runs)):.1f}",
        )


if __name__ == "__main__":
    folder = output_folder(__doc__)
    on_the_experiments(folder)
    on_fresh_problems(folder)
