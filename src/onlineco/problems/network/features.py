"""logit = β · fare − Σ amount · price(resource, time, share left)."""

from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np

from onlineco import kit, ops
from onlineco.kit import PolicyView, Values, instance_draws
from onlineco.ops import Lanes

from .instances import Instance

_TIME_KNOTS, _AMOUNT_KNOTS, _MOST_LEVELS = 6, 9, 256
_PICTURED = 6  # resources
_SEASONS, _TAIL = 500, 0.005


class _Cells(NamedTuple):
    """Each resource has `levels` cells. Where capacities are large, 2^shift amounts share one."""

    levels: int
    shift: int

    @classmethod
    def of(cls, capacities: np.ndarray) -> "_Cells":
        most = int(capacities.max())
        shift = (most // _MOST_LEVELS).bit_length()
        return cls((most >> shift) + 1, shift)

    def at(self, resource: Lanes, left: Lanes) -> Lanes:
        return resource * self.levels + (left >> self.shift)


def basis(problem: Any, kind: str, degree: int | None) -> kit.Basis | None:
    """Square roots put more knots where little time or little of a resource is left."""
    if kind != "tailored":
        return None
    from scipy import sparse

    count = degree or _AMOUNT_KNOTS
    capacities, catalogue = problem.network.capacities, problem.catalogue
    layout = _Cells.of(capacities)
    shares = (np.arange(layout.levels) << layout.shift) / np.maximum(capacities, 1)[:, None]
    by_resource = [kit.knots(np.sqrt(share) * (count - 1), count) for share in shares]
    cells = sparse.block_diag([*by_resource, np.ones((1, 1))], "csr")
    fares_cell = cells.shape[0] - 1

    def terms(t: Lanes, state: Values, arrival: Values) -> Values:
        left, *_ = state
        product, *_ = arrival
        costs = [
            (-amount, layout.at(resource, left[resource])) for resource, amount in catalogue.uses(product)
        ]
        return *costs, (catalogue.fare(product) * (1 / problem.reward_scale), fares_cell)

    clock = np.sqrt(np.arange(problem.n, 0, -1) / problem.n) * (_TIME_KNOTS - 1)
    names = [f"price of resource {i}, knot {k}" for i in range(len(capacities)) for k in range(count)]
    choices = kit.choices_of(problem)
    return kit.PriceBasis(terms, catalogue.longest_route + 1, clock, cells, choices, [*names, "fare"])


def forecaster(problem: Any) -> kit.Observer | None:
    planner, catalogue = problem.planner, problem.catalogue

    def forecast(t: Lanes, state: Values, arrival: Values) -> Values:
        left, *_ = state
        product, *_ = arrival
        return (
            catalogue.fare(product),
            planner.cost(t, left, catalogue.uses(product)),
            planner.to_come(t, left),
        )

    return forecast if planner.can_decompose else None


def observation_bounds(problem: Any) -> list[tuple[float, float]]:
    return [(0.0, 1.0)] * (1 + 2 * len(problem.network.capacities))


class Picture(kit.Picture):
    def policy_picture(
        self, learned: kit.PolicyView, optimal: kit.PolicyView | None
    ) -> list[kit.Panel] | None:
        """What a unit of the busiest resources costs, in the fares' units."""
        if not isinstance(learned.basis, kit.PriceBasis) or learned.theta is None:
            return None
        network = self.problem.network
        periods = sorted({int(share * self.problem.n) for share in (0.1, 0.5, 0.9)})
        prices = {t: self._in_money(learned.basis.prices(learned.theta, t)) for t in periods}
        usual, layout = usual_amounts(network, learned, periods), _Cells.of(network.capacities)
        slack = network.capacities / (network.demand.sum(axis=0) @ network.usage + 1e-9)
        panels: list[kit.Panel] = []
        for resource in sorted(np.argsort(slack)[:_PICTURED]):
            left, lines = np.arange(1, max(network.capacities[resource], 1) + 1), {}
            cells = layout.at(resource, left.clip(max=network.capacities.max()))
            for t in periods:
                least, most = usual[t][:, resource]
                is_met = (least - 1 <= left) & (left <= most + 1)
                lines[f"period {t}"] = np.where(is_met, prices[t][cells], np.nan)
            panels.append(kit.Curves(f"resource {resource}", "amount left", "learned price", left, lines))
        return panels

    def _in_money(self, logits: np.ndarray) -> Any:
        beta = logits[-1]
        return logits * self.problem.reward_scale / (beta or np.nan)


def usual_amounts(network: Instance, policy: PolicyView, periods: Collection[int]) -> dict[int, np.ndarray]:
    """At each of those periods, the least and the most of every resource, as [2, resources]."""
    usage, draw = np.vstack([network.usage, 0 * network.capacities]).T, instance_draws(0, _SEASONS)
    left, found = np.repeat(network.capacities[:, None], _SEASONS, axis=1), {}
    for t in range(max(periods) + 1):
        if t in periods:
            found[t] = np.quantile(left, (_TAIL, 1 - _TAIL), axis=1)
        products = np.searchsorted(network.demand[t].cumsum(), draw(), side="right")
        left = left - usage[:, products] * (draw() < policy.chances(t, (ops.Array(left),), (products,))[1])
    return found
