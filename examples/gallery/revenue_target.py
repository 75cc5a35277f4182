"""A revenue target: sell the seats of a flight so that the revenue most likely reaches a given sum.

The file describes the revenue alone. `fit(..., target=...)` turns it into the chance of reaching the target.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

import onlineco
from onlineco import ops

FARES = np.array([200, 150, 120, 80, 0])  # the last stands for a period without a request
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


class Cabin(NamedTuple):
    seats: ops.Lanes


class Request(NamedTuple):
    fare: ops.Lanes


@dataclass(frozen=True, kw_only=True)
class Flight(onlineco.Problem):
    seats: int = 100

    inputs = Request._fields

    def start(self, draw):
        return Cabin(self.seats)

    def arrive(self, t, cabin, draw):
        return Request(ops.lookup(FARES, draw.categorical(DEMAND, t * len(DEMAND) // self.n)))

    def observe(self, t, cabin, request):
        return {"fare": request.fare, "seats": cabin.seats}

    def eligible(self, t, cabin, request):
        return (request.fare > 0) & (cabin.seats > 0)

    def step(self, cabin, request, accept, t):
        is_sold = accept & self.eligible(t, cabin, request)
        return Cabin(cabin.seats - is_sold), is_sold * request.fare, cabin.seats - is_sold == 0

    def resized(self, n, **changes):
        return replace(self, n=n, seats=max(1, round(self.seats * n / self.n)))

    def baselines(self):
        return {"first come": lambda t, cabin, request: True}


if __name__ == "__main__":
    print(onlineco.evaluate(onlineco.fit(Flight(n=300), target=15_000)))
