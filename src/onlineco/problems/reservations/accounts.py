"""What a rule's decisions on a log come to: each row's earnings, and the figures that an owner goes by."""

from typing import Any, NamedTuple

import numpy as np

from .replays import Replay


class Account(NamedTuple):
    earned: np.ndarray  # by each row
    was_full: np.ndarray  # whether each was refused for want of room
    figures: dict[str, float]  # for the owner's page, by their headings
    notes: list[str]


def account(replay: Replay, given: np.ndarray) -> Account:
    """Occupancy and rates are over the periods from the first start to the last."""
    problem, requests, is_cancelled = replay.problem, replay.requests, replay.outcomes.is_cancelled
    worth = replay.outcomes.pays
    is_taken, stays = given >= 0, (given >= 0) & ~is_cancelled
    was_full = replay.found_full(given) & ~is_taken
    costs, turned_away, (most, period) = _turned_away(replay, given, stays)
    end = requests.first.max() + 1
    held = (requests.stop.clip(max=end) - requests.first) * requests.quantity * stays
    sold, revenue = held.sum(), held @ requests.rate
    available = problem.kinds.total * (end - requests.first.min())
    figures = {
        "occupancy, %": 100 * max(sold - turned_away, 0.0) / available,
        "average rate": revenue / sold if sold else 0.0,
        "revenue per room": revenue / available,
        "accepted": is_taken.sum(),
        "refused as full": was_full.sum(),
        "refused as too cheap": (~is_taken & ~was_full).sum(),
    }
    if problem.upgrades:
        figures["upgraded"] = (is_taken & (given != requests.kind)).sum()
    if is_cancelled.any():
        figures["cancelled"] = (is_taken & is_cancelled).sum()
    if worth[is_cancelled].any():
        figures["fees"] = worth @ (is_taken & is_cancelled)
    if problem.may_overbook:
        figures |= {"rooms short": turned_away, "cost of turning away": costs.sum()}
    return Account(
        is_taken * worth - costs,
        was_full,
        {name: x.item() if isinstance(x, np.generic) else x for name, x in figures.items()},
        [f"The worst overbooking was on {problem.calendar.label(period)}, by {most:g}."] if most else [],
    )


def _turned_away(replay: Replay, given: np.ndarray, stays: np.ndarray) -> tuple[np.ndarray, float, Any]:
    """Each row's share of what the guests above a kind's capacity cost, and their units times periods.

    Also the most units at once, with their period.
    """
    log, scale, costs, excess = (
        replay.log,
        replay.units.scale,
        np.zeros(len(given)),
        np.zeros(len(replay.log.events)),
    )
    lengths = np.diff(log.events, append=log.events[-1])

    def in_each_period(amounts: np.ndarray) -> np.ndarray:
        changes = np.zeros(len(log.events), amounts.dtype)
        np.add.at(changes, log.first, amounts)
        np.subtract.at(changes, log.stop, amounts)
        return changes.cumsum()

    for kind, room in enumerate(log.rooms if replay.problem.may_overbook else ()):
        units = np.where(stays & (given == kind), log.units, 0.0)
        guests = in_each_period(units.astype(np.int64))  # whole numbers, so that the sums are exact
        short, present = np.maximum(guests - room, 0) * lengths / scale, np.maximum(guests, 1)
        mean_rates = in_each_period(units * replay.requests.rate) / present
        so_far = np.append(0, (short * replay.problem.cost_of_turning_away(mean_rates) / present).cumsum())
        costs += units * (so_far[log.stop] - so_far[log.first])
        excess += np.maximum(guests - room, 0) / scale
    return costs, float(excess @ lengths), (excess.max(), int(log.events[excess.argmax()]))
