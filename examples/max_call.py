"""A problem with features of its own: when to exercise a Bermudan option on the dearest of several assets.

    onlineco train +recipe=fast env=custom env._target_=examples/max_call.py:MaxCall env.n=9

With five assets its value is between 26.138 and 26.174 (Becker, Cheridito and Jentzen, JMLR 2019).
"""

import math
from dataclasses import dataclass

from onlineco import Problem, ops


@dataclass(frozen=True, kw_only=True)
class MaxCall(Problem):
    assets: int = 5
    years: float = 3.0
    strike: float = 100.0
    rate: float = 0.05
    dividend: float = 0.1
    volatility: float = 0.2

    reward_scale = 25.0

    def start(self, draw):
        return (ops.array([100.0] * self.assets),)

    def arrive(self, t, state, draw):
        """The next prices."""
        period = self.years / self.n
        drift = (self.rate - self.dividend - self.volatility**2 / 2) * period
        moves = draw.array(
            self.assets, lambda draw, i: draw.normal(drift, self.volatility * math.sqrt(period))
        )
        return (state[0] * ops.exp(moves),)

    def observe(self, t, state, arrival):
        return (arrival[0].max() / self.strike - 1,)

    def tailored_features(self, t, state, arrival):
        """What matters is the highest price, and how close its rivals are."""
        prices = arrival[0] / self.strike
        rivals = prices.set(prices.argmax(), 0.0)
        first, second, third = prices.max(), rivals.max(), rivals.set(rivals.argmax(), 0.0).max()
        near, next_near = second / first, third / first
        return {"1 / first": 1 / first, "second": near, "second^4": near**4, "third^4": next_near**4}

    def eligible(self, t, state, arrival):
        return arrival[0].max() > self.strike

    def must_accept(self, t, state, arrival):
        return t == self.n - 1

    def step(self, state, arrival, accept, t):
        discount = ops.exp(-self.rate * self.years * (t + 1) / self.n)
        return arrival, accept * discount * ops.maximum(arrival[0].max() - self.strike, 0.0), accept

    def baselines(self):
        return {"hold to the end": lambda t, state, arrival: False}
