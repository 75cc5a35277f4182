"""The parts of the Secretary Problem. Those that need SciPy import it late, since that is slow."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from onlineco import kit
from onlineco.kit import TabulatedBasis, Values


class Inputs(kit.Inputs):
    distribution_keys = ("record_probs", "instance_seed")

    def perceive(self, memory: Any, values: tuple[float, ...]) -> tuple[Any, Values]:
        """The memory is the best score so far. Nobody can know yet whether a candidate is the best of all."""
        score, *_ = values
        best = -math.inf if memory is None else memory
        return max(best, score), (np.bool_(score > best), np.False_)


class Holdings(kit.Holdings):
    def terms(self) -> dict[str, Any]:
        return {}

    def checked(self, state: Any, memory: Any) -> Any:
        if memory is not None:
            kit.check_number("memory", memory, -math.inf, math.inf)
        return state

    def without(self, state: Any, memory: Any, taken: Any) -> tuple[Any, Any]:
        """The post is open again, and later candidates are still measured against all who were seen."""
        return state, memory


class Table(kit.Table):
    def with_rows(self, rows: np.ndarray, trained: bool = False) -> Any:
        return replace(self.problem, rows=rows, record_probs=None, instance_seed=None)

    def replay(self, windows: np.ndarray) -> Values:
        scores = windows[..., 0]
        leading = np.maximum.accumulate(scores, axis=1)
        before = np.hstack([np.full((len(scores), 1), -np.inf), leading[:, :-1]])
        return scores > before, scores == leading[:, -1:]


def resized(problem: Any, n: int, **changes: Any) -> Any:
    if changes or (problem.record_probs is None and problem.instance_seed is None):
        return replace(problem, n=n, **{"record_probs": None, "instance_seed": None} | changes)
    # A step of the new problem is a record if any of the steps that it stands for is.
    starts = np.arange(n) * problem.n // n
    probs = 1 - np.multiply.reduceat(1 - problem.series.probs, starts)
    return replace(problem, n=n, record_probs=probs.tolist(), instance_seed=None)


class Answers(kit.Answers):
    why_no_optimum = "it is known only for independent records, of which the policy sees nothing more"

    def optimum(self) -> kit.Optimum | None:
        series = self.problem.record_series()
        if series is None or not self.problem.sees_only_records:
            return None
        value = series.value(series.optimal_logits())
        return kit.Optimum(value, 0.0, "exact", lambda: self.threshold(series.optimal_skip()))

    def hindsight(self, window: np.ndarray, effort: float = 1.0) -> float:
        return 1.0

    def exact_model(self, basis: kit.Basis, reg: float) -> kit.ExactModel | None:
        from .analysis import SecretaryAnalysis, SecretaryModel

        series = self.problem.record_series()
        if series is None or not isinstance(basis, TabulatedBasis):
            return None
        return SecretaryModel(SecretaryAnalysis(series, basis, reg))

    def threshold(self, skip: int) -> kit.Tabulated:
        from .series import threshold_logits

        return kit.Tabulated.of(lambda t, state, arrival: arrival[:1], threshold_logits(self.problem.n, skip))


def basis(problem: Any, kind: str, degree: int | None) -> kit.Basis | None:
    """With one yes/no observation, a whole policy is a small table."""
    if problem.sees_only_records or _sees_one_flag(problem):
        match kind:
            case "polynomial":
                return _powers_of_time(problem, degree or 10)
            case "one_hot":
                return _one_hot(problem)
            case "tailored":
                return _for_records_alone(problem, degree or 4)
    return None


def _powers_of_time(problem: Any, degree: int) -> TabulatedBasis:
    kit.check_size(2 * degree, 4 * problem.n * degree)
    powers = kit.time_powers(problem.n, degree)
    cells = np.stack([np.hstack([powers, is_record * powers]) for is_record in (0, 1)], axis=1)
    names = [f"{factor}time^{k}" for factor in ("", "record * ") for k in range(degree)]
    return TabulatedBasis(problem.observe, cells, degree, feature_names=names)


def _one_hot(problem: Any) -> TabulatedBasis:
    n = problem.n
    kit.check_size(2 * n)
    cells = np.ascontiguousarray(np.eye(2 * n).reshape(2, n, -1).transpose(1, 0, 2))
    names = [f"candidate {i + 1}, {what}" for what in ("no record", "a record") for i in range(n)]
    return TabulatedBasis(problem.observe, cells, None, feature_names=names)


def _for_records_alone(problem: Any, degree: int) -> TabulatedBasis:
    n = problem.n
    kit.check_size(degree, 2 * n * degree)
    powers = np.polynomial.legendre.legvander(2 * np.arange(1, n + 1) / n - 1, degree - 1)
    cells = np.stack([0 * powers, powers], axis=1)
    names = [f"record * P{k}(2 time - 1)" for k in range(degree)]
    return TabulatedBasis(problem.observe, cells, degree, only_yes=True, feature_names=names)


def _sees_one_flag(problem: Any) -> bool:
    draw, t = kit.instance_draws(0, 64), np.int64(problem.n - 1)
    state = problem.start(draw)
    seen = problem.observe(t, state, problem.arrive(t, state, draw))
    return len(seen) == 1 and np.asarray(seen[0]).dtype == bool


class Picture(kit.Picture):
    def policy_picture(self, learned: kit.PolicyView, optimal: kit.PolicyView | None) -> list[kit.Panel]:
        steps, state = np.arange(self.problem.n), () if self.problem.rows is None else (0.0,)

        def accepting(policy: kit.PolicyView, is_record: bool) -> np.ndarray:
            _, chance = policy.chances(steps, state, (is_record, False))
            return chance

        lines = {
            "learned, a record": accepting(learned, True),
            "learned, not a record": accepting(learned, False),
        }
        if optimal:
            lines["optimal, a record"] = accepting(optimal, True)
        return [kit.Curves("", "candidate", "chance to accept", steps + 1, lines)]
