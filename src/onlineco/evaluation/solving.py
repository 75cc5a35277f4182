"""The exact solver's results, as a policy that can be saved, scored and put to work."""

import logging
import time
from typing import Any

from onlineco.contract.aim import Aim
from onlineco.contract.problem import Problem
from onlineco.contract.task import Task
from onlineco.core.errors import Uncompilable, UserError
from onlineco.evaluation.ceiling import attempt
from onlineco.evaluation.exact_limits import Limits, Unsolvable
from onlineco.evaluation.playable import playable
from onlineco.evaluation.solver import Solution, solve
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
        value, states, exceeds_observe, *_ = solution = solve(task, Limits())
    except Unsolvable as reason:
        name = type(problem).__name__
        raise UserError(
            f"{name} cannot be solved exactly, since {reason}. `fit` can learn a policy"
        ) from None
    except Uncompilable as error:
        raise UserError(f"`solve` needs a problem that compiles, and {task.name} does not: {error}") from None
    if exceeds_observe:
        log.warning("Warning: the optimal policy uses more of the state or the arrival than `observe` shows.")
    summary = {
        "measure": aim.measure(task),
        "source": EXACT,
        "value": value,
        "value_stderr": 0.0,
        "states": states,
        "seconds": time.perf_counter() - started,
    }
    return _as_policy(solution, task, aim), summary


def solved_in_passing(task: Task, aim: Aim) -> SavedPolicy | None:
    """The optimal policy, if that is quickly found and needs no more than `observe` shows."""
    solution = None if task.limits or task.rows is not None else attempt(task).solution
    return _as_policy(solution, task, aim) if solution and not solution.exceeds_observe else None


def _as_policy(solution: Solution, task: Task, aim: Aim) -> SavedPolicy:
    features = FeatureSet(HASHED if solution.is_hashed else EXACT, len(solution.table))
    return SavedPolicy(solution.table.ravel(), features, task, aim=aim)
