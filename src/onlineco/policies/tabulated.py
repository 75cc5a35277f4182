"""Features for one yes/no observation, where a whole policy is a small table of chances."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from onlineco import ops
from onlineco.compiler.engine import Engine
from onlineco.core.devices import Array, cast, library_of
from onlineco.core.rules import LOGIT_LIMIT, Observer, Rule, Values
from onlineco.ops import Lanes
from onlineco.policies.basis import Basis, Batch

_DECLINING, _ACCEPTING, _ENTROPY = 0, 2, 4  # the columns for no; those for yes follow each


@dataclass(frozen=True)
class Tabulated(Rule):
    """A rule over one yes/no observation. See `tabulate` for the columns of `table`."""

    observe: Observer
    table: Any
    logits: np.ndarray | None = None  # unclipped, for the exact analysis of a fixed policy

    @classmethod
    def of(cls, observe: Observer, logits: np.ndarray) -> Tabulated:
        return cls(observe, tabulate(logits), logits)

    def _read(self, t: Lanes, state: Values, arrival: Values, *columns: int) -> Values:
        (seen,) = self.observe(t, state, arrival)
        entry = functools.partial(ops.lookup, self.table, t)
        return tuple(ops.where(seen, entry(column + 1), entry(column)) for column in columns)

    def chances(self, t: Lanes, state: Values, arrival: Values) -> Values:
        return self._read(t, state, arrival, _DECLINING, _ACCEPTING)

    def entropy(self, t: Lanes, state: Values, arrival: Values) -> Lanes:
        (entropy,) = self._read(t, state, arrival, _ENTROPY)
        return entropy


def tabulate(logits: Any) -> Any:
    """Logits [n, 2] → [n, 6]: the chance to decline, the chance to accept and the entropy, for no and yes."""
    logits = logits.clip(-LOGIT_LIMIT, LOGIT_LIMIT)
    odds = ops.exp(logits)
    decline = 1 / (1 + odds)
    accept = odds * decline
    columns = (decline, accept, -ops.log(decline) - accept * logits)
    return library_of(logits).concat(columns, axis=1)


@dataclass(frozen=True, eq=False)
class TabulatedBasis(Basis):
    """For one yes/no observation x: φ(t, x) is `cells[t, x]`, and x = no can be barred from accepting.

    `degree` says which functions of time the features span for each x: polynomials with that many
    terms or, if None, all of them.
    """

    observe: Observer
    cells: np.ndarray
    degree: int | None
    only_yes: bool = False
    feature_names: Sequence[str] = ()

    @property
    def size(self) -> int:
        return self.cells.shape[2]

    @property
    def variable_count(self) -> int:
        return 1

    @property
    def names(self) -> list[str]:
        return list(self.feature_names) or super().names

    @cached_property
    def flat(self) -> np.ndarray:
        return self.cells.reshape(-1, self.size)

    def variables(self, t: Lanes, state: Values, arrival: Values) -> tuple[Values, ...]:
        return (self.observe(t, state, arrival),)

    def features(self, t: Any, variables: Any) -> Any:
        return ops.like(self.cells, variables)[t, ops.floor(variables[0])]

    def project(self, x: np.ndarray, variables: np.ndarray) -> np.ndarray:
        no, yes = (self.cells @ x).T[..., None]
        return np.where(variables[:, 0] > 0, yes, no)

    def logits(self, theta: Any) -> Any:
        """[..., size] → [..., n, 2]."""
        logits = (theta @ ops.like(self.flat, theta).T).reshape(*theta.shape[:-1], -1, 2)
        if self.only_yes:
            logits[..., 0] = -math.inf
        return logits

    def fold(self, theta: Any) -> Any:
        return tabulate(self.logits(theta))

    def rule(self, table: Any) -> Rule:
        return Tabulated(self.observe, table)

    def policy(self, theta: np.ndarray) -> Rule:
        return Tabulated.of(self.observe, self.logits(theta))

    def adopt(self, theta: np.ndarray) -> np.ndarray:
        if self.degree is not None:
            return theta
        source, n = theta.reshape(2, -1), len(self.cells)
        return source[:, (np.arange(1, n + 1) * source.shape[1] - 1) // n].ravel()

    def statistics(self, batch: Batch, engine: Engine) -> tuple[Array, Array]:
        xp, seen = library_of(batch.slope), batch.variables[0, 0]
        weights = xp.stack([batch.curvature[0, 0], batch.slope[0]], axis=1)
        sums = cast(weights, "float64") @ cast(xp.stack([1 - seen, seen], axis=2), "float64")
        weight, pull = sums.swapaxes(0, 1).reshape(2, -1) / math.prod(seen.shape)
        phi = ops.like(self.cells, weight)[batch.steps].reshape(-1, self.size)
        return phi.T @ (weight[:, None] * phi), pull @ phi
