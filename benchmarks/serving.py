"""The rate of `onlineco decide`, and the cost of storing a decision, beside another version of onlineco.

python benchmarks/serving.py OTHER/src

Both versions serve the policies in tests/data/format-2. Times are those of the command less its start.
"""

import argparse
import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from datetime import datetime, timedelta
from pathlib import Path

from batch import print_heading, print_row

import onlineco

ROOT = Path(__file__).parents[1]
STORED = ROOT / "tests" / "data" / "format-2"
HOURS = 2 * 365 * 24
REPEATS = 3


def seconds_per_row(source: Path, policy: Path, lines: list[str], *options: object) -> float:
    """From the first answer to the last."""
    command = [sys.executable, "-m", "onlineco", "decide", *map(str, (policy, *options))]
    with tempfile.TemporaryFile("w+") as rows:
        print(*lines, sep="\n", file=rows, flush=True)
        rows.seek(0)
        pipes = {"stdin": rows, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        with subprocess.Popen(command, env=os.environ | {"PYTHONPATH": str(source)}, **pipes) as process:
            _, first, *_, last = times = [time.perf_counter() for _ in process.stdout]
    assert len(times) == len(lines), "a row was refused"
    return (last - first) / (len(lines) - 2)


def rates(sources: list[Path]) -> None:
    print_heading("Policy", "Rows a second", "The other", "Ratio")
    for name in ("knapsack", "secretary", "adwords", "bin-packing", "reservations"):
        header, *rows = (STORED / name / "earlier.csv").read_text().splitlines()
        lines = [header, *rows * (20_000 // len(rows))]
        turns = [
            [seconds_per_row(x, STORED / name / "finished", lines) for x in sources] for _ in range(REPEATS)
        ]
        ours, other = (1 / min(own) for own in zip(*turns))
        print_row(name, f"{ours:,.0f}", f"{other:,.0f}", f"{ours / other:.2f}")


def storing(sources: list[Path]) -> None:
    print_heading("Hours booked", "Milliseconds for a stored decision", "The other")
    policy, first = STORED / "reservations" / "finished", datetime(2030, 1, 1)
    header = (STORED / "reservations" / "earlier.csv").read_text().splitlines()[0]
    for hours in (0, HOURS):
        used = {(first + timedelta(hours=k)).isoformat(): 1 for k in range(hours)}
        state = {
            "used": used,
            "asked": {},
            "offered": {},
            "going_rate": 99,
            "closed_before": None,
            "decided": 0,
        }
        costs, count = [], 20_000 if hours else 3000  # enough for the journal to be taken in
        for source in sources:
            lines = [header, *(f"2029-12-01,{first + timedelta(hours=k % 24)},1,99" for k in range(count))]
            with tempfile.TemporaryDirectory() as folder:
                path = Path(folder) / "state.json"
                path.write_text(json.dumps({"format": 1, "problem": "Reservations", "state": state}))
                costs.append(seconds_per_row(source, policy, lines, "env.period=hour", "--state", path))
        print_row(f"{hours:,}", *(f"{1000 * cost:.2f}" for cost in costs))


def decide_all(policy: onlineco.Policy, keys: range) -> None:
    for key in keys:
        policy.decide(id=key, size=1, value=1)


def sharing() -> None:
    print_heading("Processes on one state", "Decisions a second, with ids")
    for count in (1, 8):
        with tempfile.TemporaryDirectory() as folder:
            policy = onlineco.load_policy(STORED / "knapsack" / "finished", state=Path(folder) / "state.json")
            shares = [(policy, range(first, 20_000, count)) for first in range(count)]
            processes = [
                multiprocessing.get_context("fork").Process(target=decide_all, args=x) for x in shares
            ]
            started = time.perf_counter()
            for method in ("start", "join"):
                for process in processes:
                    getattr(process, method)()
            print_row(count, f"{policy.state['decided'] / (time.perf_counter() - started):,.0f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("other", type=Path)
    both = [ROOT / "src", parser.parse_args().other]
    rates(both)
    storing(both)
    sharing()
