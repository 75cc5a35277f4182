"""Reservations' features, which are prices for a period, and their picture."""

import math

import numpy as np

from onlineco import kit

from .prices import PeriodPrices, price

_SHARE_TERMS = 5
_DEMANDS = {"all accepted so far": 1, "two in three accepted": 1.5, "half accepted": 2}


class Features(kit.Features):
    def basis(self, kind: str, degree: int | None) -> kit.Basis:
        if kind != "tailored":
            raise kit.UserError(
                "features.kind must be tailored for Reservations, whose periods share their prices"
            )
        problem = self.problem
        return PeriodPrices(
            choices=kit.choices_of(problem),
            market=problem.market._replace(capacity=problem.room),
            usual=problem.usual_quantity,
            reach=problem.reach / (1 if problem.rows is None else problem.windows.stride),
            share_terms=max(degree or _SHARE_TERMS, 2),
        )

    def learned(self, hidden: int | None) -> kit.Basis:
        return self.basis("learned", hidden)


class Picture(kit.Picture):
    picture_caption = (
        "A request is accepted if it fits, and if its value exceeds the sum of its periods' prices. "
        "These hold while the rates offered are at their usual level, and rise and fall with those rates. "
        "Each line is for another demand, told by how many of a period's requests have been accepted."
    )

    def policy_picture(self, learned: kit.PolicyView, optimal: kit.PolicyView | None) -> list[kit.Panel]:
        """A period's price when rates are as in training, for less demand and for more."""
        problem, shares = self.problem, np.linspace(0, 1, 101)
        beta, table = learned.basis.unfolded(learned.theta)
        label = f"price of one unit for {problem.calendar.in_words(1)}"
        panels: list[kit.Panel] = []
        for lead in sorted({round(x * problem.reach) for x in (0.02, 0.15, 0.5)}, reverse=True):
            lines = {}
            for name, times in _DEMANDS.items():
                asked = shares * times * problem.capacity
                seen = problem.market.signals(asked, asked, 1.0)
                in_logits = price(table, math.sqrt(lead / problem.reach), shares, seen)
                lines[name] = np.maximum(in_logits * problem.mean_rate / (beta or np.nan), 0)
            title = f"{problem.calendar.in_words(lead)} ahead"
            panels.append(kit.Curves(title, "already booked", label, shares * problem.capacity, lines))
        return panels
