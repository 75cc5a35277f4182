"""Plain `fit` on the gallery's files, against exact answers and published records.

python benchmarks/gallery.py lost-sales 2 3 4     # lead times; up to 4, the costs are exact
python benchmarks/gallery.py exact                # pricing and matching, over ten seeds
python benchmarks/gallery.py targets              # the flight and the four legs, over five seeds
python benchmarks/gallery.py network FILE         # a target on one of Topaloglu's networks
"""

import argparse
import itertools
from pathlib import Path

import exact
import numpy as np
from records import fit, from_gallery

import onlineco
from onlineco.problems import Network

EPISODES = 2**20


def lost_sales(options):
    print("demand,p,L,cost,optimum,seconds")
    instances = itertools.product(options.leads, ("poisson", "geometric"), (4, 9, 19, 39))
    for index, (lead, demand, penalty) in enumerate(instances):
        problem = from_gallery("lost_sales").LostSales(n=5000, lead=lead, demand=demand, penalty=penalty)
        policy, seconds = fit(problem, seconds=options.seconds, threads=1)
        if lead <= 4:
            cost, optimum = exact_costs(policy)
        else:  # a seed for each, so that the errors of the mean cancel
            cost, optimum = -onlineco.evaluate(policy, episodes=1000, seed=index)["learned"].mean, np.nan
        print(f"{demand},{penalty},{lead},{cost:.5f},{optimum:.5f},{seconds:.1f}", flush=True)


def exact_costs(policy):
    problem = policy.problem
    limits = problem.options - 1, problem.most_in_all
    model = exact.Inventory(problem.demand_over(1), problem.penalty, problem.lead, *limits)
    orders = np.zeros_like(model.in_all)
    chances = policy.chances(0, tuple(model.states[:, model.is_possible]), ())
    orders[model.is_possible] = chances[:, 1:].argmax(-1)
    start = problem.start(draw=None)
    return model.cost(start, orders), model.cost(start)


def with_exact_answers(options):
    pricing, matching = from_gallery("pricing").Pricing(n=200), from_gallery("matching").Matching(n=20)
    prices = from_gallery("pricing").PRICE_STEP * np.arange(1, pricing.options + 1)
    for problem, optimum in (
        (pricing, exact.pricing(pricing.n, pricing.stock, prices)),
        (matching, exact.matching(matching.n, matching.weights)),
    ):
        show(type(problem).__name__, [fit(problem, seed) for seed in range(options.seeds or 10)], optimum)


def four_legs():
    trips = [(0,), (1,), (2,), (3,), (0, 1), (1, 2), (2, 3)]
    return {
        "capacities": [10] * 4,
        "fares": [2, 6, 3, 8, 3, 7, 2, 5, 4, 12, 5, 13, 4, 10],
        "usage": [[int(leg in trip) for leg in range(4)] for trip in trips for _ in range(2)],
        "demand": [[0.1, 0.3 / 7] * 7] * 80,
    }


def targets(options):
    module = from_gallery("revenue_target")
    demand = np.repeat(module.DEMAND[:, :-1], 10, axis=0)
    flight = module.Flight(n=300), 15_000, ([100], module.FARES[:-1], [[1]] * 4, demand)
    arrays = four_legs()
    for problem, target, model in (flight, (Network(**arrays), 222, arrays.values())):
        optimum = exact.chance_of_target(*model, target)
        runs = [fit(problem, seed, target=target) for seed in range(options.seeds or 5)]
        show(f"{type(problem).__name__}, target {target}", runs, optimum)
        for_mean = {"mean": fit(problem)[0]}
        chance = onlineco.evaluate(runs[0][0], rivals=for_mean, episodes=EPISODES)["mean"].mean
        print(f"  the policy for mean revenue: {chance / optimum:.2%}", flush=True)


def network(options):
    problem = Network(file=str(options.file))
    for_mean, _ = fit(problem)
    mean = onlineco.evaluate(for_mean, episodes=10_000)["learned"]
    target = round(mean.mean + (mean.high - mean.mean) / 1.96 * 100)  # the mean and one deviation
    policy, seconds = fit(problem, target=target)
    print(f"target {target}, {seconds:.1f} s", onlineco.evaluate(policy, episodes=2**17), sep="\n")


def show(name, runs, optimum):
    shares = [100 * onlineco.evaluate(x, episodes=EPISODES)["learned"].mean / optimum for x, _ in runs]
    seconds = np.median([seconds for _, seconds in runs])
    spread = f"median {np.median(shares):.2f}%, worst {min(shares):.2f}%"
    print(f"{name}: optimum {optimum:.5g}, {spread}, {seconds:.1f} s", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seeds", type=int)
    commands = parser.add_subparsers(required=True)
    commands.add_parser("exact").set_defaults(run=with_exact_answers)
    commands.add_parser("targets").set_defaults(run=targets)
    inventory, airline = commands.add_parser("lost-sales"), commands.add_parser("network")
    inventory.add_argument("leads", type=int, nargs="+")
    inventory.add_argument("--seconds", type=float)
    inventory.set_defaults(run=lost_sales)
    airline.add_argument("file", type=Path)
    airline.set_defaults(run=network)
    chosen = parser.parse_args()
    chosen.run(chosen)
