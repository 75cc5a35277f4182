"""The ranges of a problem's states, outcomes and observed variables, as far as its code shows them."""

import math
from typing import NamedTuple

import numpy as np

from onlineco.compiler.interpreter import arguments_like, leaves
from onlineco.compiler.ranges import ANY, Range, ranges
from onlineco.compiler.recorder import Recorder
from onlineco.compiler.trace import Trace
from onlineco.contract.draws import Draw
from onlineco.contract.dynamics import Dynamics, variables_of
from onlineco.contract.members import member_of
from onlineco.contract.task import Task

_FOLLOWED_STEPS = 1000  # after these, an end of the state's range that still moves counts as open


class Bounds(NamedTuple):
    state: list[Range]
    outcomes: dict[str, Range]


def observation_bounds(task: Task) -> np.ndarray:
    """[options × variables, 2]: the problem's own or, failing that, what its code can reach in n steps."""
    own = member_of(task.problem, "observation_bounds")()
    return np.tile(own or _derived(task), (1 if task.choices.listing else task.options, 1))


def _derived(task: Task) -> list[Range]:
    return _followed(task, _traced_step(task.dynamics, is_at_work=False), [], task.n, _FOLLOWED_STEPS)[1]


def bounds_at_work(task: Task) -> Bounds:
    """The state's hold for any arrival, and for any report that has a possible sign."""
    dynamics, step = task.dynamics, _traced_step(task.dynamics, is_at_work=True)
    states, arrivals = (len(list(leaves(x))) for x in (dynamics.state, dynamics.arrival))
    drawn = ranges(step, [ANY] * (3 + states + arrivals + len(dynamics.outcomes)))[states:]
    given = [ANY] * arrivals + [(0, math.inf) if low >= 0 else ANY for low, _ in drawn]
    return Bounds(_followed(task, step, given, 3 * states + 1, 0)[0], dict(zip(dynamics.outcomes, drawn)))


def _followed(
    task: Task, step: Trace, more: list[Range], steps: int, exactly: int
) -> tuple[list[Range], ...]:
    """What the state can reach in those steps, and the step's other results. It takes `more` arguments."""
    reach, last_action = ranges(_traced_start(task.dynamics), [ANY]), task.choices.combinations - 1
    for count in range(steps):
        found = ranges(step, [ANY, (0, task.n - 1), (-1, last_action), *reach, *more])
        wider = [(min(low, new[0]), max(high, new[1])) for (low, high), new in zip(reach, found)]
        if wider == reach:
            break
        reach = wider if count < exactly else list(map(_opened, reach, wider))
    return reach, found[len(reach) :]


def _opened(old: Range, new: Range) -> Range:
    low = old[0] if new[0] == old[0] else 0 if new[0] >= 0 else -math.inf
    return low, math.inf if new[1] > old[1] else old[1]


def _traced_start(dynamics: Dynamics) -> Trace:
    with Recorder(fast_math=False) as recorder:
        draw = Draw((recorder.argument("int32"),) * 4)
        return recorder.finish(leaves(dynamics.start(draw)))


def _traced_step(dynamics: Dynamics, is_at_work: bool) -> Trace:
    """From a random word, t, an option and the state, to the next state and the variables.

    At work it also takes the arrival and the reports, and gives the drawn outcomes in place of the variables.
    """
    with Recorder(fast_math=False) as recorder:
        word, t, option = (recorder.argument(kind) for kind in ("int32", "int64", "int64"))
        draw, state, methods = Draw((word,) * 4), arguments_like(recorder, dynamics.state), dynamics.methods
        arrival = (
            arguments_like(recorder, dynamics.arrival) if is_at_work else dynamics.arrive(t, state, draw)
        )
        at = t, state, arrival
        if is_at_work:
            draw.reported = {name: recorder.argument(kind) for name, kind in dynamics.outcomes.items()}
        else:
            seen = variables_of(
                methods.overview(*at) if methods.choices.listing else methods.observe(*at)(option)
            )
        later = dynamics.act(*at, option, draw).state
        results = later, tuple(draw.outcomes.values()) if is_at_work else seen
        return recorder.finish([recorder.cast(x) for x in leaves(results)])
