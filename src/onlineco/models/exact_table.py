"""The policy that `solve` finds: a table of best actions, in place of features.

A row holds a state's and an arrival's numbers, a step, and the action to take from that step on. The rows
are sorted by their first number, then by their second, and so on. θ is the rows end to end.
"""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from onlineco import ops
from onlineco.compiler.interpreter import leaves
from onlineco.core.rules import DECLINE, Rule, Values, certainty
from onlineco.models.basis import Basis
from onlineco.ops import Lanes


class Sighted(Protocol):
    """Puts 0 in place of what the table leaves out."""

    def state(self, state: Values) -> Values: ...

    def arrival(self, arrival: Values) -> Values: ...


@dataclass(frozen=True)
class ExactTable(Basis):
    rows: int
    width: int  # of a state with its arrival
    options: int
    sight: Sighted

    allows_fast_math = False  # a rounded state would not be found

    @property
    def size(self) -> int:
        return self.rows * (self.width + 2)

    def policy(self, theta: np.ndarray) -> Rule:
        return _LookingUp(theta.reshape(self.rows, -1), self.options, self.sight)


@dataclass(frozen=True, eq=False)
class _LookingUp(Rule):
    table: np.ndarray
    options: int
    sight: Sighted

    def chances(self, t: Lanes, state: Values, arrival: Values) -> Values:
        return certainty(self.choose(t, state, arrival, 0.0), self.options)

    def choose(self, t: Lanes, state: Values, arrival: Values, uniform: Lanes) -> Lanes:
        row, is_found = self._search(t, state, arrival)
        return ops.where(is_found, ops.floor(self._entry(row, self.table.shape[1] - 1)), DECLINE)

    def covers(self, t: Lanes, state: Values, arrival: Values) -> Lanes:
        return self._search(t, state, arrival)[1]

    def likeliest(self) -> Rule:
        return self

    def _search(self, t: Lanes, state: Values, arrival: Values) -> tuple[Lanes, Lanes]:
        """By bisection, the last row that does not lie beyond these numbers, and whether it has them."""
        numbers = [
            x
            for leaf in leaves((self.sight.state(state), self.sight.arrival(arrival)))
            for x in _spread(leaf)
        ]
        strides = 2 ** np.arange(len(self.table).bit_length())[::-1]

        def halve(k: Lanes, row: Lanes) -> Lanes:
            trial = ops.minimum(row + ops.lookup(strides, k), len(self.table) - 1)
            is_within = self._entry(trial, len(numbers)) <= t
            for column, x in reversed(list(enumerate(numbers))):
                entry = self._entry(trial, column)
                is_within = (entry < x) | ((entry == x) & is_within)
            return ops.where(is_within, trial, row)

        row, is_found = ops.fold(halve, 0, len(strides)), True
        for column, x in enumerate(numbers):
            is_found = is_found & (self._entry(row, column) == x)
        return row, is_found

    def _entry(self, row: Lanes, column: int) -> Lanes:
        return ops.lookup(self.table, row, column)


def _spread(leaf: Any) -> list[Lanes]:
    return list(leaf) if isinstance(leaf, ops.Array) else [leaf]
