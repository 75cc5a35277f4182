"""The fast recipe beside Stable-Baselines3's masked PPO, which gets ten times its CPU time.

It needs the extra `peer`. Both start from nothing, on one core. Compiling and scoring are not counted,
and both are scored on the same episodes.
"""

import argparse
import functools
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from batch import print_heading, print_row
from matplotlib.figure import Figure
from records import fit
from sb3_contrib import MaskablePPO
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

import onlineco
from onlineco.gym import ProblemVectorEnv
from onlineco.problems import BinPacking, DecisionKnapsack, Network, Secretary
from onlineco.report import style

PROBLEMS = {
    "secretary": Secretary(n=100),
    "OKD": DecisionKnapsack(n=100, budget=10, target=25),
    "network": Network(n=200),
    "packing": BinPacking(n=120, capacity=30, min_size=4, max_size=20),
}
# The library's defaults, but undiscounted, and with a whole episode of each environment in a batch.
ENVIRONMENTS, SETTINGS = 128, {"gamma": 1.0, "n_epochs": 4}
MINIBATCHES, EPISODES = 16, 8192

Point = tuple[float, float]  # seconds, and the value


class ForBaselines(VecEnv):
    """An episode counts as over one idle step late, which is when the vector environment starts it again."""

    def __init__(self, problem: onlineco.Problem) -> None:
        self.inner, self.has_ended = (
            ProblemVectorEnv(problem, ENVIRONMENTS),
            np.zeros(ENVIRONMENTS, dtype=bool),
        )
        super().__init__(ENVIRONMENTS, self.inner.single_observation_space, self.inner.single_action_space)

    def reset(self) -> np.ndarray:
        return self.inner.reset(seed=0)[0]

    def step_async(self, actions: np.ndarray) -> None:
        self.actions = actions

    def step_wait(self) -> tuple[Any, ...]:
        observations, rewards, ended, *_ = self.inner.step(self.actions)
        done, self.has_ended = self.has_ended, ended
        return observations, rewards, done, [{} for _ in done]

    def env_method(self, name: str, *arguments: Any, **named: Any) -> Any:
        return getattr(self.inner, name)()

    def get_attr(self, name: str, indices: Any = None) -> list[Any]:
        return [getattr(self.inner, name)] * ENVIRONMENTS

    def env_is_wrapped(self, *arguments: Any, **named: Any) -> list[bool]:
        return [False] * ENVIRONMENTS

    def set_attr(self, *arguments: Any, **named: Any) -> None:
        raise NotImplementedError

    def close(self) -> None:
        self.inner.close()


def ours(problem: onlineco.Problem) -> Iterator[Point]:
    """Whole runs, with a part of the recipe's iterations and then with all."""
    settings = {"log.diagnostics": False}
    whole = fit(problem, **settings)[0].summary  # it also compiles
    for share in (1 / 8, 1 / 3, 1):
        warmup, final = whole["settings"]["iterations.warmup"], whole["iterations"]
        counts = {"iterations.warmup": round(warmup * share), "iterations.final": round(final * share)}
        policy, seconds = fit(problem, **settings, **counts)
        yield seconds, value(problem, functools.partial(our_actions, policy))


def our_actions(policy: onlineco.Policy, environments: ProblemVectorEnv, _: np.ndarray) -> np.ndarray:
    episodes = environments._episodes
    t = episodes.t.clip(max=policy.problem.n - 1)
    return policy.chances(t, episodes.state, episodes.arrival).argmax(axis=-1)


def ppo(problem: onlineco.Problem, budget: float) -> Iterator[Point]:
    """Scored by its likeliest actions or by drawn ones, whichever does better."""
    environments = VecNormalize(ForBaselines(problem), gamma=1.0)
    sizes = {"n_steps": problem.n + 1, "batch_size": (problem.n + 1) * ENVIRONMENTS // MINIBATCHES}
    model, seconds = MaskablePPO("MlpPolicy", environments, seed=0, device="cpu", **SETTINGS, **sizes), 0.0

    def actions(likeliest: bool, scored: ProblemVectorEnv, observations: np.ndarray) -> np.ndarray:
        seen = environments.normalize_obs(observations)
        return model.predict(seen, None, None, likeliest, scored.action_masks())[0]

    for share in (0.01, 0.03, 0.1, 0.3, 1):
        while seconds < share * budget:
            start = time.process_time()
            model.learn(1, reset_num_timesteps=False)
            seconds += time.process_time() - start
        yield seconds, max(value(problem, functools.partial(actions, x)) for x in (True, False))


def value(problem: onlineco.Problem, act: Callable[[ProblemVectorEnv, np.ndarray], np.ndarray]) -> float:
    environments = ProblemVectorEnv(problem, EPISODES)
    observations, _ = environments.reset(seed=1)
    totals, alive = np.zeros(EPISODES), np.ones(EPISODES, dtype=bool)
    while alive.any():
        observations, rewards, ended, *_ = environments.step(act(environments, observations))
        totals, alive = totals + alive * rewards, alive & ~ended
    return float(totals.mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("figure", type=Path, help="the PNG to write")
    path = parser.parse_args().figure
    torch.set_num_threads(1)
    print_heading("Problem", "Fast recipe", "Seconds", "PPO at its best", "Seconds")
    with style.styled():
        figure = Figure((12, 3.3))
        for axes, (name, problem) in zip(figure.subplots(1, len(PROBLEMS)), PROBLEMS.items()):
            own = list(ours(problem))
            peer = list(ppo(problem, 10 * own[-1][0]))
            print_row(
                name,
                f"{own[-1][1]:.5g}",
                f"{own[-1][0]:.1f}",
                f"{max(x for _, x in peer):.5g}",
                f"{peer[-1][0]:.0f}",
            )
            axes.plot(*zip(*own), "o-", color=style.BLUE, label="+recipe=fast")
            axes.plot(*zip(*peer), "s--", color=style.VERMILION, label="masked PPO")
            axes.set(title=name, xscale="log", xlabel="CPU seconds", ylabel="value")
            axes.xaxis.set_major_formatter("{x:g}")
            axes.xaxis.set_minor_formatter("")
        figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=2)
        figure.savefig(path)


if __name__ == "__main__":
    main()
