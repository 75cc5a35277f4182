"""A request holds some of the capacity in each of its periods, and then gives it back."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from onlineco import ops
from onlineco.kit import (
    Basis,
    Curves,
    Draw,
    EndlessProblem,
    Observer,
    Panel,
    PolicyView,
    UserError,
    Values,
    check_number,
    choices_of,
)
from onlineco.ops import Lanes

from .ledger import Ledger
from .periods import MAX_LENGTH, Calendar, Requests
from .prices import Books, Market, PeriodPrices, Request, price
from .windows import EPISODES, HIGHEST_RATE, WIDTHS, Windows, by_volume

_MOST_WORK = 4500  # requests × periods in an episode; a busier log trains on a share of its demand
_FEWEST_UNITS = 15  # of the usual quantity, in that share of the capacity
_MOST_REQUESTS = 4000
_SHARE_TERMS = 5
_YEARS_1_TO_9999 = (-6.2e10, 2.5e11)  # in seconds since 1970


@dataclass(frozen=True, kw_only=True)
class Reservations(EndlessProblem):
    """The methods of a problem play training episodes (see `windows`), and a `Ledger` the real thing.

    `n` and the fields after `unit` are fitted on the training rows.
    """

    capacity: float
    period: str = "day"
    unit: str | None = None  # of lengths and of times that are numbers, if that is not the period
    n: int = 2  # requests in a training episode, at most
    mean_rate: float = 1.0  # value for one unit in one period
    usual_quantity: float = 1.0
    reach: float = 1.0  # periods from a booking to what it holds; beyond, prices no longer change
    floor: float | None = None  # the best flat one
    books_ahead: bool = False

    inputs = ("booked", "start", "length", "value", "quantity")
    non_negative = ("length", "value", "quantity")
    time_inputs = ("booked", "start")
    optional_inputs = ("booked", "start", "quantity")
    fitted_keys = ("dated", "mean_rate", "usual_quantity", "reach", "floor", "books_ahead")
    picture_caption = (
        "A request is accepted if it fits, and if its value exceeds the sum of its periods' prices. "
        "These hold while the rates offered are at their usual level, and rise and fall with those rates. "
        "Each line is for another demand, told by how many of a period's requests have been accepted."
    )
    why_no_optimum = "a calendar has too many states. Held-out rows have their hindsight"

    def __post_init__(self) -> None:
        super().__post_init__()
        for key in ("capacity", "mean_rate", "usual_quantity", "reach"):
            check_number(key, getattr(self, key), 1e-12, 1e15)
        check_number("floor", self.floor or 0, 0, math.inf)
        _ = self.calendar

    def start(self, draw: Draw) -> Values:
        empty = ops.array([0.0] * self._width)
        return Books(empty, empty, empty, ops.floor(draw() * EPISODES))

    def arrive(self, t: Lanes, state: Values, draw: Draw) -> Values:
        row = t * EPISODES + state[3]
        return Request(*(ops.lookup(self._episodes, row, k) for k in range(len(Request._fields))))

    def observe(self, t: Lanes, state: Values, arrival: Values) -> Any:
        request = Request(*arrival)
        fullest = self._fullest(state, request) / self._room
        return {
            "rate": request.rate / 2,
            "length": (request.stop - request.first) / self._width,
            "fullest": fullest,
        }

    def eligible(self, t: Lanes, state: Values, arrival: Values) -> Lanes:
        request = Request(*arrival)
        filled = ops.add_amount(self._fullest(state, request), request.quantity, self._room)
        return (request.quantity > 0) & (filled <= self._room)

    def step(self, state: Values, arrival: Values, accept: Lanes) -> tuple[Values, Lanes, Lanes]:
        request = Request(*arrival)
        taken = accept & self.eligible(0, state, arrival)

        def enter(period: Lanes, books: Values) -> Values:
            used, asked, offered = (x.inside(period) for x in books)
            place = request.place(period, self._width)
            held, stays = request.holds(place) * request.quantity, place >= request.passed
            entries = (
                ops.add_amount(used, taken * held, self._room),
                asked + held,
                offered + held * request.rate,
            )
            return tuple(x.set_inside(period, stays * entry) for x, entry in zip(books, entries))

        value = request.quantity * (request.stop - request.first) * request.rate * self.mean_rate
        return (
            (*ops.fold(enter, tuple(state[:3]), self._width), state[3]),
            taken * value,
            request.quantity == 0,
        )

    @cached_property
    def fast_math(self) -> bool:
        """float32 adds whole numbers exactly."""
        return self.capacity < 2**23 and self.capacity % 1 == 0 and not (self._episodes[:, 3] % 1).any()

    @property
    def reward_scale(self) -> float:
        return self.mean_rate * self.usual_quantity

    def basis(self, kind: str, degree: int | None) -> Basis:
        if kind != "tailored":
            raise UserError(
                "features.kind must be tailored for Reservations, whose periods share their prices"
            )
        reach = self.reach / (1 if self.rows is None else self._windows.stride)
        return PeriodPrices(
            choices_of(self),
            self.market._replace(capacity=self._room),
            self.usual_quantity,
            reach,
            max(degree or _SHARE_TERMS, 2),
        )

    def baselines(self) -> dict[str, Observer]:
        return {
            name: lambda t, state, arrival, floor=floor: arrival[4] >= floor / self.mean_rate  # type: ignore[misc]
            for name, floor in self._floors.items()
        }

    @property
    def shortest_warmup(self) -> int:
        return max(1, min(self._fewest_requests, self.n // 2))

    @property
    def _fewest_requests(self) -> int:
        """With only a few units, prices behave quite differently."""
        least = max(
            _FEWEST_UNITS * self.usual_quantity, 2 * np.quantile(self._windows.requests.quantity, 0.99)
        )
        return max(10, int(self._windows.busiest * least / self.capacity))

    def policy_picture(self, learned: PolicyView, optimal: PolicyView | None) -> list[Panel]:
        """A period's price when rates are as in training, for less demand and for more."""
        (beta, table), shares = learned.basis.unfolded(learned.theta), np.linspace(0, 1, 101)
        panels: list[Panel] = []
        for lead in sorted({round(x * self.reach) for x in (0.02, 0.15, 0.5)}, reverse=True):
            lines, ahead = {}, math.sqrt(lead / self.reach)
            for name, times in (
                ("all accepted so far", 1),
                ("two in three accepted", 1.5),
                ("half accepted", 2),
            ):
                asked = shares * times * self.capacity
                seen = self.market.signals(asked, asked, 1.0)
                lines[name] = np.maximum(
                    price(table, ahead, shares, seen) * self.mean_rate / (beta or np.nan), 0
                )
            title, label = (
                f"{self.calendar.in_words(lead)} ahead",
                f"price of one unit for {self.calendar.in_words(1)}",
            )
            panels.append(Curves(title, "already booked", label, shares * self.capacity, lines))
        return panels

    def with_rows(self, rows: np.ndarray, trained: bool = False) -> Self:
        from . import planning  # here, since Numba is slow to import

        requests = self.calendar.requests(rows.T)
        fitted: dict[str, Any] = {"floor": planning.best_floor(requests, self.capacity)}
        if not trained:
            rates = requests.value / requests.volume
            if not rates.any() or requests.quantity.min() > self.capacity:
                raise UserError("no request in the table both fits into env.capacity and has a value above 0")
            highest = HIGHEST_RATE * np.median(rates[rates > 0])
            fitted |= {
                "mean_rate": float(np.average(rates.clip(max=highest), weights=requests.volume)),
                "usual_quantity": float(requests.quantity[requests.quantity <= self.capacity].mean()),
                "reach": max(by_volume(requests, requests.stop - requests.booked, 0.9), 1.0),
                "books_ahead": bool(by_volume(requests, requests.first - requests.booked, 0.75) > 0),
            }
        sized = replace(self, rows=rows, **fitted)
        wanted = max(_MOST_WORK // sized._width, sized._fewest_requests)
        return sized.resized(min(sized._windows.busiest, wanted, _MOST_REQUESTS))

    def resized(self, n: int, **changes: Any) -> Self:
        """With that share of the demand and of the capacity."""
        found = replace(self, n=n, **changes)
        if self.rows is not None and not changes:
            vars(found)["_windows"] = self._windows  # they take a while to find
        return found

    def caveats(self) -> list[str]:
        if self.rows is None:
            return []
        absent, (booked, start) = np.isnan(self.rows[0]), self.rows.T[:2]
        late = np.count_nonzero(booked - start >= self.calendar.period / self.calendar.unit)
        notes = [
            f"There is no column {x}, so each request starts on arrival."
            for x in np.array(self.inputs)[:2][absent[:2]]
        ]
        return notes + [
            f"{late:,} requests were booked after their start, and count as booked at it."
        ] * bool(late)

    @cached_property
    def calendar(self) -> Calendar:
        return Calendar(self.period, self.unit, bool(self.dated))

    @cached_property
    def market(self) -> Market:
        """Without bookings ahead, the requests for a period say little about its season."""
        return Market(self.capacity, self.usual_quantity * (8 if self.books_ahead else 100))

    @property
    def time_unit(self) -> float:
        return self.calendar.unit

    def watched(self, values: Sequence[Any]) -> dict[str, Any]:
        request = self.calendar.requests(values)
        return {
            "the time from booked to start": request.first - request.booked,
            "length": values[2],
            "the value for a unit and a period": request.value / request.volume,
            "quantity": request.quantity,
        }

    def fault_of(self, values: Sequence[float], request: Requests) -> str | None:
        return next((message for is_so, message in self._faults(values, request) if is_so), None)

    def first_fault(self, rows: np.ndarray) -> tuple[int, str] | None:
        faults = self._faults(rows.T, self.calendar.requests(rows.T))
        return min(
            ((int(np.argmax(is_so)), message) for is_so, message in faults if np.any(is_so)), default=None
        )

    def moments(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        booked, start = rows[:, 0], rows[:, 1]
        return np.fmin(booked, start), np.where(np.isnan(start), booked, start)

    def shortest_block(self, rows: np.ndarray) -> float:
        requests = self.calendar.requests(rows.T)
        return (
            2 * np.quantile(requests.stop - requests.first, 0.95) * self.calendar.period / self.calendar.unit
        )

    def ledger(self, learned: PolicyView) -> Ledger:
        return Ledger(self, *learned.basis.unfolded(learned.theta))

    def simple_decisions(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        from . import planning

        requests = self.calendar.requests(rows.T)
        return {name: planning.above_floor(requests, self.capacity, x) for name, x in self._floors.items()}

    def worth(self, rows: np.ndarray) -> np.ndarray:
        return rows[:, 3]

    def hindsight(self, window: np.ndarray, effort: float = 1.0) -> float:
        from . import planning

        return planning.hindsight(self.calendar.requests(window.T), self.capacity)

    def _faults(self, values: Any, request: Requests) -> list[tuple[Any, str]]:
        seconds, (earliest, latest) = request.stop * self.calendar.period, _YEARS_1_TO_9999
        return [
            (np.isnan(request.first), "a request needs a start; name its column with data.columns.start"),
            (
                self.books_ahead and np.isnan(values[0] + values[1]),
                "a request needs booked and start, as in training",
            ),
            (request.quantity == 0, "quantity must be above 0"),
            (
                request.stop - request.first > MAX_LENGTH,
                f"length is over the limit of {MAX_LENGTH:,} periods; see env.unit",
            ),
            (self.dated and (seconds < earliest) | (seconds > latest), "start is not a date"),
        ]

    def _fullest(self, state: Values, request: Request) -> Lanes:
        def look(period: Lanes, most: Lanes) -> Lanes:
            is_held = request.holds(request.place(period, self._width))
            return ops.maximum(most, is_held * state[0].inside(period))

        return ops.fold(look, 0.0, self._width)

    @property
    def _floors(self) -> dict[str, float]:
        return {"first come, first served": 0.0, f"flat floor of {self.floor or 0:g}": self.floor or 0.0}

    @cached_property
    def _windows(self) -> Windows:
        assert self.rows is not None
        return Windows(self.calendar.requests(self.rows.T), self.mean_rate, self.books_ahead)

    @property
    def _width(self) -> int:
        return WIDTHS[0] if self.rows is None else self._windows.width

    @cached_property
    def _room(self) -> float:
        """The capacity of a training episode."""
        if self.rows is None or self.n >= self._windows.busiest:
            return self.capacity
        room = self.capacity * self.n / self._windows.busiest
        return max(round(room), 1) if self.capacity % 1 == 0 else room

    @cached_property
    def _episodes(self) -> np.ndarray:
        if self.rows is None:
            return np.zeros((1, len(Request._fields)))
        return self._windows.tape(self.n, self._room / self.capacity)
