"""Options that are listed as values. A problem speaks in those, and the rest of the package in places."""

import collections
import functools
import keyword
import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from onlineco import ops
from onlineco.contract.amounts import LONE, Amount, Amounts
from onlineco.core.errors import UserError
from onlineco.core.options import Choices, Mixed, OfOption, Partway, Turns, entry, listed_in
from onlineco.core.rules import Values
from onlineco.language.flat import as_json
from onlineco.language.values import OneOf, is_constant, is_number, one_of
from onlineco.ops import Lanes
from onlineco.ops.arrays import OneHot, only_if, tracer

CHOICE = "choice is"  # the name of the flags that tell choices apart, unless they are alike
_MOST_NAMING, _MOST_LABELS = 4, 64  # values. So few numbers may be mere names; more labels get no flags.
_CLOSE = 1e-9  # of the largest amount, for 0.15 to be found in a linspace
MOST_SEARCHED = 1024  # combinations of the choices' values


class Listed:
    """The values of one choice. `amounts` has a row for each, with NaN for a label."""

    def __init__(self, name: str, given: Any) -> None:
        if (
            isinstance(given, str | Mapping | set | frozenset)
            or not hasattr(given, "__len__")
            or not len(given)
        ):
            raise UserError(f"{name} must be a list of values, not {given!r:.60}")
        self.name, self.values = name, list(map(_plain, given))
        rows = list(map(_numbers_in, self.values))
        width = max(map(len, rows))
        self.amounts = np.array([row if len(row) == width else [math.nan] * width for row in rows], float)
        if any(not math.isfinite(x) for row in rows for x in row):
            raise UserError(f"{name} must be finite")
        if len(set(map(repr, self.values))) < len(self.values):
            raise UserError(f"{name} has a value twice")
        self.is_numeric = bool(width) and not np.isnan(self.amounts).any()
        self.is_flagged = len(self) <= (_MOST_NAMING if self.is_numeric else _MOST_LABELS)
        self.numbers = self.amounts if self.is_numeric else np.arange(len(self), dtype=float)[:, None]
        strides = set(np.diff(self.values)) if all(type(x) is int for x in self.values) else set()
        self.stride = int(strides.pop()) if len(strides) == 1 else None  # which saves reading a table

    def __len__(self) -> int:
        return len(self.values)

    def value(self, place: Lanes) -> Any:
        place = ops.maximum(place, 0)
        return self.values[0] + self.stride * place if self.stride else one_of(self.values, place)

    def place(self, value: Any) -> Lanes:
        """Anything that is not among the values is an error."""
        found = self._search(value)
        if tracer.get():
            tracer.get().faults.report(
                found < 0, f"a rule or `candidates` gave what is not among {self.name}"
            )
        elif found < 0:
            raise UserError(f"{value!r:.60} is not among {self.name}")
        return ops.maximum(found, 0)

    def _search(self, value: Any) -> Lanes:
        if isinstance(value, OneOf):
            return one_of(list(map(self._search, value.values)), value.index)
        if is_constant(value):
            value = _plain(value)
            if value in self.values:
                return self.values.index(value)
            if value in (written := list(map(_plain, as_json(self.values)))):  # as JSON has it
                return written.index(value)
        numbers = value if isinstance(value, tuple) else (value,)
        if len(numbers) != self.amounts.shape[1] or not all(map(is_number, numbers)):
            return -1
        if self.stride:
            place = ops.floor((numbers[0] - self.values[0]) / self.stride)
            return ops.where((place < len(self)) & (self.value(place) == numbers[0]), place, -1)
        slack = (1e-6 if tracer.get() and tracer.get().fast_math else _CLOSE) * np.nanmax(abs(self.amounts))

        def look(place: Lanes, found: Lanes) -> Lanes:
            distance = sum(abs(ops.lookup(self.amounts, place, k) - x) for k, x in enumerate(numbers))
            return ops.where(distance <= slack, place, found)

        return ops.fold(look, -1, len(self))


class Listing:
    """`options` as a list of values or an `Amount`, or as such by the `fields` of several choices.

    `names` and `lists` are those of the listed choices. Amounts alone come after a choice of one value.
    """

    def __init__(self, given: Any) -> None:
        self.fields = tuple(map(_checked_name, given)) if isinstance(given, Mapping) else ()
        each = given if isinstance(given, Mapping) else {LONE: given}
        amounts = {name: x for name, x in each.items() if isinstance(x, Amount)}
        self.amounts: Any = Amounts(amounts) if amounts else None
        self.names = tuple(name for name in self.fields if name not in amounts)
        self.lists = [Listed(f"the options for {name}", given[name]) for name in self.names]
        self.turns = Turns(tuple(map(len, self.lists))) if self.lists else None
        self.lists = self.lists or [Listed("the options", [None] if amounts else given)]
        self.options = sum(map(len, self.lists))
        if self.options < 2 and (self.turns or not amounts):
            raise UserError("options must list at least two values")

    def value(self, action: Any) -> Any:
        """What the problem's methods get, and `decide` gives. An amount that is yet to be chosen is None."""
        if not (self.fields or self.amounts):
            return self.lists[0].value(action)
        places = self.turns.as_action(listed_in(action)) if self.turns else ()
        found = {name: own.value(x) for name, own, x in zip(self.names, self.lists, places)}
        found |= self.amounts.values(action.amounts) if isinstance(action, Mixed) else {}
        return option_class(self.fields)(*map(found.get, self.fields)) if self.fields else found.get(LONE)

    def action(self, value: Any, is_fact: bool = False) -> Any:
        """The inverse of `value`. Several choices may also come as a list or a dictionary.

        An amount is held to its range, but one that `is_fact` must lie there.
        """
        if not (self.fields or self.amounts):
            return self.lists[0].place(value)
        if isinstance(value, OneOf) and self.fields:
            return one_of(list(map(self.action, value.values)), value.index)
        given = self._by_name(value) if self.fields else {LONE: value}
        places = tuple(own.place(given[name]) for name, own in zip(self.names, self.lists))
        return Mixed(places or 0, self.amounts.entries(given, is_fact)) if self.amounts else places

    def _by_name(self, value: Any) -> Mapping[str, Any]:
        if isinstance(value, Mapping) and value.keys() == set(self.fields):
            return value
        if not isinstance(value, tuple | list | np.ndarray) or len(value) != len(self.fields):
            raise UserError(f"a decision needs a value for each of {', '.join(self.fields)}")
        return dict(zip(self.fields, value))

    def identity(self, option: Lanes) -> dict[str, Any]:
        """What the policy sees of an option itself."""
        found: dict[str, Any] = {}
        if self.options == 1:
            return found
        if self.turns:
            found["option"] = number = ops.lookup(self._numbers, option)
            found["option, by choice"] = OneHot(len(self.lists), entry(self.turns.owners, option), number)
        elif (own := self.lists[0]).is_numeric or not own.is_flagged:
            names = (
                ["option"]
                if own.numbers.shape[1] == 1
                else map("option[{}]".format, range(len(own.values[0])))
            )
            found = {name: ops.lookup(own.numbers, option, k) for k, name in enumerate(names)}
        if count := int(self._flags.sum()):
            place = ops.lookup(self._flags.cumsum().clip(min=1) - 1, option)
            found["option is"] = OneHot(count, place, ops.lookup(self._flags, option))
        return found

    def so_far(self, choice: Lanes, chosen: Values) -> dict[str, Any]:
        """What the policy sees of the choice at hand, and of the earlier ones."""
        earlier = zip(self.names[:-1], self.lists, chosen)
        return {CHOICE: OneHot(len(self.lists), choice)} | {
            f"chosen {name}": ops.lookup(own.numbers, place, 0) for name, own, place in earlier
        }

    @functools.cached_property
    def _numbers(self) -> np.ndarray:
        return np.concatenate([own.numbers[:, 0] for own in self.lists])

    @functools.cached_property
    def _flags(self) -> np.ndarray:
        """Whether each option has one."""
        return np.repeat([own.is_flagged for own in self.lists], list(map(len, self.lists)))


@functools.cache
def option_class(names: tuple[str, ...]) -> Any:
    make: Any = collections.namedtuple
    kind = make("Option", names)
    kind.__reduce__ = lambda option: (_option, (names, tuple(option)))
    return kind


def _option(names: tuple[str, ...], values: tuple[Any, ...]) -> Any:
    return option_class(names)(*values)


def _checked_name(name: Any) -> str:
    if not (isinstance(name, str) and name.isidentifier()) or keyword.iskeyword(name) or name.startswith("_"):
        raise UserError(f"a choice is read as option.NAME, so its name cannot be {name!r:.60}")
    return name


def _plain(value: Any) -> Any:
    """The same, whether or not it has been through JSON."""
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    return tuple(map(_plain, value)) if isinstance(value, list) else value


def _numbers_in(value: Any) -> list[Any]:
    entries = list(value) if isinstance(value, tuple) else [value]
    return entries if all(isinstance(x, Real) for x in entries) else []


def placed_choices(spoken: Choices) -> Choices:
    listing: Listing = spoken.listing
    turns = listing.turns

    def allowed(t: Lanes, state: Values, arrival: Any) -> OfOption:
        judge = spoken.allowed(t, state, _own(arrival))

        def allows(option: Lanes) -> Lanes:
            choice, action = _situation(listing, arrival, option)
            found = judge(listing.value(action))
            if isinstance(found, Mapping):
                return entry(_flags_by_choice(listing, found), choice)
            if not turns or turns.combinations > MOST_SEARCHED or found is True:
                return found
            return _can_be_completed(listing, judge, choice, action)

        return allows

    def allows_whole(t: Lanes, state: Values, arrival: Values) -> OfOption:
        def allows(action: Values) -> Lanes:
            found = spoken.allowed(t, state, arrival)(listing.value(action))
            flags = _flags_by_choice(listing, found) if isinstance(found, Mapping) else [found]
            return sum(map(ops.flag, flags)) == len(flags)

        return allows

    def candidates(t: Lanes, state: Values, arrival: Any) -> Any:
        found = spoken.candidates(t, state, _own(arrival))
        if found is not None and turns:
            raise UserError(
                "with several choices, let `eligible` say what may be chosen, and not `candidates`"
            )
        if turns and isinstance(arrival, Partway):
            start = entry(turns.starts, arrival.choice)
            return entry(turns.sizes, arrival.choice), lambda slot: start + slot
        if found is None or tracer.get() is None:
            return found if found is None else list(map(listing.action, found))
        count, candidate = found
        return count, lambda slot: listing.action(candidate(slot))

    return replace(
        spoken,
        allowed=allowed,
        must_accept=lambda t, state, arrival: True,
        candidates=candidates,
        turns=turns,
        allows_whole=allows_whole,
    )


def placed_observer(observe: Callable[..., Any], takes_option: bool, choices: Choices) -> Callable[..., Any]:
    """It need not work for an option that is not eligible."""
    listing: Listing = choices.listing

    def shared(t: Lanes, state: Values, arrival: Any) -> Any:
        return _for_the_choice(listing, observe(t, state, _own(arrival))(0), arrival)

    def of_option(t: Lanes, state: Values, arrival: Any, option: Lanes) -> Any:
        _, action = _situation(listing, arrival, option)
        with only_if(tracer.get() is None or choices.allowed(t, state, arrival)(option)):
            observed = observe(t, state, _own(arrival))(listing.value(action))
        return _for_the_choice(listing, observed, arrival)

    return of_option if takes_option else shared


def _own(arrival: Any) -> Values:
    return arrival.arrival if isinstance(arrival, Partway) else arrival


def _situation(listing: Listing, arrival: Any, option: Lanes) -> tuple[Lanes, Any]:
    """The option's choice, and the action with that option. What is not yet chosen has its first value."""
    if not (turns := listing.turns):
        return 0, option
    if not isinstance(arrival, Partway):
        arrival = Partway(arrival, entry(turns.owners, option), (0,) * len(turns))
    return arrival.choice, turns.taking(arrival.chosen, arrival.choice, option)


def _flags_by_choice(listing: Listing, flags: Mapping[str, Lanes]) -> list[Lanes]:
    if unknown := flags.keys() - set(listing.names):
        raise UserError(f"`eligible` gives a flag for {min(map(str, unknown))}, which is no choice")
    return [flags.get(name, True) for name in listing.names]


def _can_be_completed(listing: Listing, judge: OfOption, choice: Lanes, action: Values) -> Lanes:
    """Whether any values of the later choices make the whole eligible."""
    turns: Any = listing.turns
    counts = [math.prod(turns.sizes[k + 1 :]) for k in range(len(turns))]

    def completed(number: Lanes) -> Lanes:
        return ops.flag(judge(listing.value([a + b for a, b in zip(action, turns.as_action(number))])))

    if tracer.get() is None:
        return any(map(completed, range(counts[choice])))
    return ops.fold(lambda number, found: found | completed(number), False, entry(counts, choice), counts[0])


def _for_the_choice(listing: Listing, observed: Any, arrival: Any) -> Any:
    """If there is a dictionary under each choice's name, a choice sees its own alone."""
    if not listing.turns or observed is None:
        return observed
    at = arrival if isinstance(arrival, Partway) else Partway(arrival, 0, (0,) * len(listing.turns))
    named = observed._asdict() if hasattr(observed, "_fields") else observed
    named = named if isinstance(named, Mapping) else {"x": named}
    rows = [named.get(name) for name in listing.names]
    if not all(isinstance(row, Mapping) for row in rows):
        return {**named, **listing.so_far(at.choice, at.chosen)}
    return _picked(rows, at.choice) | {name: x for name, x in named.items() if name not in listing.names}


def _picked(rows: list[Any], choice: Lanes) -> Any:
    first = rows[0]
    if not isinstance(first, Mapping | tuple | list):
        return entry(rows, choice)
    keys = [list(row) if isinstance(row, Mapping) else list(range(len(row))) for row in rows]
    if any(own != keys[0] for own in keys):
        raise UserError("observe must give the same variables for each choice")
    found = {key: _picked([row[key] for row in rows], choice) for key in keys[0]}
    return found if isinstance(first, Mapping) else list(found.values())
