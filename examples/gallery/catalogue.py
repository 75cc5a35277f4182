"""One ordering policy for a whole catalogue of products, with lost sales.

Each run draws a product. The policy sees everything in units of that product's own demand, so it also serves
products that it has never met.
"""

import math
import random
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from scipy import stats

import onlineco

LONGEST_LEAD, LARGEST_ORDER = 10, 35


class Product(NamedTuple):
    mean: float  # of a period's demand
    variance: float
    penalty: float  # for a lost sale, where a unit that is left over costs 1
    lead: int
    most_ordered: int  # more than these two never pays
    most_in_all: int


def product(mean, variance, penalty, lead):
    def enough_for(periods):
        if variance > mean:
            demand = stats.nbinom(periods * mean**2 / (variance - mean), mean / variance)
        elif variance < mean:
            demand = stats.binom(periods * round(mean**2 / (mean - variance)), 1 - variance / mean)
        else:
            demand = stats.poisson(periods * mean)
        return int(demand.ppf(penalty / (penalty + 1)))

    return Product(mean, variance, penalty, lead, min(enough_for(1), LARGEST_ORDER), enough_for(lead + 1))


def demand_for(item, draw):
    """Binomial, Poisson or negative binomial, as the variance says. Panjer's recursion serves all three."""
    a = 1 - item.mean / item.variance
    b = item.mean * (1 - a) - a
    chance = (1 - a) ** ((a + b) / a) if a else math.exp(-b)
    units, left = 0, draw() - chance
    while left > 0 and chance > 1e-12:
        units += 1
        chance *= a + b / units
        left -= chance
    return units


def made_up(count, luck):
    """Rows of a mean, a variance, a penalty and a lead time."""
    rows = []
    for mean in (luck.uniform(2, 12) for _ in range(count)):
        variance = luck.choice([mean - mean**2 / round(mean / 0.3), mean, mean / 0.7, mean + mean**2])
        rows.append([mean, variance, luck.uniform(2, 100), luck.randint(2, LONGEST_LEAD)])
    return rows


@dataclass(frozen=True, kw_only=True)
class Catalogue(onlineco.Problem):
    rows: list

    long_run, options = True, range(LARGEST_ORDER + 1)

    @cached_property
    def products(self):
        return [product(*row) for row in self.rows]

    def start(self, draw):
        """The product, and then what is on hand and what is due in each coming period."""
        item = self.products[draw.integer(0, len(self.rows) - 1)]
        return item, [int(item.mean) if k < item.lead else 0 for k in range(LONGEST_LEAD)]

    def candidates(self, t, state, arrival):
        item, due = state
        return range(max(min(item.most_ordered, item.most_in_all - sum(due)), 0) + 1)

    def observe(self, t, state, arrival, option):
        item, due = state
        spare = sum(due) + option - (item.lead + 1) * item.mean
        return {
            "order": option / item.mean,
            "safety stock": spare / math.sqrt(item.variance * (item.lead + 1)),
            "on hand": due[0] / item.mean,
            "ordered before": [due[item.lead - k] / item.mean if k < item.lead else 0 for k in range(1, 10)],
            "spread": math.sqrt(item.variance) / item.mean,
            "penalty": math.log(item.penalty),
            "lead": item.lead,
        }

    def step(self, state, arrival, option, draw):
        item, (on_hand, *due) = state
        demand = draw.outcome("demand", demand_for(item, draw))
        left, lost = max(on_hand - demand, 0), max(demand - on_hand, 0)
        due.append(0)
        due[item.lead - 1] = option
        due[0] += left
        return (item, due), {"reward": -(left + item.penalty * lost), "lost": lost}, False

    def baselines(self):
        return {"order up to the cap": lambda t, state, arrival: max(self.candidates(t, state, arrival))}


if __name__ == "__main__":
    policy = onlineco.fit(Catalogue(n=2000, rows=made_up(1000, random.Random(0))))
    real = {"bolts": [4.0, 4.0, 19.0, 3], "hinges": [9.0, 90.0, 39.0, 6]}
    for name, row in real.items():
        print(name, onlineco.evaluate(policy, Catalogue(n=2000, rows=[row]), episodes=64), sep="\n")

    # At work each product keeps its own state, and one policy serves them in turn.
    states = {name: {"state": [product(*row), [0] * LONGEST_LEAD]} for name, row in real.items()}
    for demands in ({"bolts": 3, "hinges": 14}, {"bolts": 6, "hinges": 0}):
        for name, demand in demands.items():
            policy.state = states[name]
            print(name, "orders", policy.decide())
            policy.report(demand=demand)
            states[name] = policy.state
