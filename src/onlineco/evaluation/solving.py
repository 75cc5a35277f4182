"""The exact solver's results, as a policy that can be saved, scored and put to work."""

import logging
import time
from typing import Any

from onlineco.contract.aim import Aim
from onlineco.contract.problem import Problem
from onlineco.core.errors import UserError
from onlineco.evaluation.exact_limits import Limits, Unsolvable
from onlineco.evaluation.playable import playable
from onlineco.evaluation.solver import solve
from onlineco.policies.features import EXACT, HASHED, FeatureSet
from onlineco.policies.saved import SavedPolicy

log = logging.getLogger(__name__)


def solved(problem: Problem, aim: Aim) -> tuple[SavedPolicy, dict[str, Any]]:
    """The optimal policy, and its summary."""
    started, task = time.perf_counter(), aim.task(problem)
    has_arrivals = not (task.is_endless or task.lacks_arrivals)  # else the solver has the better reason
    if has_arrivals and (obstacle := playable(task).obstacle):
        raise UserError(f"`solve` needs a problem that compiles, and {task.name} does not: {obstacle}")
    try:
        value, states, exceeds_observe, table, is_hashed = solve(task, Limits())
    except Unsolvable as reason:
        name = type(problem).__name__
        raise UserError(
            f"{name} cannot be solved exactly, since {reason}. `fit` can learn a policy"
        ) from None
    assert table is not None
    if exceeds_observe:
        log.warning("Warning: the optimal policy uses more of the state or the arrival than `observe` shows.")
    summary = {
        "measure": aim.measure(task),
        "value": value,
        "value_stderr": 0.0,
        "states": states,
        "seconds": time.perf_counter() - started,
    }
    return SavedPolicy(
        table.ravel(), FeatureSet(HASHED if is_hashed else EXACT, len(table)), task, aim=aim
    ), summary
