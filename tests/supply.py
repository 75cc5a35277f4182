"""Problems with amounts, whose best policies are known."""

from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from onlineco import Amount, Problem


@dataclass(frozen=True, kw_only=True)
class Regulator(Problem):
    """x' = x + u + noise, at a cost of x² + u²."""

    long_run = True
    options = Amount(-6, 6)

    def start(self, draw):
        return 0.0

    def step(self, x, arrival, u, draw):
        return x + u + draw.outcome("shock", draw.normal()), -(x * x + u * u), False


@dataclass(frozen=True, kw_only=True)
class Kiosks(Problem):
    """Each day, each kiosk hears a forecast, and sells that give or take 2. What is left is lost."""

    count: int = 3
    is_whole: bool = False

    @property
    def inputs(self):
        return tuple(f"forecast {k}" for k in range(self.count))

    @property
    def options(self):
        return Amount(0, 20, size=self.count, whole=self.is_whole)

    def arrive(self, t, state, draw):
        return [draw.uniform(4, 14) for _ in range(self.count)]

    def observe(self, t, state, forecasts):
        return [{"forecast": x} for x in forecasts]

    def step(self, state, forecasts, sent, draw):
        sold = sum(min(own, x + draw.uniform(-2, 2)) for own, x in zip(sent, forecasts))
        return state, {"reward": 4 * sold - sent.sum(), "sent": sent.sum()}, False

    def best(self, more=1.0):
        """The mean reward of sending the forecast and `more`. The critical ratio of 3/4 makes 1 the best."""
        return self.n * self.count * (4 * (9 + more - (more + 2) ** 2 / 8) - 9 - more)


@dataclass(frozen=True, kw_only=True)
class Courier(Problem):
    """The right vehicle depends on the distance, and the right speed on both. At best nothing is lost."""

    inputs = ("distance",)
    options = {  # noqa: RUF012
        "speed": Amount(0, 10),
        "vehicle": ("bike", "van"),
        "stops": Amount([0, 5], 9, size=2, whole=True),
    }

    def start(self, draw):
        return 0.0

    def arrive(self, t, driven, draw):
        return draw.uniform(0, 2)

    def eligible(self, t, driven, distance, option):
        return option.vehicle == "van" or distance < 1.5

    def step(self, driven, distance, option):
        return driven + option.speed, self._reward(distance, option), False

    def _reward(self, distance, option):
        right = distance + (6 if option.vehicle == "van" else 2)
        wrong_vehicle = (option.vehicle == "van") != (distance > 1)
        return -(
            (option.speed - right) ** 2 + 2 * wrong_vehicle + np.abs(option.stops - np.array([3, 7])).sum()
        )


@dataclass(frozen=True, kw_only=True)
class SlowCourier(Courier):
    def step(self, driven, distance, option):
        return driven + option.speed, float(Fraction(float(self._reward(distance, option)))), False


@dataclass(frozen=True, kw_only=True)
class SlowKiosks(Kiosks):
    def arrive(self, t, state, draw):
        return [float(Fraction(draw.uniform(4, 14))) for _ in range(self.count)]


@dataclass(frozen=True, kw_only=True)
class Tanks(Problem):
    """It is best to fill each up to 12, for then a demand from 0 to 16 is met three times in four."""

    count: int = 2
    long_run = True

    @property
    def options(self):
        return {"fill": Amount(0, 20, size=self.count)}

    def start(self, draw):
        return np.zeros(self.count)

    def observe(self, t, levels, arrival):
        return {"fill": {"level": levels}}

    def step(self, levels, arrival, option, draw):
        left = levels + option.fill - (draw.uniform(0, 16) + 8 * np.arange(self.count)) % 16
        return left, -sum(np.maximum(left, -3 * left)), False
