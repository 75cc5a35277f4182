"""Training episodes: a stretch of the log's periods, and a resample of the requests that hold any of them.

A request that reaches beyond the stretch is cut off there and keeps its rate, so each period meets its
true demand in its true order. Where requests are booked ahead, all the periods are in the books from the
start. Where they start on arrival, the books move along a longer stretch. Where requests are very long,
each period in the books stands for a `stride` of real ones.
"""

import itertools
import math

import numpy as np

from .periods import Requests
from .prices import Request

WIDTHS = (14, 28)  # periods in the books
MEMORY = 200  # requests, of the going rate
HIGHEST_RATE = 20.0  # times the mean; above it, one wild row would sway all prices
EPISODES = 512
_MOVES = 2  # times the books' width
_COVERED = 0.95  # of the volume, by requests that start on arrival and are not cut short


def by_volume(requests: Requests, values: np.ndarray, share: float) -> float:
    """A quantile in which a request counts by how much it holds, but no few of them count for all."""
    weights = requests.volume.clip(max=requests.volume.sum() / 100)
    return float(np.quantile(values, share, weights=weights, method="inverted_cdf"))


class Windows:
    def __init__(self, requests: Requests, mean_rate: float, books_ahead: bool) -> None:
        self.requests, self.books_ahead = requests, books_ahead
        self.rates = np.minimum(requests.value / requests.volume / mean_rate, HIGHEST_RATE)
        going = itertools.accumulate(self.rates[:-1].tolist(), followed, initial=1.0)
        self.going = np.fromiter(going, np.float64)
        lengths = requests.stop - requests.first
        needed = (
            2 * by_volume(requests, lengths, 0.5) if books_ahead else by_volume(requests, lengths, _COVERED)
        )
        self.width = next((width for width in WIDTHS if width >= needed), WIDTHS[-1])
        self.stride, self.span = math.ceil(needed / self.width), self.width * (1 if books_ahead else _MOVES)

        # Around requests, so that none lies in a gap; evenly in time, so that quiet seasons count.
        random, length, starts = np.random.default_rng(0), self.span * self.stride, np.unique(requests.first)
        origins = random.choice(starts, EPISODES) - random.integers(0, length, EPISODES)
        self.origins = origins.clip(starts[0], max(starts[-1] - length + 1, starts[0]))
        members = {origin: self._members(origin) for origin in set(self.origins)}
        self.members = [members[origin] for origin in self.origins]
        self.busiest = max(2, *map(len, self.members))

    def tape(self, n: int, share: float) -> np.ndarray:
        """[n · episodes, the fields of a `Request`], for this share of the demand. Quantity 0 is padding."""
        tape, random = np.zeros((n, EPISODES, len(Request._fields))), np.random.default_rng(1)
        for episode, (origin, members) in enumerate(zip(self.origins, self.members)):
            rows = np.sort(random.choice(members, min(n, random.poisson(len(members) * share))))
            first, stop = self._places(rows, origin)
            now = 0 * first if self.books_ahead else np.maximum.accumulate(first)
            fields = Request(
                (origin - self.requests.booked[rows]) / self.stride if self.books_ahead else 0 * now,
                first if self.books_ahead else 0 * now,
                (stop - now).clip(1, self.width),
                self.requests.quantity[rows],
                self.rates[rows],
                self.going[rows],
                now % self.width,
                np.diff(now, append=now[-1:]),
            )
            tape[: len(rows), episode] = np.stack(fields, axis=1)
        return tape.reshape(n * EPISODES, -1)

    def _members(self, origin: float) -> np.ndarray:
        first, stop = self.requests.first, self.requests.stop
        has_begun = stop > origin if self.books_ahead else first >= origin
        near = np.flatnonzero(has_begun & (first < origin + self.span * self.stride))
        return near[np.less(*self._places(near, origin))]

    def _places(self, rows: np.ndarray, origin: float) -> tuple[np.ndarray, np.ndarray]:
        """Where those requests begin and stop, among the stretch's periods."""
        first, stop = ((x[rows] - origin) / self.stride for x in (self.requests.first, self.requests.stop))
        if self.books_ahead:
            return np.ceil(first).clip(0, self.span), np.ceil(stop).clip(0, self.span)
        return np.floor(first), np.maximum(np.round(stop), np.floor(first) + 1).clip(max=self.span)


def followed(going: float, rate: float) -> float:
    return going + (rate - going) / MEMORY
