"""DynaPlex on its own three models, for `against_dynaplex.py`. It prints [CPU seconds, value] as JSON lines.

DCL has the settings of the example that ships with DynaPlex. Its horizon for lost sales is the DCL paper's.
"""

import json
import sys
import tempfile
import time

import dynaplex
import numpy as np
from dynaplex.models import airplane, binpacking, lost_sales

GENERATIONS = 2
TRAINING = {"loss": "ce", "epochs": 50, "batch_size": 64, "lr": 1e-3, "patience": 10, "val_fraction": 0.1}


def model(name):
    """The model, the rule that DCL starts from, the features, and the length of a rollout."""
    if name == "airline":
        mdp = airplane.AirplaneMDP(25, 10, [3000, 2000, 1000], [0.4, 0.3, 0.3])
        return mdp, airplane.SimplePolicy(mdp=mdp), airplane.AirplaneFeaturizer, None
    if name == "bins":
        chances = np.zeros(41)
        chances[::10] = 0.2, 0.3, 0.25, 0.15, 0.1
        mdp = binpacking.BinPackingMDP(100, 3, dynaplex.DiscreteDist.custom(chances, offset=10))
        return mdp, binpacking.LowestWeightPolicy(mdp=mdp), binpacking.BinPackingFeaturizer, 100
    mdp = lost_sales.LostSalesMDP(9.0, 1.0, 4, dynaplex.DiscreteDist.poisson(5.0))
    return mdp, lost_sales.BaseStockPolicy(mdp=mdp), lost_sales.LostSalesFeaturizer, 40


def solve(name):
    cost = dynaplex.ExactSolver(model(name)[0]).solve().cost
    yield time.process_time(), -cost


def train(name):
    mdp, first_rule, features, horizon = model(name)
    with tempfile.TemporaryDirectory() as folder:
        learner = dynaplex.DCL(
            mdp,
            first_rule,
            features=features,
            n=8000,
            m=200,
            h=horizon,
            network=dynaplex.MLP(hidden=[128, 128]),
            train=TRAINING,
            root=folder,
            machine=None,
            torch_threads=1,
            verbose=False,
        )
        comparer = dynaplex.PolicyComparer(mdp, number_of_trajectories=8192 if horizon else 2**18, workers=1)
        scoring = 0.0
        for count in range(1, GENERATIONS + 1):
            agent, trained = learner.run(count)[-1], time.process_time()
            yield trained - scoring, -comparer.assess(agent).mean
            scoring += time.process_time() - trained


if __name__ == "__main__":
    for point in {"solve": solve, "train": train}[sys.argv[1]](sys.argv[2]):
        print(json.dumps(point), flush=True)
