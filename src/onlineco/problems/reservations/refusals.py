"""How refusals ease a price, by a little.

Where much of a period's demand has come already and was refused, less is left to come, so some logs teach a
lower price then. One block of the price is divided by 1 + `eased`, which grows with the refused demand.
Between two bookings for the period, that divisor grows by a tenth at most.
"""

from typing import Any, NamedTuple

_PER_CAPACITY = 1.5  # for refused demand as large as the pool
_MOST_IN_A_RUN = 0.1


class Refusals(NamedTuple):
    """Of one pool in one period."""

    eased: Any = 0.0
    settled: Any = 0.0  # what that was at the last booking

    @classmethod
    def of_share(cls, share: float) -> "Refusals":
        """After that share of the pool was refused, a little at a time."""
        return cls(_PER_CAPACITY * share, _PER_CAPACITY * share)

    def after(self, share: Any, is_booked: Any, least: Any = min) -> "Refusals":
        """A request for that share of the pool, which is booked (1) or refused (0)."""
        most = self.settled + _MOST_IN_A_RUN * (1 + self.settled)
        eased = least(self.eased + (1 - is_booked) * _PER_CAPACITY * share, most)
        return Refusals(eased, is_booked * eased + (1 - is_booked) * self.settled)
