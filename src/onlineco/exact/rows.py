"""Sparse matrices that are built a few rows at a time, while their columns are still being found."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from onlineco.exact.numbering import Numbering
from onlineco.exact.outcomes import Chunk


class Growing:
    """Rows for all that a numbering holds. Unless they depend on t, each is worked out just once."""

    def __init__(self, rows: Callable[[int, np.ndarray], Iterator[Any]], reads_time: bool) -> None:
        self.rows, self.reads_time, self.done = rows, reads_time, 0
        self.blocks: list[list[Any]] = []  # for each step, or else one list for all

    def extend(self, t: int, numbering: Numbering) -> None:
        if self.reads_time or not self.blocks:
            self.blocks.append([])
            self.done = 0
        start, self.done = self.done, numbering.count
        if start < self.done:
            self.blocks[-1].extend(self.rows(t, numbering.states[:, start:]))

    def joined(self, join: Callable[[list[Any]], Any], steps: int) -> list[Any]:
        """For each step."""
        return [join(blocks) for blocks in self.blocks] * (steps // len(self.blocks))


def matrix(chunk: Chunk, columns: np.ndarray, width: int) -> Any:
    """Outcomes that lead to the same place are added up."""
    from scipy import sparse  # here, since most problems are refused before they need it

    rows = chunk.cases.astype(np.int32)
    return sparse.csr_array((chunk.chances, (rows, columns)), shape=(chunk.length, width))


def stacked(blocks: Sequence[Any], width: int) -> Any:
    from scipy import sparse

    for block in blocks:
        block.resize(block.shape[0], width)
    return sparse.vstack(blocks, format="csr")
