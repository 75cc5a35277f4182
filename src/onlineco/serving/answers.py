"""From an action to what `decide` returns, and back."""

import copy
from typing import Any

from onlineco.contract.task import Task
from onlineco.core.errors import UserError
from onlineco.core.rules import DECLINE, Values


def spoken(task: Task, action: Any) -> Any:
    """As the problem knows it. Once an episode has ended, listed options have no answer."""
    if not task.choices.listing:
        return action
    return None if action == DECLINE else task.choices.listing.value(action)


def actions_for(task: Task, memory: Any, arrival: Values, answer: Any, has_ended: bool) -> list[Any]:
    """Those for which `decide` would have given that answer. Some may not be allowed."""

    def gives_it(action: int) -> bool:
        try:
            own = task.inputs.answer(copy.deepcopy(memory), arrival, spoken(task, action))[1]
        except (ValueError, LookupError):  # it need not work for an option that is not eligible
            return False
        return own == answer and isinstance(own, bool) == isinstance(answer, bool)

    if task.choices.listing and task.inputs.answers_with_options and not has_ended:
        return [task.choices.listing.action(answer)]
    found = list(filter(gives_it, range(DECLINE, 0 if has_ended else task.choices.combinations)))
    if not found:
        raise not_allowed(answer, "the episode has ended" if has_ended else "`decide` gives no such answer")
    return found


def not_allowed(answer: Any, reason: str = "the problem does not allow it in this state") -> UserError:
    return UserError(
        f"{answer!r:.60} cannot be recorded, since {reason}; if it did happen, assign the true state"
    )
