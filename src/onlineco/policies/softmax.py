"""The log-linear policy of §2.1 over many options, where declining has logit 0."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from onlineco import ops
from onlineco.core.errors import UserError
from onlineco.core.options import NEVER, Choices, Menu, OfOption, Turns
from onlineco.core.rng import MASK
from onlineco.core.rules import DECLINE, LOGIT_LIMIT, Rule, Values, certainty
from onlineco.ops import Lanes
from onlineco.ops.arrays import unless_none


class Spread(NamedTuple):
    """A softmax's sums, over weights e^(logit − top)."""

    top: Lanes
    total: Lanes
    differing: Lanes  # of the products of two different actions' weights
    weighted_logits: Lanes

    def chance(self, logit: Lanes) -> Lanes:
        return _weight(logit - self.top) / self.total

    @property
    def disagreement(self) -> Lanes:
        """Half the chance that two draws differ, which for one option is p(1 − p)."""
        return self.differing / self.total**2


class Pair(NamedTuple):
    """Two draws that differ."""

    actions: Values
    chances: Values
    weight: Lanes  # for importance sampling


@dataclass(frozen=True)
class Softmax(Rule):
    """It reads the menu by itself, so that an option which is not eligible has chance 0."""

    choices: Choices
    logits: Callable[[Lanes, Values, Values], OfOption]
    is_greedy: bool = False
    is_costly: bool = False  # whether a logit takes so long that each should be worked out just once

    is_constrained = True

    def choose(self, t: Lanes, state: Values, arrival: Values, uniform: Lanes) -> Lanes:
        menu = self.choices.menu(t, state, arrival)._replace(is_costly=self.is_costly)
        logit = self.logits(t, state, arrival)
        return menu.best(logit) if self.is_greedy else _drawn(menu, logit, uniform)

    def likeliest(self) -> Rule:
        return replace(self, is_greedy=True)

    def chances(self, t: Lanes, state: Values, arrival: Values) -> Values:
        menu, logit = self._offer(t, state, arrival)
        if self.is_greedy:
            return certainty(menu.best(logit), menu.options)
        spread = _spread(menu, logit)
        taking = ops.tabulate(
            menu.options, lambda option: ops.where(menu.allowed(option), spread.chance(logit(option)), 0.0)
        )
        cannot_decline = ops.flag(menu.is_forced) & (spread.top > NEVER)
        return ops.where(cannot_decline, 0.0, spread.chance(0.0)), *taking

    def entropy(self, t: Lanes, state: Values, arrival: Values) -> Lanes:
        spread = _spread(*self._offer(t, state, arrival))
        return ops.log(spread.total) - spread.weighted_logits / spread.total

    def disagreement(self, t: Lanes, state: Values, arrival: Values, taken: Any = None) -> Lanes:
        return _spread(*self._offer(t, state, arrival)).disagreement

    def pair(self, t: Lanes, state: Values, arrival: Values, first: Lanes, uniform: Lanes) -> Pair:
        """Given one draw, another that differs.

        The weight is the chance of the two, in either order, among pairs of draws that differ, over their
        chance here. It is 1 where there are just two actions, and 0 where there is one.
        """
        menu, logit = self._offer(t, state, arrival)
        spread = _spread(menu, logit)
        second = _drawn(menu.without(first), logit, uniform)

        def chance_of(action: Lanes) -> Lanes:
            return spread.chance(ops.where(action < 0, 0.0, logit(ops.maximum(action, 0))))

        def chance_of_others(action: Lanes) -> Lanes:  # 1 − π would lose it to rounding
            others = _spread(menu.without(action), logit)
            return others.total * spread.chance(others.top)

        half = spread.disagreement
        weight = 1 / (half / chance_of_others(first) + half / chance_of_others(second))
        return Pair((first, second), (chance_of(first), chance_of(second)), ops.where(half > 0, weight, 0.0))

    def with_runner_up(self, t: Lanes, state: Values, arrival: Values, uniform: Lanes) -> Pair:
        """A draw, and a draw from the others, in one pass. The weight is the chance of those others."""
        menu = self.choices.menu(t, state, arrival)
        logit = self.logits(t, state, arrival)
        noise = _noise(uniform)

        def enter(option: Lanes, is_allowed: Lanes, so_far: Values) -> Values:
            def ranked(so_far: Values) -> Values:
                first, highest, second, next_highest, first_logit, top, total = so_far
                own = ops.where(is_allowed, logit(option), NEVER)
                score, new_top = own + noise(option), ops.maximum(top, own)
                is_first, is_second = score > highest, score > next_highest
                return (
                    ops.where(is_first, option, first),
                    ops.where(is_first, score, highest),
                    ops.where(is_first, first, ops.where(is_second, option, second)),
                    ops.where(is_first, highest, ops.where(is_second, score, next_highest)),
                    ops.where(is_first, own, first_logit),
                    new_top,
                    total * _weight(top - new_top) + is_allowed * _weight(own - new_top),
                )

            return unless_none(is_allowed, ranked, so_far)

        declining = ops.where(menu.is_forced, NEVER, 0.0)
        start = DECLINE, declining + noise(DECLINE), DECLINE, NEVER, declining, declining, 1.0
        first, _, second, next_highest, first_logit, top, total = menu.fold(enter, start)
        others = ops.where(next_highest > NEVER / 2, 1 - _weight(first_logit - top) / total, 0.0)
        return Pair((first, second), (), ops.maximum(others, 0.0))

    def _offer(self, t: Lanes, state: Values, arrival: Values) -> tuple[Menu, OfOption]:
        """For several passes over the options."""
        menu, logit = self.choices.menu(t, state, arrival), self.logits(t, state, arrival)
        if not self.is_costly:
            return menu, logit

        def enter(option: Lanes, is_allowed: Lanes, found: ops.Array) -> ops.Array:
            return unless_none(is_allowed, lambda found: found.set_inside(option, logit(option)), found)

        return menu, menu.fold(enter, ops.array([False] * menu.options)).inside


def _weight(relative_logit: Lanes) -> Lanes:
    return ops.exp(ops.maximum(ops.minimum(relative_logit, 0.0), -LOGIT_LIMIT))


def _spread(menu: Menu, logit: OfOption) -> Spread:
    def highest(option: Lanes, is_allowed: Lanes, top: Lanes) -> Lanes:
        return ops.where(is_allowed, ops.maximum(top, logit(option)), top)

    top = menu.fold(highest, ops.where(menu.is_forced, NEVER, 0.0))

    def add(option: Lanes, is_allowed: Lanes, sums: Values) -> Values:
        total, differing, weighted_logits = sums
        relative = ops.where(is_allowed, logit(option) - top, 0.0)
        weight = is_allowed * _weight(relative)
        return total + weight, differing + weight * total, weighted_logits + weight * relative

    declining = ops.where(ops.flag(menu.is_forced) & (top > NEVER), 0.0, _weight(-top))
    return Spread(top, *menu.fold(add, (declining, 0.0, declining * ops.minimum(-top, 0.0))))


def _drawn(menu: Menu, logit: OfOption, uniform: Lanes) -> Lanes:
    """The highest logit after Gumbel noise is a draw from the softmax.

    An option's noise depends on it and `uniform` alone, so two episodes on the same numbers choose
    alike wherever they can, even from different menus.
    """
    noise = _noise(uniform)
    return menu.best(lambda option: logit(option) + noise(option), noise(DECLINE))


def _noise(uniform: Lanes) -> OfOption:
    spun = spun_from(uniform)
    return lambda option: -ops.log(-ops.log(spun(option)))


def spun_from(uniform: Lanes) -> OfOption:
    """Further uniform numbers, one for each whole number from −1."""
    seed = ops.word(ops.floor(uniform * 2.0**24))

    def spun(number: Lanes) -> Lanes:
        bits = ((seed << 8) + (ops.word(number + 1) * 0x9E3779B9 & MASK)) & MASK
        for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):  # MurmurHash3's constants
            bits = (bits ^ (bits >> shift)) * factor & MASK
        return ops.single(bits >> 9) * 2.0**-23 + 2.0**-24

    return spun


@dataclass(frozen=True)
class InTurn(Rule):
    each: Softmax
    turns: Turns

    is_constrained = True

    def choose(self, t: Lanes, state: Values, arrival: Values, uniform: Lanes) -> Values:
        return self.turns.chosen(arrival, lambda partway: self.each.choose(t, state, partway, uniform))

    def likeliest(self) -> Rule:
        return replace(self, each=replace(self.each, is_greedy=True))

    def chances(self, t: Lanes, state: Values, arrival: Values) -> Values:
        raise UserError("with several choices, the chances of each depend on the earlier ones")

    def disagreement(self, t: Lanes, state: Values, arrival: Values, taken: Values) -> Lanes:
        """The sum over the choices, each after those that were `taken`."""
        return self._weighed(t, state, arrival, taken, 0.0)[0]

    def pair(self, t: Lanes, state: Values, arrival: Values, first: Values, uniform: Lanes) -> Pair:
        """Two actions that part at one choice, which is picked in proportion to its disagreement.

        Both make the later choices anew, on the same noise, so that they differ no more than they must.
        """
        turns, spun = self.turns, spun_from(uniform)
        _, parting = self._weighed(t, state, arrival, first, spun(-1))
        partway = turns.partway(arrival, parting, first)
        pair = self.each.pair(t, state, partway, turns.option(parting, first), uniform)
        noise = spun(sum(turns.sizes))

        def completed(option: Lanes) -> Values:
            def choose(at: Any) -> Lanes:
                made = ops.where(at.choice == parting, option, turns.option(at.choice, first))
                return ops.where(at.choice > parting, self.each.choose(t, state, at, noise), made)

            return turns.chosen(arrival, choose)

        return pair._replace(actions=tuple(map(completed, pair.actions)))

    def _weighed(self, t: Lanes, state: Values, arrival: Values, taken: Values, uniform: Lanes) -> Values:
        """The sum of the disagreements, and a choice that is drawn in proportion to them."""
        spun = spun_from(uniform + 0.0 * t)

        def add(choice: Lanes, so_far: Values) -> Values:
            own = self.each.disagreement(t, state, self.turns.partway(arrival, choice, taken))
            total = so_far[0] + own
            return total, ops.where(spun(choice) * total < own, choice, so_far[1])

        return ops.fold(add, (0.0, 0), len(self.turns))
