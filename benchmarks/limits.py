"""Plain `fit` under limits, on small problems whose optima come from a linear programme.

python benchmarks/limits.py [NAME ...] [--seed 0]

Each problem is a table of states, actions and transitions. The programme is over the shares of the steps that
are spent in each state with each action, and a mixed-integer one gives the best rule that does not draw. The
trained policy is asked for its action in every state, and is scored exactly. None of that uses the package.
"""

import argparse
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from batch import print_heading, print_row
from scipy import optimize, sparse, stats

import onlineco


class Chain(NamedTuple):
    """`move(state, action, event)` gives the next state, and the reward and measures by name."""

    start: tuple
    actions: list
    chances: list[float]  # of the events
    move: Callable[[tuple, Any, int], tuple[tuple, dict[str, float]]]
    limits: dict[str, float]
    allows: Callable[[tuple, Any], bool] = lambda state, action: True
    discount: float | None = None


def lost_sales(lead: int, limits: dict[str, float], penalty: float = 0.0) -> Chain:
    def move(state, order, demand):
        on_hand, *due = (*state, order)
        left, lost = max(on_hand - demand, 0), max(demand - on_hand, 0)
        return (left + due[0], *due[1:]), {
            "reward": -left - penalty * lost,
            "lost": lost,
            "orders": order > 0,
        }

    def allows(state, order):
        return sum(state) + order <= 5 * lead + 14

    chances = np.diff([0, *stats.poisson(5).cdf(range(16)), 1]).tolist()
    return Chain((4,) * lead, list(range(13)), chances, move, limits, allows)


def admission(limits: dict[str, float], discount: float | None = None) -> Chain:
    """A queue with room for 12. The action says how many of the three classes are let in."""

    def move(state, classes, event):
        (waiting,) = state
        enters = event < classes and waiting < 12
        later = waiting + enters - (event == 3 and waiting > 0)
        earned = [10, 6, 3, 0][event] * enters
        return (later,), {"reward": earned, "waiting": waiting, "refused": event == 2 and not enters}

    return Chain((0,), [0, 1, 2, 3], [0.2, 0.2, 0.2, 0.4], move, limits, discount=discount)


def server(limits: dict[str, float]) -> Chain:
    """A faster server costs more energy."""

    def move(state, speed, event):
        (waiting,) = state
        later = min(waiting + 1, 25) if event == 0 else max(waiting - (event <= speed), 0)
        return (later,), {"reward": -waiting, "energy": speed**2, "flat out": speed == 5}

    return Chain((0,), list(range(6)), [0.3, *[0.14] * 5], move, limits)


def machine(limits: dict[str, float]) -> Chain:
    """It wears by chance, and fails at 20."""

    def move(state, action, event):
        wear = {"run": state[0], "service": max(state[0] - 5, 0), "replace": 0}[action] + event
        cost = {"run": 0, "service": 4, "replace": 10}[action] + 0.02 * wear
        return (wear * (wear < 20),), {
            "reward": -cost - 11 * (wear >= 20),
            "failures": wear >= 20,
            "wear": wear,
        }

    return Chain((0,), ["run", "service", "replace"], [0.4, 0.3, 0.15, 0.08, 0.04, 0.03], move, limits)


def two_queues(limits: dict[str, float]) -> Chain:
    def move(state, served, event):
        a, b = state
        a = min(a + (event == 0), 9) - (event == 2 and served == "first" and a > 0)
        b = min(b + (event == 1), 9) - (event == 2 and served == "second" and b > 0)
        return (a, b), {"reward": -a, "second queue": b}

    return Chain((0, 0), ["first", "second"], [0.2, 0.2, 0.6], move, limits)


CHAINS = {
    "lost sales, fill rate 95%": lost_sales(2, {"lost": 0.25}),
    "lost sales, few orders": lost_sales(1, {"orders": 0.6}, penalty=9),
    "lost sales, both": lost_sales(1, {"lost": 0.4, "orders": 0.7}),
    "admission": admission({"waiting": 2.0}),
    "admission, two limits": admission({"waiting": 6.0, "refused": 0.14}),
    "admission, discounted": admission({"waiting": 1.5}, discount=0.98),
    "server": server({"energy": 6.5}),
    "server, two limits": server({"energy": 9.0, "flat out": 0.05}),
    "machine": machine({"failures": 0.005}),
    "two queues": two_queues({"second queue": 1.0}),
}


@dataclass(frozen=True, kw_only=True)
class Limited(onlineco.Problem):
    name: str

    long_run = True

    @cached_property
    def chain(self):
        return CHAINS[self.name]

    @property
    def options(self):
        return self.chain.actions

    def start(self, draw):
        return self.chain.start

    def eligible(self, t, state, arrival, option):
        return self.chain.allows(state, option)

    def step(self, state, arrival, option, draw):
        return *self.chain.move(state, option, draw.categorical(self.chain.chances)), False


class Tables:
    """A column for each state with each action that it allows."""

    def __init__(self, chain: Chain) -> None:
        self.chain, self.states, self.pairs, rows, entries = chain, [chain.start], [], [], []
        places = {chain.start: 0}
        for state in self.states:
            for action in (x for x in chain.actions if chain.allows(state, x)):
                moves = [chain.move(state, action, event) for event in range(len(chain.chances))]
                for (later, _), chance in zip(moves, chain.chances):
                    if later not in places:
                        places[later] = len(self.states)
                        self.states.append(later)
                    entries.append((chance, places[later], len(self.pairs)))
                self.pairs.append((places[state], action))
                rows.append(
                    [np.dot([x[name] for _, x in moves], chain.chances) for name in ("reward", *chain.limits)]
                )
        count, (chances, *where) = len(self.pairs), zip(*entries)
        self.leaves = sparse.csr_array((np.ones(count), ([x for x, _ in self.pairs], range(count))))
        enters = sparse.csr_array((chances, tuple(where)), self.leaves.shape)
        # The shares add up to 1, and each state is entered as often as it is left.
        discount = chain.discount or 1.0
        self.balance = sparse.vstack([self.leaves - discount * enters, np.ones((1, count))]).tocsc()
        self.flows = np.append((1 - discount) * (np.arange(len(self.states)) == 0), 1)
        self.amounts = np.array(rows).T

    def best(self, may_draw: bool) -> float:
        """Each column has a share, and a flag without which that is 0."""
        count, limits = len(self.pairs), list(self.chain.limits.values())
        blocks = [
            ([self.balance, None], self.flows, self.flows),
            ([sparse.csr_array(self.amounts[1:]), None], -np.inf, limits),
            ([sparse.eye_array(count), -sparse.eye_array(count)], -np.inf, 0),
            ([None, self.leaves], 1, np.inf if may_draw else 1),
        ]
        heights = [next(x for x in row if x is not None).shape[0] for row, *_ in blocks]
        ends = (np.concatenate([np.broadcast_to(x[k], h) for x, h in zip(blocks, heights)]) for k in (1, 2))
        found = optimize.milp(
            np.append(-self.amounts[0], np.zeros(count)),
            constraints=optimize.LinearConstraint(sparse.block_array([row for row, *_ in blocks]), *ends),
            integrality=np.repeat([0, not may_draw], count),
            bounds=optimize.Bounds(0, 1),
            options={"time_limit": 10},
        )
        if may_draw:
            return -found.fun
        # If time runs out, either bound errs against us.
        return self.best(may_draw=True) if found.mip_dual_bound is None else -found.mip_dual_bound

    def means(self, policy: onlineco.Policy) -> np.ndarray:
        """Of the reward, and of each limited measure."""
        actions = [self.chain.actions[policy.chances(0, x, ()).argmax() - 1] for x in self.states]
        taken = [self.pairs.index(pair) for pair in enumerate(actions)]
        shares = np.linalg.lstsq(self.balance[:, taken].toarray(), self.flows)[0]
        return self.amounts[:, taken] @ shares


def share(value: float, best: float) -> str:
    return f"{1 - (best - value) / abs(best):.1%}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    print_heading(
        "Problem",
        "Measures over their limits",
        "Of the optimum",
        "Of the best rule that does not draw",
        "Seconds",
    )
    for name in options.names or CHAINS:
        chain, started = CHAINS[name], time.perf_counter()
        policy = onlineco.fit(
            Limited(n=5000, name=name),
            discount=chain.discount,
            at_most=chain.limits,
            seed=options.seed,
            fallback=False,
            quiet=True,
            settings={"threads": 1},
        )
        seconds, tables = time.perf_counter() - started, Tables(chain)
        reward, *means = tables.means(policy)
        ratios = ", ".join(f"{mean / limit:.3f}" for mean, limit in zip(means, chain.limits.values()))
        print_row(name, ratios, *(share(reward, tables.best(x)) for x in (True, False)), f"{seconds:.0f}")
