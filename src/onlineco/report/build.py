"""`onlineco report`: from a folder of runs to figures, a table and a page."""

import io
import logging
import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from onlineco.contract.problem import Problem
from onlineco.core.errors import UserError
from onlineco.core.files import write_atomically
from onlineco.evaluation.ceiling import ceiling_of
from onlineco.policies.saved import SavedPolicy
from onlineco.report import owner, page, style
from onlineco.report.curves import three_panels
from onlineco.report.pictures import figure_of
from onlineco.report.portrait import panels_of
from onlineco.report.price_list import PriceList, price_figure, price_list
from onlineco.report.runs import Experiment, Run, find_runs, group, table_row

log = logging.getLogger(__name__)

_PHONE_DPI = 200


def build_report(
    root: Path,
    classes: Sequence[type[Problem]] = (),
    state: Path | None = None,
    today: str | None = None,
    changes: Mapping[str, Any] | None = None,
) -> Path:
    """`classes` are the user's own problems, without which their policies cannot be drawn.

    With the `state` of a single run's policy, it has the prices as of `today`, under `env.*` `changes`.
    """
    runs, left_out = find_runs(root)
    if state and len(runs) != 1:
        raise UserError(f"--state needs the folder of one finished run, but {root} has {len(runs)}")
    prices = (
        price_list(SavedPolicy.read(runs[0].folder, classes), state, today, changes or {}) if state else None
    )
    notes = [f"{folder.relative_to(root)}: {reason}" for folder, reason in left_out]
    for note in notes:
        log.warning(f"Left out {note}")
    out = root / "report"
    out.mkdir(exist_ok=True)
    for suffix in ("csv", "png", "pdf"):  # an earlier report's would pass for this one's
        (out / f"prices.{suffix}").unlink(missing_ok=True)

    sections, stems = [], set()
    for experiment in group(runs):
        stem = re.sub(r"[^\w=-]+", "_", experiment.title).strip("_")[:80] or "experiment"
        while stem.casefold() in stems:
            stem += "_"
        stems.add(stem.casefold())
        rows = [table_row(experiment, setup) for setup in experiment.setups]
        with style.styled():
            sections.append(page.Section(experiment.title, rows, _pictures(experiment, out / stem, classes)))
    if sections:
        write_atomically(
            out / "table.csv", page.table_csv([row for each in sections for row in each.rows]).encode()
        )
    if prices or (len(runs) == 1 and not notes and _held_out(runs[0])):
        html = _owners_page(runs[0], out, sections[0].pictures, prices)
    else:
        html = page.index_html(f"onlineco: {root.resolve().name}", sections, notes)
    write_atomically(out / "index.html", html.encode())
    return out / "index.html"


def _held_out(run: Run) -> dict[str, Any] | None:
    """Unless it is of release 1, which kept too little for the owner's page."""
    return run.summary["held_out"] if (run.summary["held_out"] or {}).get("timeline") else None


def _owners_page(run: Run, out: Path, pictures: list[page.Picture], price_list: PriceList | None) -> str:
    prices = price_list and price_list.rows
    held_out, settings = _held_out(run), run.summary["settings"]
    unit, period = str(settings.get("env.resource") or "unit"), str(settings.get("env.period") or "period")
    period = f"period of {period}" if period[0].isdigit() else period
    outcome = owner.outcome(held_out, unit) if held_out else None
    timeline = listed = None
    with style.styled():
        if held_out and outcome:
            caption = f"The held-out {outcome.arrivals} over time, and how the gain built up."
            timeline = _picture(
                partial(owner.timeline_figure, held_out["timeline"], outcome), out / "timeline", caption
            )
        if prices:
            usual = [row for row in prices if row.get("for") == prices[0].get("for")]
            write_atomically(out / "prices.csv", page.table_csv(usual).encode())
            group = f", with {prices[0]['for']}" if "for" in prices[0] else ""
            caption = f"The least price of one {unit} for one {period}{group}. A gap means that it is full."
            listed = _picture(partial(price_figure, usual), out / "prices", caption)
    return page.owner_html(
        f"A rule for {Path(settings['data.file'] or 'a table').name}",
        outcome,
        price_list,
        warnings=[
            re.sub(r"; (raise|give it) .*", "; train it for longer.", x) for x in run.summary["verdict"]
        ],
        columns=owner.columns_in(settings),
        budget=settings.get("env.budget"),
        unit=unit,
        period=period,
        timeline=timeline,
        prices=listed,
        policy=next((x for x in pictures if x.path.stem.endswith(".policy")), None),
    )


def _picture(draw: Callable[[bool], Figure], stem: Path, caption: str) -> page.Picture:
    """`draw` is told whether the figure is for a phone."""
    draw(True).savefig(narrow := io.BytesIO(), format="png", dpi=_PHONE_DPI)
    return page.Picture(style.save(draw(False), stem), caption, narrow=narrow.getvalue())


def _pictures(experiment: Experiment, stem: Path, classes: Sequence[type[Problem]]) -> list[page.Picture]:
    pictures, plain = [], [setup for setup in experiment.setups if not setup.regularised]
    if plain:
        caption = "Reward, ln κ and avg err in the final phase."
        pictures.append(_picture(partial(three_panels, experiment, plain), stem, caption))
    if len(plain) < len(experiment.setups):
        draw, caption = (
            partial(three_panels, experiment, experiment.setups),
            "With the entropy-regularised modes",
        )
        pictures.append(_picture(draw, Path(f"{stem}.reg"), caption)._replace(folded=bool(plain)))

    candidates = [(setup, run) for setup in experiment.setups for run in setup.runs]
    setup, best = max(candidates, key=lambda pair: pair[1].summary["value"])
    settings = best.summary["settings"]
    names = {
        re.split("[.:]", str(x))[-1] for key, x in settings.items() if re.fullmatch(r"env\..*_target_", key)
    }
    try:
        saved = SavedPolicy.read(best.folder, [kind for kind in classes if kind.__name__ in names])
        # A table's rows are not stored, so neither is its optimal policy.
        panels = panels_of(saved, None if saved.data else ceiling_of(saved.task))
    except UserError as error:
        log.info(f"No picture of the policy: {str(error).removesuffix(', or with problem= in Python')}")
        return pictures
    which = (
        f"The best run's policy: {setup.label}, seed {best.summary['seed']}. " if len(candidates) > 1 else ""
    )
    caption = which + saved.task.picture.picture_caption or "The learned policy."
    return [*pictures, _picture(partial(figure_of, panels), Path(f"{stem}.policy"), caption)]
