"""What to draw of a policy: the problem's own panels, or its decisions on simulated episodes."""

from typing import Any

import numpy as np

from onlineco.contract.results import Curves, Heatmap, Panel, PolicyView
from onlineco.contract.stepping import Stepper
from onlineco.core.errors import UserError
from onlineco.core.rng import Key, Purpose, numpy_stream
from onlineco.evaluation.ceiling import Ceiling
from onlineco.serving.saved import SavedPolicy

_STEPS_PLAYED, _BINS, _MOST_PANELS = 400_000, 30, 6


def panels_of(saved: SavedPolicy, ceiling: Ceiling | None) -> list[Panel]:
    task, learned = saved.task, saved.view(saved.task)
    best = ceiling.rule(task) if ceiling else None
    optimal = PolicyView(Stepper(task, best).chances) if best else None
    own = task.picture.policy_picture(learned, optimal)
    return own or _decisions(Stepper(task, learned.basis.policy(learned.theta)))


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
