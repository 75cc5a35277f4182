"""What to draw of a policy: the problem's own panels, or its actions on simulated episodes."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from onlineco.contract.parts import Curves, Heatmap, Panel, PolicyView
from onlineco.contract.stepping import Stepper
from onlineco.contract.task import Task
from onlineco.core.rules import Rule
from onlineco.evaluation.ceiling import Ceiling
from onlineco.policies.saved import SavedPolicy
from onlineco.report.visits import Actions, Observed, actions_of, visits_of

_VISITS, _BINS, _MOST_PANELS = 200_000, 30, 6
_WORTH_A_SPLIT = 0.85  # of what two variables leave unexplained
_MOST_COLOURS = 8  # actions that are told apart; more are drawn as amounts


def panels_of(saved: SavedPolicy, ceiling: Ceiling | None) -> list[Panel]:
    task, learned = saved.task, saved.view(saved.task)
    best = ceiling.rule(task) if ceiling else None
    optimal = PolicyView(Stepper(task, best).chances) if best else None
    own = task.picture.policy_picture(learned, optimal)
    return own or _taken(task, task.dynamics.deployed(learned.basis.policy(learned.theta)))


def _taken(task: Task, rule: Rule) -> list[Panel]:
    """For each choice, its commonest action over the two variables that tell most about it."""
    observed = Observed(task)
    visits = visits_of(observed, rule, _VISITS)
    if not len(visits.others):
        return [Curves("The policy never had a choice", "", "", np.arange(2), {})]
    choices = actions_of(observed, visits)
    if choices[0].are_mere_names:
        variables, is_taken = visits.by_option()
        grid = _Grid([*observed.own_names, *observed.shared_names], variables, [is_taken], may_split=True)
        return grid.panels(grid.mean(is_taken), label="how often it beats another option")
    return [
        panel
        for k, own in enumerate(zip(choices[:_MOST_PANELS], visits.actions))
        for panel in _of_choice(
            observed.shared_names, observed.seen_by(k, visits.shared), *own, len(choices) == 1
        )
    ]


def _of_choice(
    names: list[str], variables: np.ndarray, actions: Actions, places: np.ndarray, may_split: bool
) -> list[Panel]:
    met = np.unique(places)
    if len(met) > _MOST_COLOURS:
        amounts = actions.amounts(places)
        means = (grid := _Grid(names, variables, [amounts], may_split)).mean(amounts)
        return grid.panels(means, label=f"mean {actions.name}", limits=(np.nanmin(means), np.nanmax(means)))
    flags = [1.0 * (places == place) for place in met]
    grid = _Grid(names, variables, flags, may_split)
    shares = np.array([grid.mean(each) for each in flags])
    commonest = np.where(np.isnan(shares[0]), np.nan, np.nan_to_num(shares).argmax(axis=0))
    return grid.panels(commonest, label="the commonest action", names=list(map(actions.in_words, met)))


class _Grid:
    """Over the two variables that explain most of the `targets`. A third that explains much splits it."""

    def __init__(
        self, names: list[str], variables: np.ndarray, targets: Sequence[np.ndarray], may_split: bool
    ) -> None:
        blanks, whole = max(2 - len(names), 0), np.zeros(len(targets[0]), int)
        names, variables = [*names, *[""] * blanks], np.vstack([variables, *[whole] * blanks])
        ticks, cells = zip(*map(_binned, variables))

        def unexplained(*axes: np.ndarray) -> float:
            return sum(float(((x - _means(axes, x)[axes]) ** 2).sum()) for x in targets)

        y = min(range(len(names)), key=lambda k: unexplained(cells[k]))
        x = min((k for k in range(len(names)) if k != y), key=lambda k: unexplained(cells[y], cells[k]))
        self.axes, self.titles = (names[x], names[y], ticks[x], ticks[y]), [""]
        self.cells = whole, cells[y], cells[x]
        least = _WORTH_A_SPLIT * unexplained(*self.cells)
        for k in (k for k in range(len(names)) if may_split and k not in (x, y)):
            titles, parts = _thirds(names[k], variables[k])
            if (left := unexplained(parts, cells[y], cells[x])) < least:
                least, self.titles, self.cells = left, titles, (parts, cells[y], cells[x])

    def mean(self, values: np.ndarray) -> np.ndarray:
        """[part, y, x], with NaN for a cell that was never met."""
        return _means(self.cells, values)

    def panels(self, values: np.ndarray, **look: Any) -> list[Panel]:
        return [Heatmap(title, *self.axes, own, **look) for title, own in zip(self.titles, values)]


def _means(cells: Sequence[np.ndarray], values: np.ndarray) -> np.ndarray:
    shape = [x.max() + 1 for x in cells]
    total, count = (
        np.bincount(np.ravel_multi_index(cells, shape), x, math.prod(shape)) for x in (values, None)
    )
    return (total / np.where(count, count, np.nan)).reshape(shape)


def _thirds(name: str, values: np.ndarray) -> tuple[list[str], np.ndarray]:
    """A title for each of up to three parts, and each value's part."""
    cuts = np.unique(np.quantile(values, (1 / 3, 2 / 3), method="lower"))
    parts = np.unique(np.searchsorted(cuts, values), return_inverse=True)[1]
    ends = [(values[parts == k].min(), values[parts == k].max()) for k in range(parts.max() + 1)]
    return [f"{name}\n= {a:.4g}" if a == b else f"{name}\nfrom {a:.4g} to {b:.4g}" for a, b in ends], parts


def _binned(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Evenly spaced ticks, and each value's nearest. A few values have one each."""
    low, high = np.quantile(values, (0.005, 0.995), method="nearest")
    values = values.clip(low, high)
    stride = np.diff(np.unique(values)).min(initial=high - low) or 1.0
    width = stride * max(math.ceil((high - low) / _BINS / stride), 1)
    cells = np.rint((values - low) / width).astype(int)
    return low + width * np.arange(cells.max() + 1), cells
