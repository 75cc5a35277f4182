"""Supply networks with real amounts, beside HDPO (Alvo, Russo, Kanoria and Lee, arXiv 2306.11246).

python benchmarks/networks.py warehouses STORES.csv [COUNT ...]   # with columns mean, sd, lead, h and p
python benchmarks/networks.py lines                               # 16 serial lines, beside their optima
python benchmarks/networks.py ordering                            # a fixed cost, beside the best (s, S) rule

A warehouse's policy is also replayed through `decide`, in a simulator that shares no code with the problem.
"""

import argparse
import csv
import itertools
import resource
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from batch import print_heading, print_row
from records import from_gallery
from scipy import signal, stats

import onlineco

HDPO = {3: 5.60, 5: 5.26, 10: 5.72, 20: 5.90, 30: 5.61, 50: 5.42}  # its graph network
HOLDING = (0.1, 0.2, 0.5, 1.0)


@dataclass(frozen=True, kw_only=True)
class Line(onlineco.Problem):
    """Four sites in series. The last meets the demand, which waits if it must."""

    lead: int
    penalty: float
    long_run = True
    options = onlineco.Amount(0, 15, size=4)

    def start(self, draw):
        """Each site has what is on hand, and then what is due."""
        return [[5.0] * lead for lead in (2, 4, 3, self.lead)]

    def step(self, sites, arrival, orders, draw):
        cost, taken = 0.0, max(draw.normal(5, 2), 0)
        for k in (3, 2, 1, 0):
            order = min(orders[k], sites[k - 1][0]) if k else orders[k]
            left = sites[k][0] - taken
            cost += HOLDING[k] * max(left, 0) + self.penalty * max(-left, 0)
            sites[k] = [*sites[k][1:], order]
            sites[k][0] += left
            taken = order
        return sites, -cost, False


def least_cost(line: Line, stride: float = 0.02) -> float:
    """Clark and Scarf's recursion over echelons, on a grid."""
    leads, edges = (2, 4, 3, line.lead), np.arange(stride / 2, 20, stride)
    chances = np.diff(stats.norm.cdf(edges, 5, 2), prepend=0)
    mean, levels = chances @ (edges - stride / 2), np.arange(-200, 300, stride)
    below = (line.penalty + HOLDING[-1]) * np.maximum(-levels, 0)
    for site in (3, 2, 1, 0):
        for _ in range(leads[site] + (site == 3)):
            below = signal.fftconvolve(np.pad(below, (len(chances) - 1, 0), "edge"), chances, "valid")
        below += np.diff([0, *HOLDING])[site] * (levels - (leads[site] + 1) * mean)
        below[below.argmin() :] = below.min()
    return below.min() - mean * np.dot(HOLDING[:-1], leads[1:])  # goods on their way cost nothing


@dataclass(frozen=True, kw_only=True)
class Ordering(onlineco.Problem):
    long_run = True
    options = onlineco.Amount(0, 100)

    def start(self, draw):
        return 0.0

    def step(self, stock, arrival, order, draw):
        stock += order - draw.gamma(2, 5)
        return stock, -(64 * (order > 0) + max(stock, -9 * stock)), False


def cost_of_rules(low: np.ndarray, high: np.ndarray, runs: int, periods: int = 2000) -> np.ndarray:
    """Of ordering up to `high` once the stock is below `low`, in `Ordering`."""
    random, stock, total = np.random.default_rng(runs), np.zeros((len(low), runs)), 0.0
    for t in range(-100, periods):
        orders = stock < low[:, None]
        stock = np.where(orders, high[:, None], stock) - random.gamma(2, 5, runs)
        total += (t >= 0) * (64 * orders + np.maximum(stock, -9 * stock)).mean(axis=1)
    return total / periods


def trained(problem: onlineco.Problem, seed: int) -> tuple[onlineco.Policy, float, float]:
    """Also the CPU seconds of the whole call, and of training alone."""
    started = time.process_time()
    policy = onlineco.fit(problem, seed=seed, fallback=False, quiet=True, settings={"threads": 1})
    return policy, time.process_time() - started, sum(policy.summary["seconds"].values())


def cost_of(policy: onlineco.Policy, episodes: int) -> tuple[float, float]:
    totals = onlineco.evaluate(policy, episodes=episodes)["learned"].totals
    return -totals.mean(), totals.std() / len(totals) ** 0.5


def replayed(policy: onlineco.Policy, stores: np.ndarray, periods: int = 5000) -> float:
    """The mean cost, from a ledger of every delivery. Nothing may leave the depot that has not reached it."""
    (mean, deviation, leads, holding, penalty), random = stores.T, np.random.default_rng(0)
    leads, each, furthest = leads.astype(int), np.arange(len(stores)), int(stores[:, 2].max())
    bought, sent = np.zeros(periods + 3), np.zeros((periods + furthest, len(stores)))
    depot, shelves, costs = 0.0, np.zeros(len(stores)), []
    for t in range(periods):
        depot, shelves = depot + bought[t], shelves + sent[t]
        stocks = np.vstack([shelves, sent[t + 1 : t + furthest]]).T
        policy.state = {"state": [[depot, *bought[t + 1 : t + 3]], stocks.tolist()]}
        order, asked = policy.decide()
        shipped = asked * min(1, depot / (asked.sum() + 1e-9))
        bought[t + 3], sent[t + leads, each], depot = order, shipped, depot - shipped.sum()
        assert shipped.min() >= 0 and sent.sum() <= bought[: t + 1].sum() + 1e-6
        shocks = random.normal() + random.normal(size=len(stores))
        shelves = shelves - np.maximum(mean + deviation * shocks / 2**0.5, 0)
        costs.append(0.3 * depot + holding @ shelves.clip(min=0) - penalty @ shelves.clip(max=0))
        shelves = shelves.clip(min=0)
    return float(np.mean(costs[100:])) / len(stores)


def warehouses(path: Path, counts: list[int], seed: int) -> None:
    with path.open() as file:
        rows = [[float(row[x]) for x in ("mean", "sd", "lead", "h", "p")] for row in csv.DictReader(file)]
    print_heading(
        "Stores", "Cost", "HDPO", "Gap", "One replay", "CPU seconds", "Of those, training", "Peak MB"
    )
    for count in counts or HDPO:
        policy, seconds, training = trained(
            from_gallery("warehouse").Warehouse(n=5000, stores=rows[:count]), seed
        )
        (cost, error), peak = cost_of(policy, 256), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
        gap, again = cost / HDPO[count] - 1, replayed(policy, np.array(rows[:count]))
        cells = f"{cost:.3f} ± {error:.3f}", HDPO[count], f"{gap:.2%}", f"{again:.2f}"
        print_row(count, *cells, f"{seconds:.0f}", f"{training:.0f}", peak)


def lines(seed: int) -> None:
    print_heading("Lead time", "Penalty", "Cost", "Optimum", "Gap", "CPU seconds")
    gaps = []
    for lead, penalty in itertools.product((1, 2, 3, 4), (4, 9, 19, 39)):
        policy, seconds, _ = trained(line := Line(n=5000, lead=lead, penalty=penalty), seed)
        (cost, error), best = cost_of(policy, 1024), least_cost(line)
        gaps.append(cost / best - 1)
        print_row(
            lead, penalty, f"{cost:.3f} ± {error:.3f}", f"{best:.3f}", f"{gaps[-1]:.2%}", f"{seconds:.0f}"
        )
    print(f"\nThe mean gap is {np.mean(gaps):.2%}, and the worst {max(gaps):.2%}.")


def ordering(seed: int) -> None:
    low, high = np.mgrid[2:14:0.5, 34:50].reshape(2, -1)
    best = [cost_of_rules(low, high, 200).argmin()]
    (least,), (policy, seconds, _) = (
        cost_of_rules(low[best], high[best], 4000),
        trained(Ordering(n=2000), seed),
    )
    cost, error = cost_of(policy, 4000)
    print(f"{cost:.3f} ± {error:.3f} in {seconds:.0f} s; {least:.3f} for s = {low[best]}, S = {high[best]}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", choices=("warehouses", "lines", "ordering"))
    parser.add_argument("stores", type=Path, nargs="?")
    parser.add_argument("counts", type=int, nargs="*")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if options.what == "warehouses":
        warehouses(options.stores, options.counts, options.seed)
    else:
        (lines if options.what == "lines" else ordering)(options.seed)
