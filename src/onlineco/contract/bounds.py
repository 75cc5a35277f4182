"""The range of each variable that a policy can observe."""

import numpy as np

from onlineco.compiler.interpreter import leaves, shaped_like
from onlineco.compiler.ranges import ANY, Range, ranges
from onlineco.compiler.recorder import Recorder, stored
from onlineco.contract.draws import Draw
from onlineco.contract.dynamics import Dynamics
from onlineco.contract.problem import Problem
from onlineco.core.options import by_option
from onlineco.models.logits import variables_of

_FOLLOWED_STEPS = 1000  # after these, a state that still grows counts as unbounded


def observation_bounds(problem: Problem) -> np.ndarray:
    """[options × variables, 2]: the problem's own or, failing that, what its code can reach in n steps."""
    if given := problem.observation_bounds():
        return np.tile(given, (problem.options, 1))
    dynamics = Dynamics(problem)
    with Recorder(fast_math=False) as first:
        start = first.finish(leaves(dynamics.start(Draw((first.argument(0, "int32"),) * 4))))
    with Recorder(fast_math=False) as step:
        draw, t, option = (
            Draw((step.argument(0, "int32"),) * 4),
            step.argument(1, "int64"),
            step.argument(2, "int64"),
        )
        entries = map(stored, leaves(dynamics.state))
        state = shaped_like(
            dynamics.state, (step.argument(3 + k, x.kind, size=x.size) for k, x in enumerate(entries))
        )
        arrival = dynamics.arrive(t, state, draw)
        observed = variables_of(by_option(problem.observe, problem.options, t, state, arrival)(option))
        trace = step.finish(
            [step.cast(x) for x in leaves((dynamics.act(t, state, arrival, option, draw)[0], observed))]
        )

    reach: list[Range] = ranges(start, [ANY])
    for count in range(problem.n):
        found = ranges(trace, [ANY, (0, problem.n - 1), (-1, problem.options - 1), *reach])
        wider = [(min(a[0], b[0]), max(a[1], b[1])) for a, b in zip(reach, found)]
        if wider == reach:
            break
        reach = wider if count < _FOLLOWED_STEPS else [a if a == b else ANY for a, b in zip(reach, wider)]
    return np.tile(found[len(reach) :], (problem.options, 1))
