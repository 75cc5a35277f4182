"""A request holds some of the capacity in each of its periods, and then gives it back."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from onlineco import kit, ops
from onlineco.kit import Draw, Values
from onlineco.ops import Lanes

from . import features, parts
from .capacity import Units, fits
from .periods import Calendar
from .prices import Books, Market, Request
from .windows import EPISODES, WIDTHS, Windows


@dataclass(frozen=True, kw_only=True)
class Reservations(kit.EndlessProblem):
    """These methods play training episodes (see `windows`), and a `Ledger` plays the real thing.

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

    Inputs = parts.Inputs
    Table = parts.Table
    Endless = parts.Endless
    Versions = parts.Versions
    Answers = parts.Answers
    Features = features.Features
    Picture = features.Picture

    def start(self, draw: Draw) -> Values:
        empty = ops.array([0.0] * self.width)
        return Books(used=empty, asked=empty, offered=empty, episode=ops.floor(draw() * EPISODES))

    def arrive(self, t: Lanes, state: Values, draw: Draw) -> Values:
        row = t * EPISODES + Books(*state).episode
        return Request(*(ops.lookup(self._episodes, row, k) for k in range(len(Request._fields))))

    def observe(self, t: Lanes, state: Values, arrival: Values) -> Any:
        books, request = Books(*state), Request(*arrival)
        return {
            "rate": request.rate / 2,
            "length": request.length / self.width,
            "fullest": self._fullest(books, request) / self.room,
        }

    def eligible(self, t: Lanes, state: Values, arrival: Values) -> Lanes:
        books, request, units = Books(*state), Request(*arrival), self._units
        has_room = fits(units.of(self._fullest(books, request)), units.of(request.quantity), units.room)
        return (request.quantity > 0) & has_room

    def step(self, state: Values, arrival: Values, accept: Lanes) -> tuple[Values, Lanes, Lanes]:
        books, request = Books(*state), Request(*arrival)
        is_taken = accept & self.eligible(0, state, arrival)

        def enter(period: Lanes, arrays: Values) -> Values:
            used, asked, offered = (array.inside(period) for array in arrays)
            place = request.place(period, self.width)
            held, is_kept = request.holds(place) * request.quantity, place >= request.passed
            used = ops.add_amount(used, is_taken * held, self.room)
            entries = used, asked + held, offered + held * request.rate
            return tuple(array.set_inside(period, is_kept * entry) for array, entry in zip(arrays, entries))

        used, asked, offered = ops.fold(enter, (books.used, books.asked, books.offered), self.width)
        value = request.quantity * request.length * request.rate * self.mean_rate
        return Books(used, asked, offered, books.episode), is_taken * value, request.quantity == 0

    def baselines(self) -> dict[str, kit.Observer]:
        def above(floor: float) -> kit.Observer:
            return lambda t, state, arrival: Request(*arrival).rate >= floor / self.mean_rate

        return {name: above(floor) for name, floor in self.floors.items()}

    @property
    def reward_scale(self) -> float:
        return self.mean_rate * self.usual_quantity

    @cached_property
    def fast_math(self) -> bool:
        """float32 adds whole numbers exactly."""
        quantities = Request(*self._episodes.T).quantity
        return self.capacity < 2**23 and self.capacity % 1 == 0 and not (quantities % 1).any()

    @cached_property
    def calendar(self) -> Calendar:
        return Calendar(self.period, self.unit, bool(self.dated))

    @cached_property
    def market(self) -> Market:
        """Without bookings ahead, the requests for a period say little about its season."""
        return Market(self.capacity, self.usual_quantity * (8 if self.books_ahead else 100))

    @property
    def floors(self) -> dict[str, float]:
        """Of the textbook rules."""
        return {"first come, first served": 0.0, f"flat floor of {self.floor or 0:g}": self.floor or 0.0}

    @cached_property
    def windows(self) -> Windows:
        assert self.rows is not None
        return Windows(self.calendar.requests(self.rows.T), self.mean_rate, self.books_ahead)

    @property
    def width(self) -> int:
        """The periods in a training episode's books."""
        return WIDTHS[0] if self.rows is None else self.windows.width

    @cached_property
    def room(self) -> float:
        """The capacity of a training episode."""
        if self.rows is None or self.n >= self.windows.busiest:
            return self.capacity
        room = self.capacity * self.n / self.windows.busiest
        return max(round(room), 1) if self.capacity % 1 == 0 else room

    @cached_property
    def _units(self) -> Units:
        return Units(self.room, are_whole=self.fast_math)

    @cached_property
    def _episodes(self) -> np.ndarray:
        if self.rows is None:
            return np.zeros((1, len(Request._fields)))
        return self.windows.tape(self.n, self.room / self.capacity)

    def _fullest(self, books: Books, request: Request) -> Lanes:
        def look(period: Lanes, most: Lanes) -> Lanes:
            is_held = request.holds(request.place(period, self.width))
            return ops.maximum(most, is_held * books.used.inside(period))

        return ops.fold(look, 0.0, self.width)

    def __post_init__(self) -> None:
        super().__post_init__()
        for key in ("capacity", "mean_rate", "usual_quantity", "reach"):
            kit.check_number(key, getattr(self, key), 1e-12, 1e15)
        kit.check_number("floor", self.floor or 0, 0, math.inf)
        _ = self.calendar  # which checks the period and the unit
