"""Log lines and closing tables, on standard output."""

import io
import logging
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from onlineco.evaluation.ceiling import doubt, stored_ceiling
from onlineco.evaluation.lineup import LEARNED, is_learned
from onlineco.policies.features import EXACT


def tolerate_narrow_encodings() -> None:
    """A Windows pipe has no κ. That should cost one character, not the run."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")


class _ConsoleHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        tqdm.write(self.format(record), file=sys.stdout)  # above any progress bar
        sys.stdout.flush()


@contextmanager
def logging_to_console(prefix: str = "", is_quiet: bool = False) -> Iterator[None]:
    """This thread's log lines, since another may have a run of its own. A quiet one shows warnings alone."""
    tolerate_narrow_encodings()
    logger, handler, thread = logging.getLogger("onlineco"), _ConsoleHandler(), threading.get_ident()
    handler.setFormatter(logging.Formatter(prefix.replace("%", "%%") + "%(message)s"))
    handler.addFilter(lambda record: record.thread == thread)
    handler.setLevel(logging.WARNING if is_quiet else logging.INFO)
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    logger.propagate = False  # an application's own handler would repeat each line
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.propagate = not logger.handlers


def number(value: float | str | None) -> str:
    if value is None:
        return "unknown"
    value = round(float(value), 12) + 0.0  # no −0
    return (
        f"{value:,.0f}" if abs(value) >= 10_000 else f"{value:.2f}" if abs(value) >= 100 else f"{value:.4f}"
    )


def show_table(title: str, headings: list[str], rows: list[list[str]]) -> None:
    from rich import box  # here, since a quiet run and `decide` show no table
    from rich.console import Console
    from rich.table import Table

    table = Table(*headings, box=box.SIMPLE_HEAD, show_header=any(headings))
    for column in table.columns:
        column.overflow = "fold"
    for row in rows:
        table.add_row(*row)
    console = Console(force_jupyter=False, markup=False, highlight=False, emoji=False)
    console.print(f"\n{title}", style="bold", soft_wrap=True)
    console.print(table)


def show_summary(summary: Mapping[str, Any], folder: Path | None) -> None:
    value, stderr, note = summary["value"], summary["value_stderr"], summary["optimum_note"]
    rows = [
        [
            "learned policy" if summary["source"] == LEARNED else "policy",
            number(summary["value"]),
            f"standard error {number(max(stderr, 0.0001))}" if stderr else "exact",
        ]
    ]
    rows += [[f"  {name}", number(x["mean"]), _on_measure(x)] for name, x in summary["measures"].items()]
    if summary["reference"]:
        rows.append(["reference", number(summary["reference_value"]), summary["reference"]])
    if (ceiling := stored_ceiling(summary)) and ceiling.is_beaten(value, stderr):
        note = doubt(ceiling, "the learned policy")
    elif ceiling:
        top, error, method, _ = ceiling.found
        margin = f", ±{number(max(error, 0.0001))}" if error else ""
        rows.append([ceiling.name, number(top), method + margin])
        rows += [["gap", number(top - value), ceiling.in_words(value)]] * (summary["source"] != EXACT)
    if summary["ln_kappa"] is not None:
        remark = "limited by its sample" if summary["kappa_limited"] else ""
        rows.append(["ln κ", number(summary["ln_kappa"]), remark])
    for key, show in (("samples", "{:,}".format), ("seconds", "{:.1f}".format)):
        rows.append([key, show(sum(summary[key].values())), f"{show(summary[key]['warmup'])} in the warm-up"])
    show_table(f"{summary['experiment']}, {summary['mode']}, seed {summary['seed']}", ["", "", ""], rows)
    if summary["source"] == EXACT:
        print(
            "The policy is exactly optimal. A network that imitates it answers in states outside its table."
        )
    elif summary["source"] != LEARNED:
        learned = number(summary["learned_value"])
        print(
            f"The policy plays the baseline {summary['source']!r}, which beats what was learned ({learned})."
        )
    if summary["measure"].startswith("per "):
        print(f"Values are rewards {summary['measure']}, in the long run.")
    elif summary["measure"] == "discounted total":
        print(f"Values are totals from the start, discounted by {summary['settings']['discount']:g} a step.")
    elif summary["measure"] == "chance":
        print(f"Values are the chance of a total of at least {summary['settings']['target']:,}.")
    if note:
        print(note)
    for line in summary["verdict"]:
        print(f"Warning: {line}")
    if summary["held_out"]:
        show_scores("Held out", summary["held_out"])
    if folder:
        print(f"Saved in {folder}")


def _on_measure(measure: Mapping[str, Any]) -> str:
    found = f"standard error {number(measure['stderr'])}"
    if measure["limit"] is None:
        return found
    cost = f"costs {measure['price']:.3g} for each unit less" if measure["price"] else "costs nothing"
    return f"{found}; the limit is {measure['limit']:g}" + (
        "" if measure["price"] is None else f", and {cost}"
    )


def _gain(score: Mapping[str, Any]) -> str:
    if score.get("gain") is None:
        return ""
    return f"{number(score['gain'])} ± {number(float(score['gain_high']) - score['gain'])}"


def show_scores(title: str, scores: Mapping[str, Any]) -> None:
    def cells(x: Mapping[str, Any]) -> list[str]:
        return [
            number(x["mean"]),
            f"{number(x['low'])} to {number(x['high'])}" if x["low"] != x["high"] else "",
        ]

    rows = []
    for score in scores["scores"]:
        rows.append([score["rule"], *cells(score), score["verdict"], _gain(score)])
        measures = (scores.get("measures") or {}).get(score["rule"], {})
        rows += [[f"  {name}", *cells(x), "", ""] for name, x in measures.items()]
    show_table(
        f"{title}: {scores['episodes']}", ["rule", "mean", "95% interval", f"{rows[0][0]} is", "by"], rows
    )
    simple = [
        x
        for x in scores["scores"]
        if x["verdict"] and not (x["rule"].startswith("rival ") or is_learned(x["rule"]))
    ]
    if scores.get("timeline") and len(simple) > 1:
        best = max(simple, key=lambda score: score["mean"])
        share = f" ({best['gain'] / best['mean']:+.1%})" if best["mean"] > 0 else ""
        print(f"The gain over the best simple rule, {best['rule']}, is {_gain(best)}{share}.")
    for note in scores["notes"]:
        print(note)
