"""Checks a GPU's results, times it beside the CPU's threads, and writes a short report.

With --rehearse, the CPU plays the GPU's part, to try this script itself.
"""

import argparse
import platform
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path

import speed
import torch
from records import fit, gallery

import onlineco
from onlineco.compiler.numba_engine import free_cores

ROOT = Path(__file__).resolve().parents[1]
# These take `engine=nvrtc` to the GPU if there is one.
TESTS = [
    *(f"tests/compiler/test_{name}.py" for name in ("devices", "engines", "arrays")),
    *("tests/language/test_one_meaning.py", "tests/learning/test_learned.py", "tests/learning/test_twins.py"),
]
FILES = ("lost_sales", "pricing", "matching", "revenue_target")
LAST_LINES = 40
WORST_LOSS = 0.03  # of the value, against the CPU's policy; the flight's seeds differ by about as much


def tests() -> Iterator[str]:
    command = ["-m", "pytest", "-q", "-n", "auto", "--maxprocesses", "6", "--tb=line", "-k", "gpu or nvrtc"]
    done = subprocess.run([sys.executable, *command, *TESTS], cwd=ROOT, capture_output=True, text=True)
    yield from ("```text", *(done.stdout + done.stderr).splitlines()[-LAST_LINES:], "```")
    assert not done.returncode, "a test failed"


def papers_iteration(device: str) -> Iterator[str]:
    setups = {
        "nvrtc": ("nvrtc", device, 1),
        "one core": ("numba", "cpu", 1),
        "all": ("numba", "cpu", free_cores()),
    }
    yield f"| ms for an iteration | {' | '.join(setups)} |\n|---|---|---|---|"
    with tempfile.TemporaryDirectory() as folder:
        for case in speed.PAPERS_CASES:
            speed.train_starting_policy(case, Path(folder))
            times = (speed.measure(case, *setup, Path(folder))["whole"] for setup in setups.values())
            yield f"| {case.problem} | {' | '.join(f'{1000 * x:.2f}' for x in times)} |"


def gallery_files(device: str) -> Iterator[str]:
    setups = {
        "nvrtc, cold": {"engine": "nvrtc", "device": device},
        "nvrtc": {"engine": "nvrtc", "device": device},
        "all cores": {},
        "one core": {"threads": 1, "iterations.final": 50},
    }
    yield "| File | Engine | Seconds | Million steps a second | Value |\n|---|---|---|---|---|"
    for name in FILES:
        (problem, settings), values = gallery()[name], {}
        for title, setup in setups.items():
            policy, seconds = fit(problem, **settings | setup)
            values[title] = onlineco.evaluate(policy, episodes=4096, device="cpu")["learned"].mean
            rate = sum(policy.summary["steps"].values()) / seconds / 1e6
            yield f"| {name} | {title} | {seconds:.1f} | {rate:,.0f} | {values[title]:.5g} |"
        loss = (values["all cores"] - values["nvrtc"]) / abs(values["all cores"])
        assert loss < WORST_LOSS, f"on {name}, the GPU's policy is {loss:.1%} behind the CPU's"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("report", type=Path, nargs="?", default=ROOT / "outputs" / "gpu-report.md")
    parser.add_argument("--rehearse", action="store_true")
    options = parser.parse_args()
    if not (options.rehearse or torch.cuda.is_available()):
        raise SystemExit(f"error: PyTorch {torch.__version__} finds no GPU here")
    device, chip = ("cpu", "No GPU") if options.rehearse else ("cuda", torch.cuda.get_device_name())
    versions = (
        f"{name} {metadata.version(name)}" for name in ("onlineco", "torch", "cuda-bindings", "lightning")
    )
    lines = [
        f"# {chip}, {free_cores()} cores",
        "",
        f"Python {platform.python_version()}, {', '.join(versions)}",
    ]
    steps = {"Tests": tests(), "The paper": papers_iteration(device), "The gallery": gallery_files(device)}
    failed = False
    for title, step in steps.items():
        print(f"{title} ...", flush=True)
        start, outcome = time.perf_counter(), "Passed"
        lines += ["", f"## {title}", ""]
        try:
            lines.extend(step)
        except Exception as error:  # the later steps may still tell something
            outcome, failed = f"Failed ({type(error).__name__}: {error})", True
        lines += ["", f"{outcome}, in {time.perf_counter() - start:.0f} s."]
        text = "\n".join(lines).replace(str(ROOT), ".").replace(str(Path.home()), "~")
        options.report.write_text(text + "\n", encoding="utf-8")
    print(f"The report is {options.report}")
    raise SystemExit(failed)


if __name__ == "__main__":
    main()
