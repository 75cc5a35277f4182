"""Inventory with lost sales (Zipkin's testbed): how much to order, when it takes `lead` periods to come.

Each unit left over at the end of a period costs 1, and each sale that is lost costs `penalty`.
"""

from dataclasses import dataclass
from functools import cached_property

from scipy import stats

import onlineco


@dataclass(frozen=True, kw_only=True)
class LostSales(onlineco.Problem):
    lead: int = 4
    penalty: float = 9.0
    demand: str = "poisson"  # or geometric, with the mean 5 in both cases

    long_run = True

    def demand_over(self, periods):
        return stats.poisson(5 * periods) if self.demand == "poisson" else stats.nbinom(periods, 1 / 6)

    @cached_property
    def options(self):
        """Option k orders k units. More than this quantile never pays."""
        return 1 + int(self.demand_over(1).ppf(self.penalty / (self.penalty + 1)))

    @cached_property
    def most_in_all(self):
        return int(self.demand_over(self.lead + 1).ppf(self.penalty / (self.penalty + 1)))

    def start(self, draw):
        return (4,) * self.lead  # what is on hand, and then what is due in each coming period

    def observe(self, t, state, arrival, option):
        return {"order": option} | {f"due in {k}": units for k, units in enumerate(state)}

    def eligible(self, t, state, arrival, option):
        return option == 0 or sum(state) + option <= self.most_in_all

    def must_accept(self, t, state, arrival):
        return True  # ordering nothing is an amount like the others, and is scored as they are

    def step(self, state, arrival, option, draw):
        on_hand, *due = (*state, option)
        demand = draw.outcome("demand", draw.categorical(self.demand_over(1).pmf(range(100))))
        left, lost = max(on_hand - demand, 0), max(demand - on_hand, 0)
        return (left + due[0], *due[1:]), -(left + self.penalty * lost), False

    def baselines(self):
        def top_up(t, state, arrival):
            return max(min(self.most_in_all - sum(state), self.options - 1), 0)

        return {"order up to the cap": top_up}


if __name__ == "__main__":
    print(onlineco.evaluate(onlineco.fit(LostSales(n=5000))))
