"""The capacity rule. Training, a policy at work and the textbook rules all go by it."""

from typing import Any

from onlineco.kit import amount_scale, in_units


def fits(fullest: Any, wanted: Any, room: Any) -> Any:
    """Whether a request fits, given the most that is in use in any of its periods. All are in `Units`."""
    return fullest + wanted <= room


class Units:
    """Amounts as whole numbers, so that they add up as exact decimals do."""

    def __init__(self, capacity: float, are_whole: bool = False) -> None:
        self.are_whole, self.scale = are_whole, 1.0 if are_whole else amount_scale(capacity)
        self.room = float(in_units(capacity, self.scale, "down"))

    def of(self, quantity: Any) -> Any:
        return quantity if self.are_whole else in_units(quantity, self.scale, "up")
