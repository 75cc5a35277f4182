"""The gallery's optical file on two public networks, beside first fit on the same requests.

python benchmarks/spectrum.py FOLDER [CASE ...]    # NAME_deeprmsa_directed.csv; a case is NAME:LOAD:SEED

A million requests are scored, in runs whose first 7,000 do not count. The replay shares no code with the
problem. It keeps who holds each slot, draws requests of its own, and asks `decide` where each should go.
"""

import argparse
import csv
import math
import resource
from pathlib import Path

import numpy as np
from records import fit, from_gallery

import onlineco

optical = from_gallery("optical")
CASES = [f"{case}:{seed}" for seed in range(3) for case in ("nsfnet:250", "cost239:600")]
CASES += ["nsfnet:200:0", "cost239:510:0"]
SCORED_STEPS, REPLAYED = 70_000, 1500


def replayed(policy: onlineco.Policy, problem: onlineco.Problem) -> int:
    """The requests that were placed, after checking that no slot is used twice."""
    random, placed, policy.simulate = np.random.default_rng(0), 0, True  # it draws the holding times
    held_until = np.zeros((len(problem.links), 100))
    for _ in range(REPLAYED):
        now = policy.state["state"]["clock"]
        pair, rate = random.integers(len(problem.paths) // 50), random.integers(25, 101)
        if (option := policy.decide(pair=pair, rate=rate)) is None:
            continue
        path, slot = 50 * pair + option // 100, option % 100
        links = problem.paths[path][0]
        km = sum(problem.links[link][2] for link in links)
        width = 1 + math.ceil(
            rate / (12.5 * (4 if km <= 625 else 3 if km <= 1250 else 2 if km <= 2500 else 1))
        )
        assert links and slot + width <= 100 and (held_until[links, slot : slot + width] <= now).all()
        ends = [end for end, *where in policy.state["state"]["leaving"] if where[:2] == [path, slot]]
        held_until[links, slot : slot + width], placed = max(ends, default=0), placed + 1
    return placed


def measure(folder: Path, name: str, load: str, seed: str) -> list[object]:
    with (folder / f"{name}_deeprmsa_directed.csv").open() as file:
        links = [[int(row["source"]), int(row["target"]), float(row["km"])] for row in csv.DictReader(file)]
    problem = optical.Optical(n=4000, links=links, load=float(load))
    policy, seconds = fit(problem, int(seed), threads=1)
    scores = onlineco.evaluate(
        policy, optical.Optical(n=SCORED_STEPS, links=links, load=float(load)), episodes=16
    )
    blocked = (f"{-scores[rule].mean:.3f}" for rule in ("learned", "first fit"))
    placed = replayed(policy, problem) if seed == "0" and load in ("250", "600") else ""
    return [policy.summary["settings"]["npg.estimator"], *blocked, f"{seconds:.0f}", placed]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("cases", nargs="*")
    options = parser.parse_args()
    print("case,estimator,blocked %,by first fit,seconds,placed in the replay")
    for case in options.cases or CASES:
        print(case, *measure(options.folder, *case.split(":")), sep=",", flush=True)
    print(f"peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.2f} GB")
