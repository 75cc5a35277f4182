"""What a replay of a log takes for granted, in an owner's words."""

from typing import Any

import numpy as np


def assumptions(problem: Any, rows: np.ndarray) -> list[str]:
    period, unit = problem.calendar.in_words(1), problem.resource or "unit"
    found = [
        _on_capacity(problem),
        "The log holds all the demand. If it has only the bookings that you accepted, demand is understated.",
        "Each request is taken at its own price or refused. Nobody comes back with another.",
        "The replay begins with an empty calendar.",
        _on_cancellations(problem, rows),
        _on_overbooking(problem, unit, period),
        f"Rates and revenues are for one {unit} and {period}. They count only bookings that took place, "
        "between the first start and the last.",
        f"The flat floor accepts whatever pays that much for one {unit} and {period}. It was the best floor "
        "on the training rows.",
        "EMSR is what revenue managers use. It accepts a request that pays more than its place earned from "
        "later requests, in comparable past periods.",
    ]
    if problem.min_rate:
        found.append(f"No rule accepts less than {problem.min_rate:g} for one {unit} and {period}.")
    return found


def _on_capacity(problem: Any) -> str:
    kinds = problem.kinds
    if not kinds.names:
        unit = problem.resource or "unit"
        return f"The capacity is {kinds.total:g} throughout, and any {unit} suits any request."
    sizes = ", ".join(f"{size:g} of {name}" for name, size in zip(kinds.names, kinds.capacities))
    upgrades = "; ".join(
        f"{name} to {' or '.join(kinds.names[kind] for kind in own[1:])}"
        for name, own in zip(kinds.names, kinds.choices)
        if own[1:]
    )
    return f"The capacity is {sizes}. " + (
        f"These upgrades are free: {upgrades}." if upgrades else "Nobody is upgraded."
    )


def _on_cancellations(problem: Any, rows: np.ndarray) -> str:
    outcomes = problem.outcomes(rows)
    if not outcomes.is_cancelled.any():
        return "No booking is cancelled, and everybody comes."
    pays = "their fee" if outcomes.pays[outcomes.is_cancelled].any() else "nothing"
    seen = ", ".join(["how far ahead it is", "its length", *(problem.traits or ())])
    foresight = f"judges a request's risk by {seen}" if problem.risk else "expects no cancellations"
    return (
        f"{outcomes.is_cancelled.mean():.0%} of these requests are cancelled or do not come. They give their "
        f"places back at that time, and pay {pays}. The learned rule {foresight}."
    )


def _on_overbooking(problem: Any, unit: str, period: str) -> str:
    if not problem.may_overbook:
        return "No rule ever books more than the capacity."
    costs = [f"{problem.turn_away_cost:g}"] if problem.turn_away_cost is not None else []
    if problem.turn_away_rates is not None:
        costs.append(f"{problem.turn_away_rates:g} times that period's mean rate")
    return (
        f"The learned rule may overbook. Each {unit} that it is short of for {period} costs "
        f"{' plus '.join(costs)}, and the customer still pays. The other rules and hindsight never overbook."
    )
