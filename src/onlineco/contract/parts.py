"""Four of a problem's optional parts: its real inputs, exact answers, smaller versions and picture."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from onlineco.adapter.hooks import Part, member_of
from onlineco.contract.fields import check_keys
from onlineco.contract.results import ExactModel, Optimum, Panel, PolicyView
from onlineco.core.rules import Rule, Values
from onlineco.models.basis import Basis

_EASING, _MOST_EASINGS, _ENOUGH_REWARDED = 0.85, 30, 0.02


class Inputs(Part):
    """How real arrivals look, in a table or in `decide`."""

    internal = ("are_the_arrival", "answers_with_options", "fitted_as")

    inputs: tuple[str, ...] = ()  # a name for each number of a real arrival
    non_negative: tuple[str, ...] = ()  # those that are refused below 0
    time_inputs: tuple[str, ...] = ()  # those that may be dates
    optional_inputs: tuple[str, ...] = ()  # those that may be absent, and are then NaN
    step_input: str | None = None  # a further, optional input that gives the step, to pass over empty ones
    length_input: str | None = None  # one that may also be a duration, or be given by a time named end
    label_inputs: tuple[str, ...] = ()  # those that are text, which `label_number` turns into numbers
    may_be_cancelled = False  # whether a table may have `cancelled` and `fee`, which then follow the inputs
    has_prices = True  # false if the only input is no offer, but a label such as a product's number
    distribution_keys: tuple[str, ...] = ()  # the problem's fields that a table takes the place of
    fitted_keys: tuple[str, ...] = ()  # those that say what a trained policy's features mean

    @property
    def input_names(self) -> tuple[str, ...]:
        """`inputs`, unless they depend on the problem's fields."""
        return self.inputs

    @property
    def time_unit(self) -> float:
        """The seconds that a 1 stands for, among `time_inputs`."""
        return 86_400.0

    @property
    def goes_by_date(self) -> bool:
        """Whether a time stands for its local date. Otherwise one with an offset from UTC is an instant."""
        return self.time_unit % 86_400 == 0

    def start_of(self, values: Sequence[Any]) -> Any:
        """From the inputs, as numbers or columns: the time at which `length_input` begins."""
        return values[self.input_names.index(self.time_inputs[-1])]

    def length_between(self, start: Any, end: Any) -> Any:
        return end - start

    def label_number(self, name: str, label: str) -> float:
        """A missing label is empty. It raises a UserError for one that cannot be used."""
        raise NotImplementedError

    def perceive(self, memory: Any, values: tuple[float, ...]) -> tuple[Any, Values]:
        """Real numbers, in the order of `inputs` → what to remember (at first None) and the arrival."""
        return memory, values

    def answer(self, memory: Any, arrival: Values, option: Any) -> tuple[Any, Any]:
        """What to remember, and what `decide` returns for the option that was taken (−1 for none)."""
        if hasattr(options := member_of(self.problem, "options"), "__len__"):  # it is one of their values
            return memory, option
        return memory, option == 0 if options == 1 else None if option < 0 else option

    def watched(self, values: Sequence[Any]) -> dict[str, Any]:
        """From the inputs, as numbers or columns: what should stay in the range that training saw."""
        if not self.are_the_arrival:
            return {}
        return {name: x for name, x in zip(self.input_names, values) if name not in self.time_inputs}

    def caveats(self) -> list[str]:
        """What the user should be told about this instance."""
        return []

    @cached_property
    def are_the_arrival(self) -> bool:
        return not self.has_own("perceive")

    @property
    def answers_with_options(self) -> bool:
        return not self.has_own("answer")

    def fitted_as(self, trained: Any) -> Any:
        """The problem, with the `fitted_keys` of the one that a policy was trained on."""
        return dataclasses.replace(self.problem, **{key: getattr(trained, key) for key in self.fitted_keys})


class Answers(Part):
    """What is known exactly."""

    why_no_optimum = ""  # for when `optimum` and `upper_bound` give None

    def optimum(self) -> Optimum | None:
        """The best that an online policy can do."""
        return None

    def upper_bound(self) -> Optimum | None:
        """What no online policy can beat, for when the optimum is out of reach."""
        return None

    def hindsight(self, window: np.ndarray, effort: float = 1.0) -> float | None:
        """The best reward for someone who sees a run [n, inputs] in advance, or a `Bound` on it.

        `effort` falls below 1 when there are many runs to get through.
        """
        return None

    def exact_model(self, basis: Basis, reg: float) -> ExactModel | None:
        """Values, κ and err in closed form, for these features and this λ."""
        return None

    def threshold(self, skip: int) -> Rule | None:
        """The rule that passes over `skip` arrivals, for `curriculum=random_threshold`."""
        return None


class Versions(Part):
    """Smaller and easier problems, for a curriculum."""

    internal = ("are_alike", "check_changes", "eased", "eases_at_any_size")

    eases_at_any_size = False  # whether `eased` makes a smaller problem needless

    @property
    def shortest_warmup(self) -> int:
        """The least n at which `resized` is still like this problem. `curriculum=auto` goes no lower."""
        return 10

    def resized(self, n: int, **changes: Any) -> Any:
        """A similar problem of n arrivals. `changes` are the user's `warmup.*` keys."""
        return dataclasses.replace(self.problem, n=n, **changes)

    def relaxed(self, fraction: float) -> Any:
        """The problem with `fraction` of its goal, for when chance alone earns no reward."""
        return None

    @property
    def are_alike(self) -> bool:
        """Whether `resized` changes more than n, so that a smaller problem can stand for this one."""
        return self.has_own("resized")

    def eased(self, totals_at_random: Callable[[Any], np.ndarray]) -> list[Any]:
        """Ever harder problems that lead up to this one, from one in which acting at random earns rewards."""
        found = [self.problem]
        for count in range(1, _MOST_EASINGS + 1):
            easier = self.relaxed(_EASING**count)
            if easier is None or (totals_at_random(found[0]) > 0).mean() >= _ENOUGH_REWARDED:
                break
            found.insert(0, easier)
        return found[:-1]

    def check_changes(self, changes: Mapping[str, Any]) -> None:
        check_keys(type(self.problem), changes)


class Picture(Part):
    """What to draw of a policy."""

    picture_caption = ""  # how to read it

    def policy_picture(self, learned: PolicyView, optimal: PolicyView | None) -> list[Panel] | None:
        """Without panels, the picture shows the policy's decisions on simulated episodes."""
        return None
