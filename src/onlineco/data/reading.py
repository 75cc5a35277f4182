"""How a table was read. A policy keeps that of its training table, and holds later inputs to it."""

from typing import Literal

from onlineco.contract.parts import Inputs
from onlineco.core.validation import Checked
from onlineco.data.clock import Clock
from onlineco.data.dates import ORDERS, Order
from onlineco.data.numbers import BadCell

END = "end"  # the input that may take the place of a length
CANCELLED, FEE = LATER = "cancelled", "fee"  # what a log knows only afterwards, and a policy never sees


class Reading(Checked):
    inputs: list[str] = []  # the optional ones that it had
    times: Literal["dates", "numbers"] | None = None
    offsets: bool = False
    zone: str | None = None
    dates: list[Order] = list(ORDERS)  # those that it left possible
    decimal: Literal["point", "comma"] | None = None
    percent: dict[str, bool] = {}  # by input

    def clock(self, inputs: Inputs, zone: str | None) -> Clock:
        return Clock(inputs.goes_by_date, zone or self.zone, self.offsets)

    def check_times(self, are_dates: bool) -> None:
        if self.times == ("numbers" if are_dates else "dates"):
            raise BadCell(f"is a {'date' if are_dates else 'number'}, but training's times were {self.times}")
