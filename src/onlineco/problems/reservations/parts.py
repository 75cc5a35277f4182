"""What reservations make of a log. Fitting and replays are imported late, since `decide` needs neither."""

from dataclasses import replace
from typing import Any

import numpy as np

from onlineco import kit

from .ledger import Ledger
from .risk import facts_of
from .windows import HIGHEST_RATE, by_volume

_FEWEST_UNITS = 15  # of the usual quantity, in that share of the capacity
_MOST_EVENTS = 4000
_MOST_WORK = 18_000  # events × places in an episode. A busier log trains on a share of its demand.


class Table(kit.Table):
    @property
    def one_run(self) -> Any:
        from .one_run import OneRun

        return OneRun

    def ledger(self, learned: kit.PolicyView) -> Ledger:
        return Ledger(self.problem, learned)

    def with_rows(self, rows: np.ndarray, trained: bool = False) -> Any:
        from .replays import Replay

        floor = Replay(self.problem, rows).best_floor()
        fitted = replace(self.problem, rows=rows, floor=floor, **({} if trained else self._scales(rows)))
        if not trained and fitted.scheme.has_forecast:
            from .fitting import fitted_forecast

            fitted = _with_same_scenes(fitted, forecast=fitted_forecast(fitted.scenes))
        wanted = max(_MOST_WORK // fitted.windows.width, _fewest_events(fitted))
        return fitted.resized(min(fitted.scenes.busiest, wanted, _MOST_EVENTS))

    def _scales(self, rows: np.ndarray) -> dict[str, Any]:
        from .fitting import fitted_risk

        problem, requests = self.problem, self.problem.requests(rows.T)
        rates, fitting = requests.rate, requests.quantity <= max(problem.kinds.capacities)
        if not rates.any() or not fitting.any():
            raise kit.UserError("no request in the table both fits into env.capacity and has a value above 0")
        if not problem.wants(requests).any():
            raise kit.UserError(
                f"no request in the table pays env.min_rate; the highest rate is {rates.max():g}"
            )
        highest = HIGHEST_RATE * np.median(rates[rates > 0])
        facts = facts_of(requests, problem.traits or (), problem.logged(rows.T).traits)
        return {
            "mean_rate": float(np.average(rates.clip(max=highest), weights=requests.volume)),
            "usual_quantity": float(requests.quantity[fitting].mean()),
            "reach": max(by_volume(requests, requests.stop - requests.booked, 0.9), 1.0),
            "books_ahead": bool(by_volume(requests, requests.first - requests.booked, 0.75) > 0),
            "risk": fitted_risk(requests, facts, problem.outcomes(rows))
            if problem.scheme.has_forecast
            else None,
        }


def shortest_warmup(problem: Any) -> int:
    return max(1, min(_fewest_events(problem), problem.n // 2))


def resized(problem: Any, n: int, **changes: Any) -> Any:
    """With that share of the demand and of the capacity."""
    if problem.rows is None or changes:
        return replace(problem, n=n, **changes)
    return _with_same_scenes(problem, n=n)


class Answers(kit.Answers):
    why_no_optimum = "a calendar has too many states. Held-out rows have their hindsight"

    def hindsight(self, window: np.ndarray, effort: float = 1.0) -> float:
        from .hindsight import hindsight

        return hindsight(self.problem, window)


def _with_same_scenes(problem: Any, **changes: Any) -> Any:
    """They take a while to find."""
    found = replace(problem, **changes)
    vars(found).update(windows=problem.windows, scenes=problem.scenes)
    return found


def _fewest_events(problem: Any) -> int:
    """In a training episode. With only a few units, prices behave quite differently."""
    large_request = np.quantile(problem.windows.requests.quantity, 0.99)
    least = max(_FEWEST_UNITS * problem.usual_quantity, 2 * large_request)
    return max(10, int(problem.scenes.busiest * least / problem.kinds.total))
