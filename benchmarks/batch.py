"""What the learning benchmarks share: many runs on all cores, and a Markdown table."""

import argparse
import contextlib
import hashlib
import io
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from joblib import Parallel, delayed

import onlineco

SECRETARY = ("sp_classical", "sp_2018011309", "sp_20000308", "sp_19283746")
KNAPSACK = ("okd_uniform", "okd_2018011309", "okd_20000308")


def output_folder(description: str | None) -> Path:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("folder", type=Path, help="where the runs go; finished ones are not repeated")
    return parser.parse_args().folder


def train_all(root: Path, jobs: Iterable[Sequence[str]]) -> list[dict[str, Any]]:
    """Each job's summary, with its `folder` added."""
    return Parallel(n_jobs=-1, batch_size=1)(delayed(_train)(root, overrides) for overrides in jobs)


def _train(root: Path, overrides: Sequence[str]) -> dict[str, Any]:
    folder = root / hashlib.sha256(" ".join(overrides).encode()).hexdigest()[:12]
    with contextlib.redirect_stdout(io.StringIO()):
        return onlineco.train(*overrides, folder=folder) | {"folder": folder}


def share(summary: dict[str, Any]) -> float:
    return summary["value"] / summary["optimal_value"]


def print_heading(*headings: str) -> None:
    print()
    print_row(*headings)
    print("|---" * len(headings) + "|")


def print_row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)
