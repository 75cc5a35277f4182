"""The wait for a script that calls plain `fit`, on one thread, beside that of another version of onlineco.

python benchmarks/waiting.py OTHER [NAME ...]   # OTHER is a checkout; the names are those of the table
python benchmarks/waiting.py --threads [NAME ...]   # this version's training on two threads, and on one

The two versions take turns, each from a copy of its own, so that the first run finds no compiled kernels.
Each plays its own guide and gallery.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median
from typing import NamedTuple

from batch import print_heading, print_row

HERE = Path(__file__).parents[1]
# A module, and the arguments of `fit` in its terms.
CASES = {
    "knapsack": ("onlineco.problems", "Knapsack(n=50, budget=5)"),
    "stall": ("stall", "Stall(n=40)"),
    "lost_sales": ("lost_sales", "LostSales(n=5000)"),
    "pricing": ("pricing", "Pricing(n=200)"),
    "matching": ("matching", "Matching(n=20)"),
    "flight": ("revenue_target", "Flight(n=300), target=15_000"),
    "placement": ("placement", "overloaded(NODES, TASKS)"),
}
SCRIPT = """
import inspect, json, onlineco
from {module} import {names}
{watch}
own = {{"fallback": False}} if "fallback" in inspect.signature(onlineco.fit).parameters else {{}}
policy = onlineco.fit({arguments}, **own, settings={{"device": "cpu", "threads": {threads}}})
value, training = policy.summary["value"], sum(policy.summary["seconds"].values())
print(json.dumps([value, training, list(policy.theta), {shared}]))
"""
# Adds up the time that is spent in work which threads could share.
WATCH = """
import time
from onlineco.compiler.numba_engine import Threads
from onlineco.learning.learner import StageRun
spent, depth = {"map": 0.0, "draw": 0.0, "updated": 0.0}, [0]
def timed(kind, name):
    function = getattr(kind, name)
    def called(*arguments):
        start, counts = time.perf_counter(), depth[0] == (name == "map")
        depth[0] += 1 if counts or name != "map" else 2
        found = function(*arguments)
        depth[0] -= 1 if counts or name != "map" else 2
        spent[name] += counts * (time.perf_counter() - start)
        return found
    setattr(kind, name, called)
timed(Threads, "map"), timed(StageRun, "draw"), timed(StageRun, "updated")
"""


class Run(NamedTuple):
    seconds: float
    value: float
    training: float
    theta: list[float]
    shared: float  # the share of an iteration that threads can share


def run(case: str, root: Path, threads: int = 1, is_watched: bool = False) -> Run:
    module, arguments = CASES[case]
    script = SCRIPT.format(
        module=module,
        names=", ".join(re.findall(r"\b(?:[A-Z]\w+|overloaded)", arguments)),
        arguments=arguments,
        threads=threads,
        watch=WATCH * is_watched,
        shared='spent["map"] / (spent["draw"] + spent["updated"])' if is_watched else "0",
    )
    environment = os.environ | dict.fromkeys(("ONLINECO_CACHE", "NUMBA_CACHE_DIR"), str(root / "cache"))
    environment |= {"PYTHONPATH": f"{root / 'src'}:{root / 'gallery'}", "OMP_NUM_THREADS": str(threads)}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)  # a warm run has Python's own cache too
    start = time.perf_counter()
    printed = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    return Run(time.perf_counter() - start, *json.loads(printed.splitlines()[-1]))


def copy_of(checkout: Path, folder: Path) -> Path:
    for name in ("src", "conf", "examples/gallery"):
        shutil.copytree(
            checkout / name, folder / Path(name).name, ignore=shutil.ignore_patterns("__pycache__")
        )
    stall = re.findall(r"```python\n(.*?)```", (checkout / "docs" / "guide.md").read_text(), re.DOTALL)[0]
    (folder / "gallery" / "stall.py").write_text(stall)
    return folder


def beside(other: Path, case: str, folder: Path, repeats: int) -> None:
    roots = copy_of(HERE, folder / "ours"), copy_of(other, folder / "theirs")
    cold, *warm = ([run(case, root) for root in roots] for _ in range(1 + repeats))
    ours, theirs = (
        [median(getattr(x, key) for x in runs) for key in ("seconds", "training")] for runs in zip(*warm)
    )
    pairs = (cold[0].seconds, cold[1].seconds), *zip(ours, theirs)
    print_row(
        case,
        *(f"{a:.1f} / {b:.1f} = {a / b:.2f}" for a, b in pairs),
        " / ".join(f"{x.value:.6g}" for x in cold),
    )


def on_two_threads(case: str, folder: Path, repeats: int) -> None:
    root = copy_of(HERE, folder)
    run(case, root)
    pairs = [(run(case, root, 1), run(case, root, 2)) for _ in range(repeats)]
    one, two = (median(x.training for x in runs) for runs in zip(*pairs))
    with ThreadPoolExecutor(2) as pool:  # two cores may share one's units, or its clock
        together = median(x.training for x in pool.map(lambda _: run(case, root), range(2 * repeats)))
    serial = 1 - run(case, root, is_watched=True).shared
    print_row(
        case,
        f"{one:.2f} / {two:.2f} = {one / two:.2f}",
        f"{2 * one / together:.2f}",
        f"{serial:.0%}",
        all(a.theta == b.theta for a, b in pairs),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--threads", action="store_true")
    parser.add_argument("--repeats", type=int, default=3, help="of the warm run")
    options = parser.parse_intermixed_args()
    if options.threads:
        print_heading(
            "Problem", "Training on one thread and on two, s", "Two runs at once", "Serial", "The same θ"
        )
    else:
        other = Path(options.names.pop(0))
        print_heading("Problem", "Cold, s", "Warm, s", "Training, s", "Value")
    for case in options.names or CASES:
        with tempfile.TemporaryDirectory() as folder:
            if options.threads:
                on_two_threads(case, Path(folder), options.repeats)
            else:
                beside(other, case, Path(folder), options.repeats)


if __name__ == "__main__":
    main()
