"""The Secretary Problem (App. A.1, D.1): accept one candidate, and win if it is the best of all."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from onlineco import ops
from onlineco.kit import (
    MAX_SEED,
    Basis,
    Curves,
    Draw,
    ExactModel,
    Observer,
    Optimum,
    Panel,
    PolicyView,
    Rule,
    SettingError,
    TableProblem,
    Tabulated,
    TabulatedBasis,
    Values,
    check_integer,
    check_numbers,
    check_size,
    instance_draws,
    time_powers,
)
from onlineco.ops import Lanes

if TYPE_CHECKING:
    from .series import RecordSeries

_MAX_REPLAY_ENTRIES = 2**22


class Candidate(NamedTuple):
    record: Lanes
    best: Lanes


@dataclass(frozen=True, kw_only=True)
class Secretary(TableProblem):
    """Candidate i is a record (the best so far) with chance P_i, independently.

    P_i is `record_probs`, or App. D's random series for `instance_seed`, or else the classical 1/i.
    With `rows`, episodes replay windows of n scores instead. A record is then strictly above all
    before it in its window, and any score that equals the window's maximum wins.

    The policy sees whether a candidate is a record, but not whether it is the best.
    """

    record_probs: Sequence[float] | None = None
    instance_seed: int | None = None

    inputs = ("score",)
    distribution_keys = ("record_probs", "instance_seed")
    why_no_optimum = "it is known only for independent records, of which the policy sees nothing more"
    fast_math = True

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
            return Candidate(u < ops.lookup(self._chances, t, 0), u < ops.lookup(self._chances, t, 1))
        place = ops.floor(state[0]) + t
        return Candidate(ops.lookup(self._replayed, place, 0) > 0, ops.lookup(self._replayed, place, 1) > 0)

    def observe(self, t: Lanes, state: Values, arrival: Values) -> Values:
        return (arrival[0],)

    def step(self, state: Values, arrival: Values, accept: Lanes) -> tuple[Values, Lanes, Lanes]:
        return state, 1.0 * (accept & arrival[1]), accept

    def eligible(self, t: Lanes, state: Values, arrival: Values) -> Lanes:
        return arrival[0]

    def basis(self, kind: str, degree: int | None) -> Basis:
        if self._changes("observe") and not self._sees_one_flag():
            return super().basis(kind, degree)
        if kind == "one_hot":
            check_size(2 * self.n)
            cells = np.eye(2 * self.n).reshape(2, self.n, -1).transpose(1, 0, 2)
            names = [f"candidate {i + 1}, {x}" for x in ("no record", "a record") for i in range(self.n)]
            return TabulatedBasis(self.observe, np.ascontiguousarray(cells), None, feature_names=names)
        if kind == "tailored":
            degree = degree or 4
            check_size(degree, 2 * self.n * degree)
            powers = np.polynomial.legendre.legvander(2 * np.arange(1, self.n + 1) / self.n - 1, degree - 1)
            names = [f"record * P{k}(2 time - 1)" for k in range(degree)]
            return TabulatedBasis(self.observe, np.stack([0 * powers, powers], axis=1), degree, True, names)
        degree = degree or 10
        check_size(2 * degree, 4 * self.n * degree)
        powers = time_powers(self.n, degree)
        cells = np.stack([np.hstack([powers, x * powers]) for x in (0, 1)], axis=1)
        names = [f"{x}time^{k}" for x in ("", "record * ") for k in range(degree)]
        return TabulatedBasis(self.observe, cells, degree, feature_names=names)

    def threshold(self, skip: int) -> Tabulated:
        from .series import threshold_logits

        return Tabulated.of(lambda t, state, arrival: arrival[:1], threshold_logits(self.n, skip))

    def baselines(self) -> dict[str, Rule | Observer]:
        if self.rows is None:
            skip = self._series.optimal_skip()
            return {"optimal threshold" if self.optimum() else f"textbook: skip {skip}": self.threshold(skip)}
        textbook = Secretary(n=self.n)._series.optimal_skip()
        fitted = self._best_skip_on_rows()
        return {
            f"textbook: skip {textbook}": self.threshold(textbook),
            f"fitted threshold: skip {fitted}": self.threshold(fitted),
        }

    def optimum(self) -> Optimum | None:
        if self.rows is not None or self._changes("observe"):  # who sees more can do better
            return None
        value = self._series.value(self._series.optimal_logits())
        return Optimum(value, 0.0, "exact", lambda: self.threshold(self._series.optimal_skip()))

    def exact_model(self, basis: Basis, reg: float) -> ExactModel | None:
        from .analysis import SecretaryAnalysis
        from .model import SecretaryModel

        if self.rows is None and isinstance(basis, TabulatedBasis):
            return SecretaryModel(SecretaryAnalysis(self._series, basis, reg))
        return None

    def record_series(self) -> "RecordSeries | None":
        return self._series if self.rows is None else None

    def policy_picture(self, learned: PolicyView, optimal: PolicyView | None) -> list[Panel]:
        t, state = np.arange(self.n), () if self.rows is None else (0.0,)
        curves = [("learned, a record", learned, True), ("learned, not a record", learned, False)]
        curves += [("optimal, a record", optimal, True)] if optimal else []
        lines = {name: policy.chances(t, state, (record, False))[1] for name, policy, record in curves}
        return [Curves("", "candidate", "chance to accept", t + 1, lines)]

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

    def with_rows(self, rows: np.ndarray, trained: bool = False) -> Self:
        return replace(self, rows=rows, record_probs=None, instance_seed=None)

    def replay(self, windows: np.ndarray) -> Values:
        scores = windows[..., 0]
        leading = np.maximum.accumulate(scores, axis=1)
        before = np.hstack([np.full((len(scores), 1), -np.inf), leading[:, :-1]])
        return scores > before, scores == leading[:, -1:]

    def hindsight(self, window: np.ndarray, effort: float = 1.0) -> float:
        return 1.0

    def _changes(self, method: str) -> bool:
        return getattr(type(self), method) is not getattr(Secretary, method)

    def _sees_one_flag(self) -> bool:
        draw, t = instance_draws(0, 64), np.int64(self.n - 1)
        state = self.start(draw)
        seen = self.observe(t, state, self.arrive(t, state, draw))
        return len(seen) == 1 and np.asarray(seen[0]).dtype == bool

    @cached_property
    def _series(self) -> "RecordSeries":
        from .series import RecordSeries  # here, since SciPy is slow to import

        if self.record_probs is not None:
            return RecordSeries(self.record_probs)
        i = np.arange(1.0, self.n + 1)
        if self.instance_seed is None:
            return RecordSeries(1 / i)
        uniform = instance_draws(self.instance_seed, self.n)()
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
