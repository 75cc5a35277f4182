"""What depends on the way of pricing. `polynomial` has release 2's."""

from typing import Any

from .capacity import Units
from .market import Market
from .prices import Pricing
from .rising import Rising
from .scenes import Scenes


class Scheme:
    """Prices that rise with the bookings, over a forecast of the demand."""

    has_forecast = True  # of demand and of cancellations

    def __init__(self, problem: Any) -> None:
        self.problem = problem

    def pricing(self, units: Units) -> Pricing:
        return Rising(self.problem.kinds, units.rooms, self.problem.books_ahead, self.problem.may_overbook)

    def scenes(self) -> Any:
        return Scenes(self.problem)

    def market(self) -> Market:
        return Market(self.problem)
