"""Exact answers to the gallery's problems, by dynamic programming in plain NumPy."""

import numpy as np


def pricing(n, stock, prices):
    values = np.zeros(stock + 1)
    for _ in range(n):
        values[1:] += (np.exp(-prices) * (prices - np.diff(values)[:, None])).max(axis=1).clip(min=0)
    return values[-1]


def matching(n, weights):
    """A state is the set of free servers, as bits."""
    bits = 1 << np.arange(weights.shape[1])
    sets = np.arange(2 * bits[-1])[:, None]
    values = np.zeros(len(sets))
    for _ in range(n):
        costs = np.where(sets & bits, values[sets] - values[sets & ~bits], np.inf)
        values = values + (weights - costs[:, None]).max(axis=2).clip(min=0).mean(axis=1)
    return values[-1]


def chance_of_target(capacities, fares, usage, demand, target):
    """`demand` is [periods, products]. A state is what is left of each resource, and of the target."""
    unit = np.gcd.reduce([*fares, target])
    needed = np.arange(target // unit + 1)
    values = np.zeros((*np.add(capacities, 1), len(needed)))
    values[..., 0] = 1
    for chances in demand[::-1]:
        earlier = values.copy()
        for fare, uses, chance in zip(fares, usage, chances):
            before = tuple(slice(amount, None) for amount in uses)
            after = tuple(slice(None, -amount or None) for amount in uses)
            sold = values[after][..., (needed - fare // unit).clip(min=0)]
            earlier[before] += chance * (sold - values[before]).clip(min=0)
        values = earlier
    return values[tuple(capacities)][-1]


class Inventory:
    """Lost sales. Arrays have an axis for the stock on hand, and one for each order that is due."""

    def __init__(self, demand, penalty, lead, largest_order, most_in_all):
        stock, orders = np.arange(most_in_all + 1), np.arange(largest_order + 1)
        self.states = np.indices((len(stock), *[len(orders)] * (lead - 1)))
        self.in_all = self.states.sum(axis=0)
        self.is_possible = self.in_all <= most_in_all
        self.is_allowed = (self.in_all[..., None] + orders <= most_in_all) | (orders == 0)
        left = demand.pmf(stock[:, None] - stock)  # [on hand, left over]
        left[:, 0] = demand.sf(stock - 1)
        surplus = left @ stock
        self.costs = (surplus + penalty * (demand.mean() - stock + surplus))[self.states[0]]
        self.moves = np.zeros((len(stock), len(orders), len(stock)))  # [on hand, delivered, then on hand]
        for delivered in orders:
            np.add.at(self.moves[:, delivered].T, (stock + delivered).clip(max=most_in_all), left.T)

    def cost(self, start, orders=None):
        """Of a period in the long run, with these orders or else the best, by value iteration."""
        values, change = np.zeros(self.in_all.shape), 0
        for _ in range(10_000):
            ahead = np.tensordot(self.moves, values, 1)
            if orders is None:
                ahead = np.where(self.is_allowed, ahead, np.inf).min(axis=-1)
            else:
                ahead = np.take_along_axis(ahead, orders[..., None], axis=-1)[..., 0]
            former, change = change, self.costs + ahead - values
            if np.abs(change - former)[self.is_possible].max() < 1e-6:
                return change[start]
            values += 0.9 * change  # less than a whole step, in case the chain is periodic
        raise ArithmeticError("value iteration did not settle")
