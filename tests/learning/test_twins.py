"""Twins, and simulators that the interpreter plays."""

import importlib
import json
import os
import pickle
import random
from dataclasses import dataclass

import gymnasium
import numpy as np
import pytest
import simpy
from gymnasium import spaces
from helpers import KEY, assert_alike, assert_mean_is, learn, sampler_of
from helpers import onlineco as command
from samples import Server, Shelves, server_value

import onlineco
from onlineco import UserError
from onlineco.compiler.engines import make_engine
from onlineco.contract.task import Task
from onlineco.core.devices import on_device
from onlineco.evaluation.playable import check_code, playable
from onlineco.learning.sampling import Sampling
from onlineco.learning.twins import InterpretedTwins, Twins
from onlineco.policies.features import FeatureSet, fixed_basis, learned_basis

pytestmark = pytest.mark.usefixtures("untaught")

QUICK = {"device": "cpu", "log.episodes": 16, "log.final_episodes": 16, "iterations.check_every": None}
BRIEF = QUICK | {"mode": "direct", "iterations.final": 2, "npg.batch_size": 32}


def slope_of(value, theta):
    return np.array(
        [(value(theta + step) - value(theta - step)) / 2e-6 for step in 1e-6 * np.eye(len(theta))]
    )


class Sale(onlineco.Problem):
    """One item, to be sold at the price 1, for certain, or at the price 3, with a chance of a half."""

    options = 2

    def observe(self, t, state, arrival, option):
        return (option,)

    def step(self, state, arrival, option, draw):
        is_sold = option == 0 or (option == 1 and draw.chance(0.5))
        return state, is_sold * (1 + 2 * option), is_sold


def sale_value(logits):
    """From [steps, 2]."""
    value = 0.0
    for own in logits[::-1]:
        waiting, low, high = np.exp([0, *own]) / np.exp([0, *own]).sum()
        value = waiting * value + low + high * (3 + value) / 2
    return value


def test_twins_give_the_gradient_of_an_episode(engine):
    task, theta = Task(Sale(n=4)), np.array([-1.0, 0.5, 0.3, -0.4])
    basis = fixed_basis(task, "polynomial", 2)
    source = sampler_of(Twins, engine, Sampling(task, basis, KEY), 8192)
    found = np.array([4 * basis.statistics(source(k, theta), engine)[1] for k in range(30)])
    features = np.array([[[1, x, i / 4, x * i / 4] for x in (0, 1)] for i in (1, 2, 3, 4)])
    assert_mean_is(found, slope_of(lambda at: sale_value(features @ at), theta))


def test_twins_give_the_gradient_of_the_long_run(engine):
    task, theta = Task(Server(n=4000)), np.array([-0.5, 0.4])
    basis = fixed_basis(task, "tailored", 2)
    source = sampler_of(Twins, engine, Sampling(task, basis, KEY), 256, shortest=128)
    found = np.array([basis.statistics(source(k, theta), engine)[1] for k in range(30)])
    exact = slope_of(lambda at: server_value(*1 / (1 + np.exp(-at[0] - at[1] * np.array([1, 3])))), theta)
    assert_mean_is(found, exact, 0.005 * abs(exact).max())  # a credit that fades misses a little


class SlowSale(Sale):
    def step(self, state, arrival, option, draw):
        try:
            return super().step(state, arrival, option, draw)
        finally:
            pass


def test_interpreted_twins_give_that_gradient_too(engine):
    task = playable(Task(SlowSale(n=4)))
    basis = FeatureSet("learned", 1, layout=check_code(task).layout).basis(task)
    source = sampler_of(InterpretedTwins, engine, Sampling(task, basis, KEY), 256)

    def gradient(batch):
        """For a score that is a + b · option."""
        episodes = (batch.steps == 0).sum() * batch.slope.shape[-1]
        return [batch.slope.sum() / episodes, (batch.slope * batch.variables[:, 0]).sum() / episodes]

    found = np.array([gradient(source(k, np.zeros(basis.size))) for k in range(30)])
    assert_mean_is(found, slope_of(lambda at: sale_value([[at[0], at[0] + at[1]]] * 4), np.zeros(2)))


@pytest.mark.parametrize("name", ["torch", "nvrtc"])
@pytest.mark.parametrize("problem", [Shelves(n=3), Sale(n=2)], ids=["arrays", "plain"])
def test_the_engines_play_the_same_twins(engine, name, problem):
    task = Task(problem)
    program = Sampling(task, basis := learned_basis(task, 2), KEY)
    theta = np.sin(np.linspace(-1, 1, basis.size)) / 300
    ours, theirs = (
        sampler_of(Twins, each, program, 32)(0, on_device(theta, each.device))
        for each in (engine, make_engine(name))
    )
    assert abs(ours.slope).max() > 0
    assert_alike(ours.samples, theirs.samples, rtol=1e-4, atol=1e-4)


class Scrambled(onlineco.Problem):
    """Each choice changes all later rewards, but not their mean. So two branches never meet again."""

    long_run = True

    def start(self, draw):
        return [0]

    def arrive(self, t, marks, draw):
        return draw()

    def observe(self, t, marks, worth):
        return (worth,)

    def step(self, marks, worth, accept, draw):
        mark = (5 * marks[-1] + accept + draw.integer(0, 1000)) % 1001
        return [mark] * (1 + accept), accept * (worth - 0.5) + mark / 1000, False


@pytest.mark.parametrize(
    ("problem", "word"), [(Scrambled(n=2000), "twins"), (Shelves(n=100), "branches"), (Sale(n=5), "branches")]
)
def test_fit_takes_the_clearer_estimator_and_says_which(problem, word, capsys):
    learn(problem, settings=BRIEF | {"mode": "direct", "npg.batch_size": 4})
    assert f"It trains with {word}" in capsys.readouterr().out


class Admission(gymnasium.Env):
    """A job that is worth 1 to 10 comes at each of ten steps, and three may be taken."""

    observation_space = spaces.Dict({"job": spaces.Box(0, 10, (2,)), "left": spaces.Discrete(4)})
    action_space = spaces.Discrete(2, start=5)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.t, self.left = 0, 3
        return self.met()

    def met(self):
        self.worth = self.np_random.integers(1, 11)
        observation = {"job": np.array([self.worth, self.t], np.float32), "left": self.left}
        return observation, {"action_mask": np.array([1, self.left > 0], np.int8)}

    def step(self, action):
        assert action == 5 or self.left
        reward, self.left, self.t = self.worth * (action == 6), self.left - (action == 6), self.t + 1
        observation, info = self.met()
        return observation, reward, self.t == 10, False, info


def test_an_environment_is_learned_saved_scored_and_played(tmp_path):
    best = np.zeros(4)
    for _ in range(10):
        best[1:] = np.maximum(best[1:, None], best[:-1, None] + np.arange(1, 11)).mean(axis=1)
    learn(Admission(), settings=QUICK | {"iterations.final": 20, "npg.batch_size": 256}).save(tmp_path)
    policy = onlineco.load_policy(tmp_path)
    rivals = {"at once": lambda observation, mask: 5 + mask[1]}
    scores = onlineco.evaluate(policy, Admission(), rivals=rivals, episodes=1024)
    assert scores["learned"].mean > 0.97 * best[3] and scores["at once"].low < 16.5 < scores["at once"].high
    observation = {"job": np.array([10, 8]), "left": 3}
    assert pickle.loads(pickle.dumps(policy)).decide(observation, [1, 1]) == 6
    assert policy.decide(observation, mask=[1, 0]) == 5
    with pytest.raises(UserError, match="give it too"):
        onlineco.evaluate(policy)


class Pair(gymnasium.Env):
    """The two entries of the action should add up to the observation, and the first must not be 0."""

    observation_space, action_space = spaces.Discrete(3, start=1), spaces.MultiDiscrete([3, 2])

    def reset(self, seed=None, options=None):
        self.wanted = random.randint(1, 3)  # from the global generator
        return self.wanted, {}

    def action_masks(self):
        return [False, True, True, True, True]

    def step(self, action):
        assert action[0] > 0
        return self.wanted, float(sum(action) == self.wanted), True, False, {}


def test_a_multi_discrete_action_is_chosen_entry_by_entry():
    importlib.import_module("rich.style")  # which draws a number
    before = random.getstate()
    policy = learn(Pair, quiet=True, settings=QUICK | {"iterations.final": 15, "npg.batch_size": 256})
    assert [sum(policy.decide(wanted, Pair().action_masks())) for wanted in (1, 2, 3)] == [1, 2, 3]
    assert random.getstate() == before


class Leaving(gymnasium.Env):
    """Staying earns 1 a step. Leaving earns 2, and either ends the episode or only cuts it off."""

    observation_space, action_space = spaces.Discrete(1), spaces.Discrete(2)

    def __init__(self, ends):
        self.ends = ends

    def reset(self, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, 1.0 + action, bool(action and self.ends), bool(action and not self.ends), {}


@pytest.mark.parametrize(("ends", "discount", "action"), [(True, 0.9, 0), (False, 0.9, 1), (False, None, 0)])
def test_a_truncated_episode_goes_on_only_under_a_discount(ends, discount, action):
    environment = gymnasium.wrappers.TimeLimit(Leaving(ends), 20)
    assert learn(environment, discount=discount, settings=BRIEF | {"iterations.final": 6}).decide(0) == action


class Broken(Leaving):
    def step(self, action):
        if self.ends == "raises":
            raise KeyError("no such shelf")
        if self.ends == "kills" and os.getpid() != self.home:
            os._exit(1)
        if self.ends not in ("kills", "never", "nan") and os.getpid() != self.home and self.ends.exists():
            self.ends.unlink(missing_ok=True)
            os._exit(1)
        return 0, np.nan if self.ends == "nan" else float(action), self.ends != "never", False, {}


def broken(how):
    environment = Broken(how)
    environment.home = os.getpid()
    return environment


@pytest.mark.parametrize(
    ("how", "message"),
    [
        ("raises", r"test_twins.py, line \d+: KeyError: 'no such shelf'"),
        ("nan", "a reward of nan"),
        ("never", "did not end within 100,000 steps"),
        ("kills", "a worker died twice"),
    ],
)
def test_a_broken_environment_gets_a_clear_error(how, message):
    with pytest.raises(UserError, match=message):
        learn(broken(how), settings=BRIEF | {"threads": 2})


def test_other_action_spaces_are_refused():
    environment = gymnasium.make("Pendulum-v1")
    environment.action_space = gymnasium.spaces.MultiBinary(2)
    with pytest.raises(UserError, match="must be Discrete, MultiDiscrete or Box, not MultiBinary"):
        learn(environment)


def test_neither_processes_nor_a_workers_death_change_theta(tmp_path):
    (fuse := tmp_path / "fuse").touch()
    for make in (Admission, lambda: broken(fuse)):
        two, one = (learn(make(), settings=BRIEF | {"threads": count}).theta for count in (2, 1))
        assert one.any() and list(one) == list(two)
    assert not fuse.exists()


def test_the_commands_take_a_registered_id(tmp_path):
    keys = [f"{key}={value}".replace("None", "null") for key, value in BRIEF.items()]
    onlineco.train("+recipe=fast", "env=gymnasium", "env.id=FrozenLake-v1", *keys, folder=tmp_path)
    done = command("evaluate", tmp_path, "--episodes", 16, "--json")
    assert [x["rule"] for x in json.loads(done.stdout)["scores"]][::2] == ["learned", "random"]


@dataclass
class Desk:
    waiting: set
    served: tuple = ()


@dataclass(frozen=True, kw_only=True)
class Counter(onlineco.Problem):
    """At most two jobs wait. One is served in a step if its time is up by then."""

    inputs = ("value",)

    def start(self, draw):
        return Desk(set())

    def arrive(self, t, desk, draw):
        return draw.integer(-3, 3)

    def eligible(self, t, desk, value):
        return len(desk.waiting) < 2

    def step(self, desk, value, accept, t, draw):
        clock, time = simpy.Environment(), draw.outcome("time", draw.exponential(0.01))
        if accept:
            desk.waiting.add(t)
        job = clock.timeout(time)
        clock.run(until=1)
        if job.processed and desk.waiting:
            desk.served = (desk.waiting.pop(),)
        return desk, accept * value, False

    def baselines(self):
        return {"all": lambda t, desk, value: True}


def test_a_problem_that_does_not_compile_trains_and_serves(tmp_path, capsys):
    settings = QUICK | {"iterations.final": 8, "npg.batch_size": 128}
    learn(Counter(n=5), quiet=True, settings=settings).save(tmp_path)
    (warning,) = [line for line in capsys.readouterr().out.splitlines() if "does not compile" in line]
    assert "times more slowly" in warning and "test_twins.py, line" in warning
    policy, other = (onlineco.load_policy(tmp_path, problem=Counter) for _ in range(2))
    assert onlineco.evaluate(policy, episodes=1024)["learned"].mean == pytest.approx(5 * 6 / 7, rel=0.08)
    assert -1 <= policy.price(value=2) <= 1
    for _ in range(2):
        assert policy.decide(3) is True
        other.state = json.loads(json.dumps(policy.state))
        other.report(time=5)
        policy.state = other.state
    assert policy.state["state"] == {"waiting": [0, 1], "served": []} and policy.decide(3) is False
    for refused in (lambda: onlineco.solve(Counter(n=5)), policy.plot):
        with pytest.raises(UserError, match="needs a problem that compiles"):
            refused()


def test_an_interpreted_problem_can_have_a_target():
    policy = learn(Counter(n=2), target=3, settings=QUICK | {"iterations.final": 8, "npg.batch_size": 512})
    reached = np.mean([max(a, 0) + max(b, 0) >= 3 for a in range(-3, 4) for b in range(-3, 4)])
    assert onlineco.evaluate(policy, episodes=2048)["learned"].mean == pytest.approx(reached, abs=0.04)
    assert policy.decide(2) and policy.state["state"]["earned"] == 2


def test_outside_randomness_is_found_in_the_interpreter_too():
    class Hidden(Counter):
        def arrive(self, t, desk, draw):
            return eval("random.randint(1, 3)", {"random": random})

    with pytest.raises(UserError, match="two results"):
        learn(Hidden(n=5), settings=BRIEF)


@pytest.mark.parametrize(
    "make",
    [lambda: Server(n=300), lambda: gymnasium.wrappers.TimeLimit(Admission(), 6), lambda: Counter(n=4)],
    ids=["compiled", "environment", "interpreted"],
)
def test_twins_resume_to_the_same_bits(make, tmp_path):
    def theta(folder, iterations):
        settings = BRIEF | {"iterations.final": iterations, "npg.estimator": "twins"}
        return list(learn(make(), folder=tmp_path / folder, settings=settings).theta)

    assert theta("cut", 5) != theta("cut", 10) == theta("whole", 10)
