"""Log lines and closing tables."""

import logging
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table


def number(value: float | str | None) -> str:
    if value is None:
        return "unknown"
    value = float(value)
    return (
        f"{value:,.0f}" if abs(value) >= 10_000 else f"{value:.2f}" if abs(value) >= 100 else f"{value:.4f}"
    )


class _ConsoleHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # The stream is looked up each time, since a progress bar swaps it to print above itself.
        print(self.format(record), file=sys.stdout, flush=True)


@contextmanager
def logging_to_console(prefix: str = "") -> Iterator[None]:
    logger, handler = logging.getLogger("onlineco"), _ConsoleHandler()
    handler.setFormatter(logging.Formatter(prefix.replace("%", "%%") + "%(message)s"))
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)


def show_table(title: str, headings: list[str], rows: list[list[str]]) -> None:
    table = Table(*headings, box=box.SIMPLE_HEAD, show_header=any(headings))
    for column in table.columns:
        column.overflow = "fold"
    for row in rows:
        table.add_row(*row)
    console = Console(markup=False, highlight=False, emoji=False)
    console.print(f"\n{title}", style="bold", soft_wrap=True)
    console.print(table)


def show_summary(summary: Mapping[str, Any], folder: Path) -> None:
    stderr, optimum = summary["value_stderr"], summary["optimal_value"]
    rows = [
        [
            "learned policy",
            number(summary["value"]),
            f"standard error {number(max(stderr, 0.0001))}" if stderr else "exact",
        ]
    ]
    if summary["reference"]:
        rows.append(["reference", number(summary["reference_value"]), summary["reference"]])
    if optimum is not None:
        error = f", ±{number(summary['optimal_error'])}" if summary["optimal_error"] else ""
        rows.append(["optimum", number(optimum), summary["optimal_method"] + error])
    if optimum:
        rows.append(["gap", number(summary["gap"]), f"{summary['value'] / optimum:.1%} of the optimum"])
    if summary["ln_kappa"] is not None:
        rows.append(["ln κ", number(summary["ln_kappa"]), "limited by its sample" * summary["kappa_limited"]])
    for key, show in (("samples", "{:,}".format), ("seconds", "{:.1f}".format)):
        rows.append([key, show(sum(summary[key].values())), f"{show(summary[key]['warmup'])} in the warm-up"])
    show_table(f"{summary['experiment']}, {summary['mode']}, seed {summary['seed']}", ["", "", ""], rows)
    if summary["held_out"]:
        show_scores("Held out", summary["held_out"])
    print(f"Saved in {folder}")


def show_scores(title: str, scores: Mapping[str, Any]) -> None:
    rows = [
        [
            score["rule"],
            number(score["mean"]),
            f"{number(score['low'])} to {number(score['high'])}",
            score["verdict"],
        ]
        for score in scores["scores"]
    ]
    show_table(f"{title}: {scores['episodes']}", ["rule", "mean", "95% interval", "learned is"], rows)
    for note in scores["notes"]:
        print(note)
