"""The fast recipe on public benchmarks, with its curriculum and without. Training sees no test arrivals.

python benchmarks/records.py networks FOLDER BOUNDS.csv   # rm_*.txt(.gz); columns instance and bound_lr
python benchmarks/records.py packing FOLDER               # binpack1.txt to binpack4.txt, weibull5k.txt
python benchmarks/records.py large                        # a generated network
"""

import argparse
import contextlib
import csv
import importlib
import io
import random
import resource
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

import onlineco
from onlineco.problems import BinPacking, Network

QUIET = {"device": "cpu", "log.every": 10**6, "log.episodes": 1, "log.final_episodes": 1}


def from_gallery(name: str) -> Any:
    sys.path.append(str(Path(__file__).parents[1] / "examples" / "gallery"))
    return importlib.import_module(name)


def gallery() -> dict[str, tuple[onlineco.Problem, dict[str, Any]]]:
    """Each file's problem and settings, as the file itself trains them."""
    catalogue, optical, placement = map(from_gallery, ("catalogue", "optical", "placement"))
    return {
        "lost_sales": (from_gallery("lost_sales").LostSales(n=5000), {}),
        "pricing": (from_gallery("pricing").Pricing(n=200), {}),
        "matching": (from_gallery("matching").Matching(n=20), {}),
        "revenue_target": (from_gallery("revenue_target").Flight(n=300), {"target": 15_000}),
        "placement": (placement.overloaded(placement.NODES, placement.TASKS), {}),
        "optical": (optical.Optical(n=4000, links=optical.LINKS, load=250), {}),
        "dual_sourcing": (from_gallery("dual_sourcing").DualSourcing(n=5000), {}),
        "reentrant_line": (from_gallery("reentrant_line").Line(n=100_000), {}),
        "warehouse": (from_gallery("warehouse").Warehouse(n=1000), {}),
        "catalogue": (catalogue.Catalogue(n=2000, rows=catalogue.made_up(1000, random.Random(0))), {}),
    }


def fit(
    problem: onlineco.Problem, seed: int = 0, data: Path | None = None, **settings: Any
) -> tuple[onlineco.Policy, float]:
    """The policy, and the seconds of its training."""
    with contextlib.redirect_stdout(io.StringIO()):
        policy = onlineco.fit(problem, data, seed=seed, fallback=False, settings=QUIET | settings)
    return policy, sum(policy.summary["seconds"].values())


def without_curriculum(
    trained: onlineco.Policy, spent: float = 0, **more: Any
) -> tuple[onlineco.Policy, float]:
    """For the time that `trained` took, less what is `spent`. Trial runs find how many iterations fit."""
    allowed, iterations = (
        sum(trained.summary["seconds"].values()) - spent,
        trained.summary["iterations"] or 100,
    )
    while True:
        settings = {"mode": "direct", "iterations.final": iterations, "iterations.patience": iterations}
        policy, seconds = fit(trained.problem, **settings | more)
        if seconds >= 0.95 * allowed:
            return policy, seconds
        iterations = round(iterations * (allowed / seconds) ** 1.25)  # some of the time is fixed


def networks(options: argparse.Namespace) -> None:
    with options.bounds.open() as file:
        bounds = {row["instance"]: float(row["bound_lr"]) for row in csv.DictReader(file)}
    print("instance,learned,decomposition,LP bid prices,seconds,direct,its seconds")
    for index, path in enumerate(sorted(options.folder.glob(options.pattern))):
        name, (policy, seconds) = path.name.partition(".txt")[0], fit(Network(file=str(path)))
        scores = onlineco.evaluate(policy, episodes=20_000, device="cpu")
        cells = [
            100 * scores[x].mean / bounds[name] for x in ("learned", "decomposition by leg", "LP bid prices")
        ]
        cells.append(seconds)
        if index % options.direct_every == 0:
            policy, cells[-1] = fit(policy.problem)  # again, now that nothing compiles
            direct, seconds = without_curriculum(policy)
            cells += [
                100 * onlineco.evaluate(direct, episodes=20_000, device="cpu")["learned"].mean / bounds[name],
                seconds,
            ]
        print(name, *(f"{x:.2f}" for x in cells), sep=",", flush=True)


def packing(options: argparse.Namespace) -> None:
    # ⌊45 · Weibull(3)⌋, clipped to 1 to 100.
    weibull = np.diff(1 - np.exp(-((np.arange(2, 101) / 45) ** 3)), prepend=0, append=1).tolist()
    families = (
        (
            BinPacking(n=250, capacity=150, min_size=20, max_size=100),
            [f"binpack{k}.txt" for k in (1, 2, 3, 4)],
        ),
        (BinPacking(n=250, capacity=100, size_weights=weibull), ["weibull5k.txt"]),
    )
    for problem, files in families:
        runs = {f"seed {seed}": fit(problem, seed) for seed in range(3)}
        runs["direct"] = without_curriculum(runs["seed 2"][0])
        for label, (policy, seconds) in runs.items():
            for file in files:
                (note,) = (
                    x for x in onlineco.evaluate(policy, data=options.folder / file).notes if "excess" in x
                )
                print(f"{file}, {label}, {seconds:.0f} s: {note}", flush=True)


def large(options: argparse.Namespace) -> None:
    start = time.perf_counter()
    policy, _ = fit(Network(n=2000, legs=100, products=2000))
    print(onlineco.evaluate(policy, episodes=4096, device="cpu"))
    print(f"{time.perf_counter() - start:.0f} s in all")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("benchmark", choices=("networks", "packing", "large"))
    parser.add_argument("folder", type=Path, nargs="?")
    parser.add_argument("bounds", type=Path, nargs="?")
    parser.add_argument("--pattern", default="rm_*", help="of the networks' files")
    parser.add_argument(
        "--direct-every", type=int, default=8, help="also train every such network without a curriculum"
    )
    options = parser.parse_args()
    {"networks": networks, "packing": packing, "large": large}[options.benchmark](options)
    print(f"Peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MB")


if __name__ == "__main__":
    main()
