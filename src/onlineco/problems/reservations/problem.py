"""A request holds some of the capacity in each of its periods, and then gives it back."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from onlineco import kit, ops
from onlineco.kit import Draw, SettingError, Values
from onlineco.ops import Lanes

from . import features, parts
from .forecast import Forecast
from .inputs import COMMON, Inputs, check_traits
from .kinds import Kinds, Units
from .periods import Calendar, Logged, Requests
from .play import Arrival, Books, Play
from .polynomial import PolynomialScheme, Scheme
from .risk import Outcomes, Risk, outcomes_of
from .scenes import Event, Tape, recorded
from .windows import WIDTHS, Windows


@dataclass(frozen=True, kw_only=True)
class Reservations(kit.TableProblem):
    """Its methods play training episodes (see `play`), and a `Ledger` plays the real thing.

    The fields after `resource` are fitted on the training rows.
    """

    capacity: float | Mapping[str, float]  # perhaps by kind
    period: str = "day"
    unit: str | None = None  # of lengths and of times that are numbers, if that is not the period
    upgrades: Sequence[str] | Mapping[str, Sequence[str]] | None = None
    traits: Sequence[str] | None = None  # columns that may tell who will cancel
    min_rate: float | None = None
    turn_away_cost: float | None = None  # for one unit in one period
    turn_away_rates: float | None = None  # the same, in multiples of that period's mean rate
    pricing: str | None = None  # "polynomial" for release 2's
    resource: str | None = None  # what the page calls one unit of the capacity
    dated: bool | None = None  # whether the table's times were dates
    n: int = 2  # events in a training episode, at most
    mean_rate: float = 1.0  # value for one unit in one period
    usual_quantity: float = 1.0
    reach: float = 1.0  # periods from a booking to what it holds; beyond, prices no longer change
    floor: float | None = None  # the best flat one
    books_ahead: bool = False
    risk: Mapping[str, Any] | None = None
    forecast: Mapping[str, Any] | None = None

    resized, shortest_warmup, basis = parts.resized, property(parts.shortest_warmup), features.basis

    Inputs = Inputs
    Table = parts.Table
    Answers = parts.Answers
    Picture = features.Picture

    def start(self, draw: Draw) -> Values:
        return self.play.start(draw())

    def arrive(self, t: Lanes, state: Values, draw: Draw) -> Values:
        return self.play.arrive(t, Books(*state))

    def observe(self, t: Lanes, state: Values, arrival: Values) -> Any:
        play, event = self.play, Event(*Arrival(*arrival).event)
        fullest, _ = play.fullest(Books(*state), event, event.kind)
        return {
            "rate": event.rate / 2,
            "length": event.length / play.span,
            "fullest": fullest / ops.lookup(np.array(play.units.rooms), event.kind),
        }

    def eligible(self, t: Lanes, state: Values, arrival: Values) -> Lanes:
        return Arrival(*arrival).given >= 0

    def step(self, state: Values, arrival: Values, accept: Lanes) -> tuple[Values, Lanes, Lanes]:
        return self.play.step(Books(*state), Arrival(*arrival), accept)

    def baselines(self) -> dict[str, kit.Observer]:
        """Neither overbooks."""

        def above(floor: float) -> kit.Observer:
            def accepts(t: Lanes, state: Values, arrival: Values) -> Lanes:
                event, _, rank = arrival
                return (event.rate >= floor / self.mean_rate) & (rank < self.kinds.count)

            return accepts

        return {name: above(floor) for name, floor in self.floors.items()}

    @property
    def inputs(self) -> tuple[str, ...]:
        return *COMMON, *["kind"] * bool(self.kinds.names), *(self.traits or ())

    @property
    def reward_scale(self) -> float:
        return self.mean_rate * self.usual_quantity

    @cached_property
    def fast_math(self) -> bool:
        """float32 adds whole numbers exactly."""
        quantities = [] if self.rows is None else self.windows.requests.quantity
        return self.kinds.total < 2**22 and not (np.append(quantities, self.kinds.capacities) % 1).any()

    def logged(self, values: Any) -> Logged:
        """From a request's inputs, or from a table's columns."""
        count = len(COMMON)
        kind, rest = (values[count], values[count + 1 :]) if self.kinds.names else (0.0, values[count:])
        traits = len(self.traits or ())
        return Logged(*(*values[:count], kind, rest[:traits], *rest[traits:]))

    def requests(self, values: Any) -> Requests:
        return self.calendar.requests(self.logged(values))

    def outcomes(self, rows: np.ndarray) -> Outcomes:
        return outcomes_of(self.logged(rows.T), self.calendar)

    def wants(self, requests: Requests) -> Any:
        """Whether each pays at least `min_rate`, but for rounding."""
        return requests.rate >= (self.min_rate or 0.0) * (1 - 1e-14)

    def cost_of_turning_away(self, mean_rate: Any) -> Any:
        """One unit, in a period whose guests pay that rate on average."""
        return (self.turn_away_cost or 0.0) + (self.turn_away_rates or 0.0) * mean_rate

    @property
    def may_overbook(self) -> bool:
        return self.turn_away_cost is not None or self.turn_away_rates is not None

    @property
    def floors(self) -> dict[str, float]:
        """Of the textbook rules."""
        return {"first come, first served": 0.0, f"flat floor of {self.floor or 0:g}": self.floor or 0.0}

    @cached_property
    def calendar(self) -> Calendar:
        return Calendar(self.period, self.unit, bool(self.dated))

    @cached_property
    def kinds(self) -> Kinds:
        return Kinds(self.capacity, self.upgrades)

    @cached_property
    def cancelling(self) -> Risk:
        return Risk(self.risk)

    @cached_property
    def forecasting(self) -> Forecast:
        return Forecast(self.forecast, self.kinds.count, self.calendar.cycle)

    @cached_property
    def scheme(self) -> Scheme:
        return PolynomialScheme(self) if self.pricing else Scheme(self)

    @cached_property
    def windows(self) -> Windows:
        assert self.rows is not None
        return Windows(self.requests(self.rows.T), self.mean_rate, self.books_ahead)

    @cached_property
    def scenes(self) -> Any:
        return self.scheme.scenes()

    @cached_property
    def play(self) -> Play:
        """A short episode has a share of the demand, and of each kind's capacity."""
        rooms = self.kinds.capacities
        if self.rows is None:
            units = Units(rooms, self.fast_math)
            tape = Tape(np.zeros((1, len(Event._fields))), np.zeros((1, 1 + 3 * len(rooms))), 0)
            return Play(self, tape, units, self.scheme.pricing(units), WIDTHS[0])
        if (share := self.n / self.scenes.busiest) < 1:
            rooms = [max(round(x * share), 1) if x % 1 == 0 else x * share for x in rooms]
        units = Units(rooms, self.fast_math)
        episodes = self.scenes.episodes(self.forecasting, self.n, math.fsum(rooms) / self.kinds.total)
        tape = recorded(episodes, self.n, units)
        return Play(self, tape, units, self.scheme.pricing(units), self.windows.span)

    def __post_init__(self) -> None:
        super().__post_init__()
        for key in ("mean_rate", "usual_quantity", "reach"):
            kit.check_number(key, getattr(self, key), 1e-12, 1e15)
        for key in ("floor", "min_rate", "turn_away_cost", "turn_away_rates"):
            kit.check_number(key, 0 if getattr(self, key) is None else getattr(self, key), 0, math.inf)
        _ = self.calendar, self.kinds, self.cancelling  # which check their own fields
        check_traits(self.traits)
        if self.pricing not in (None, "polynomial"):
            raise SettingError(f"pricing must be null or polynomial, not {self.pricing!r}")
        if self.pricing and (self.kinds.names or self.traits or self.may_overbook):
            raise SettingError(
                "pricing is polynomial, which knows no kinds, traits or overbooking; train anew"
            )
        if self.forecasting.weights.shape[0] != self.kinds.count:
            raise SettingError("capacity must have the kinds that the policy was trained with")
