"""How a table was read. A policy keeps that of its training table, and holds later inputs to it."""

from collections.abc import Iterable, Iterator
from difflib import get_close_matches
from typing import Literal

from onlineco.contract.parts import Inputs
from onlineco.core.validation import Checked
from onlineco.data.clock import Clock
from onlineco.data.dates import DAY, ORDERS, Order
from onlineco.data.numbers import BadCell

_MOST_WARNINGS = 20
LENGTH, END = "length", "end"  # of a reservation, which has the one or the other
CANCELLED, FEE = LATER = "cancelled", "fee"  # what a log knows only afterwards, and a policy never sees


class Reading(Checked):
    inputs: list[str] = []  # the optional ones that it had
    times: Literal["dates", "numbers"] | None = None
    offsets: bool = False
    zone: str | None = None
    dates: list[Order] = list(ORDERS)  # those that it left possible
    decimal: Literal["point", "comma"] | None = None
    percent: dict[str, bool] = {}  # by input
    labels: dict[str, list[str]] = {}  # by input, unless it had very many
    usual: list[dict[str, str]] = []  # the commonest labels of a whole row

    def clock(self, inputs: Inputs, zone: str | None) -> Clock:
        by_date = inputs.calendar.has_whole_days if inputs.calendar else inputs.time_unit % DAY == 0
        return Clock(by_date, zone or self.zone, self.offsets)

    def check_times(self, are_dates: bool) -> None:
        if self.times == ("numbers" if are_dates else "dates"):
            raise BadCell(f"is a {'date' if are_dates else 'number'}, but training's times were {self.times}")


class Novelty:
    """Notices labels that the training table did not have."""

    def __init__(self, trained: Reading) -> None:
        self.trained, self.warnings_left = trained.labels, _MOST_WARNINGS
        self.known = {name: {x.casefold() for x in own} for name, own in trained.labels.items()}

    def warnings(self, labels: Iterable[tuple[str, str]]) -> Iterator[str]:
        """Once for each, of pairs of an input and its label."""
        for name, label in labels:
            if name in self.known and label.casefold() not in self.known[name] and self.warnings_left:
                self.known[name].add(label.casefold())
                self.warnings_left -= 1
                hint = "".join(
                    f" Did you mean {x!r}?" for x in get_close_matches(label, self.trained[name], 1)
                )
                yield f"Warning: {name} is {label[:60]!r}, which training never saw.{hint}"
