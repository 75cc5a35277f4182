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
    notes: list[str]


def outcome(held_out: Mapping[str, Any]) -> Outcome:
    scores: list[dict[str, Any]] = [
        {key: float(x) if x in ("inf", "-inf") else x for key, x in score.items()}
        for score in held_out["scores"]
    ]
    return Outcome(
        held_out["episodes"],
        scores[0],
        sorted((score for score in scores if score["verdict"]), key=lambda score: -score["mean"]),
        next((score for score in scores if score["rule"].startswith("hindsight")), None),
        sum(held_out["timeline"]["offered"]),
        sum(held_out["timeline"]["accepted"]),
        held_out["notes"],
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
    refused = np.subtract(timeline["offered"], timeline["accepted"])
    counts.bar(**bars, height=timeline["accepted"], color=style.BLUE, label="accepted")
    counts.bar(**bars, height=refused, bottom=timeline["accepted"], color=style.ORANGE, label="turned away")
    counts.set(ylabel="arrivals", axisbelow=True)

    (_, learned), *others = timeline["earned"].items()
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
