"""Online matching: each request may be given to one free server that suits it, and a server serves once.

The reward is the weight of the match, which depends on the request's kind and on the server.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

import onlineco
from onlineco import kit, ops


@dataclass(frozen=True, kw_only=True)
class Matching(onlineco.Problem):
    servers: int = 10
    instance: int = 0

    inputs = ("kind",)

    @property
    def options(self):
        return self.servers

    @cached_property
    def weights(self):
        """[kinds, servers], made up. A weight of 0 means that the server does not suit."""
        random, count = np.random.default_rng(self.instance), self.servers
        quality, suited = random.uniform(0.3, 1, count), random.uniform(1, 6, count) / count
        found = quality * random.lognormal(0, 0.7, (2 * count, count))
        found *= random.random(found.shape) < suited
        return found / found.max()

    def weight(self, arrival, server):
        (kind,) = arrival
        return ops.lookup(self.weights, kind, server)

    def start(self, draw):
        return (ops.array([1] * self.servers),)

    def arrive(self, t, state, draw):
        return (draw.categorical([1.0] * len(self.weights)),)

    def observe(self, t, state, arrival, option):
        (is_free,) = state
        return {
            "weight": self.weight(arrival, option),
            "server's mean weight": ops.lookup(self.weights.mean(axis=0), option),
            "free servers": is_free.sum(),
        }

    def eligible(self, t, state, arrival, option):
        (is_free,) = state
        return (is_free[option] > 0) & (self.weight(arrival, option) > 0)

    def step(self, state, arrival, option, t):
        (is_free,) = state
        is_matched = (option >= 0) & self.eligible(t, state, arrival, option)
        return (is_free.add(option, -1 * is_matched),), is_matched * self.weight(arrival, option), False

    def baselines(self):
        def greedy(t, state, arrival):
            menu = kit.choices_of(self).menu(t, state, arrival)
            return menu.best(lambda server: self.weight(arrival, server))

        return {"greedy": greedy}


if __name__ == "__main__":
    print(onlineco.evaluate(onlineco.fit(Matching(n=20))))
