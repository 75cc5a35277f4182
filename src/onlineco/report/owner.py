"""A run's held-out replay, for the owner of the log."""

import re
import textwrap
from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, StrMethodFormatter

from onlineco.evaluation.lineup import is_learned
from onlineco.report import style


class Outcome(NamedTuple):
    """The scores are as summary.json has them, with numbers in place of "inf"."""

    episodes: str
    learned: dict[str, Any]
    simple: list[dict[str, Any]]  # the best first
    restrained: dict[str, Any] | None  # the learned rule, without a freedom that the simple ones lack
    like_for_like: dict[str, Any] | None  # the best simple rule's score against that
    hindsight: dict[str, Any] | None
    offered: int
    accepted: int
    full: int | None  # refused for want of room
    notes: list[str]
    per: str  # as in " per run"
    figures: dict[str, dict[str, float]]  # by rule, in the order of the scores above
    assumptions: list[str]
    dates: str  # as in " from 1 May 2024 to 3 June 2024"
    arrivals: str  # what to call them
    unwanted: str  # why one with room was refused


def outcome(held_out: Mapping[str, Any], unit: str) -> Outcome:
    """`unit` is the name for one unit of the capacity."""
    scores = list(map(_in_numbers, held_out["scores"]))
    rivals = sorted((score for score in scores if score["verdict"]), key=lambda score: -score["mean"])
    simple, timeline = [x for x in rivals if not is_learned(x["rule"])], held_out["timeline"]
    figures = held_out.get("figures") or {}
    has_risks = any("cancelled" in own for own in figures.values())

    def heading(stored: str) -> str:
        stored = stored.replace("too cheap", "too cheap or risky") if has_risks else stored
        return stored.replace("rooms short", "room-periods short").replace("room", unit)

    figures = {rule: {heading(key): x for key, x in own.items()} for rule, own in figures.items()}
    return Outcome(
        episodes=held_out["episodes"],
        learned=scores[0],
        simple=simple,
        restrained=next((x for x in rivals if is_learned(x["rule"])), None),
        like_for_like=held_out.get("like_for_like") and _in_numbers(held_out["like_for_like"]),
        hindsight=next((score for score in scores if score["rule"].startswith("hindsight")), None),
        offered=sum(timeline["offered"]),
        accepted=sum(timeline["accepted"]),
        full=sum(timeline["full"]) if timeline.get("full") else None,
        notes=held_out["notes"],
        per=f" per {timeline['unit']}" if timeline["unit"] in ("run", "group") else "",
        figures={x["rule"]: figures[x["rule"]] for x in (scores[0], *rivals) if x["rule"] in figures},
        assumptions=held_out.get("assumptions") or [],
        dates=_dates(timeline),
        arrivals="requests" if figures else "arrivals",
        unwanted="too cheap or risky" if has_risks else "too cheap",
    )


def _in_numbers(score: Mapping[str, Any]) -> dict[str, Any]:
    return {key: float(x) if x in ("inf", "-inf") else x for key, x in score.items()}


def columns_in(settings: Mapping[str, Any]) -> dict[str, str]:
    """The heading of each input that has one of its own."""
    keys = (key for key in settings if re.fullmatch(r"data\.(size|value|score|columns\..+)", key))
    return {key.rpartition(".")[2]: str(settings[key]) for key in keys if settings[key]}


def _dates(timeline: Mapping[str, Any]) -> str:
    if timeline["unit"] != "date":
        return ""
    ends = timeline["edges"][0], timeline.get("last", timeline["edges"][-1])
    first, last = (datetime(1970, 1, 1) + timedelta(seconds=x + 1e-3) for x in ends)
    return f" from {first.day} {first:%B %Y} to {last.day} {last:%B %Y}"


def timeline_figure(timeline: Mapping[str, Any], words: Outcome, is_narrow: bool) -> Figure:
    edges, unit = np.array(timeline["edges"]), timeline["unit"]
    figure = Figure((style.NARROW if is_narrow else 10, 6.5))
    counts, gains = figure.subplots(2, sharex=True)
    if unit == "date":
        edges = edges.astype(np.int64).astype("datetime64[s]")
        style.with_dates(gains, is_narrow)
    else:
        gains.xaxis.set_major_locator(MaxNLocator(integer=True))
    bars = {"x": edges[:-1], "width": np.diff(edges) * 0.9, "align": "edge"}
    below = np.array(timeline["accepted"])
    counts.bar(**bars, height=below, color=style.BLUE, label="accepted")
    if full := timeline.get("full"):
        counts.bar(**bars, height=full, bottom=below, color=style.GREY, label="refused as full")
        below = below + full
    rest = f"refused as {words.unwanted}" if full else "turned away"
    counts.bar(**bars, height=timeline["offered"] - below, bottom=below, color=style.ORANGE, label=rest)
    counts.yaxis.set_major_locator(MaxNLocator(6, integer=True))
    counts.set(ylabel=words.arrivals, axisbelow=True)

    (_, learned), *others = timeline["earned"].items()
    others = [pair for pair in others if not is_learned(pair[0])]
    others.sort(key=lambda pair: -sum(pair[1]))  # the best simple rule gets the solid line
    for (name, own), colour, dashes in zip(others, (style.GREEN, style.PURPLE, style.GREY), ("-", "--", ":")):
        gains.plot(
            edges,
            np.append(0, np.subtract(learned, own).cumsum()),
            dashes,
            color=colour,
            label=textwrap.fill(f"over {name}", 26 if is_narrow else 32),
        )
    gains.axhline(0, color="black", lw=0.8)
    gains.set(ylabel="the learned rule's gain so far", xlabel="" if unit == "date" else unit)
    gains.yaxis.set_major_formatter(StrMethodFormatter("{x:,.10g}"))
    for axes in (counts, gains) if others else (counts,):
        axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=1 if is_narrow else 3)
    return figure
