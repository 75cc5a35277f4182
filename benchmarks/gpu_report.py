"""Runs every test that uses a GPU, and the benchmark. Writes a short report."""

import argparse
import platform
import subprocess
import sys
import time
from importlib import metadata
from pathlib import Path

import torch

ROOT = Path(__file__).resolve().parents[1]
# With a GPU, these run Triton's kernels on it rather than in the interpreter.
TESTS = [f"tests/test_{name}.py" for name in ("devices", "engines", "arrays", "amounts", "one_meaning")]
STEPS = {
    "Tests": ["-m", "pytest", "-q", "-n", "auto", "--maxprocesses", "6", "--tb=line", *TESTS],
    "Benchmark": ["benchmarks/speed.py", "--quick", "--only", "cuda"],
}
LAST_LINES = 40


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("report", type=Path, nargs="?", default=ROOT / "outputs" / "gpu-report.md")
    report = parser.parse_args().report
    if not torch.cuda.is_available():
        raise SystemExit(f"error: PyTorch {torch.__version__} finds no GPU here")
    versions = (f"{name} {metadata.version(name)}" for name in ("onlineco", "torch", "triton", "lightning"))
    parts = [
        f"# {torch.cuda.get_device_name()}",
        f"Python {platform.python_version()}, {', '.join(versions)}",
    ]
    failed = False
    for title, arguments in STEPS.items():
        print(f"{title} ...", flush=True)
        start = time.perf_counter()
        done = subprocess.run(
            [sys.executable, *arguments],
            cwd=ROOT,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        output = (
            "\n".join(done.stdout.splitlines()[-LAST_LINES:])
            .replace(str(ROOT), ".")
            .replace(str(Path.home()), "~")
        )
        parts += [
            f"## {title}: {'failed' if done.returncode else 'passed'}, in {time.perf_counter() - start:.0f} s"
        ]
        parts += [f"```text\n{output}\n```"]
        failed |= bool(done.returncode)
        report.write_text("\n\n".join(parts) + "\n", encoding="utf-8")
    print(f"The report is {report}")
    raise SystemExit(failed)


if __name__ == "__main__":
    main()
