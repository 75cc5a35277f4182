"""What to draw of a policy: the problem's own panels, or its decisions on simulated episodes."""

import math
from typing import Any

import numpy as np

from onlineco.contract.results import Curves, Heatmap, Panel, PolicyView
from onlineco.contract.stepping import Stepper
from onlineco.contract.task import Task
from onlineco.core.errors import UserError
from onlineco.core.rng import Key, Purpose, numpy_stream
from onlineco.core.rules import Rule
from onlineco.evaluation.ceiling import Ceiling
from onlineco.evaluation.visits import visits_of
from onlineco.serving.saved import SavedPolicy

_VISITS = 100_000
_STEPS_PLAYED, _BINS, _MOST_PANELS = 400_000, 30, 6


def panels_of(saved: SavedPolicy, ceiling: Ceiling | None) -> list[Panel]:
    task, learned = saved.task, saved.view(saved.task)
    best = ceiling.rule(task) if ceiling else None
    optimal = PolicyView(Stepper(task, best).chances) if best else None
    own = task.picture.policy_picture(learned, optimal)
    rule = learned.basis.policy(learned.theta)
    return own or (_values(task, rule) if task.choices.listing else _decisions(Stepper(task, rule)))


def _values(task: Task, rule: Rule) -> list[Panel]:
    """For each choice, the mean value that is taken, over the two variables that tell most about it."""
    names, variables, actions = visits_of(task, task.dynamics.deployed(rule), _VISITS)
    listing, panels = task.choices.listing, list[Panel]()
    if len(names) == 1:
        names, variables = [*names, ""], np.vstack([variables, 0 * variables])
    ticks, cells = zip(*map(_binned, variables))
    for name, listed, places in zip(listing.names or ["option"], listing.lists[:_MOST_PANELS], actions):
        taken = listed.numbers[places.clip(min=0), 0]

        def means(pair: tuple[int, int], taken: np.ndarray = taken) -> tuple[np.ndarray, np.ndarray]:
            shape = len(ticks[pair[1]]), len(ticks[pair[0]])
            cell = np.ravel_multi_index((cells[pair[1]], cells[pair[0]]), shape)
            total, count = (np.bincount(cell, x, math.prod(shape)).reshape(shape) for x in (taken, None))
            return total / np.where(count, count, np.nan), count

        def explained(pair: tuple[int, int]) -> float:
            mean, count = means(pair)
            return np.nansum(count * mean**2)

        first = max(range(len(names)), key=lambda k: explained((k, k)))
        second = max((k for k in range(len(names)) if k != first), key=lambda k: explained((first, k)))
        label = name if listed.is_numeric else f"{name}, by its place in the list"
        axes = names[first], names[second], ticks[first], ticks[second]
        panels.append(Heatmap("", *axes, means((first, second))[0], label, None))
    return panels


def _binned(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Evenly spaced ticks, and each value's nearest. A few whole numbers have one each."""
    low, high = np.quantile(values, (0.0005, 0.9995), method="nearest")
    width = (high - low) / _BINS or 1.0
    width = width if np.any(values % 1) else math.ceil(width)
    cells = np.rint((values.clip(low, high) - low) / width).astype(int)
    return low + width * np.arange(cells.max() + 1), cells


def _decisions(stepper: Stepper) -> list[Panel]:
    """The mean chance of taking an option, by the step and by each variable that the policy observes."""
    task, samples = stepper.task, []
    if task.lacks_arrivals:
        raise UserError(
            "the picture needs the table's rows, which are not stored; the run's TensorBoard has it"
        )
    words = numpy_stream(Key(0, Purpose.SCORING), max(16, _STEPS_PLAYED // (task.n * task.options))).words
    for moment in stepper.play(words):
        t, alive, state, step = moment
        seen, (_, *chances) = stepper.seen_at(moment), stepper.chances(t, state, step.arrival)
        found: Any = t + 1.0, np.broadcast_arrays(*chances, alive)[:-1], *(x.storage for x in seen.variables)
        samples.append(np.array(np.broadcast_arrays(*found))[:, alive & seen.eligible.storage])
    steps, chances_found, *variables = np.hstack(samples)
    if not len(steps):
        return [Curves("No arrival was eligible", "step", "chance to accept", np.arange(1, task.n + 1), {})]
    names, panels = task.dynamics.names(task.dynamics.methods.observe), list[Panel]()
    varied = [(name, values) for name, values in zip(names, variables) if np.ptp(values)]
    for name, values in (varied or list(zip(names, variables)))[:_MOST_PANELS]:
        bins = (
            min(_BINS, len(np.unique(values))),
            np.linspace(0.5, task.n + 0.5, min(_BINS, task.n) + 1),
        )
        (total, rows, columns), (count, _, _) = (
            np.histogram2d(values, steps, bins, weights=w) for w in (chances_found, None)
        )
        x, y = ((edges[1:] + edges[:-1]) / 2 for edges in (columns, rows))
        panels.append(Heatmap("", "step", name, x, y, total / np.where(count, count, np.nan)))
    return panels
