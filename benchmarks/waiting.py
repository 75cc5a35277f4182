"""The wait from a script's start to its end, for plain `fit`, beside that of another version of onlineco.

python benchmarks/waiting.py OTHER/src                     # Knapsack(n=50, budget=5)
python benchmarks/waiting.py OTHER/src FILE.py:CLASS:N ... # your own problems, with n = N

The two versions take turns, each from a copy of its own, so that the first run finds no compiled kernels.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from batch import print_heading, print_row

HERE = Path(__file__).parents[1] / "src"
KNAPSACK = "from onlineco.problems import Knapsack; problem = Knapsack(n=50, budget=5)"
FIT = "import onlineco; print(onlineco.fit(problem, settings={'device': 'cpu'}).summary['value'])"


def run(code: str, source: Path) -> tuple[float, str]:
    """The seconds, and the last line printed."""
    caches = {name: str(source.parent / "cache") for name in ("ONLINECO_CACHE", "NUMBA_CACHE_DIR")}
    environment = os.environ | caches | {"PYTHONPATH": str(source), "OMP_NUM_THREADS": "1"}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)  # a warm run has Python's own cache too
    start = time.perf_counter()
    printed = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)
    return time.perf_counter() - start, printed.rstrip().rpartition("\n")[2]


def copy_of(source: Path, folder: Path) -> Path:
    for name in ("src", "conf"):
        shutil.copytree(source.parent / name, folder / name)
    return folder / "src"


def building(name: str) -> str:
    file, kind, n = name.rsplit(":", 2)
    folder, module = str(Path(file).resolve().parent), Path(file).stem
    return f"import sys; sys.path.append({folder!r}); from {module} import {kind}; problem = {kind}(n={n})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("other", type=Path)
    parser.add_argument("problems", nargs="*")
    parser.add_argument("--repeats", type=int, default=3, help="of the warm run")
    options = parser.parse_intermixed_args()
    problems = {name.split(":")[-2]: building(name) for name in options.problems} or {"Knapsack": KNAPSACK}
    print_heading("Problem", "Cold, s", "The other", "Warm, s", "The other", "Value", "The other")
    for name, code in problems.items():
        with tempfile.TemporaryDirectory() as folder:
            sources = [copy_of(x, Path(folder) / str(k)) for k, x in enumerate((HERE, options.other))]
            cold, *warm = ([run(f"{code}; {FIT}", x) for x in sources] for _ in range(1 + options.repeats))
        print_row(
            name,
            *(f"{seconds:.1f}" for seconds, _ in cold),
            *(f"{median(seconds for seconds, _ in runs):.1f}" for runs in zip(*warm)),
            *(f"{float(value):.6g}" for _, value in cold),
        )


if __name__ == "__main__":
    main()
