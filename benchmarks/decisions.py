"""Plain `fit` with listed amounts, several choices, a discount and a catalogue, on one core.

python benchmarks/decisions.py dual OPTIMA.csv [--max-order 20 --every 8]
python benchmarks/decisions.py battery                  # beside a dynamic programme
python benchmarks/decisions.py joint                    # five and ten products, beside a tuned rule
python benchmarks/decisions.py catalogue PUBLISHED.csv  # trained on made-up products alone
"""

import argparse
import csv
import functools
import itertools
import math
import random
import resource
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from records import fit, from_gallery
from scipy import stats

import onlineco


def rows_of(path: Path) -> list[dict[str, str]]:
    with path.open() as file:
        return list(csv.DictReader(file))


def dual(options: argparse.Namespace) -> None:
    gaps, times = [], []
    for row in rows_of(options.file)[:: options.every]:
        fields = {key: int(x) for key, x in row.items() if key != "optimum"}
        problem = from_gallery("dual_sourcing").DualSourcing(n=5000, max_order=options.max_order, **fields)
        policy, seconds = fit(problem, threads=1)
        cost = -onlineco.evaluate(policy, episodes=1024)["learned"].mean
        gaps.append(cost / float(row["optimum"]) - 1)
        times.append(seconds)
        print(*row.values(), f"{gaps[-1]:.2%}", f"{seconds:.1f}", sep=",", flush=True)
    usual = from_gallery("lost_sales").LostSales(n=5000)
    cold, warm, own = (fit(x, threads=1)[1] for x in (usual, usual, problem))
    print(f"gap: mean {np.mean(gaps):.2%}, worst {max(gaps):.2%}")
    print(f"seconds: median {np.median(times):.1f}, most {max(times):.1f}; lost sales {cold:.1f}")
    print(f"with nothing to compile: the last {own:.1f}; lost sales {warm:.1f}")


@dataclass(frozen=True, kw_only=True)
class Battery(onlineco.Problem):
    """It holds 4 units, loses 8% each way, and trades against a price that returns to 50."""

    long_run, options = True, np.linspace(-1, 1, 41)

    def start(self, draw):
        return 0.0, 50.0

    def step(self, state, arrival, option, draw):
        charge, price = state
        amount = min(max(option, -charge), 4 - charge)
        cash = -price * amount * (1 / 0.92 if amount > 0 else 0.92) - 4 * amount**2
        return (charge + amount, 50 + 0.8 * (price - 50) + draw.normal(0, 10)), cash, False


def battery(options: argparse.Namespace) -> None:
    """Both values come from the same grid of prices, on which the policy is asked for its actions."""
    policy, seconds = fit(Battery(n=2000), discount=0.98, threads=1)
    levels, prices = np.arange(81)[:, None], np.linspace(-50, 150, 401)
    onward = stats.norm.pdf(prices, 50 + 0.8 * (prices[:, None] - 50), 10)
    onward /= onward.sum(axis=1, keepdims=True)

    def value(moves: np.ndarray) -> float:
        """Of the best among [moves, levels, prices], in twentieths of a unit."""
        later = np.broadcast_to((levels + moves).clip(0, 80), (len(moves), 81, 401))
        amounts, values = (later - levels) / 20, np.zeros((81, 401))
        cash = -prices * amounts * np.where(amounts > 0, 1 / 0.92, 0.92) - 4 * amounts**2
        for _ in range(600):
            values = (cash + 0.98 * (values @ onward.T)[later, np.arange(401)]).max(axis=0)
        return values[0, 200]

    chosen = policy.chances(0, np.broadcast_arrays(levels / 20, prices), ()).argmax(axis=-1) - 21
    own, best = value(chosen[None]), value(np.arange(-20, 21)[:, None, None])
    print(f"{own:.3f} of {best:.3f}, which is {own / best:.2%}, in {seconds:.0f} s")


@dataclass(frozen=True, kw_only=True)
class JointOrder(onlineco.Problem):
    """An order comes at once, and costs 8 for each product on the list, however little it holds."""

    means: list

    long_run = True

    @property
    def names(self):
        return [f"product_{k}" for k in range(len(self.means))]

    @property
    def options(self):
        return dict.fromkeys(self.names, range(20))

    def start(self, draw):
        return [0] * len(self.means)

    def observe(self, t, stocks, arrival, option):
        own = {
            name: {"mean": mean, "stock": stock, "after": stock + order, "orders": order > 0}
            for name, mean, stock, order in zip(self.names, self.means, stocks, option)
        }
        short = sum(max(mean - stock, 0) for mean, stock in zip(self.means, stocks))
        return own | {"all stock": sum(stocks), "short": short, "is sent": sum(option) > 0}

    def step(self, stocks, arrival, option, draw):
        cost = 8 * len(self.means) * (sum(option) > 0)
        for k, mean in enumerate(self.means):
            left = stocks[k] + option[k] - draw.poisson(mean)
            stocks[k], cost = max(left, 0), cost + (left if left > 0 else -9 * left)
        return stocks, -cost, False

    def baselines(self):
        return {"tuned rule": tuned_rule(tuple(self.means))}


@functools.cache
def tuned_rule(means: tuple[float, ...]):
    """Order everything up to its level, once the shortfall from lower levels passes a threshold."""
    mean = np.array(means)
    demands = np.random.default_rng(0).poisson(mean, (400, 32, len(mean)))

    def levels(periods, spare):
        return np.round(periods * mean + spare * mean**0.5)

    def cost(periods, spare, low, share):
        stocks, total = np.zeros_like(demands[0]), 0.0
        for demand in demands:
            is_sent = (levels(*low) - stocks).clip(min=0).sum(axis=1) > share * mean.sum()
            left = stocks + is_sent[:, None] * (levels(periods, spare) - stocks).clip(0, 19) - demand
            stocks = left.clip(min=0)
            total += 8 * len(mean) * is_sent.sum() + np.maximum(left, -9 * left).sum()
        return total

    grid = [
        (1, 2, 2.5, 3),
        (0.5, 1, 1.5),
        [(0.5, 0), (1, 0), (1, 1), (2, 1)],
        (0.05, 0.1, 0.2, 0.3, 0.5, 0.9),
    ]
    periods, spare, low, share = min(itertools.product(*grid), key=lambda x: cost(*x))
    highs, lows = levels(periods, spare).tolist(), levels(*low).tolist()

    def rule(t, stocks, arrival):
        is_sent = sum(max(level - x, 0) for level, x in zip(lows, stocks)) > share * sum(means)
        return [min(max(level - x, 0), 19) * is_sent for level, x in zip(highs, stocks)]

    return rule


def joint(options: argparse.Namespace) -> None:
    for count in (5, 10):
        means = np.linspace(2, 6.5, count).tolist()
        policy, seconds = fit(JointOrder(n=2000, means=means), threads=1)
        print(onlineco.evaluate(policy, episodes=256))
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
        print(f"{count} products: {seconds:.0f} s, and {peak:.2f} GB at the most", flush=True)


def catalogue(options: argparse.Namespace) -> None:
    gallery, published, rows = from_gallery("catalogue"), rows_of(options.file), []
    for row in published:
        mean = float(row["mean_demand"])
        successes = {"binom": -round(mean / 0.3), "poisson": math.inf, "geometric": 1}.get(
            row["distribution"], max(2, math.ceil(0.3 * mean / 0.7))
        )
        rows.append([mean, mean + mean**2 / successes, float(row["penalty"]), int(row["lead_time"])])
    rivals = [float(row["capped_base_stock"]) for row in published]

    policy, seconds = fit(gallery.Catalogue(n=2000, rows=gallery.made_up(1000, random.Random(0))), threads=1)
    costs = [
        -onlineco.evaluate(policy, gallery.Catalogue(n=5000, rows=[row]), episodes=16, seed=k)["learned"].mean
        for k, row in enumerate(rows)
    ]
    ahead = sum(own < rival for own, rival in zip(costs, rivals))
    print(f"{np.mean(costs):.3f} in {seconds:.0f} s; base stock {np.mean(rivals):.3f}, behind on {ahead}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("case", choices=("dual", "battery", "joint", "catalogue"))
    parser.add_argument("file", nargs="?", type=Path)
    parser.add_argument("--max-order", type=int, default=8)
    parser.add_argument("--every", type=int, default=1, help="take only every so manyth instance")
    options = parser.parse_args()
    globals()[options.case](options)
