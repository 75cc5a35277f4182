"""Online matching: each request may be given to one free server that suits it, and a server serves once.

The reward is the weight of the match, which depends on the request's kind and on the server.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

import onlineco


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

    @cached_property
    def mean_weights(self):
        return self.weights.mean(axis=0)

    def start(self, draw):
        return [True] * self.servers  # which are free

    def arrive(self, t, is_free, draw):
        return draw.categorical([1.0] * len(self.weights))

    def observe(self, t, is_free, kind, option):
        return {
            "weight": self.weights[kind, option],
            "server's mean weight": self.mean_weights[option],
            "free servers": sum(is_free),
        }

    def eligible(self, t, is_free, kind, option):
        return is_free[option] and self.weights[kind, option] > 0

    def step(self, is_free, kind, option):
        if option < 0:
            return is_free, 0.0, False
        is_free[option] = False
        return is_free, self.weights[kind, option], False

    def baselines(self):
        def greedy(t, is_free, kind):
            suited = [server for server in range(self.servers) if self.eligible(t, is_free, kind, server)]
            return max(suited, key=lambda server: self.weights[kind, server], default=-1)

        return {"greedy": greedy}


if __name__ == "__main__":
    print(onlineco.evaluate(onlineco.fit(Matching(n=20))))
