"""Gives the methods of a problem whose options are listed the places that the rest of the package takes."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from onlineco import ops
from onlineco.adapter.listing import Listing
from onlineco.core.errors import UserError
from onlineco.core.options import Choices, OfOption
from onlineco.core.rules import Values
from onlineco.core.turns import Partway, entry
from onlineco.ops import Lanes
from onlineco.ops.arrays import only_if, tracer

MOST_SEARCHED = 1024  # combinations of the choices' values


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
