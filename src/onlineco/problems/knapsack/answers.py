"""The knapsacks' optima, bound and hindsight."""

import numpy as np

from onlineco import kit
from onlineco.kit import Bound

from . import grids, lattices
from .items import Items, TableItems, gained_units, spent_units

_NODES = 1001
_MAX_WORK = 3_000_000  # partial solutions for one run: a few tenths of a second
_SLACK = 1e-12  # keeps rounding in a bound from fixing an item wrongly


class Answers(kit.Answers):
    why_no_optimum = "its dynamic programme would be too large"

    def optimum(self) -> kit.Optimum | None:
        problem = self.problem
        if problem.rows is None:
            return grids.total_value_optimum(problem.items, problem.n, problem.budget)
        return lattices.total_value_optimum(problem.rows, problem.n, problem.budget)

    def upper_bound(self) -> kit.Optimum | None:
        bound = fluid_bound(self.problem.items, self.problem.n, self.problem.budget)
        return kit.Optimum(bound, 0.0, "the budget need only hold on average")

    def hindsight(self, window: np.ndarray, effort: float = 1.0) -> float:
        sizes, values, *_ = window.T
        return offline_value(sizes, values, self.problem.budget, effort)


class TargetAnswers(kit.Answers):
    why_no_optimum = Answers.why_no_optimum

    def optimum(self) -> kit.Optimum | None:
        problem = self.problem
        if problem.rows is None:
            return grids.success_optimum(problem.items, problem.n, problem.budget, problem.target)
        return lattices.success_optimum(problem.rows, problem.n, problem.budget, problem.target)

    def hindsight(self, window: np.ndarray, effort: float = 1.0) -> float:
        sizes, values, *_ = window.T
        gains, goal = gained_units(values, self.problem.target)
        reached, bound = best_subset(sizes, np.minimum(gains, goal), self.problem.budget, effort)
        is_unsettled = reached < goal <= bound * (1 + 1e-12) and reached < bound
        return kit.Bound(1.0) if is_unsettled else float(reached >= goal)


def fluid_bound(items: Items, n: int, budget: float) -> float:
    """The fractional knapsack over the expected number of each item. Histograms round in its favour."""
    if isinstance(items, TableItems):
        (sizes, values), chances = items.rows.T, np.full(len(items.rows), 1 / len(items.rows))
    else:
        nodes = np.linspace(0, 1, _NODES)
        sizes, values = np.repeat(nodes, _NODES), np.tile(nodes, _NODES)
        chances = np.outer(
            items.sizes.on_grid(nodes[1], _NODES, "down"), items.values.on_grid(nodes[1], _NODES, "up")
        ).ravel()
    counts = n * chances * (sizes <= budget)
    order = np.argsort(-values / np.maximum(sizes, 1e-200))
    spent, gained = (np.append(0, np.cumsum((counts * x)[order])) for x in (sizes, values))
    return float(np.interp(budget, spent, gained))


def best_subset(
    sizes: np.ndarray, values: np.ndarray, budget: float, effort: float = 1.0
) -> tuple[float, float]:
    """A total value that can be had, and one that cannot be beaten. They are equal unless effort ran out."""
    sizes, room = spent_units(sizes, budget)
    useful = (sizes <= room) & (values > 0)
    sizes, values = sizes[useful], values[useful]
    order = np.argsort(-values / np.maximum(sizes, 1e-9), kind="stable")
    sizes, values = sizes[order], values[order]
    greedy = np.cumsum(sizes) <= room
    if greedy.all():
        return float(values.sum()), float(values.sum())

    # At the price of the first item that does not fit, going against greed costs an item's margin.
    price = values[greedy.sum()] / sizes[greedy.sum()]
    margins = np.abs(values - price * sizes)
    spare, best = room - sizes[greedy].sum(), float(values[greedy].sum())
    bound = best + price * spare
    changes = np.where(greedy, -1, 1) * np.array([sizes, values])

    # Changes to the greedy choice, cheapest first, go into two lists in turn. These meet in the middle.
    lists, base, work = [np.zeros((3, 1)), np.zeros((3, 1))], best, 0
    for count, item in enumerate(np.argsort(margins, kind="stable")):
        allowance = bound * (1 + _SLACK) - best
        if margins[item] > allowance or best >= bound:
            break
        if work > _MAX_WORK * effort + 1000:
            return best, float(bound)
        old = lists[count % 2]
        both = np.hstack([old, old + np.append(changes[:, item], margins[item])[:, None]])
        lists[count % 2] = _undominated(both[:, both[2] <= allowance])
        partner = np.searchsorted(lists[1][0], spare - lists[0][0], side="right") - 1
        best = max(best, base + float((lists[0][1] + lists[1][1, partner])[partner >= 0].max()))
        work += lists[0].shape[1] + lists[1].shape[1] + 100
    return best, best


def _undominated(solutions: np.ndarray) -> np.ndarray:
    """Columns of (size, value, ...) by rising size, each worth more than all before it."""
    solutions = solutions[:, np.argsort(solutions[0], kind="stable")]
    return solutions[:, np.append(True, solutions[1, 1:] > np.maximum.accumulate(solutions[1])[:-1])]


def offline_value(sizes: np.ndarray, values: np.ndarray, budget: float, effort: float = 1.0) -> float:
    reached, bound = best_subset(sizes, values, budget, effort)
    return reached if reached == bound else Bound(bound)
