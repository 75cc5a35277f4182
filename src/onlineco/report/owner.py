"""A run's held-out replay, for the owner of the log."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from matplotlib import dates
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, StrMethodFormatter

from onlineco.report import style


class Outcome(NamedTuple):
    """The scores are as summary.json has them, with numbers in place of "inf"."""

    episodes: str
    learned: dict[str, Any]
    simple: list[dict[str, Any]]  # the best first
    hindsight: dict[str, Any] | None
    offered: int
    accepted: int
    full: int | None  # refused for want of room
    notes: list[str]
    per: str  # as in " per run"
    figures: dict[str, dict[str, float]]  # by rule, in the order of the scores above
    assumptions: list[str]


def outcome(held_out: Mapping[str, Any]) -> Outcome:
    scores: list[dict[str, Any]] = [
        {key: float(x) if x in ("inf", "-inf") else x for key, x in score.items()}
        for score in held_out["scores"]
    ]
    simple = sorted((score for score in scores if score["verdict"]), key=lambda score: -score["mean"])
    timeline, figures = held_out["timeline"], held_out.get("figures") or {}
    return Outcome(
        episodes=held_out["episodes"],
        learned=scores[0],
        simple=simple,
        hindsight=next((score for score in scores if score["rule"].startswith("hindsight")), None),
        offered=sum(timeline["offered"]),
        accepted=sum(timeline["accepted"]),
        full=sum(timeline["full"]) if timeline.get("full") else None,
        notes=held_out["notes"],
        per=f" per {timeline['unit']}" if timeline["unit"] in ("run", "group") else "",
        figures={x["rule"]: figures[x["rule"]] for x in (scores[0], *simple) if x["rule"] in figures},
        assumptions=held_out.get("assumptions") or [],
    )


def timeline_figure(timeline: Mapping[str, Any]) -> Figure:
    edges, unit = np.array(timeline["edges"]), timeline["unit"]
    figure = Figure((10, 6))
    counts, gains = figure.subplots(2, sharex=True)
    if unit == "date":
        edges = edges.astype(np.int64).astype("datetime64[s]")
        gains.xaxis.set_major_formatter(dates.ConciseDateFormatter(gains.xaxis.get_major_locator()))
    else:
        gains.xaxis.set_major_locator(MaxNLocator(integer=True))
    bars = {"x": edges[:-1], "width": np.diff(edges) * 0.9, "align": "edge"}
    below = np.array(timeline["accepted"])
    counts.bar(**bars, height=below, color=style.BLUE, label="accepted")
    if full := timeline.get("full"):
        counts.bar(**bars, height=full, bottom=below, color=style.GREY, label="refused as full")
        below = below + full
    rest = "refused as too cheap" if full else "turned away"
    counts.bar(**bars, height=timeline["offered"] - below, bottom=below, color=style.ORANGE, label=rest)
    counts.set(ylabel="arrivals", axisbelow=True)

    (_, learned), *others = timeline["earned"].items()
    others.sort(key=lambda pair: -sum(pair[1]))  # the best simple rule gets the solid line
    for (name, own), colour, dashes in zip(others, (style.GREEN, style.PURPLE, style.GREY), ("-", "--", ":")):
        gains.plot(
            edges,
            np.append(0, np.subtract(learned, own).cumsum()),
            dashes,
            color=colour,
            label=f"over {name}",
        )
    gains.axhline(0, color="black", lw=0.8)
    gains.set(ylabel="the learned rule's gain so far", xlabel="" if unit == "date" else unit)
    gains.yaxis.set_major_formatter(StrMethodFormatter("{x:,.10g}"))
    for axes in (counts, gains) if others else (counts,):
        axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=3)
    return figure
