"""Small problems that the tests of several folders share."""

from dataclasses import dataclass, replace

import onlineco
from onlineco import ops


@dataclass(frozen=True, kw_only=True)
class Shelves(onlineco.Problem):
    """Each item may go on one shelf, where it earns less the more is there already."""

    shelves: int = 3
    noise: int = 1  # further variables, which mean nothing

    inputs = ("value",)

    @property
    def options(self):
        return self.shelves

    def start(self, draw):
        return (ops.array([0] * self.shelves),)

    def arrive(self, t, state, draw):
        return (draw(),)

    def observe(self, t, state, arrival, option):
        noise = ops.tabulate(self.noise, lambda k: arrival[0] * k)
        return {"value": 1000 * arrival[0], "load": state[0][option], "noise": noise}

    def step(self, state, arrival, option):
        return (state[0].add(option, 1),), (option >= 0) * (arrival[0] - 0.4 * state[0][option]), False

    def resized(self, n, **changes):
        return replace(self, n=n, shelves=max(2, self.shelves * n // self.n))


@dataclass(frozen=True, kw_only=True)
class Server(onlineco.Problem):
    """A job pays 1 or 3, and keeps the only server busy for a geometric time."""

    long_run = True
    inputs = ("pay",)

    def start(self, draw):
        return (0,)

    def arrive(self, t, state, draw):
        return (1 + 2 * (draw() < 0.5),)

    def observe(self, t, state, arrival):
        return {"pay": arrival[0]}

    def eligible(self, t, state, arrival):
        return state[0] == 0

    def step(self, state, arrival, accept, draw):
        is_taken = accept & (state[0] == 0)
        return (1 * (((state[0] > 0) | is_taken) & (draw() < 0.75)),), is_taken * arrival[0], False


def server_value(low, high):
    """Per step, given the chances to take each job, by renewal: a job blocks three more steps on average."""
    return (low + 3 * high) / 2 / (1 + 3 * (low + high) / 2)


@dataclass(frozen=True, kw_only=True)
class TwoQueues(onlineco.Problem):
    """One server, and two queues. Under random play they grow for ever."""

    long_run = True
    options = 2

    def start(self, draw):
        return [0, 0]

    def step(self, queues, arrival, option, draw):
        event, cost = draw.categorical([0.42, 0.42, 1.0]), queues[0] + 3 * queues[1]
        if event < 2:
            queues[event] += 1
        elif option >= 0 and queues[option] > 0:
            queues[option] -= 1
        return queues, -cost, False


def sold(stocks, load, demands):
    """The next stocks, the reward and the lost sales."""
    left = [min(x + y, 3) - z for x, y, z in zip(stocks, load, demands)]
    lost = max(-left[0], 0) + max(-left[1], 0)
    later = max(left[0], 0), max(left[1], 0)
    return later, -(later[0] + 0.5 * later[1] + 2 * lost + 1.5 * (load[0] + load[1] > 0)), lost


@dataclass(frozen=True, kw_only=True)
class Truck(onlineco.Problem):
    long_run: bool = False

    options = {"nails": range(3), "screws": [0, 2]}  # noqa: RUF012

    def start(self, draw):
        return 0, 0

    def eligible(self, t, stocks, arrival, option):
        return option.nails + option.screws <= 3

    def step(self, stocks, arrival, option, draw):
        demands = draw.outcome("nails", draw.integer(0, 2)), draw.outcome("screws", draw.integer(0, 1))
        later, reward, lost = sold(stocks, option, demands)
        return later, {"reward": reward, "lost": lost}, False

    def baselines(self):
        return {"top up": lambda t, stocks, arrival: {"screws": 0 if stocks[1] else 2, "nails": 1}}
