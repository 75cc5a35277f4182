"""Stretches of a log's periods, with the requests that hold any of them. Training episodes come from these.

A request that reaches beyond a window is cut off there and keeps its rate, so each period meets its true
demand in its true order. Where requests are very long, a window has only every few periods as its places.
"""

import math

import numpy as np

from .periods import Requests

WIDTHS = (14, 28)  # places of a window
HIGHEST_RATE = 20.0  # times the mean; above it, one wild row would sway all prices
EPISODES = 512
_LONGER = 2  # a window is that many times as long where requests start on arrival, and so few overlap
_COVERED = 0.95  # of the volume, by requests that start on arrival and are not cut short


def by_volume(requests: Requests, values: np.ndarray, share: float) -> float:
    """A quantile in which a request counts by how much it holds, but no few of them count for all."""
    weights = requests.volume.clip(max=requests.volume.sum() / 100)
    return float(np.quantile(values, share, weights=weights, method="inverted_cdf"))


class Windows:
    def __init__(self, requests: Requests, mean_rate: float, books_ahead: bool) -> None:
        self.requests, self.books_ahead = requests, books_ahead
        self.rates = np.minimum(requests.rate / mean_rate, HIGHEST_RATE)
        lengths = requests.length
        needed = (
            2 * by_volume(requests, lengths, 0.5) if books_ahead else by_volume(requests, lengths, _COVERED)
        )
        self.width = next((width for width in WIDTHS if width >= needed), WIDTHS[-1])
        self.stride, self.span = math.ceil(needed / self.width), self.width * (1 if books_ahead else _LONGER)

        # Around requests, so that none lies in a gap; evenly in time, so that quiet seasons count.
        random, length, starts = np.random.default_rng(0), self.span * self.stride, np.unique(requests.first)
        origins = random.choice(starts, EPISODES) - random.integers(0, length, EPISODES)
        self.earliest, self.latest = starts[0], max(starts[-1] - length + 1, starts[0])
        self.origins = origins.clip(self.earliest, self.latest)
        self._members: dict[float, np.ndarray] = {}
        self.busiest = max(2, *(len(self.members(origin)) for origin in self.origins))

    def members(self, origin: float) -> np.ndarray:
        """The rows of the window that begins there."""
        if origin not in self._members:
            near = np.flatnonzero(
                (self.requests.stop > origin) & (self.requests.first < origin + self.span * self.stride)
            )
            self._members[origin] = near[np.less(*self.places(near, origin))]
        return self._members[origin]

    def places(self, rows: np.ndarray, origin: np.ndarray | float) -> tuple[np.ndarray, np.ndarray]:
        """Where those requests begin and stop in their window."""
        first, stop = (
            np.ceil((x[rows] - origin) / self.stride).clip(0, self.span).astype(int)
            for x in (self.requests.first, self.requests.stop)
        )
        return first, stop

    def holds(self, first: np.ndarray, stop: np.ndarray) -> np.ndarray:
        """[requests, places]."""
        places = np.arange(self.span)
        return (first[:, None] <= places) & (places < stop[:, None])

    def periods(self, origin: np.ndarray | float) -> np.ndarray:
        """[..., places]: the real one that each place stands for."""
        return np.add.outer(origin, np.arange(self.span) * self.stride)
