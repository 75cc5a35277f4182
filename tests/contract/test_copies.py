"""An environment is played as its owner's loop would play it."""

import runpy
from dataclasses import replace

import gymnasium as gym
import joblib
import numpy as np
import pytest
from gymnasium import spaces
from helpers import learn

import onlineco
from onlineco import UserError
from onlineco.api import EnvironmentPolicy
from onlineco.contract import copies
from onlineco.contract.spaces import described
from onlineco.policies.cells import Cells
from onlineco.policies.learned import Scale
from onlineco.serving.export_runtime import numbers_in

BRIEF = {"mode": "direct", "iterations.final": 1, "log.episodes": 16, "log.final_episodes": 16, "threads": 1}
BRIEF |= {"npg.batch_size": 64}


class Shop(gym.Env):
    """Two offers in [0, 1), so taking all earns 1."""

    observation_space, action_space, price = spaces.Box(0, 1, (1,), np.float32), spaces.Discrete(2), 1

    def offer(self):
        return self.np_random.random()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t, self.x = 0, self.offer()
        return np.float32([self.x]), {}

    def step(self, action):
        earned, self.t, self.x = self.price * action * self.x, self.t + 1, self.offer()
        return np.float32([self.x]), earned, self.t == 2, False, {}


class Pickled(Shop, gym.utils.EzPickle):
    def __init__(self):
        gym.utils.EzPickle.__init__(self)


class OwnGenerator(Shop):
    def __init__(self):
        self.rng = np.random.default_rng(1)

    def offer(self):
        return self.rng.random()


class Year(Shop):
    """Its first thousand days are lean, and so are not met by a trial alone."""

    day = -1

    def reset(self, **given):
        self.day = (self.day + 1) % 2000
        return super().reset(**given)

    def offer(self):
        return self.np_random.random() * (0.5 if self.day < 1000 else 1)


class Legacy(Shop):
    def offer(self):
        return self.np_random.rand()

    def reset(self, *, seed=None, options=None):
        self.np_random = np.random.RandomState(seed)
        return super().reset()


class OneInstance(Shop):
    def reset(self, *, seed=None, options=None):
        return super().reset(seed=7)


class Sharing(Shop):
    offers = np.zeros(1)

    def offer(self):
        self.offers[0] = self.np_random.random()
        return self.offers[0]

    def step(self, action):
        self.x = self.offers[0]
        return super().step(action)


class SoldOut(Shop):
    def action_masks(self):
        return np.full(2, self.t == 0)


def priced():
    env = Pickled()
    env.price = 100
    return env


def itself(env):
    return lambda: env


def everything(observation):
    return 1


def dear(observation):
    return int(observation[0] > 0.5)


@pytest.mark.parametrize(
    ("make", "rule", "mean", "deviation"),
    [
        (Shop, everything, 1, 6**-0.5),
        (priced, everything, 100, 100 * 6**-0.5),
        (OwnGenerator, everything, 1, 6**-0.5),
        (Year, everything, 0.75, (5 / 48 + 1 / 16) ** 0.5),
        (Legacy, everything, 1, 6**-0.5),
        (OneInstance, everything, np.random.default_rng(7).random(2).sum(), 0),
        (Sharing, dear, 0.75, (2 * (7 / 24 - 9 / 64)) ** 0.5),
        (SoldOut, everything, 1, 6**-0.5),
        (lambda: itself(Shop()), dear, 0.75, (2 * (7 / 24 - 9 / 64)) ** 0.5),
    ],
)
def test_the_episodes_are_those_of_the_owners_loop(make, rule, mean, deviation):
    with joblib.parallel_config(n_jobs=1):
        totals = onlineco.evaluate(rule, make(), episodes=2000)["rule"].totals
    assert totals.mean() == pytest.approx(mean, abs=5 * deviation / 2000**0.5 + 1e-6)
    assert totals.std() == pytest.approx(deviation, rel=0.1, abs=1e-6)
    assert not deviation or len(set(totals)) > 1200


def test_one_instance_is_enough_to_learn(capsys):
    class Costly(OwnGenerator):
        def step(self, action):
            observation, earned, *rest = super().step(action)
            return observation, earned - 0.5 * action, *rest

    policy = learn(Costly(), settings=BRIEF | {"iterations.final": 12, "npg.batch_size": 512})
    assert "1 episode at a time, since `reset` does not" in " ".join(capsys.readouterr().out.split())
    assert [policy.decide([x]) for x in (0.1, 0.9)] == [0, 1]


def test_memory_is_bounded_and_copies_are_closed(monkeypatch):
    alive, counts = set(), []

    class Large(Shop):
        def __init__(self):
            self.table = np.zeros(2**20, np.uint8)
            alive.add(id(self))
            counts.append(len(alive))

        def close(self):
            alive.remove(id(self))

    monkeypatch.setattr(copies, "_MOST_BYTES", 5 * 2**20)
    totals = onlineco.evaluate(everything, Large, episodes=208)["rule"].totals
    assert max(counts) == 4 and not alive and len(set(totals)) == 208


def test_workers_know_what_this_process_has_registered(monkeypatch):
    spec = gym.envs.registration.EnvSpec("OwnShop-v0", f"{__name__}:Shop")
    monkeypatch.setitem(gym.registry, spec.id, spec)
    with joblib.parallel_config(n_jobs=2):
        for given in (spec.id, lambda: gym.make("OwnShop-v0")):
            assert onlineco.evaluate(everything, given, episodes=400)["rule"].mean == pytest.approx(
                1, abs=0.11
            )


def test_a_changed_environment_is_not_stored_by_its_id(tmp_path):
    for gravity in (9.8, 1.0):
        (env := gym.make("CartPole-v1")).unwrapped.gravity = gravity
        learn(env, quiet=True, settings=BRIEF).save(tmp_path)
        assert (onlineco.load_policy(tmp_path).problem.id is None) == (gravity == 1)
    with pytest.raises(UserError, match="give it too"):
        onlineco.evaluate(onlineco.load_policy(tmp_path))


def test_a_wrappers_statistics_go_with_the_policy(tmp_path):
    env, other = (gym.wrappers.NormalizeObservation(Shop()) for _ in range(2))
    with pytest.raises(UserError, match="set update_running_mean to False"):
        learn(env)
    env.reset(seed=0)
    env.step(1)
    env.update_running_mean = other.update_running_mean = False
    learn(env, quiet=True, settings=BRIEF).save(tmp_path)
    policy = onlineco.load_policy(tmp_path)
    assert policy.problem.statistics == [[env.obs_rms.mean.tolist(), env.obs_rms.var.tolist()]]
    assert onlineco.evaluate(policy, env, episodes=16)["learned"].mean >= 0
    with pytest.raises(UserError, match="other means and variances"):
        onlineco.evaluate(policy, other)


class Panel(gym.Env):
    """A ragged list of masks, and every kind of observation."""

    action_space = spaces.MultiDiscrete([3, 2], start=[-1, 4])
    observation_space = spaces.Dict(
        box=spaces.Box(-1, 1, (2, 2)),
        rest=spaces.Tuple([spaces.Discrete(3, start=1), spaces.MultiDiscrete([2, 3]), spaces.MultiBinary(2)]),
        either=spaces.OneOf([spaces.Discrete(2), spaces.Box(0, 1, (3,))]),
        text=spaces.Text(2, charset="ab"),
    )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(seed)
        self.locked = self.np_random.integers(3)
        return self.observation_space.sample(), {}

    def step(self, action):
        assert action[0] + 1 != self.locked
        return self.observation_space.sample(), float(action[0]), True, False, {}

    def action_masks(self):
        return [np.arange(3) != self.locked, [1, 1]]


@pytest.fixture(scope="module")
def panel():
    saved = learn(Panel(), quiet=True, settings=BRIEF)._saved
    count = len(saved.features.layout.names)
    cells = Cells((0, 1), np.array([[-1, 1, 1, 1], [-1, 0.5, 3, 2.0]]), 8, (count, 5))
    features = saved.features._replace(names_options=True, scales=(Scale(2, 0.5, 4, -2, 2),), cells=cells)
    theta = np.random.default_rng(0).normal(size=features.basis(saved.task).size)
    return EnvironmentPolicy(replace(saved, features=features, theta=theta))


def test_the_exported_file_decides_as_the_policy_does(panel, tmp_path):
    panel.export(tmp_path / "rule.py")
    decide, env, actions = runpy.run_path(tmp_path / "rule.py")["decide"], Panel(), set()
    for seed in range(200):
        observation, mask = env.reset(seed=seed)[0], env.action_masks()
        flat = spaces.flatten(env.observation_space, observation)
        assert numbers_in(described(env.observation_space), observation) == flat.tolist()
        assert decide(observation, mask) == panel.decide(observation, mask).tolist()
        actions.add(tuple(decide(observation, mask)))
    assert len(actions) > 2


@pytest.mark.parametrize(
    ("change", "mask", "message"),
    [
        ({}, None, "masks its actions"),
        ({}, [0, -np.inf, 0, 0, 0], "0 or"),
        ({}, [1, 1], "5 entries"),
        ({"box": np.zeros((4, 2, 2))}, [1] * 5, "not one observation"),
        ({"box": np.full((2, 2), 1.5)}, [1] * 5, "outside its space"),
        ({"box": np.full((2, 2), np.nan)}, [1] * 5, "expected a number"),
        ({"rest": (0, [0, 0], [0, 0])}, [1] * 5, "not one observation"),
    ],
)
def test_decide_checks_the_observation_and_the_mask(panel, change, mask, message, tmp_path):
    panel.export(tmp_path / "rule.py")
    observation = Panel().reset(seed=0)[0] | change
    for decide in (panel.decide, runpy.run_path(tmp_path / "rule.py")["decide"]):
        with pytest.raises((UserError, ValueError), match=message):
            decide(observation, mask)


def test_a_rivals_action_is_not_rounded():
    with pytest.raises(UserError, match="outside the action space"):
        onlineco.evaluate(lambda observation: 0.9, Shop(), episodes=2)
