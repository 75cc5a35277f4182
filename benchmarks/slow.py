"""Systems that forget slowly.

python benchmarks/slow.py intervals   # how often a 95% interval covers the known mean, over 100 queues
python benchmarks/slow.py payoffs     # plain `fit`, where an investment pays after 50, 200 and 1,000 steps
"""

import argparse
from dataclasses import dataclass

import numpy as np
from records import fit

import onlineco


@dataclass(frozen=True, kw_only=True)
class Queue(onlineco.Problem):
    """In the long run it holds load / (1 − load) jobs."""

    load: float
    first: int

    long_run = True

    def start(self, draw):
        return self.first

    def step(self, jobs, arrival, accept, draw):
        jobs = jobs + 1 if draw.chance(self.load / (1 + self.load)) else max(jobs - 1, 0)
        return jobs, -jobs, False


def intervals() -> None:
    random, covered, warned = np.random.default_rng(0), 0, 0
    for seed in range(100):
        load, first, n = (
            random.uniform(0.85, 0.99),
            random.choice([0, 200]),
            random.choice([500, 3000, 20_000]),
        )
        queue = Queue(n=int(n), load=load, first=int(first))
        scores = onlineco.evaluate(lambda t, state, arrival: True, queue, episodes=2**24 // int(n), seed=seed)
        is_warned = any(note.startswith("Warning") for note in scores.notes)
        warned += is_warned
        covered += not is_warned and scores["rule"].low <= -load / (1 - load) <= scores["rule"].high
    print(f"{warned} came with a warning, and {covered} of the other {100 - warned} cover the truth")


@dataclass(frozen=True, kw_only=True)
class Invest(onlineco.Problem):
    """Investing 1 brings 3x later, so the best is the integral of 3x − 1 from 1/3 to 1."""

    lag: int

    long_run = True

    def start(self, draw):
        return [0.0] * self.lag, 0

    def arrive(self, t, state, draw):
        return (draw(),)

    def observe(self, t, state, arrival):
        return {"worth": arrival[0]}

    def step(self, state, arrival, accept):
        due, place = state
        reward, due[place] = due[place] - accept, 3 * arrival[0] * accept
        return (due, (place + 1) % self.lag), reward, False


def payoffs() -> None:
    worth = (np.arange(10**5) + 0.5) / 10**5
    for lag in (50, 200, 1000):
        policy, seconds = fit(Invest(n=3000, lag=lag), threads=1)
        invests = policy.chances(0, ([0.0] * lag, 0), (worth,))[:, 1] > 0.5
        share = np.mean(invests * (3 * worth - 1)) * 1.5
        print(f"{lag} steps later: {share:.2%} of the best, in {seconds:.0f} s", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("case", choices=("intervals", "payoffs"))
    globals()[parser.parse_args().case]()
