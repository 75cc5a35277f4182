"""`fit` on Gymnasium environments, beside Stable-Baselines3's PPO with ten times its CPU time.

python benchmarks/environments.py [NAME ...]    # with the extra `peer`, and or-gym and or-gymnasium
python benchmarks/environments.py --optima      # plain `fit` on three tables, scored exactly
python benchmarks/environments.py --processes   # two processes beside one
python benchmarks/environments.py --ray         # and a local Ray cluster, which needs `pip install ray`

Install those two with `pip install --no-deps`.
Both learners have one core, and are scored by this file on the same seeds. PPO has the library's defaults,
eight environments, normalised observations and rewards, masks where there are any, and amounts from −1 to 1.
"""

import argparse
import functools
import importlib
import itertools
import sys
import time

import gymnasium
import joblib
import numpy as np
from batch import print_heading, print_row
from records import fit
from scipy import stats

SECONDS, EPISODES = 10, 300


class FromOrGym(gymnasium.Env):
    """OR-Gym (Hubbs et al., 2020) has the interface that Gymnasium replaced, and NumPy's global generator."""

    def __init__(self, module: str, name: str) -> None:
        for old in ("", ".spaces", ".utils", ".envs", ".envs.registration"):
            sys.modules.setdefault(f"gym{old}", importlib.import_module(f"gymnasium{old}"))
        kind = getattr(importlib.import_module(f"or_gym.envs.classic_or.{module}"), name)
        self.inner = type(name, (kind,), {"seed": lambda self: None})(mask=True)
        self.action_space = self.inner.action_space
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, self.reset()[0].shape)

    def reset(self, seed=None, options=None):
        if seed is not None:
            np.random.seed(seed)
        return self.seen(self.inner.reset()), {}

    def step(self, action):
        observation, reward, is_over, _ = self.inner.step(int(action))
        return self.seen(observation), reward, is_over, False, {}

    def seen(self, observation):
        self.mask = np.asarray(observation["action_mask"]) > 0
        return np.asarray(observation["state"], np.float32)

    def action_masks(self):
        return self.mask


class WithMasks(gymnasium.Wrapper):
    """Where sb3-contrib looks for them."""

    def reset(self, **named):
        observation, self.info = self.env.reset(**named)
        return observation, self.info

    def step(self, action):
        *found, self.info = self.env.step(action)
        return *found, self.info

    def action_masks(self):
        if isinstance(self.action_space, gymnasium.spaces.Box):
            return None
        if self.env.has_wrapper_attr("action_masks"):
            return self.env.get_wrapper_attr("action_masks")()
        return self.info.get("action_mask", np.ones(self.action_space.n)) > 0


def _from_or_gymnasium(name: str):
    importlib.import_module("or_gymnasium")
    return gymnasium.make(name)


LISTED, WITH_AMOUNTS = (
    ("CartPole-v1", "FrozenLake-v1", "Taxi-v4"),
    ("Pendulum-v1", "MountainCarContinuous-v0"),
)
ENVIRONMENTS = {
    "online knapsack": functools.partial(FromOrGym, "knapsack", "OnlineKnapsackEnv"),
    "bin packing": functools.partial(FromOrGym, "binpacking", "BinPackingEnv"),
    "inventory": functools.partial(_from_or_gymnasium, "InvManagement-v1"),
    **{name: functools.partial(gymnasium.make, name) for name in (*LISTED, *WITH_AMOUNTS)},
}


def score(make, act) -> tuple[float, float]:
    """The mean total, and its standard error."""
    environment, totals = WithMasks(make()), np.zeros(EPISODES)
    for episode in range(EPISODES):
        (observation, _), ends = environment.reset(seed=10**6 + episode), [False]
        while not any(ends):
            observation, reward, *ends, _ = environment.step(act(observation, environment.action_masks()))
            totals[episode] += reward
    return totals.mean(), totals.std() / EPISODES**0.5


def from_minus_one_to_one(environment: gymnasium.Env) -> gymnasium.Env:
    """The actions that PPO's noise suits. Gymnasium's own wrapper fails on whole numbers."""
    space = environment.action_space

    def action(share):
        found = space.low + (share + 1) / 2 * (space.high - space.low)
        return (found if space.dtype.kind == "f" else found.round()).astype(space.dtype)

    return gymnasium.wrappers.TransformAction(environment, action, gymnasium.spaces.Box(-1, 1, space.shape))


def ppo(make, seconds: float) -> tuple[float, float]:
    import torch
    from sb3_contrib import MaskablePPO
    from stable_baselines3 import PPO
    from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

    torch.set_num_threads(1)
    is_box = isinstance(make().observation_space, gymnasium.spaces.Box)
    has_amounts = isinstance(make().action_space, gymnasium.spaces.Box)

    def wrapped():
        return from_minus_one_to_one(make()) if has_amounts else WithMasks(make())

    environments = VecNormalize(DummyVecEnv([wrapped] * 8), norm_obs=is_box)
    model = (PPO if has_amounts else MaskablePPO)(
        "MlpPolicy", environments, n_steps=256, seed=0, device="cpu"
    )
    start = time.process_time()
    while time.process_time() - start < seconds:
        model.learn(1, reset_num_timesteps=False)

    def act(observation, mask):
        action, _ = model.predict(
            environments.normalize_obs(observation), None, None, True, *[mask][has_amounts:]
        )
        return action if has_amounts else int(action)

    return score(wrapped, act)


def beside_ppo(names: list[str]) -> None:
    print_heading("Environment", "`fit`", "Seconds", "PPO", "Seconds")
    for name in names or ENVIRONMENTS:
        policy, seconds = fit(ENVIRONMENTS[name], seconds=SECONDS, threads=1)
        ours, theirs = score(ENVIRONMENTS[name], policy.decide), ppo(ENVIRONMENTS[name], 10 * seconds)
        cells = ["{:.4g} ± {:.2g}".format(*x) for x in (ours, theirs)]
        print_row(name, cells[0], f"{seconds:.0f}", cells[1], f"{10 * seconds:.0f}")


class CarRental(gymnasium.Env):
    """Sutton and Barto's Example 4.2. Up to five cars are moved overnight between two places of 20."""

    observation_space, action_space = gymnasium.spaces.MultiDiscrete([21, 21]), gymnasium.spaces.Discrete(11)
    MEANS = ((3, 3), (4, 2))  # of each place's requests and returns

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.cars = self.np_random.integers(21, size=2).tolist()
        return np.array(self.cars), {}

    def step(self, action):
        self.cars, reward = self.moved(self.cars, action)
        for k, means in enumerate(self.MEANS):
            rented = min(self.cars[k], self.np_random.poisson(means[0]))
            self.cars[k], reward = (
                min(self.cars[k] - rented + self.np_random.poisson(means[1]), 20),
                reward + 10 * rented,
            )
        return np.array(self.cars), reward, False, False, {}

    @staticmethod
    def moved(cars, action):
        count = max(min(action - 5, cars[0]), -cars[1])
        return [min(cars[0] - count, 20), min(cars[1] + count, 20)], -2 * abs(action - 5)

    def table(self):
        """Observations, the chances [states, actions, states], the rewards and the first state's chances."""
        days, counts, incomes = np.zeros((2, 21, 21)), np.arange(30), np.zeros((2, 21))
        for (k, means), cars in itertools.product(enumerate(self.MEANS), range(21)):
            requests, returns = (stats.poisson(x).pmf(counts) for x in means)
            np.add.at(
                days[k, cars],
                np.minimum((cars - counts).clip(0)[:, None] + counts, 20),
                np.outer(requests, returns),
            )
            incomes[k, cars] = 10 * requests @ np.minimum(counts, cars)
        states = list(np.ndindex(21, 21))
        moves = [[self.moved(cars, action) for action in range(11)] for cars in states]
        chances = [[np.outer(days[0, a], days[1, b]).ravel() for (a, b), _ in own] for own in moves]
        rewards = [[cost + incomes[0, a] + incomes[1, b] for (a, b), cost in own] for own in moves]
        return np.array(states), np.array(chances), np.array(rewards), np.full(len(states), 1 / len(states))


def table_of(environment):
    """Gymnasium's own small environments list their transitions."""
    if isinstance(environment, CarRental):
        return environment.table()
    count, actions = environment.observation_space.n, environment.action_space.n
    chances, rewards = np.zeros((count, actions, count)), np.zeros((count, actions))
    for state, action in np.ndindex(rewards.shape):
        for chance, later, reward, ends in environment.P[state][action]:
            chances[state, action, later] += chance * (not ends)
            rewards[state, action] += chance * reward
    return range(count), chances, rewards, environment.initial_state_distrib


def beside_optima(names: list[str]) -> None:
    print_heading("Environment", "`fit`", "Optimum", "Seconds")
    cases = {name: (ENVIRONMENTS[name](), None) for name in ("FrozenLake-v1", "Taxi-v4")}
    cases["CarRental"] = gymnasium.wrappers.TimeLimit(CarRental(), 100), 0.9
    for name in names or cases:
        environment, discount = cases[name]
        policy, seconds = fit(environment, discount=discount, threads=1)
        observations, chances, rewards, first = table_of(inner := environment.unwrapped)
        masks = [inner.action_mask(x) if hasattr(inner, "action_mask") else None for x in observations]
        actions, (own, best) = list(map(policy.decide, observations, masks)), np.zeros((2, len(first)))
        for _ in range(policy.problem.n):
            own = (rewards + (discount or 1) * chances @ own)[np.arange(len(first)), actions]
            best = (rewards + (discount or 1) * chances @ best).max(axis=1)
        print_row(name, f"{first @ own:.4g}", f"{first @ best:.4g}", f"{seconds:.0f}")


def on_workers(with_ray: bool) -> None:
    def trained(threads):
        return fit(ENVIRONMENTS["FrozenLake-v1"], threads=threads, **{"iterations.final": 10})

    trained(2)  # so that the workers have started
    (one, alone), (two, shared) = trained(1), trained(2)
    are_equal = np.array_equal(one.theta, two.theta)
    print(f"{alone:.1f} s / {shared:.1f} s = {alone / shared:.2f}; the same θ: {are_equal}", flush=True)
    if with_ray:
        import ray
        from ray.util.joblib import register_ray

        ray.init(num_cpus=2, include_dashboard=False, _node_ip_address="127.0.0.1")
        register_ray()
        with joblib.parallel_config(backend="ray", n_jobs=2):
            policy, seconds = trained(1)
        print(f"on Ray: {seconds:.1f} s; the same θ: {np.array_equal(one.theta, policy.theta)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--processes", action="store_true")
    parser.add_argument("--optima", action="store_true")
    parser.add_argument("--ray", action="store_true")
    options = parser.parse_args()
    if options.processes or options.ray:
        on_workers(options.ray)
    else:
        (beside_optima if options.optima else beside_ppo)(options.names)
