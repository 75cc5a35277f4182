"""A problem's optional parts: its real inputs, holdings, exact answers, picture and table."""

import dataclasses
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from onlineco.contract.members import Part, member_of
from onlineco.contract.results import ExactModel, Optimum, Panel, PolicyView
from onlineco.core.errors import UserError
from onlineco.core.rules import Rule, Values


class Inputs(Part):
    """How real arrivals look, in a table or in `decide`."""

    internal = ("names", "are_the_arrival", "fitted_as", "calendar")

    non_negative: tuple[str, ...] = ()  # the inputs that are refused below 0
    time_inputs: tuple[str, ...] = ()  # those that may be dates
    optional_inputs: tuple[str, ...] = ()  # those that may be absent, and are then NaN
    step_input: str | None = None  # a further, optional input that gives the step, to pass over empty ones
    label_inputs: tuple[str, ...] = ()  # those that are text, which `label_number` turns into numbers
    has_prices = True  # false if the only input is no offer, but a label such as a product's number
    distribution_keys: tuple[str, ...] = ()  # the problem's fields that a table takes the place of
    fitted_keys: tuple[str, ...] = ()  # those that say what a trained policy's features mean
    calendar: Any = None  # of reservations, whose requests have a length or an end, and may be cancelled

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(member_of(self.problem, "inputs"))

    @property
    def time_unit(self) -> float:
        """The seconds that a 1 stands for, among `time_inputs`."""
        return 86_400.0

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
        return {name: x for name, x in zip(self.names, values) if name not in self.time_inputs}

    def caveats(self) -> list[str]:
        """What the user should be told about this instance."""
        return []

    @cached_property
    def are_the_arrival(self) -> bool:
        return not self.has_own("perceive")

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

    def exact_model(self, basis: Any, reg: float) -> ExactModel | None:
        """Values, κ and err in closed form, for these features and this λ."""
        return None

    def threshold(self, skip: int) -> Rule | None:
        """The rule that passes over `skip` arrivals, for `curriculum=random_threshold`."""
        return None


class Picture(Part):
    """What to draw of a policy."""

    picture_caption = ""  # how to read it

    def policy_picture(self, learned: PolicyView, optimal: PolicyView | None) -> list[Panel] | None:
        """Without panels, the picture shows the policy's decisions on simulated episodes."""
        return None


class Taken(NamedTuple):
    """An earlier decision that did not decline."""

    arrival: list[Any]
    option: int
    answer: bool | int | None
    note: Any  # from `Holdings.note`


class Holdings(Part):
    """What a policy at work has handed out. Here a state has plain numbers, and a list for each array."""

    def terms(self) -> dict[str, Any] | None:
        """What gives a state's numbers their meaning, as plain JSON. None stands for the starting state."""
        return None

    def checked(self, state: Any, memory: Any) -> Any:
        """The state to go on from. Raises a UserError if it cannot be true."""
        return state

    def note(self, before: Any, after: Any) -> Any:
        """What else `without` will need to know of a decision, from the states around it, as plain JSON."""
        return None

    def without(self, state: Any, memory: Any, taken: Taken) -> tuple[Any, Any]:
        """The state and the memory, once that decision of this episode is cancelled."""
        raise UserError(
            f"to cancel, {type(self.problem).__name__} needs `Holdings` with the method `without`"
        )
