"""Gives each distinct state a number, in the order in which they are found."""

import numpy as np

from onlineco.exact.limits import Limits

_MIXER = np.uint64(0x9E3779B97F4A7C15)


class Numbering:
    """States are told apart by a 64-bit hash. Among a million, two share one with a chance of 3e-8."""

    def __init__(self, width: int, limits: Limits) -> None:
        self.width, self.limits, self.count = width, limits, 0
        self._hashes, self._numbers = np.zeros(0, dtype=np.uint64), np.zeros(0, dtype=np.int32)
        self._states = np.zeros((width, 1))

    @property
    def states(self) -> np.ndarray:
        """[width, count]."""
        return self._states[:, : self.count]

    def number(self, states: np.ndarray) -> np.ndarray:
        hashes, inverse = np.unique(_hashed(states), return_inverse=True)
        places = np.searchsorted(self._hashes, hashes)
        is_new = places == np.searchsorted(self._hashes, hashes, side="right")
        numbers = np.empty(len(hashes), dtype=np.int32)
        numbers[~is_new] = self._numbers[places[~is_new]]
        if is_new.any():
            example = np.empty(len(hashes), dtype=np.intp)
            example[inverse] = np.arange(len(inverse))
            numbers[is_new] = self.append(states[:, example[is_new]])
            self._hashes = np.insert(self._hashes, places[is_new], hashes[is_new])
            self._numbers = np.insert(self._numbers, places[is_new], numbers[is_new])
        return numbers[inverse]

    def append(self, states: np.ndarray) -> np.ndarray:
        """For states that are known to be new. `number` will not find them."""
        start, stop = self.count, self.count + states.shape[1]
        self.limits.hold(stop, self.width)
        if stop > self._states.shape[1]:
            self._states = np.hstack([self.states, np.empty((self.width, stop))])
        self._states[:, start:stop], self.count = states, stop
        return np.arange(start, stop)


def _hashed(states: np.ndarray) -> np.ndarray:
    hashes = np.zeros(states.shape[1], dtype=np.uint64)
    for numbers in states:
        hashes ^= (numbers + 0.0).view(np.uint64)  # the sum turns −0 into 0
        for _ in range(2):
            hashes ^= hashes >> np.uint64(32)
            hashes *= _MIXER
    return hashes
