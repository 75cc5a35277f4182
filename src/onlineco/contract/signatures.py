"""Gives a problem's methods, and its rules, the one signature that the rest of the package calls."""

import functools
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import Any, NamedTuple

from onlineco import ops
from onlineco.contract.amounts import LONE, Amount, Amounts
from onlineco.contract.listing import Listing, placed_choices, placed_observer
from onlineco.contract.members import defines, member_of
from onlineco.core.errors import SettingError, UserError
from onlineco.core.options import Choices, OfOption
from onlineco.core.rules import DECLINE, Deterministic, Observer, Rule, Values, accepting_if
from onlineco.core.user_code import find_target, is_ours
from onlineco.language.boundary import (
    as_action,
    as_arrival,
    as_candidates,
    as_chances,
    as_flag,
    as_option,
    as_outcome,
    as_state,
    as_variables,
    as_variables_with_rows,
    compiled,
    variables_in,
)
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
    observer: Observer  # which may take an option
    observe: Callable[[Lanes, Values, Values], OfOption]  # the same, whether or not it does
    step: Step
    choices: Choices
    long_run: bool
    overview: Observer  # all that `observe` gives, for the first option

    def rows(self, t: Lanes, state: Values, arrival: Values) -> dict[str, Any]:
        """What the entries of vectors see of their own."""
        return self.choices.amounts.rows_in(self.overview(t, state, arrival))


def methods_of(problem: Any) -> Methods:
    spoken = spoken_methods(problem)
    if not (listing := spoken.choices.listing):
        return spoken
    choices = placed_choices(spoken.choices)

    def step(state: Values, arrival: Values, action: Lanes, t: Lanes, draw: Any) -> Any:
        return spoken.step(state, arrival, listing.value(action), t, draw)

    def pooled(t: Lanes, state: Values, arrival: Values) -> OfOption:
        observed = spoken.observe(t, state, arrival)
        return lambda option: listing.amounts.pooled(observed(option))

    observe = pooled if listing.amounts else spoken.observe
    observer = placed_observer(observe, bool(option_parameter(spoken.observer)), choices)
    return spoken._replace(observer=observer, observe=by_option(observer), step=step, choices=choices)


def spoken_methods(problem: Any) -> Methods:
    """Where the options are listed, these take their values."""
    choices = _spoken_choices(problem)
    start = compiled(member_of(problem, "start"), as_state)
    arrive = compiled(member_of(problem, "arrive"), as_arrival)
    observe = member_of(problem, "observe") if defines(problem, "observe") else seeing_all(problem)
    observer = compiled(observe, as_variables) if choices.listing else observer_of(observe, choices)
    if choices.amounts and defines(problem, "observe"):
        observer = _with_rows(observe, choices.amounts)

    observed, takes_option = by_option(observer), bool(option_parameter(observer))

    def overview(t: Lanes, state: Values, arrival: Values) -> Any:
        first = choices.listing.value(0) if choices.listing else 0
        with only_if(not takes_option):  # that option may not be eligible
            return observed(t, state, arrival)(first)

    is_long_run = member_of(problem, "long_run") is True
    return Methods(start, arrive, observer, observed, _step(problem, choices), choices, is_long_run, overview)


def _with_rows(observe: Observer, amounts: Amounts) -> Observer:
    traced = compiled(observe, functools.partial(as_variables_with_rows, sizes=amounts.vectors, lone=LONE))

    @functools.wraps(traced)
    def observer(*at: Any, **option: Any) -> Any:
        found = traced(*at, **option)
        return found if tracer.get() else amounts.with_columns(found)

    return observer


def choices_of(problem: Any) -> Choices:
    """What can be chosen in `problem`, for a basis or a baseline."""
    spoken = _spoken_choices(problem)
    return placed_choices(spoken) if spoken.listing else spoken


def _spoken_choices(problem: Any) -> Choices:
    options, eligible, must_accept, candidates = (
        member_of(problem, name) for name in ("options", "eligible", "must_accept", "candidates")
    )
    is_listed = isinstance(options, Amount) or (hasattr(options, "__len__") and len(options) <= MAX_OPTIONS)
    listing = Listing(options) if is_listed else None
    if listing and listing.options == 1:
        _check_nothing_is_barred(problem)
    count = listing.options if listing else options
    if not isinstance(count, Integral) or not 1 <= int(count) <= MAX_OPTIONS:
        raise UserError(
            f"options must be a whole number from 1 to {MAX_OPTIONS:,}, or list at most as many values, "
            f"not {options!r:.60}"
        )
    return Choices(
        int(count),
        by_option(compiled(eligible, as_flag)),
        compiled(must_accept, as_flag),
        compiled(candidates, functools.partial(as_candidates, rank=Rank.REAL if listing else Rank.WHOLE)),
        listing,
        getattr(problem, "_turns", None),  # an environment's, whose values are their places
        lists_all=all(is_ours(x.__module__) for x in (eligible, candidates))
        and not hasattr(problem, "inner"),
    )


def _check_nothing_is_barred(problem: Any) -> None:
    for name in ("eligible", "candidates"):
        if not is_ours(member_of(problem, name).__module__):
            raise UserError(
                f"`{name}` is for listed options; let `step` cut an amount down to what is possible"
            )
    observe = member_of(problem, "observe")
    if option_parameter(observe) and not is_ours(observe.__module__):
        raise UserError("`observe` comes before an amount is chosen, so it cannot take one")


def observer_of(method: Callable[..., Any], choices: Choices) -> Observer:
    """`observe` or one like it, compiled. It need not work for an option that is not eligible."""
    observe = compiled(method, as_variables)
    if choices.listing:
        return placed_observer(by_option(observe), bool(option_parameter(method)), choices)
    if observe is method or not (choices.options == 1 or option_parameter(method)):
        return observe

    @functools.wraps(observe)
    def guarded(t: Lanes, state: Values, arrival: Values, **option: Lanes) -> Any:
        with only_if(choices.allowed(t, state, arrival)(next(iter(option.values()), 0))):
            return observe(t, state, arrival, **option)

    return guarded


def seeing_all(problem: Any) -> Observer:
    """Named entries keep their names."""
    names = member_of(problem, "inputs")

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


def option_parameter(method: Callable[..., Any]) -> str | None:
    """The name of its fourth one, if it takes an option after (t, state, arrival)."""
    for x in list(inspect.signature(method).parameters.values())[3:4]:
        if x.name == "option" or (x.default is x.empty and x.kind is x.POSITIONAL_OR_KEYWORD):
            return x.name
    return None


def by_option(method: Callable[..., Any]) -> Callable[[Lanes, Values, Values], OfOption]:
    """A method that takes no option gives the same for all."""
    if name := option_parameter(method):
        return lambda *at: lambda option: method(*at, **{name: option})

    def for_all(t: Lanes, state: Values, arrival: Values) -> OfOption:
        found = method(t, state, arrival)
        return lambda option: found

    return for_all


def as_rule(given: Rule | Observer, choices: Choices = _YES_OR_NO) -> Rule:
    """From a user's rule, or from a function that says whether to accept, or which option to take."""
    options, listing = choices.options, choices.listing
    if isinstance(given, Rule):
        return given if is_ours(type(given).__module__) else _OwnRule(given, choices)
    if listing:
        spoken = compiled(given, as_option)
        return Deterministic(lambda *at: listing.action(spoken(*at)), options)

    rule = compiled(given, as_action)

    def decide(t: Lanes, state: Values, arrival: Values) -> Lanes:
        found = rule(t, state, arrival)
        if found is None and options > 1 and tracer.get() is None:
            return DECLINE
        if found is None or isinstance(found, str | tuple | list):
            raise UserError(f"a rule must return one flag or one option's index, not {type(found).__name__}")
        return accepting_if(ops.flag(found)) if options == 1 else found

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
        return compiled(self.rule.chances, as_chances)(t, state, arrival)

    def choose(self, t: Lanes, state: Values, arrival: Values, uniform: Lanes) -> Lanes:
        listing = self.choices.listing
        choose = compiled(self.rule.choose, as_option if listing else as_action)
        found = choose(t, state, arrival, uniform)
        return listing.action(found) if listing else found

    def entropy(self, t: Lanes, state: Values, arrival: Values) -> Lanes:
        return self.rule.entropy(t, state, arrival)

    def likeliest(self) -> Rule:
        return as_rule(self.rule.likeliest(), self.choices)


def _step(problem: Any, choices: Choices) -> Step:
    """`step` takes the state, the arrival and the action under any names, and perhaps `t` and `draw`."""
    step = compiled(member_of(problem, "step"), as_outcome, may_change=True)
    parameters = inspect.signature(step).parameters
    given = list(parameters)[:3]
    if len(given) < 3 or {"t", "draw"} & set(given):
        raise UserError("`step` must take the state, the arrival and the action, and then perhaps t and draw")
    # A number of options that depends on the fields may happen to be 1.
    may_vary = "options" in problem.__dataclass_fields__ or inspect.getattr_static(problem, "options") != 1
    is_flag = choices.options == 1 and not choices.listing and not (may_vary and problem.options == 1)
    if given[2] == "option" and is_flag:
        raise UserError(
            "`step` takes `option`, but without `options` it gets a flag; set them, or call it `accept`"
        )
    if given[2] == "accept" and not (is_flag or choices.listing):
        raise UserError(
            "`step` takes `accept`, but with `options` it gets an index, and −1 to decline; rename it"
        )
    wanted = parameters.keys() & {"t", "draw"}

    def adapted(state: Values, arrival: Values, action: Lanes, t: Lanes, draw: Any) -> Any:
        named = {name: t if name == "t" else draw for name in wanted}
        return step(state, arrival, action == 0 if is_flag else action, **named)

    return adapted
