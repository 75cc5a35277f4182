"""The knapsacks' optima, bound and hindsight."""

import numpy as np

from onlineco import kit

from . import grids, lattices
from .fluid import fluid_bound
from .hindsight import best_subset, offline_value
from .items import gained_units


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
