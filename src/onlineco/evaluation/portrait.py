"""What to draw of a policy: the problem's own panels, or its decisions on simulated episodes."""

from typing import Any

import numpy as np

from onlineco.contract.feeds import needs_table
from onlineco.contract.results import Curves, Heatmap, Optimum, Panel, PolicyView
from onlineco.contract.stepping import Stepper
from onlineco.core.errors import UserError
from onlineco.core.rng import Key, Purpose, numpy_stream
from onlineco.core.rules import as_rule
from onlineco.serving.saved import SavedPolicy

_STEPS_PLAYED, _BINS, _MOST_PANELS = 400_000, 30, 6


def panels_of(saved: SavedPolicy, optimum: Optimum | None) -> list[Panel]:
    problem = saved.problem
    basis, theta = saved.on(problem)
    stepper = Stepper(problem, basis.policy(theta))
    best = as_rule(optimum.policy(), problem.options) if optimum and optimum.policy else None
    optimal = PolicyView(Stepper(problem, best).chances) if best else None
    return problem.policy_picture(PolicyView(stepper.chances, basis, theta), optimal) or _decisions(stepper)


def _decisions(stepper: Stepper) -> list[Panel]:
    """The mean chance of taking an option, by the step and by each variable that the policy observes."""
    problem, samples = stepper.problem, []
    if needs_table(problem):
        raise UserError(
            "the picture needs the table's rows, which are not stored; the run's TensorBoard has it"
        )
    words = numpy_stream(
        Key(0, Purpose.SCORING), max(16, _STEPS_PLAYED // (problem.n * problem.options))
    ).words
    for t, alive, state, step in stepper.play(words):
        seen, (_, *chances) = stepper.see(t, state, step.arrival), stepper.chances(t, state, step.arrival)
        found: Any = t + 1.0, np.broadcast_arrays(*chances, alive)[:-1], *(x.storage for x in seen.variables)
        samples.append(np.array(np.broadcast_arrays(*found))[:, alive & seen.eligible.storage])
    steps, chances_found, *variables = np.hstack(samples)
    if not len(steps):
        return [
            Curves("No arrival was eligible", "step", "chance to accept", np.arange(1, problem.n + 1), {})
        ]
    names, panels = stepper.dynamics.observed_names(problem.observe), list[Panel]()
    varied = [(name, values) for name, values in zip(names, variables) if np.ptp(values)]
    for name, values in (varied or list(zip(names, variables)))[:_MOST_PANELS]:
        bins = (
            min(_BINS, len(np.unique(values))),
            np.linspace(0.5, problem.n + 0.5, min(_BINS, problem.n) + 1),
        )
        (total, rows, columns), (count, _, _) = (
            np.histogram2d(values, steps, bins, weights=w) for w in (chances_found, None)
        )
        x, y = ((edges[1:] + edges[:-1]) / 2 for edges in (columns, rows))
        panels.append(Heatmap("", "step", name, x, y, total / np.where(count, count, np.nan)))
    return panels
