"""The capacity rule. Training, a policy at work and the textbook rules all go by it."""

import math
from collections.abc import Sequence
from typing import Any

from onlineco.kit import amount_scale, in_units


def fits(fullest: Any, wanted: Any, room: Any) -> Any:
    """Whether a request fits, given the most that is in use in any of its periods. All are in `Units`.

    For overbooking, the first two count only the guests who are expected to come.
    """
    return fullest + wanted <= room


class Units:
    """Amounts as whole numbers, so that they add up as exact decimals do. `rooms` has each kind's."""

    def __init__(self, capacities: Sequence[float], are_whole: bool = False) -> None:
        self.scale = 1.0 if are_whole else amount_scale(math.fsum(capacities))
        self.rooms = [float(in_units(capacity, self.scale, "down")) for capacity in capacities]

    def of(self, quantity: Any) -> Any:
        return in_units(quantity, self.scale, "up")
