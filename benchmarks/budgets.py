"""What `seconds` buys on one core, and whether it is kept.

python benchmarks/budgets.py value FIGURE.png   # matching, a target on four legs, and three bins
python benchmarks/budgets.py kept               # where a usual batch would take longer than the whole budget
"""

import argparse
from dataclasses import dataclass

import exact
import matplotlib.pyplot as plt
from gallery import four_legs
from records import fit, from_gallery

import onlineco
from onlineco.problems import Network

BUDGETS = (8, 30, 120)
BEST_OVERFLOW = 0.0689  # by value iteration


@dataclass(frozen=True, kw_only=True)
class Bins(onlineco.Problem):
    """Three open bins of 100. One that is full or over is emptied, and what went over is the cost."""

    long_run = True
    options = 3
    reward_scale = 10.0

    def start(self, draw):
        return [0, 0, 0]

    def arrive(self, t, loads, draw):
        return 10 + 10 * draw.categorical([0.2, 0.3, 0.25, 0.15, 0.1])

    def must_accept(self, t, loads, size):
        return True

    def observe(self, t, loads, size, option):
        return size, *(loads[(option + k) % 3] for k in range(3))

    def step(self, loads, size, option):
        load = loads[option] + size
        loads[option] = load if load < 100 else 0
        return loads, -max(load - 100, 0), False


def value(options):
    matching, legs = from_gallery("matching").Matching(n=20), four_legs()
    cases = {
        "Matching": (matching, None, exact.matching(matching.n, matching.weights), 2**22),
        "A target on four legs": (Network(**legs), 222, exact.chance_of_target(*legs.values(), 222), 2**22),
        "Three bins": (Bins(n=2000), None, -BEST_OVERFLOW, 2**12),
    }
    figure, axes = plt.subplots(1, len(cases), figsize=(10, 3), layout="constrained")
    for axis, (name, (problem, target, optimum, episodes)) in zip(axes, cases.items()):
        values = []
        for seconds in BUDGETS:
            policy, spent = fit(problem, target=target, seconds=seconds, threads=1)
            values.append(onlineco.evaluate(policy, episodes=episodes)["learned"].mean)
            print(f"{name}, {spent:.0f} s: {values[-1]:.5g}, {values[-1] / optimum:.2%}", flush=True)
        axis.plot(BUDGETS, [abs(x) for x in values], "o-", label="learned")
        axis.axhline(abs(optimum), color="grey", linestyle="--", label="optimum")
        axis.set(title=name, xscale="log", xlabel="seconds", ylabel="value" if optimum > 0 else "cost")
        axis.set_xticks(BUDGETS, BUDGETS)
        axis.minorticks_off()
    axes[0].legend()
    figure.savefig(options.figure, dpi=110)


@dataclass(frozen=True, kw_only=True)
class Wide(onlineco.Problem):
    """Keep five of the offers. Of an offer's 200 numbers, 20 count."""

    def start(self, draw):
        return 5

    def arrive(self, t, left, draw):
        return [draw() for _ in range(200)]

    def step(self, left, offer, accept):
        return left - accept, accept * (sum(offer[:20]) - 10), accept and left == 1


@dataclass(frozen=True, kw_only=True)
class Pairs(onlineco.Problem):
    """Dual sourcing, with each pair of orders as an option."""

    long_run = True
    options = tuple((regular, express) for regular in range(21) for express in range(21))

    def start(self, draw):
        return 0, 0, 0

    def step(self, state, arrival, option, draw):
        stock = min(max(state[0] + state[1] + option[1] - draw.integer(0, 20), -200), 200)
        return (stock, state[2], option[0]), -(5 * option[1] + max(stock, -20 * stock)), False


def kept(options):
    for problem in Wide(n=50), Pairs(n=1000):
        for _ in range(5):  # compiling can take up a whole budget, so it may need several
            policy, seconds = fit(problem, seconds=10, threads=1)
        first, last = (
            onlineco.evaluate(x, episodes=256)["learned"].mean for x in (untrained(problem), policy)
        )
        iterations = policy.summary["iterations"]
        print(type(problem).__name__, f"{seconds:.1f} s, {iterations} iterations, {first:.4g} to {last:.4g}")


def untrained(problem):
    return fit(problem, seconds=10, **{"iterations.final": 0, "iterations.warmup": 0})[0]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("case", choices=("value", "kept"))
    parser.add_argument("figure", nargs="?", default="seconds.png")
    chosen = parser.parse_args()
    globals()[chosen.case](chosen)
