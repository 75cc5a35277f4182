"""`evaluate` on environments by others, beside a plain Gymnasium loop.

python benchmarks/owners_loops.py [NAME ...]
python benchmarks/owners_loops.py --memory      # trains on ICU-Sepsis, which holds 200 MB

It needs minigrid, highway-env, icu-sepsis, or-gymnasium, popgym, gym-anytrading and mo-gymnasium.
"""

import importlib
import resource
import sys
import zlib

import gymnasium as gym
import numpy as np
from batch import print_heading, print_row
from gymnasium import wrappers

import onlineco

EPISODES = 160


def made(module, name, **named):
    importlib.import_module(module)
    return gym.make(name, **named)


def minigrid():
    from minigrid.wrappers import ImgObsWrapper

    return ImgObsWrapper(made("minigrid", "MiniGrid-Dynamic-Obstacles-5x5-v0", max_steps=30))


def deep_sea():
    from mo_gymnasium.wrappers import LinearReward

    env = made("mo_gymnasium", "resource-gathering-v0", disable_env_checker=True)
    return LinearReward(wrappers.StickyAction(env, 0.3), np.ones(3))


def highway():
    config = {"duration": 4, "vehicles_count": 3, "simulation_frequency": 2}
    return wrappers.FlattenObservation(made("highway_env", "highway-fast-v0", config=config))


ENVIRONMENTS = {
    "CartPole, stacked": lambda: wrappers.FrameStackObservation(gym.make("CartPole-v1"), 2),
    "CartPole, rewards normalised": lambda: wrappers.NormalizeReward(gym.make("CartPole-v1")),
    "Acrobot, normalised": lambda: wrappers.NormalizeObservation(gym.make("Acrobot-v1")),
    "Blackjack, recorded": lambda: wrappers.RecordEpisodeStatistics(gym.make("Blackjack-v1")),
    "Taxi, rainy": lambda: wrappers.TimeLimit(gym.make("Taxi-v4", is_rainy=True), 30),
    "MiniGrid": minigrid,
    "Highway": highway,
    "ICU-Sepsis": lambda: made("icu_sepsis", "Sepsis/ICU-Sepsis-v2"),
    "OR-Gymnasium's knapsack": lambda: made("or_gymnasium", "Knapsack-v1"),
    "OR-Gymnasium's online knapsack": lambda: made("or_gymnasium", "Knapsack-v3"),
    "POPGym's bandit": lambda: wrappers.TimeAwareObservation(
        wrappers.TimeLimit(made("popgym", "popgym-MultiarmedBanditEasy-v0"), 30)
    ),
    "Stocks": lambda: wrappers.TimeLimit(made("gym_anytrading", "stocks-v0"), 60),
    "MO-Gymnasium, sticky": deep_sea,
}


def rule_for(env):
    """It depends on the observation alone, and keeps to a mask."""

    def rule(observation, mask=None):
        seen = np.float32(gym.spaces.flatten(env.observation_space, observation))
        allowed = np.flatnonzero(mask) if mask is not None and np.any(mask) else range(env.action_space.n)
        return int(allowed[zlib.crc32(seen.tobytes()) % len(allowed)])

    return rule


def by_hand(env, rule):
    for seed in range(EPISODES):
        (observation, info), total, is_over = env.reset(seed=seed), 0.0, False
        while not is_over:
            mask = (observation if isinstance(observation, dict) else info).get("action_mask")
            observation, reward, ended, cut, info = env.step(rule(observation, mask))
            total, is_over = total + reward, ended or cut
        yield total


def compare(names):
    print_heading("Environment", "evaluate", "A plain loop", "Standard errors apart")
    for name in names:
        try:
            ours = onlineco.evaluate(rule := rule_for(env := ENVIRONMENTS[name]()), env, episodes=EPISODES)[
                "rule"
            ]
        except onlineco.UserError as error:
            print_row(name, f"refused: {error}", "", "")
            continue
        theirs = np.array(list(by_hand(env, rule)))  # some draw their instance when they are made
        error = np.hypot(ours.totals.std(), theirs.std()) / EPISODES**0.5
        apart = abs(ours.mean - theirs.mean()) / (error or 1)
        print_row(
            name,
            f"{ours.mean:.4g} ({ours.low:.4g} to {ours.high:.4g})",
            f"{theirs.mean():.4g}",
            f"{apart:.1f}",
        )


if __name__ == "__main__":
    if sys.argv[1:] == ["--memory"]:
        onlineco.fit(ENVIRONMENTS["ICU-Sepsis"](), seconds=20)
        print(f"Peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:,.0f} MB")
    else:
        compare(sys.argv[1:] or ENVIRONMENTS)
