"""Switches off each device of the learner in turn, on the gallery and on generated problems.

python benchmarks/devices.py results.csv [--problems 30] [--seeds 3]

The file keeps what is finished, so the command can be repeated. A loss is a share of the value that the
whole learner reaches with the same seed, on the same fresh episodes.
"""

import argparse
import csv
import math
from pathlib import Path
from unittest import mock

import numpy as np
from batch import print_heading, print_row
from made_up_problems import made_up
from records import fit, from_gallery

import onlineco
from onlineco.learning.recipe import FAMILIES

WHOLE = "none"
# The recipe's numbers by their part and name, or settings.
DEVICES = {
    "braking the hidden weights": {("step", "bend"): math.inf},
    "holding the scores' level": {("step", "level"): 0.0},
    "a limit on one logit's move": {("step", "longest"): math.inf},
    "shrinking the scores": {("step", "shrink"): 0.0},
    "renewing idle units": {("step", "renewing"): 0},
    "averaging": {"npg.average": False},
    "a falling step": {"npg.half_life": None},
}
IN_THE_LONG_RUN = {
    "searching for the horizon": {"npg.reach": 8},
    "reaching past the onset": {("horizon", "onsets"): 0.0},
    "the horizon's margin": {("horizon", "margin"): 1.0},
    "keeping the horizon until it fades": {("horizon", "faded"): 1.0},
}


def cases(problems: int, seeds: int):
    """Each has a name, a problem, a seed and settings."""
    placement = from_gallery("placement")
    gallery = {
        "lost sales": (from_gallery("lost_sales").LostSales(n=5000), {}),
        "pricing": (from_gallery("pricing").Pricing(n=200), {}),
        "matching": (from_gallery("matching").Matching(n=20), {}),
        "flight": (from_gallery("revenue_target").Flight(n=300), {"target": 15_000}),
        "placement": (placement.overloaded(placement.NODES, placement.TASKS), {}),
    }
    for seed in range(100, 100 + seeds):
        yield from ((name, problem, seed, settings) for name, (problem, settings) in gallery.items())
        for number in range(seed - 100, problems, seeds):
            yield f"generated {number}", made_up(number), 100 + number, {}


def value_without(changes: dict, problem: onlineco.Problem, seed: int, settings: dict) -> tuple[float, float]:
    """And the seconds of training."""
    recipe, own = FAMILIES["learned"], {key: value for key, value in changes.items() if isinstance(key, str)}
    for part, name in changes.keys() - own.keys():
        recipe = recipe.changed(part, **{name: changes[part, name]})
    with mock.patch.dict(FAMILIES, learned=recipe):
        episodes = max(1, min(2**16, 2**24 // (problem.n * problem.options)))
        try:
            policy, seconds = fit(problem, seed, **settings | own | {"log.final_episodes": episodes})
        except onlineco.UserError:  # θ is no longer finite
            return -math.inf, math.nan
    return policy.summary["value"], seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("file", type=Path)
    parser.add_argument("--problems", type=int, default=30, help="that are generated")
    parser.add_argument("--seeds", type=int, default=3, help="for each file of the gallery")
    options = parser.parse_args()
    options.file.touch()
    with options.file.open(newline="") as file:
        found = {(case, device): (float(x), float(y)) for case, device, x, y in csv.reader(file)}
    for name, problem, seed, settings in cases(options.problems, options.seeds):
        for device, changes in (
            {WHOLE: {}} | DEVICES | (IN_THE_LONG_RUN if problem.long_run else {})
        ).items():
            if (key := (f"{name}, seed {seed}", device)) not in found:
                found[key] = value_without(changes, problem, seed, settings)
                with options.file.open("a", newline="") as file:
                    csv.writer(file).writerow([*key, *found[key]])
    print_heading("Without", "Runs", "Median loss", "Losing over 1%", "Gaining over 1%", "Worst", "Time")
    for device in DEVICES | IN_THE_LONG_RUN:
        names = [case for case, own in found if own == device]
        (values, times), (wholes, usual) = (
            np.array([found[x, own] for x in names]).T for own in (device, WHOLE)
        )
        losses = (wholes - values) / abs(wholes)
        worst = f"{losses.max():.1%} ({names[losses.argmax()]})"
        counts = (losses > 0.01).sum(), (losses < -0.01).sum()
        print_row(
            device,
            len(names),
            f"{np.median(losses):.2%}",
            *counts,
            worst,
            f"{np.nanmedian(times / usual):.2f}",
        )


if __name__ == "__main__":
    main()
