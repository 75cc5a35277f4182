"""A network's real inputs, smaller versions and bounds."""

from dataclasses import replace
from typing import Any

import numpy as np

from onlineco import kit

from .instances import GENERATOR_DEFAULTS
from .planning import exact_value

_FEWEST_UNITS = 12


class Inputs(kit.Inputs):
    step_input = "period"
    has_prices = False

    def perceive(self, memory: Any, values: tuple[float, ...]) -> tuple[Any, kit.Values]:
        product, *_ = values
        count = len(self.problem.network.fares)
        if product % 1 or not 0 <= product < count:
            raise kit.UserError(f"product must be a whole number from 0 to {count - 1}, not {product:g}")
        return memory, (int(product),)


class Holdings(kit.Holdings):
    def terms(self) -> dict[str, Any]:
        return {"capacities": self.problem.network.capacities}

    def checked(self, state: Any, memory: Any) -> Any:
        for resource, (left, most) in enumerate(zip(state.left, self.problem.network.capacities.tolist())):
            whole = int(left) if left % 1 == 0 else left
            kit.check_integer(f"left[{resource}]", whole, 0, int(most))
        return state

    def without(self, state: Any, memory: Any, taken: Any) -> tuple[Any, Any]:
        (product,), network = taken.arrival, self.problem.network
        return [np.minimum(state.left + network.usage[product], network.capacities)], memory


def shortest_warmup(problem: Any) -> int:
    """With only a few units of each resource, prices behave quite differently."""
    return max(10, int(problem.n * _FEWEST_UNITS / max(problem.network.capacities.mean(), 1)))


def resized(problem: Any, n: int, **changes: Any) -> Any:
    """The same season in fewer periods, with capacities in proportion."""
    network, periods = problem.network, problem.n
    smaller = network._replace(
        capacities=np.maximum(np.round(network.capacities * n / periods), network.capacities > 0),
        demand=network.demand[((np.arange(n) + 0.5) * periods / n).astype(int)],
    )
    return replace(problem, n=n, **dict.fromkeys(GENERATOR_DEFAULTS) | smaller._asdict() | changes)


class Answers(kit.Answers):
    def optimum(self) -> kit.Optimum | None:
        value = exact_value(self.problem.network)
        return None if value is None else kit.Optimum(value, 0.0, "exact dynamic programme")

    def upper_bound(self) -> kit.Optimum | None:
        planner = self.problem.planner
        if planner.can_decompose and planner.decomposed.bound < planner.linear.bound:
            return kit.Optimum(planner.decomposed.bound, 0.0, "decomposition by leg")
        return kit.Optimum(planner.linear.bound, 0.0, "linear programme")
