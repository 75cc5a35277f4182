"""onlineco on DynaPlex's three models, for `against_dynaplex.py`. It prints [CPU seconds, value] as JSON."""

import json
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import onlineco
from onlineco import ops

PRICES = [3000, 2000, 1000]


@dataclass(frozen=True, kw_only=True)
class Airline(onlineco.Problem):
    inputs = ("price",)

    def start(self, draw):
        return (10,)

    def arrive(self, t, state, draw):
        return (ops.lookup(PRICES, draw.categorical([0.4, 0.3, 0.3])),)

    def observe(self, t, state, arrival):
        return {"seats": state[0], "price": arrival[0]}

    def step(self, state, arrival, accept):
        (seats,), (price,) = state, arrival
        return (seats - accept,), accept * price, seats - accept == 0


@dataclass(frozen=True, kw_only=True)
class Bins(onlineco.Problem):
    """A bin that holds 100 or more is emptied, and what went over is the cost."""

    options, long_run, inputs = 3, True, ("weight",)

    def start(self, draw):
        return (ops.array([0, 0, 0]),)

    def arrive(self, t, state, draw):
        return (10 + 10 * draw.categorical([0.2, 0.3, 0.25, 0.15, 0.1]),)

    def must_accept(self, t, state, arrival):
        return True

    def observe(self, t, state, arrival, option):
        (loads,), (weight,) = state, arrival
        return weight, *(loads[(option + k) % 3] for k in range(3))

    def step(self, state, arrival, option):
        (loads,), (weight,) = state, arrival
        load = loads[option] + weight
        return (loads.set(option, load * (load < 100)),), -ops.maximum(load - 100, 0), False


def model(name):
    if name == "inventory":
        sys.path.append(str(Path(__file__).parents[1] / "examples" / "gallery"))
        from lost_sales import LostSales

        return LostSales(n=5000)
    return Airline(n=25) if name == "airline" else Bins(n=5000)


def solve(name):
    value = onlineco.solve(model(name)).summary["value"]
    return time.process_time(), value


def train(name, seconds=None):
    problem = model(name)
    policy = onlineco.fit(
        problem, seconds=seconds and float(seconds), fallback=False, quiet=True, settings={"device": "cpu"}
    )
    trained = time.process_time()
    return trained, onlineco.evaluate(policy, episodes=8192 if problem.long_run else 2**18)["learned"].mean


if __name__ == "__main__":
    command, *arguments = sys.argv[1:]
    print(json.dumps({"solve": solve, "train": train}[command](*arguments)))
