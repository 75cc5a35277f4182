"""A revenue target: sell the seats of a flight so that the revenue most likely reaches a given sum.

The file describes the revenue alone. `fit(..., target=...)` turns it into the chance of reaching the target.
"""

from dataclasses import dataclass, replace

import numpy as np

import onlineco

FARES = [200, 150, 120, 80, 0]  # the last stands for a period without a request
# The chances of the fares in each thirtieth of the season.
DEMAND = np.repeat(
    [
        [0.08, 0.08, 0.14, 0.14, 0.56],
        [0.06, 0.06, 0.14, 0.14, 0.60],
        [0.10, 0.10, 0.10, 0.10, 0.60],
        [0.14, 0.14, 0.16, 0.16, 0.40],
        [0.15, 0.15, 0.00, 0.00, 0.70],
    ],
    [5, 7, 7, 7, 4],
    axis=0,
)


@dataclass(frozen=True, kw_only=True)
class Flight(onlineco.Problem):
    seats: int = 100

    inputs = ("fare",)

    def start(self, draw):
        return self.seats

    def arrive(self, t, seats, draw):
        return FARES[draw.categorical(DEMAND[t * len(DEMAND) // self.n])]

    def observe(self, t, seats, fare):
        return {"fare": fare, "seats": seats}

    def eligible(self, t, seats, fare):
        return fare > 0 and seats > 0

    def step(self, seats, fare, accept, t):
        if accept and self.eligible(t, seats, fare):
            return seats - 1, fare, seats == 1
        return seats, 0, False

    def resized(self, n, **changes):
        return replace(self, n=n, seats=max(1, round(self.seats * n / self.n)))

    def baselines(self):
        return {"first come": lambda t, seats, fare: True}


if __name__ == "__main__":
    print(onlineco.evaluate(onlineco.fit(Flight(n=300), target=15_000)))
