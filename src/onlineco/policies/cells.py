"""Numbers the states by some of their variables, so that a table can hold a weight for each and an option."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from onlineco import ops
from onlineco.ops import Lanes
from onlineco.ops.arrays import tracer


class Cells(NamedTuple):
    """A variable's range is cut into bins, and a cell's number is the sum of each bin times its stride."""

    places: tuple[int, ...]  # among the observed variables, which the clock's two follow
    axes: np.ndarray  # for each place: where its first bin starts, a bin's width, its last bin and its stride
    total: int  # of the cells
    shape: tuple[int, int]  # how many variables the problem observes, and how many options it has
    may_change: bool = False  # whether a kernel reads `axes` anew at each call

    @classmethod
    def read(cls, stored: dict[str, Any]) -> "Cells":
        axes = np.array(stored["axes"], float).reshape(len(stored["places"]), 4)
        return cls(tuple(map(int, stored["places"])), axes, int(stored["total"]), tuple(stored["shape"]))

    def as_json(self) -> dict[str, Any]:
        places, shape = list(self.places), list(self.shape)
        return {"places": places, "axes": self.axes.tolist(), "total": self.total, "shape": shape}

    @property
    def entries(self) -> int:
        """Of the table."""
        return self.total * self.shape[1]

    @property
    def flags(self) -> list[int]:
        """The places of the observed variables that have two values at the most."""
        return [x for x, last in zip(self.places, self.axes[:, 2]) if last <= 1 and x < self.shape[0]]

    def entry(self, variables: Sequence[Lanes], option: Lanes) -> Lanes:
        """In a trace."""
        recorder, cell = tracer.get(), 0
        for k, place in enumerate(self.places):
            lowest, width, last, stride = self.axes[k].tolist()
            if not (stride or self.may_change):
                continue
            if self.may_change:
                table, row = recorder.dial(self.axes), recorder.cast(k)
                lowest, width, last, stride = (ops.lookup(table, row, column) for column in range(4))
            position = (ops.single(recorder.cast(variables[place])) - lowest) * (1 / width)
            cell = cell + stride * recorder.apply("floor", ops.minimum(ops.maximum(position, 0.0), last))
        return ops.single(recorder.cast(ops.minimum(cell, self.total - 1) * self.shape[1] + option))

    def of(self, variables: np.ndarray) -> np.ndarray:
        """[..., variables] → [...]."""
        lowest, width, last, stride = self.axes.T.astype(np.float32)
        bins = np.floor(((variables[..., self.places] - lowest) / width).clip(0, last))
        return np.minimum(bins @ stride, self.total - 1).astype(np.int64)
