"""Reservations on a real hotel, and on generated logs. Every score is of held-out rows.

python benchmarks/reservations.py hotel FOLDER       # resort_bookings.csv and resort_requests.csv.gz
python benchmarks/reservations.py generated          # 20 logs of made_up_logs.py
python benchmarks/reservations.py deposits           # its hotels, with non-refundable deposits
python benchmarks/reservations.py time FOLDER SRC    # beside the release whose src folder is given
"""

import argparse
import logging
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
from made_up_logs import made_up
from records import fit

from onlineco.problems import Reservations

STAYS, REQUESTS, HOLDOUT = "resort_bookings.csv", "resort_requests.csv.gz", "2016-09-01"
TRAITS = {"traits": ["segment", "deposit"]}
KINDS = {"capacity": {"A": 45, "D": 32, "E": 20, "other": 23}, "upgrades": ["A", "D", "E", "other"]}
HOTELS: dict[str, tuple[str, dict[str, Any]]] = {
    "stays": (STAYS, {}),
    "cancellations": (REQUESTS, TRAITS),
    "overbooking": (REQUESTS, TRAITS | {"turn_away_rates": 2}),
    "kinds": (REQUESTS, TRAITS | KINDS),
}
UNSEEN = range(1000, 1020)  # the design was tuned on seeds below 100
_TIMED = """
import resource, sys, time, onlineco
from onlineco.problems import Reservations
start, settings = time.perf_counter(), {{"device": "cpu", "data.holdout": {holdout!r}}}
policy = onlineco.fit(Reservations(capacity=120, **{fields}), {file!r}, settings=settings)
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
print(sum(policy.summary["seconds"].values()), time.perf_counter() - start, peak, file=sys.stderr)
"""


def hotel(options: argparse.Namespace) -> None:
    for name in options.cases:
        file, fields = HOTELS[name]
        settings = {"data.holdout": HOLDOUT} | ({"data.columns.kind": "room"} if "upgrades" in fields else {})
        runs = []
        for seed in range(3):
            policy, seconds = fit(
                Reservations(**{"capacity": 120} | fields), seed, options.folder / file, **settings
            )
            runs.append(policy.summary["held_out"])
            print(f"{name}, seed {seed}: {runs[-1]['scores'][0]['mean']:,.0f} in {seconds:.1f} s", flush=True)
        median = sorted(runs, key=lambda run: run["scores"][0]["mean"])[1]
        for x in median["scores"]:
            gain = (
                f"; gain {x['gain_low']:,.0f} to {x['gain_high']:,.0f}, {x['verdict']}"
                if x["verdict"]
                else ""
            )
            print(f"  {x['rule']}: {x['mean']:,.0f} ({x['mean'] / median['scores'][-1]['mean']:.2%}){gain}")
        print(f"  {median['figures']['learned']}", flush=True)


def generated(options: argparse.Namespace) -> None:
    gains = []
    for seed in UNSEEN:
        fields, log = made_up(seed)
        scores = fit(Reservations(**fields), 0, log, **{"data.holdout": 0.3})[0].summary["held_out"]["scores"]
        best, top = max(scores[1:-1], key=lambda x: x["mean"]), scores[-1]["mean"]
        gains.append(100 * best["gain"] / top)
        print(
            f"{seed}: {len(log):,} rows, capacity {fields['capacity']}, "
            f"{scores[0]['mean'] / top:.1%} of hindsight, {gains[-1]:+.1f} points "
            f"beside {best['rule']}: {best['verdict']}",
            flush=True,
        )
    print(f"Points: median {np.median(gains):+.1f}, from {min(gains):+.1f} to {max(gains):+.1f}")


def deposits(options: argparse.Namespace) -> None:
    """One request in seven pays in full if it is cancelled, and nine in ten of those are."""
    for seed in (x for x in UNSEEN[:12] if x % 3 != 2):
        (fields, log), random = made_up(seed), np.random.default_rng(seed)
        is_paid = random.random(len(log)) < 1 / 7
        later = log.booked + ((log.start - log.booked) * random.random(len(log))).dt.floor("D")
        log["cancelled"] = log.cancelled.where(~is_paid, later.where(random.random(len(log)) < 0.9))
        log = log.assign(deposit=is_paid, fee=log.value.where(is_paid))
        problem = Reservations(**fields | {"traits": ["segment", "deposit"], "turn_away_rates": 2})
        scores = fit(problem, 0, log, threads=1, **{"data.holdout": 0.3})[0].summary["held_out"]["scores"]
        learned, restrained, *simple, _ = (x["mean"] for x in scores)
        plain, knowing = simple[2], max(simple[3:])
        print(
            f"{seed}: without overbooking {restrained / plain - 1:+.1%} over EMSR, and "
            f"{restrained / knowing - 1:+.1%} over the best that knows of fees; "
            f"with it {learned / knowing - 1:+.1%}",
            flush=True,
        )


def timed(options: argparse.Namespace) -> None:
    """Each in a process of its own. The first round fills the compiler's cache."""
    cases = [("earlier release, stays", *HOTELS["stays"]), *((x, *HOTELS[x]) for x in list(HOTELS)[:3])]
    for turn in ("cold", "warm", "warm"):
        for place, (name, file, fields) in enumerate(cases):
            code = _TIMED.format(holdout=HOLDOUT, fields=fields, file=str(options.folder / file))
            environment = os.environ | ({} if place else {"PYTHONPATH": str(options.src)})
            done = subprocess.run(
                [sys.executable, "-c", code], env=environment, capture_output=True, check=True
            )
            training, whole, peak = map(float, done.stderr.splitlines()[-1].split())
            print(
                f"{turn}, {name}: trains in {training:.1f} s, of {whole:.1f} s in all; {peak:.0f} MB",
                flush=True,
            )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("benchmark", choices=("hotel", "generated", "deposits", "time"))
    parser.add_argument("folder", type=Path, nargs="?")
    parser.add_argument("src", type=Path, nargs="?")
    parser.add_argument("--cases", nargs="+", choices=list(HOTELS), default=list(HOTELS), help="of the hotel")
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    {"hotel": hotel, "generated": generated, "deposits": deposits, "time": timed}[options.benchmark](options)


if __name__ == "__main__":
    main()
