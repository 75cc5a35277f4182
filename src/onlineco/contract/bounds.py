"""The range of each variable that a policy can observe."""

import numpy as np

from onlineco.compiler.interpreter import leaves, shaped_like
from onlineco.compiler.ranges import ANY, Range, ranges
from onlineco.compiler.recorder import Recorder, stored
from onlineco.compiler.trace import Trace
from onlineco.contract.draws import Draw
from onlineco.contract.dynamics import Dynamics
from onlineco.contract.task import Task
from onlineco.models.logits import variables_of

_FOLLOWED_STEPS = 1000  # after these, a state that still grows counts as unbounded


def observation_bounds(task: Task) -> np.ndarray:
    """[options × variables, 2]: the problem's own or, failing that, what its code can reach in n steps."""
    return np.tile(task.features.observation_bounds() or _derived(task), (task.choices.rows, 1))


def _derived(task: Task) -> list[Range]:
    reach, step = ranges(_traced_start(task.dynamics), [ANY]), _traced_step(task.dynamics)
    last_action = task.choices.combinations - 1
    for count in range(task.n):
        found = ranges(step, [ANY, (0, task.n - 1), (-1, last_action), *reach])
        later, observed = found[: len(reach)], found[len(reach) :]
        wider = [(min(low, new[0]), max(high, new[1])) for (low, high), new in zip(reach, later)]
        if wider == reach:
            break
        if count >= _FOLLOWED_STEPS:
            wider = [old if old == new else ANY for old, new in zip(reach, wider)]
        reach = wider
    return observed


def _traced_start(dynamics: Dynamics) -> Trace:
    with Recorder(fast_math=False) as recorder:
        draw = Draw((recorder.argument(0, "int32"),) * 4)
        return recorder.finish(leaves(dynamics.start(draw)))


def _traced_step(dynamics: Dynamics) -> Trace:
    """From a random word, t, an option and the state's entries, to the next state and the variables."""
    with Recorder(fast_math=False) as recorder:
        draw = Draw((recorder.argument(0, "int32"),) * 4)
        t, option = recorder.argument(1, "int64"), recorder.argument(2, "int64")
        examples = map(stored, leaves(dynamics.state))
        entries = (recorder.argument(3 + k, x.kind, size=x.size) for k, x in enumerate(examples))
        state = shaped_like(dynamics.state, entries)
        arrival = dynamics.arrive(t, state, draw)
        methods, at = dynamics.methods, (t, state, arrival)
        observed = variables_of(
            methods.overview(*at) if methods.choices.listing else methods.observe(*at)(option)
        )
        later = dynamics.act(t, state, arrival, option, draw).state
        return recorder.finish([recorder.cast(x) for x in leaves((later, observed))])
