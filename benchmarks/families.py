"""The learner alone, on random small problems whose optima are known. It takes about ten minutes.

python benchmarks/families.py [--problems 50 --seed 1 --seeds 2]

Each problem is a table of states and transitions. Every other one also meets a real offer at each step,
which adds to the reward of some options, so it has no exact table. A policy is asked for its action in every
state, and scored by dynamic programming. Cells are the share of the optimum's gain over random play.
"""

import argparse
import itertools
import random
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from batch import print_heading, print_row
from scipy import sparse

import onlineco

OFFERS = (np.arange(64) + 0.5) / 32 - 1  # stand for a uniform number from −1 to 1
LONG = 4000  # steps, for a long run's mean


class Model(NamedTuple):
    states: list[Any]  # the first is the start
    options: int
    outcomes: Callable[[Any, int], list[tuple[float, Any, float]] | None]  # chances, next states and rewards


def ladder(luck: random.Random) -> Model:
    """Only the right hold climbs a rung. A wrong one falls a few, and pays a little."""
    rungs, holds, fall, crumb = (
        luck.randint(5, 14),
        luck.randint(2, 4),
        luck.choice([2, 5, 99]),
        luck.random() / 4,
    )
    right, slip = [luck.randrange(holds) for _ in range(rungs)], luck.choice([0, 0.15])

    def outcomes(rung, hold):
        if hold != right[rung]:
            return [(1, max(rung - fall, 0), crumb)]
        return [(slip, rung, 0), (1 - slip, (rung + 1) % rungs, 15 * (rung == rungs - 1))]

    return Model(list(range(rungs)), holds, outcomes)


def river(luck: random.Random) -> Model:
    """Drifting pays a little at the mouth. Swimming often fails, and pays well at the source."""
    length, headway, near = luck.randint(6, 16), luck.uniform(0.55, 0.9), luck.uniform(0.05, 0.4)

    def outcomes(place, swims):
        if not swims:
            return [(1, max(place - 1, 0), near * (place == 0))]
        pay = 3.0 * (place == length - 1) - 0.05
        return [
            (headway, min(place + 1, length - 1), pay),
            (0.9 - headway, place, pay),
            (0.1, max(place - 1, 0), pay),
        ]

    return Model(list(range(length)), 2, outcomes)


def maze(luck: random.Random) -> Model:
    """A grid with walls and pits, and a prize in one corner that leads back to the start."""
    side = luck.randint(4, 7)
    cells = list(itertools.product(range(side), repeat=2))
    pits, wind = set(luck.sample(cells[1:-1], side)), luck.choice([0, 0.1])

    def moved(cell, way):
        later = cell[0] + (way == 0) - (way == 1), cell[1] + (way == 2) - (way == 3)
        later = later if later in cells else cell
        return (
            (cells[0], 10)
            if later == cells[-1]
            else (later, -2 * (later in pits) + 0.1 * (later == cells[0]))
        )

    return Model(cells, 4, lambda cell, way: [(1 - wind, *moved(cell, way)), (wind, *moved(cell, way ^ 2))])


def machine(luck: random.Random) -> Model:
    """It may be run gently or hard, be mended by a few levels, or be replaced."""
    levels, wear, price = luck.randint(8, 25), luck.uniform(0.2, 0.6), luck.uniform(3, 9)

    def outcomes(level, option):
        if option >= 2:
            return [(1, 0 if option == 3 else max(level - 3, 0), -price / (1 if option == 3 else 2.5))]
        pay, chance = (1 + option) * (1 - level / levels) ** 2, min(wear * (1 + 1.5 * option), 1)
        return [(chance, min(level + 1 + option, levels - 1), pay), (1 - chance, level, pay)]

    return Model(list(range(levels)), 4, outcomes)


def web(luck: random.Random) -> Model:
    """Pages in no order. Each link leads to one of three, and few of them pay."""
    pages, links = luck.choice([15, 30, 60]), luck.randint(2, 5)
    table = {
        key: [(p, luck.randrange(pages), luck.random() ** 4) for p in (0.6, 0.3, 0.1)]
        for key in itertools.product(range(pages), range(links))
    }
    return Model(list(range(pages)), links, lambda *key: table[key])


FAMILIES = {family.__name__: family for family in (ladder, river, maze, machine, web)}


@dataclass(frozen=True, kw_only=True)
class Drawn(onlineco.Problem):
    family: str
    number: int

    @cached_property
    def model(self):
        return FAMILIES[self.family](random.Random(self.number))

    @cached_property
    def tables(self):
        """Rows for each state and option: of three outcomes' chances, next states and rewards."""
        states, options, outcomes = self.model
        rows = [(outcomes(x, a) + [(0, x, 0)] * 2)[:3] for x in states for a in range(options)]
        chances, later, rewards = np.array([[(p, states.index(x), r) for p, x, r in row] for row in rows]).T
        return chances.T.cumsum(axis=1), later.T.astype(int), rewards.T

    @cached_property
    def coordinates(self):
        return np.reshape(self.model.states, (len(self.model.states), -1))

    @property
    def options(self):
        return range(self.model.options)

    def start(self, draw):
        return 0

    def observe(self, t, state, arrival):
        return [self.coordinates[state, k] for k in range(self.coordinates.shape[1])], arrival

    def step(self, state, arrival, option, draw):
        (ends, later, rewards), row, point = self.tables, state * self.model.options + option, draw()
        outcome = int(point >= ends[row, 0]) + int(point >= ends[row, 1])
        return later[row, outcome], rewards[row, outcome], False


def with_offers(kind: type, worth: float) -> type:
    """The offer, times `worth`, adds to the reward of every other option."""

    class WithOffers(kind):
        offer_worth = worth

        def arrive(self, t, state, draw):
            return (draw.uniform(-1, 1),)

        def step(self, state, arrival, option, draw):
            later, reward, done = super().step(state, arrival, option, draw)
            return later, reward + worth * arrival[0] * (option in self.options[1::2]), done

    return WithOffers


def values_of(problem: Any, model: Model, states: list[Any], policy: Any) -> tuple[float, float, float]:
    """Of that policy, of the best one and of random play. `states` are as the problem has them."""
    places, size = {x: k for k, x in enumerate(model.states)}, len(model.states)
    onward, rewards = sparse.lil_array((size * model.options, size)), np.full((size, model.options), -np.inf)
    for (k, state), option in itertools.product(enumerate(model.states), range(model.options)):
        if outcomes := model.outcomes(state, option):
            rewards[k, option] = sum(p * reward for p, _, reward in outcomes)
            for p, later, _ in outcomes:
                onward[k * model.options + option, places[later]] += p
    worth, steps = getattr(problem, "offer_worth", 0), np.arange(1 if problem.long_run else problem.n)
    offers = OFFERS if worth else np.zeros(1)
    rewards = rewards[:, None] + worth * offers[:, None] * (np.arange(model.options) % 2)
    t, arrival = steps[:, None] + 0 * offers.astype(int), (offers + 0 * steps[:, None],) * bool(worth)
    actions = np.stack([policy.chances(t, x, arrival)[..., 1:].argmax(axis=-1) for x in states], axis=1)
    onward, found = onward.tocsr(), []
    for pick in (
        lambda worths, t: np.take_along_axis(worths, actions[min(t, steps[-1]), ..., None], -1)[..., 0],
        lambda worths, t: worths.max(axis=-1),
        lambda worths, t: worths.mean(axis=-1, where=worths > -np.inf),
    ):
        values = np.zeros(size)
        for step in reversed(range(LONG if problem.long_run else problem.n)):
            before, values = values, pick(rewards + (onward @ values).reshape(size, 1, -1), step).mean(axis=1)
        found.append(values[0] - before[0] * bool(problem.long_run))
    return tuple(found)


def cases(count: int, seed: int) -> Iterator[tuple[str, Any, Model, list[Any]]]:
    luck = random.Random(seed)
    for k, family in zip(range(count), itertools.cycle(FAMILIES)):
        kind = with_offers(Drawn, luck.choice([0.2, 1.0])) if k % 2 else Drawn
        problem = kind(n=luck.choice([30, 50, 80]), family=family, number=luck.randrange(10**9))
        yield family, problem, problem.model, list(range(len(problem.model.states)))


def measure(
    chosen: Iterable[tuple[str, Any, Model, list[Any]]], seeds: Iterable[int], **settings: Any
) -> None:
    print_heading("Family", "Offers", "Seed", "Share", "Seconds", "Warnings")
    shares, are_warned = [], []
    for (family, problem, *table), seed in itertools.product(chosen, seeds):
        began = time.perf_counter()
        policy = onlineco.fit(
            problem, seed=seed, quiet=True, settings={"threads": 1, "device": "cpu"} | settings
        )
        seconds, (own, best, chance) = time.perf_counter() - began, values_of(problem, *table, policy)
        shares.append((own - chance) / (best - chance))
        are_warned.append(bool(policy.summary["verdict"]))
        print_row(
            family,
            hasattr(problem, "offer_worth"),
            seed,
            f"{shares[-1]:.2%}",
            f"{seconds:.1f}",
            are_warned[-1],
        )
    shares, are_warned = np.array(shares), np.array(are_warned)
    print(
        f"\n{(shares >= 0.98).sum()} of {len(shares)} runs reach 98%, and the worst has {shares.min():.1%}."
    )
    print(f"{are_warned[shares >= 0.99].sum()} of the {(shares >= 0.99).sum()} within 1% get a warning.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--problems", type=int, default=50)
    parser.add_argument("--seed", type=int, default=1, help="of the problems; the recipe was tuned on 100")
    parser.add_argument("--seeds", type=int, default=2, help="of the runs")
    given = parser.parse_args()
    measure(cases(given.problems, given.seed), range(given.seeds), fallback=False)
