"""Reservations' features, which are prices for a period, and their picture."""

from typing import Any

import numpy as np

from onlineco import kit

from .forecast import GuideRate, Tally
from .ledger import Ledger
from .periods import Requests
from .prices import PeriodPrices

_DEMANDS = {"all accepted so far": 1, "two in three accepted": 1.5, "half accepted": 2}
_POINTS = 51


def basis(problem: Any, kind: str, degree: int | None) -> kit.Basis | None:
    if kind != "tailored":
        raise kit.UserError(
            "features.kind must be tailored for Reservations, whose periods share their prices"
        )
    play = problem.play
    terms = max(degree or play.pricing.usual_terms, 2)
    return PeriodPrices(choices=kit.choices_of(problem), play=play, pricing=play.pricing, terms=terms)


class Picture(kit.Picture):
    picture_caption = (
        "A request is accepted if it fits, and if its value exceeds the sum of its periods' prices. "
        "These hold while the rates offered are at their usual level, and rise and fall with those rates. "
        "Each line is for another demand, told by how many of a period's requests have been accepted."
    )

    def policy_picture(self, learned: kit.PolicyView, optimal: kit.PolicyView | None) -> list[kit.Panel]:
        """The price of the first kind, while all kinds fill alike."""
        problem, kinds = self.problem, self.problem.kinds
        ledger = Ledger(problem, learned)
        shares = np.linspace(0, max(1 - problem.usual_quantity / kinds.capacities[0], 0.5), _POINTS)
        unit = kinds.names[0] if kinds.names else problem.resource or "unit"
        label = f"price of one {unit} for {problem.calendar.in_words(1)}"
        panels: list[kit.Panel] = []
        for lead in sorted({round(x * problem.reach) for x in (0.02, 0.15, 0.5)}, reverse=True):
            lines = {
                name: np.array([_price(ledger, lead, share, times) for share in shares.tolist()])
                for name, times in _DEMANDS.items()
            }
            title = f"{problem.calendar.in_words(lead)} ahead"
            panels.append(kit.Curves(title, "already booked", label, shares * kinds.total, lines))
        return panels


def _price(ledger: Ledger, lead: int, share: float, times: float) -> float:
    """Of one unit, with that share booked, and that many times as much asked for at the usual rate."""
    problem, doubt, entry = ledger.problem, ledger.risk.usual, ledger.books.open(lead)
    entry.used = [share * room for room in ledger.units.rooms]
    entry.doubtful = [doubt.chance * x for x in entry.used]
    entry.asked = entry.offered = share * times * ledger.kinds.total
    entry.tallies = [
        Tally().after(share * times * size, 1.0, problem.forecasting.prior)
        for size in ledger.kinds.pool_sizes
    ]
    entry.guides = [GuideRate().after(x.level, share * (times - 1), False) for x in entry.tallies]
    quantity = min(problem.usual_quantity, ledger.kinds.capacities[0] / 2) * (1 - 1e-9)
    found = ledger.least_value(Requests(0, lead, lead + 1, 0.0, quantity, 0), doubt) / quantity
    return found if found < np.inf else np.nan
