"""No bound is below what a rule can earn, whatever the sizes of the values."""

import numpy as np
import pytest
from helpers import answers, on_rows

from onlineco.kit import Bound
from onlineco.problems import MultiKnapsack, Network, Reservations


@pytest.mark.parametrize("outlier", [1e3, 1e8, 1e12, 1e15])
def test_one_huge_value_hides_no_other(outlier):
    stays = np.array([[0, 33, 1, 100, 1], [0, 33, 1, 100, 1], [0, 33, 1, 90, 1], [0, 38, 1, outlier, 1]])
    best = answers(on_rows(Reservations(capacity=2), stays)).hindsight(stays)
    assert best == outlier + 200 and not isinstance(best, Bound)
    items = np.array([[1, 1, 100], [1, 1, 100], [1, 1, 90], [1, 1, outlier]])
    bound = answers(MultiKnapsack(n=4, budget=[3, 3])).hindsight(items)
    assert bound - outlier == pytest.approx(200, abs=1)


@pytest.mark.parametrize("unit", [1e-9, 1, 1e17])
def test_a_networks_bound_has_the_unit_of_its_fares(unit):
    """Three of each product are expected. Two locals earn 13, and the through fare only 12."""
    usage, fares = [[1, 0], [0, 1], [1, 1]], [8 * unit, 5 * unit, 12 * unit]
    network = Network(n=10, capacities=[1, 1], fares=fares, usage=usage, demand=[0.3] * 3)
    assert answers(network).optimum().value <= answers(network).upper_bound().value <= 13 * unit * (1 + 1e-9)
    assert network.planner.linear.bound / unit == pytest.approx(13)
