"""The one model of an action, and the mask that holds any rule to it.

A step has one choice or several, and each takes an *option* from its `Menu`. Several are made in turn, and
their options lie end to end, so a menu, a score and a softmax each serve one choice at a time. Their *action*
has the place of each choice's value in its own list. `Choices` goes between options and whole actions.
Amounts are chosen after all those, and make the action a `Mixed` one.
"""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

from onlineco import ops
from onlineco.core.rules import DECLINE, Observer, Rule, Values
from onlineco.ops import Lanes
from onlineco.ops.arrays import only_if, unless_none

OfOption = Callable[[Lanes], Any]

NEVER = -1e30  # a score that nothing is below


class Partway(NamedTuple):
    """It stands for the arrival while one choice is made."""

    arrival: Values
    choice: Lanes
    chosen: Values  # an action, with 0 from this choice on


class Mixed(NamedTuple):
    listed: Any  # the action of the other choices, or 0 if there are none
    amounts: Any  # an array of their entries


def listed_in(action: Any) -> Any:
    return action.listed if isinstance(action, Mixed) else action


@dataclass(frozen=True)
class Turns:
    sizes: tuple[int, ...]

    def __len__(self) -> int:
        return len(self.sizes)

    @property
    def combinations(self) -> int:
        return math.prod(self.sizes)

    @cached_property
    def starts(self) -> list[int]:
        """Each choice's first option."""
        return [0, *itertools.accumulate(self.sizes[:-1])]

    @cached_property
    def owners(self) -> list[int]:
        """Each option's choice."""
        return [choice for choice, size in enumerate(self.sizes) for _ in range(size)]

    def partway(self, arrival: Values, choice: Lanes, action: Values) -> Partway:
        return Partway(arrival, choice, tuple(ops.where(k < choice, x, 0) for k, x in enumerate(action)))

    def option(self, choice: Lanes, action: Values) -> Lanes:
        return entry(self.starts, choice) + entry(action, choice)

    def taking(self, action: Values, choice: Lanes, option: Lanes) -> Values:
        """Where nothing was eligible the option is −1, and the first value is taken."""
        place = ops.maximum(option - entry(self.starts, choice), 0)
        return tuple(ops.where(choice == k, place, x) for k, x in enumerate(action))

    def chosen(self, arrival: Values, choose: Callable[[Partway], Lanes]) -> Values:
        def turn(choice: Lanes, action: Values) -> Values:
            return self.taking(action, choice, choose(Partway(arrival, choice, action)))

        return ops.fold(turn, (0,) * len(self), len(self))

    def parting(self, arrival: Values, actions: Values) -> tuple[Partway, Values]:
        """The first choice at which two actions differ, and their options there."""
        choice: Any = len(self) - 1
        for k, (one, other) in reversed(list(enumerate(zip(*actions)))):
            choice = ops.where(one != other, k, choice)
        return self.partway(arrival, choice, actions[0]), tuple(self.option(choice, x) for x in actions)

    def as_action(self, given: Any) -> Values:
        """From an action, or from its number among all of them, in which the last choice counts least."""
        if isinstance(given, tuple | list):
            return tuple(given)
        number, places = ops.maximum(given, 0), list[Lanes]()
        for size in reversed(self.sizes):
            number, places = number // size, [number % size, *places]
        return tuple(places)


def entry(entries: Any, place: Lanes) -> Any:
    """Of a few numbers or arrays."""
    if not isinstance(place, ops.Symbolic):
        return entries[place]
    if all(isinstance(x, int | float) for x in entries):
        return ops.lookup(entries, place)
    found = entries[0]
    for k, x in enumerate(entries[1:], start=1):
        found = ops.where(place == k, x, found)
    return found


class Menu(NamedTuple):
    """What can be chosen in one state. Its loops make code and time grow with the options on offer alone."""

    options: int
    count: Lanes  # of the candidates
    listed: Callable[[Lanes], Lanes] | None  # from 0, 1, ... to an option; None if all are candidates
    eligible: OfOption  # it need only be asked of a candidate
    is_forced: Lanes  # whether declining is barred
    lists_all: bool = False  # whether every eligible option is known to be a candidate
    is_costly: bool = False  # then `best` passes over an option that no lane is allowed

    def candidate(self, slot: Lanes) -> Lanes:
        return self.listed(slot) if self.listed else slot

    def allowed(self, option: Lanes) -> Lanes:
        if self.listed is None or self.lists_all:
            return self.eligible(option)
        return self.fold(lambda each, is_allowed, so_far: so_far | is_allowed & (each == option), False)

    def fold(self, step: Callable[[Lanes, Lanes, Any], Any], first: Any) -> Any:
        """`step` takes a candidate, whether it is allowed, and the result so far."""

        def one(slot: Lanes, so_far: Any) -> Any:
            option = self.candidate(slot)
            with only_if(is_allowed := ops.flag(self.eligible(option))):
                return step(option, is_allowed, so_far)

        return ops.fold(one, first, self.count, self.options)

    def best(self, score: OfOption, to_decline: Lanes = 0.0) -> Lanes:
        """The allowed option with the highest score, or −1 if none beats `to_decline`.

        The first wins a tie.
        """

        def step(option: Lanes, is_allowed: Lanes, so_far: Values) -> Values:
            def compare(so_far: Values) -> Values:
                leader, highest = so_far
                value = score(option)
                is_better = is_allowed & (value > highest)
                return ops.where(is_better, option, leader), ops.where(is_better, value, highest)

            return unless_none(is_allowed, compare, so_far) if self.is_costly else compare(so_far)

        leader, _ = self.fold(step, (DECLINE, ops.where(self.is_forced, NEVER, to_decline)))
        return leader

    def without(self, action: Lanes) -> "Menu":
        return self._replace(
            eligible=lambda option: ops.flag(self.eligible(option)) & (option != action),
            is_forced=ops.flag(self.is_forced) | (action < 0),
        )


@dataclass(frozen=True)
class Choices:
    """A problem's methods of (t, state, arrival) that say what can be chosen. By default anything can."""

    options: int = 1
    allowed: Callable[..., OfOption] = lambda t, state, arrival: lambda option: True
    must_accept: Observer = lambda t, state, arrival: False
    candidates: Observer = lambda t, state, arrival: None
    listing: Any = None  # of the options' values, if they have any: see `contract.listing`
    turns: Turns | None = None  # if a step has several choices
    allows_whole: Callable[..., OfOption] = lambda t, state, arrival: lambda action: True  # of those
    lists_all: bool = False  # see `Menu`

    @property
    def sizes(self) -> tuple[int, ...]:
        """How many options each choice of a step has."""
        return self.turns.sizes if self.turns else (self.options,)

    @property
    def count(self) -> int:
        """Of the choices in a step."""
        return len(self.sizes)

    @property
    def combinations(self) -> int:
        """How many whole actions a step has."""
        return math.prod(self.sizes)

    @property
    def amounts(self) -> Any:
        """None, or see `contract.amounts`."""
        return self.listing and self.listing.amounts

    def action(self, numbers: Any) -> Any:
        """From a place for each choice, and then the entries of any amounts, which default to their least.

        The action of a single choice is that place, or −1 for declining.
        """
        if not self.amounts:
            return tuple(numbers) if self.turns else numbers[0]
        places = tuple(ops.floor(numbers[k]) for k in range(self.count))
        entries = self.amounts.at(lambda entry: 0.0)
        if len(numbers) > self.count:
            entries = ops.tabulate(self.amounts.count, lambda entry: numbers[self.count + entry])
        return Mixed(places if self.turns else 0, entries)

    def numbers(self, action: Any) -> ops.Array:
        """The inverse of `action`."""
        listed = listed_in(action)
        places = ops.array(listed if self.turns else [ops.floor(listed)])
        if not self.amounts:
            return places

        def number(k: Lanes) -> Lanes:
            return ops.where(k < self.count, places[k], action.amounts[k - self.count])

        return ops.tabulate(self.count + self.amounts.count, number)

    def last(self, arrival: Values, listed: Any) -> tuple[Any, Lanes]:
        """The arrival as the last choice has it, and the option that was taken there."""
        at = self.turns.partway(arrival, self.count - 1, listed) if self.turns else arrival
        return at, self.option(at, listed)

    def option(self, arrival: Any, action: Any) -> Lanes:
        """What the action takes at the choice that `chosen` gave this arrival for."""
        listed = listed_in(action)
        return self.turns.option(arrival.choice, self.turns.as_action(listed)) if self.turns else listed

    def chosen(self, arrival: Values, choose: Callable[[Any], Lanes]) -> Any:
        """The action. `choose` is given the arrival, or a `Partway` for each choice."""
        return self.turns.chosen(arrival, choose) if self.turns else choose(arrival)

    def parting(self, arrival: Values, actions: Values) -> tuple[Any, Values]:
        return self.turns.parting(arrival, actions) if self.turns else (arrival, actions)

    def permits(self, t: Lanes, state: Values, arrival: Values, action: Any) -> Lanes:
        """Whether a policy could take that action."""
        if self.turns or self.amounts:
            return ops.flag(self.allows_whole(t, state, arrival)(listed_in(action)))
        menu = self.menu(t, state, arrival)
        is_offered = menu.fold(lambda option, allowed, so_far: so_far | allowed & (option == action), False)
        unasked = ops.where(menu.is_forced, _fallback(menu, True), DECLINE)  # if the policy wants none
        return is_offered | (action == (ops.maximum(unasked, 0) if self.listing else unasked))

    def whole_menu(self, t: Lanes, state: Values, arrival: Values) -> Menu:
        """With several choices, its options are the numbers of all their combinations."""
        if not (turns := self.turns):
            return self.menu(t, state, arrival)
        count, allows = turns.combinations, self.allows_whole(t, state, arrival)
        return Menu(count, count, None, lambda number: allows(turns.as_action(number)), True)

    def menu(self, t: Lanes, state: Values, arrival: Values) -> Menu:
        at = t, state, arrival
        count, candidate = self.candidates(*at) or (self.options, None)
        return Menu(self.options, count, candidate, self.allowed(*at), self.must_accept(*at), self.lists_all)


@dataclass(frozen=True)
class Masked(Rule):
    """`rule`, held to `choices`.

    If it `bars`, an option that is not eligible gives way to declining. Where declining is barred, it
    gives way to the options in proportion or, if the rule would take none, to the first eligible one.
    """

    rule: Rule
    choices: Choices
    bars: bool = True

    def chances(self, t: Lanes, state: Values, arrival: Values) -> Values:
        menu = self.choices.menu(t, state, arrival)
        chances = self.rule.chances(t, state, arrival)
        if self.bars:
            chances = _barring(menu, chances)
        return chances if menu.is_forced is False else _forcing(menu, chances)

    def choose(self, t: Lanes, state: Values, arrival: Values, uniform: Lanes) -> Lanes:
        action = self.rule.choose(t, state, arrival, uniform)
        choices = self.choices
        held = choices.chosen(
            arrival, lambda at: self._held(choices.menu(t, state, at), choices.option(at, action))
        )
        return action._replace(listed=held) if isinstance(action, Mixed) else held

    def _held(self, menu: Menu, action: Lanes) -> Lanes:
        if self.bars:
            option = 0 if menu.options == 1 else ops.maximum(action, 0)
            action = ops.where(ops.flag(menu.allowed(option)), action, DECLINE)
        if menu.is_forced is False:
            return action
        is_missed = ops.flag(menu.is_forced) & (action < 0)
        return ops.where(is_missed, _fallback(menu, is_missed), action)

    def entropy(self, t: Lanes, state: Values, arrival: Values) -> Lanes:
        if self.choices.options > 1:
            return super().entropy(t, state, arrival)
        menu = self.choices.menu(t, state, arrival)
        entropy = ops.where(menu.is_forced, 0.0, self.rule.entropy(t, state, arrival))
        return ops.where(menu.allowed(0), entropy, 0.0) if self.bars else entropy

    def covers(self, t: Lanes, state: Values, arrival: Values) -> Lanes:
        return self.rule.covers(t, state, arrival)

    def likeliest(self) -> Rule:
        return replace(self, rule=self.rule.likeliest())


def _barring(menu: Menu, chances: Values) -> Values:
    declining, *taking = chances
    allowed = [ops.flag(menu.allowed(option)) for option in range(menu.options)]
    kept = [ops.where(is_allowed, chance, 0.0) for is_allowed, chance in zip(allowed, taking)]
    if menu.options == 1:  # 1 − p would lose the digits of a small chance to decline
        return ops.where(allowed[0], declining, 1.0), *kept
    return 1 - sum(kept), *kept


def _forcing(menu: Menu, chances: Values) -> Values:
    declining, *taking = chances
    total, fallback, is_forced = sum(taking), _fallback(menu, True), ops.flag(menu.is_forced)
    for option, chance in enumerate(taking):
        if_forced = ops.where(total > 0, chance / ops.maximum(total, 1e-30), fallback == option)
        taking[option] = ops.where(is_forced, if_forced, chance)
    return ops.where(is_forced & ((total > 0) | (fallback >= 0)), 0.0, declining), *taking


def _fallback(menu: Menu, is_needed: Lanes) -> Lanes:
    """The first eligible option. The only one is taken even if it is not eligible."""
    if menu.options == 1:
        return 0
    return menu._replace(count=ops.where(is_needed, menu.count, 0)).best(lambda option: 1.0)
