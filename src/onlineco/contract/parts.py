"""A problem's optional parts, and what they give: real inputs, exact answers, picture, holdings and table."""

import dataclasses
from collections.abc import Callable, Sequence
from functools import cached_property
from numbers import Integral
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from onlineco.contract.members import Part, defines, member_of, part_of
from onlineco.core.errors import UserError
from onlineco.core.rules import Observer, Rule, Values


class Optimum(NamedTuple):
    """The best expected reward of an online policy or, from `upper_bound`, a number that is no lower."""

    value: float
    error: float = 0.0  # the truth is within this distance of `value`
    method: str = "given by the problem"
    policy: Callable[[], Rule | Observer] | None = None  # built on demand, since its table can be large


class Bound(float):
    """From `hindsight`: not the best reward itself, but a number that is no lower."""


class ExactModel(Protocol):
    """Gives the paper's diagnostics without sampling. A `sampler` of None is the learner itself."""

    def value(self, theta: np.ndarray) -> float: ...

    def reference_value(self) -> float: ...

    def ln_kappa(self, theta: np.ndarray, sampler: Rule | None) -> float:
        """Definition 4, against the reference rule."""

    def errs(self, thetas: np.ndarray, directions: np.ndarray) -> np.ndarray:
        """Definition 5, for each row of θ and g."""

    def theorem6(
        self, sampler: Rule | None, lr: float, radius: float, solve: Callable[..., np.ndarray]
    ) -> Any:
        """For `log.bound`: an object with `columns` and `advance(so_far, theta, g)`, or None."""


class Curves(NamedTuple):
    """A panel of a picture: named lines over one x axis."""

    title: str
    x_label: str
    y_label: str
    x: np.ndarray
    lines: dict[str, np.ndarray]


class Heatmap(NamedTuple):
    """A panel of a picture: `values` [y, x] on evenly spaced ticks, and perhaps the edge of a region."""

    title: str
    x_label: str
    y_label: str
    x: np.ndarray
    y: np.ndarray
    values: np.ndarray
    label: str = "learned chance to accept"
    limits: tuple[float, float] | None = (0.0, 1.0)
    region: np.ndarray | None = None
    region_label: str = "the optimal policy accepts above this line"
    names: Sequence[str] = ()  # of the values 0, 1, ..., if those are no amounts


Panel = Curves | Heatmap


class PolicyView(NamedTuple):
    """A policy, for a picture."""

    chances: Callable[[Any, Any, Any], tuple[np.ndarray, ...]]  # of (t, state, arrival), for each action
    basis: Any = None  # of a learned one
    theta: np.ndarray | None = None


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
        options = member_of(self.problem, "options")
        if not isinstance(options, Integral):  # it is one of their values, or an amount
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


class Unfitted(Part):
    """A plain problem learns nothing from the rows. They take the place of its `arrive`."""

    internal = ("is_fitted", "most_replayed", "rows", "stands_in", "arrivals")

    is_fitted = False
    most_replayed = 200_000  # rows that training may put through `arrivals`

    @property
    def rows(self) -> np.ndarray | None:
        """Those that the problem's own `arrive` draws on."""
        return None

    @property
    def stands_in(self) -> bool:
        """Whether the problem has inputs but no `arrive`, so that a table must stand in for that."""
        return bool(part_of(self.problem, "Inputs").names) and not defines(self.problem, "arrive")

    def with_rows(self, rows: np.ndarray, trained: bool = False) -> Any:
        """The problem on a table. For a policy that is `trained` already, the features must not change."""
        return self.problem

    def arrivals(self, runs: Sequence[np.ndarray]) -> tuple[np.ndarray, ...]:
        """Runs of up to n rows → each entry of an arrival, as [runs, n]."""
        inputs = part_of(self.problem, "Inputs")
        if not inputs.are_the_arrival:
            runs = [_perceived(inputs, run) for run in runs]
        return tuple(np.moveaxis(_stacked(runs, self.problem.n), -1, 0))

    def simple_totals(self, runs: Sequence[np.ndarray]) -> dict[str, np.ndarray]:
        """Each run's total for any baseline that `arrivals` would put at a loss, as by rounding."""
        return {}

    def read_runs(self, path: Path) -> tuple[Any, np.ndarray] | None:
        """For a file in a format of this problem's own: the problem at its n, and its runs as rows."""
        return None

    def remarks(
        self, windows: np.ndarray, totals: dict[str, np.ndarray], options: dict[str, np.ndarray]
    ) -> list[str]:
        """Notes on a replay, from each rule's totals and the option that it took at each [episode, step]."""
        return []


class Table(Unfitted):
    """For a `TableProblem`, whose `with_rows` fits its scales and baselines."""

    is_fitted = True
    most_replayed = 2**20

    @property
    def rows(self) -> np.ndarray | None:
        return self.problem.rows

    def with_rows(self, rows: np.ndarray, trained: bool = False) -> Any:
        raise NotImplementedError

    def replay(self, windows: np.ndarray) -> Values:
        """Runs of rows [episodes, n, columns] → each entry of an arrival, as [episodes, n]."""
        return tuple(np.moveaxis(windows, -1, 0))

    def arrivals(self, runs: Sequence[np.ndarray]) -> tuple[np.ndarray, ...]:
        return tuple(self.replay(_stacked(runs, self.problem.n)))


def _stacked(runs: Sequence[np.ndarray], n: int) -> np.ndarray:
    """[runs, n, columns]. A short run repeats its last row."""
    return np.stack([run[np.minimum(np.arange(n), len(run) - 1)] for run in runs])


def _perceived(inputs: Any, run: np.ndarray) -> np.ndarray:
    memory, arrivals = None, []
    for values in run.tolist():
        memory, arrival = inputs.perceive(memory, tuple(values))
        arrivals.append(tuple(arrival))
    return np.array(arrivals, dtype=np.float64)
