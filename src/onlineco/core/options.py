"""Choosing among many options, in loops: code and time grow with the options on offer, not with
their square.
"""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from onlineco import ops
from onlineco.core.errors import UserError
from onlineco.core.rng import MASK
from onlineco.core.rules import LOGIT_LIMIT, Observer, Rule, Values, any_of, as_flags
from onlineco.ops import Lanes

Score = Callable[[Lanes], Lanes]  # of an option

_NEVER = -1e30  # a logit


def takes(method: Callable[..., Any], parameter: str) -> bool:
    return parameter in inspect.signature(method).parameters


def by_option(method: Callable[..., Any], options: int, *at: Any) -> Callable[[Lanes], Any]:
    """A problem's method as a function of the option, whether it takes `option` or gives a tuple of all."""
    if takes(method, "option"):
        return lambda option: method(*at, option=option)
    found = method(*at)
    if options == 1 or not isinstance(found, tuple | list | ops.Array):
        return lambda option: found
    name = getattr(method, "__name__", "a method")
    if len(found) != options:
        raise UserError(f"{name} must give {options} values (one per option), not {len(found)}")
    if isinstance(found, ops.Array) or not isinstance(found[0], tuple | list | Mapping):
        return ops.array(found).inside
    if len(set(map(len, found))) > 1:
        raise UserError(f"{name} must return as many variables for each option")
    columns = [
        ops.array(x) for x in zip(*(each.values() if isinstance(each, Mapping) else each for each in found))
    ]
    names = list(found[0]) if isinstance(found[0], Mapping) else getattr(found[0], "_fields", None)

    def picked(option: Lanes) -> Any:
        values = tuple(column.inside(option) for column in columns)
        return dict(zip(names, values)) if names else values

    return picked


class Menu(NamedTuple):
    """What can be chosen in one state."""

    options: int
    count: Lanes  # of the candidates, among which is every option that is allowed
    candidate: Callable[[Lanes], Lanes]
    allowed: Callable[[Lanes], Lanes]
    is_forced: Lanes

    def fold(self, step: Callable[[Lanes, Lanes, Any], Any], first: Any) -> Any:
        """`step` takes a candidate, whether it is allowed, and the result so far."""

        def one(slot: Lanes, so_far: Any) -> Any:
            option = self.candidate(slot)
            return step(option, ops.flag(self.allowed(option)), so_far)

        return ops.fold(one, first, self.count, self.options)

    def best(self, score: Score, to_decline: Lanes = 0.0) -> Lanes:
        """The allowed option with the highest score, or −1 if none beats `to_decline`.

        The first wins a tie.
        """

        def step(option: Lanes, is_allowed: Lanes, best: Values) -> Values:
            value = score(option)
            is_better = is_allowed & (value > best[1])
            return ops.where(is_better, option, best[0]), ops.where(is_better, value, best[1])

        return self.fold(step, (-1, ops.where(self.is_forced, _NEVER, to_decline)))[0]


@dataclass(frozen=True)
class Choices:
    """A problem's methods that say what can be chosen. By default anything can."""

    options: int = 1
    eligible: Callable[..., Any] = lambda t, state, arrival: True
    must_accept: Observer = lambda t, state, arrival: False
    candidates: Observer = lambda t, state, arrival: None

    def menu(self, *at: Any) -> Menu:
        count, candidate = self.candidates(*at) or (self.options, lambda slot: slot)
        return Menu(
            self.options, count, candidate, by_option(self.eligible, self.options, *at), self.must_accept(*at)
        )


class Spread(NamedTuple):
    """A softmax's sums, over weights e^(logit − top)."""

    top: Lanes
    total: Lanes
    differing: Lanes  # of the products of two different actions' weights
    weighted_logits: Lanes

    def chance(self, logit: Lanes) -> Lanes:
        return _weight(logit - self.top) / self.total


@dataclass(frozen=True)
class Softmax(Rule):
    """The log-linear policy of §2.1, where declining has logit 0 and a barred option has chance 0."""

    choices: Choices
    logits: Callable[[Lanes, Values, Values], Score]
    is_greedy: bool = False

    is_constrained = True

    def choose(self, t: Lanes, state: Values, arrival: Values, uniform: Lanes) -> Lanes:
        menu, logit = self.choices.menu(t, state, arrival), self.logits(t, state, arrival)
        return menu.best(logit) if self.is_greedy else _drawn(menu, logit, 0.0, uniform)

    def likeliest(self) -> Rule:
        return replace(self, is_greedy=True)

    def chances(self, t: Lanes, state: Values, arrival: Values) -> Values:
        menu, logit = self.choices.menu(t, state, arrival), self.logits(t, state, arrival)
        if self.is_greedy:
            taken = as_flags(menu.best(logit), menu.options)
            return tuple(1.0 * flag for flag in (~any_of(taken), *taken))
        spread = _spread(menu, logit)
        chances = ops.tabulate(
            menu.options, lambda k: ops.where(menu.allowed(k), spread.chance(logit(k)), 0.0)
        )
        return ops.where(ops.flag(menu.is_forced) & (spread.top > _NEVER), 0.0, spread.chance(0.0)), *chances

    def entropy(self, t: Lanes, state: Values, arrival: Values) -> Lanes:
        spread = _spread(self.choices.menu(t, state, arrival), self.logits(t, state, arrival))
        return ops.log(spread.total) - spread.weighted_logits / spread.total

    def disagreement(self, t: Lanes, state: Values, arrival: Values) -> Lanes:
        """Half the chance that two draws differ, which for one option is p(1 − p)."""
        spread = _spread(self.choices.menu(t, state, arrival), self.logits(t, state, arrival))
        return spread.differing / spread.total**2

    def pair(self, at: Any, first: Lanes, uniform: Lanes) -> tuple[Lanes, Values, Lanes]:
        """Given one draw: another that differs, the chances of both, and the pair's importance weight.

        That is the chance of the two, in either order, among pairs of draws that differ, over their
        chance here. It is 1 where there are just two actions, and 0 where there is one.
        """
        menu, logit = self.choices.menu(*at), self.logits(*at)
        spread, second = _spread(menu, logit), _drawn(_without(menu, first), logit, 0.0, uniform)

        def others_chance(action: Lanes) -> Lanes:  # 1 − π would lose it to rounding
            others = _spread(_without(menu, action), logit)
            return others.total * spread.chance(others.top)

        chances = tuple(
            spread.chance(ops.where(k < 0, 0.0, logit(ops.maximum(k, 0)))) for k in (first, second)
        )
        half = spread.differing / spread.total**2
        weight = 1 / (half / others_chance(first) + half / others_chance(second))
        return second, chances, ops.where(half > 0, weight, 0.0)


def _without(menu: Menu, action: Lanes) -> Menu:
    return menu._replace(
        allowed=lambda k: ops.flag(menu.allowed(k)) & (k != action),
        is_forced=ops.flag(menu.is_forced) | (action < 0),
    )


def _weight(relative_logit: Lanes) -> Lanes:
    return ops.exp(ops.maximum(ops.minimum(relative_logit, 0.0), -LOGIT_LIMIT))


def _spread(menu: Menu, logit: Score) -> Spread:
    first = ops.where(menu.is_forced, _NEVER, 0.0)
    top = menu.fold(lambda k, is_allowed, top: ops.where(is_allowed, ops.maximum(top, logit(k)), top), first)

    def step(option: Lanes, is_allowed: Lanes, sums: Values) -> Values:
        relative = ops.where(is_allowed, logit(option) - top, 0.0)
        weight = is_allowed * _weight(relative)
        return sums[0] + weight, sums[1] + weight * sums[0], sums[2] + weight * relative

    declining = ops.where(ops.flag(menu.is_forced) & (top > _NEVER), 0.0, _weight(-top))
    return Spread(top, *menu.fold(step, (declining, 0.0, declining * ops.minimum(-top, 0.0))))


def _drawn(menu: Menu, logit: Score, to_decline: Lanes, uniform: Lanes) -> Lanes:
    """The highest logit after Gumbel noise is a draw from the softmax.

    An option's noise depends on it and `uniform` alone, so two episodes on the same numbers choose
    alike wherever they can, even from different menus.
    """
    seed = ops.word(ops.floor(uniform * 2.0**24))

    def noise(option: Lanes) -> Lanes:
        bits = ((seed << 8) + (ops.word(option + 1) * 0x9E3779B9 & MASK)) & MASK
        for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):  # MurmurHash3's constants
            bits = (bits ^ (bits >> shift)) * factor & MASK
        return -ops.log(-ops.log(ops.single(bits >> 9) * 2.0**-23 + 2.0**-24))

    return menu.best(lambda option: logit(option) + noise(option), to_decline + noise(-1))
