"""The prices for the coming periods, from a policy and the state that it keeps."""

import math
from collections import Counter
from collections.abc import Mapping
from datetime import datetime
from decimal import ROUND_CEILING, Context
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from onlineco.core.errors import UserError, section
from onlineco.learning.settings import assign
from onlineco.policies import descriptions, records
from onlineco.policies.saved import SavedPolicy
from onlineco.report import style
from onlineco.serving.desk import Desk
from onlineco.serving.state_file import StateFile

Rows = list[dict[str, Any]]  # with a start, booked, capacity and price; perhaps kind, for and warning

_NEXT_TO_NOTHING = 1e-4
_TIME = len("2000-01-01T00:00:00")
_COLOURS = (style.BLUE, style.VERMILION, style.GREEN, style.PURPLE, style.ORANGE, style.SKY)
_DASHES = ("-", "--", ":", "-.", (0, (6, 2)))  # kinds often share a price, and one line would hide another


class PriceList(NamedTuple):
    rows: Rows  # a price is None if no value would do
    zone: str  # of the times, if they have one
    changed_fields: dict[str, Any]


def price_list(saved: SavedPolicy, state: Path, today: str | None, changes: Mapping[str, Any]) -> PriceList:
    """Under the settings of the last `decide`, and then the `changes`. It only reads the state."""
    if not saved.task.is_endless:
        raise UserError(f"--state lists the prices of a calendar, which {saved.task.name} does not keep")
    if not state.is_file():
        raise UserError(f"--state: there is no file {state}")
    fields = descriptions.describe(saved.problem) | records.read_json(records.STATE, state).get("env", {})
    with section("env"):
        problem = descriptions.build(assign(fields, changes), descriptions.among([type(saved.problem)]))
    desk = Desk(saved, saved.aim.task(problem), None, saved.data or {})
    StateFile(state, desk).look()
    ledger: Any = desk.ledger
    clock, when = desk.inputs.clock, None if today is None else _time(desk, today)
    rows, zone = ledger.price_list(when, desk.inputs.reading.usual), ""
    for row in rows:
        row["price"] = _rounded_up(row["price"])
        if "T" in row["start"]:
            start = clock.local(datetime.fromisoformat(row["start"]))
            row["start"], zone = start.isoformat(), str(start.tzinfo or "")
    return PriceList(rows, zone, desk.changed_fields)


def tables_of(rows: Rows) -> dict[str, dict[str, dict[str, dict[str, Any]]]]:
    """The rows by whom they are for, by start, and by kind. A time that clocks repeat keeps its offset."""
    found: dict[str, Any] = {}
    counts = Counter(start[:_TIME] for start in {row["start"] for row in rows})
    for row in rows:
        time, offset = row["start"][:_TIME], row["start"][_TIME:]
        shown = time.replace("T", " ").removesuffix(":00") + f" {offset}" * (counts[time] > 1)
        found.setdefault(row.get("for", ""), {}).setdefault(shown, {})[row.get("kind", "")] = row
    return found


def price_figure(rows: Rows, is_narrow: bool) -> Figure:
    figure = Figure((style.NARROW if is_narrow else 10, 5.5))
    prices, shares = figure.subplots(2, sharex=True, height_ratios=(3, 2))
    is_dated = "-" in rows[0]["start"][1:]
    for index, kind in enumerate(dict.fromkeys(row.get("kind") for row in rows)):
        own = [row for row in rows if row.get("kind") == kind]
        starts = np.array(
            [row["start"][:_TIME] for row in own], dtype="datetime64[s]" if is_dated else np.int64
        )
        found = np.array([row["price"] for row in own], dtype=float)
        look = {"color": _COLOURS[index % len(_COLOURS)], "ls": _DASHES[index % len(_DASHES)]}
        prices.plot(starts, found, drawstyle="steps-post", marker=".", ms=2, label=kind, **look)
        shares.plot(starts, [row["booked"] / row["capacity"] for row in own], drawstyle="steps-post", **look)
    prices.set(ylabel="least price for one period", ylim=(0, None))
    shares.set(ylabel="booked", ylim=(0, max(shares.get_ylim()[1], 1.02)))
    shares.yaxis.set_major_formatter(PercentFormatter(1))
    if is_dated:
        style.with_dates(shares, is_narrow)
    if "kind" in rows[0]:
        prices.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2 if is_narrow else 6)
    return figure


def _time(desk: Desk, text: str) -> float:
    try:
        value: Any = text if desk.inputs.reading.times == "dates" else float(text)
    except ValueError:
        value = text
    return desk.inputs.time("--today", value)


def _rounded_up(price: float) -> float | None:
    """So that offering it is enough."""
    if price == math.inf:
        return None
    if price < _NEXT_TO_NOTHING:  # an offer of 0 would only tie
        return _NEXT_TO_NOTHING
    digits = len(str(int(price))) + 2 if price >= 1 else 3
    return float(Context(digits, ROUND_CEILING).create_decimal(repr(price)))
