"""A period's guide rate: its mean rate so far, eased by the demand that was refused.

Where much of a period's demand has come already, less is left to come, and a lower price may then pay.
The guide rate follows that aim up at once. It follows it down only on a refusal, and by less than a tenth
between two bookings.
"""

from typing import Any, NamedTuple

_EASING = 2.5  # for refused demand as large as the pool
_FASTEST_FALL = 12.0  # likewise, so that a request that hardly counts can hardly lower it
_LEAST_KEPT = 0.91


class GuideRate(NamedTuple):
    """Of one pool in one period."""

    refused: Any = 0.0  # demand, as a share of the pool
    rate: Any = 0.0
    least: Any = 0.0  # to which it may fall before the next booking

    def after(self, mean: Any, share: Any, is_booked: Any, most: Any = max) -> "GuideRate":
        """A request for that share of the pool, booked (1) or refused (0), which makes that the mean."""
        refused, is_refused = self.refused + (1 - is_booked) * share, 1 - is_booked
        lowest = most(self.least, self.rate * (1 - _FASTEST_FALL * is_refused * share))
        rate = most(mean / (1 + _EASING * refused), lowest)
        return GuideRate(refused, rate, most(is_refused * self.least, _LEAST_KEPT * rate))
