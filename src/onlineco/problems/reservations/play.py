"""A training episode's books, and how each event of the tape changes them."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from onlineco import ops
from onlineco.kit import Values
from onlineco.ops import Lanes

from .forecast import GuideRate
from .kinds import Units, fits
from .prices import Ask, Blocks, Pricing
from .scenes import Event, Tape
from .windows import EPISODES


class Books(NamedTuple):
    """Amounts in `Units`, for each kind's places in turn. An array that is not needed has one entry."""

    used: Any
    doubtful: Any  # Σ units · the chance to be cancelled
    guides: Any  # a `GuideRate` of arrays, by pool
    episode: Any
    # The policy sees none of these.
    slots: Any  # the kind that was given, or −1
    guests: Any  # the units that will come
    paid: Any  # Σ their units · rate


class Arrival(NamedTuple):
    event: Event
    given: Lanes  # the kind that it would get, or −1 if it does not fit
    rank: Lanes  # of that among its choices; past them all if it overbooks


class _Standing(NamedTuple):
    used: list[Lanes]
    doubtful: list[Lanes]
    guides: list[GuideRate]


class Play:
    """`span` is the number of a window's places."""

    def __init__(self, problem: Any, tape: Tape, units: Units, pricing: Pricing, span: int) -> None:
        self.problem, self.kinds, self.tape, self.units = problem, problem.kinds, tape, units
        self.pricing, self.span = pricing, span
        self.has_doubts, self.may_overbook = tape.slots > 0, problem.may_overbook
        count = self.kinds.count
        self.ranks = np.array(
            [
                [own.index(kind) if kind in own else 2 * count for kind in range(count)]
                for own in self.kinds.choices
            ]
        )
        self.priced_in = np.reshape(self.kinds.priced_in, (count * count, count))

    def start(self, uniform: Lanes) -> Books:
        def empty(is_needed: bool) -> Any:
            return ops.array([0.0] * (self.kinds.count * self.span if is_needed else 1))

        return Books(
            used=empty(True),
            doubtful=empty(self.has_doubts),
            guides=GuideRate(*(empty(self.pricing.has_guide_rates) for _ in GuideRate._fields)),
            episode=ops.floor(uniform * EPISODES),
            slots=ops.array([-1.0] * max(self.tape.slots, 1)),
            guests=empty(self.may_overbook),
            paid=empty(self.may_overbook),
        )

    def arrive(self, t: Lanes, books: Books) -> Arrival:
        """The first kind that has room or, failing that, the first that may be overbooked."""
        row, count = books.episode * self.problem.n + t, self.kinds.count
        event = Event(*(ops.lookup(self.tape.events, row, k) for k in range(len(Event._fields))))
        given, best = -1.0, 2.0 * count
        for kind, room in enumerate(self.units.rooms):
            fullest, coming = self.fullest(books, event, kind)
            own = ops.lookup(self.ranks, event.kind, kind) if count > 1 else 0.0
            rank = 2.0 * count
            if self.may_overbook:
                may_fit = fits(coming, event.units * (1 - event.chance), room) & (event.units <= room)
                rank = ops.where(may_fit, own + count, rank)
            rank = ops.where(fits(fullest, event.units, room), own, rank)
            given, best = ops.where(rank < best, 1.0 * kind, given), ops.minimum(rank, best)
        return Arrival(event, ops.where(event.is_wanted > 0, given, -1.0), best)

    def fullest(self, books: Books, event: Event, kind: Any) -> tuple[Lanes, Lanes]:
        """Over the event's places: the most that is booked, and the most that is expected to come."""

        def look(offset: Lanes, most: Values) -> Values:
            place = kind * self.span + event.first + offset
            used = books.used[place]
            coming = used - event.pending * books.doubtful[place] if self.may_overbook else 0.0
            return ops.maximum(most[0], used), ops.maximum(most[1], coming)

        return ops.fold(look, (0.0, 0.0), event.length, self.span)

    def step(self, books: Books, arrival: Arrival, accept: Lanes) -> tuple[Books, Lanes, Lanes]:
        event, is_taken = arrival.event, accept & (arrival.given >= 0)
        kind, units = ops.where(is_taken, arrival.given, -1.0), event.units
        if self.has_doubts:
            kind = ops.where(event.gives_back > 0, books.slots[event.slot], kind)
            units = ops.where(event.gives_back > 0, -units, units)
        start = ops.maximum(kind, 0.0) * self.span + event.first
        places = slice(start, start + ops.where(kind >= 0, event.length, 0.0))
        books = books._replace(used=books.used.add(places, units))
        if self.pricing.has_guide_rates:
            books = self._with_guide_rates(books, event, is_taken)
        earned = ops.where(is_taken, event.units * event.length * event.pays, 0.0)
        if self.has_doubts:
            books = books._replace(
                doubtful=books.doubtful.add(places, units * event.chance),
                slots=books.slots.set(event.slot, kind),
            )
        if self.may_overbook:  # the tape knows who will come, so the cost need not wait for the night
            comes = ops.where(event.slot < 0, units, 0.0)
            earned = earned - self._turned_away(books, places, kind, comes, event.rate)
            books = books._replace(
                guests=books.guests.add(places, comes), paid=books.paid.add(places, comes * event.rate)
            )
        return books, earned * (self.problem.mean_rate / self.units.scale), event.units == 0

    def summed(
        self, terms: Callable[[Lanes, Blocks], Sequence[Lanes]], count: int, state: Any, arrival: Any
    ) -> Values:
        """`count` terms of each place's remoteness and blocks, summed over the request's places."""
        books, (event, given, rank), kinds = Books(*state), arrival, self.kinds
        event, pools = Event(*event), [1.0]
        if kinds.count > 1:
            row = event.kind * kinds.count + ops.minimum(rank, kinds.count - 1.0)
            pools = [ops.lookup(self.priced_in, row, pool) for pool in kinds.all]
        ask = Ask(event.units, event.chance, event.pending, pools, ops.where(rank >= kinds.count, 1.0, 0.0))

        def add(offset: Lanes, sums: Values) -> Values:
            row, columns = event.outlook + offset, range(1 + 2 * kinds.count)
            outlook = [ops.lookup(self.tape.outlooks, row, column) for column in columns]
            standing = self._standing(books, event.first + offset)
            found = terms(outlook[0], self.pricing.blocks(outlook, standing, ask, ops.maximum))
            return tuple(total + term for total, term in zip(sums, found))

        return ops.fold(add, (0.0,) * count, ops.where(given >= 0, event.length, 0.0), self.span)

    def worth(self, arrival: Any) -> tuple[Lanes, Lanes]:
        """The rate that the request is expected to pay, and its length."""
        event = Event(*Arrival(*arrival).event)
        return event.expected, event.length

    def usual_sizes(self, arrival: Any) -> Lanes:
        return Event(*Arrival(*arrival).event).units * (1 / (self.units.scale * self.problem.usual_quantity))

    def _standing(self, books: Books, place: Lanes) -> _Standing:
        def each(array: Any, is_kept: bool) -> list[Any]:
            return [array[kind * self.span + place] if is_kept else 0.0 for kind in self.kinds.all]

        rates = each(GuideRate(*books.guides).rate, self.pricing.has_guide_rates)
        doubtful = each(books.doubtful, self.has_doubts)
        return _Standing(each(books.used, True), doubtful, [GuideRate(rate=rate) for rate in rates])

    def _with_guide_rates(self, books: Books, event: Event, is_taken: Lanes) -> Books:
        kinds, demand = self.kinds, event.counted * self.units.scale
        shares = [
            demand * (1 / size) * (ops.lookup(1.0 * flags, event.kind) if kinds.count > 1 else 1.0)
            for size, flags in zip(kinds.pooled(self.units.rooms), kinds.is_confined)
        ]

        def note(place: Lanes, arrays: Values) -> Values:
            is_held = (event.first <= place) & (place < event.first + event.length) & (event.is_wanted > 0)
            row, is_booked = event.outlook + place - event.first, ops.where(is_taken, 1.0, 0.0)
            for pool, share in enumerate(shares):
                index = pool * self.span + place
                before = GuideRate(*(array.inside(index) for array in arrays))
                mean = ops.lookup(self.tape.outlooks, row, 1 + 2 * kinds.count + pool)
                changes = zip(arrays, before.after(mean, share, is_booked, ops.maximum), before)
                arrays = tuple(x.set_inside(index, ops.where(is_held, new, old)) for x, new, old in changes)
            return arrays

        return books._replace(guides=GuideRate(*ops.fold(note, tuple(books.guides), self.span)))

    def _turned_away(self, books: Books, places: slice, kind: Lanes, comes: Lanes, rate: Lanes) -> Lanes:
        """How much more it costs with these guests."""
        problem, room = self.problem, ops.lookup(np.array(self.units.rooms), kind)

        def cost(guests: Lanes, paid: Lanes) -> Lanes:
            each = problem.cost_of_turning_away(problem.mean_rate * paid / ops.maximum(guests, 1.0))
            return ops.maximum(guests - room, 0.0) * each * (1 / problem.mean_rate)

        def add(offset: Lanes, total: Lanes) -> Lanes:
            guests, paid = books.guests[places.start + offset], books.paid[places.start + offset]
            return total + cost(guests + comes, paid + comes * rate) - cost(guests, paid)

        return ops.fold(add, 0.0, places.stop - places.start, self.span)
