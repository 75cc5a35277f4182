"""Training episodes: a few periods of the log, and a resample of the requests that hold any of them.

A request that reaches beyond the window is cut off there and keeps its rate, so each period meets its
true demand in its true order. Where requests are long, the window's periods lie a `stride` apart.
"""

import math

import numpy as np

from .periods import Requests

WIDTH = 14  # periods in a window
MEMORY = 200  # requests, of the going rate
HIGHEST_RATE = 20.0  # times the mean; above it, one wild row would sway all prices
EPISODES = 512
_LONG, _LONG_PERIODS = 0.75, 6  # this quantile of the lengths covers at most so many of a window's periods
_SPREAD = 0.0  # of the logarithm of an episode's demand


def stride_of(requests: Requests) -> int:
    return math.ceil(np.quantile(requests.stop - requests.first, _LONG) / _LONG_PERIODS)


class Windows:
    def __init__(self, requests: Requests, mean_rate: float) -> None:
        from scipy import signal

        rates = np.minimum(requests.value / requests.volume / mean_rate, HIGHEST_RATE)
        after = signal.lfilter([1 / MEMORY], [1, 1 / MEMORY - 1], rates, zi=[1 - 1 / MEMORY])[0]
        self.requests, self.rates, self.going = requests, rates, np.append(1, after[:-1])
        self.stride, self.random = stride_of(requests), np.random.default_rng(0)
        # Around requests, so that no window lies in a gap; evenly in time, so that quiet seasons count.
        span, last = WIDTH * self.stride, requests.first.max()
        origins = self.random.choice(np.unique(requests.first), EPISODES) - self.random.integers(
            0, span, EPISODES
        )
        self.origins = origins.clip(requests.first.min(), max(last - span + 1, requests.first.min()))
        self.members = [self._members(origin) for origin in self.origins]
        self.busiest = max(2, *map(len, self.members))

    def tape(self, n: int, share: float) -> np.ndarray:
        """[n · episodes, the fields of a `Request`], for this share of the demand. Quantity 0 is padding."""
        tape, requests, random = np.zeros((n, EPISODES, 6)), self.requests, np.random.default_rng(1)
        for episode, (origin, members) in enumerate(zip(self.origins, self.members)):
            count = min(n, random.poisson(len(members) * share * math.exp(_SPREAD * random.normal())))
            rows = np.sort(random.choice(members, count))
            first, stop = (self._place(x[rows], origin) for x in (requests.first, requests.stop))
            lead = (origin - requests.booked[rows]) / self.stride
            fields = lead, first, stop, requests.quantity[rows], self.rates[rows], self.going[rows]
            tape[:count, episode] = np.stack(fields, axis=1)
        return tape.reshape(-1, 6)

    def _members(self, origin: float) -> np.ndarray:
        first, stop = self.requests.first, self.requests.stop
        near = np.flatnonzero((stop > origin) & (first < origin + WIDTH * self.stride))
        return near[self._place(first[near], origin) < self._place(stop[near], origin)]

    def _place(self, periods: np.ndarray, origin: float) -> np.ndarray:
        """Among the window's periods, the first that is no earlier."""
        return np.ceil((periods - origin) / self.stride).clip(0, WIDTH)
