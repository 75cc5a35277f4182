"""Gives a problem's methods, and its rules, the one signature that the rest of the package calls."""

import functools
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import Any, NamedTuple

from onlineco import ops
from onlineco.adapter.hooks import defines, member_of, part_of
from onlineco.adapter.listing import Listing
from onlineco.adapter.placed import placed_choices, placed_observer
from onlineco.core.errors import SettingError, UserError, expect_tuple
from onlineco.core.options import Choices, OfOption
from onlineco.core.rules import DECLINE, Deterministic, Observer, Rule, Values, accepting_if
from onlineco.core.targets import find_target, is_ours
from onlineco.language import results
from onlineco.language.boundary import compiled, variables_in
from onlineco.language.forms import Rank
from onlineco.ops import Lanes
from onlineco.ops.arrays import only_if, tracer

MAX_OPTIONS = 10_000
_YES_OR_NO = Choices()

Step = Callable[[Values, Values, Lanes, Lanes, Any], Any]  # of (state, arrival, action, t, draw)


class Methods(NamedTuple):
    """The core of a problem."""

    start: Callable[[Any], Values]  # of a draw
    arrive: Callable[[Lanes, Values, Any], Values]  # of (t, state, draw)
    observer: Observer  # which may take `option`
    step: Step
    choices: Choices
    long_run: bool
    overview: Observer  # all that `observe` gives, for the first option

    def observe(self, t: Lanes, state: Values, arrival: Values) -> OfOption:
        return by_option(self.observer, self.choices.rows)(t, state, arrival)


def methods_of(problem: Any) -> Methods:
    spoken = spoken_methods(problem)
    if not (listing := spoken.choices.listing):
        return spoken
    choices = placed_choices(spoken.choices)

    def step(state: Values, arrival: Values, action: Lanes, t: Lanes, draw: Any) -> Any:
        return spoken.step(state, arrival, listing.value(action), t, draw)

    observer = placed_observer(spoken.observer, takes(spoken.observer, "option"), choices)
    return spoken._replace(observer=observer, step=step, choices=choices)


def spoken_methods(problem: Any) -> Methods:
    """Where the options are listed, these take their values."""
    choices = _spoken_choices(problem)
    start, arrive = (compiled(member_of(problem, name), results.as_state) for name in ("start", "arrive"))
    step = compiled(member_of(problem, "step"), results.as_outcome, may_change=True)
    observe = member_of(problem, "observe") if defines(problem, "observe") else seeing_all(problem)
    observer = compiled(observe, results.as_variables) if choices.listing else observer_of(observe, choices)

    def overview(t: Lanes, state: Values, arrival: Values) -> Any:
        first = choices.listing.value(0) if choices.listing else 0
        with only_if(not takes(observer, "option")):  # that option may not be eligible
            return by_option(observer, choices.rows)(t, state, arrival)(first)

    is_long_run = member_of(problem, "long_run") is True
    return Methods(start, arrive, observer, _step(step, choices), choices, is_long_run, overview)


def choices_of(problem: Any) -> Choices:
    """What can be chosen in `problem`, for a basis or a baseline."""
    spoken = _spoken_choices(problem)
    return placed_choices(spoken) if spoken.listing else spoken


def _spoken_choices(problem: Any) -> Choices:
    options, eligible, must_accept, candidates = (
        member_of(problem, name) for name in ("options", "eligible", "must_accept", "candidates")
    )
    listing = Listing(options) if hasattr(options, "__len__") and len(options) <= MAX_OPTIONS else None
    count = listing.options if listing else options
    if not isinstance(count, Integral) or not 1 <= int(count) <= MAX_OPTIONS:
        raise UserError(
            f"options must be a whole number from 1 to {MAX_OPTIONS:,}, or list at most as many values, "
            f"not {options!r:.60}"
        )
    return Choices(
        int(count),
        by_option(compiled(eligible, results.as_flags), 1 if listing else int(count), is_flag=True),
        compiled(must_accept, results.as_flags),
        compiled(
            candidates, functools.partial(results.as_candidates, rank=Rank.REAL if listing else Rank.WHOLE)
        ),
        listing,
    )


def observer_of(method: Callable[..., Any], choices: Choices) -> Observer:
    """`observe` or one like it, compiled. It need not work for an option that is not eligible."""
    observe = compiled(method, results.as_variables)
    if choices.listing:
        return placed_observer(observe, takes(method, "option"), choices)
    if observe is method or not (choices.options == 1 or takes(method, "option")):
        return observe

    @functools.wraps(observe)
    def guarded(t: Lanes, state: Values, arrival: Values, **named: Lanes) -> Any:
        with only_if(choices.allowed(t, state, arrival)(named.get("option", 0))):
            return observe(t, state, arrival, **named)

    return guarded


def seeing_all(problem: Any) -> Observer:
    """Named entries keep their names."""
    names = part_of(problem, "Inputs").input_names

    def observe(t: Lanes, state: Values, arrival: Values) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for name, value in zip(("state", "arrival"), variables_in(problem, (state, arrival))):
            own = value._asdict() if hasattr(value, "_fields") else value
            if name == "arrival" and isinstance(own, tuple) and len(own) == len(names):
                own = dict(zip(names, own))
            if not (isinstance(own, tuple) and not own):
                found |= own if isinstance(own, dict) and not own.keys() & found else {name: value}
        return found or {"nothing": 0}

    return observe


def reward_and_measures(given: Any) -> tuple[Lanes, dict[str, Lanes]]:
    """From the second result of `step`."""
    if not isinstance(given, Mapping):
        return given, {}
    if "reward" not in given or not all(isinstance(name, str) for name in given):
        raise UserError(
            'step must give its measures by name, beside the reward: {"reward": ..., "lost": ...}'
        )
    return given["reward"], {name: x for name, x in given.items() if name != "reward"}


def parameter_names(problem: Any) -> list[str]:
    names = list(inspect.signature(member_of(problem, "step")).parameters)
    return names[:2] if len(names) > 2 else ["state", "arrival"]


def takes(method: Callable[..., Any], parameter: str) -> bool:
    return parameter in inspect.signature(method).parameters


def by_option(
    method: Callable[..., Any], options: int, is_flag: bool = False
) -> Callable[[Lanes, Values, Values], OfOption]:
    """A method of (t, state, arrival) may take `option`, or give a tuple with an entry for each."""
    if takes(method, "option"):
        return lambda *at: lambda option: method(*at, option=option)
    return lambda *at: _picking(method(*at), options, getattr(method, "__name__", "a method"), is_flag)


def as_action(given: Any, options: int) -> Lanes:
    """From an index, or from a tuple with a flag for each option."""
    if not isinstance(given, tuple | list):
        return given
    action = DECLINE
    for option, is_taken in enumerate(expect_tuple("a rule", given, options, "one per option")):
        action = ops.where(ops.flag(is_taken), option, action)
    return action


def as_rule(given: Rule | Observer, choices: Choices = _YES_OR_NO) -> Rule:
    """From a user's rule, or from a function that says whether to accept, or which option to take."""
    options, listing = choices.options, choices.listing
    if isinstance(given, Rule):
        return given if is_ours(type(given).__module__) else _OwnRule(given, choices)
    if listing:
        spoken = compiled(given, results.as_option)
        return Deterministic(lambda *at: listing.action(spoken(*at)), options)

    rule = compiled(given, results.as_action)

    def decide(t: Lanes, state: Values, arrival: Values) -> Lanes:
        found = rule(t, state, arrival)
        if found is None and options > 1 and tracer.get() is None:
            return DECLINE
        if found is None or isinstance(found, str):
            raise UserError(f"a rule must return a flag or an option's index, not {found!r}")
        if options == 1 and not isinstance(found, tuple | list):
            return accepting_if(ops.flag(found))
        return as_action(found, options)

    return Deterministic(decide, options)


def instantiate(description: dict[str, Any], found: Any = None) -> Any:
    """From a `_target_`. A class is called with the other keys, and a function is given them at each call."""
    found = found or find_target(description.get("_target_"))
    arguments = {key: value for key, value in description.items() if key != "_target_"}
    try:
        if isinstance(found, type):
            return found(**arguments)
        inspect.signature(found).bind_partial(**arguments)
    except TypeError as error:
        raise SettingError(f"_target_: {error}") from None
    return functools.partial(found, **arguments) if arguments else found


@dataclass(frozen=True)
class _OwnRule(Rule):
    rule: Rule
    choices: Choices

    def chances(self, t: Lanes, state: Values, arrival: Values) -> Values:
        return compiled(self.rule.chances, results.as_flags)(t, state, arrival)

    def choose(self, t: Lanes, state: Values, arrival: Values, uniform: Lanes) -> Lanes:
        listing = self.choices.listing
        choose = compiled(self.rule.choose, results.as_option if listing else results.as_action)
        found = choose(t, state, arrival, uniform)
        return listing.action(found) if listing else as_action(found, self.choices.options)

    def entropy(self, t: Lanes, state: Values, arrival: Values) -> Lanes:
        return self.rule.entropy(t, state, arrival)

    def likeliest(self) -> Rule:
        return as_rule(self.rule.likeliest(), self.choices)


def _step(step: Callable[..., Any], choices: Choices) -> Step:
    """Its third parameter is `option`, or else takes flags. Any of `option`, `t` and `draw` may follow."""
    third, *later = list(inspect.signature(step).parameters)[2:] or ["accept"]
    options = choices.options

    def adapted(state: Values, arrival: Values, action: Lanes, t: Lanes, draw: Any) -> Any:
        offered = {"option": action, "t": t, "draw": draw}
        named = {name: offered[name] for name in later if name in offered}
        if third == "option":
            return step(state, arrival, option=action, **named)
        if choices.listing:
            return step(state, arrival, action, **named)
        if "option" in later:  # flags for thousands of options would take long to trace
            return step(state, arrival, None, **named)
        flags = tuple(action == option for option in range(options))
        return step(state, arrival, flags if options > 1 else flags[0], **named)

    return adapted


def _picking(found: Any, options: int, name: str, is_flag: bool) -> OfOption:
    """`found` holds for every option, or has an entry for each."""
    if options == 1 or not isinstance(found, tuple | list | ops.Array):
        return lambda option: found
    if is_flag:
        return ops.array(expect_tuple(name, found, options, "one per option")).inside
    if len(found) != options or not all(isinstance(row, tuple | list | Mapping) for row in found):
        return lambda option: found
    if len(set(map(len, found))) > 1:
        raise UserError(f"{name} must return as many variables for each option")
    rows = [row.values() if isinstance(row, Mapping) else row for row in found]
    columns = [ops.array(column) for column in zip(*rows)]
    names = list(found[0]) if isinstance(found[0], Mapping) else getattr(found[0], "_fields", None)

    def picked(option: Lanes) -> Any:
        values = tuple(column.inside(option) for column in columns)
        return dict(zip(names, values)) if names else values

    return picked
