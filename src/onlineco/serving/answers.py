"""What a caller and a policy tell each other: answers, prices and outcomes."""

import copy
import math
from collections.abc import Callable, Mapping
from numbers import Real
from typing import Any

import numpy as np

from onlineco.contract.task import Task
from onlineco.core.errors import UserError
from onlineco.core.options import Mixed
from onlineco.core.rules import DECLINE, Values

_STRIDES = [2.0 ** (k / 4) for k in range(-40, 80)]  # in the search for a price, times the value offered


def spoken(task: Task, action: Any) -> Any:
    """As the problem knows it. Once an episode has ended, listed options have no answer."""
    if not task.choices.listing:
        return action
    if action == DECLINE:
        return None
    return task.choices.listing.value(Mixed(*action) if task.choices.amounts else action)  # JSON has a list


def actions_for(task: Task, memory: Any, arrival: Values, answer: Any, has_ended: bool) -> list[Any]:
    """Those for which `decide` would have given that answer. Some may not be allowed."""

    def gives_it(action: int) -> bool:
        try:
            own = task.inputs.answer(copy.deepcopy(memory), arrival, spoken(task, action))[1]
        except (ValueError, LookupError):  # it need not work for an option that is not eligible
            return False
        return own == answer and isinstance(own, bool) == isinstance(answer, bool)

    if task.choices.listing and not task.inputs.has_own("answer") and not has_ended:
        return [task.choices.listing.action(answer, is_fact=True)]
    found = list(filter(gives_it, range(DECLINE, 0 if has_ended else task.choices.combinations)))
    if not found:
        raise not_allowed(answer, "the episode has ended" if has_ended else "`decide` gives no such answer")
    return found


def not_allowed(answer: Any, reason: str = "the problem does not allow it in this state") -> UserError:
    return UserError(
        f"{answer!r:.60} cannot be recorded, since {reason}; if it did happen, assign the true state"
    )


def least_accepted(task: Task, accepts: Callable[[float], bool], offered: float) -> float:
    """Walks from the value offered until the decision turns, and then narrows down where."""
    least = 0.0 if task.inputs.names[priced_input(task)] in task.inputs.non_negative else -math.inf
    near, is_accepted, scale = offered, accepts(offered), abs(offered) or task.reward_scale
    for stride in _STRIDES:
        far = max(offered + (-scale if is_accepted else scale) * stride, least)
        if accepts(far) != is_accepted:
            low, high = sorted((near, far))
            while low < (middle := (low + high) / 2) < high:
                low, high = (low, middle) if accepts(middle) else (middle, high)
            return high
        near = far
    return least if is_accepted else math.inf


def priced_input(task: Task) -> int:
    """The place of the input that a price is for."""
    names = task.inputs.names
    is_amount = len(names) == 1 and task.inputs.has_prices
    if task.options > 1 or task.choices.listing or not ("value" in names or is_amount):
        raise UserError(
            f"{task.name} has no prices: those are for accept/reject problems whose arrivals make an offer, "
            "as their only input or as one named value"
        )
    return names.index("value") if "value" in names else 0


def checked_outcomes(kinds: Mapping[str, str], given: Mapping[str, Any]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, value in given.items():
        if name not in kinds:
            known = f"its outcomes are {', '.join(kinds)}" if kinds else "see `draw.outcome`"
            raise UserError(f"the problem's step has no outcome named {name}; {known}")
        if not (isinstance(value, Real | np.bool_) and math.isfinite(value)):
            raise UserError(f"{name} must be a finite number, not {value!r}")
        kind, number = kinds[name], float(value)
        if kind == "bool" and number not in (0, 1):
            raise UserError(f"{name} must be true or false, not {value!r}")
        if kind.startswith("int") and (number % 1 or abs(number) >= 2**53):
            raise UserError(f"{name} must be a whole number, not {value!r}")
        found[name] = bool(number) if kind == "bool" else int(number) if kind.startswith("int") else number
    return found
