"""A problem without episodes: its policy runs for as long as arrivals come."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from onlineco.contract.problem import TableProblem
from onlineco.contract.results import PolicyView


class Ledger(Protocol):
    """What a policy at work keeps track of. `values` are an arrival's inputs, with NaN for an absent one."""

    state: dict[str, Any]  # plain JSON

    def decide(self, values: tuple[float, ...], uniform: float | None) -> Any:
        """Draws its action if there is a `uniform`. If it refuses the arrival, nothing changes."""

    def price(self, values: tuple[float, ...]) -> float:
        """The least value at which the arrival would be accepted now."""


@dataclass(frozen=True, kw_only=True)
class EndlessProblem(TableProblem):
    """It trains on episodes that it cuts from its `rows`, and is scored on one long replay.

    Rows are in the order of their arrival, and times in `time_unit`.
    """

    dated: bool | None = None  # whether the table's times were dates

    def first_fault(self, rows: np.ndarray) -> tuple[int, str] | None:
        """A row that cannot be used, and why."""
        return None

    def moments(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """When each row arrives, and when it falls due. Held-out rows and blocks go by the latter."""
        raise NotImplementedError

    def shortest_block(self, rows: np.ndarray) -> float:
        """A stretch of time so long that what happens in one says little about the next."""
        raise NotImplementedError

    def ledger(self, learned: PolicyView) -> Ledger:
        """An empty one."""
        raise NotImplementedError

    def simple_decisions(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        """Whether each textbook rule accepts each row."""
        raise NotImplementedError

    def worth(self, rows: np.ndarray) -> np.ndarray:
        """What accepting each row earns."""
        raise NotImplementedError
