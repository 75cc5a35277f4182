"""A sample of the states that a rule meets, with what it does there."""

from typing import Any, NamedTuple

import numpy as np

from onlineco import ops
from onlineco.compiler.engine import Grid
from onlineco.compiler.engines import make_engine
from onlineco.compiler.interpreter import leaves
from onlineco.compiler.named import NamedKernel, NamedProgram, Results
from onlineco.contract.task import Task
from onlineco.core.errors import UserError
from onlineco.core.rng import Key, Purpose
from onlineco.core.rules import Rule, Values
from onlineco.learning.episodes import Episode, begin, play
from onlineco.models.logits import variables_of
from onlineco.ops import Lanes

_LONGEST_RUN, _FEWEST_RUNS = 1000, 16


class Visits(NamedTuple):
    names: list[str]
    variables: np.ndarray  # [variables, visits]: what `observe` gives, and the step if there is a clock
    actions: np.ndarray  # [choices, visits]


def visits_of(task: Task, rule: Rule, count: int) -> Visits:
    if task.lacks_arrivals:
        raise UserError("this needs the table's rows, which are not stored")
    steps, choices = min(task.scored_steps, _LONGEST_RUN) if task.long_run else task.n, task.choices.count
    names = task.dynamics.names(lambda *at: lambda option: task.methods.overview(*at))
    planes = 1 + choices + len(names)

    def program(grid: Grid) -> Results:
        def note(t: Lanes, episode: Episode, arrival: Values, action: Any) -> None:
            variables = variables_of(task.methods.overview(t, episode.state, arrival))
            for plane, x in enumerate((episode.alive, *leaves((action,)), *variables)):
                grid.note("visits", plane * steps + t, ops.where(episode.alive > 0, x, 0))

        play(grid, task, rule, begin(grid, task, Key(0, Purpose.SCORING)), 0, steps, look=note)
        return {}

    traced = NamedProgram(program, {}, {"visits": planes * steps})
    kernel = NamedKernel(make_engine("numba", "cpu"), traced, 1, max(count // steps, _FEWEST_RUNS))
    found = kernel(0)["visits"].reshape(planes, steps, -1)
    step, _ = np.nonzero(is_alive := found[0] > 0)
    actions, variables = np.split(found[1:, is_alive], [choices])
    if task.has_clock:
        names, variables = [*names, "step"], np.vstack([variables, step])
    return Visits(names, variables, actions.astype(int))
