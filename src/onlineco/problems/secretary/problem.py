"""The Secretary Problem (App. A.1, D.1): accept one candidate, and win if it is the best of all."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from onlineco import ops
from onlineco.contract.problem import Draw, Optimum, TableProblem
from onlineco.core.errors import SettingError, check_integer, check_numbers
from onlineco.core.rng import MAX_SEED, Key, Purpose, numpy_stream
from onlineco.core.rules import Observer, Rule, Tabulated, Values
from onlineco.models.bases import TabulatedBasis, check_size, time_powers
from onlineco.ops import Lanes
from onlineco.problems.secretary.series import RecordSeries, threshold_logits

_MAX_REPLAY_ENTRIES = 2**22


@dataclass(frozen=True, kw_only=True)
class Secretary(TableProblem):
    """Candidate i is a record (the best so far) with chance P_i, independently.

    P_i is `record_probs`, or App. D's random series for `instance_seed`, or else the classical 1/i.
    With `rows`, episodes replay windows of n scores instead. A record is then strictly above all
    before it in its window, and any score that equals the window's maximum wins.

    An arrival is (is a record, is the best). The policy sees the first.
    """

    record_probs: Sequence[float] | None = None
    instance_seed: int | None = None

    inputs = ("score",)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.instance_seed is not None:
            check_integer("instance_seed", self.instance_seed, 0, MAX_SEED)
        if self.record_probs is not None:
            check_numbers("record_probs", self.record_probs, 0, 1)
            if len(self.record_probs) != self.n:
                raise SettingError(f"record_probs has {len(self.record_probs)} entries, but n is {self.n}")
            if self.record_probs[0] != 1:
                raise SettingError("record_probs must start with 1: the first candidate is always a record")
            if self.instance_seed is not None:
                raise SettingError("instance_seed has no effect beside record_probs; set one of them to null")

    def start(self, draw: Draw) -> Values:
        if self.rows is None:
            return ()
        return (1.0 * (ops.floor(draw() * (len(self._replayed) // self.n)) * self.n),)  # the window's start

    def arrive(self, t: Lanes, state: Values, draw: Draw) -> Values:
        if self.rows is None:
            # One number decides both. Whether a record stays the best matters only if it is accepted,
            # and then the episode ends, so the later records need not be drawn.
            u = draw()
            return u < ops.lookup(self._chances, t, 0), u < ops.lookup(self._chances, t, 1)
        place = ops.floor(state[0]) + t
        return ops.lookup(self._replayed, place, 0) > 0, ops.lookup(self._replayed, place, 1) > 0

    def observe(self, t: Lanes, state: Values, arrival: Values) -> Values:
        return (arrival[0],)

    def step(self, state: Values, arrival: Values, accept: Lanes) -> tuple[Values, Lanes, Lanes]:
        return state, 1.0 * (accept & arrival[1]), accept

    def eligible(self, t: Lanes, state: Values, arrival: Values) -> Lanes:
        return arrival[0]

    def basis(self, kind: str, degree: int | None) -> TabulatedBasis:
        if kind == "one_hot":
            check_size(2 * self.n)
            cells = np.eye(2 * self.n).reshape(2, self.n, -1).transpose(1, 0, 2)
            return TabulatedBasis(self.observe, np.ascontiguousarray(cells), None)
        if kind == "tailored":
            degree = degree or 4
            powers = np.polynomial.legendre.legvander(2 * np.arange(1, self.n + 1) / self.n - 1, degree - 1)
            return TabulatedBasis(self.observe, np.stack([0 * powers, powers], axis=1), degree, only_yes=True)
        degree = degree or 10
        check_size(2 * degree)
        powers = time_powers(self.n, degree)
        cells = np.stack([np.hstack([powers, x * powers]) for x in (0, 1)], axis=1)
        return TabulatedBasis(self.observe, cells, degree)

    def threshold(self, skip: int) -> Tabulated:
        return Tabulated.of(self.observe, threshold_logits(self.n, skip))

    def baselines(self) -> dict[str, Rule | Observer]:
        if self.rows is None:
            return {"optimal threshold": self.threshold(self._series.optimal_skip())}
        textbook = Secretary(n=self.n)._series.optimal_skip()
        fitted = self._best_skip_on_rows()
        return {
            f"textbook: skip {textbook}": self.threshold(textbook),
            f"fitted threshold: skip {fitted}": self.threshold(fitted),
        }

    def optimum(self) -> Optimum | None:
        if self.rows is not None:
            return None
        value = self._series.value(self._series.optimal_logits())
        return Optimum(value, 0.0, "exact", lambda: self.threshold(self._series.optimal_skip()))

    def record_series(self) -> RecordSeries | None:
        return self._series if self.rows is None else None

    def resized(self, n: int, **changes: Any) -> Self:
        if changes or (self.record_probs is None and self.instance_seed is None):
            return replace(self, n=n, **{"record_probs": None, "instance_seed": None, **changes})
        # A step of the new problem is a record if any of the steps that it stands for is.
        starts = np.arange(n) * self.n // n
        probs = 1 - np.multiply.reduceat(1 - self._series.probs, starts)
        return replace(self, n=n, record_probs=probs.tolist(), instance_seed=None)

    def perceive(self, memory: Any, values: tuple[float, ...]) -> tuple[Any, Values]:
        best = -math.inf if memory is None else memory
        return max(best, values[0]), (np.bool_(values[0] > best), np.False_)

    def with_rows(self, rows: np.ndarray) -> Self:
        return replace(self, rows=rows, record_probs=None, instance_seed=None)

    def replay(self, windows: np.ndarray) -> Values:
        scores = windows[..., 0]
        leading = np.maximum.accumulate(scores, axis=1)
        before = np.hstack([np.full((len(scores), 1), -np.inf), leading[:, :-1]])
        return scores > before, scores == leading[:, -1:]

    def hindsight(self, window: np.ndarray) -> float:
        return 1.0

    @cached_property
    def _series(self) -> RecordSeries:
        if self.record_probs is not None:
            return RecordSeries(self.record_probs)
        i = np.arange(1.0, self.n + 1)
        if self.instance_seed is None:
            return RecordSeries(1 / i)
        uniform = numpy_stream(Key(self.instance_seed, Purpose.INSTANCE), self.n)()
        return RecordSeries(i ** -(2 * uniform + 0.25))

    @cached_property
    def _chances(self) -> np.ndarray:
        return np.stack([self._series.probs, self._series.probs * self._series.last], axis=1)

    @cached_property
    def _replayed(self) -> np.ndarray:
        """[windows · n, 2]: a window's arrivals at every offset, or at evenly spaced ones if too many."""
        assert self.rows is not None
        windows = sliding_window_view(self.rows[:, 0], self.n)
        stride = math.ceil(windows.size / _MAX_REPLAY_ENTRIES)
        return np.stack(self.replay(windows[::stride, :, None]), axis=-1).reshape(-1, 2).astype(np.float32)

    def _best_skip_on_rows(self) -> int:
        record, best = (self._replayed[:, column].reshape(-1, self.n) > 0 for column in (0, 1))
        wins, rates = np.zeros(len(record), dtype=bool), np.empty(self.n)
        for t in reversed(range(self.n)):
            wins = np.where(record[:, t], best[:, t], wins)
            rates[t] = wins.mean()
        return int(rates.argmax())
