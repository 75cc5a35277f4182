"""Dai and Gluzman's queueing networks. Policies are scored by simulators that share no code with onlineco.

python benchmarks/queues.py criss-cross       # plain `fit`, five seeds on each of three cases
python benchmarks/queues.py line 2 3 4 5 6 7  # re-entrant lines with that many stations
"""

import argparse
import collections
from dataclasses import dataclass

import numpy as np
from numba import njit
from records import fit, from_gallery

import onlineco

OPTIMA = {(0.6, 1.0): 2.829, (0.9, 1.5): 9.972, (0.9, 1.0): 15.095}  # by value iteration
PPO = {2: 14.13, 3: 23.27, 4: 32.17, 5: 39.30, 6: 51.47, 7: 55.12}  # as they publish it
CAPS = (60, 90, 90)  # beyond these, a criss-cross policy is taken to do what it does there
SECONDS = 3.5  # for a line, times its stations squared
RUNS, UNCOUNTED = 16, 200_000


@dataclass(frozen=True, kw_only=True)
class CrissCross(onlineco.Problem):
    """The first server works on queue 0 or on queue 2. Jobs go on from queue 0 to queue 1."""

    arriving: float
    second: float

    long_run = True
    options = 2  # or neither, and nothing stops a policy from choosing an empty queue

    def start(self, draw):
        return 0, 0, 0

    def step(self, state, arrival, option, draw):
        event, jobs = draw.categorical([self.arriving, self.second, self.arriving, 2.0]), list(state)
        if event in (0, 2):
            jobs[event] += 1
        elif event == 1 and jobs[1] > 0:
            jobs[1] -= 1
        elif event == 3 and option >= 0 and jobs[2 * option] > 0:
            jobs[2 * option] -= 1
            jobs[1] += option == 0
        return tuple(jobs), -sum(state), False


@njit
def uniform(word):
    """Xorshift, which is several times quicker than NumPy's generator."""
    word ^= word << np.uint64(13)
    word ^= word >> np.uint64(7)
    word ^= word << np.uint64(17)
    return word, np.int64(word >> np.uint64(11)) * 2.0**-53


@njit
def criss_cross_cost(actions, arriving, second, steps, word):
    a = b = c = total = 0
    for t in range(-UNCOUNTED, steps):
        word, u = uniform(word)
        u *= 2 * arriving + second + 2
        action = actions[min(a, CAPS[0] - 1), min(b, CAPS[1] - 1), min(c, CAPS[2] - 1)]
        serves = u >= 2 * arriving + second
        first, third = serves & (action == 0) & (a > 0), serves & (action == 1) & (c > 0)
        a += (u < arriving) - first
        c += ((u >= arriving) & (u < 2 * arriving)) - third
        b += first - ((u >= 2 * arriving) & (not serves) & (b > 0))
        total += (a + b + c) * (t >= 0)
    return total / steps


def words(seed):
    return np.random.default_rng(seed).integers(1, 2**63, RUNS, np.uint64)


def shown(costs):
    return f"{np.mean(costs):.3f} ± {np.std(costs, ddof=1) / len(costs) ** 0.5:.3f}"


def criss_cross(options):
    for (arriving, second), optimum in OPTIMA.items():
        for seed in options.numbers or range(5):
            policy, seconds = fit(CrissCross(n=5000, arriving=arriving, second=second), seed, threads=1)
            actions = policy.chances(0, tuple(np.indices(CAPS)), ()).argmax(-1).astype(np.int8) - 1
            steps = int(4e5 * optimum**2)
            costs = [criss_cross_cost(actions, arriving, second, steps, word) for word in words(seed)]
            gap = np.mean(costs) / optimum - 1
            print(
                f"{arriving}, {second}, seed {seed}: {shown(costs)}, {gap:+.2%}, {seconds:.0f} s", flush=True
            )


@njit(fastmath=True)
def line_cost(rates, by_jobs, by_class, outer, steps, word):
    """A class's score is the last of its sums, plus `outer` times a smooth max(0, z) of the others."""
    stations, fastest = len(rates), np.array([row.max() for row in rates])
    edges, total = np.cumsum(np.append(fastest, [9 / 140, 9 / 140])), 0
    jobs, sums, present = np.zeros(3 * stations, np.int64), np.zeros(len(outer) + 1), 0

    def change(k, amount):
        root = (jobs[k] + amount) ** 0.5 - jobs[k] ** 0.5
        jobs[k] += amount
        for j in range(len(sums)):
            sums[j] += root * by_jobs[k, j]
        return amount

    for t in range(-UNCOUNTED, steps):
        total += present * (t >= 0)
        word, u = uniform(word)
        clock = np.searchsorted(edges, u * edges[-1])
        if clock >= stations:
            present += change(2 * (clock - stations), 1)
            continue
        served, best, waiting = -1, -np.inf, 0
        for k in range(3 * clock, 3 * clock + 3):
            waiting += jobs[k] > 0
        for k in range(3 * clock, 3 * clock + 3):
            if jobs[k] > 0:
                score = sums[-1] + by_class[k, -1]
                for j in range(len(outer) * (waiting > 1)):
                    z = np.float32(sums[j] + by_class[k, j])
                    score += outer[j] * (z + np.sqrt(z * z + np.float32(1))) / 2
                served, best = (k, score) if score > best else (served, best)
        word, u = uniform(word)
        if served >= 0 and u * fastest[clock] < rates[clock, served % 3]:
            present += change(served, -1)
            if clock < stations - 1 or served % 3 == 0:
                present += change(served + 3 if clock < stations - 1 else 1, 1)
    return total / steps


def line_costs(stations, policy=None):
    """Without a policy, of the highest class first."""
    classes = np.arange(3 * stations)
    by_jobs, by_class, outer = np.zeros((len(classes), 1)), 1.0 * classes[:, None], np.zeros(0)
    if policy:
        rows = {}
        for name, weight in zip(policy.feature_names, policy.theta):
            rows.setdefault(name.partition(", into ")[0] if ", into " in name else "outer", []).append(weight)
        row = collections.defaultdict(float, {name: np.array(x) for name, x in rows.items()})
        by_jobs, outer = np.array([row[f"root of jobs[{k}]"] for k in classes]), row["outer"]
        own = [row[f"class is[{k}]"] + k * row["option"] + row[f"option is {k}"] for k in classes]
        by_class = row["1"] + np.array(own)
    rates = 1 / np.array([(6, 7, 1) if s % 2 else (8, 2, 4) for s in range(stations)])
    return np.array([line_cost(rates, by_jobs, by_class, outer, 10**7, word) for word in words(0)])


def trained(stations, seed=0):
    problem = from_gallery("reentrant_line").Line(n=20_000, stations=stations)
    return fit(problem, seed, threads=1, seconds=SECONDS * stations**2)[0]


def line(options):
    for stations in options.numbers:
        costs, static = line_costs(stations, policy := trained(stations)), line_costs(stations)
        print(
            f"{3 * stations} classes: {shown(costs)}, static {shown(static)}, "
            f"ahead by {shown(static - costs)}, "
            f"{costs.mean() / PPO[stations]:.3f} of PPO, {policy.summary['iterations']} iterations",
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("case", choices=("criss-cross", "line"))
    parser.add_argument("numbers", type=int, nargs="*")
    chosen = parser.parse_args()
    globals()[chosen.case.replace("-", "_")](chosen)
