"""Where a run starts, what its scout finds, and which policy it returns."""

import importlib.util
import random
from dataclasses import dataclass

import gymnasium
import numpy as np
import pytest
from helpers import learn

import onlineco
from onlineco import UserError
from onlineco.learning.scouting import levels_of
from onlineco.learning.starting import Starter

QUICK = {"device": "cpu", "threads": 1, "log.episodes": 16, "log.final_episodes": 512, "npg.batch_size": 16}
SHORT, UNTRAINED = QUICK | {"iterations.final": 25}, QUICK | {"iterations.final": 0}
CODE = (2, 0, 0, 1, 2, 1, 1, 0, 2, 2, 0, 1)


@dataclass(frozen=True, kw_only=True)
class Safe(onlineco.Problem):
    """The whole code pays 12, so 1 a step. A wrong digit pays 0.1, and starts again."""

    options = range(3)

    def start(self, draw):
        return 0

    def step(self, place, arrival, digit):
        if digit != CODE[place]:
            return 0, 0.1, False
        return (place + 1) % len(CODE), 12.0 * (place == len(CODE) - 1), False


def knowing(t, place, arrival):
    return CODE[place]


@dataclass(frozen=True, kw_only=True)
class Unmapped(Safe):
    """What it shows depends on the option, so the scout has no states to tell apart."""

    def observe(self, t, place, arrival, digit):
        return {"fits": digit == CODE[place]}


@dataclass(frozen=True, kw_only=True)
class Blind(Safe):
    def observe(self, t, place, arrival):
        return {"nothing": 0}

    def baselines(self):
        return {"zeros": lambda t, place, arrival: 0, "the code": knowing}


def test_the_scout_finds_a_reward_that_random_play_meets_once_in_half_a_million():
    assert learn(Safe(n=24), settings=SHORT).summary["value"] == pytest.approx(24)


def test_the_scout_serves_real_valued_states():
    class Climb(onlineco.Problem):
        """Resting pays 0.1 and slides back. Twenty steps up, each later one pays 1."""

        def start(self, draw):
            return 0.0

        def step(self, height, arrival, climbs, draw):
            rise = draw.uniform(0.9, 1.1)
            return (height + rise, 1.0 * (height > 19.5), False) if climbs else (0.0, 0.1, False)

    assert learn(Climb(n=40), settings=SHORT).summary["value"] == pytest.approx(20, abs=0.2)


def test_a_crude_plan_gives_way_to_what_the_learner_finds_by_itself(capsys, monkeypatch):
    class Darts(onlineco.Problem):
        """Branches share the noise, which hides from the scout all but the worst misses."""

        options = np.linspace(-1, 1, 21)

        def arrive(self, t, state, draw):
            return draw.uniform(-1, 1)

        def step(self, state, mark, throw, draw):
            return state, draw.normal(0, 5) - abs(throw - mark), False

    # By luck a crude plan may be good, so its pupil is made to learn nothing from it.
    monkeypatch.setattr(Starter, "_imitating", lambda self, teacher, basis, *_: np.zeros(basis.size))
    policy = learn(Darts(n=4), settings=SHORT | {"log.final_episodes": 2**18})
    assert "It starts from" not in capsys.readouterr().out
    assert policy.summary["value"] > -4 * 0.06  # the best throw misses by 0.025, and a random one by 0.68


LATER = np.random.default_rng(1).integers(30, size=(30, 3))
PAYS = np.random.default_rng(2).random((30, 3))


@dataclass(frozen=True, kw_only=True)
class Pages(onlineco.Problem):
    long_run = True
    options = range(3)

    def start(self, draw):
        return 0

    def step(self, page, arrival, link, draw):
        return draw.integer(0, 29) if draw.chance(0.3) else LATER[page, link], PAYS[page, link], False


def exported(policy, folder):
    policy.export(folder / "rule.py")
    spec = importlib.util.spec_from_file_location("rule", folder / "rule.py")
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


def test_states_that_are_names_get_a_table_which_is_stored_resumed_and_exported(tmp_path):
    values = np.zeros(30)
    for _ in range(200):
        before, values = values, (PAYS + 0.7 * values[LATER] + 0.3 * values.mean()).max(axis=1)

    def trained(folder, iterations):
        return learn(
            Pages(n=200), folder=tmp_path / folder, settings=QUICK | {"iterations.final": iterations}
        )

    trained("cut", 10)
    policy = trained("cut", 25)
    assert list(policy.theta) == list(trained("whole", 25).theta)
    assert policy.summary["value"] == pytest.approx(values[0] - before[0], rel=0.01)
    assert policy.feature_names[-1] == "cell 29, option 2"
    opened, rule = onlineco.load_policy(tmp_path / "cut", problem=Pages), exported(policy, tmp_path)
    assert all(opened.chances(0, x, ()).argmax() - 1 == rule.decide(0, x) for x in range(30))


def test_the_scouts_own_plan_takes_the_place_of_a_pupil_that_fails(monkeypatch, tmp_path):
    class Ladder(onlineco.Problem):
        """Letting go pays a little, which is best once too few steps are left to reach the top."""

        options = range(3)

        def start(self, draw):
            return 0

        def step(self, rung, arrival, hold):
            return ((rung + 1) % 12, 15 * (rung == 11), False) if hold == CODE[rung] else (0, 0.25, False)

    monkeypatch.setattr(Starter, "_imitating", lambda self, teacher, basis, *_: np.zeros(basis.size))
    policy = learn(Ladder(n=30), folder=tmp_path, settings=SHORT)
    assert policy.summary["value"] == pytest.approx(2 * 15 + 6 * 0.25)
    opened, rule = onlineco.load_policy(tmp_path, problem=Ladder), exported(policy, tmp_path)
    rung, total = 0, 0
    for t in range(30):
        hold = opened.decide()
        assert hold == rule.decide(t, rung)
        rung, reward, _ = Ladder(n=30).step(rung, (), hold)
        total += reward
    assert total == 2 * 15 + 6 * 0.25


def test_a_discrete_observation_is_a_name(change_recipes):
    change_recipes("start", round=2**11, rounds=(1, 1, 1), judging_work=2**20)
    right = random.Random(0).choices(range(3), k=40)

    class Doors(gymnasium.Env):
        observation_space, action_space = gymnasium.spaces.Discrete(40), gymnasium.spaces.Discrete(3)

        def reset(self, seed=None, options=None):
            super().reset(seed=seed)
            self.room = self.np_random.integers(40)
            return self.room, {}

        def step(self, action):
            reward = float(action == right[self.room])
            return self.reset()[0], reward, False, False, {}

    policy = learn(gymnasium.wrappers.TimeLimit(Doors(), 10), seconds=10**4, settings=UNTRAINED)
    assert list(map(policy.decide, range(40))) == right


@pytest.mark.parametrize(
    ("values", "levels"), [([2, 4, 8], (2, 2, 4)), ([0.1, 0.2, 0.3], (0.1, 0.1, 3)), ([0, 1, 2.5], None)]
)
def test_evenly_spaced_values_are_told_from_others(values, levels):
    assert levels_of(np.array(values, float)) == (levels and pytest.approx(levels))


@dataclass(frozen=True, kw_only=True)
class Advised(Unmapped):
    def baselines(self):
        return {"zeros": lambda t, place, arrival: 0, "the code": knowing}


def test_a_run_starts_from_the_best_baseline_or_from_what_is_given():
    def value(problem, **named):
        return learn(problem, settings=UNTRAINED, **named).summary["value"]

    assert value(Advised(n=24)) == value(Unmapped(n=24), start=knowing) == 24
    assert value(Advised(n=24), start="zeros") < 3
    assert value(Safe(n=12), start=onlineco.solve(Safe(n=12))) == 12
    trained = learn(Advised(n=24), settings=UNTRAINED)
    assert list(learn(Advised(n=12), start=trained, settings=UNTRAINED).theta) == list(trained.theta)


@pytest.mark.parametrize(
    ("start", "message"),
    [
        ("best", "are zeros, the code"),
        (3, "start needs a policy"),
        (lambda t, x, a: 7, "not among the options"),
    ],
)
def test_a_bad_start_is_named(start, message):
    with pytest.raises(UserError, match=message):
        learn(Advised(n=24), start=start, settings=UNTRAINED)


def test_a_solved_problem_returns_its_table_and_a_network_answers_elsewhere(tmp_path, capsys):
    class Sale(onlineco.Problem):
        inputs = ("offer",)

        def arrive(self, t, state, draw):
            return draw.integer(1, 6)

        def step(self, state, offer, accept):
            return state, accept * offer, accept

    summary = onlineco.fit(Sale(n=3), folder=tmp_path).summary
    assert (summary["source"], summary["iterations"], summary["verdict"]) == ("exact", 0, [])
    assert summary["value"] == pytest.approx(14 / 3) and "exactly optimal" in capsys.readouterr().out
    policy = onlineco.load_policy(tmp_path, problem=Sale)
    rule, answers = exported(policy, tmp_path), {4: False, 5: True, 1.5: False, 5.5: True}
    for offer, answer in answers.items():
        policy.reset()
        assert policy.decide(offer) is answer is rule.decide(0, (), offer)
    assert onlineco.evaluate(policy, episodes=2**14)["learned"].mean == pytest.approx(14 / 3, abs=0.05)
    assert onlineco.evaluate(policy, Sale(n=6), episodes=512)["learned"].mean > 14 / 3


class SlowBlind(Blind):
    def step(self, place, arrival, digit):
        try:
            return super().step(place, arrival, digit)
        finally:
            pass


@pytest.mark.parametrize("kind", [Blind, SlowBlind])
def test_a_better_baseline_is_played_and_stored(kind, tmp_path, capsys):
    settings = QUICK | {"iterations.final": 2, "mode": "direct", "log.final_episodes": 16}
    summary = onlineco.fit(kind(n=24), folder=tmp_path, settings=settings).summary
    assert (summary["source"], summary["value"], summary["verdict"]) == ("the code", 24, [])
    assert "plays the baseline 'the code'" in capsys.readouterr().out and summary["learned_value"] < 3
    policy = onlineco.load_policy(tmp_path, problem=kind)
    assert tuple(policy.decide() for _ in CODE) == CODE
    assert onlineco.evaluate(policy, episodes=16)["learned"].mean == 24
    own = learn(kind(n=24), settings=settings).summary
    assert own["source"] == "learned" and "loses to the baseline 'the code'" in own["verdict"][0]


def test_a_baseline_that_alone_keeps_the_limit_is_played(short_search):
    class Audited(Blind):
        def step(self, place, arrival, digit):
            later, reward, done = super().step(place, arrival, digit)
            return later, {"reward": -reward, "errors": digit != CODE[place]}, done

    settings = QUICK | {"iterations.final": 2, "mode": "direct"}
    summary = onlineco.fit(Audited(n=12), at_most={"errors": 0.1}, settings=settings).summary
    assert (summary["source"], summary["measures"]["errors"]["mean"], summary["verdict"]) == (
        "the code",
        0,
        [],
    )


def test_a_large_gap_to_a_known_optimum_is_spoken_of():
    (line,) = learn(Safe(n=24), settings=SHORT | {"mode": "direct"}).summary["verdict"]
    assert "below the optimum" in line


def test_a_limit_that_only_drawing_could_use_is_spoken_of(short_search):
    class Hurry(onlineco.Problem):
        long_run = True

        def step(self, state, arrival, hurries):
            return state, {"reward": 1.0 * hurries, "wear": 1.0 * hurries}, False

    (line,) = learn(Hurry(n=8), at_most={"wear": 0.9}, settings=SHORT).summary["verdict"]
    assert "has 0 of the 0.9" in line


def test_a_long_run_comes_back_from_states_that_it_never_met():
    class Shop(onlineco.Problem):
        long_run, options = True, 6

        def start(self, draw):
            return 0

        def step(self, stock, arrival, option, draw):
            stock += option + 1 - draw.integer(0, 4)
            return stock, -max(stock, -5 * stock), False

    policy = learn(Shop(n=200), settings=SHORT)
    orders = [policy.chances(0, stock, ()).argmax() for stock in (-10_000, -50, 50, 10_000)]
    assert min(orders[:2]) > 2 > max(orders[2:])  # the mean demand


@pytest.mark.parametrize(("base", "unit"), [(1.7e9, 1), (1, 1e-8), (0, 1e25)])
def test_neither_a_variables_offset_nor_its_scale_matters(base, unit):
    class Screen(onlineco.Problem):
        def arrive(self, t, state, draw):
            return base + unit * draw.integer(0, 19)

        def step(self, state, x, accept):
            return state, accept * (1 if x < base + 9.5 * unit else -1), False

    policy = learn(Screen(n=2), settings=SHORT | {"mode": "direct"})
    assert [policy.chances(0, (), base + unit * k).argmax() for k in range(20)] == [1] * 10 + [0] * 10
    assert policy.explain(leaves=2).loss == 0
