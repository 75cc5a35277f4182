"""The range of each variable that a policy can observe."""

import numpy as np

from onlineco.compiler.interpreter import leaves, shaped_like
from onlineco.compiler.ranges import ANY, Range, ranges
from onlineco.compiler.recorder import Recorder
from onlineco.contract.draws import Draw
from onlineco.contract.dynamics import Dynamics, variables_of
from onlineco.contract.problem import Problem

_FOLLOWED_STEPS = 1000  # after these, a state that still grows counts as unbounded


def observation_bounds(problem: Problem) -> np.ndarray:
    """[options × variables, 2]: the problem's own or, failing that, what its code can reach in n steps."""
    if given := problem.observation_bounds():
        return np.tile(given, (problem.options, 1))
    dynamics, first, step = Dynamics(problem), Recorder(fast_math=False), Recorder(fast_math=False)
    start = first.finish(dynamics.start(Draw((first.argument(0, "int32"),) * 4)))
    draw, t, choice = (
        Draw((step.argument(0, "int32"),) * 4),
        step.argument(1, "int64"),
        step.argument(2, "int64"),
    )
    state = shaped_like(
        dynamics.state, (step.argument(3 + k, x.kind) for k, x in enumerate(leaves(dynamics.state)))
    )
    arrival = dynamics.arrive(t, state, draw)
    after = dynamics.act(t, state, arrival, tuple(choice == k for k in range(problem.options)), draw)[0]
    observed = variables_of(problem.observe(t, state, arrival), problem.options)
    trace = step.finish([step.cast(x) for x in leaves((after, observed))])

    reach: list[Range] = ranges(start, [ANY])
    for count in range(problem.n):
        found = ranges(trace, [ANY, (0, problem.n - 1), ANY, *reach])
        wider = [(min(a[0], b[0]), max(a[1], b[1])) for a, b in zip(reach, found)]
        if wider == reach:
            break
        reach = wider if count < _FOLLOWED_STEPS else [a if a == b else ANY for a, b in zip(reach, wider)]
    return np.array(found[len(reach) :])
