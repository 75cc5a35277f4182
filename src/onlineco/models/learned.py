"""A score that learns its own features: c + w·x + v·act(Wx + b), over the variables x of an option.

θ is a matrix with a row for each variable and one for the constant 1, and a column for each hidden unit
and one for the linear part. v follows it. The weights are those of the variables as the problem gives
them, so a policy needs no scales of its own; `tangent` scales them anew for each update.
"""

from __future__ import annotations

import contextvars
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from onlineco import ops
from onlineco.adapter.signatures import by_option
from onlineco.compiler.engine import Engine
from onlineco.core.devices import Array
from onlineco.core.options import Choices, OfOption
from onlineco.core.rules import Rule, Values
from onlineco.models.basis import Advice, Linearised, check_size
from onlineco.models.batch import Batch
from onlineco.models.logits import LogitBasis, names_of, parts_of
from onlineco.models.tangent import Tangent
from onlineco.models.unit_features import UnitFeatures, activation
from onlineco.ops import Lanes
from onlineco.ops.arrays import OneHot, tracer

HIDDEN_UNITS = 16
CLOCK_NAMES = ("share of the steps left", "1 / sqrt(steps left)")
_UNROLLED = 4  # variables; more go through a loop, so that the code does not grow with them


@dataclass(frozen=True, eq=False)
class LearnedBasis(LogitBasis):
    """`lengths` has an entry for each thing that `observe` gives: an array's length, or 0 for a number.

    Without a `horizon` there is no clock.
    """

    observe: Callable[..., Any]
    choices: Choices
    variable_names: Sequence[str]
    lengths: tuple[int, ...]
    horizon: int | None
    hidden: int = HIDDEN_UNITS
    names_options: bool = False  # whether the score also sees which option it is for

    advice = Advice(tuning="learned", has_diagnostics=False, cost_grows_with="options", check_deployed=True)
    most_flagged = 12  # options

    def __post_init__(self) -> None:
        check_size(self.size)

    @property
    def variable_count(self) -> int:
        return len(self._all_names)

    @property
    def size(self) -> int:
        return (self.variable_count + 1) * (self.hidden + 1) + self.hidden

    @property
    def names(self) -> list[str]:
        units = [f"unit {k + 1}" for k in range(self.hidden)]
        return [
            f"{name}, into {to}" for name in (*self._all_names, "1") for to in (*units, "the score")
        ] + units

    def variables_by_option(self, t: Lanes, state: Values, arrival: Values) -> OfOption:
        """Arrays stay arrays."""
        observed = by_option(self.observe, self.choices.rows)(t, state, arrival)
        clock = (
            ()
            if self.horizon is None
            else ((self.horizon - t) / self.horizon, 1 / ops.sqrt(self.horizon - t))
        )
        return lambda option: (*parts_of(observed(option)), *self.identity(option).values(), *clock)

    def fold(self, theta: Any) -> Any:
        """v becomes a last row."""
        padded = theta[ops.like(self._padding, theta)]
        return padded.reshape(self.variable_count + 2, self.hidden + 1)

    def rule(self, table: Any) -> Rule:
        if self.options == 1:
            return super().rule(table)
        return self._softmax(lambda *at: self.logits(table, *at), is_costly=True)

    def logits(self, table: Any, t: Lanes, state: Values, arrival: Values) -> OfOption:
        """What does not depend on the option is added up just once."""
        variables = self.variables_by_option(t, state, arrival)
        shared = variables(0) if self.options == 1 else tracer.get().unaffected(variables)
        if isinstance(table, np.ndarray):  # so that a stored policy plays as it did in training
            table = table.astype(np.float32)
        constants = _row(table, self.variable_count)
        common = self._added(table, constants, shared)

        def logit(option: Lanes) -> Lanes:
            own = [x if known is None else None for x, known in zip(variables(option), shared)]
            *inputs, score = self._added(table, common, own)
            for unit_input, weight in zip(inputs, _row(table, self.variable_count + 1)):
                score = score + weight * activation(unit_input)[0]
            return score

        return logit

    def linearised(self, theta: Array, batch: Batch, iteration: int, engine: Engine) -> Linearised:
        if engine not in self._features:
            self._features[engine] = UnitFeatures(engine, self.variable_count, self.hidden)
        return Tangent(theta, self._features[engine], batch, iteration)

    def adopt(self, theta: np.ndarray) -> np.ndarray:
        """Where observed arrays had other lengths, their weights are spread over the new entries."""
        rows, spare = divmod(len(theta) - self.hidden, self.hidden + 1)
        entries = sum(self.lengths)
        former_entries = entries + rows - (self.variable_count + 1)
        if len(theta) == self.size or spare or not entries or former_entries <= 0:
            return theta
        if any(length * former_entries % entries for length in self.lengths):  # they grew unevenly
            return theta
        weights, found = theta[: -self.hidden].reshape(rows, -1), []
        for length in self.lengths:
            former = length * former_entries // entries or 1
            found.append(_spread_over(weights[:former], length or 1))
            weights = weights[former:]
        return np.append(np.vstack([*found, weights]), theta[-self.hidden :])

    @cached_property
    def _all_names(self) -> list[str]:
        identity = names_of(self._first_identity) if self._first_identity else ()
        return [*self.variable_names, *identity, *(() if self.horizon is None else CLOCK_NAMES)]

    def identity(self, option: Lanes) -> dict[str, Lanes]:
        """A few options may be mere names. Many are likelier to be in some order."""
        if self.choices.listing:
            return self.choices.listing.identity(option)
        if not self.names_options:
            return {}
        flagged = range(1, self.options - 1) if self.options <= self.most_flagged else ()
        return {"option": option} | {f"option is {k}": option == k for k in flagged}

    @cached_property
    def _first_identity(self) -> dict[str, Any]:
        return contextvars.Context().run(self.identity, 0)  # outside any trace

    @cached_property
    def _features(self) -> dict[Engine, UnitFeatures]:
        return {}

    @cached_property
    def _padding(self) -> np.ndarray:
        return np.append(np.arange(self.size), 0)

    def _added(self, table: Any, sums: Values, parts: Sequence[Any]) -> Values:
        """`sums` of the units and the score, plus each part times its rows. A part of None is left out."""
        numbers, rows, row = [], [], 0
        own = (len(x) if isinstance(x, ops.Array) else 0 for x in self._first_identity.values())
        for part, length in zip(parts, itertools.chain(self.lengths, own, itertools.repeat(0))):
            if isinstance(part, OneHot):
                sums = _plus(sums, ops.single(tracer.get().cast(part.value)), _row(table, row + part.place))
            elif part is not None and length:
                sums = _added_in_loop(table, sums, part, np.arange(row, row + length))
            elif part is not None:
                numbers.append(ops.single(part))
                rows.append(row)
            row += length or 1
        if len(numbers) > _UNROLLED:
            return _added_in_loop(table, sums, ops.array(numbers), np.array(rows))
        for number, row in zip(numbers, rows):
            sums = _plus(sums, number, _row(table, row))
        return sums


def _row(table: Any, row: Lanes) -> Values:
    place = tracer.get().cast(row)
    return tuple(ops.single(ops.lookup(table, place, column)) for column in range(table.shape[1]))


def _plus(sums: Values, x: Lanes, weights: Values) -> Values:
    return tuple(total + weight * x for total, weight in zip(sums, weights))


def _added_in_loop(table: Any, sums: Values, entries: ops.Array, rows: np.ndarray) -> Values:
    def add(k: Lanes, so_far: Values) -> Values:
        return _plus(so_far, ops.single(entries.inside(k)), _row(table, ops.lookup(rows, k)))

    return ops.fold(add, sums, len(entries))


def _spread_over(weights: np.ndarray, count: int) -> np.ndarray:
    """`count` rows with the same sum. Each takes its share of the rows that lie where it does."""
    running = np.vstack([0 * weights[:1], weights.cumsum(axis=0)])
    edges, places = np.linspace(0, len(weights), count + 1), np.arange(len(weights) + 1)
    return np.diff([np.interp(edges, places, column) for column in running.T]).T
