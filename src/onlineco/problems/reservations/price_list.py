"""The least that a request for one period must pay, in each coming period."""

from collections.abc import Mapping, Sequence
from typing import Any

from onlineco.kit import UserError

from .inputs import trait_number
from .periods import Requests
from .risk import facts_of

_MOST_PERIODS, _MOST_GROUPS = 730, 6
_FAR_BELOW = 0.25  # of the mean rate


def price_list(ledger: Any, today: float | None, labels: Sequence[Mapping[str, str]]) -> list[dict[str, Any]]:
    """For one unit of each kind, and for each of the commonest groups of traits."""
    problem, books, kinds, traits = ledger.problem, ledger.books, ledger.kinds, ledger.problem.traits or ()
    now = books.latest if today is None else int(problem.calendar.period_at(today))
    if now is None:
        raise UserError("the state does not say when its last request came; give the time with --today")
    groups = list(dict.fromkeys(tuple(own.get(name, "") for name in traits) for own in labels or [{}]))
    stop, found = int(min(max(now + problem.reach, *books.entries, now) + 1, now + _MOST_PERIODS)), []
    for group in groups[:_MOST_GROUPS]:
        numbers, named = (
            list(map(trait_number, group)),
            [f"{x} = {y or '(empty)'}" for x, y in zip(traits, group)],
        )
        for period, kind in ((x, y) for x in range(now, stop) for y in kinds.all):
            request = Requests(now, period, period + 1, 0.0, min(kinds.capacities[kind], 1.0), kind)
            doubt = ledger.risk.of(facts_of(request, traits, numbers))
            price = ledger.least_value(request, doubt) / request.quantity
            is_low = price < _FAR_BELOW * problem.mean_rate and not problem.min_rate
            row = {
                "start": problem.calendar.label(period),
                "kind": kinds.names[kind] if kinds.names else None,
                "booked": books.entries.get(period, ledger.empty).used[kind] / ledger.units.scale,
                "capacity": kinds.capacities[kind],
                "price": price,
                "for": ", ".join(named) or None,
                "warning": _too_low(problem) * is_low,
            }
            found.append({key: x for key, x in row.items() if x is not None})
    return found


def _too_low(problem: Any) -> str:
    rate = f"{problem.mean_rate:,.0f}" if problem.mean_rate >= 100 else f"{problem.mean_rate:.3g}"
    return (
        f"under a quarter of the mean rate of {rate}, since little demand is expected; "
        "env.min_rate sets a floor"
    )
