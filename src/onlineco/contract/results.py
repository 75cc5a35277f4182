"""What a problem's optional hooks give back: an optimum, a bound, an exact model, a picture."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from onlineco.core.rules import Observer, Rule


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
