"""What reservations make of a log. `planning` is imported late, since Numba is slow to import."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from onlineco import kit

from .faults import faults
from .ledger import Ledger
from .periods import Logged
from .windows import HIGHEST_RATE, by_volume

_MOST_WORK = 4500  # requests × periods in an episode; a busier log trains on a share of its demand
_FEWEST_UNITS = 15  # of the usual quantity, in that share of the capacity
_MOST_REQUESTS = 4000


class Inputs(kit.Inputs):
    inputs = Logged._fields
    non_negative = ("length", "value", "quantity")
    time_inputs = ("booked", "start")
    optional_inputs = ("booked", "start", "quantity")
    length_input = "length"
    fitted_keys = ("dated", "mean_rate", "usual_quantity", "reach", "floor", "books_ahead")

    @property
    def time_unit(self) -> float:
        return self.problem.calendar.unit

    @property
    def goes_by_date(self) -> bool:
        return self.problem.calendar.has_whole_days

    def start_of(self, values: Sequence[Any]) -> Any:
        return Logged(*values).begins

    def length_between(self, start: Any, end: Any) -> Any:
        return self.problem.calendar.length_between(start, end)

    def watched(self, values: Sequence[Any]) -> dict[str, Any]:
        request = self.problem.calendar.requests(values)
        return {
            "the time from booked to start": request.first - request.booked,
            "length": Logged(*values).length,
            "the value for a unit and a period": request.value / request.volume,
            "quantity": request.quantity,
        }

    def caveats(self) -> list[str]:
        if self.problem.rows is None:
            return []
        log, calendar = Logged(*self.problem.rows.T), self.problem.calendar
        absent = [name for name in self.time_inputs if np.isnan(getattr(log, name)[0])]
        notes = [f"There is no column {name}, so each request starts on arrival." for name in absent]
        if late := np.count_nonzero(log.booked - log.start >= calendar.period / calendar.unit):
            notes.append(f"{late:,} requests were booked after their start, and count as booked at it.")
        return notes


class Table(kit.Table):
    def with_rows(self, rows: np.ndarray, trained: bool = False) -> Any:
        from . import planning

        requests = self.problem.calendar.requests(rows.T)
        scales = {} if trained else self._scales(requests)
        fitted = replace(
            self.problem, rows=rows, floor=planning.best_floor(requests, self.problem.capacity), **scales
        )
        wanted = max(_MOST_WORK // fitted.width, _fewest_requests(fitted))
        return fitted.resized(min(fitted.windows.busiest, wanted, _MOST_REQUESTS))

    def _scales(self, requests: Any) -> dict[str, Any]:
        rates, fitting = requests.value / requests.volume, requests.quantity <= self.problem.capacity
        if not rates.any() or not fitting.any():
            raise kit.UserError("no request in the table both fits into env.capacity and has a value above 0")
        highest = HIGHEST_RATE * np.median(rates[rates > 0])
        return {
            "mean_rate": float(np.average(rates.clip(max=highest), weights=requests.volume)),
            "usual_quantity": float(requests.quantity[fitting].mean()),
            "reach": max(by_volume(requests, requests.stop - requests.booked, 0.9), 1.0),
            "books_ahead": bool(by_volume(requests, requests.first - requests.booked, 0.75) > 0),
        }


class Endless(kit.Endless):
    def first_fault(self, rows: np.ndarray) -> tuple[int, str] | None:
        found = faults(self.problem, Logged(*rows.T), self.problem.calendar.requests(rows.T))
        return min(
            ((int(np.argmax(is_so)), message) for is_so, message in found if np.any(is_so)), default=None
        )

    def moments(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        log = Logged(*rows.T)
        return np.fmin(log.booked, log.start), log.begins

    def shortest_block(self, rows: np.ndarray) -> float:
        calendar = self.problem.calendar
        requests = calendar.requests(rows.T)
        return 2 * np.quantile(requests.stop - requests.first, 0.95) * calendar.period / calendar.unit

    def ledger(self, learned: kit.PolicyView) -> Ledger:
        return Ledger(self.problem, *learned.basis.unfolded(learned.theta))

    def simple_decisions(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        from . import planning

        problem = self.problem
        requests = problem.calendar.requests(rows.T)
        return {
            name: planning.above_floor(requests, problem.capacity, x) for name, x in problem.floors.items()
        }

    def worth(self, rows: np.ndarray) -> np.ndarray:
        return Logged(*rows.T).value


class Versions(kit.Versions):
    @property
    def shortest_warmup(self) -> int:
        return max(1, min(_fewest_requests(self.problem), self.problem.n // 2))

    def resized(self, n: int, **changes: Any) -> Any:
        """With that share of the demand and of the capacity."""
        found = replace(self.problem, n=n, **changes)
        if self.problem.rows is not None and not changes:
            vars(found)["windows"] = self.problem.windows  # they take a while to find
        return found


class Answers(kit.Answers):
    why_no_optimum = "a calendar has too many states. Held-out rows have their hindsight"

    def hindsight(self, window: np.ndarray, effort: float = 1.0) -> float:
        from . import planning

        return planning.hindsight(self.problem.calendar.requests(window.T), self.problem.capacity)


def _fewest_requests(problem: Any) -> int:
    """In a training episode. With only a few units, prices behave quite differently."""
    large_request = np.quantile(problem.windows.requests.quantity, 0.99)
    least = max(_FEWEST_UNITS * problem.usual_quantity, 2 * large_request)
    return max(10, int(problem.windows.busiest * least / problem.capacity))
