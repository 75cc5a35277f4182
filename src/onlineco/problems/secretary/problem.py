"""The Secretary Problem (App. A.1, D.1): accept one candidate, and win if it is the best of all."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from onlineco import kit, ops
from onlineco.kit import Draw, SettingError, Values
from onlineco.ops import Lanes

from . import parts

if TYPE_CHECKING:
    from .series import RecordSeries

_MAX_REPLAY_ENTRIES = 2**22


class Candidate(NamedTuple):
    record: Lanes
    best: Lanes


@dataclass(frozen=True, kw_only=True)
class Secretary(kit.TableProblem):
    """Candidate i is a record (the best so far) with chance P_i, independently.

    P_i is `record_probs`, or App. D's random series for `instance_seed`, or else the classical 1/i.
    With `rows`, episodes replay windows of n scores instead. A record is then strictly above all
    before it in its window, and any score that equals the window's maximum wins.

    The policy sees whether a candidate is a record, but not whether it is the best.
    """

    record_probs: Sequence[float] | None = None
    instance_seed: int | None = None

    inputs = ("score",)
    resized, basis = parts.resized, parts.basis

    Inputs = parts.Inputs
    Holdings = parts.Holdings
    Table = parts.Table
    Answers = parts.Answers
    Picture = parts.Picture

    fast_math = True

    def start(self, draw: Draw) -> Values:
        if self.rows is None:
            return ()
        window = ops.floor(draw() * (len(self._windows) // self.n))
        return (1.0 * (window * self.n),)

    def arrive(self, t: Lanes, state: Values, draw: Draw) -> Values:
        if self.rows is None:
            # One number decides both. Whether a record stays the best matters only if it is accepted,
            # and then the episode ends, so the later records need not be drawn.
            uniform = draw()
            return Candidate(*(uniform < ops.lookup(self._chances, t, column) for column in (0, 1)))
        window_start, *_ = state
        return Candidate(
            *(ops.lookup(self._windows, ops.floor(window_start) + t, column) > 0 for column in (0, 1))
        )

    def observe(self, t: Lanes, state: Values, arrival: Values) -> Values:
        is_record, *_ = arrival
        return (is_record,)

    def eligible(self, t: Lanes, state: Values, arrival: Values) -> Lanes:
        is_record, *_ = arrival
        return is_record

    def step(self, state: Values, arrival: Values, accept: Lanes) -> tuple[Values, Lanes, Lanes]:
        _, is_best, *_ = arrival
        return state, 1.0 * (accept & is_best), accept

    def baselines(self) -> dict[str, Any]:
        answers = kit.part_of(self, "Answers")
        if self.rows is None:
            skip = self.series.optimal_skip()
            name = "optimal threshold" if answers.optimum() else f"textbook: skip {skip}"
            return {name: answers.threshold(skip)}
        textbook, fitted = Secretary(n=self.n).series.optimal_skip(), self._best_skip_on_rows()
        return {
            f"textbook: skip {textbook}": answers.threshold(textbook),
            f"fitted threshold: skip {fitted}": answers.threshold(fitted),
        }

    def record_series(self) -> "RecordSeries | None":
        return self.series if self.rows is None else None

    @property
    def sees_only_records(self) -> bool:
        """A subclass may show the policy more."""
        return type(self).observe is Secretary.observe

    @cached_property
    def series(self) -> "RecordSeries":
        from .series import RecordSeries  # here, since SciPy is slow to import

        if self.record_probs is not None:
            return RecordSeries(self.record_probs)
        i = np.arange(1.0, self.n + 1)
        if self.instance_seed is None:
            return RecordSeries(1 / i)
        uniform = kit.instance_draws(self.instance_seed, self.n)()
        return RecordSeries(i ** -(2 * uniform + 0.25))

    @cached_property
    def _chances(self) -> np.ndarray:
        """[n, 2]: that a candidate is a record, and that it is the best of all."""
        return np.stack([self.series.probs, self.series.probs * self.series.last], axis=1)

    @cached_property
    def _windows(self) -> np.ndarray:
        """[windows · n, 2]: a window's candidates at every offset, or at evenly spaced ones if too many."""
        assert self.rows is not None
        windows = sliding_window_view(self.rows[:, 0], self.n)
        stride = math.ceil(windows.size / _MAX_REPLAY_ENTRIES)
        arrivals = kit.part_of(self, "Table").replay(windows[::stride, :, None])
        return np.stack(arrivals, axis=-1).reshape(-1, 2).astype(np.float32)

    def _best_skip_on_rows(self) -> int:
        is_record, is_best = (column.reshape(-1, self.n) > 0 for column in self._windows.T)
        wins, rates = np.zeros(len(is_record), dtype=bool), np.empty(self.n)
        for t in reversed(range(self.n)):
            wins = np.where(is_record[:, t], is_best[:, t], wins)
            rates[t] = wins.mean()
        return int(rates.argmax())

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.instance_seed is not None:
            kit.check_integer("instance_seed", self.instance_seed, 0, kit.MAX_SEED)
        if self.record_probs is not None:
            kit.check_numbers("record_probs", self.record_probs, 0, 1)
            if len(self.record_probs) != self.n:
                raise SettingError(f"record_probs has {len(self.record_probs)} entries, but n is {self.n}")
            if self.record_probs[0] != 1:
                raise SettingError("record_probs must start with 1: the first candidate is always a record")
            if self.instance_seed is not None:
                raise SettingError("instance_seed has no effect beside record_probs; set one of them to null")
