"""Two suppliers: a regular order is free but takes `lead` periods, and an express one comes at once.

Demand is uniform, and waits if it is not met.
"""

from dataclasses import dataclass

import onlineco


@dataclass(frozen=True, kw_only=True)
class DualSourcing(onlineco.Problem):
    lead: int = 3
    express_cost: float = 10.0
    holding_cost: float = 5.0
    backorder_cost: float = 495.0
    max_demand: int = 4
    max_order: int = 4

    long_run = True

    @property
    def options(self):
        return {"express": range(self.max_order + 1), "regular": range(self.max_order + 1)}

    def start(self, draw):
        return self.max_demand, [0] * (self.lead - 1)  # the stock, and what is due in each coming period

    def observe(self, t, state, arrival):
        return {"stock": state[0], "due": state[1]}

    def step(self, state, arrival, option, draw):
        stock, due = state
        stock += option.express - draw.outcome("demand", draw.integer(0, self.max_demand))
        cost = self.express_cost * option.express
        cost += self.holding_cost * stock if stock > 0 else -self.backorder_cost * stock
        due.append(option.regular)
        return (stock + due.pop(0), due), -cost, False

    def baselines(self):
        def express_alone(t, state, arrival):
            return min(max(self.max_demand - state[0], 0), self.max_order), 0

        return {"express alone": express_alone}


if __name__ == "__main__":
    policy = onlineco.fit(DualSourcing(n=5000))
    print(onlineco.evaluate(policy), policy.decide(), sep="\n")
