"""One warehouse supplies many stores, and a sale that finds no stock is lost."""

from dataclasses import dataclass

import numpy as np

import onlineco

STORES = ((5, 1.5, 2, 1.0, 9), (3, 1.0, 3, 0.8, 7), (7, 3.0, 2, 1.2, 11), (4, 1.2, 3, 0.9, 8))


@dataclass(frozen=True, kw_only=True)
class Warehouse(onlineco.Problem):
    stores: tuple = STORES  # the mean and the deviation of demand, the lead time, and two costs of a unit
    long_run = True

    @property
    def options(self):
        means = np.array(self.stores)[:, 0]
        return {
            "order": onlineco.Amount(0, 2 * means.sum()),
            "ship": onlineco.Amount(0, 3 * means, size=len(means)),
        }

    def start(self, draw):
        """Each site has what is on hand, and then what is due in each of the next periods."""
        mean, _, lead, _, _ = np.array(self.stores).T
        return np.full(3, mean.sum()), mean[:, None] * (np.arange(lead.max()) < lead[:, None])

    def observe(self, t, state, arrival):
        depot, stocks = state
        return {"depot": depot / len(stocks), "ship": {"stock": stocks, "kind": np.array(self.stores)}}

    def step(self, state, arrival, option, draw):
        depot, stocks = state
        share = min(1, depot[0] / (option.ship.sum() + 1e-9))  # of each request that the depot can meet
        kept = max(depot[0] - option.ship.sum(), 0)
        cost, common, own = 0.3 * kept, draw.normal(), [draw.normal() for _ in self.stores]
        for k, (mean, deviation, lead, holding, penalty) in enumerate(np.array(self.stores)):
            left = stocks[k, 0] - max(mean + deviation * (common + own[k]) / 2**0.5, 0)
            cost += holding * max(left, 0) + penalty * max(-left, 0)
            stocks[k] = [*stocks[k, 1:], 0]
            stocks[k, int(lead) - 1] += share * option.ship[k]
            stocks[k, 0] += max(left, 0)
        return (np.array([kept + depot[1], depot[2], option.order]), stocks), -cost / len(stocks), False

    def baselines(self):
        def top_up(t, state, arrival):
            depot, stocks = state
            mean, deviation, lead, _, _ = np.array(self.stores).T
            levels = (lead + 1) * mean + 1.5 * deviation * np.sqrt(lead + 1)
            return levels.sum() + 3 * mean.sum() - depot.sum() - stocks.sum(), levels - stocks.sum(axis=1)

        return {"base stock": top_up}


if __name__ == "__main__":
    print(onlineco.evaluate(onlineco.fit(Warehouse(n=1000))))
