"""Algorithm 2 for OKD, line by line and one episode at a time. It shares no code with the package."""

import itertools
import math

import numpy as np


class Episode:
    def __init__(self, random, n, budget, target, size_weights, value_weights, degree):
        self.n, self.budget, self.target, self.degree = n, budget, target, degree
        self.items = [(self.draw(random, size_weights), self.draw(random, value_weights)) for _ in range(n)]
        self.i, self.used, self.gained, self.ended = 0, 0.0, 0.0, False

    @staticmethod
    def draw(random, weights):
        return (random.choices(range(len(weights)), weights)[0] + random.random()) / len(weights)

    def features(self):
        state = (
            (self.i + 1) / self.n,
            *self.items[self.i],
            self.used / self.budget,
            self.gained / self.target,
        )
        powers = [[x**k for k in range(self.degree)] for x in state]
        return np.array([math.prod(factors) for factors in itertools.product(*powers)])

    def execute(self, accept):
        size, value = self.items[self.i]
        if accept and self.used + size <= self.budget:
            self.used, self.gained = self.used + size, self.gained + value
        self.i += 1
        won = self.gained >= self.target
        self.ended = won or self.i == self.n
        return float(won)


def accept_chance(theta, episode):
    return 1 / (1 + math.exp(-theta @ episode.features()))


def entropy(p):
    return -p * math.log(p) - (1 - p) * math.log(1 - p)


def sample(random, episode, theta, sampler, h, reg, clip):
    """The score and the advantage estimate at step h, or None if the episode ends before it."""
    for _ in range(h):
        episode.execute(random.random() < accept_chance(theta if sampler is None else sampler, episode))
        if episode.ended:
            return None
    p, phi = accept_chance(theta, episode), episode.features()
    action = random.random() < (p if sampler is None else 0.5)
    if random.random() < 0.5:
        weight, total = -2, episode.execute(random.random() < p) + reg * entropy(p)
    else:
        weight, total = 2, episode.execute(action) + reg * min(-math.log(p if action else 1 - p), clip)
    while not episode.ended:
        later = accept_chance(theta, episode)
        total += episode.execute(random.random() < later) + reg * entropy(later)
    return (action - p) * phi, weight * total
