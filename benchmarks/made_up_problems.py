"""Small problems of three families. A seed fixes the family, the sizes and the distributions."""

from dataclasses import dataclass

import numpy as np

import onlineco
from onlineco import ops


def made_up(seed: int) -> onlineco.Problem:
    random = np.random.default_rng(seed)
    return (_sales, _workshop, _pipeline)[seed % 3](random)


@dataclass(frozen=True, kw_only=True)
class Sales(onlineco.Problem):
    """Orders of several kinds, some of them rare, each take a part of the stock."""

    stock: int
    weights: list[float]
    sizes: list[int]
    values: list[float]
    salvage: float

    def start(self, draw):
        return (self.stock,)

    def arrive(self, t, state, draw):
        kind = draw.categorical(self.weights)
        return ops.lookup(self.sizes, kind), ops.lookup(self.values, kind) * (0.5 + draw())

    def observe(self, t, state, arrival):
        return {"size": arrival[0], "value": arrival[1], "stock": state[0]}

    def eligible(self, t, state, arrival):
        return arrival[0] <= state[0]

    def step(self, state, arrival, accept):
        (left,), (size, value) = state, arrival
        is_sold = accept & (size <= left)
        return (left - is_sold * size,), is_sold * (value - self.salvage * size), False


def _sales(random: np.random.Generator) -> Sales:
    n, kinds = int(random.integers(8, 50)), int(random.integers(2, 7))
    sizes = random.integers(1, 6, kinds)
    return Sales(
        n=n,
        stock=max(5, int(n * random.uniform(0.2, 1.2))),
        weights=random.lognormal(0, 2, kinds).tolist(),
        sizes=sizes.tolist(),
        values=(sizes * random.lognormal(0, 1, kinds)).tolist(),
        salvage=float(random.uniform(0, 0.4)),
    )


@dataclass(frozen=True, kw_only=True)
class Workshop(onlineco.Problem):
    """A job may go to one machine, where it earns less the more is there already. Few are worth refusing."""

    speeds: list[float]
    crowding: float
    pay: float

    @property
    def options(self):
        return len(self.speeds)

    def start(self, draw):
        return (ops.array([0.0] * self.options),)

    def arrive(self, t, state, draw):
        return (draw.exponential(1.0),)

    def observe(self, t, state, arrival, option):
        return {"size": arrival[0], "load": state[0][option], "speed": ops.lookup(self.speeds, option)}

    def step(self, state, arrival, option):
        (loads,), time = state, arrival[0] / ops.lookup(self.speeds, option)
        reward = (option >= 0) * (self.pay - self.crowding * loads[option])
        return (loads.add(option, time),), reward, False


def _workshop(random: np.random.Generator) -> Workshop:
    n, machines = int(random.integers(10, 30)), int(random.integers(2, 7))
    return Workshop(
        n=n,
        speeds=random.lognormal(0, 0.5, machines).tolist(),
        crowding=machines / n,
        pay=float(random.uniform(0.4, 1.5)),
    )


@dataclass(frozen=True, kw_only=True)
class Pipeline(onlineco.Problem):
    """What is ordered comes `lead` steps later. Some of the stock spoils, and unmet demand is lost."""

    lead: int
    most: int
    penalty: float
    spoiling: float

    long_run = True

    @property
    def options(self):
        return self.most + 1

    def start(self, draw):
        return (0,) * self.lead

    def arrive(self, t, state, draw):
        return ()

    def observe(self, t, state, arrival, option):
        return {"order": option, "on hand": state[0], "next": state[1], "in all": sum(state)}

    def eligible(self, t, state, arrival, option):
        return (option == 0) | (sum(state) + option <= self.most * (self.lead + 1))

    def must_accept(self, t, state, arrival):
        return True

    def step(self, state, arrival, option, draw):
        on_hand, *due = (*state, option)
        demand = draw.integer(0, self.most)
        left, lost = ops.maximum(on_hand - demand, 0), ops.maximum(demand - on_hand, 0)
        kept = left - ((left > 0) & draw.chance(self.spoiling))
        return (kept + due[0], *due[1:]), -(left + self.penalty * lost), False


def _pipeline(random: np.random.Generator) -> Pipeline:
    return Pipeline(
        n=2000,
        lead=int(random.integers(2, 16)),
        most=int(random.integers(2, 6)),
        penalty=float(random.uniform(3, 30)),
        spoiling=float(random.uniform(0, 0.3)),
    )
