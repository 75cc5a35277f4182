"""A knapsack at work. Its state is what is used of each budget, and then perhaps the value gained."""

import math
from typing import Any

import numpy as np

from onlineco import kit, ops


class Holdings(kit.Holdings):
    def terms(self) -> dict[str, Any]:
        """What is used means the same under any budget."""
        return {}

    def checked(self, state: Any, memory: Any) -> Any:
        for amount in state:
            kit.check_number("each amount in state", amount, 0, math.inf)
        return state

    def without(self, state: Any, memory: Any, taken: Any) -> tuple[Any, Any]:
        """Each amount is rounded as it was when it was added."""
        *sizes, value = taken.arrival
        budgets = np.atleast_1d(self.problem.budget).tolist()
        left = [ops.add_amount(x, -size, limit, "down") for x, size, limit in zip(state, sizes, budgets)]
        for gained in state[len(sizes) :]:
            left.append(gained and ops.add_amount(gained, -value, self.problem.target or gained, "up"))
        return [max(float(amount), 0.0) for amount in left], memory
